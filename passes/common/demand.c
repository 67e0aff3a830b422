/* Limits start at the masks of stores and flow backward. Where two different ones meet, the whole axis is needed. A
 * load needs all of its pointers and its mask, since a vector of it may reach past the limit. */
#include "passes/common/demand.h"

#include "passes/common/dots.h"
#include "passes/common/liveness.h"

typedef struct {
    Affines *affines;
    Liveness liveness;
    Demand *demands;
    bool *reached; /* by id */
    bool changed;
} Demanding;

static const Demand everything;

static bool is_known_before(const Demanding *demanding, const Bound *limit, const Value *tile) {
    const Span *spans = demanding->liveness.spans;
    const Values scalars = bound_scalars(demanding->affines->context, limit);
    for (int i = 0; i < scalars.count; i++)
        if (spans[scalars.items[i]->id].first >= spans[tile->id].first ||
            !ir_encloses(scalars.items[i]->region, tile->region))
            return false;
    return true;
}

static bool same_limit(Affines *affines, const Bound *a, const Bound *b) {
    return a == b || (a && b && !affine_add(affines, a->remaining, -1, b->remaining).terms.count);
}

static void need(Demanding *demanding, const Value *tile, Demand demand) {
    const bool is_first = !demanding->reached[tile->id];
    demanding->reached[tile->id] = true;
    demanding->changed |= is_first;
    for (int axis = 0; axis < tile->type.rank; axis++) {
        const Bound **limit = &demanding->demands[tile->id].limits[axis];
        if (is_first && demand.limits[axis] && is_known_before(demanding, demand.limits[axis], tile)) {
            *limit = demand.limits[axis];
        } else if (*limit && !same_limit(demanding->affines, *limit, demand.limits[axis])) {
            *limit = NULL;
            demanding->changed = true;
        }
    }
}

static void need_like(Demanding *demanding, const Value *tile, const Value *other) {
    if (demanding->reached[other->id])
        need(demanding, tile, demanding->demands[other->id]);
}

Demand demand_of_operands(Affines *affines, const Demand *demands, const Op *op) {
    Demand demand = {0};
    if (op->opcode == OP_STORE) {
        const MaskBounds found = mask_bounds(affines, op->operands[STORE_MASK]);
        for (int i = 0; i < found.bounds.count; i++)
            demand.limits[found.bounds.items[i].axis] = &found.bounds.items[i];
    } else if (op->opcode == OP_REDUCE && op->result_count == 1) {
        const int64_t dropped = op->attributes[REDUCE_AXIS];
        for (int axis = 0; axis < op->results[0]->type.rank; axis++)
            demand.limits[axis + (axis >= dropped)] = demands[op->results[0]->id].limits[axis];
    } else if (ir_is_elementwise(op->opcode) || op->opcode == OP_DOT) {
        demand = demands[op->results[0]->id];
    }
    return demand;
}

static Demand demand_of_operand(const Demanding *demanding, const Op *op, int operand) {
    Demand demand = demand_of_operands(demanding->affines, demanding->demands, op);
    const int rank = op->operands[operand]->type.rank;
    for (int axis = 0; op->opcode == OP_BROADCAST && axis < rank; axis++)
        if (op->attributes[axis] >= 0)
            demand.limits[axis] = demanding->demands[op->results[0]->id].limits[op->attributes[axis]];
    if (op->opcode == OP_DOT && operand != DOT_C)
        demand.limits[rank - 1 - operand] = NULL;
    return op->opcode == OP_STORE && operand != STORE_VALUE ? everything : demand;
}

/* All the names of a tile that a `for` carries are in one place, and so have one limit. */
static void flow_through_loop(Demanding *demanding, const Op *loop) {
    const Region *body = loop->regions[0];
    for (int i = 0; i < loop->result_count; i++) {
        const Value *result = loop->results[i];
        need_like(demanding, result, body->parameters.items[i + 1]);
        need_like(demanding, body->parameters.items[i + 1], result);
        need_like(demanding, body->last->operands[i], result);
        need_like(demanding, loop->operands[i + 1], result);
    }
}

static void flow_through(Demanding *demanding, const Op *op) {
    const Op *owner = op->parent->owner;
    if (op->opcode == OP_FOR) {
        need(demanding, op->operands[0], everything);
        flow_through_loop(demanding, op);
        return;
    }
    if (op->opcode == OP_YIELD && owner && owner->opcode == OP_FOR)
        return;
    if (op->opcode == OP_LOAD && op->attributes[ACCESS_VOLATILE])
        need(demanding, op->results[0], everything);
    const bool waits = op->result_count == 1 && op->results[0]->type.rank &&
                       (ir_ops[op->opcode].effect == EFFECT_PURE || op->opcode == OP_MOVE);
    if (waits && !demanding->reached[op->results[0]->id])
        return;
    for (int i = 0; i < op->operand_count; i++)
        need(demanding, op->operands[i], demand_of_operand(demanding, op, i));
    /* These are filled or copied whole. */
    for (int i = 0; i < op->result_count && (op->opcode == OP_WHILE || op->opcode == OP_IF); i++)
        need(demanding, op->results[i], everything);
}

const Demand *find_demands(Affines *affines, Function *function) {
    Context *context = affines->context;
    Demanding demanding = {affines, find_liveness(context, function), NEW_ARRAY(context, Demand, function->value_count),
                           NEW_ARRAY(context, bool, function->value_count), .changed = true};
    while (demanding.changed) {
        demanding.changed = false;
        for (int at = demanding.liveness.positions.count - 1; at >= 0; at--)
            flow_through(&demanding, demanding.liveness.positions.items[at].op);
    }
    return demanding.demands;
}
