/* Both analyses walk back from the value that is asked about, and give up on whatever they do not understand. What
 * cannot be proved but can be tested cheaply, such as that `x % n` does not wrap within a run, becomes a condition. */
#include "passes/common/runs.h"

enum { DEEPEST = 200, LARGEST_STEP = 1 << 24 };

static const Step unknown_step;

int source_axis(const Op *broadcast, int axis) {
    for (int i = 0; axis >= 0 && i < broadcast->operands[0]->type.rank; i++)
        if (broadcast->attributes[i] == axis)
            return i;
    return -1;
}

Type access_type(const Op *access) {
    return access->opcode == OP_LOAD ? access->results[0]->type : access->operands[STORE_VALUE]->type;
}

Value *access_mask(const Op *access) {
    return access->operands[access->opcode == OP_LOAD ? (int)LOAD_MASK : (int)STORE_MASK];
}

int longest_run(const Target *target, Type type, int axis) {
    /* A thread that computes on vectors takes two registers of f32 at a time, whatever the type in memory. */
    const int widest = target->vector_bytes / (target->vector_arithmetic ? 2 : element_bytes(type.element));
    return MIN(widest, type.shape[axis] & -type.shape[axis]);
}

static int find_zeros(Runs *runs, const Op *op, int axis) {
    Value *const *x = op->operands;
    switch (op->opcode) {
    case OP_IOTA: return trailing_zeros((uint64_t)runs->length);
    case OP_BROADCAST: return runs_zeros(runs, x[0], source_axis(op, axis));
    case OP_CAST:
        return element_is_float(x[0]->type.element) || op->results[0]->type.element == ELEMENT_I1
                   ? 0
                   : runs_zeros(runs, x[0], axis);
    case OP_ADD:
    case OP_SUB:
    case OP_REM:
    case OP_MIN:
    case OP_MAX:
    case OP_SELECT:
    case OP_OFFSET:
    case OP_MUL:
    case OP_AND: break;
    case OP_SHL: return runs_zeros(runs, x[0], axis) + (int)MIN(MAX(runs->facts[x[1]->id].low, 0), MOST_ZEROS);
    default: return 0;
    }
    const int a = runs_zeros(runs, x[op->operand_count - 2], axis);
    const int b = runs_zeros(runs, x[op->operand_count - 1], axis);
    switch (op->opcode) {
    case OP_OFFSET: return MIN(a, b + trailing_zeros((uint64_t)op->attributes[0]));
    case OP_MUL: return a + b;
    case OP_AND: return MAX(a, b);
    default: return MIN(a, b);
    }
}

int runs_zeros(Runs *runs, Value *value, int axis) {
    const int everywhere = runs->facts[value->id].zeros;
    if (axis < 0 || !value->op || runs->depth > DEEPEST || element_is_float(value->type.element))
        return everywhere;
    const uint32_t key[] = {value->id, (uint32_t)axis};
    int *zeros = map_find(&runs->zeros, key, sizeof key);
    if (!zeros) {
        Context *context = runs->builder->context;
        zeros = NEW(context, int);
        runs->depth++;
        const int found = find_zeros(runs, value->op, axis);
        runs->depth--;
        *zeros = MIN(MAX(found, everywhere), MOST_ZEROS);
        *map_slot(context, &runs->zeros, key, sizeof key) = zeros;
    }
    return *zeros;
}

static bool starts_aligned(Runs *runs, Value *value, int axis) {
    return runs_zeros(runs, value, axis) >= trailing_zeros((uint64_t)runs->length);
}

/* The step of `a`, under its own condition and another. */
static Step also(Runs *runs, Step a, int64_t step, Value *when) {
    if (!a.known || step > LARGEST_STEP || step < -LARGEST_STEP)
        return unknown_step;
    return (Step){true, step, when ? ir_binary(runs->builder, OP_AND, a.when, when) : a.when};
}

/* Steps are found modulo the type's range. This says that the value does not wrap around within a run, so that the
 * step holds of it as a number. 64-bit offsets are taken never to get that far. */
static bool is_steady(Runs *runs, Value *value, Step step, int axis) {
    const Element element = value->type.element;
    if (!step.known || step.step == 0 || element == ELEMENT_I64)
        return step.known;
    while (ir_made_by(value, OP_BROADCAST) && source_axis(value->op, axis) >= 0) {
        axis = source_axis(value->op, axis);
        value = value->op->operands[0];
    }
    const Fact fact = runs->facts[value->id];
    const int bits = ir_elements[element].bits;
    const bool bounded = bits < 64 && fact.high - fact.low < ((int64_t)1 << bits) - 1;
    return bounded || (step.step == 1 && starts_aligned(runs, value, axis));
}

/* Whether x < limit, or with OP_LE x <= limit, still holds at the end of the run. The x has step 1. */
static Value *holds_to_end(Runs *runs, Opcode comparison, Value *x, Value *limit) {
    Builder *builder = runs->builder;
    const bool fits = x->type.element == ELEMENT_I32 && runs->facts[x->id].high < INT32_MAX - runs->length;
    const Element element = fits ? ELEMENT_I32 : ELEMENT_I64;
    Value *last = ir_binary_with(builder, OP_ADD, ir_cast(builder, x, element), runs->length - 1);
    return ir_binary(builder, comparison, last, ir_cast(builder, limit, element));
}

static Step step_of_product(Runs *runs, Step moving, Value *factor) {
    Value *scalar = ir_splat_of(factor);
    Scalar constant;
    if (!scalar)
        return unknown_step;
    if (ir_constant_of(scalar, &constant))
        return constant + LARGEST_STEP > (Scalar)2 * LARGEST_STEP
                   ? unknown_step
                   : also(runs, moving, moving.step * (int64_t)constant, NULL);
    VEC_PUSH(runs->builder->context, &runs->units, scalar);
    return moving;
}

/* x // n is fixed and x % n counts up, for as long as x is not negative and does not reach a multiple of n. */
static Step step_of_division(Runs *runs, const Op *op, Step both, int axis) {
    Builder *builder = runs->builder;
    Value *x = op->operands[0];
    Value *n = op->operands[1];
    Step step = also(runs, both, op->opcode == OP_REM, NULL);
    if (runs->facts[x->id].low < 0 && !is_small_division(op))
        step = also(runs, step, step.step, ir_not(builder, ir_binary_with(builder, OP_LT, x, 0)));
    if (starts_aligned(runs, x, axis) && starts_aligned(runs, n, axis))
        return step;
    Value *room = ir_binary(builder, OP_SUB, n, ir_value(builder, OP_REM, x->type, 2, op->operands, op->attributes));
    Value *enough = ir_not(builder, ir_binary_with(builder, OP_LT, room, runs->length));
    return also(runs, step, step.step, enough);
}

/* A comparison of an x that counts up with a limit that does not is fixed on either side of the limit. */
static Step step_of_comparison(Runs *runs, const Op *op, Step both, int moving, int axis) {
    Builder *builder = runs->builder;
    Value *x = op->operands[moving];
    Value *limit = op->operands[1 - moving];
    const Opcode below = (op->opcode == OP_LT) == (moving == 0) ? OP_LT : OP_LE;
    if (below == OP_LT && starts_aligned(runs, x, axis) && starts_aligned(runs, limit, axis))
        return also(runs, both, 0, NULL);
    Value *above = ir_not(builder, ir_binary(builder, below, x, limit));
    return also(runs, both, 0, ir_binary(builder, OP_OR, holds_to_end(runs, below, x, limit), above));
}

/* Operations of which exactly one operand moves, by 1. */
static Step step_of_counter(Runs *runs, const Op *op, Step both, int moving, int axis) {
    Value *x = op->operands[moving];
    Value *other = op->operands[1 - moving];
    const Scalar low_bits = (Scalar)runs->length - 1;
    Scalar constant;
    const bool by_constant = moving == 0 && ir_constant_of(other, &constant) && starts_aligned(runs, x, axis);
    if (x->type.element == ELEMENT_U64 || !(is_small_division(op) || is_steady(runs, x, (Step){true, 1, NULL}, axis)))
        return unknown_step;
    switch (op->opcode) {
    case OP_DIV:
    case OP_REM: return moving == 0 ? step_of_division(runs, op, both, axis) : unknown_step;
    case OP_LT:
    case OP_LE: return step_of_comparison(runs, op, both, moving, axis);
    case OP_MIN: return also(runs, both, 1, holds_to_end(runs, OP_LE, x, other));
    case OP_MAX: return also(runs, both, 1, ir_binary(runs->builder, OP_LE, other, x));
    case OP_AND:
        if (by_constant && ((constant & low_bits) == 0 || (constant & low_bits) == low_bits))
            return also(runs, both, (int64_t)(constant & 1), NULL);
        /* x & (2^n - 1) counts up until it wraps. */
        if (moving == 0 && ir_constant_of(other, &constant) && constant < INT32_MAX && (constant & (constant + 1)) == 0)
            return also(runs, both, 1, holds_to_end(runs, OP_LE, op->results[0], other));
        return unknown_step;
    case OP_SHR:
        return by_constant && constant >= (Scalar)trailing_zeros((uint64_t)runs->length) ? also(runs, both, 0, NULL)
                                                                                         : unknown_step;
    default: return unknown_step;
    }
}

static Step step_of_elementwise(Runs *runs, const Op *op, int axis) {
    Value *const *x = op->operands;
    Step steps[3] = {0};
    Step all = {true, 0, ir_bool(runs->builder, true)};
    int moving_count = 0;
    int moving = 0;
    for (int i = 0; i < op->operand_count; i++) {
        steps[i] = runs_step(runs, x[i], axis);
        if (!steps[i].known)
            return unknown_step;
        all = also(runs, all, 0, steps[i].when);
        moving_count += steps[i].step != 0;
        moving = steps[i].step ? i : moving;
    }
    if (moving_count == 0)
        return all;
    const Element result = op->results[0]->type.element;
    const int64_t step = steps[moving].step;
    Scalar shift;
    switch (op->opcode) {
    case OP_ADD: return also(runs, all, steps[0].step + steps[1].step, NULL);
    case OP_SUB: return also(runs, all, steps[0].step - steps[1].step, NULL);
    case OP_NEG: return also(runs, all, -step, NULL);
    case OP_OFFSET:
        if (ir_elements[x[1]->type.element].bits < 64 && !is_steady(runs, x[1], steps[1], axis))
            return unknown_step;
        return also(runs, all, steps[0].step + steps[1].step * op->attributes[0], NULL);
    case OP_CAST:
        if (element_is_float(result) || result == ELEMENT_I1)
            return unknown_step;
        return ir_elements[result].bits <= ir_elements[x[0]->type.element].bits || is_steady(runs, x[0], steps[0], axis)
                   ? also(runs, all, step, NULL)
                   : unknown_step;
    case OP_SELECT: return also(runs, all, steps[1].step, steps[1].step == steps[2].step ? NULL : x[0]);
    case OP_MUL:
        return moving_count == 1 ? step_of_product(runs, also(runs, all, step, NULL), x[1 - moving]) : unknown_step;
    case OP_SHL:
        return ir_constant_of(x[1], &shift) && shift < 8 ? also(runs, all, step * ((int64_t)1 << shift), NULL)
                                                         : unknown_step;
    default:
        return op->operand_count == 2 && moving_count == 1 && step == 1 ? step_of_counter(runs, op, all, moving, axis)
                                                                        : unknown_step;
    }
}

static Step find_step(Runs *runs, const Op *op, int axis) {
    Builder *builder = runs->builder;
    if (op->opcode == OP_IOTA)
        return (Step){true, 1, ir_bool(builder, true)};
    if (op->opcode == OP_BROADCAST) {
        Step step = runs_step(runs, op->operands[0], source_axis(op, axis));
        if (step.known && step.when->type.rank)
            step.when = ir_value(builder, OP_BROADCAST, type_with_element(op->results[0]->type, ELEMENT_I1),
                                 OPERANDS(step.when), op->attributes);
        return step;
    }
    return ir_is_elementwise(op->opcode) ? step_of_elementwise(runs, op, axis) : unknown_step;
}

Step runs_step(Runs *runs, Value *value, int axis) {
    if (axis < 0)
        return (Step){true, 0, ir_bool(runs->builder, true)};
    if (!value->op || runs->depth > DEEPEST)
        return unknown_step;
    const uint32_t key[] = {value->id, (uint32_t)axis};
    Step *step = map_find(&runs->steps, key, sizeof key);
    if (!step) {
        Context *context = runs->builder->context;
        step = NEW(context, Step);
        runs->depth++;
        *step = find_step(runs, value->op, axis);
        runs->depth--;
        *map_slot(context, &runs->steps, key, sizeof key) = step;
    }
    return *step;
}
