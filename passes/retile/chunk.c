/* Walks a row that is too wide for a block's registers in chunks, and only as far as its masks reach.
 *
 * Each reduce and store of the row becomes a loop that loads and computes its own chunks. Those that do not depend on
 * each other share a loop, and so do a max and the sum of exponentials that follows from it, as a running softmax.
 * Every other loop goes backwards, to start with what the last one has left in the cache.
 *
 * This is legal when the row is the kernel's only dimension, outside any loop, its far end is padding
 * (passes/retile/padding.h) and nothing is written that a later loop might load. */
#include "ir/scalar.h"
#include "passes/common/combine.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/mapped/spread.h"
#include "passes/retile/distinct.h"
#include "passes/retile/padding.h"
#include "passes/retile/retile.h"

#include <float.h>
#include <math.h>

enum { KNOB_ELEMENTS = 1024, THREAD_ELEMENTS = 32, DEEPEST = 200 };

/* A reduce or a store. */
typedef struct {
    Op *op;
    Opcode opcode;
    Value *padding;
    /* Of a sum of exp2(rate * (exponent - max)), where the max is the sink `peak` of the same loop. */
    Value *exponent;
    double rate;
    int peak;
} Sink;

typedef struct {
    Builder builder;
    int32_t extent, length;
    Value *count, *left_out;
    VEC(Sink) sinks;
    int *positions; /* by id, in the order of ir_walk */
    uint32_t old_count;
    int loops;

    /* Of the loop in hand. */
    int start; /* its position */
    Value *coordinates;
    Value **made; /* by id */
} Chunker;

static bool is_at_hand(const Chunker *chunker, const Value *value) {
    return !value->type.rank && (value->id >= chunker->old_count || chunker->positions[value->id] < chunker->start);
}

/* Whether the loop in hand can compute the value. `seen` is by id. */
static bool can_make(const Chunker *chunker, const Value *value, bool *seen, int depth) {
    if (is_at_hand(chunker, value) || seen[value->id])
        return true;
    const Op *op = value->op;
    if (depth > DEEPEST || !(ir_is_elementwise(op->opcode) || !op->operand_count || value->type.rank))
        return false;
    for (int i = 0; i < op->operand_count; i++)
        if (!can_make(chunker, op->operands[i], seen, depth + 1))
            return false;
    return seen[value->id] = true;
}

static Value *chunk_of(Chunker *chunker, Value *value) {
    if (is_at_hand(chunker, value))
        return value;
    const Op *op = value->op;
    if (op->opcode == OP_IOTA)
        return chunker->coordinates;
    if (!chunker->made[value->id]) {
        Value *operands[3];
        for (int i = 0; i < op->operand_count; i++)
            operands[i] = chunk_of(chunker, op->operands[i]);
        chunker->builder.location = op->location;
        chunker->made[value->id] = ir_value(&chunker->builder, op->opcode,
                                            type_vector(value->type.element, value->type.rank ? chunker->length : 1),
                                            op->operand_count, operands, op->attributes);
    }
    return chunker->made[value->id];
}

/* Fills in the sink if it sums exponentials of the distance from the max of one of sinks[first] to sinks[end - 1]. */
static void find_running_sum(Chunker *chunker, Sink *sum, int first, int end) {
    const Op *power = sum->opcode == OP_ADD ? ir_made_by(sum->op->operands[0], OP_EXP2) : NULL;
    if (!power)
        return;
    const Op *gap = power->operands[0]->op;
    Scalar bits = scalar_from_double(ELEMENT_F32, 1);
    if (gap->opcode == OP_MUL && ir_constant_of(gap->operands[1], &bits))
        gap = gap->operands[0]->op;
    sum->rate = scalar_to_double(ELEMENT_F32, bits);
    for (int i = first; gap->opcode == OP_SUB && sum->rate > 0 && i < end; i++) {
        const Sink *max = &chunker->sinks.items[i];
        if (max->opcode == OP_MAX && ir_splat_of(gap->operands[1]) == max->op->results[0] &&
            max->op->operands[0] == gap->operands[0] && ir_constant_of(max->padding, &bits) &&
            bits == scalar_from_double(ELEMENT_F32, -INFINITY)) {
            sum->exponent = gap->operands[0];
            sum->peak = i - first;
        }
    }
}

/* The end of the sinks that share a loop with `first`. */
static int end_of_loop(Chunker *chunker, int first) {
    bool *seen = NEW_ARRAY(chunker->builder.context, bool, chunker->old_count);
    for (int end = first + 1; end < chunker->sinks.count; end++) {
        Sink *sink = &chunker->sinks.items[end];
        find_running_sum(chunker, sink, first, end);
        for (int i = 0; !sink->exponent && i < sink->op->operand_count; i++)
            if (!can_make(chunker, sink->op->operands[i], seen, 0))
                return end;
    }
    return chunker->sinks.count;
}

static Value *fading(Builder *builder, Value *x, Value *peak, double rate) {
    return ir_unary(
        builder, OP_EXP2,
        ir_binary(builder, OP_MUL, ir_binary(builder, OP_SUB, x, peak), ir_float(builder, ELEMENT_F32, rate)));
}

/* A running sum is scaled by a peak that is never -inf, so that chunks of nothing else do it no harm. */
static Value *at_least_finite(Builder *builder, Value *peak) {
    return ir_binary(builder, OP_MAX, peak, ir_float(builder, ELEMENT_F32, -FLT_MAX));
}

/* Returns a reduce's next value. `next` has those of the sinks before it. */
static Value *absorb(Chunker *chunker, const Sink *sink, int place, Value *const *carried, Value *const *next) {
    Builder *builder = &chunker->builder;
    Value *tile = chunk_of(chunker, sink->exponent ? sink->exponent : sink->op->operands[0]);
    Value *so_far = carried[place];
    builder->location = sink->op->location;
    if (sink->exponent) {
        Value *peak = at_least_finite(builder, next[sink->peak]);
        so_far = ir_binary(builder, OP_MUL, so_far,
                           fading(builder, at_least_finite(builder, carried[sink->peak]), peak, sink->rate));
        tile = fading(builder, tile, peak, sink->rate);
    }
    return ir_binary(builder, sink->opcode, so_far, reduce_by(builder, sink->opcode, tile, 0));
}

static void store_chunk(Chunker *chunker, Op *store) {
    Value *operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = chunk_of(chunker, store->operands[i]);
    chunker->builder.location = store->location;
    ir_op(&chunker->builder, OP_STORE, 3, operands);
}

static void finish_sink(Chunker *chunker, const Sink *sink, int place, Value *const *results) {
    Builder *builder = &chunker->builder;
    Value *result = results[place];
    ir_build_before(builder, sink->op);
    builder->location = sink->op->location;
    if (sink->exponent)
        result =
            ir_binary(builder, OP_MUL, result,
                      fading(builder, at_least_finite(builder, results[sink->peak]), results[sink->peak], sink->rate));
    if (sink->padding) {
        const Value *old = sink->op->results[0];
        result = with_padding(builder, sink->opcode, result, sink->padding, chunker->left_out);
        ir_replace_uses(sink->op->parent, old, result);
        for (Sink *later = chunker->sinks.items; later < chunker->sinks.items + chunker->sinks.count; later++)
            later->padding = later->padding == old ? result : later->padding;
    }
    ir_remove(sink->op);
}

/* A store carries a zero, so that a sink's place is also its place among the carried values. */
static void build_loop(Chunker *chunker, const Sink *sinks, int count) {
    Builder *builder = &chunker->builder;
    Value **next = NEW_ARRAY(builder->context, Value *, count);
    ir_build_before(builder, sinks[0].op);
    for (int i = 0; i < count; i++) {
        const Element element = sinks[i].padding ? sinks[i].padding->type.element : ELEMENT_I32;
        next[i] = ir_constant(builder, element, sinks[i].padding ? scalar_identity(sinks[i].opcode, element) : 0);
    }
    Op *loop = ir_for(builder, chunker->count, count, next);
    Value *const *parameters = loop->regions[0]->parameters.items;
    Value *index = parameters[0];
    if (chunker->loops++ % 2)
        index =
            known_within(builder, ir_binary(builder, OP_SUB, ir_binary_with(builder, OP_SUB, chunker->count, 1), index),
                         chunker->extent / chunker->length - 1);
    chunker->coordinates = ir_binary(builder, OP_ADD, ir_iota(builder, chunker->length),
                                     ir_binary_with(builder, OP_MUL, index, chunker->length));
    chunker->made = NEW_ARRAY(builder->context, Value *, chunker->old_count);
    for (int i = 0; i < count; i++) {
        if (sinks[i].padding)
            next[i] = absorb(chunker, &sinks[i], i, parameters + 1, next);
        else
            store_chunk(chunker, sinks[i].op);
    }
    ir_end(builder, loop, count, next);
    for (int i = 0; i < count; i++)
        finish_sink(chunker, &sinks[i], i, loop->results);
}

static void number_values(Chunker *chunker, const Op *first_sink) {
    Function *kernel = chunker->builder.function;
    const Ops ops = find_ops(chunker->builder.context, kernel->body, NULL);
    chunker->old_count = kernel->value_count;
    chunker->positions = NEW_ARRAY(chunker->builder.context, int, kernel->value_count);
    for (int at = 0; at < ops.count; at++) {
        chunker->start = ops.items[at] == first_sink ? at : chunker->start;
        for (int i = 0; i < ops.items[at]->result_count; i++)
            chunker->positions[ops.items[at]->results[i]->id] = at;
    }
}

static void chunk(Context *context, const Dimension *row, const Padding *padding, int32_t length) {
    Chunker chunker = {build_at_start(context, row->kernel), row->extent, .length = length};
    Builder *builder = &chunker.builder;
    Value *live =
        ir_cast(builder, known_within(builder, build_padding_start(builder, padding), row->extent), ELEMENT_I32);
    chunker.count = ir_binary_with(builder, OP_DIV, ir_binary_with(builder, OP_ADD, live, length - 1), length);
    chunker.left_out = ir_binary(builder, OP_SUB, ir_i32(builder, row->extent),
                                 ir_binary_with(builder, OP_MUL, chunker.count, length));
    for (int i = 0; i < row->uses.count; i++) {
        const Use use = row->uses.items[i];
        Sink sink = {use.op, OP_STORE, .padding = padding->values[i]};
        if (sink.padding ? combines_by(use.op->regions[0], &sink.opcode) : use.op->opcode == OP_STORE && !use.operand)
            VEC_PUSH(context, &chunker.sinks, sink);
    }
    for (int first = 0, end; first < chunker.sinks.count; first = end) {
        number_values(&chunker, chunker.sinks.items[first].op);
        end = end_of_loop(&chunker, first);
        build_loop(&chunker, chunker.sinks.items + first, end - first);
    }
}

/* The last write may go where the row came from, since each chunk is then loaded before it is stored. The plan
 * checks that chunks share no place. */
static bool loads_may_repeat(const Job *job, const Sizes *sizes, const Dimension *row) {
    const Ops accesses = find_ops(job->context, row->kernel->body, is_access);
    const Fact *facts = sizes->affines.facts;
    for (int w = 0; w < accesses.count; w++) {
        const Op *write = accesses.items[w];
        for (int i = 0; writes_memory(write) && i < accesses.count; i++) {
            const Op *other = accesses.items[i];
            const bool in_place = other->operands[0] == write->operands[0] && other->opcode == OP_LOAD &&
                                  dimension_axis(row, other, 0) == 0 &&
                                  write == row->uses.items[row->uses.count - 1].op;
            if (other != write && !in_place &&
                may_alias(row->kernel, facts[write->operands[0]->id].base, facts[other->operands[0]->id].base))
                return false;
        }
    }
    return true;
}

static bool rearranges_tile(const Op *op) {
    return op->opcode == OP_BROADCAST && op->operands[0]->type.rank && op->results[0]->type.rank == 1;
}

/* Chunks are computed from scalars and other chunks alone. */
static bool is_plain_row(Context *context, const Dimension *row) {
    const Region *region = row->uses.count ? row->uses.items[0].op->parent : NULL;
    const Ops views = find_ops(context, row->kernel->body, rearranges_tile);
    bool plain = row->regular && row->combined;
    for (int i = 0; i < views.count; i++)
        plain &= views.items[i]->results[0]->type.shape[0] != row->extent;
    for (int i = 0; plain && i < row->uses.count; i++) {
        const Op *op = row->uses.items[i].op;
        plain = op->parent == region && op->operands[row->uses.items[i].operand]->type.rank == 1 &&
                (ir_is_elementwise(op->opcode) || op->opcode == OP_STORE || op->opcode == OP_REDUCE ||
                 op->opcode == OP_LOAD);
    }
    return plain;
}

static Value *widest_row(Context *context, Function *kernel) {
    const Ops accesses = find_ops(context, kernel->body, is_access);
    Value *widest = NULL;
    for (int i = 0; i < accesses.count; i++) {
        Value *tile = accesses.items[i]->opcode == OP_LOAD ? accesses.items[i]->results[0] : NULL;
        if (tile && tile->type.rank == 1 && (!widest || tile->type.shape[0] > widest->type.shape[0]))
            widest = tile;
    }
    return widest;
}

/* A cluster can hold the row. */
static bool is_spread(const Planner *planner, const Task *task) {
    Job job = planner->job;
    job.knobs = task->knobs;
    return find_spread(&job, task->kernel).blocks;
}

void plan_chunking(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    const int32_t held = job->target->max_threads * THREAD_ELEMENTS;
    const int32_t length = task->knobs.chunk ? task->knobs.chunk * KNOB_ELEMENTS : held / 2;
    Value *tile = widest_row(job->context, task->kernel);
    Task chunked = *task;
    Value *distinct = ir_bool(&planner->rewriter.builder, true);
    const bool wanted = tile && skips_padding(planner, task->knobs.chunk) &&
                        (task->knobs.chunk || (tile->type.shape[0] > held && !is_spread(planner, task)));
    if (wanted && tile->type.shape[0] > length && tile->type.shape[0] % length == 0) {
        Sizes sizes =
            sizes_of(&planner->rewriter.builder, copy_kernel(job->context, task->kernel, 1, &tile), task->operands);
        const Dimension row = find_dimension(job->context, sizes.kernel, tile, 0);
        Padding padding;
        if (is_plain_row(job->context, &row) && loads_may_repeat(job, &sizes, &row) &&
            find_padding(&sizes, &row, &padding)) {
            chunk(job->context, &row, &padding, length);
            chunked.kernel = simplify(job, sizes.kernel);
            chunked.allowed = 0;
            distinct = writes_are_distinct(sizes.host, task->kernel, task->operands);
        }
    }
    plan_branch(planner, distinct, plan_task, &chunked, plan_task, task);
}
