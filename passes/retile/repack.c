/* Copies a dot's operand into the workspace, with aligned rows in the order that the matrix unit wants, when its own
 * base, pitch or order would make every one of its many loads slow.
 *
 * This is legal when the load reads tiles of a matrix (passes/retile/matrix.h), and the launch writes nothing that it
 * reaches. The copy reads nothing outside the argument's storage. */
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/plan/estimate.h"
#include "passes/retile/matrix.h"
#include "passes/retile/retile.h"

#include <math.h>

enum {
    MOST_OPERANDS = 4,
    SHORTEST_PART = 8, /* in iterations */
    /* A program of the copy takes so many elements, in rows of these lengths. */
    COPY_ELEMENTS = 4096,
    LONGEST_ROW = 512,
    USUAL_ROW = 64,
    LINE_BYTES = 128,
    SECTOR_BYTES = 32,
    VECTOR_BYTES = 16,
    MOST_COPY_GRID = 65535
};

/* How many times longer a load takes whose rows are aligned to 1, 2, 4 and 8 bytes; one that also works out where each
 * of its short runs is; and a box whose rows start in the middle of a sector. */
static const double misaligned_costs[] = {8, 8, 3.5, 2}, gathered_cost = 16, straddling_cost = 2;

typedef struct {
    Matrix matrix;
    int along;            /* the axis that the copy makes consecutive */
    bool turned;          /* the other one is, in the source */
    bool slow;            /* whatever its pitch */
    int row, multiple;    /* the length of the copy's tiles, and what its pitch is a multiple of */
    Value *pitch, *bytes; /* of the copy; the pitch in elements */
} Operand;

/* Returns whether the dot's operand is a matrix that might be worth copying. */
static bool find_operand(Planner *planner, Sizes *sizes, const Op *dot, int which, bool forced, Operand *operand) {
    const Job *job = &planner->job;
    int k_axis = 1 - which;
    Op *load = dot->results[0]->type.rank == 2 ? source_load(dot->operands[which], &k_axis) : NULL;
    if (!load || load->results[0]->type.rank != 2 || load->attributes[ACCESS_VOLATILE] ||
        load->attributes[ACCESS_RUN] || !find_matrix(sizes, load, &operand->matrix))
        return false;
    const Matrix *matrix = &operand->matrix;
    /* Crews read only 16-bit elements in either order. */
    const bool k_first =
        !matrix->is_gathered && dot_is_on_crews(job, dot) && element_bytes(dot_staged_element(job, dot)) != 2;
    operand->along = k_first ? k_axis : matrix->consecutive == NO_AXIS ? 1 : matrix->consecutive;
    operand->turned = matrix->consecutive == !operand->along;
    operand->slow = operand->turned || (job->target->aligned_vectors && matrix->zeros < trailing_zeros(VECTOR_BYTES));
    return operand->slow || forced || (job->target->box_copies && planner->by_example && !matrix->is_gathered);
}

static bool is_only_read(const Task *task, const Sizes *sizes, const Matrix *matrix) {
    const Ops writes = find_ops(sizes->affines.context, sizes->kernel->body, writes_memory);
    for (int i = 0; i < writes.count; i++) {
        const int base = sizes->affines.facts[writes.items[i]->operands[0]->id].base;
        if (base == BASE_UNKNOWN || base == matrix->base)
            return false;
    }
    return storage_of(task->operands[GRID_AXES + matrix->base]) != NULL;
}

static Value *counts_elements(Builder *host, Value *bytes, int size) {
    Value *elements = size_times(host, bytes, 1.0 / size);
    return ir_binary(host, OP_EQ, elements, ir_unary(host, OP_FLOOR, ir_binary_with(host, OP_MAX, elements, 0)));
}

static Value *room_of(Builder *host, Value *pointer, bool before) {
    return ir_value(host, OP_ROOM, type_scalar(ELEMENT_I64), 1, &pointer, ATTRIBUTES(before));
}

/* Short rows are padded less. Calls whose rows would be treated otherwise miss. */
static void choose_pitch(Planner *planner, Operand *operand) {
    const int size = operand->matrix.size;
    Value *length = operand->matrix.sides[operand->along].length;
    operand->row = operand->turned || operand->matrix.is_gathered ? USUAL_ROW : LONGEST_ROW;
    if (!operand->turned && plan_knows(planner, length)) {
        Builder *host = &planner->rewriter.builder;
        Value *clamped =
            ir_binary_with(host, OP_MIN, ir_binary_with(host, OP_MAX, length, VECTOR_BYTES / size), LONGEST_ROW);
        operand->row = (int)power_of_two_above((int64_t)size_example(clamped));
        plan_expect_within(planner, clamped, operand->row / 2, operand->row);
    }
    operand->multiple = (operand->row == LONGEST_ROW ? LINE_BYTES : MIN(SECTOR_BYTES, operand->row * size)) / size;
    Builder *host = &planner->rewriter.builder;
    operand->pitch =
        size_times(host, size_divide_up(host, length, size_number(host, operand->multiple)), operand->multiple);
}

/* In the plan: the time that the loads would save. */
static Value *saving(const Job *job, const Task *task, Sizes *sizes, const Operand *operand) {
    Builder *host = sizes->host;
    const Matrix *matrix = &operand->matrix;
    const double tile_ns =
        (double)(type_count(matrix->load->results[0]->type) * matrix->size) / job->target->speeds.cache_bytes;
    Value *runs = estimate_runs(sizes, matrix->load);
    /* A core loads its share of the tiles, but at least one program's; unless that is long enough to be split. */
    Value *least = task->allowed & MAY(SPLIT) ? ir_binary_with(host, OP_MIN, runs, SHORTEST_PART) : runs;
    Value *tiles = ir_binary(
        host, OP_MAX, size_times(host, ir_binary(host, OP_MUL, program_total(sizes), runs), 1.0 / job->target->cores),
        least);
    const double cost = !operand->slow        ? straddling_cost
                        : matrix->is_gathered ? gathered_cost
                                              : misaligned_costs[operand->turned ? 0 : matrix->zeros];
    Value *saved = size_times(host, tiles, tile_ns * (cost - 1));
    if (operand->slow)
        return saved;
    Value *is_even = counts_elements(host, matrix->sides[!operand->along].stride_bytes, SECTOR_BYTES);
    return ir_ternary(host, OP_SELECT, is_even, size_number(host, 0), saved);
}

/* Sizes the copy, and returns whether it is possible. All of a gathered matrix's storage is copied. */
static Value *size_copy(Planner *planner, const Task *task, Operand *operand) {
    Builder *host = &planner->rewriter.builder;
    Matrix *matrix = &operand->matrix;
    Side *sides[] = {&matrix->sides[operand->along], &matrix->sides[!operand->along], &matrix->batch};
    Value *all = counts_elements(host, matrix->offset_bytes, matrix->size);
    if (matrix->is_gathered) {
        Value *base = task->operands[GRID_AXES + matrix->base];
        sides[1]->length =
            size_divide_up(host, ir_cast(host, room_of(host, base, false), ELEMENT_F64), sides[1]->stride_bytes);
        all = ir_binary_with(host, OP_EQ, room_of(host, base, true), 0);
    }
    choose_pitch(planner, operand);
    operand->bytes = size_times(
        host, ir_binary(host, OP_MUL, operand->pitch, ir_binary(host, OP_MUL, sides[1]->length, sides[2]->length)),
        matrix->size);
    all = ir_binary(host, OP_AND, all, ir_binary_with(host, OP_LE, operand->bytes, MOST_REPACKED_BYTES));
    all = ir_binary(host, OP_AND, all, ir_binary_with(host, OP_LE, matrix->batch.length, MOST_COPY_GRID));
    for (int i = 0; i < COUNT_OF(sides); i++) {
        all = ir_binary(host, OP_AND, all, ir_binary(host, OP_LE, size_number(host, 1), sides[i]->length));
        all = ir_binary(host, OP_AND, all, counts_elements(host, sides[i]->stride_bytes, matrix->size));
    }
    return all;
}

/* Whether the plan knows that the condition is false. Calls for which it is true then miss. */
static bool is_ruled_out(Planner *planner, Value *condition) {
    const bool ruled_out = plan_knows(planner, condition) && !condition->example;
    if (ruled_out)
        plan_expect(planner, ir_not(&planner->rewriter.builder, condition));
    return ruled_out;
}

/* In the plan: whether the copy is possible, and saves more than it takes. NULL if it is known not to. */
static Value *pays(Planner *planner, const Task *task, Sizes *sizes, Operand *operand) {
    Builder *host = sizes->host;
    const Speeds *speeds = &planner->job.target->speeds;
    Value *saved = size_number(host, INFINITY);
    if (!task->knobs.repack)
        saved =
            ir_binary(host, OP_SUB, saving(&planner->job, task, sizes, operand), size_number(host, speeds->launch_ns));
    if (is_ruled_out(planner, ir_binary(host, OP_LT, size_number(host, 0), saved)))
        return NULL;
    Value *possible = ir_binary(host, OP_AND, size_copy(planner, task, operand), sizes->exact);
    /* The copy is read and written. Where crowding would do nearly as well, reading it again counts too. */
    const int passes = 2 + may_crowd(&planner->job, sizes->kernel);
    Value *worth =
        ir_binary(host, OP_AND, possible,
                  ir_binary(host, OP_LT, size_times(host, operand->bytes, passes / speeds->memory_bytes), saved));
    return is_ruled_out(planner, worth) ? NULL : worth;
}

enum {
    COPY_SOURCE,
    COPY_TARGET,
    COPY_ROOM,
    COPY_ALONG,
    COPY_ACROSS,
    COPY_BATCH,
    COPY_COLUMNS, /* from here on they fit 32 bits, as the copy's size does */
    COPY_ROWS,
    COPY_PITCH,
    COPY_PARAMETERS
};

static Type copy_tile(const Operand *operand) {
    return type_tile(element_integer(8 * operand->matrix.size, false), 2,
                     (int32_t[]){COPY_ELEMENTS / operand->row, operand->row});
}

/* Its strides count elements, and so does the room in the source. It fills each row's pitch. */
static Function *copy_kernel_for(Context *context, const Operand *operand, Location location) {
    Function *kernel = ir_function(context, "repack", LEVEL_TILE);
    kernel->location = location;
    kernel->disjoint = true;
    Builder start = ir_builder(context, kernel);
    Builder *builder = &start;
    builder->location = location;
    Value *p[COPY_PARAMETERS];
    for (int i = 0; i < COPY_PARAMETERS; i++)
        p[i] = i <= COPY_TARGET ? new_parameter(builder, ELEMENT_PTR, i == COPY_TARGET ? VECTOR_BYTES : 1)
                                : ir_cast(builder,
                                          new_parameter(builder, i >= COPY_COLUMNS ? ELEMENT_I32 : ELEMENT_I64,
                                                        i == COPY_PITCH ? operand->multiple : 1),
                                          ELEMENT_I64);
    const Type type = copy_tile(operand);
    Value *at[GRID_AXES];
    for (int axis = 0; axis < GRID_AXES; axis++) {
        at[axis] = ir_cast(builder, grid_value(builder, OP_PROGRAM_ID, axis), ELEMENT_I64);
        if (axis < 2)
            at[axis] = ir_binary(builder, OP_ADD, ir_cast(builder, ir_coordinates(builder, type, !axis), ELEMENT_I64),
                                 ir_binary_with(builder, OP_MUL, at[axis], type.shape[!axis]));
    }
    if (operand->matrix.consecutive != NO_AXIS)
        p[operand->turned ? COPY_ACROSS : COPY_ALONG] = ir_integer(builder, ELEMENT_I64, 1);
    Value *index = ir_binary(builder, OP_MUL, at[2], p[COPY_BATCH]);
    index = ir_binary(builder, OP_ADD, index, ir_binary(builder, OP_MUL, at[1], p[COPY_ACROSS]));
    Value *room = ir_binary(builder, OP_SUB, p[COPY_ROOM], index);
    index = ir_binary(builder, OP_ADD, index, ir_binary(builder, OP_MUL, at[0], p[COPY_ALONG]));
    Value *in_rows = ir_binary(builder, OP_LT, at[1], p[COPY_ROWS]);
    Value *inside = ir_binary(builder, OP_AND, in_rows, ir_binary(builder, OP_LT, at[0], p[COPY_COLUMNS]));
    /* Where elements are consecutive, the wide part of this test is made once for each row. */
    inside = ir_binary(builder, OP_AND, inside,
                       ir_is_integer(p[COPY_ALONG], 1)
                           ? ir_binary(builder, OP_LT, ir_cast(builder, at[0], ELEMENT_I32), saturate(builder, room))
                           : ir_binary(builder, OP_LT, index, p[COPY_ROOM]));
    Value *zeros = ir_splat(builder, ir_integer(builder, type.element, 0), type);
    Value *tile =
        ir_value(builder, OP_LOAD, type,
                 OPERANDS(ir_offset(builder, p[COPY_SOURCE], index, operand->matrix.size), inside, zeros), NULL);
    Value *row = ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, at[2], p[COPY_ROWS]), at[1]);
    Value *places = ir_offset(builder, p[COPY_TARGET],
                              ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, row, p[COPY_PITCH]), at[0]),
                              operand->matrix.size);
    ir_op(builder, OP_STORE,
          OPERANDS(places, tile, ir_binary(builder, OP_AND, in_rows, ir_binary(builder, OP_LT, at[0], p[COPY_PITCH]))));
    ir_yield(builder, 0, NULL);
    return kernel;
}

/* Returns the copy. */
static Value *dispatch_copy(Planner *planner, const Task *task, const Operand *operand) {
    Builder *host = &planner->rewriter.builder;
    const Side *along = &operand->matrix.sides[operand->along];
    const Side *across = &operand->matrix.sides[!operand->along];
    const Type tile = copy_tile(operand);
    const double per_byte = 1.0 / operand->matrix.size;
    Value *source = ir_offset(host, task->operands[GRID_AXES + operand->matrix.base],
                              ir_cast(host, operand->matrix.offset_bytes, ELEMENT_I64), 1);
    Value *room = room_of(host, source, false);
    Value *operands[GRID_AXES + COPY_PARAMETERS] = {
        size_divide_up(host, operand->pitch, size_number(host, tile.shape[1])),
        size_divide_up(host, across->length, size_number(host, tile.shape[0])),
        operand->matrix.batch.length,
        source,
        plan_allocate(planner, operand->bytes),
        ir_binary_with(host, OP_DIV, room, operand->matrix.size),
        size_times(host, along->stride_bytes, per_byte),
        size_times(host, across->stride_bytes, per_byte),
        size_times(host, operand->matrix.batch.stride_bytes, per_byte),
        along->length,
        across->length,
        operand->pitch};
    for (int i = 0; i < COUNT_OF(operands); i++)
        if (operands[i]->type.element == ELEMENT_F64)
            operands[i] = ir_cast(host, operands[i], ELEMENT_I64);
    Function *kernel = copy_kernel_for(planner->job.context, operand, task->kernel->location);
    plan_task(planner, &(Task){simplify(&planner->job, kernel), .operands = operands});
    return operands[GRID_AXES + COPY_TARGET];
}

typedef struct {
    const Task *task;
    Sizes *sizes; /* of a copy of its kernel, which the operands are of */
    Operand operands[MOST_OPERANDS];
    int count;
} Repacking;

static void repack(Planner *planner, const void *data) {
    const Repacking *repacking = data;
    Values added = {0};
    for (int i = 0; i < repacking->count; i++) {
        const Operand *operand = &repacking->operands[i];
        Value *const values[] = {dispatch_copy(planner, repacking->task, operand), operand->pitch,
                                 operand->matrix.sides[!operand->along].length};
        for (int v = 0; v < COUNT_OF(values); v++)
            VEC_PUSH(planner->job.context, &added, values[v]);
        read_from_copy(repacking->sizes, &operand->matrix, operand->along, operand->multiple);
    }
    Task task = task_rewritten(planner, repacking->task, repacking->sizes->kernel, added.count, added.items);
    if (planner->by_example)
        task.allowed |= MAY(PACK);
    plan_task(planner, &task);
}

static void repack_if_apart(Planner *planner, const void *data) {
    const Repacking *repacking = data;
    plan_branch(planner, repacking->task->apart, repack, repacking, plan_task, repacking->task);
}

static bool has_load(const Repacking *repacking, const Op *load) {
    bool found = false;
    for (int i = 0; i < repacking->count; i++)
        found |= repacking->operands[i].matrix.load == load;
    return found;
}

/* An example decides for each operand. Otherwise all are copied or none. */
void plan_repacking(Planner *planner, const Task *task) {
    const Job *job = &planner->job;
    Builder *host = &planner->rewriter.builder;
    if (task->knobs.repack == KNOB_OFF || !kernel_sizes(job, task->kernel).count) {
        plan_task(planner, task);
        return;
    }
    Sizes sizes = sizes_of(host, copy_kernel(job->context, task->kernel, 0, NULL), task->operands);
    Repacking repacking = {task, .sizes = &sizes};
    const Ops dots = find_ops(job->context, sizes.kernel->body, is_dot);
    Value *all = ir_bool(host, true);
    for (int i = 0; i < 2 * dots.count && repacking.count < MOST_OPERANDS; i++) {
        Operand *operand = &repacking.operands[repacking.count];
        if (!find_operand(planner, &sizes, dots.items[i / 2], i % 2, task->knobs.repack, operand) ||
            has_load(&repacking, operand->matrix.load) || !is_only_read(task, &sizes, &operand->matrix))
            continue;
        Value *worth = pays(planner, task, &sizes, operand);
        if (!worth)
            continue;
        all = ir_binary(host, OP_AND, all, worth);
        repacking.count++;
    }
    all = repacking.count ? plan_unless_frugal(planner, all) : ir_bool(host, false);
    plan_branch(planner, all, repack_if_apart, &repacking, plan_task, task);
}
