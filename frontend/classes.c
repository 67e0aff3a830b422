/* Classes and attributes. Every object has a class, and those of the built-in kinds are written in the library. */
#include "frontend/evaluator.h"
#include "frontend/modules.h"

#include <string.h>

static bool has_ancestor(const Class *class, const Object *ancestor) {
    for (int i = 0; i < class->lineage.count; i++)
        if (class->lineage.items[i] == ancestor)
            return true;
    return false;
}

/* Bases are searched depth first, each after all that derive from it. */
static void inherit(Evaluator *evaluator, Class *class, Object *base) {
    if (base->kind != OBJECT_CLASS)
        evaluator_raise(evaluator, "TypeError", "a class can derive only from a class, not from %s",
                        object_describe(evaluator, base));
    int kept = 0;
    for (int i = 0; i < class->lineage.count; i++)
        if (!has_ancestor(base->class, class->lineage.items[i]))
            class->lineage.items[kept++] = class->lineage.items[i];
    class->lineage.count = kept;
    evaluator_spend(evaluator, base->class->lineage.count);
    for (int i = 0; i < base->class->lineage.count; i++)
        VEC_PUSH(evaluator->context, &class->lineage, base->class->lineage.items[i]);
}

static Object *annotated_names(Evaluator *evaluator, const Node *body) {
    Object *names = object_new(evaluator, OBJECT_TUPLE);
    for (int i = 0; i < body->items.count; i++) {
        const Node *statement = body->items.items[i];
        if (statement->kind == NODE_ANNOTATED && statement->a->kind == NODE_NAME)
            object_append(evaluator, names, object_string(evaluator, statement->a->name));
    }
    return names;
}

Object *class_define(Evaluator *evaluator, const Node *node) {
    Object *object = object_new(evaluator, OBJECT_CLASS);
    Class *class = object->class = NEW(evaluator->context, Class);
    class->name = node->name;
    class->in_library = evaluator->frame->in_library;
    VEC_PUSH(evaluator->context, &class->lineage, object);
    for (int i = 0; i < node->items.count; i++)
        if (node->items.items[i]->kind != NODE_KEYWORD)
            inherit(evaluator, class, evaluate(evaluator, node->items.items[i]));

    /* Methods see their class under a name of its own, for super(). */
    Scope *around = class->members.outer = NEW(evaluator->context, Scope);
    around->outer = evaluator->frame->statement < 0 ? scope_capture(evaluator->frame->scope) : NULL;
    scope_set(evaluator, around, evaluator_name(evaluator, "__class__"), object);
    Frame frame = {.module = evaluator->frame->module, .scope = &class->members, .statement = -1, .is_class = true};
    execute_in(evaluator, &frame, execute_node, node->a);
    scope_set(evaluator, &class->members, evaluator_name(evaluator, "__annotations__"),
              annotated_names(evaluator, node->a));

    Object *hook = class->lineage.count > 1
                       ? class_member(class->lineage.items[1], evaluator_name(evaluator, "__init_subclass__"))
                       : NULL;
    if (hook)
        call_with(evaluator, hook, OBJECTS(object));
    return object;
}

Object *class_of(Evaluator *evaluator, const Object *object) {
    static const char *const homes[][2] = {
#define X(name, module, class) {module, class},
        OBJECT_KINDS(X)
#undef X
    };
    if (object->kind == OBJECT_INSTANCE)
        return object->type;
    ObjectKind kind = object->kind;
    if (kind == OBJECT_NUMBER && object->value->type.element == ELEMENT_I1)
        kind = OBJECT_BOOL;
    else if (kind == OBJECT_NUMBER && object->value->type.element == ELEMENT_F64)
        kind = OBJECT_FLOAT;
    if (!evaluator->classes[kind])
        evaluator->classes[kind] = module_library_get(evaluator, homes[kind][0], homes[kind][1]);
    return evaluator->classes[kind];
}

Object *class_new_instance(Evaluator *evaluator, Object *class) {
    Object *instance = object_new(evaluator, OBJECT_INSTANCE);
    instance->type = class;
    instance->members = NEW(evaluator->context, Scope);
    return instance;
}

Object *class_member(const Object *class, const char *name) {
    for (int i = 0; i < class->class->lineage.count; i++) {
        Object *member = scope_get(&class->class->lineage.items[i]->class->members, name);
        if (member)
            return member;
    }
    return NULL;
}

bool class_derives(Evaluator *evaluator, const Object *class, Object *bases) {
    if (bases->kind == OBJECT_CLASS)
        return has_ancestor(class->class, bases);
    if (bases->kind != OBJECT_TUPLE)
        evaluator_raise(evaluator, "TypeError", "a class or a tuple of them is needed here, not %s",
                        object_describe(evaluator, bases));
    for (int i = 0; i < bases->items.count; i++)
        if (bases->items.items[i]->kind == OBJECT_CLASS && has_ancestor(class->class, bases->items.items[i]))
            return true;
    return false;
}

/* What a class's member is when reached through an instance, or with none through the class. */
static Object *bind_member(Evaluator *evaluator, Object *member, Object *instance, Object *class) {
    if (member->kind == OBJECT_INSTANCE) {
        Object *got = call_special(evaluator, member, "__get__", OBJECTS(instance ? instance : evaluator->none, class));
        return got ? got : member;
    }
    if (!instance ||
        (member->kind != OBJECT_FUNCTION && member->kind != OBJECT_JIT && member->kind != OBJECT_PRIMITIVE))
        return member;
    Object *method = object_new(evaluator, OBJECT_METHOD);
    method->callee = member;
    method->receiver = instance;
    return method;
}

Scope *attribute_scope(const Object *object) {
    switch (object->kind) {
    case OBJECT_INSTANCE: return object->members;
    case OBJECT_CLASS: return &object->class->members;
    case OBJECT_FUNCTION:
    case OBJECT_JIT: return &object->closure->attributes;
    default: return NULL;
    }
}

Object *attribute_find(Evaluator *evaluator, Object *object, const char *name) {
    if (object->kind == OBJECT_MODULE)
        return module_attribute(evaluator, object->module, name);
    if (object->kind == OBJECT_CLASS) {
        Object *member = class_member(object, name);
        if (member)
            return bind_member(evaluator, member, NULL, object);
        return strcmp(name, "__name__") ? NULL : object_string(evaluator, object->class->name);
    }
    const Scope *own = attribute_scope(object);
    Object *found = own ? scope_get(own, name) : NULL;
    if (found)
        return found;
    Object *class = class_of(evaluator, object);
    found = class_member(class, name);
    if (found)
        return bind_member(evaluator, found, object, class);
    /* tl.constexpr(x) is x, so every constant has the wrapper's attribute. */
    if (!strcmp(name, "value") && object->kind != OBJECT_INSTANCE && object->kind != OBJECT_TENSOR)
        return object;
    return call_special(evaluator, object, "__getattr__", OBJECTS(object_string(evaluator, name)));
}

Object *attribute_get(Evaluator *evaluator, Object *object, const char *name) {
    Object *found = attribute_find(evaluator, object, name);
    if (found)
        return found;
    const bool is_stand_in = object->kind == OBJECT_INSTANCE && object->type->class->in_library;
    const char *message;
    if (object->kind == OBJECT_MODULE && module_in_library(object->module))
        message = context_format(evaluator->context, "%s.%s is not known to tilec%s", module_name(object->module), name,
                                 module_spelling_hint(evaluator, object->module, name));
    else if (is_stand_in)
        message = context_format(evaluator->context, "%s.%s is not known to tilec", object->type->class->name, name);
    else
        message =
            context_format(evaluator->context, "%s has no attribute '%s'", object_describe(evaluator, object), name);
    evaluator_throw(evaluator, (Raised){.class_name = "AttributeError",
                                        .message = object_string(evaluator, message),
                                        .where = evaluator->where,
                                        .fatal = is_stand_in,
                                        .is_lacking = is_stand_in || (object->kind == OBJECT_MODULE &&
                                                                      module_in_library(object->module))});
}

void attribute_set(Evaluator *evaluator, Object *object, const char *name, Object *value) {
    Scope *own = attribute_scope(object);
    const bool is_built_in = object->kind == OBJECT_CLASS && object->class->in_library && !evaluator->frame->in_library;
    if (object->kind == OBJECT_MODULE)
        module_assign(evaluator, object->module, name, value);
    else if (own && !is_built_in)
        scope_set(evaluator, own, name, value);
    else
        evaluator_raise(evaluator, "AttributeError", "the attributes of %s cannot be set",
                        object_describe(evaluator, object));
}
