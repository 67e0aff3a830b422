/* The primitives that join a launcher to its kernels: instantiation, launches, and choices among configs. */
#include "frontend/control.h"
#include "frontend/host.h"
#include "frontend/log.h"
#include "frontend/modules.h"

struct Instance {
    Function *function;
    bool *reaches_address; /* by parameter, but for the log */
    int argument_count;
    bool has_log; /* as one more parameter */
};

/* parameter(number, dtype) */
static Object *parameter(Evaluator *evaluator, Object **arguments) {
    Object *object = object_new(evaluator, OBJECT_PARAMETER);
    object->value = host_value(evaluator, arguments[0], host_element(evaluator, arguments[0]));
    object->dtype = arguments[1]->pointee ? arguments[1] : object_dtype(evaluator, arguments[1]->element);
    return object;
}

/* Appends all that a kernel's code can depend on. */
static void write_key(Evaluator *evaluator, Text *key, Object *object) {
    evaluator_descend(evaluator);
    text_printf(evaluator->context, key, "%d(", object->kind);
    if (object->kind == OBJECT_PARAMETER) {
        write_key(evaluator, key, object->dtype);
    } else if (object_is_sequence(object)) {
        for (int i = 0; i < object->items.count; i++)
            write_key(evaluator, key, object->items.items[i]);
    } else if (object->kind == OBJECT_INSTANCE) {
        text_printf(evaluator->context, key, "%s", object->type->class->name);
        for (int i = 0; i < object->members->bindings.count; i++)
            if (object->members->bindings.items[i].object)
                write_key(evaluator, key, object->members->bindings.items[i].object);
    } else if (object->kind == OBJECT_FUNCTION || object->kind == OBJECT_JIT) {
        text_printf(evaluator->context, key, "%p %p", (const void *)object->closure->node,
                    (void *)object->closure->outer);
    } else if (object->kind <= OBJECT_STRING || object->kind == OBJECT_DTYPE) {
        const Object *text = object_show(evaluator, object, false);
        text_printf(evaluator->context, key, "%zu %s", text->length, text->text);
    } else {
        text_printf(evaluator->context, key, "%p", (void *)object);
    }
    text_printf(evaluator->context, key, ")");
    evaluator->depth--;
}

typedef struct {
    Context *context;
    bool *reached; /* by id */
    Values pending;
} Reach;

static void reach(Reach *state, Value *value) {
    if (!state->reached[value->id])
        VEC_PUSH(state->context, &state->pending, value);
    state->reached[value->id] = true;
}

static void reach_from_offset(Op *op, void *data) {
    if (op->opcode == OP_OFFSET)
        reach(data, op->operands[1]);
}

/* To what a control operation carries in this place. */
static void reach_carried(Reach *state, const Op *op, int place) {
    if (op->opcode != OP_IF)
        reach(state, op->operands[place + (op->opcode == OP_FOR)]);
    for (int i = op->opcode == OP_WHILE; i < op->region_count; i++)
        reach(state, op->regions[i]->last->operands[place]);
}

static bool *find_reaching_parameters(Context *context, Function *function) {
    Reach state = {context, NEW_ARRAY(context, bool, function->value_count), {0}};
    ir_walk(function->body, reach_from_offset, &state);
    while (state.pending.count) {
        const Value *value = state.pending.items[--state.pending.count];
        const Op *op = value->op ? value->op : value->region->owner;
        if (op && ir_ops[op->opcode].effect == EFFECT_REGIONS) {
            const int place = value->index - (!value->op && op->opcode == OP_FOR);
            if (place >= 0)
                reach_carried(&state, op, place);
        } else if (op) {
            for (int i = 0; i < op->operand_count && op->opcode != OP_LOAD; i++)
                reach(&state, op->operands[i]);
        }
    }
    bool *reaches = NEW_ARRAY(context, bool, function->body->parameters.count);
    for (int i = 0; i < function->body->parameters.count; i++)
        reaches[i] = state.reached[function->body->parameters.items[i]->id];
    return reaches;
}

static void add_parameters(Evaluator *evaluator, Function *function, const Object *object, const char *name) {
    if (object->kind == OBJECT_PARAMETER) {
        ir_add_parameter(evaluator->context, function, function->body, type_scalar(object->dtype->element));
        VEC_PUSH(evaluator->context, &function->parameter_names, name);
    }
    for (int i = 0; i < structure_part_count(object); i++)
        if (*structure_part(object, i))
            add_parameters(evaluator, function, *structure_part(object, i), name);
}

static Instance *build_instance(Evaluator *evaluator, const Object *kernel, Object *arguments, bool debugs) {
    const Node *node = kernel->closure->node;
    Function *function = ir_function(evaluator->context, node->name, LEVEL_TILE);
    function->location = module_in_library(kernel->closure->module) ? evaluator->where : node->where;
    for (int i = 0; i < arguments->items.count; i++)
        add_parameters(evaluator, function, arguments->items.items[i],
                       i < node->items.count ? node->items.items[i]->name : "");
    arguments = structure_rebuild(evaluator, arguments, &(Value *const *){function->body->parameters.items});
    Scope *scope = NEW(evaluator->context, Scope);
    scope->outer = kernel->closure->outer;
    for (int i = 0; i < MIN(node->items.count, arguments->items.count); i++)
        scope_set(evaluator, scope, node->items.items[i]->name, arguments->items.items[i]);

    Builder builder = ir_builder(evaluator->context, function);
    evaluator->kernel = &builder;
    evaluator->debugs = debugs;
    call_body(evaluator, kernel, scope);
    evaluator->kernel = NULL;
    ir_yield(&builder, 0, NULL);
    Instance *instance = NEW(evaluator->context, Instance);
    *instance = (Instance){function, find_reaching_parameters(evaluator->context, function),
                           .argument_count = function->body->parameters.count};
    instance->has_log =
        !evaluator->request->checks_claims && log_lower(evaluator->context, function, &evaluator->host->log_texts);
    return instance;
}

/* instantiate(kernel, a constant or a parameter for each of its parameters, whether to check assertions) -> compiled */
static Object *instantiate(Evaluator *evaluator, Object **arguments) {
    Text key = {0};
    for (int i = 0; i < 3; i++)
        write_key(evaluator, &key, arguments[i]);
    Instance *instance = map_find(&evaluator->instances, key.bytes, key.length);
    if (!instance) {
        instance = build_instance(evaluator, arguments[0], arguments[1], arguments[2]->integer);
        *map_slot(evaluator->context, &evaluator->instances, key.bytes, key.length) = instance;
    }
    Values passed = {0};
    structure_flatten(evaluator, arguments[1], &passed);
    Object *compiled = object_new(evaluator, OBJECT_COMPILED);
    compiled->instance = instance;
    compiled->passed = passed.items;
    return compiled;
}

/* reaching(compiled, more numbers, candidates) -> for each candidate, whether an address of the kernel's, or one of the
 * further numbers, is computed from it */
static Object *reaching(Evaluator *evaluator, Object **arguments) {
    const Instance *instance = arguments[0]->instance;
    Values roots = {0};
    for (int i = 0; i < instance->argument_count; i++)
        if (instance->reaches_address[i])
            VEC_PUSH(evaluator->context, &roots, arguments[0]->passed[i]);
    for (int i = 0; i < arguments[1]->items.count; i++)
        if (arguments[1]->items.items[i]->kind == OBJECT_NUMBER)
            VEC_PUSH(evaluator->context, &roots, arguments[1]->items.items[i]->value);
    const Values sources = host_sources(evaluator, roots.count, roots.items);
    Object *answers = object_new(evaluator, OBJECT_TUPLE);
    for (int i = 0; i < arguments[2]->items.count; i++) {
        const Object *candidate = arguments[2]->items.items[i];
        bool found = candidate->kind != OBJECT_NUMBER;
        for (int j = 0; j < sources.count && !found; j++)
            found = sources.items[j] == candidate->value;
        object_append(evaluator, answers, object_bool(evaluator, found));
    }
    return answers;
}

static Op *build_on_integers(Evaluator *evaluator, Opcode opcode, const Objects *numbers) {
    Value **values = NEW_ARRAY(evaluator->context, Value *, numbers->count);
    for (int i = 0; i < numbers->count; i++)
        values[i] = host_value(evaluator, numbers->items[i], ELEMENT_I64);
    return ir_op(host_builder(evaluator), opcode, numbers->count, values);
}

/* launch(compiled, three grid sizes, knobs) */
static Object *launch(Evaluator *evaluator, Object **arguments) {
    if (host_is_replaying(evaluator))
        return evaluator->none;
    const Instance *instance = arguments[0]->instance;
    Value *log = instance->has_log
                     ? ir_value(host_builder(evaluator), OP_LOG_ADDRESS, type_scalar(ELEMENT_PTR), 0, NULL, NULL)
                     : NULL;
    Op *op = build_on_integers(evaluator, OP_LAUNCH, &arguments[1]->items);
    op->kernel = instance->function;
    for (int i = 0; i < instance->argument_count; i++)
        ir_add_operand(evaluator->context, op, arguments[0]->passed[i]);
    if (log)
        ir_add_operand(evaluator->context, op, log);
    op->text = arguments[2]->length ? arguments[2]->text : NULL;
    return evaluator->none;
}

static void call_object(Evaluator *evaluator, void *data) {
    call_with(evaluator, data, 0, NULL);
}

static void explore_object(Evaluator *evaluator, void *data) {
    host_explore(evaluator, call_object, data);
}

/* explore(function): the forks in it join again when it returns */
static Object *explore(Evaluator *evaluator, Object **arguments) {
    explore_object(evaluator, arguments[0]);
    return evaluator->none;
}

/* choose(kernel's name, {label: function that launches}, whether it may come to nothing) -> whether it launches.
 * A config that every call would be refused is left out. */
static Object *choose(Evaluator *evaluator, Object **arguments) {
    if (host_is_replaying(evaluator))
        return evaluator->none;
    Op *op = ir_op(host_builder(evaluator), OP_CHOICE, 0, NULL);
    op->text = arguments[0]->text;
    const Objects configs = arguments[1]->items;
    for (int i = 0; i < configs.count; i += 2) {
        Region *region = ir_add_region(evaluator->context, op);
        region->label = configs.items[i]->text;
        ir_build_in(host_builder(evaluator), region);
        const bool finished = evaluator_attempt(evaluator, explore_object, configs.items[i + 1]);
        if (!finished && !evaluator->raised.ends_path)
            evaluator_throw(evaluator, evaluator->raised);
        ir_yield(host_builder(evaluator), 0, NULL);
        ir_build_after(host_builder(evaluator), op);
        op->region_count -= !finished;
    }
    if (!op->region_count)
        ir_remove(op);
    if (!op->region_count && !arguments[2]->integer)
        evaluator_throw(evaluator, evaluator->raised);
    return object_bool(evaluator, op->region_count);
}

const Primitive launch_primitives[] = {
    {"parameter", "H.d", parameter},
    {"instantiate", "Hfqi", instantiate},
    {"reaching", "Hkqq", reaching},
    {"launch", "Hkqs", launch},
    {"explore", "H.", explore},
    {"choose", "Hspi", choose},
    {0},
};
