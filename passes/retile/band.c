/* Runs the programs of a grid with two axes in bands of a few rows, as careful authors do by hand. A device starts
 * programs along the first axis, so a product whose rows lie along it would read its first operand from memory once for
 * each column, and write the two sides of a tile's edge far apart in time.
 *
 * Programs have no order, so this is legal unless they wait for each other. It adds a variant, so a plan for all calls
 * has it only if it is forced. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/retile/retile.h"

enum { BAND_ROWS = 16, MOST_PROGRAMS = 1 << 24, FIRST_AXIS = 1, SECOND_AXIS = 2 };

static void note_axes(Op *op, void *data) {
    int *axes = data;
    int found = op->opcode == OP_PROGRAM_ID ? 1 << op->attributes[0] : 0;
    for (int i = 0; i < op->operand_count; i++)
        found |= axes[op->operands[i]->id];
    for (int i = 0; i < op->result_count; i++)
        axes[op->results[i]->id] = found;
}

/* Whether the kernel is one product, of which each operand follows one of the grid's first two axes. */
static bool is_a_table(const Job *job, Function *kernel) {
    const KernelSizes sizes = kernel_sizes(job, kernel);
    if (sizes.count != 1 || job->target->max_threads == 1)
        return false;
    int *axes = NEW_ARRAY(job->context, int, kernel->value_count);
    ir_walk(kernel->body, note_axes, axes);
    const int a = axes[sizes.largest->operands[DOT_A]->id] & (FIRST_AXIS | SECOND_AXIS);
    const int b = axes[sizes.largest->operands[DOT_B]->id] & (FIRST_AXIS | SECOND_AXIS);
    const Op *loop = sizes.largest->parent->owner;
    return a && b && !(a & b) && (!loop || (loop->opcode == OP_FOR && is_fixed(loop->operands[0])));
}

static bool is_banded_id(const Op *op) {
    return op->opcode == OP_PROGRAM_ID && op->attributes[0] < 2;
}

static void plan_banded(Planner *planner, const void *data) {
    const Task *task = data;
    Context *context = planner->job.context;
    const int band = task->knobs.band ? task->knobs.band : BAND_ROWS;
    Function *kernel = copy_kernel(context, task->kernel, 0, NULL);
    const Ops old = find_ops(context, kernel->body, is_banded_id);
    Builder start = build_at_start(context, kernel);
    Builder *builder = &start;
    Value *rows = grid_value(builder, OP_PROGRAM_COUNT, 0);
    Value *number = ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, grid_value(builder, OP_PROGRAM_ID, 1), rows),
                              grid_value(builder, OP_PROGRAM_ID, 0));
    Value *per_band = ir_binary_with(builder, OP_MUL, grid_value(builder, OP_PROGRAM_COUNT, 1), band);
    Value *top = ir_binary_with(builder, OP_MUL, small_division(builder, OP_DIV, number, per_band), band);
    Value *place = small_division(builder, OP_REM, number, per_band);
    Value *height = ir_binary_with(builder, OP_MIN, ir_binary(builder, OP_SUB, rows, top), band);
    Value *ids[] = {ir_binary(builder, OP_ADD, top, small_division(builder, OP_REM, place, height)),
                    small_division(builder, OP_DIV, place, height)};
    for (int i = 0; i < old.count; i++)
        ir_replace_uses(kernel->body, old.items[i]->results[0],
                        known_within(builder, ids[old.items[i]->attributes[0]], MOST_PROGRAMS));
    const Task banded = task_rewritten(planner, task, kernel, 0, NULL);
    plan_task(planner, &banded);
}

void plan_banding(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    Builder *host = &planner->rewriter.builder;
    const int knob = task->knobs.band;
    if (!(knob ? knob != KNOB_OFF : planner->by_example && is_a_table(job, task->kernel)) ||
        find_ops(job->context, task->kernel->body, pins_program).count) {
        plan_task(planner, task);
        return;
    }
    Sizes sizes = task_sizes(planner, task);
    Value *programs = ir_binary(host, OP_MUL, grid_size(&sizes, 0), grid_size(&sizes, 1));
    /* What runs all at once has no order to gain from. */
    Value *many = ir_binary(host, OP_AND, ir_binary(host, OP_LT, size_number(host, 1), grid_size(&sizes, 1)),
                            ir_binary(host, OP_LT, size_number(host, knob ? 0 : 2 * job->target->cores), programs));
    plan_branch(planner, ir_binary(host, OP_AND, many, ir_binary_with(host, OP_LE, programs, MOST_PROGRAMS)),
                plan_banded, task, plan_task, task);
}
