/* Stream-K. Where the last round of programs would leave most cores idle, only that round's programs are split: the
 * whole rounds are one launch, and the rest are another that the next rewrite spreads over the device.
 *
 * Programs have no order, so this is legal unless they wait for each other. It adds three variants, so only a plan for
 * an example weighs it. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/plan/estimate.h"
#include "passes/retile/retile.h"

/* By how much it must win, since the model is rough. */
static const double caution = 1.03;

/* Takes two more parameters: the first program along the first axis, and how many the whole launch has there. */
static Function *from_any_program(Context *context, const Function *source) {
    Function *kernel = copy_kernel(context, source, 0, NULL);
    const Ops ops = find_ops(context, kernel->body, reads_first_axis);
    Builder builder = build_at_start(context, kernel);
    Value *first = new_parameter(&builder, ELEMENT_I32, 1);
    Value *count = known_within(&builder, new_parameter(&builder, ELEMENT_I32, 1), INT32_MAX);
    Value *id = known_within(&builder, ir_binary(&builder, OP_ADD, grid_value(&builder, OP_PROGRAM_ID, 0), first),
                             INT32_MAX - 1);
    for (int i = 0; i < ops.count; i++)
        ir_replace_uses(kernel->body, ops.items[i]->results[0], ops.items[i]->opcode == OP_PROGRAM_ID ? id : count);
    return kernel;
}

typedef struct {
    const Task *task;
    Value *head, *all; /* along the first axis */
} Cut;

/* The task with the kernel, and the programs from `first` to `end`. */
static Task part_of(Planner *planner, const Cut *cut, Function *kernel, Value *first, Value *end) {
    Task part = task_rewritten(planner, cut->task, kernel, 2, (Value *[]){first, cut->all});
    task_set_grid(planner, &part, 0, ir_binary(&planner->rewriter.builder, OP_SUB, end, first));
    return part;
}

static void plan_cut(Planner *planner, const void *data) {
    const Cut *cut = data;
    Function *kernel = from_any_program(planner->job.context, cut->task->kernel);
    const Task tail = part_of(planner, cut, kernel, cut->head, cut->all);
    Task head = part_of(planner, cut, kernel, size_number(&planner->rewriter.builder, 0), cut->head);
    head.allowed = 0;
    head.next = &tail;
    plan_task(planner, &head);
}

static Value *pays(Planner *planner, const Cut *cut, Estimate estimate, Value *across) {
    const Job *job = &planner->job;
    Builder *host = &planner->rewriter.builder;
    Task tail = *cut->task;
    tail.operands = context_copy(job->context, (void *)tail.operands,
                                 (size_t)(GRID_AXES + tail.kernel->body->parameters.count) * sizeof(Value *));
    task_set_grid(planner, &tail, 0, ir_binary(host, OP_SUB, cut->all, cut->head));
    estimate.programs = ir_binary(host, OP_MUL, cut->head, across);
    Value *both = ir_binary(host, OP_ADD, estimate_time(job, host, estimate), time_with_splitting(planner, &tail));
    both = ir_binary(host, OP_ADD, size_times(host, both, caution), size_number(host, job->target->speeds.launch_ns));
    return ir_binary(host, OP_LT, both, time_with_splitting(planner, cut->task));
}

void plan_tail(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    Builder *host = &planner->rewriter.builder;
    const int knob = task->knobs.tail;
    const bool suits = job->target->max_threads > 1 && kernel_sizes(job, task->kernel).count;
    if (!planner->by_example || !(knob ? knob != KNOB_OFF : suits) ||
        find_ops(job->context, task->kernel->body, pins_program).count) {
        plan_task(planner, task);
        return;
    }
    Sizes sizes = task_sizes(planner, task);
    const Estimate estimate = estimate_launch(job, &sizes);
    Cut cut = {task, .all = grid_size(&sizes, 0)};
    Value *across = ir_binary(host, OP_MUL, grid_size(&sizes, 1), grid_size(&sizes, 2));
    Value *rounds = ir_unary(host, OP_FLOOR, size_times(host, estimate.programs, 1.0 / estimate.slots));
    cut.head = ir_unary(host, OP_FLOOR,
                        knob ? size_times(host, cut.all, 0.5)
                             : ir_binary(host, OP_DIV, size_times(host, rounds, estimate.slots), across));
    Value *holds = ir_binary(host, OP_AND, ir_binary(host, OP_LT, size_number(host, 0), cut.head),
                             ir_binary(host, OP_LT, cut.head, cut.all));
    if (!knob)
        holds = ir_binary(host, OP_AND, holds,
                          estimate.uneven ? ir_bool(host, false) : pays(planner, &cut, estimate, across));
    plan_branch(planner, holds, plan_cut, &cut, plan_task, task);
}
