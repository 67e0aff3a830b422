/* Merges neighbouring programs into one block, when a program's tiles are too narrow to keep a block busy.
 *
 * Every value that depends on the program's id gains a leading axis that runs over the merged programs. A branch on
 * such a value runs both ways, under masks. The last block repeats the last program, with its accesses masked off.
 *
 * This is legal when programs do not wait for each other and all go round each loop equally often. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/retile/retile.h"

enum { MERGED_SUBGROUPS = 4, LEAST_FACTOR = 4, GREATEST_FACTOR = 256, BLOCKS_FOR_EACH_CORE = 4 };
enum { LONE_FACTOR = 16, SHORTEST_LONE_ROW = 32, LONGEST_LONE_ROW = 256, LONGEST_LONE_STEP = 4096 };

typedef struct {
    bool *varies; /* by id */
    bool legal, loops;
} Survey;

static bool in_varying_branch(const bool *varies, const Op *op) {
    for (const Op *owner = op->parent->owner; owner; owner = owner->parent->owner)
        if (owner->opcode == OP_IF && varies[owner->operands[0]->id])
            return true;
    return false;
}

/* Whether the operation needs the new axis. Whatever control flow carries gets it. */
static bool is_lifted(const bool *varies, const Op *op) {
    bool lifted = op->opcode == OP_ATOMIC || op->opcode == OP_FOR || op->opcode == OP_IF ||
                  (op->opcode == OP_PROGRAM_ID && op->attributes[0] == 0) ||
                  (is_load_or_store(op) && in_varying_branch(varies, op));
    for (int i = 0; i < op->operand_count; i++)
        lifted |= varies[op->operands[i]->id];
    return lifted;
}

static bool in_combiner(const Op *op) {
    for (const Op *owner = op->parent->owner; owner; owner = owner->parent->owner)
        if (owner->opcode == OP_REDUCE || owner->opcode == OP_SCAN)
            return true;
    return false;
}

static void survey_op(Op *op, void *data) {
    Survey *survey = data;
    const bool lifted = is_lifted(survey->varies, op);
    for (int i = 0; i < op->result_count; i++) {
        survey->varies[op->results[i]->id] = lifted;
        survey->legal &= op->results[i]->type.rank < IR_MAX_RANK;
        if (op->opcode == OP_FOR)
            survey->varies[op->regions[0]->parameters.items[i + 1]->id] = true;
    }
    survey->loops |= op->opcode == OP_FOR;
    if (op->opcode == OP_WHILE || op->opcode == OP_DOT || op->opcode == OP_ASSEMBLY || (lifted && in_combiner(op)) ||
        (op->opcode == OP_LOAD && op->attributes[ACCESS_VOLATILE]) ||
        (op->opcode == OP_FOR && (survey->varies[op->operands[0]->id] || in_varying_branch(survey->varies, op))) ||
        (op->opcode == OP_SLICE && survey->varies[op->operands[1]->id]))
        survey->legal = false;
}

static Survey survey_kernel(Context *context, Function *kernel) {
    Survey survey = {NEW_ARRAY(context, bool, kernel->value_count), .legal = true};
    ir_walk(kernel->body, survey_op, &survey);
    return survey;
}

typedef struct {
    const bool *varies;
    int factor;
    Value *programs; /* the new parameter */
    Value *ids;      /* of the merged programs */

    Value *taking; /* whether each exists, and takes the branches that the cursor is in */
} Merger;

static Type lifted_type(const Merger *merger, Type type) {
    Type lifted = {.element = type.element, .rank = type.rank + 1, .shape = {merger->factor}};
    for (int axis = 0; axis < type.rank; axis++)
        lifted.shape[axis + 1] = type.shape[axis];
    return lifted;
}

static Value *lift(Rewriter *rewriter, Value *old) {
    const Merger *merger = rewriter->data;
    Value *value = rewrite_get(rewriter, old);
    if (merger->varies[old->id])
        return value;
    return ir_broadcast(&rewriter->builder, value, lifted_type(merger, old->type), (int[IR_MAX_RANK]){1, 2, 3, 4, 5});
}

static Value **lift_all(Rewriter *rewriter, int count, Value *const *olds) {
    Value **values = NEW_ARRAY(rewriter->builder.context, Value *, count);
    for (int i = 0; i < count; i++)
        values[i] = lift(rewriter, olds[i]);
    return values;
}

/* One value for each program, in the shape of a lifted tile. */
static Value *by_program(Builder *builder, Value *values, Type like) {
    return ir_broadcast(builder, values, like, (int[IR_MAX_RANK]){0});
}

static Value **merge_region(Rewriter *rewriter, const Region *region, Value *const *arguments) {
    rewrite_inline(rewriter, region, arguments);
    return lift_all(rewriter, region->last->operand_count, region->last->operands);
}

static void set_results(Rewriter *rewriter, const Op *op, Value *const *results) {
    for (int i = 0; i < op->result_count; i++)
        rewrite_set(rewriter, op->results[i], results[i]);
}

static void merge_loop(Rewriter *rewriter, const Op *op) {
    Value **initial = lift_all(rewriter, op->result_count, op->operands + 1);
    Op *loop = ir_for(&rewriter->builder, rewrite_get(rewriter, op->operands[0]), op->result_count, initial);
    ir_end(&rewriter->builder, loop, op->result_count,
           merge_region(rewriter, op->regions[0], loop->regions[0]->parameters.items));
    set_results(rewriter, op, loop->results);
}

static void merge_branch(Rewriter *rewriter, const Op *op) {
    Merger *merger = rewriter->data;
    Builder *builder = &rewriter->builder;
    Value *condition = rewrite_get(rewriter, op->operands[0]);
    if (!merger->varies[op->operands[0]->id]) {
        Op *branch = ir_if(builder, condition);
        ir_else(builder, branch, op->result_count, merge_region(rewriter, op->regions[0], NULL));
        ir_end(builder, branch, op->result_count, merge_region(rewriter, op->regions[1], NULL));
        set_results(rewriter, op, branch->results);
        return;
    }
    Value *outer = merger->taking;
    Value **arms[2];
    for (int r = 0; r < 2; r++) {
        merger->taking = ir_binary(builder, OP_AND, outer, r ? ir_not(builder, condition) : condition);
        arms[r] = merge_region(rewriter, op->regions[r], NULL);
    }
    merger->taking = outer;
    for (int i = 0; i < op->result_count; i++)
        arms[0][i] =
            ir_ternary(builder, OP_SELECT, by_program(builder, condition, arms[0][i]->type), arms[0][i], arms[1][i]);
    set_results(rewriter, op, arms[0]);
}

static void merge_combining(Rewriter *rewriter, Op *op) {
    Value **operands = lift_all(rewriter, op->operand_count, op->operands);
    rewrite_copy(rewriter, op);
    Op *copy = rewrite_get(rewriter, op->results[0])->op;
    copy->operands = operands;
    copy->attributes[REDUCE_AXIS]++;
    for (int i = 0; i < copy->result_count; i++)
        copy->results[i]->type = lifted_type(rewriter->data, op->results[i]->type);
}

static void merge_access(Rewriter *rewriter, Op *op) {
    const Merger *merger = rewriter->data;
    Builder *builder = &rewriter->builder;
    Value **operands = lift_all(rewriter, op->operand_count, op->operands);
    Value **mask = &operands[op->opcode == OP_LOAD ? (int)LOAD_MASK : (int)STORE_MASK];

    *mask = ir_binary(builder, OP_AND, *mask, by_program(builder, merger->taking, (*mask)->type));
    if (op->opcode == OP_STORE)
        ir_op(builder, OP_STORE, op->operand_count, operands);
    else
        rewrite_set(rewriter, op->results[0],
                    ir_value(builder, op->opcode, lifted_type(merger, op->results[0]->type), op->operand_count,
                             operands, op->attributes));
}

static Value *merge_value(Rewriter *rewriter, const Op *op) {
    const Merger *merger = rewriter->data;
    Builder *builder = &rewriter->builder;
    const Type type = lifted_type(merger, op->results[0]->type);
    Value **operands = lift_all(rewriter, op->operand_count, op->operands);
    int64_t axes[IR_MAX_ATTRIBUTES] = {0};
    switch (op->opcode) {
    case OP_PROGRAM_ID: return merger->ids;
    case OP_ASSUME: /* A tile cannot carry the claim, but clearing bits that are clear says the same. */
        return element_is_integer(type.element)
                   ? ir_binary_with(builder, OP_AND, operands[0], -(op->attributes[0] & -op->attributes[0]))
                   : operands[0];
    case OP_BROADCAST:
        for (int axis = 0; axis < op->operands[0]->type.rank; axis++)
            axes[axis + 1] = op->attributes[axis] < 0 ? -1 : op->attributes[axis] + 1;
        return ir_value(builder, OP_BROADCAST, type, 1, operands, axes);
    case OP_SLICE: operands[1] = rewrite_get(rewriter, op->operands[1]); /* fall through */
    case OP_GATHER: return ir_value(builder, op->opcode, type, 2, operands, ATTRIBUTES(op->attributes[0] + 1));
    default: return ir_value(builder, op->opcode, type, op->operand_count, operands, op->attributes);
    }
}

static bool merge_op(Rewriter *rewriter, Op *op) {
    const Merger *merger = rewriter->data;
    if (op->opcode == OP_PROGRAM_COUNT && op->attributes[0] == 0) {
        rewrite_set(rewriter, op->results[0], merger->programs);
        return true;
    }
    if (!is_lifted(merger->varies, op))
        return false;
    switch (op->opcode) {
    case OP_FOR: merge_loop(rewriter, op); break;
    case OP_IF: merge_branch(rewriter, op); break;
    case OP_REDUCE:
    case OP_SCAN: merge_combining(rewriter, op); break;
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC: merge_access(rewriter, op); break;
    default: rewrite_set(rewriter, op->results[0], merge_value(rewriter, op));
    }
    return true;
}

/* The result takes one more parameter, the i32 number of programs along the first axis. */
static Function *merge_programs(const Job *job, Function *kernel, int factor) {
    Rewriter rewriter = rewrite_function(job->context, kernel, true);
    Builder *builder = &rewriter.builder;
    builder->location = kernel->location;
    const Type index = type_scalar(ELEMENT_I32);
    Merger merger = {survey_kernel(job->context, kernel).varies, factor,
                     .programs = ir_add_parameter(job->context, builder->function, builder->function->body, index)};
    Value *first = ir_binary_with(builder, OP_MUL, ir_value(builder, OP_PROGRAM_ID, index, 0, NULL, NULL), factor);
    Value *last = ir_binary_with(builder, OP_SUB, ir_binary(builder, OP_SUB, merger.programs, first), 1);
    Value *place = ir_iota(builder, factor);
    /* A lone thread stops at the mask, and prefetches only addresses that are plain sums. */
    merger.ids = ir_binary(builder, OP_ADD,
                           job->target->max_threads == 1 ? place : ir_binary(builder, OP_MIN, place, last), first);
    merger.taking = ir_binary(builder, OP_LE, place, last);
    rewriter.hook = merge_op;
    rewriter.data = &merger;
    return rewrite_finish(&rewriter, kernel);
}

static bool is_more_than_a_row(const Op *op) {
    return op->opcode == OP_IF || op->opcode == OP_ATOMIC || op->opcode == OP_SCAN ||
           (op->result_count && op->results[0]->type.rank > 1);
}

static bool is_reduce(const Op *op) {
    return op->opcode == OP_REDUCE;
}

static bool loads_row_in_loop(const Op *op) {
    return op->opcode == OP_LOAD && op->results[0]->type.rank && op->parent->owner;
}

/* A lone thread with one short row mostly waits for its reductions. With several it has other rows to go on with. Gives
 * an i1 of the plan. If a loop goes along the row, the edge tells its length. */
static Value *waits_alone(Planner *planner, const Task *task) {
    Context *context = planner->job.context;
    Builder *host = &planner->rewriter.builder;
    Region *body = task->kernel->body;
    const int64_t tile = power_of_two_above(kernel_sizes(&planner->job, task->kernel).largest_tile);
    if (tile < SHORTEST_LONE_ROW || !find_ops(context, body, is_reduce).count ||
        find_ops(context, body, is_more_than_a_row).count)
        return ir_bool(host, false);
    if (!find_ops(context, body, is_loop).count)
        return ir_bool(host, tile <= LONGEST_LONE_ROW);
    const Ops loads = find_ops(context, body, loads_row_in_loop);
    Sizes sizes = task_sizes(planner, task);
    Edge edge;
    if (tile > LONGEST_LONE_STEP || !loads.count || !find_edge(&sizes, loads.items[0]->operands[LOAD_MASK], 0, &edge))
        return ir_bool(host, false);
    return ir_binary_with(host, OP_LE, fixed_sum(&sizes, edge.limit), LONGEST_LONE_ROW);
}

static int choose_factor(const Job *job, const Task *task) {
    const KernelSizes sizes = kernel_sizes(job, task->kernel);
    const int64_t tile = power_of_two_above(sizes.largest_tile);
    if (task->knobs.merge)
        return (int)MIN(task->knobs.merge, IR_MAX_TILE_ELEMENTS / tile);
    if (job->target->max_threads == 1)
        return LONE_FACTOR;
    const int64_t block = (int64_t)MERGED_SUBGROUPS * job->target->subgroup_size * thread_share(&sizes);
    /* Without a reduction, a somewhat larger block costs nothing. */
    const int64_t counted = sizes.reduces ? tile : power_of_two_above(divide_up(sizes.largest_tile * 3, 4));
    const int64_t factor = MIN(block / counted, GREATEST_FACTOR);
    return factor < LEAST_FACTOR ? 1 : (int)factor;
}

typedef struct {
    const Task *task;
    int factor;
    int64_t least_blocks; /* for merging to pay; zero if it always does */
} Merging;

static void plan_merged(Planner *planner, const void *data) {
    const Merging *merging = data;
    const Task *task = merging->task;
    Builder *host = &planner->rewriter.builder;
    const int factor = merging->factor;
    Value *programs = task->operands[0];
    Task merged = task_rewritten(planner, task, merge_programs(&planner->job, task->kernel, factor), 1, &programs);
    Value *blocks = ir_binary_with(host, OP_DIV, ir_binary_with(host, OP_ADD, programs, factor - 1), factor);
    merged.operands[0] = ir_binary(host, OP_MIN, blocks, programs); /* a negative grid stays an error */
    plan_task(planner, &merged);
}

/* For an example with too few programs, a quarter as many are merged. */
static void plan_factor(Planner *planner, const void *data) {
    const Merging *merging = data;
    Builder *host = &planner->rewriter.builder;
    Value *programs = merging->task->operands[0];
    Value *pays = ir_bool(host, true);
    if (merging->least_blocks)
        pays = ir_not(host, ir_binary_with(host, OP_LT, programs, merging->least_blocks * merging->factor));
    const Merging fewer = {merging->task, merging->factor / LEAST_FACTOR, merging->least_blocks};
    if (planner->by_example && programs->has_example && fewer.factor >= LEAST_FACTOR)
        plan_branch(planner, pays, plan_merged, merging, plan_factor, &fewer);
    else
        plan_branch(planner, pays, plan_merged, merging, plan_task, merging->task);
}

/* Merges programs unless that could leave cores idle, or fill blocks with repeats of a short first axis. */
void plan_merging(Planner *planner, const Task *task) {
    Value *const *grid = task->operands;
    Merging merging = {task, .factor = choose_factor(&planner->job, task)};
    const Survey survey = merging.factor > 1 ? survey_kernel(planner->job.context, task->kernel) : (Survey){0};
    if (!task->knobs.merge && (survey.loops || !ir_is_integer(grid[1], 1) || !ir_is_integer(grid[2], 1)))
        merging.least_blocks = survey.loops ? BLOCKS_FOR_EACH_CORE * planner->job.target->cores : 2;
    Value *wanted = ir_bool(&planner->rewriter.builder, survey.legal);
    if (survey.legal && !task->knobs.merge && planner->job.target->max_threads == 1)
        wanted = waits_alone(planner, task);
    plan_branch(planner, wanted, plan_factor, &merging, plan_task, task);
}
