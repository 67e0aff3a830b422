/* Has the cache drop a kernel's boxes first, if they are read at about one time and never again. They would otherwise
 * push out what is still of use, and wait while earlier kernels' results are written back. That wait matters only to a
 * launch that memory bounds and that reads no more than a few caches full.
 *
 * It is only a hint, so it is always legal. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/plan/estimate.h"
#include "passes/retile/retile.h"

static void plan_streamed(Planner *planner, const void *data) {
    Task task = *(const Task *)data;
    task.kernel = copy_kernel(planner->job.context, task.kernel, 0, NULL);
    task.kernel->streams = true;
    /* There is one round, so a block may have all of its core. */
    task.kernel->resident_blocks = MAX(task.kernel->resident_blocks, 1);
    plan_task(planner, &task);
}

static Value *pays(Planner *planner, const Task *task) {
    const Speeds *speeds = &planner->job.target->speeds;
    Sizes sizes = task_sizes(planner, task);
    Builder *host = sizes.host;
    const Estimate estimate = estimate_launch(&planner->job, &sizes);
    Value *busy_ns =
        size_times(host, ir_binary(host, OP_MUL, estimate.programs, estimate.program_ns), 1.0 / estimate.slots);
    Value *least = ir_binary(host, OP_MAX, size_times(host, busy_ns, speeds->memory_bytes / 2),
                             size_number(host, speeds->cache_capacity / 8));
    Value *in_range = ir_binary(host, OP_AND, ir_binary(host, OP_LT, least, estimate.bytes),
                                ir_binary(host, OP_LT, estimate.bytes, size_number(host, speeds->cache_capacity * 3)));
    return ir_binary(host, OP_AND, in_range, ir_binary_with(host, OP_LE, estimate.programs, estimate.slots));
}

void plan_streaming(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    if (task->knobs.stream == KNOB_OFF || !job->target->box_copies || !kernel_sizes(job, task->kernel).count)
        plan_task(planner, task);
    else if (task->knobs.stream)
        plan_streamed(planner, task);
    else
        plan_branch(planner, pays(planner, task), plan_streamed, task, plan_task, task);
}
