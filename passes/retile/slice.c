/* Cuts each program into several along a long dimension that nothing sums over, as when one program maps a whole row.
 *
 * Such a program needs the largest block, of which a core holds one or two: they load, compute and store in step, and
 * have few registers. Slices are independent, and small blocks overlap each other's waits. This is legal where
 * `may_slice` and `writes_are_distinct` say so, of arguments that do not overlap. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"
#include "passes/retile/dimension.h"
#include "passes/retile/distinct.h"
#include "passes/retile/retile.h"

enum { SLICE_ELEMENTS = 2048, LEAST_WORTH_CUTTING = 8192, SHORTEST_SLICE = 128 };

static Value *largest_loaded(Context *context, Function *kernel) {
    const Ops accesses = find_ops(context, kernel->body, is_access);
    Value *largest = NULL;
    for (int i = 0; i < accesses.count; i++) {
        Value *tile = accesses.items[i]->opcode == OP_LOAD ? accesses.items[i]->results[0] : NULL;
        largest = tile && (!largest || type_count(tile->type) > type_count(largest->type)) ? tile : largest;
    }
    return largest;
}

/* Returns how many slices each program of the kernel has become. */
static int cut(const Job *job, Function *kernel, int forced) {
    const Value *tile = largest_loaded(job->context, kernel);
    const int64_t elements = tile ? type_count(tile->type) : 0;
    for (int axis = 0; tile && axis < tile->type.rank; axis++) {
        const Dimension dimension = find_dimension(job->context, kernel, (Value *)tile, axis);
        int slices = forced ? forced : (int)(elements / SLICE_ELEMENTS);
        while (slices > 1 && (dimension.extent % slices || (!forced && dimension.extent / slices % SHORTEST_SLICE)))
            slices--;
        if (slices > 1 && may_slice(job->context, &dimension, BASE_UNKNOWN)) {
            slice_dimension(job->context, &dimension, dimension.extent / slices);
            return slices;
        }
    }
    return 1;
}

static bool is_worth_trying(const Job *job, const Task *task) {
    const KernelSizes sizes = kernel_sizes(job, task->kernel);
    if (!task->general || sizes.count || task->knobs.slice == KNOB_OFF)
        return false;
    return task->knobs.slice || (job->target->max_threads > 1 && sizes.largest_tile >= LEAST_WORTH_CUTTING);
}

void plan_slicing(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    Builder *host = &planner->rewriter.builder;
    Function *kernel = is_worth_trying(job, task) ? copy_kernel(job->context, task->kernel, 0, NULL) : NULL;
    if (kernel)
        kernel->disjoint = true;
    const int slices = kernel ? cut(job, kernel, task->knobs.slice) : 1;
    if (slices == 1) {
        plan_task(planner, task);
        return;
    }
    Task sliced = task_rewritten(planner, task, kernel, 0, NULL);
    sliced.operands[0] = ir_binary_with(host, OP_MUL, task->operands[0], slices);
    Value *fits = ir_binary_with(host, OP_LE, task->operands[0], INT32_MAX / slices);
    Value *apart = ir_binary(host, OP_AND, task->apart, writes_are_distinct(host, task->kernel, task->operands));
    plan_branch(planner, ir_binary(host, OP_AND, fits, apart), plan_task, &sliced, plan_task, task);
}
