/* A lone thread's simple reduction along one axis, as far as a vector of partial results. It has no other threads to
 * hide its waits, so in a long row with little else to do, two such vectors take turns. */
#include "ir/scalar.h"
#include "passes/common/combine.h"
#include "passes/common/liveness.h"
#include "passes/lanes/alone/alone.h"
#include "passes/mapped/layouts.h"

#include <math.h>

enum { LONG_ROW_CHUNKS = 16 };

typedef struct {
    Builder *builder;
    Opcode opcode;
    int count;
    Value *carried[2];
    /* A float max or min that skips NaNs takes three instructions, and one if it starts from an infinity. It must then
     * tell a row of NaNs from one that has that infinity too, whose bits are below any NaN's with the same sign. So the
     * second carried vector holds the least bits, as integers in which that sign comes first. */
    bool compares;
} Partials;

bool reduces_in_rows(const Lanes *lanes, const Op *reduce) {
    Opcode opcode;
    return lanes->alone && lanes->job->options->level >= OPTIMISE_VECTORS && combines_by(reduce->regions[0], &opcode) &&
           reduce->layout->axes[reduce->attributes[REDUCE_AXIS]].repeats > 1;
}

bool is_made_by_reduction(const Lanes *lanes, const Op *op) {
    if (!lanes->alone || !ir_is_elementwise(op->opcode) || op->results[0]->type.rank != 1 || is_deferred(op))
        return false;
    /* Nothing in between may read the tile. */
    const Op *next = op->next;
    while ((is_deferred(next) && !prefetches_rows(lanes, next)) || next->opcode == OP_CONSTANT)
        next = next->next;
    return next->opcode == OP_REDUCE && next->operands[0] == op->results[0] && reduces_in_rows(lanes, next);
}

static Value *infinity(const Partials *partials, Type type) {
    return ir_splat(partials->builder,
                    ir_float(partials->builder, type.element, partials->opcode == OP_MAX ? -INFINITY : INFINITY), type);
}

static Value *bits_of(const Partials *partials, Value *reals) {
    return ir_bitcast(partials->builder, reals, partials->opcode == OP_MAX ? ELEMENT_I32 : ELEMENT_U32);
}

static Partials start_partials(Builder *builder, Opcode opcode, Type type, bool is_long) {
    Value *identity =
        ir_splat(builder, ir_constant(builder, type.element, scalar_identity(opcode, type.element)), type);
    Partials partials = {builder,
                         opcode,
                         is_long ? 2 : 1,
                         {identity, identity},
                         .compares = is_long && type.element == ELEMENT_F32 && opcode != OP_ADD};
    if (partials.compares) {
        partials.carried[0] = infinity(&partials, type);
        partials.carried[1] = bits_of(&partials, identity);
    }
    return partials;
}

static void take_chunk(Partials *partials, Value *chunk) {
    Builder *builder = partials->builder;
    Value **carried = partials->carried;
    if (partials->compares) {
        Value *beats = partials->opcode == OP_MAX ? ir_binary(builder, OP_LT, carried[0], chunk)
                                                  : ir_binary(builder, OP_LT, chunk, carried[0]);
        carried[0] = ir_ternary(builder, OP_SELECT, beats, chunk, carried[0]);
        carried[1] = ir_binary(builder, OP_MIN, carried[1], bits_of(partials, chunk));
        return;
    }
    Value *next = ir_binary(builder, partials->opcode, carried[0], chunk);
    carried[0] = carried[partials->count - 1];
    carried[partials->count - 1] = next;
}

static Value *finish_partials(const Partials *partials) {
    Builder *builder = partials->builder;
    Value *const *carried = partials->carried;
    if (!partials->compares)
        return partials->count == 1 ? carried[0] : ir_binary(builder, partials->opcode, carried[0], carried[1]);
    Value *is_infinite = ir_binary(builder, OP_EQ, carried[0], infinity(partials, carried[0]->type));
    return ir_ternary(builder, OP_SELECT, is_infinite, ir_bitcast(builder, carried[1], ELEMENT_F32), carried[0]);
}

/* If all the loop's chunks are alike, as they often are outside a mask, it need only take one. */
static Value *shorten_loop(const Partials *partials, const Loop *loop, Value *chunk) {
    Builder *builder = partials->builder;
    Value **count = &loop->op->operands[0];
    if (chunk->region == loop->op->regions[0] || partials->opcode == OP_XOR ||
        (partials->opcode == OP_ADD && element_bytes(chunk->type.element) < 4))
        return chunk;
    if (partials->opcode == OP_ADD)
        chunk = ir_binary(builder, OP_MUL, chunk, ir_cast(builder, *count, chunk->type.element));
    *count = ir_binary_with(builder, OP_MIN, *count, 1);
    return chunk;
}

Value *reduce_row(const Op *reduce, const Walk *walk) {
    Lanes *lanes = walk->lanes;
    Value *tile = reduce->operands[0];
    const int axis = walk->skipped;
    const AxisLayout *along = &reduce->layout->axes[axis];
    Opcode opcode;
    combines_by(reduce->regions[0], &opcode);
    Partials partials =
        start_partials(lanes->builder, opcode, type_vector(tile->type.element, layout_vector(reduce->layout)),
                       along->repeats >= LONG_ROW_CHUNKS && !does_much_work(lanes, walk->op));
    Loop loop = {lanes, .rolled = true, .carried_count = partials.count, .carried = partials.carried,
                 .stretches = plan_stretches(walk, axis, true)};
    for (At at = walk->at; loop_next(&loop);) {
        at.axes[axis] = coordinate_in(lanes, along, tile->type.shape[axis], loop.index);
        if (walk->op == reduce) {
            take_chunk(&partials, shorten_loop(&partials, &loop, lanes_read(lanes, tile, &at)));
        } else {
            Value *chunk = lanes_compute(lanes, tile->op, &at);
            lanes_write(lanes, tile, &at, chunk);
            take_chunk(&partials, chunk);
        }
    }
    return finish_partials(&partials);
}
