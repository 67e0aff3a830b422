/* A dot whose operands do not fit in shared memory together becomes a loop over the fewest equal parts of K that do.
 * Blocks that crowd a core have less of it. */
#include "ir/rewrite.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"

/* Blocks that crowd a core must leave most of its memory to the first cache, which holds their loads on the way. */
enum { SHORTEST_K = 8, CROWDED_BYTES = 64 << 10 };

static Value *slice(Builder *builder, Value *tile, int axis, Value *start, int64_t length) {
    Type type = tile->type;
    type.shape[axis] = (int32_t)length;
    return ir_value(builder, OP_SLICE, type, OPERANDS(tile, start), ATTRIBUTES(axis));
}

/* Cutting K would shorten the rows of the larger operand, which already straddle lines. */
static bool has_rows_along_k(const Op *dot) {
    const int side = type_count(dot->operands[DOT_B]->type) > type_count(dot->operands[DOT_A]->type) ? DOT_B : DOT_A;
    int axis = dot->operands[side]->type.rank - 1 - side;
    const Op *load = source_load(dot->operands[side], &axis);
    return load && load->attributes[ACCESS_AXIS] == axis;
}

static bool split_dot(Rewriter *rewriter, Op *op) {
    const Job *job = rewriter->data;
    if (op->opcode != OP_DOT)
        return false;
    const MatrixShape *matrix = dot_matrix(job, op);
    const int64_t whole = dot_sizes(op).k;
    const int64_t step = matrix ? matrix->k : SHORTEST_K;
    const int blocks = rewriter->builder.function->resident_blocks;
    const int64_t room = blocks > 1 && !has_rows_along_k(op) ? CROWDED_BYTES / blocks : job->target->shared_bytes;
    int64_t k = whole;
    for (int64_t parts = 2; parts * step <= whole && dot_bytes(job, op, k) > room; parts++)
        if (whole % (parts * step) == 0)
            k = whole / parts;
    if (k == whole)
        return false;

    Builder *builder = &rewriter->builder;
    Value **x = rewrite_operands(rewriter, op);
    const int last = op->results[0]->type.rank - 1;
    Op *loop = ir_for(builder, ir_i32(builder, whole / k), 1, &x[DOT_C]);
    Value **carried = loop->regions[0]->parameters.items;
    Value *start = ir_binary_with(builder, OP_MUL, carried[0], k);
    Value *a = slice(builder, x[DOT_A], last, start, k);
    Value *b = slice(builder, x[DOT_B], last - 1, start, k);
    Value *sum = ir_value(builder, OP_DOT, op->results[0]->type, OPERANDS(a, b, carried[1]), op->attributes);
    ir_end(builder, loop, 1, &sum);
    rewrite_set(rewriter, op->results[0], loop->results[0]);
    return true;
}

Function *split_dots(const Job *job, Function *function) {
    Job copy = *job;
    Rewriter rewriter = rewrite_function(job->context, function, false);
    rewriter.hook = split_dot;
    rewriter.data = &copy;
    return rewrite_finish(&rewriter, function);
}
