/* The primitives with which library/tuning.tile names a kernel's meaning and asks the adviser for its winners.
 *
 * A function's meaning is a hash of its syntax without places, comments, docstrings and annotations, and of what it
 * reads from outside: the user's functions in the same way, and constants by their values. */
#include "frontend/host.h"
#include "frontend/modules.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

typedef struct {
    Evaluator *evaluator;
    Text text;
    Map seen; /* the functions that are written already */
} Meaning;

/* A function that is being written. */
typedef struct {
    Meaning *meaning;
    const Closure *closure;
    Names locals;
} Reading;

typedef struct {
    const Reading *reading;
    const Node *node;
    Object *found;
} Search;

static Object *find_outside(Evaluator *evaluator, const Reading *reading, const Node *node) {
    if (node->kind == NODE_ATTRIBUTE) {
        Object *owner = find_outside(evaluator, reading, node->a);
        const bool is_users = owner && (owner->kind == OBJECT_MODULE  ? !module_in_library(owner->module)
                                        : owner->kind == OBJECT_CLASS ? !owner->class->in_library
                                                                      : owner->kind == OBJECT_INSTANCE);
        return is_users ? attribute_find(evaluator, owner, node->name) : NULL;
    }
    if (node->kind != NODE_NAME || syntax_names_hold(&reading->locals, node->name))
        return NULL;
    for (const Scope *scope = reading->closure->outer; scope; scope = scope->outer)
        if (scope_get(scope, node->name))
            return scope_get(scope, node->name);
    return module_global(evaluator, reading->closure->module, node->name);
}

static void search_outside(Evaluator *evaluator, void *data) {
    Search *search = data;
    search->found = find_outside(evaluator, search->reading, search->node);
}

static void write_function(Meaning *meaning, const Closure *closure);

static void write_object(Meaning *meaning, Object *object) {
    Evaluator *evaluator = meaning->evaluator;
    evaluator_descend(evaluator);
    if (object->kind == OBJECT_FUNCTION || object->kind == OBJECT_JIT)
        write_function(meaning, object->closure);
    else if (object->kind == OBJECT_DTYPE)
        text_printf(evaluator->context, &meaning->text, "=%s", ir_elements[object->element].name);
    else if (object->kind <= OBJECT_STRING)
        text_printf(evaluator->context, &meaning->text, "=%s", object_show(evaluator, object, true)->text);
    for (int i = 0; (object_is_sequence(object) || object->kind == OBJECT_DICT) && i < object->items.count; i++)
        write_object(meaning, object->items.items[i]);
    evaluator->depth--;
}

static void write_node(const Reading *reading, const Node *node) {
    Meaning *meaning = reading->meaning;
    Context *context = meaning->evaluator->context;
    if (!node) {
        text_printf(context, &meaning->text, "-");
        return;
    }
    evaluator_descend(meaning->evaluator);
    text_printf(context, &meaning->text, "(%d %d %s", node->kind, node->variant, node->name ? node->name : "");
    if (node->kind == NODE_INTEGER)
        text_append(context, &meaning->text, &node->integer, sizeof node->integer);
    else if (node->kind == NODE_FLOAT)
        text_append(context, &meaning->text, &node->real, sizeof node->real);
    /* A name that cannot be evaluated may lie on a dead branch. */
    Search search = {reading, node, NULL};
    if ((node->kind == NODE_NAME || node->kind == NODE_ATTRIBUTE) &&
        evaluator_attempt(meaning->evaluator, search_outside, &search) && search.found)
        write_object(meaning, search.found);
    write_node(reading, node->a);
    write_node(reading, node->b);
    write_node(reading, node->c);
    for (int i = 0; i < node->items.count; i++)
        if (node->kind != NODE_BLOCK || node->items.items[i]->kind != NODE_STRING)
            write_node(reading, node->items.items[i]);
    text_printf(context, &meaning->text, ")");
    meaning->evaluator->depth--;
}

static void write_function(Meaning *meaning, const Closure *closure) {
    Evaluator *evaluator = meaning->evaluator;
    const Node *node = closure->node;
    void **slot = map_slot(evaluator->context, &meaning->seen, (const void *)&node, sizeof(const Node *));
    if (*slot || module_in_library(closure->module))
        return;
    *slot = meaning;
    Reading reading = {meaning, closure, {0}};
    for (int i = 0; i < node->items.count; i++) {
        VEC_PUSH(evaluator->context, &reading.locals, node->items.items[i]->name);
        text_printf(evaluator->context, &meaning->text, "%s,", node->items.items[i]->name);
        if (closure->defaults[i])
            write_object(meaning, closure->defaults[i]);
    }
    const Node *body = syntax_body(evaluator->context, &evaluator->names, node);
    syntax_bound_names(evaluator->context, body, &reading.locals);
    write_node(&reading, body);
}

/* meaning(function, text) -> a hash of both, or None for one of the library's functions */
static Object *meaning(Evaluator *evaluator, Object **arguments) {
    if (module_in_library(arguments[0]->closure->module))
        return evaluator->none;
    Meaning written = {.evaluator = evaluator};
    text_append(evaluator->context, &written.text, arguments[1]->text, arguments[1]->length);
    write_function(&written, arguments[0]->closure);
    const uint64_t hash = XXH3_64bits(written.text.bytes, written.text.length);
    return object_string(evaluator, context_format(evaluator->context, "%016" PRIx64, hash));
}

/* entry() -> the launcher or kernel that is being compiled */
static Object *entry(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    return module_global(evaluator, modules_main(evaluator), evaluator->host->entry->name);
}

/* winners(kernel's name) -> the label of each config that has won for such a kernel */
static Object *winners(Evaluator *evaluator, Object **arguments) {
    const Adviser *adviser = evaluator->request->adviser;
    Object *found = object_new(evaluator, OBJECT_TUPLE);
    for (int i = 0; adviser && i < adviser->known_count; i++)
        if (!strcmp(adviser->known[i].kernel, arguments[0]->text))
            object_append(evaluator, found, object_string(evaluator, adviser->known[i].label));
    return found;
}

/* sweeps(kernel's name, the names that it takes) -> {name: values as text} */
static Object *sweeps(Evaluator *evaluator, Object **arguments) {
    const Adviser *adviser = evaluator->request->adviser;
    Object *found = object_new(evaluator, OBJECT_DICT);
    for (int i = 0; adviser && i < adviser->sweep_count; i++) {
        const Sweep *sweep = &adviser->sweeps[i];
        Object *name = object_string(evaluator, sweep->name);
        if ((!sweep->kernel || !strcmp(sweep->kernel, arguments[0]->text)) &&
            collection_contains(evaluator, arguments[1], name))
            collection_set(evaluator, found, name, object_string(evaluator, sweep->values));
    }
    return found;
}

static Object *wants_candidates(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    return object_bool(evaluator, evaluator->request->adviser && evaluator->request->adviser->wants_candidates);
}

static Object *look_up(Evaluator *evaluator, const Advice *advice, Value *const *sizes, bool are_known) {
    if (host_is_replaying(evaluator))
        return host_number(evaluator, host_logged(evaluator, NULL));
    Value *choice = ir_value(host_builder(evaluator), OP_LOOKUP, type_scalar(ELEMENT_I64), advice->size_count, sizes,
                             ATTRIBUTES(advice->table));
    choice->has_example = are_known;
    choice->example = advice->example;
    return host_number(evaluator, host_logged(evaluator, choice));
}

/* advise(site, sizes) -> None to launch nothing, or (a (label, knobs, is_guess) for each pick, which to take from 1 up
 * or 0) */
static Object *advise(Evaluator *evaluator, Object **arguments) {
    const Adviser *adviser = evaluator->request->adviser;
    const Objects numbers = arguments[1]->items;
    Value **sizes = NEW_ARRAY(evaluator->context, Value *, numbers.count);
    int64_t *examples = NEW_ARRAY(evaluator->context, int64_t, numbers.count + 1);
    bool are_known = evaluator->request->by_example;
    for (int i = 0; i < numbers.count; i++) {
        sizes[i] = host_value(evaluator, numbers.items[i], ELEMENT_I64);
        examples[i] = (int64_t)sizes[i]->example;
        are_known &= sizes[i]->has_example;
    }
    const Advice advice =
        adviser ? adviser->advise(adviser->data, arguments[0]->text, are_known ? examples : NULL) : (Advice){0};
    if (advice.launches_nothing)
        return evaluator->none;
    Object *picks = object_new(evaluator, OBJECT_TUPLE);
    for (int i = 0; i < advice.pick_count; i++)
        object_append(evaluator, picks,
                      object_sequence(evaluator, OBJECT_TUPLE,
                                      OBJECTS(object_string(evaluator, advice.picks[i].label),
                                              object_string(evaluator, advice.picks[i].knobs),
                                              object_bool(evaluator, advice.picks[i].is_guess))));
    Object *choice = advice.pick_count ? look_up(evaluator, &advice, sizes, are_known) : object_int(evaluator, 0);
    return object_sequence(evaluator, OBJECT_TUPLE, OBJECTS(picks, choice));
}

const Primitive tuning_primitives[] = {
    {"meaning", "Hfs", meaning},
    {"entry", "H", entry},
    {"winners", "Hs", winners},
    {"wants_candidates", "H", wants_candidates},
    {"sweeps", "Hsq", sweeps},
    {"advise", "Hsq", advise},
    {0},
};
