/* Has several blocks share each core, where a loop must load a dot's operand element by element.
 *
 * Nothing copies such elements behind a thread's back, so only other blocks' loads keep the memory busy while one
 * waits. The kernel is marked for that many blocks, which bounds its registers and tells the cost model. It is only a
 * hint, so it is always legal. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"
#include "passes/retile/retile.h"

enum { SMALL_RESULT = 1 << 12 };

static bool goes_by_elements(Context *context, Function *kernel, const Fact *facts, Op *load) {
    const Type type = load->results[0]->type;
    const int bytes = element_bytes(type.element);
    Builder builder = ir_builder(context, kernel);
    ir_build_before(&builder, load);
    bool has_runs = bytes >= SMALLEST_COPY_BYTES;
    for (int axis = 0; !has_runs && axis < type.rank; axis++) {
        Runs runs = {&builder, facts, .length = SMALLEST_COPY_BYTES / bytes};
        const Step step = runs_step(&runs, load->operands[LOAD_POINTER], axis);
        has_runs = step.known && step.step == bytes &&
                   runs_zeros(&runs, load->operands[LOAD_POINTER], axis) >= trailing_zeros(SMALLEST_COPY_BYTES);
    }
    return !has_runs;
}

/* Of the elements that an iteration loads for the dot, whether a good part go one by one. */
static bool waits_for_elements(Context *context, Function *kernel, const Op *dot) {
    const Fact *facts = find_facts(context, kernel);
    int64_t all = 0;
    int64_t single = 0;
    for (int side = DOT_A; side <= DOT_B; side++) {
        Op *load = source_load(dot->operands[side], &(int){0});
        const int64_t count = type_count(dot->operands[side]->type);
        all += count;
        single += load && load->parent == dot->parent && goes_by_elements(context, kernel, facts, load) ? count : 0;
    }
    return 2 * single >= all;
}

bool may_crowd(const Job *job, Function *kernel) {
    const KernelSizes sizes = kernel_sizes(job, kernel);
    return job->target->async_copies && !kernel->resident_blocks && sizes.count == 1 && sizes.largest->parent->owner &&
           type_count(sizes.largest->results[0]->type) <= RESIDENT_SUMS / 2;
}

int crowd_size(const Job *job, Function *kernel) {
    return type_count(kernel_sizes(job, kernel).largest->results[0]->type) <= SMALL_RESULT ? 4 : 2;
}

void plan_crowding(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    Task crowded = *task;
    if (may_crowd(job, task->kernel)) {
        Function *kernel = copy_kernel(job->context, task->kernel, 0, NULL);
        const Op *dot = kernel_sizes(job, kernel).largest;
        if (waits_for_elements(job->context, kernel, dot)) {
            kernel->resident_blocks = crowd_size(job, kernel);
            remove_dead_code(job->context, kernel);
            crowded.kernel = kernel;
        }
    }
    plan_task(planner, &crowded);
}
