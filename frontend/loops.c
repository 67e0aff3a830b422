/* Run-time loops. A `range` becomes a count of trips, and its variable start + index * step. The variables that the
 * body may assign are carried. A loop that `break` or `return` may leave becomes a `while` that carries flags too. */
#include "frontend/control.h"
#include "frontend/tensor.h"

typedef struct {
    Value *start, *step, *count;
} Trips;

typedef struct {
    Evaluator *evaluator;
    const Node *node;
    Trips trips;   /* of a `for` */
    bool may_stop; /* by `break` or `return` */
    Scope *before;
    Names names; /* of the carried variables */
    int first;   /* where their values start among the carried ones, after the index and the flags */
    Names changed_constants;
    Op *op;
} Loop;

enum { CARRIED_INDEX, CARRIED_STOPPED, CARRIED_RETURNED, CARRIED_FLAGS_END };

/* How many steps of `size` cover the distance from low up to high. Neither type is narrower than 32 bits. */
static Value *count_steps(Builder *builder, Value *low, Value *high, Value *size) {
    const Element element = low->type.element;
    Scalar lowest;
    Scalar step;
    const bool is_short = element_is_signed(element) && ir_constant_of(low, &lowest) && (int64_t)lowest >= 0;
    const bool is_constant = ir_constant_of(size, &step);
    if (is_short && is_constant && step == 1 && !lowest)
        return high;

    /* The distance always fits the unsigned type. From a start that is not negative it fits the signed one. */
    const Element working = is_short && is_constant ? element : element_integer(ir_elements[element].bits, false);
    Value *distance = ir_binary(builder, OP_SUB, ir_cast(builder, high, working), ir_cast(builder, low, working));
    Value *later =
        ir_binary(builder, OP_DIV, ir_binary_with(builder, OP_SUB, distance, 1), ir_cast(builder, size, working));
    Value *count = ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_LT, low, high),
                              ir_binary_with(builder, OP_ADD, later, 1), ir_integer(builder, working, 0));
    if (working == ELEMENT_U64) /* more trips than this never end anyway */
        count = ir_binary_with(builder, OP_MIN, count, INT64_MAX);
    Scalar known;
    const bool fits = (ir_constant_of(count, &known) && known <= INT32_MAX) ||
                      (ir_elements[element].bits == 32 && (is_short || (is_constant && step > 2)));
    return ir_cast(builder, count, fits ? ELEMENT_I32 : ELEMENT_I64);
}

static Value *count_trips(Evaluator *evaluator, Value *start, Value *stop, Object *step) {
    Builder *builder = tensor_builder(evaluator);
    if (ir_elements[start->type.element].bits < 32) {
        start = ir_cast(builder, start, ELEMENT_I32);
        stop = ir_cast(builder, stop, ELEMENT_I32);
    }
    const Element element = start->type.element;
    if (step->kind != OBJECT_TENSOR) {
        const bool down = step->integer < 0;
        Value *size = ir_integer(builder, element, (int64_t)(down ? -step->integer : step->integer));
        return count_steps(builder, down ? stop : start, down ? start : stop, size);
    }
    Value *down = ir_binary_with(builder, OP_LT, step->value, 0);
    Value *size = ir_cast(builder, step->value, element);
    Value *low = ir_ternary(builder, OP_SELECT, down, stop, start);
    Value *high = ir_ternary(builder, OP_SELECT, down, start, stop);
    Value *stands_still = ir_binary_with(builder, OP_EQ, size, 0);
    tensor_warn(evaluator, stands_still, "this range has a step of zero, so its loop does not run");
    high = ir_ternary(builder, OP_SELECT, stands_still, low, high);
    return count_steps(builder, low, high, ir_ternary(builder, OP_SELECT, down, ir_unary(builder, OP_NEG, size), size));
}

static Trips plan_trips(Evaluator *evaluator, const Object *range) {
    Object *parts[3];
    for (int i = 0; i < COUNT_OF(parts); i++) {
        parts[i] = tensor_from(evaluator, range->items.items[i]);
        if (!element_is_integer(parts[i]->dtype->element) || parts[i]->value->type.rank)
            evaluator_raise(evaluator, "TypeError", "a range needs integer scalars, not %s",
                            object_describe(evaluator, range->items.items[i]));
    }
    Object *step = range->items.items[2];
    if (step->kind != OBJECT_TENSOR && !step->integer)
        evaluator_raise(evaluator, "ValueError", "a step cannot be zero");
    Object *start = parts[0];
    tensor_promote(evaluator, &start, &parts[1], PROMOTE_EXACTLY);
    tensor_promote(evaluator, &start, &parts[2], PROMOTE_EXACTLY);

    /* Beside an unsigned bound, a negative one must still count as negative. */
    Object *counted = start->dtype;
    for (int i = 0; i < 2 && counted->element == ELEMENT_U32; i++) {
        const Object *bound = range->items.items[i];
        if (bound->kind == OBJECT_TENSOR ? element_is_signed(bound->dtype->element) : bound->integer < 0)
            counted = object_dtype(evaluator, ELEMENT_I64);
    }
    Value *first = tensor_cast(evaluator, range->items.items[0], counted, false)->value;
    Value *stop = tensor_cast(evaluator, range->items.items[1], counted, false)->value;
    return (Trips){start->value, parts[2]->value, count_trips(evaluator, first, stop, step)};
}

static void find_carried(Loop *loop, Values *initial) {
    Evaluator *evaluator = loop->evaluator;
    Names assigned = {0};
    syntax_bound_names(evaluator->context, loop->node->b, &assigned);
    for (int i = 0; i < assigned.count; i++) {
        const Object *old = scope_get(loop->before, assigned.items[i]);
        const bool is_variable = loop->trips.count && loop->node->a->a->name == assigned.items[i];
        if (old && old->kind != OBJECT_POISON && !is_variable) {
            VEC_PUSH(evaluator->context, &loop->names, assigned.items[i]);
            structure_flatten(evaluator, old, initial);
        }
    }
}

/* Goes back to the variables from before the loop, with the carried ones taking these values. */
static void bind_carried(const Loop *loop, Value *const *values) {
    Evaluator *evaluator = loop->evaluator;
    *evaluator->frame->scope = *scope_copy(evaluator, loop->before);
    for (int i = 0, used = loop->first; i < loop->names.count; i++) {
        Object *old = scope_get(loop->before, loop->names.items[i]);
        Value *const *next = values ? values + used : NULL;
        scope_set(evaluator, evaluator->frame->scope, loop->names.items[i], structure_rebuild(evaluator, old, &next));
        used = values ? (int)(next - values) : used;
    }
}

static void collect_carried(Loop *loop, Values *values) {
    Evaluator *evaluator = loop->evaluator;
    for (int i = 0; i < loop->names.count; i++) {
        const char *name = loop->names.items[i];
        Object *old = scope_get(loop->before, name);
        Object *now = scope_get(evaluator->frame->scope, name);
        if (!now || now->kind == OBJECT_POISON || object_is_bool(evaluator->frame->exit.returned, true))
            now = old;
        if (old->kind == OBJECT_TENSOR && object_is_number(now)) /* the variable of an unrolled loop */
            now = tensor_from(evaluator, now);
        if (object_is_number(old) && !structure_matches(evaluator, old, now)) {
            VEC_PUSH(evaluator->context, &loop->changed_constants, name);
            continue;
        }
        if (!structure_matches(evaluator, old, now))
            evaluator_refuse(evaluator,
                             "'%s' is %s before this loop and %s after its body; both need one type and shape", name,
                             object_describe(evaluator, old), object_describe(evaluator, now));
        structure_flatten(evaluator, now, values);
    }
}

static void run_body(const Loop *loop, Region *body) {
    Evaluator *evaluator = loop->evaluator;
    Builder *builder = tensor_builder(evaluator);
    ir_build_in(builder, body);
    bind_carried(loop, body->parameters.items);
    if (loop->trips.count) {
        const Trips *trips = &loop->trips;
        Value *index = ir_cast(builder, body->parameters.items[CARRIED_INDEX], trips->start->type.element);
        Value *value = ir_binary(builder, OP_ADD, trips->start, ir_binary(builder, OP_MUL, index, trips->step));
        execute_assignment(evaluator, loop->node->a->a, object_tensor(evaluator, value, NULL));
    }
    execute(evaluator, loop->node->b);
    control_end_iteration(evaluator);
}

/* Binds the loop's results, and poisons the names that do not outlive it. */
static void leave_loop(const Loop *loop, Value *const *results) {
    Evaluator *evaluator = loop->evaluator;
    const Scope *inside = scope_copy(evaluator, evaluator->frame->scope);
    bind_carried(loop, results);
    for (int i = 0; i < inside->bindings.count; i++) {
        const Binding *binding = &inside->bindings.items[i];
        const Object *old = scope_get(loop->before, binding->name);
        if (loop->trips.count && loop->node->a->a->name == binding->name)
            scope_set(evaluator, evaluator->frame->scope, binding->name,
                      object_poison(evaluator, "it is the variable of the loop on line %u, which has ended",
                                    evaluator->where.line));
        else if (!old)
            scope_set(evaluator, evaluator->frame->scope, binding->name,
                      object_poison(evaluator, "it is set only inside the loop on line %u; give it a value before that",
                                    evaluator->where.line));
        else if (!binding->object || binding->object->kind == OBJECT_POISON)
            scope_set(evaluator, evaluator->frame->scope, binding->name, binding->object);
    }
    ir_build_after(evaluator->kernel, loop->op);
}

static void build_for(Loop *loop) {
    Evaluator *evaluator = loop->evaluator;
    Values initial = {0};
    find_carried(loop, &initial);
    loop->op = ir_for(tensor_builder(evaluator), loop->trips.count, initial.count, initial.items);
    loop->first = 1;
    run_body(loop, loop->op->regions[0]);
    Values next = {0};
    collect_carried(loop, &next);
    ir_end(tensor_builder(evaluator), loop->op, next.count, next.items);
    loop->first = 0;
    leave_loop(loop, loop->op->results);
}

static void build_condition(const Loop *loop, Region *region) {
    Evaluator *evaluator = loop->evaluator;
    Builder *builder = tensor_builder(evaluator);
    ir_build_in(builder, region);
    Value *const *carried = region->parameters.items;
    Value *going = loop->may_stop ? ir_not(builder, carried[CARRIED_STOPPED]) : NULL;
    Value *condition;
    if (loop->trips.count) {
        condition =
            ir_binary(builder, OP_AND, going, ir_binary(builder, OP_LT, carried[CARRIED_INDEX], loop->trips.count));
    } else {
        /* After a `break` the condition is not evaluated, for it may read memory. */
        Op *guard = going ? ir_if(builder, going) : NULL;
        bind_carried(loop, carried);
        condition = control_condition(evaluator, evaluate(evaluator, loop->node->a));
        if (!guard && ir_is_integer(condition, 1))
            evaluator_refuse(evaluator, "this loop never ends: its condition is always true, and it has no 'break'");
        if (guard) {
            ir_else(builder, guard, OPERANDS(condition));
            ir_end(builder, guard, OPERANDS(going));
            condition = guard->results[0];
        }
    }
    ir_yield(builder, OPERANDS(condition));
}

static void carry(const Loop *loop, Value *initial) {
    Context *context = loop->evaluator->context;
    ir_add_operand(context, loop->op, initial);
    for (int i = 0; i < 2; i++)
        ir_add_parameter(context, loop->evaluator->kernel->function, loop->op->regions[i], initial->type);
    ir_result(loop->evaluator->kernel, loop->op, initial->type);
}

/* Carries out what a `return` in the body gives, whose type is known only now. */
static Object *carry_result(const Loop *loop, Values *next) {
    Evaluator *evaluator = loop->evaluator;
    const int first = next->count;
    structure_flatten(evaluator, evaluator->frame->exit.result, next);
    Builder before = *tensor_builder(evaluator);
    ir_build_before(&before, loop->op);
    for (int i = first; i < next->count; i++)
        carry(loop, structure_filler(&before, next->items[i]->type));
    return structure_rebuild(evaluator, evaluator->frame->exit.result, &(Value *const *){loop->op->results + first});
}

static void build_while(Loop *loop) {
    Evaluator *evaluator = loop->evaluator;
    Builder *builder = tensor_builder(evaluator);
    Values initial = {0};
    loop->first = loop->may_stop ? CARRIED_FLAGS_END : 0;
    const Element index_element = loop->trips.count ? loop->trips.count->type.element : ELEMENT_I32;
    for (int i = 0; i < loop->first; i++)
        VEC_PUSH(evaluator->context, &initial, ir_integer(builder, i == CARRIED_INDEX ? index_element : ELEMENT_I1, 0));
    find_carried(loop, &initial);
    Op *op = loop->op = ir_op(builder, OP_WHILE, 0, NULL);
    ir_add_region(evaluator->context, op);
    Region *body = ir_add_region(evaluator->context, op);
    for (int i = 0; i < initial.count; i++)
        carry(loop, initial.items[i]);
    build_condition(loop, op->regions[0]);
    run_body(loop, body);

    Exit *exit = &evaluator->frame->exit;
    Values next = {0};
    if (loop->may_stop) {
        VEC_PUSH(evaluator->context, &next,
                 ir_binary_with(builder, OP_ADD, body->parameters.items[CARRIED_INDEX], loop->trips.count != NULL));
        VEC_PUSH(evaluator->context, &next, tensor_from(evaluator, exit->left)->value);
        VEC_PUSH(evaluator->context, &next, tensor_from(evaluator, exit->returned)->value);
    }
    collect_carried(loop, &next);
    if (exit->result)
        exit->result = carry_result(loop, &next);
    ir_yield(builder, next.count, next.items);
    if (!object_is_bool(exit->broke, false))
        exit->broke = object_tensor(evaluator, op->results[CARRIED_STOPPED], NULL);
    /* Only a `return` ends a `while True` that has no `break`. */
    if (!object_is_bool(exit->returned, false))
        exit->returned = loop->node->a->kind == NODE_TRUE && object_is_bool(exit->broke, false)
                             ? object_bool(evaluator, true)
                             : object_tensor(evaluator, op->results[CARRIED_RETURNED], NULL);
    leave_loop(loop, op->results);
}

void control_loop(Evaluator *evaluator, const Node *node, Object *range) {
    if (evaluator->combining)
        evaluator_refuse(evaluator,
                         "a function that combines elements cannot hold a run-time loop; use tl.static_range");
    if (range && node->a->a->kind != NODE_NAME)
        evaluator_raise(evaluator, "TypeError", "a loop over a range needs one name for its variable");
    if (!range && syntax_contains(node->a, NODE_WALRUS))
        evaluator_refuse(evaluator,
                         "a kernel's 'while' cannot have ':=' in its condition; assign before the loop and in it");
    Loop loop = {evaluator, node, .before = scope_copy(evaluator, evaluator->frame->scope)};
    loop.may_stop = syntax_contains(node->b, NODE_BREAK) || syntax_contains(node->b, NODE_RETURN);
    if (range)
        loop.trips = plan_trips(evaluator, range);
    const Exit exit = evaluator->frame->exit;
    for (;;) {
        (range && !loop.may_stop ? build_for : build_while)(&loop);
        if (!loop.changed_constants.count)
            return;
        /* The body saw these as they were before it. It is built again, and may now only set them. */
        for (int i = 0; i < loop.changed_constants.count; i++)
            scope_set(evaluator, loop.before, loop.changed_constants.items[i],
                      object_poison(evaluator,
                                    "it is a constexpr, which the run-time loop on line %u cannot change; assign it to "
                                    "a new name first",
                                    evaluator->where.line));
        ir_remove(loop.op);
        evaluator->frame->exit = exit;
        loop.names.count = loop.changed_constants.count = 0;
    }
}
