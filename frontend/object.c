#include "frontend/evaluator.h"

#include <string.h>

Object *object_new(Evaluator *evaluator, ObjectKind kind) {
    Object *object = NEW(evaluator->context, Object);
    object->kind = kind;
    return object;
}

Object *object_bool(Evaluator *evaluator, bool value) {
    return evaluator->bools[value];
}

Object *object_int(Evaluator *evaluator, Integer value) {
    const bool is_small = value >= 0 && value < SMALL_INTEGERS;
    if (is_small && evaluator->small_integers[value])
        return evaluator->small_integers[value];
    Object *object = object_new(evaluator, OBJECT_INT);
    object->integer = value;
    if (is_small)
        evaluator->small_integers[value] = object;
    return object;
}

Object *object_float(Evaluator *evaluator, double value) {
    Object *object = object_new(evaluator, OBJECT_FLOAT);
    object->real = value;
    return object;
}

Object *object_text(Evaluator *evaluator, const char *text, size_t length) {
    Object *object = object_new(evaluator, OBJECT_STRING);
    object->text = text ? text : "";
    object->length = length;
    return object;
}

Object *object_string(Evaluator *evaluator, const char *text) {
    return object_text(evaluator, text, strlen(text));
}

Object *object_poison(Evaluator *evaluator, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    Object *object = object_string(evaluator, context_vformat(evaluator->context, format, arguments));
    va_end(arguments);
    object->kind = OBJECT_POISON;
    return object;
}

Object *object_sequence(Evaluator *evaluator, ObjectKind kind, int count, Object *const *items) {
    evaluator_spend(evaluator, count);
    Object *object = object_new(evaluator, kind);
    object->items = (Objects){context_copy(evaluator->context, (const void *)items, (size_t)count * sizeof(Object *)),
                              count, count};
    return object;
}

Object *object_dtype(Evaluator *evaluator, Element element) {
    if (!evaluator->dtypes[element]) {
        evaluator->dtypes[element] = object_new(evaluator, OBJECT_DTYPE);
        evaluator->dtypes[element]->element = element;
    }
    return evaluator->dtypes[element];
}

Object *object_tensor(Evaluator *evaluator, Value *value, Object *dtype) {
    Object *object = object_new(evaluator, OBJECT_TENSOR);
    object->value = value;
    object->dtype = dtype ? dtype : object_dtype(evaluator, value->type.element);
    return object;
}

void object_append(Evaluator *evaluator, Object *sequence, Object *item) {
    evaluator_spend(evaluator, 1);
    VEC_PUSH(evaluator->context, &sequence->items, item);
}

bool object_identical(const Object *a, const Object *b) {
    while (a != b && a->kind == OBJECT_DTYPE && b->kind == OBJECT_DTYPE && a->pointee && b->pointee) {
        a = a->pointee;
        b = b->pointee;
    }
    if (a == b || a->kind != b->kind)
        return a == b;
    switch (a->kind) {
    case OBJECT_ELLIPSIS: return true;
    case OBJECT_INT: return a->integer == b->integer;
    case OBJECT_FLOAT: return a->real == b->real;
    case OBJECT_STRING: return a->length == b->length && !memcmp(a->text, b->text, a->length);
    case OBJECT_DTYPE: return a->element == b->element && a->own_fp8 == b->own_fp8;
    case OBJECT_MODULE: return a->module == b->module;
    case OBJECT_FUNCTION:
    case OBJECT_JIT: return a->closure == b->closure;
    case OBJECT_TENSOR:
    case OBJECT_NUMBER: return a->value == b->value && (!a->dtype || object_identical(a->dtype, b->dtype));
    default: return false;
    }
}

Binding *scope_find(const Scope *scope, const char *name) {
    for (int i = 0; i < scope->bindings.count; i++)
        if (scope->bindings.items[i].name == name)
            return &scope->bindings.items[i];
    return NULL;
}

Object *scope_get(const Scope *scope, const char *name) {
    const Binding *binding = scope_find(scope, name);
    return binding ? binding->object : NULL;
}

void scope_set(Evaluator *evaluator, Scope *scope, const char *name, Object *object) {
    evaluator_spend(evaluator, scope->bindings.count / 64);
    Binding *binding = scope_find(scope, name);
    if (binding)
        binding->object = object;
    else
        VEC_PUSH(evaluator->context, &scope->bindings, (Binding){name, object});
}

Scope *scope_open(Evaluator *evaluator, Scope *outer) {
    Scope *scope = evaluator->spare_scopes ? evaluator->spare_scopes : NEW(evaluator->context, Scope);
    evaluator->spare_scopes = scope->outer;
    scope->outer = outer;
    scope->bindings.count = 0;
    return scope;
}

void scope_release(Evaluator *evaluator, Scope *scope) {
    if (scope->captured)
        return;
    scope->outer = evaluator->spare_scopes;
    evaluator->spare_scopes = scope;
}

Scope *scope_capture(Scope *scope) {
    for (Scope *around = scope; around; around = around->outer)
        around->captured = true;
    return scope;
}

Scope *scope_copy(Evaluator *evaluator, const Scope *scope) {
    const int count = scope->bindings.count;
    evaluator_spend(evaluator, count / 4);
    Scope *copy = NEW(evaluator->context, Scope);
    *copy = (Scope){
        {context_copy(evaluator->context, scope->bindings.items, (size_t)count * sizeof(Binding)), count, count},
        scope->outer,
        true};
    return copy;
}
