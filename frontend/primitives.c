/* What Python's built-in functions and types are written over. */
#include "frontend/evaluator.h"
#include "frontend/modules.h"

#include <string.h>

static Object *length(Evaluator *evaluator, Object **arguments) {
    Object *answer =
        arguments[0]->kind == OBJECT_INSTANCE ? call_special(evaluator, arguments[0], "__len__", 0, NULL) : NULL;
    return answer ? answer : object_int(evaluator, collection_length(evaluator, arguments[0]));
}

static Object *to_tuple(Evaluator *evaluator, Object **arguments) {
    Object *tuple = object_new(evaluator, OBJECT_TUPLE);
    tuple->items = collection_items(evaluator, arguments[0]);
    return tuple;
}

/* make_range(start, stop, step) */
static Object *make_range(Evaluator *evaluator, Object **arguments) {
    return object_sequence(evaluator, OBJECT_RANGE, 3, arguments);
}

static Object *make_slice(Evaluator *evaluator, Object **arguments) {
    return object_sequence(evaluator, OBJECT_SLICE, 3, arguments);
}

/* What a collection stores: of a dict its keys and values in turn, of a range or a slice its three parts. */
static Object *parts(Evaluator *evaluator, Object **arguments) {
    const Object *object = arguments[0];
    if (object->kind < OBJECT_TUPLE || object->kind > OBJECT_SLICE)
        evaluator_raise(evaluator, "TypeError", "a collection is needed here, not %s",
                        object_describe(evaluator, arguments[0]));
    return object_sequence(evaluator, OBJECT_TUPLE, object->items.count, object->items.items);
}

/* add(list or set, item) */
static Object *add(Evaluator *evaluator, Object **arguments) {
    collection_add(evaluator, arguments[0], arguments[1]);
    return evaluator->none;
}

/* refill(list or set, its new items) */
static Object *refill(Evaluator *evaluator, Object **arguments) {
    arguments[0]->items = collection_items(evaluator, arguments[1]);
    return evaluator->none;
}

/* show(object, as_repr) */
static Object *show(Evaluator *evaluator, Object **arguments) {
    return object_show(evaluator, arguments[0], arguments[1]->integer);
}

static Object *describe(Evaluator *evaluator, Object **arguments) {
    return object_string(evaluator, object_describe(evaluator, arguments[0]));
}

/* find(text, part) -> its position, or -1 */
static Object *find(Evaluator *evaluator, Object **arguments) {
    const char *found = memmem(arguments[0]->text, arguments[0]->length, arguments[1]->text, arguments[1]->length);
    return object_int(evaluator, found ? found - arguments[0]->text : -1);
}

static Object *class_of_primitive(Evaluator *evaluator, Object **arguments) {
    return class_of(evaluator, arguments[0]);
}

/* derives(class, a class or a tuple of them) */
static Object *derives(Evaluator *evaluator, Object **arguments) {
    return object_bool(evaluator, class_derives(evaluator, arguments[0], arguments[1]));
}

static Object *lineage(Evaluator *evaluator, Object **arguments) {
    return object_sequence(evaluator, OBJECT_TUPLE, arguments[0]->class->lineage.count,
                           arguments[0]->class->lineage.items);
}

static Object *new_instance(Evaluator *evaluator, Object **arguments) {
    return class_new_instance(evaluator, arguments[0]);
}

/* The attributes of a class or an instance itself, as a dict. */
static Object *members(Evaluator *evaluator, Object **arguments) {
    const Scope *scope = attribute_scope(arguments[0]);
    Object *dict = object_new(evaluator, OBJECT_DICT);
    for (int i = 0; scope && i < scope->bindings.count; i++)
        if (scope->bindings.items[i].object)
            collection_set(evaluator, dict, object_string(evaluator, scope->bindings.items[i].name),
                           scope->bindings.items[i].object);
    return dict;
}

/* For super(): the class and the first argument of the method that called the caller. */
static Object *calling_method(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    const Scope *scope = evaluator->frame->caller->scope;
    Object *class = scope->outer ? scope_get(scope->outer, evaluator_name(evaluator, "__class__")) : NULL;
    if (!class || !scope->bindings.count || !scope->bindings.items[0].object)
        evaluator_raise(evaluator, "RuntimeError", "super() belongs in a method");
    return object_sequence(evaluator, OBJECT_TUPLE, OBJECTS(class, scope->bindings.items[0].object));
}

/* get_attribute(object, name) */
static Object *get_attribute(Evaluator *evaluator, Object **arguments) {
    return attribute_get(evaluator, arguments[0], evaluator_name(evaluator, arguments[1]->text));
}

static void try_attribute(Evaluator *evaluator, void *data) {
    Object **arguments = data;
    Object *found = attribute_find(evaluator, arguments[0], evaluator_name(evaluator, arguments[1]->text));
    if (found)
        arguments[2] = found;
}

/* find_attribute(object, name, default) */
static Object *find_attribute(Evaluator *evaluator, Object **arguments) {
    if (!evaluator_attempt(evaluator, try_attribute, (void *)arguments)) {
        const Raised raised = evaluator->raised;
        if (!evaluator_raised_is(evaluator, module_library_get(evaluator, "builtins", "AttributeError")))
            evaluator_throw(evaluator, raised);
    }
    return arguments[2];
}

/* set_attribute(object, name, value) */
static Object *set_attribute(Evaluator *evaluator, Object **arguments) {
    attribute_set(evaluator, arguments[0], evaluator_name(evaluator, arguments[1]->text), arguments[2]);
    return evaluator->none;
}

/* with_rules(function, whether they are the kernel language's) */
static Object *with_rules(Evaluator *evaluator, Object **arguments) {
    Object *function = object_new(evaluator, arguments[1]->integer ? OBJECT_JIT : OBJECT_FUNCTION);
    function->closure = arguments[0]->closure;
    return function;
}

static Object *function_name(Evaluator *evaluator, Object **arguments) {
    return object_string(evaluator, arguments[0]->closure->node->name);
}

static Object *is_plain_instance(Evaluator *evaluator, Object **arguments) {
    return object_bool(evaluator, arguments[0]->kind == OBJECT_INSTANCE);
}

/* The innermost that is not the library's. */
static Object *calling_module(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    const Frame *frame = evaluator->frame;
    while (frame->in_library)
        frame = frame->caller;
    return module_object(frame->module);
}

static Object *import_module(Evaluator *evaluator, Object **arguments) {
    return module_import(evaluator, arguments[0]->text, arguments[1]->integer);
}

/* evaluate(where the text is from, text, {name: value}, whether `/` means `//`) */
static Object *evaluate_primitive(Evaluator *evaluator, Object **arguments) {
    Scope *scope = NEW(evaluator->context, Scope);
    const Objects pairs = arguments[2]->items;
    for (int i = 0; i < pairs.count; i += 2)
        scope_set(evaluator, scope, evaluator_name(evaluator, object_show(evaluator, pairs.items[i], false)->text),
                  pairs.items[i + 1]);
    return evaluate_text(evaluator, arguments[0]->text, arguments[1]->text, scope, arguments[3]->integer);
}

static Object *unsupported(Evaluator *evaluator, Object **arguments) {
    evaluator_throw(evaluator, (Raised){.message = arguments[0], .where = evaluator->where, .is_lacking = true});
}

static Object *environment(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    Object *dict = object_new(evaluator, OBJECT_DICT);
    for (int i = 0; i < evaluator->options.environment_count; i++)
        collection_set(evaluator, dict, object_string(evaluator, evaluator->options.environment[i].name),
                       object_string(evaluator, evaluator->options.environment[i].value));
    return dict;
}

/* defined(names) -> {name: value}, of those that -D sets */
static Object *defined(Evaluator *evaluator, Object **arguments) {
    Object *dict = object_new(evaluator, OBJECT_DICT);
    for (int i = 0; i < arguments[0]->items.count; i++) {
        Object *name = object_show(evaluator, arguments[0]->items.items[i], false);
        Object *value = module_define(evaluator, name->text);
        if (value)
            collection_set(evaluator, dict, name, value);
    }
    return dict;
}

const Primitive python_primitives[] = {
    {"length", ".", length},
    {"to_tuple", ".", to_tuple},
    {"make_range", "...", make_range},
    {"make_slice", "...", make_slice},
    {"parts", ".", parts},
    {"add", "l.", add},
    {"refill", "l.", refill},
    {"show", ".i", show},
    {"describe", ".", describe},
    {"find", "ss", find},
    {"class_of", ".", class_of_primitive},
    {"derives", "c.", derives},
    {"lineage", "c", lineage},
    {"new_instance", "c", new_instance},
    {"is_plain_instance", ".", is_plain_instance},
    {"members", ".", members},
    {"calling_method", "", calling_method},
    {"get_attribute", ".s", get_attribute},
    {"find_attribute", ".s.", find_attribute},
    {"set_attribute", ".s.", set_attribute},
    {"with_rules", "fi", with_rules},
    {"function_name", "f", function_name},
    {"calling_module", "", calling_module},
    {"import_module", "si", import_module},
    {"evaluate", "sspi", evaluate_primitive},
    {"unsupported", "m", unsupported},
    {"environment", "", environment},
    {"defined", "q", defined},
    {0},
};
