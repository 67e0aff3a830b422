/* A device's compiler may save registers by starting each read just before its use, and the thread then waits for
 * memory several times over. So loads that follow each other are marked to start together, if they take few
 * registers. The same mark keeps that compiler from starting the reads of several dots' operands at once. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"

enum { MOST_REGISTERS = 32 };

static bool is_scalar_arithmetic(const Op *op) {
    return ir_ops[op->opcode].effect == EFFECT_PURE && !op->region_count && !op->results[0]->type.rank;
}

/* A lone row outside a loop gains nothing, and would leave a core fewer blocks. */
static void add_load(Batch *batch, const Op *load) {
    const Value *tile = load->results[0];
    if (!tile->layout || (tile->type.rank < 2 && !is_in_for(load)))
        return;
    const int run = (int)MIN(MAX(load->attributes[ACCESS_RUN], 1), layout_vector(tile->layout));
    const int64_t reads = layout_chunks(tile->layout) * layout_vector(tile->layout) / run;
    batch->reads += reads;
    batch->registers += reads * divide_up((int64_t)run * element_bytes(tile->type.element), REGISTER_BYTES);
}

/* Whether threads have just packed the dot's A from single elements. The next dot's would spill if they came too. */
static bool has_packed_operand(const Op *dot) {
    const Value *a = stored_operand(dot, DOT_A);
    const Op *load = ir_made_by(a, OP_MOVE) ? load_behind(a->op->operands[0]) : NULL;
    return load && load->attributes[ACCESS_RUN] < 2 && layout_vector(a->layout) > 1;
}

void batch_reads(Lanes *lanes, const Op *op, Batch *batch) {
    if (!lanes->job->target->schedules_reads || lanes->job->options->level < OPTIMISE_SCHEDULES || is_deferred(op) ||
        is_scalar_arithmetic(op))
        return;
    /* Addresses from memory may be those that the batch is reading. */
    if (op->opcode != OP_LOAD || lanes->facts[op->operands[LOAD_POINTER]->id].from_memory) {
        const bool pays = batch->reads > 1 && batch->registers <= MOST_REGISTERS && op->opcode != OP_BARRIER;
        if (pays || (op->opcode == OP_DOT && has_packed_operand(op)))
            ir_op(lanes->builder, OP_START_READS, 0, NULL);
        *batch = (Batch){0};
    }
    if (op->opcode == OP_LOAD)
        add_load(batch, op);
}
