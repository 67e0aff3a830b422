/* A mask such as `first + arange(0, 1024) < n`, where `first` and `n` are multiples of 8, changes only at every eighth
 * element. So a GPU thread compares once for each of its vectors. */
#include "passes/common/runs.h"
#include "passes/lanes/lanes.h"

/* The one axis that has several elements, or -1. */
static int only_axis(Type type) {
    for (int axis = 0; axis < type.rank; axis++)
        if (type.shape[axis] > 1)
            return type.shape[axis] == type_count(type) ? axis : -1;
    return -1;
}

/* The length of the runs in which the mask never changes. Conditions for that are built aside, and are of no use. */
static int steady_length(const Lanes *lanes, Value *mask, int axis) {
    Function function = *lanes->mapped;
    function.body = NEW(lanes->job->context, Region);
    Builder aside = ir_builder(lanes->job->context, &function);
    int length = longest_run(lanes->job->target, mask->type, axis);
    for (; length > 1; length /= 2) {
        Runs runs = {&aside, lanes->facts, .length = length};
        const Step step = runs_step(&runs, mask, axis);
        if (step.known && !step.step && !runs.units.count && ir_is_integer(step.when, 1))
            break;
    }
    return length;
}

At steady_start(Lanes *lanes, const Op *comparison, const At *at) {
    Value *mask = comparison->results[0];
    const int axis = only_axis(mask->type);
    At start = *at;
    if (axis < 0 || lanes->alone || lanes->job->options->level < OPTIMISE_SCHEDULES ||
        !element_is_integer(comparison->operands[0]->type.element))
        return start;
    Coordinate *along = &start.axes[axis];
    Scalar element = 0;
    if (along->element && !ir_constant_of(along->element, &element))
        return start;
    if (!lanes->steady_lengths[mask->id])
        lanes->steady_lengths[mask->id] = steady_length(lanes, mask, axis);
    const int length = lanes->steady_lengths[mask->id];
    if (along->width <= length) {
        const int64_t behind = (int64_t)element % length;
        along->index = ir_binary_with(lanes->builder, OP_ADD, along->index, -behind);
        along->element = ir_i32(lanes->builder, (int64_t)element - behind);
        along->width = 1;
    }
    return start;
}
