/* Spreads a reduction loop over more blocks, when there are too few programs to fill the device.
 *
 * A first dispatch runs each program several times, each on a share of the iterations, and leaves what the loop carries
 * in the workspace. A second one runs the program with a merge of those parts in place of the loop, in an order that is
 * the same on every run. It is cut into slices where it can be, so that it too fills the device.
 *
 * This is legal when each carried value has a merge rule (passes/retile/carried.h), nothing is written before the loop
 * ends, and programs do not wait for each other. A loop that only goes on from the first, as for a ragged end, is split
 * with it. */
#include "ir/scalar.h"
#include "passes/common/demand.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/plan/estimate.h"
#include "passes/retile/carried.h"
#include "passes/retile/dimension.h"
#include "passes/retile/distinct.h"
#include "passes/retile/retile.h"

#include <float.h>
#include <string.h>

enum {
    MOST_PARTS = 128,
    MOST_PARTS_FOR_ALL_CALLS = 32,
    MOST_ROUNDS = 8,
    MOST_CHAINED = 4,
    PART_ALIGN_BYTES = 16,
    SLICE_ELEMENTS = 2048, /* of all the parts, for one block of the merge */
    SHORTEST_SLICE = 8,
    LARGEST_UNSLICED = 1 << 18,
};

/* By how much a split into several rounds must win, since the model is rough. */
static const double caution = 1.1;

typedef struct {
    const Op *loops[MOST_CHAINED];
    int count;
    const Carry *carries;    /* in the first loop's order, as is all else */
    int *places;             /* of each among the last loop's results */
    int64_t *offsets, bytes; /* in one part's place in the workspace */
} Chain;

static bool same_rule(Carry first, Carry next, const int *places) {
    const bool fading = first.kind == CARRY_FADING;
    return first.kind == next.kind && first.kind != CARRY_FOLLOWER && first.opcode == next.opcode &&
           (!fading || (places[first.leader] == next.leader && first.rate == next.rate &&
                        !memcmp(first.axes, next.axes, sizeof first.axes)));
}

/* Adds the loop if it alone takes the chain's results, and goes on by the same rules. */
static bool extend_chain(Context *context, Function *kernel, Chain *chain, const Op *loop) {
    const Op *last = chain->loops[chain->count - 1];
    if (chain->count == MOST_CHAINED || loop->parent != last->parent || loop->result_count != last->result_count)
        return false;
    const Carry *carries = find_carries(context, kernel, loop);
    const int *uses = ir_count_uses(context, kernel);
    int *places = NEW_ARRAY(context, int, loop->result_count);
    for (int i = 0; i < loop->result_count; i++) {
        const Value *handed = last->results[chain->places[i]];
        while (places[i] < loop->result_count && loop->operands[places[i] + 1] != handed)
            places[i]++;
        if (!carries || places[i] == loop->result_count || uses[handed->id] != 1)
            return false;
    }
    for (int i = 0; i < loop->result_count; i++)
        if (!same_rule(chain->carries[i], carries[places[i]], places))
            return false;
    chain->places = places;
    chain->loops[chain->count++] = loop;
    return true;
}

static bool start_chain(Context *context, Function *kernel, Chain *chain, const Op *loop) {
    *chain = (Chain){{loop},
                     1,
                     find_carries(context, kernel, loop),
                     NEW_ARRAY(context, int, loop->result_count),
                     .offsets = NEW_ARRAY(context, int64_t, loop->result_count)};
    bool storable = loop->result_count > 0;
    for (int i = 0; i < loop->result_count; i++) {
        const Type type = loop->results[i]->type;
        storable &= type.rank < IR_MAX_RANK && type.element != ELEMENT_I1 && type.element != ELEMENT_PTR;
        chain->places[i] = i;
        chain->offsets[i] = chain->bytes;
        chain->bytes += round_up(type_count(type) * element_bytes(type.element), PART_ALIGN_BYTES);
    }
    return storable && chain->carries;
}

static bool writes_within(Context *context, const Op *loop) {
    return find_ops(context, loop->regions[0], writes_memory).count > 0;
}

/* The kernel's first loop, and those that go on from it. */
static bool find_chain(Context *context, Function *kernel, Chain *chain) {
    const Ops ops = find_ops(context, kernel->body, NULL);
    *chain = (Chain){0};
    for (int i = 0; i < ops.count && !writes_memory(ops.items[i]); i++) {
        const Op *op = ops.items[i];
        if (op->opcode != OP_FOR ||
            (chain->count && ir_encloses(chain->loops[chain->count - 1]->regions[0], op->parent)))
            continue;
        if (!chain->count && (writes_within(context, op) || !start_chain(context, kernel, chain, op)))
            return false;
        if (op != chain->loops[0] && (writes_within(context, op) || !extend_chain(context, kernel, chain, op)))
            break;
    }
    return chain->count && !find_ops(context, kernel->body, pins_program).count;
}

static int place_in_chain(const Chain *chain, const Op *op) {
    for (int i = 0; i < chain->count; i++)
        if (chain->loops[i] == op)
            return i;
    return -1;
}

static bool is_peak(const Chain *chain, int carried) {
    return leads_fading(chain->carries, chain->loops[0]->result_count, carried);
}

/* Both kernels take the workspace and the number of parts. */
typedef struct {
    Rewriter rewriter;
    const Chain *chain;
    const Fact *facts;
    const Demand *demands; /* NULL unless threads are alone */
    Value *workspace, *parts;
    Value *part;    /* of the first kernel: the one that it computes */
    int capacity;   /* of the second: the most parts that it merges */
    Value *largest; /* and the largest tile of them */
} Splitter;

static void start_kernel(const Job *job, Splitter *splitter, Function *kernel, bool (*hook)(Rewriter *, Op *)) {
    Context *context = job->context;
    splitter->facts = find_facts(context, kernel);
    if (job->target->max_threads == 1)
        splitter->demands = find_demands(&(Affines){.context = context, .facts = splitter->facts}, kernel);
    splitter->rewriter = rewrite_function(context, kernel, true);
    splitter->rewriter.hook = hook;
    splitter->rewriter.data = splitter;
    Builder *builder = &splitter->rewriter.builder;
    builder->location = splitter->chain->loops[0]->location;
    splitter->workspace = new_parameter(builder, ELEMENT_PTR, PART_ALIGN_BYTES);
    splitter->parts = ir_binary_with(builder, OP_MAX, new_parameter(builder, ELEMENT_I32, 1), 1);
}

/* Where a carried value's elements lie, for a `layer` of the first kernel's grid: a scalar, or a tile like `type`,
 * whose last axes are the value's. */
static Value *places_of(Splitter *splitter, int carried, Value *layer, Type type) {
    Builder *builder = &splitter->rewriter.builder;
    const Chain *chain = splitter->chain;
    Value *slot = ir_cast(builder, layer, ELEMENT_I64);
    for (int axis = 1; axis >= 0; axis--) {
        slot = ir_binary(builder, OP_MUL, slot,
                         ir_cast(builder, grid_value(builder, OP_PROGRAM_COUNT, axis), ELEMENT_I64));
        slot =
            ir_binary(builder, OP_ADD, slot, ir_cast(builder, grid_value(builder, OP_PROGRAM_ID, axis), ELEMENT_I64));
    }
    Value *places =
        ir_offset(builder, ir_offset(builder, splitter->workspace, ir_i32(builder, chain->offsets[carried]), 1), slot,
                  chain->bytes);
    places = ir_splat(builder, places, type);
    int64_t stride_bytes = element_bytes(type.element);
    for (int axis = type.rank - 1; axis >= type.rank - chain->loops[0]->results[carried]->type.rank; axis--) {
        places = ir_offset(builder, places, ir_coordinates(builder, type, axis), stride_bytes);
        stride_bytes *= type.shape[axis];
    }
    return places;
}

/* A lone thread computes only what it stores, so its parts leave out what the rest of the program has no use for. */
static Value *where_needed(Splitter *splitter, int carried, Value *mask) {
    Builder *builder = &splitter->rewriter.builder;
    const Chain *chain = splitter->chain;
    const Value *result = chain->loops[chain->count - 1]->results[chain->places[carried]];
    for (int axis = 0; splitter->demands && axis < result->type.rank; axis++) {
        const Bound *limit = splitter->demands[result->id].limits[axis];
        if (!limit)
            continue;
        Value *count = bound_build(builder, bound_rewritten(&splitter->rewriter, *limit));
        Value *coordinates = ir_coordinates(builder, mask->type, axis + mask->type.rank - result->type.rank);
        mask = ir_binary(builder, OP_AND, mask,
                         ir_binary(builder, OP_LT, ir_cast(builder, coordinates, ELEMENT_I64), count));
    }
    return mask;
}

/* A softmax's later parts start from a finite peak, since they may meet nothing but -inf where the whole loop would by
 * then have met a number. */
static Value *starting_value(Splitter *splitter, int carried, Value *initial) {
    Builder *builder = &splitter->rewriter.builder;
    const CarryKind kind = splitter->chain->carries[carried].kind;
    Value *later = initial;
    if (kind == CARRY_SUM || kind == CARRY_FADING)
        later = ir_splat(builder, ir_integer(builder, initial->type.element, 0), initial->type);
    else if (is_peak(splitter->chain, carried))
        later = ir_binary(builder, OP_MAX, initial, ir_float(builder, ELEMENT_F32, -FLT_MAX));
    return ir_ternary(builder, OP_SELECT, ir_binary_with(builder, OP_EQ, splitter->part, 0), initial, later);
}

static void run_share(Splitter *splitter, const Op *loop) {
    Rewriter *rewriter = &splitter->rewriter;
    Builder *builder = &rewriter->builder;
    Value **operands = rewrite_operands(rewriter, loop);
    const Element element = operands[0]->type.element;
    Value *count = ir_binary_with(builder, OP_MAX, operands[0], 0);
    Value *share = ir_binary_with(builder, OP_ADD,
                                  ir_binary(builder, OP_DIV, ir_binary_with(builder, OP_SUB, count, 1),
                                            ir_cast(builder, splitter->parts, element)),
                                  1);
    Value *first =
        ir_binary(builder, OP_MUL, ir_cast(builder, share, ELEMENT_I64), ir_cast(builder, splitter->part, ELEMENT_I64));
    first = ir_cast(builder, ir_binary(builder, OP_MIN, first, ir_cast(builder, count, ELEMENT_I64)), element);
    for (int i = 0; loop == splitter->chain->loops[0] && i < loop->result_count; i++)
        operands[i + 1] = starting_value(splitter, i, operands[i + 1]);

    Op *copy = ir_for(builder, ir_binary(builder, OP_MIN, share, ir_binary(builder, OP_SUB, count, first)),
                      loop->result_count, operands + 1);
    const Values *parameters = &copy->regions[0]->parameters;
    Value **arguments =
        context_copy(builder->context, (void *)parameters->items, (size_t)parameters->count * sizeof(Value *));
    arguments[0] = known_within(builder, ir_binary(builder, OP_ADD, first, arguments[0]),
                                splitter->facts[loop->regions[0]->parameters.items[0]->id].high);
    ir_end(builder, copy, loop->result_count, rewrite_inline(rewriter, loop->regions[0], arguments));
    for (int i = 0; i < loop->result_count; i++)
        rewrite_set(rewriter, loop->results[i], copy->results[i]);
}

static bool build_parts(Rewriter *rewriter, Op *op) {
    Splitter *splitter = rewriter->data;
    Builder *builder = &rewriter->builder;
    const Chain *chain = splitter->chain;
    const int place = place_in_chain(chain, op);
    if ((op->opcode == OP_PROGRAM_ID || op->opcode == OP_PROGRAM_COUNT) && op->attributes[0] == 2) {
        Value *own = small_division(builder, OP_DIV, grid_value(builder, op->opcode, 2), splitter->parts);
        rewrite_set(rewriter, op->results[0], own);
        return true;
    }
    if (op->opcode == OP_ATOMIC)
        rewrite_set(rewriter, op->results[0], rewrite_get(rewriter, op->operands[STORE_VALUE]));
    if (place < 0)
        return writes_memory(op);
    run_share(splitter, op);
    for (int i = 0; place == chain->count - 1 && i < op->result_count; i++) {
        Value *value = rewrite_get(rewriter, op->results[chain->places[i]]);
        Value *places = places_of(splitter, i, grid_value(builder, OP_PROGRAM_ID, 2), value->type);
        Value *mask = where_needed(splitter, i, ir_splat(builder, ir_bool(builder, true), value->type));
        ir_op(builder, OP_STORE, OPERANDS(places, value, mask));
    }
    return true;
}

static Function *parts_kernel(const Job *job, Function *kernel, const Chain *chain) {
    Splitter splitter = {.chain = chain};
    start_kernel(job, &splitter, kernel, build_parts);
    Builder *builder = &splitter.rewriter.builder;
    splitter.part = small_division(builder, OP_REM, grid_value(builder, OP_PROGRAM_ID, 2), splitter.parts);
    return rewrite_finish(&splitter.rewriter, kernel);
}

/* The parts that `numbers` name, of one carried value; `other` for those past the last. */
static Value *load_parts(Splitter *splitter, int carried, Value *numbers, Type type, Value *other) {
    Builder *builder = &splitter->rewriter.builder;
    Value *first = ir_binary(builder, OP_MUL, grid_value(builder, OP_PROGRAM_ID, 2), splitter->parts);
    Value *places = places_of(splitter, carried, ir_binary(builder, OP_ADD, numbers, first), type);
    Value *exists = ir_splat(builder, ir_binary(builder, OP_LT, numbers, splitter->parts), type);
    exists = where_needed(splitter, carried, exists);
    return ir_value(builder, OP_LOAD, type, OPERANDS(places, exists, ir_splat(builder, other, type)), NULL);
}

/* All parts of a carried value, along a new first axis. */
static Value *stack_of(Splitter *splitter, int carried) {
    Builder *builder = &splitter->rewriter.builder;
    const Carry carry = splitter->chain->carries[carried];
    const Type own = splitter->chain->loops[0]->results[carried]->type;
    Type type = {.element = own.element, .rank = own.rank + 1, .shape = {splitter->capacity}};
    memcpy(type.shape + 1, own.shape, (size_t)own.rank * sizeof own.shape[0]);
    Value *other =
        ir_constant(builder, own.element, carry.kind == CARRY_EXTREME ? scalar_identity(carry.opcode, own.element) : 0);
    Value *stack = load_parts(splitter, carried, ir_coordinates(builder, type, 0), type, other);
    if (!splitter->largest || type_count(type) > type_count(splitter->largest->type))
        splitter->largest = stack;
    return stack;
}

static Value *for_each_part(Builder *builder, Value *value, Type stack) {
    return ir_broadcast(builder, value, stack, (int[IR_MAX_RANK]){1, 2, 3, 4, 5});
}

static Value *merge_extreme(Splitter *splitter, int carried, Value *stack) {
    Builder *builder = &splitter->rewriter.builder;
    Value *merged = reduce_by(builder, splitter->chain->carries[carried].opcode, stack, 0);
    if (!is_peak(splitter->chain, carried))
        return merged;
    Value *first = load_parts(splitter, carried, ir_i32(builder, 0), merged->type, ir_float(builder, ELEMENT_F32, 0));
    return ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_EQ, merged, ir_float(builder, ELEMENT_F32, -FLT_MAX)),
                      first, merged);
}

static Value *merge_follower(Splitter *splitter, int carried, Value *leaders, Value *best) {
    Builder *builder = &splitter->rewriter.builder;
    const Type type = splitter->chain->loops[0]->results[carried]->type;
    Value *reached = ir_binary(builder, OP_EQ, leaders, for_each_part(builder, best, leaders->type));
    Value *numbers = ir_ternary(builder, OP_SELECT, reached, ir_coordinates(builder, leaders->type, 0),
                                ir_i32(builder, splitter->capacity));
    return load_parts(splitter, carried, reduce_by(builder, OP_MIN, numbers, 0), type,
                      ir_integer(builder, type.element, 0));
}

static Value *merge_fading(Splitter *splitter, int carried, Value *peaks, Value *peak) {
    Builder *builder = &splitter->rewriter.builder;
    const Carry carry = splitter->chain->carries[carried];
    Value *stack = stack_of(splitter, carried);
    peak = for_each_part(builder, peak, peaks->type);
    Value *drop =
        ir_binary(builder, OP_MUL, ir_binary(builder, OP_SUB, peaks, peak), ir_float(builder, ELEMENT_F32, carry.rate));
    Value *fade = ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_LT, peaks, peak),
                             ir_unary(builder, OP_EXP2, drop), ir_float(builder, ELEMENT_F32, 1));
    int axes[IR_MAX_RANK] = {0};
    for (int axis = 1; axis < peaks->type.rank; axis++)
        axes[axis] = carry.axes[axis - 1] + 1;
    return reduce_by(builder, OP_ADD, ir_binary(builder, OP_MUL, stack, ir_broadcast(builder, fade, stack->type, axes)),
                     0);
}

static bool build_merge(Rewriter *rewriter, Op *op) {
    Splitter *splitter = rewriter->data;
    Builder *builder = &rewriter->builder;
    const Chain *chain = splitter->chain;
    const int place = place_in_chain(chain, op);
    if (place != chain->count - 1)
        return place >= 0;
    Value **stacks = NEW_ARRAY(builder->context, Value *, op->result_count);
    Value **merged = NEW_ARRAY(builder->context, Value *, op->result_count);
    for (int i = 0; i < op->result_count; i++) {
        if (chain->carries[i].kind == CARRY_EXTREME) {
            stacks[i] = stack_of(splitter, i);
            merged[i] = merge_extreme(splitter, i, stacks[i]);
        }
    }
    for (int i = 0; i < op->result_count; i++) {
        const Carry carry = chain->carries[i];
        if (carry.kind == CARRY_SUM)
            merged[i] = reduce_by(builder, OP_ADD, stack_of(splitter, i), 0);
        else if (carry.kind == CARRY_FOLLOWER)
            merged[i] = merge_follower(splitter, i, stacks[carry.leader], merged[carry.leader]);
        else if (carry.kind == CARRY_FADING)
            merged[i] = merge_fading(splitter, i, stacks[carry.leader], merged[carry.leader]);
        rewrite_set(rewriter, op->results[chain->places[i]], merged[i]);
    }
    return true;
}

/* Returns how many slices each program has become. */
static int slice_merge(Context *context, Function *merge, Value *stack) {
    const int workspace = merge->body->parameters.count - 2;
    int slices = 1;
    for (int axis = 1; axis < stack->type.rank; axis++) {
        const Dimension dimension = find_dimension(context, merge, stack, axis);
        const int shortest = axis == stack->type.rank - 1 ? SHORTEST_SLICE : 1;
        int32_t length = dimension.extent;
        while (length % 2 == 0 && length > shortest &&
               type_count(stack->type) / dimension.extent * length > SLICE_ELEMENTS)
            length /= 2;
        if (length < dimension.extent && may_slice(context, &dimension, workspace)) {
            slice_dimension(context, &dimension, length);
            slices *= dimension.extent / length;
        }
    }
    return slices;
}

typedef struct {
    const Task *task;
    Chain chain;
    int most_parts;
    Value *parts, *bytes;
    Value *whole_ns, *split_ns; /* the second is infinite if there would be one part, or too many bytes */
} Splitting;

/* Weighs as many parts as fill the device so many times, and keeps them if they are the best so far. */
static void weigh_parts(const Job *job, Sizes *sizes, Estimate whole, int rounds, Splitting *splitting) {
    Builder *host = sizes->host;
    const Op *loop = splitting->chain.loops[0];
    const int forced = splitting->task->knobs.split;
    Value *count = ir_binary_with(host, OP_MAX, estimate_iterations(sizes, loop), 1);
    Value *parts =
        ir_unary(host, OP_FLOOR, ir_binary(host, OP_DIV, size_number(host, whole.slots * rounds), whole.programs));
    parts = ir_binary_with(host, OP_MAX, ir_binary_with(host, OP_MIN, parts, splitting->most_parts), 1);
    Value *share = size_divide_up(host, count, parts);
    parts = forced ? size_number(host, forced) : size_divide_up(host, count, share);

    Estimate split = whole;
    split.programs = ir_binary(host, OP_MUL, whole.programs, parts);
    Value *handed_on = ir_binary(host, OP_SUB, size_number(host, 1), ir_binary(host, OP_DIV, share, count));
    Value *loop_ns = estimate_loop(job, sizes, loop);
    split.program_ns = ir_binary(host, OP_SUB, whole.program_ns, ir_binary(host, OP_MUL, loop_ns, handed_on));
    /* The rest of each program waits for all of the parts. */
    split.work_ns = ir_binary(host, OP_ADD, whole.work_ns, ir_binary(host, OP_SUB, whole.program_ns, loop_ns));
    const Speeds *speeds = &job->target->speeds;
    Value *bytes = size_times(host, split.programs, (double)splitting->chain.bytes);
    Value *merge_ns = ir_binary(host, OP_ADD, size_times(host, bytes, 2 / speeds->memory_bytes),
                                size_number(host, speeds->launch_ns));
    Value *possible = ir_binary(host, OP_AND, ir_binary(host, OP_LT, size_number(host, 1), parts),
                                ir_binary_with(host, OP_LE, bytes, MOST_PARTIAL_BYTES));
    Value *time = forced ? size_number(host, 0)
                         : size_times(host, ir_binary(host, OP_ADD, estimate_time(job, host, split), merge_ns),
                                      rounds > 1 ? caution : 1);
    time = size_or_never(host, possible, time);
    if (splitting->parts) {
        parts = ir_ternary(host, OP_SELECT, ir_binary(host, OP_LT, time, splitting->split_ns), parts, splitting->parts);
        time = ir_binary(host, OP_MIN, time, splitting->split_ns);
    }
    splitting->parts = parts;
    splitting->split_ns = time;
}

/* Returns whether the task may be split. Parts that go round the device more than once even out its last round. */
static bool weigh_splitting(Planner *planner, const Task *task, int most_rounds, Splitting *splitting) {
    const Job *job = &planner->job;
    Builder *host = &planner->rewriter.builder;
    Sizes sizes = task_sizes(planner, task);
    const Estimate whole = estimate_launch(job, &sizes);
    *splitting = (Splitting){task, .most_parts = planner->by_example ? MOST_PARTS : MOST_PARTS_FOR_ALL_CALLS,
                             .whole_ns = estimate_time(job, host, whole)};
    if (task->knobs.split == KNOB_OFF || !find_chain(job->context, task->kernel, &splitting->chain))
        return false;
    for (int rounds = 1; rounds <= most_rounds; rounds *= 2)
        weigh_parts(job, &sizes, whole, rounds, splitting);
    splitting->bytes =
        size_times(host, ir_binary(host, OP_MUL, whole.programs, splitting->parts), (double)splitting->chain.bytes);
    return true;
}

Value *time_with_splitting(Planner *planner, const Task *task) {
    Splitting splitting;
    Task unforced = *task;
    unforced.knobs.split = task->allowed & MAY(SPLIT) ? task->knobs.split == KNOB_OFF : KNOB_OFF;
    if (!weigh_splitting(planner, &unforced, 1, &splitting))
        return splitting.whole_ns;
    return ir_binary(&planner->rewriter.builder, OP_MIN, splitting.whole_ns, splitting.split_ns);
}

/* The merge has no loop over the parts, so that all their loads are in flight at once. */
static int choose_capacity(Planner *planner, const Splitting *splitting) {
    if (!plan_knows(planner, splitting->parts))
        return splitting->most_parts;
    const int capacity = (int)power_of_two_above((int64_t)size_example(splitting->parts));
    plan_expect_within(planner, splitting->parts, capacity / 2, capacity);
    return capacity;
}

static void dispatch_split(Planner *planner, const Splitting *splitting, bool disjoint) {
    Context *context = planner->job.context;
    Builder *host = &planner->rewriter.builder;
    const Task *task = splitting->task;
    Splitter merger = {.chain = &splitting->chain, .capacity = choose_capacity(planner, splitting)};
    start_kernel(&planner->job, &merger, task->kernel, build_merge);
    Function *merge = rewrite_finish(&merger.rewriter, task->kernel);
    merge->disjoint = disjoint;
    merge->resident_blocks = 0;
    remove_dead_code(context, merge);
    Value *distinct = writes_are_distinct(host, task->kernel, task->operands);
    const int slices = ir_is_integer(distinct, 0) ? 1 : slice_merge(context, merge, merger.largest);
    if (type_count(merger.largest->type) > LARGEST_UNSLICED) {
        plan_task(planner, task);
        return;
    }

    Value *added[] = {plan_allocate(planner, splitting->bytes), splitting->parts};
    Sizes sizes = task_sizes(planner, task);
    Task first = task_rewritten(planner, task, parts_kernel(&planner->job, task->kernel, &splitting->chain), 2, added);
    first.kernel->disjoint = true;
    if (first.kernel->resident_blocks == 1) /* the merge starts beside it */
        first.kernel->resident_blocks = 0;
    task_set_grid(planner, &first, 2, ir_binary(host, OP_MUL, grid_size(&sizes, 2), splitting->parts));

    Task second = task_rewritten(planner, task, merge, 2, added);
    task_set_grid(planner, &second, 0, size_times(host, grid_size(&sizes, 0), slices));
    second.knobs = (Knobs){0};
    second.allowed = 0;
    first.next = &second;
    plan_branch(planner, slices > 1 ? distinct : ir_bool(host, true), plan_task, &first, plan_task, task);
}

static void split_apart(Planner *planner, const void *splitting) {
    dispatch_split(planner, splitting, true);
}

static void split_overlapping(Planner *planner, const void *splitting) {
    dispatch_split(planner, splitting, false);
}

/* Only the merge's slicing depends on overlap. */
static void split(Planner *planner, const void *data) {
    const Splitting *splitting = data;
    plan_branch(planner, splitting->task->apart, split_apart, splitting, split_overlapping, splitting);
}

void plan_splitting(Planner *planner, const Task *task) {
    Builder *host = &planner->rewriter.builder;
    const int most_rounds = planner->job.target->max_threads > 1 ? MOST_ROUNDS : 1;
    Splitting splitting;
    if (!find_chain(planner->job.context, task->kernel, &splitting.chain) ||
        !weigh_splitting(planner, task, most_rounds, &splitting)) {
        plan_task(planner, task);
        return;
    }
    Value *pays = ir_binary(host, OP_LT, splitting.split_ns, splitting.whole_ns);
    /* A grid that is empty or wrong stays as it is. */
    for (int axis = 0; axis < GRID_AXES; axis++)
        pays = ir_binary(host, OP_AND, pays, ir_not(host, ir_binary_with(host, OP_LT, task->operands[axis], 1)));
    plan_branch(planner, plan_unless_frugal(planner, pays), split, &splitting, plan_task, task);
}
