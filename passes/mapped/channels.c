#include "passes/mapped/channels.h"

#include "passes/common/dots.h"
#include "passes/common/editing.h"

enum { DEEPEST_SCALAR = 1000 };

static bool is_while(const Op *op) {
    return op->opcode == OP_WHILE;
}

static bool is_atomic(const Op *op) {
    return op->opcode == OP_ATOMIC;
}

bool may_have_producers(const Job *job, Function *function) {
    if (!job->target->box_copies || job->options->level < OPTIMISE_SCHEDULES || job->knobs.specialise == KNOB_OFF)
        return false;
    /* Blocks that share a core have no registers to spare. */
    if (function->resident_blocks > 1 && !job->knobs.specialise)
        return false;
    /* A program that may wait for another needs a block of its own. A `while` with nothing to watch only searches. */
    Context *context = job->context;
    const int pins = find_ops(context, function->body, pins_program).count;
    return !pins || (pins == find_ops(context, function->body, is_while).count &&
                     !find_ops(context, function->body, is_atomic).count);
}

Value *control_value(const Op *control) {
    return control->opcode == OP_WHILE ? control->regions[0]->last->operands[0] : control->operands[0];
}

static int axes_within(const Value *scalar, int *budget) {
    const Op *op = scalar->op;
    if (!op)
        return !scalar->region->owner || (scalar->region->owner->opcode == OP_FOR && scalar->index == 0) ? 0 : -1;
    if (ir_ops[op->opcode].effect != EFFECT_PURE || op->region_count || scalar->type.rank || --*budget < 0)
        return -1;
    int axes = op->opcode == OP_PROGRAM_ID ? 1 << op->attributes[0] : 0;
    for (int i = 0; i < op->operand_count; i++)
        axes |= axes_within(op->operands[i], budget);
    return axes;
}

int program_axes(const Value *scalar) {
    return axes_within(scalar, &(int){DEEPEST_SCALAR});
}

static void note_control(Op *op, void *axes) {
    for (const Op *owner = op->parent->owner; op->opcode == OP_RECEIVE && owner; owner = owner->parent->owner)
        *(int *)axes |= program_axes(control_value(owner));
}

int control_axes(const Function *function) {
    int axes = 0;
    ir_walk(function->body, note_control, &axes);
    return axes;
}

bool may_share_box(const Op *receive, int index) {
    if (!(receive->attributes[0] >> index & 1))
        return false;
    Value *const *box = load_behind(receive->operands[index + 1])->operands;
    return (program_axes(box[ACCESS_START]) | program_axes(box[ACCESS_COLUMN]) | program_axes(box[ACCESS_HEIGHT])) >= 0;
}

static void drop_consumers_effect(Op *op, void *data) {
    (void)data;
    if (ir_ops[op->opcode].effect == EFFECT_WRITE && op->opcode != OP_RECEIVE && op->opcode != OP_YIELD)
        ir_remove(op);
}

static void compute_in_place(Op *op, void *data) {
    (void)data;
    for (int i = 0; i < op->result_count && op->opcode != OP_RECEIVE; i++)
        op->results[i]->home = HOME_COMPUTED;
}

/* Each of the producers' warps does the whole of a reduction, so they need no barrier. */
static void reduce_in_each_warp(Op *op, void *data) {
    const Builder *warp = data;
    if (op->opcode != OP_REDUCE || op->results[0]->type.rank)
        return;
    const Op *partial = ir_made_by(op->operands[0], OP_REDUCE);
    if (partial && partial->attributes[REDUCE_PARTIAL])
        op->operands[0] = partial->operands[0];
    op->layout = layout_blocked(warp->context, warp->function, op->operands[0]->type, 0, 1);
}

Function *producers_part(const Job *job, const Function *function) {
    Function *part = copy_kernel(job->context, function, 0, NULL);
    part->threads = crew_threads(part);
    ir_walk(part->body, drop_consumers_effect, NULL);
    Function warp = *part;
    warp.threads = warp.subgroup_size;
    ir_walk(part->body, reduce_in_each_warp, &(Builder){.context = job->context, .function = &warp});
    remove_dead_code(job->context, part);
    ir_walk(part->body, compute_in_place, NULL);
    return part;
}
