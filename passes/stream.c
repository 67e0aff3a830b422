/* Marks the arguments that a launch reads once, so that their lines are the first to leave the cache. They would
 * otherwise push out what is still of use, and wait while earlier kernels' results are written back.
 *
 * This is only a hint, so it is always legal. */
#include "passes/editing.h"
#include "passes/retile.h"

void plan_streaming(Planner *planner, const Task *task) {
    Task marked = *task;
    if (task->knobs.stream == 2) {
        marked.kernel = copy_kernel(planner->job.context, task->kernel, 0, NULL);
        marked.kernel->streamed = ~0U >> 1;
    }
    plan_task(planner, &marked);
}
