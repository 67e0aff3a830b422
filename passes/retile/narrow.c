/* Cuts a dimension down to what its masks leave of it, as when rows of 72 lie in tiles of 128, or one query in a tile
 * of 64.
 *
 * This is legal when the rest is padding (passes/retile/padding.h). Extents are rounded up to a few steps between
 * powers of two, which bounds the variants that calls by example can make. A plan for all calls narrows only to
 * constants. */
#include "passes/common/combine.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"
#include "passes/plan/estimate.h"
#include "passes/retile/padding.h"
#include "passes/retile/retile.h"

enum { STEPS = 8, SHORTEST = 16, SHORTEST_STEP = 32, MOST_TRIES = 16 };

/* Matrix units take few sizes. */
static int64_t step_for(const Dimension *dimension, int64_t live) {
    for (int i = 0; i < dimension->uses.count; i++)
        if (is_dot(dimension->uses.items[i].op))
            return MAX(power_of_two_above(live), SHORTEST);
    const int64_t whole = MAX(power_of_two_above(live), SHORTEST);
    return MAX(whole / STEPS, MIN(whole, SHORTEST_STEP));
}

static void narrow(Context *context, const Dimension *dimension, const Padding *padding, int32_t extent) {
    Function *kernel = dimension->kernel;
    Builder builder = build_at_start(context, kernel);
    resize_dimension(context, dimension, ir_iota(&builder, extent));
    /* Backwards, since one reduce's padding may be the result of an earlier one. */
    for (int i = dimension->uses.count - 1; i >= 0; i--) {
        Op *reduce = dimension->uses.items[i].op;
        Opcode opcode;
        if (!padding->values[i] || !combines_by(reduce->regions[0], &opcode))
            continue;
        ir_build_after(&builder, reduce);
        builder.location = reduce->location;
        Value *part = reduce_by(&builder, opcode, reduce->operands[0], (int)reduce->attributes[REDUCE_AXIS]);
        ir_replace_uses(
            reduce->parent, reduce->results[0],
            with_padding(&builder, opcode, part, padding->values[i], ir_i32(&builder, dimension->extent - extent)));
    }
}

/* Returns the narrowed kernel, or NULL. Either way, calls that would get another answer miss. */
static Function *narrow_along(Planner *planner, const Task *task, Value *tile, int axis) {
    Context *context = planner->job.context;
    Sizes sizes = sizes_of(&planner->rewriter.builder, copy_kernel(context, task->kernel, 1, &tile), task->operands);
    const Dimension dimension = find_dimension(context, sizes.kernel, tile, axis);
    Padding padding;
    if (!find_padding(&sizes, &dimension, &padding))
        return NULL;
    Value *live = ir_binary_with(sizes.host, OP_MIN, ir_binary_with(sizes.host, OP_MAX, padding_start(&padding), 1),
                                 dimension.extent);
    live = ir_ternary(sizes.host, OP_SELECT, sizes.exact, live, size_number(sizes.host, dimension.extent));
    if (!plan_knows(planner, live))
        return NULL;
    const int64_t step = step_for(&dimension, (int64_t)size_example(live));
    const int64_t extent = round_up((int64_t)size_example(live), step);
    const int64_t below = extent == step && step > SHORTEST ? extent / 2 : extent - step;
    plan_expect_within(planner, live, below, extent);
    if (extent >= dimension.extent)
        return NULL;
    narrow(context, &dimension, &padding, (int32_t)extent);
    return sizes.kernel;
}

static bool has_edge(Planner *planner, Sizes *sizes, const Op *load, int axis) {
    Edge edge;
    return find_edge(sizes, load->operands[LOAD_MASK], axis, &edge) &&
           plan_knows(planner, fixed_sum(sizes, edge.limit));
}

/* Each dimension is tried through the first load that has an edge along it. */
static Function *narrow_one(Planner *planner, const Task *task, int *tries) {
    Context *context = planner->job.context;
    Sizes sizes = task_sizes(planner, task);
    const Ops accesses = find_ops(context, task->kernel->body, is_access);
    unsigned *tried = NEW_ARRAY(context, unsigned, task->kernel->value_count);
    for (int i = 0; i < accesses.count; i++) {
        const Op *load = accesses.items[i];
        for (int axis = 0; load->opcode == OP_LOAD && axis < load->results[0]->type.rank && *tries > 0; axis++) {
            Value *tile = load->results[0];
            if (tried[tile->id] >> axis & 1 || !has_edge(planner, &sizes, load, axis))
                continue;
            --*tries;
            Function *narrowed = narrow_along(planner, task, tile, axis);
            if (narrowed)
                return narrowed;
            const Dimension dimension = find_dimension(context, task->kernel, tile, axis);
            for (int t = 0; t < dimension.tiles.count; t++)
                tried[dimension.tiles.items[t]->id] |= 1U << dimension.axes[dimension.tiles.items[t]->id];
        }
    }
    return NULL;
}

/* A short launch is not worth compiling again for another size. */
static bool is_worth_it(Planner *planner, const Task *task) {
    Builder *host = &planner->rewriter.builder;
    if (task->knobs.narrow || !planner->by_example)
        return true;
    Sizes sizes = task_sizes(planner, task);
    const Ops accesses = find_ops(host->context, task->kernel->body, is_access);
    bool any = false;
    for (int i = 0; i < accesses.count; i++)
        for (int axis = 0; accesses.items[i]->opcode == OP_LOAD && axis < access_type(accesses.items[i]).rank; axis++)
            any |= has_edge(planner, &sizes, accesses.items[i], axis);
    Value *time = estimate_time(&planner->job, host, estimate_launch(&planner->job, &sizes));
    Value *is_long = ir_binary(host, OP_LT, size_number(host, 2 * planner->job.target->speeds.launch_ns), time);
    if (any && plan_knows(planner, is_long) && !is_long->example)
        plan_expect(planner, ir_not(host, is_long));
    return any && is_long->example;
}

void plan_narrowing(Planner *planner, const Task *task) {
    Task narrowed = *task;
    int tries = skips_padding(planner, task->knobs.narrow) && is_worth_it(planner, task) ? MOST_TRIES : 0;
    for (Function *kernel; (kernel = narrow_one(planner, &narrowed, &tries));)
        narrowed.kernel = simplify(&planner->job, kernel);
    if (narrowed.kernel != task->kernel && narrowed.kernel->resident_blocks > 1 &&
        kernel_sizes(&planner->job, narrowed.kernel).count == 1)
        narrowed.kernel->resident_blocks =
            MAX(narrowed.kernel->resident_blocks, crowd_size(&planner->job, narrowed.kernel));
    plan_task(planner, &narrowed);
}
