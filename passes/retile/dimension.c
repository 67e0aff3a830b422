/* Each operation has a frame of axes, which its operands and results are laid along. A dimension spreads from a tile to
 * the frames of the operations that touch it, and from those to their other tiles, until nothing changes. */
#include "passes/retile/dimension.h"

#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"

#include <assert.h>

static void note_index(Op *op, void *data) {
    bool *is_index = data;
    if (op->opcode != OP_IOTA && op->opcode != OP_BROADCAST && !ir_is_elementwise(op->opcode))
        return;
    bool all = op->results[0]->type.rank > 0;
    for (int i = 0; i < op->operand_count; i++)
        all &= is_index[op->operands[i]->id] || !op->operands[i]->type.rank;
    is_index[op->results[0]->id] = all;
}

bool *find_index_tiles(Context *context, Function *kernel) {
    bool *is_index = NEW_ARRAY(context, bool, kernel->value_count);
    ir_walk(kernel->body, note_index, is_index);
    return is_index;
}

/* A reduce's frame is its operands'. A dot's is its result's, and then K. Any other's is its result's. */
static int frame_rank(const Op *op) {
    if (op->opcode == OP_DOT)
        return op->results[0]->type.rank + 1;
    return (op->opcode == OP_REDUCE || !op->result_count ? op->operands[0] : op->results[0])->type.rank;
}

static int operand_axis(const Op *op, int operand, int frame) {
    const int k = op->operands[operand]->type.rank;
    if (op->opcode == OP_BROADCAST)
        return source_axis(op, frame);
    if (op->opcode != OP_DOT)
        return frame < k ? frame : NO_AXIS;
    if (operand == DOT_C)
        return frame == k ? NO_AXIS : frame;
    const int own_k = k - 1 - operand;
    return frame == k ? own_k : frame == own_k ? NO_AXIS : frame;
}

static int result_axis(const Op *op, int frame) {
    if (op->opcode == OP_REDUCE)
        return frame == op->attributes[REDUCE_AXIS] ? NO_AXIS : frame - (frame > op->attributes[REDUCE_AXIS]);
    return frame < op->results[0]->type.rank ? frame : NO_AXIS;
}

typedef struct {
    Context *context;
    Dimension dimension;
    bool changed;
} Spreading;

static void reach(Spreading *spreading, Value *tile, int axis) {
    Dimension *dimension = &spreading->dimension;
    int *known = &dimension->axes[tile->id];
    if (axis == NO_AXIS || dimension->is_index[tile->id] || *known == axis)
        return;
    dimension->regular &= *known == NO_AXIS;
    spreading->changed = true;
    *known = axis;
    VEC_PUSH(spreading->context, &dimension->tiles, tile);
}

static void reach_operand(Spreading *spreading, Op *op, int operand, int axis) {
    reach(spreading, op->operands[operand], axis);
    if (axis != NO_AXIS)
        VEC_PUSH(spreading->context, &spreading->dimension.uses, (Use){op, operand, axis});
}

/* Whatever makes up one value that a `for` or an `if` carries. */
static void spread_through_control(Spreading *spreading, Op *op) {
    const int *axes = spreading->dimension.axes;
    for (int i = 0; i < op->result_count; i++) {
        Value *parameter = op->opcode == OP_FOR ? op->regions[0]->parameters.items[i + 1] : op->results[i];
        Op *first = op->opcode == OP_FOR ? op : op->regions[0]->last;
        Op *second = op->regions[op->region_count - 1]->last;
        const int place = i + (op->opcode == OP_FOR);
        const int axis = MAX(MAX(axes[op->results[i]->id], axes[parameter->id]),
                             MAX(axes[first->operands[place]->id], axes[second->operands[i]->id]));
        reach(spreading, op->results[i], axis);
        reach(spreading, parameter, axis);
        reach_operand(spreading, first, place, axis);
        reach_operand(spreading, second, i, axis);
    }
}

static bool has_frame_axis(const int *axes, const Op *op, int frame) {
    bool found = false;
    for (int i = 0; i < op->operand_count; i++)
        found |= axes[op->operands[i]->id] != NO_AXIS && axes[op->operands[i]->id] == operand_axis(op, i, frame);
    for (int i = 0; i < op->result_count; i++)
        found |= axes[op->results[i]->id] != NO_AXIS && axes[op->results[i]->id] == result_axis(op, frame);
    return found;
}

static bool touches(const int *axes, const Op *op) {
    bool found = false;
    for (int i = 0; i < op->operand_count; i++)
        found |= axes[op->operands[i]->id] != NO_AXIS;
    for (int i = 0; i < op->result_count; i++)
        found |= axes[op->results[i]->id] != NO_AXIS;
    return found;
}

static void spread(Op *op, void *data) {
    Spreading *spreading = data;
    Dimension *dimension = &spreading->dimension;
    if (op->opcode == OP_FOR || op->opcode == OP_IF) {
        spread_through_control(spreading, op);
        return;
    }
    dimension->regular &= !pins_program(op);
    if (op->opcode == OP_YIELD || !touches(dimension->axes, op))
        return;
    dimension->regular &= op->opcode == OP_BROADCAST || !is_view(op);
    for (int frame = 0, found = 0; dimension->regular && frame < frame_rank(op); frame++) {
        if (!has_frame_axis(dimension->axes, op, frame))
            continue;
        dimension->regular &= !found++ && (op->opcode != OP_SCAN || frame != op->attributes[0]);
        dimension->combined |= op->result_count && result_axis(op, frame) == NO_AXIS;
        for (int i = 0; i < op->operand_count; i++)
            reach_operand(spreading, op, i, operand_axis(op, i, frame));
        for (int i = 0; i < op->result_count; i++)
            reach(spreading, op->results[i], result_axis(op, frame));
    }
}

Dimension find_dimension(Context *context, Function *kernel, Value *tile, int axis) {
    Spreading spreading = {context,
                           {kernel, tile->type.shape[axis], find_index_tiles(context, kernel),
                            NEW_ARRAY(context, int, kernel->value_count), .regular = tile->type.shape[axis] > 1},
                           .changed = false};
    for (uint32_t id = 0; id < kernel->value_count; id++)
        spreading.dimension.axes[id] = NO_AXIS;
    for (reach(&spreading, tile, axis); spreading.changed && spreading.dimension.regular;) {
        spreading.changed = false;
        spreading.dimension.uses.count = 0;
        ir_walk(kernel->body, spread, &spreading);
    }
    return spreading.dimension;
}

int dimension_axis(const Dimension *dimension, const Op *op, int operand) {
    for (const Use *use = dimension->uses.items; use && use < dimension->uses.items + dimension->uses.count; use++)
        if (use->op == op && use->operand == operand)
            return use->axis;
    return NO_AXIS;
}

typedef struct {
    Builder builder;
    Value *coordinates;
    Map made; /* by an index tile's id and axis */
} Resizing;

static Value *resized_index(Resizing *resizing, Value *tile, int axis) {
    Op *op = tile->op;
    if (axis == NO_AXIS || op->opcode == OP_IOTA)
        return axis == NO_AXIS ? tile : resizing->coordinates;
    const uint32_t key[] = {tile->id, (uint32_t)axis};
    Value *made = map_find(&resizing->made, key, sizeof key);
    if (made)
        return made;
    Value *operands[3];
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = resized_index(resizing, op->operands[i], operand_axis(op, i, axis));
    Builder *builder = &resizing->builder;
    Type type = tile->type;
    type.shape[axis] = resizing->coordinates->type.shape[0];
    ir_build_before(builder, op);
    builder->location = op->location;
    int axes[IR_MAX_RANK];
    for (int i = 0; i < IR_MAX_RANK; i++)
        axes[i] = (int)op->attributes[i];
    made = op->opcode == OP_BROADCAST
               ? ir_broadcast(builder, operands[0], type, axes)
               : ir_value(builder, op->opcode, type, op->operand_count, operands, op->attributes);
    return *map_slot(builder->context, &resizing->made, key, sizeof key) = made;
}

void resize_dimension(Context *context, const Dimension *dimension, Value *coordinates) {
    const int32_t extent = coordinates->type.shape[0];
    for (int i = 0; i < dimension->tiles.count; i++) {
        Value *tile = dimension->tiles.items[i];
        tile->type.shape[dimension->axes[tile->id]] = extent;
    }
    Resizing resizing = {ir_builder(context, dimension->kernel), .coordinates = coordinates};
    for (int i = 0; i < dimension->uses.count; i++) {
        const Use use = dimension->uses.items[i];
        Value **operand = &use.op->operands[use.operand];
        if (dimension->is_index[(*operand)->id])
            *operand = resized_index(&resizing, *operand, use.axis);
        assert(use.axis >= 0);
        if (use.op->opcode == OP_BROADCAST && extent == 1)
            use.op->attributes[use.axis] = -1;
    }
}

/* Slices keep no order among themselves, so a place that is written may be reached only by one slice: through the very
 * same pointers, along the dimension. */
bool may_slice(Context *context, const Dimension *dimension, int apart) {
    if (!dimension->regular || dimension->combined)
        return false;
    const Fact *facts = find_facts(context, dimension->kernel);
    const Ops accesses = find_ops(context, dimension->kernel->body, is_access);
    for (int w = 0; w < accesses.count; w++) {
        const Op *write = accesses.items[w];
        const int axis = dimension_axis(dimension, write, 0);
        if (write->opcode == OP_ATOMIC && axis == NO_AXIS)
            return false;
        for (int i = 0; writes_memory(write) && i < accesses.count; i++) {
            const Op *other = accesses.items[i];
            const int base = facts[other->operands[0]->id].base;
            const bool same = other->operands[0] == write->operands[0] && axis != NO_AXIS &&
                              dimension_axis(dimension, other, 0) == axis;
            if (other != write && !same && (base != apart || base == BASE_UNKNOWN) &&
                may_alias(dimension->kernel, facts[write->operands[0]->id].base, base))
                return false;
        }
    }
    return true;
}

void slice_dimension(Context *context, const Dimension *dimension, int32_t length) {
    Function *kernel = dimension->kernel;
    const int slices = dimension->extent / length;
    const Ops accesses = find_ops(context, kernel->body, is_access);
    const Ops grid = find_ops(context, kernel->body, reads_first_axis);

    Builder builder = build_at_start(context, kernel);
    Value *id = grid_value(&builder, OP_PROGRAM_ID, 0);
    Value *slice = ir_binary_with(&builder, OP_REM, id, slices);
    Value *is_first = ir_binary_with(&builder, OP_EQ, slice, 0);
    Value *start = ir_binary_with(&builder, OP_MUL, slice, length);
    resize_dimension(context, dimension, ir_binary(&builder, OP_ADD, ir_iota(&builder, length), start));
    for (int i = 0; i < grid.count; i++) {
        Op *old = grid.items[i];
        ir_build_before(&builder, old);
        ir_replace_uses(kernel->body, old->results[0],
                        ir_binary_with(&builder, OP_DIV, grid_value(&builder, old->opcode, 0), slices));
    }
    for (int i = 0; i < accesses.count; i++) {
        Op *store = accesses.items[i];
        ir_build_before(&builder, store);
        if (store->opcode == OP_STORE && dimension_axis(dimension, store, 0) == NO_AXIS)
            store->operands[STORE_MASK] = ir_binary(&builder, OP_AND, store->operands[STORE_MASK], is_first);
    }
}
