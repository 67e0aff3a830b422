/* Calls. A jit function is inlined simply by being run. */
#include "base/spelling.h"
#include "frontend/control.h"
#include "frontend/host.h"
#include "frontend/modules.h"

#include <assert.h>
#include <string.h>

static void bind_named(Evaluator *evaluator, const Node *function, Scope *scope, Binding named, Object *extra) {
    for (int i = 0; i < function->items.count; i++) {
        const Node *parameter = function->items.items[i];
        if (parameter->name != named.name ||
            (parameter->variant != PARAMETER_PLAIN && parameter->variant != PARAMETER_KEYWORD_ONLY))
            continue;
        if (scope->bindings.items[i].object)
            evaluator_raise(evaluator, "TypeError", "%s() is given '%s' twice", function->name, named.name);
        scope->bindings.items[i].object = named.object;
        return;
    }
    Spelling spelling = {.typed = named.name};
    for (int i = 0; !extra && i < function->items.count; i++)
        if (function->items.items[i]->name != named.name)
            spelling_offer(&spelling, function->items.items[i]->name);
    if (!extra)
        evaluator_raise(evaluator, "TypeError", "%s() has no parameter '%s'%s", function->name, named.name,
                        spelling_hint(evaluator->context, &spelling));
    object_append(evaluator, extra, object_string(evaluator, named.name));
    object_append(evaluator, extra, named.object);
}

Scope *call_bind(Evaluator *evaluator, const Closure *closure, const Arguments *arguments) {
    const Node *function = closure->node;
    const int count = function->items.count;
    Scope *scope = scope_open(evaluator, closure->outer);
    const Objects *positional = &arguments->positional;
    Object *extra = NULL;
    int used = 0;
    for (int i = 0; i < count; i++) {
        const Node *parameter = function->items.items[i];
        Object *value = NULL;
        if (parameter->variant == PARAMETER_STAR) {
            value = object_sequence(evaluator, OBJECT_TUPLE, positional->count - used,
                                    used ? positional->items + used : positional->items);
            used = positional->count;
        } else if (parameter->variant == PARAMETER_DOUBLE_STAR) {
            value = extra = object_new(evaluator, OBJECT_DICT);
        } else if (parameter->variant != PARAMETER_KEYWORD_ONLY && used < positional->count) {
            value = positional->items[used++];
        }
        VEC_PUSH(evaluator->context, &scope->bindings, (Binding){parameter->name, value});
    }
    if (used < positional->count)
        evaluator_raise(evaluator, "TypeError", "%s() takes at most %d arguments by position, not %d", function->name,
                        used, positional->count);
    for (int i = 0; i < arguments->named.count; i++)
        bind_named(evaluator, function, scope, arguments->named.items[i], extra);
    for (int i = 0; i < count; i++) {
        Binding *binding = &scope->bindings.items[i];
        if (!binding->object)
            binding->object = closure->defaults[i];
        if (!binding->object)
            evaluator_raise(evaluator, "TypeError", "%s() needs the argument '%s'", function->name, binding->name);
    }
    return scope;
}

static void return_none(Evaluator *evaluator, void *data) {
    (void)data;
    evaluator->frame->exit.result = evaluator->none;
    evaluator->frame->exit.left = evaluator->frame->exit.returned = object_bool(evaluator, true);
}

static void run_body(Evaluator *evaluator, void *data) {
    execute(evaluator, data);
    control_unless_left(evaluator, return_none, NULL);
}

static Object *run_closure(Evaluator *evaluator, const Object *function, Scope *scope, const Consumer *consumer) {
    Frame frame = {.module = function->closure->module,
                   .scope = scope,
                   .statement = -1,
                   .jit = function->kind == OBJECT_JIT,
                   .consumer = consumer};
    execute_in(evaluator, &frame, run_body,
               syntax_body(evaluator->context, &evaluator->names, function->closure->node));
    return frame.exit.result;
}

Object *call_body(Evaluator *evaluator, const Object *function, Scope *scope) {
    return run_closure(evaluator, function, scope, NULL);
}

void call_resume(Evaluator *evaluator, Object *generator, const Consumer *consumer) {
    Scope *scope = generator->parameters;
    generator->parameters = NULL;
    if (scope)
        run_closure(evaluator, generator, scope, consumer);
}

static Object *call_function(Evaluator *evaluator, const Object *function, const Arguments *arguments) {
    const Node *node = function->closure->node;
    if (function->kind == OBJECT_JIT && !evaluator->kernel)
        evaluator_raise(evaluator, "RuntimeError",
                        "'%s' is a jit function; outside a kernel, launch it as %s[grid](...)", node->name, node->name);
    Scope *scope = call_bind(evaluator, function->closure, arguments);
    if (function->kind == OBJECT_FUNCTION && node->variant) {
        Object *generator = object_new(evaluator, OBJECT_GENERATOR);
        generator->closure = function->closure;
        generator->parameters = scope;
        return generator;
    }
    Object *result = call_body(evaluator, function, scope);
    scope_release(evaluator, scope);
    return result;
}

/* Checks an argument against its letter in a primitive's signature, and settles one that must be constant. */
static Object *check_argument(Evaluator *evaluator, char letter, Object *argument) {
    assert(argument);
    static const struct {
        char letter;
        bool constant;
        ObjectKind kind, other_kind;
        const char *words;
    } letters[] = {
        {'i', true, OBJECT_INT, OBJECT_BOOL, "a constant integer"},
        {'s', true, OBJECT_STRING, OBJECT_STRING, "a string"},
        {'m', false, OBJECT_STRING, OBJECT_MESSAGE, "a string"},
        {'q', false, OBJECT_TUPLE, OBJECT_LIST, "a tuple"},
        {'l', false, OBJECT_LIST, OBJECT_SET, "a list"},
        {'p', false, OBJECT_DICT, OBJECT_DICT, "a dict"},
        {'d', false, OBJECT_DTYPE, OBJECT_DTYPE, "a dtype"},
        {'t', false, OBJECT_TENSOR, OBJECT_TENSOR, "a tensor"},
        {'f', false, OBJECT_FUNCTION, OBJECT_JIT, "a function"},
        {'c', false, OBJECT_CLASS, OBJECT_CLASS, "a class"},
        {'k', false, OBJECT_COMPILED, OBJECT_COMPILED, "a compiled kernel"},
    };
    for (int i = 0; letter != '.' && i < COUNT_OF(letters); i++) {
        if (letters[i].letter != letter)
            continue;
        if (letters[i].constant)
            argument = host_settle(evaluator, argument, "this value");
        if (argument->kind != letters[i].kind && argument->kind != letters[i].other_kind)
            evaluator_raise(evaluator, "TypeError", "%s is needed here, not %s", letters[i].words,
                            object_describe(evaluator, argument));
    }
    return argument;
}

/* A signature that starts with K is for kernels alone, and one with H for launchers. */
static Object *call_primitive(Evaluator *evaluator, const Primitive *primitive, const Arguments *arguments) {
    enum { MAX_PRIMITIVE_ARGUMENTS = 8 };
    const char *letters = primitive->signature;
    if (*letters == 'K' && !evaluator->kernel)
        evaluator_raise(evaluator, "RuntimeError", "this belongs in a kernel, a function marked with @triton.jit");
    if (*letters == 'H' && (evaluator->kernel || evaluator->on_trial))
        evaluator_raise(evaluator, "RuntimeError",
                        "this belongs in a launcher, a plain function that launches kernels");
    letters += *letters == 'K' || *letters == 'H';
    if (arguments->named.count || (size_t)arguments->positional.count != strlen(letters))
        evaluator_raise(evaluator, "TypeError", "%s() takes %zu arguments, by position", primitive->name,
                        strlen(letters));
    Object *checked[MAX_PRIMITIVE_ARGUMENTS];
    for (int i = 0; letters[i]; i++)
        checked[i] = check_argument(evaluator, letters[i], arguments->positional.items[i]);
    return primitive->run(evaluator, checked);
}

static Object *call_on(Evaluator *evaluator, Object *callee, Object *receiver, const Arguments *arguments) {
    Object *room[8] = {receiver};
    Arguments all = {{room, 1, COUNT_OF(room)}, arguments->named};
    for (int i = 0; i < arguments->positional.count; i++)
        VEC_PUSH(evaluator->context, &all.positional, arguments->positional.items[i]);
    evaluator_descend(evaluator);
    Object *result = call(evaluator, callee, &all);
    evaluator->depth--;
    return result;
}

/* `__new__` may return an object of another class, which is how the built-in types convert. */
static Object *instantiate(Evaluator *evaluator, Object *class, const Arguments *arguments) {
    Object *maker = class_member(class, evaluator_name(evaluator, "__new__"));
    Object *instance = maker ? call_on(evaluator, maker, class, arguments) : class_new_instance(evaluator, class);
    if (instance->kind != OBJECT_INSTANCE || instance->type != class)
        return instance;
    Object *initialiser = class_member(class, evaluator_name(evaluator, "__init__"));
    if (initialiser)
        call_on(evaluator, initialiser, instance, arguments);
    return instance;
}

Object *call(Evaluator *evaluator, Object *callee, const Arguments *arguments) {
    switch (callee->kind) {
    case OBJECT_FUNCTION:
    case OBJECT_JIT: return call_function(evaluator, callee, arguments);
    case OBJECT_PRIMITIVE: return call_primitive(evaluator, callee->primitive, arguments);
    case OBJECT_METHOD: return call_on(evaluator, callee->callee, callee->receiver, arguments);
    case OBJECT_CLASS: return instantiate(evaluator, callee, arguments);
    default: break;
    }
    Object *method = class_member(class_of(evaluator, callee), evaluator_name(evaluator, "__call__"));
    if (!method)
        evaluator_raise(evaluator, "TypeError", "%s cannot be called", object_describe(evaluator, callee));
    return call_on(evaluator, method, callee, arguments);
}

Object *call_with(Evaluator *evaluator, Object *callee, int count, Object *const *items) {
    return call(evaluator, callee, &(Arguments){.positional = {(Object **)items, count, count}});
}

Object *call_library(Evaluator *evaluator, const char *module, const char *name, int count, Object *const *items) {
    return call_with(evaluator, module_library_get(evaluator, module, name), count, items);
}

Object *call_special(Evaluator *evaluator, Object *object, const char *name, int count, Object *const *items) {
    Object *method = class_member(class_of(evaluator, object), evaluator_name(evaluator, name));
    return method ? call_on(evaluator, method, object, &(Arguments){.positional = {(Object **)items, count, count}})
                  : NULL;
}
