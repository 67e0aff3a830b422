/* A GPU thread waits for a loop's loads once in each iteration. Where the loop is short and only reads, several
 * iterations are written out in one, so that the device's compiler can start all of their loads together. The
 * iterations that are left over run in the loop as it was. */
#include "ir/rewrite.h"
#include "passes/common/editing.h"
#include "passes/pass.h"

enum { BYTES_IN_FLIGHT = 64, MOST_COPIES = 4, MOST_OPERATIONS = 1000 };

/* Of one iteration, with the thread's own loops written out. */
typedef struct {
    int64_t operations, bytes;
    bool has_loop, only_reads;
} Body;

static bool is_written_out(const Op *loop, Scalar *count) {
    return loop->opcode == OP_FOR && loop->attributes[FOR_UNROLL] && ir_constant_of(loop->operands[0], count);
}

static void measure(const Region *region, int64_t times, Body *body) {
    IR_EACH_OP (op, region) {
        Scalar count = 1;
        const int64_t elements = times * (op->result_count ? type_count(op->results[0]->type) : 1);
        body->has_loop |= is_loop(op) && !is_written_out(op, &count);
        body->only_reads &= op->opcode == OP_SET || op->opcode == OP_YIELD || op->opcode == OP_START_READS ||
                            op->region_count || ir_ops[op->opcode].effect <= EFFECT_READ;
        body->operations += elements;
        if (op->opcode == OP_READ && op->operands[0]->type.element == ELEMENT_PTR)
            body->bytes += elements * element_bytes(op->results[0]->type.element);
        for (int r = 0; !body->has_loop && r < op->region_count; r++)
            measure(op->regions[r], times * (int64_t)count, body);
    }
}

static int copies_of(const Job *job, const Op *loop) {
    if (loop->opcode != OP_FOR || loop->attributes[FOR_UNROLL])
        return 1;
    Body body = {.only_reads = true};
    measure(loop->regions[0], 1, &body);
    if (body.has_loop || !body.bytes || body.operations > MOST_OPERATIONS)
        return 1;
    if (job->knobs.unroll)
        return job->knobs.unroll;
    int copies = body.only_reads && !job->target->unrolls_slowly ? MOST_COPIES : 1;
    while (copies > 1 && (copies * body.bytes > BYTES_IN_FLIGHT || copies * body.operations > MOST_OPERATIONS))
        copies /= 2;
    return copies;
}

/* Runs `rounds` times `copies` iterations, from the iteration `first`. */
static Value **run_copies(Rewriter *rewriter, const Op *loop, Value *first, Value *rounds, int copies,
                          Value **carried) {
    Builder *builder = &rewriter->builder;
    Op *copy = ir_for(builder, rounds, loop->result_count, carried);
    copy->attributes[FOR_ROLLED] = true;
    const Values parameters = copy->regions[0]->parameters;
    Value **arguments = context_copy(builder->context, parameters.items, parameters.count * sizeof *arguments);
    first = ir_binary(builder, OP_ADD, first, ir_binary_with(builder, OP_MUL, arguments[0], copies));
    for (int i = 0; i < copies; i++) {
        arguments[0] = ir_binary_with(builder, OP_ADD, first, i);
        Value **yielded = rewrite_inline(rewriter, loop->regions[0], arguments);
        for (int j = 0; j < loop->result_count; j++)
            arguments[1 + j] = yielded[j];
    }
    ir_end(builder, copy, loop->result_count, arguments + 1);
    return copy->results;
}

/* It would hold back the next copy's reads. */
static void drop_hint(Op *op, void *data) {
    (void)data;
    if (op->opcode == OP_START_READS)
        ir_remove(op);
}

static bool unroll_loop(Rewriter *rewriter, Op *loop) {
    const int copies = copies_of(rewriter->data, loop);
    if (copies == 1)
        return false;
    ir_walk(loop->regions[0], drop_hint, NULL);
    Builder *builder = &rewriter->builder;
    Value **operands = rewrite_operands(rewriter, loop);
    Value *count = ir_binary_with(builder, OP_MAX, operands[0], 0);
    Value *rounds = ir_binary_with(builder, OP_DIV, count, copies);
    Value *done = ir_binary_with(builder, OP_MUL, rounds, copies);
    Value **carried =
        run_copies(rewriter, loop, ir_integer(builder, count->type.element, 0), rounds, copies, operands + 1);
    carried = run_copies(rewriter, loop, done, ir_binary(builder, OP_SUB, count, done), 1, carried);
    for (int i = 0; i < loop->result_count; i++)
        rewrite_set(rewriter, loop->results[i], carried[i]);
    return true;
}

Function *unroll_reading(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES || job->target->max_threads == 1)
        return function;
    Rewriter rewriter = rewrite_function(job->context, function, false);
    rewriter.hook = unroll_loop;
    rewriter.data = (void *)job;
    return rewrite_finish(&rewriter, function);
}
