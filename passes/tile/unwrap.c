/* Kernels keep an edge tile's loads inside their buffer with `x % n`, `min(x, n - 1)` or `where(x < n, x, 0)`, and mask
 * only the store. If what is made from the redirected elements reaches nothing but stores that mask it off, those
 * elements need not be loaded at all: the index becomes plain `x`, and the loads get `x < n` as a mask. */
#include "passes/common/affine.h"
#include "passes/common/dots.h"
#include "passes/common/liveness.h"

enum { MOST_WRAPS = 16 };

typedef struct {
    Affines *affines;
    const Region *region; /* of the index; the bound means nothing outside it */
    Bound bound;          /* where the index is plain; its axis is the index's */
    int *redirected;      /* by id: one more than the axis whose elements past the bound are unwanted, or 0 */
    bool changed, escapes;
} Wrap;

static int axis_of(const Wrap *wrap, const Value *value) {
    return wrap->redirected[value->id] - 1;
}

static void reach(Wrap *wrap, const Value *value, int axis) {
    if (axis == NO_AXIS || axis == axis_of(wrap, value))
        return;
    if (axis_of(wrap, value) != NO_AXIS || !ir_encloses(wrap->region, value->region)) {
        wrap->escapes = true;
        return;
    }
    wrap->redirected[value->id] = axis + 1;
    wrap->changed = true;
}

static bool masks_off(const Wrap *wrap, Value *mask, int axis) {
    const MaskBounds found = mask_bounds(wrap->affines, mask);
    for (int i = 0; i < found.bounds.count; i++) {
        int64_t more;
        const Affine difference = affine_add(wrap->affines, found.bounds.items[i].remaining, -1, wrap->bound.remaining);
        if (found.bounds.items[i].axis == axis && affine_is_constant(difference, &more) && more == 0)
            return true;
    }
    return false;
}

/* The axis of the results that an operand's axis goes to, or NO_AXIS if its elements are mixed or moved. */
static int axis_through(const Wrap *wrap, const Op *op, int operand, int axis) {
    switch (op->opcode) {
    case OP_LOAD: return axis;
    case OP_STORE:
    case OP_ATOMIC: return masks_off(wrap, op->operands[STORE_MASK], axis) ? axis : NO_AXIS;
    case OP_BROADCAST: return (int)op->attributes[axis];
    case OP_REDUCE: return axis == op->attributes[REDUCE_AXIS] ? NO_AXIS : axis - (axis > op->attributes[REDUCE_AXIS]);
    case OP_DOT: return operand != DOT_C && axis == op->results[0]->type.rank - 1 - operand ? NO_AXIS : axis;
    default: return ir_is_elementwise(op->opcode) ? axis : NO_AXIS;
    }
}

static void spread_by_flow(Wrap *wrap, const Value *value) {
    Value *sources[2];
    for (int i = 0, count = flowing_into(value, sources); i < count; i++)
        reach(wrap, value, axis_of(wrap, sources[i]));
}

static void spread_through(Op *op, void *data) {
    Wrap *wrap = data;
    if (ir_ops[op->opcode].effect == EFFECT_REGIONS) {
        for (int i = 0; i < op->result_count; i++)
            spread_by_flow(wrap, op->results[i]);
        for (int r = 0; r < op->region_count; r++)
            for (int i = 0; i < op->regions[r]->parameters.count; i++)
                spread_by_flow(wrap, op->regions[r]->parameters.items[i]);
        return;
    }
    for (int i = 0; i < op->operand_count && op->opcode != OP_YIELD; i++) {
        if (axis_of(wrap, op->operands[i]) == NO_AXIS)
            continue;
        const int axis = axis_through(wrap, op, i, axis_of(wrap, op->operands[i]));
        wrap->escapes |= axis == NO_AXIS;
        for (int r = 0; r < op->result_count; r++)
            reach(wrap, op->results[r], axis);
    }
}

/* If the operation is a tile of counting indices up to a bound, returns those indices and gives the bound. */
static Value *plain_index(Affines *affines, const Op *op, Bound *bound) {
    if ((op->opcode != OP_REM && op->opcode != OP_MIN && op->opcode != OP_SELECT) ||
        !element_is_signed(op->results[0]->type.element))
        return NULL;
    Value *index = op->operands[op->opcode == OP_SELECT];
    const Affine counting = affine_of(affines, index);
    bound->axis = affine_counting_axis(counting);
    if (bound->axis == NO_AXIS)
        return NULL;
    if (op->opcode == OP_SELECT) {
        const MaskBounds found = mask_bounds(affines, op->operands[0]);
        if (!found.exact || found.conditions.count || found.bounds.count != 1)
            return NULL;
        *bound = found.bounds.items[0];
        return index;
    }
    Value *limit = ir_splat_of(op->operands[1]);
    if (!limit || (op->opcode == OP_REM && affines->facts[index->id].low < 0 && !is_small_division(op)))
        return NULL;
    const Affine end =
        affine_add(affines, affine_of(affines, limit), 1, affine_constant(affines, op->opcode == OP_MIN));
    const Affine origin = affine_along(affines, counting, NO_AXIS);
    *bound = bound_from(affines, bound->axis, origin, affine_add(affines, end, -1, origin));
    return index;
}

static void mask_loads(Builder *builder, const Liveness *liveness, const Wrap *wrap) {
    for (int at = 0; at < liveness->positions.count; at++) {
        Op *load = liveness->positions.items[at].op;
        if (load->opcode != OP_LOAD || axis_of(wrap, load->results[0]) == NO_AXIS)
            continue;
        ir_build_before(builder, load);
        builder->location = load->location;
        const Type type = load->results[0]->type;
        const int axis = axis_of(wrap, load->results[0]);
        Value *inside = ir_binary(builder, OP_LT, ir_cast(builder, ir_iota(builder, type.shape[axis]), ELEMENT_I64),
                                  bound_build(builder, wrap->bound));
        load->operands[LOAD_MASK] =
            ir_binary(builder, OP_AND, load->operands[LOAD_MASK], ir_broadcast(builder, inside, type, &axis));
    }
}

/* Unwraps the first index that can be, and returns whether there was one. */
static bool unwrap_one(Context *context, Function *function, int *tries) {
    Affines affines = {.context = context, .facts = find_facts(context, function)};
    const Liveness liveness = find_liveness(context, function);
    for (int at = 0; at < liveness.positions.count && *tries > 0; at++) {
        const Op *op = liveness.positions.items[at].op;
        Wrap wrap = {.affines = &affines, .region = op->parent};
        Value *index = plain_index(&affines, op, &wrap.bound);
        if (!index)
            continue;
        --*tries;
        wrap.redirected = NEW_ARRAY(context, int, function->value_count);
        for (reach(&wrap, op->results[0], wrap.bound.axis); wrap.changed && !wrap.escapes;) {
            wrap.changed = false;
            ir_walk(function->body, spread_through, &wrap);
        }
        if (wrap.escapes)
            continue;
        Builder builder = ir_builder(context, function);
        mask_loads(&builder, &liveness, &wrap);
        ir_replace_uses(function->body, op->results[0], index);
        remove_dead_code(context, function);
        return true;
    }
    return false;
}

Function *unwrap(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES)
        return function;
    int tries = MOST_WRAPS;
    while (unwrap_one(job->context, function, &tries))
        ;
    return tries < MOST_WRAPS ? simplify(job, function) : function;
}
