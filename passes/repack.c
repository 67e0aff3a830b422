/* Copies a dot's operand into the workspace, with aligned rows in the order that the matrix unit wants, when its own
 * base, pitch or order would make every one of its many loads slow.
 *
 * This is legal when the load reads tiles of one matrix with fixed strides, or of one for each program along an axis of
 * the grid, and the launch writes nothing that it reaches. The copy reads nothing outside the argument's storage. */
#include "passes/dots.h"
#include "passes/editing.h"
#include "passes/estimate.h"
#include "passes/liveness.h"
#include "passes/retile.h"
#include "passes/runs.h"

enum {
    MOST_OPERANDS = 4,
    COPY_ELEMENTS = 4096,
    COPY_ROW = 512,
    TURNED_ROW = 64,
    LINE_BYTES = 128,
    SECTOR_BYTES = 32,
    MOST_COPY_GRID = 65535
};

/* How many times longer a load takes that is not aligned; and a box whose rows start in the middle of a sector. */
static const double misaligned_cost = 8, straddling_cost = 2;

/* One direction of the matrix. The sizes are the plan's. */
typedef struct {
    Affine origin;
    Value *length, *stride_bytes;
} Side;

typedef struct {
    Op *load;
    int size; /* of an element */
    int base; /* the parameter */
    Value *offset_bytes;
    Side sides[2];        /* by the load's axes */
    Side batch;           /* its origin is a program_id, or zero */
    int along;            /* the axis that the copy makes consecutive */
    bool unit, turned;    /* one axis is known to be consecutive in the source; it is the other one */
    bool slow;            /* whatever its pitch */
    Value *pitch, *bytes; /* of the copy; the pitch in elements */
} Operand;

static bool is_same_sum(Affines *affines, Affine a, Affine b) {
    return !affine_add(affines, a, -1, b).terms.count;
}

/* The terms that have the factor, without it. */
static Affine coefficient_of(Context *context, Affine sum, const Value *factor) {
    Affine found = {.known = true};
    for (int t = 0; t < sum.terms.count; t++) {
        const Term *term = &sum.terms.items[t];
        Term rest = {term->coefficient, term->axis, .count = 0};
        for (int i = 0; i < term->count; i++)
            if (term->factors[i] != factor || rest.count < i)
                rest.factors[rest.count++] = term->factors[i];
        if (rest.count < term->count)
            VEC_PUSH(context, &found.terms, rest);
    }
    return found;
}

/* In the plan, how many values a program_id or a loop's index takes; NULL for any other scalar. */
static Value *range_of(Sizes *sizes, const Value *scalar) {
    const Op *loop = !scalar->op && scalar->index == 0 ? scalar->region->owner : NULL;
    if (loop && loop->opcode == OP_FOR && is_fixed(loop->operands[0]))
        return fixed_size(sizes, loop->operands[0]);
    return ir_made_by(scalar, OP_PROGRAM_ID) ? grid_size(sizes, (int)scalar->op->attributes[0]) : NULL;
}

/* Without an edge, the side is as long as the tiles that a counter steps through; or it is one tile. */
static void find_side(Sizes *sizes, const Op *load, int axis, Affine start, Affine stride, Side *side) {
    Affines *affines = &sizes->affines;
    const int32_t extent = load->results[0]->type.shape[axis];
    const Affine nothing = affine_constant(affines, 0);
    *side = (Side){nothing, size_number(sizes->host, extent), fixed_sum(sizes, stride)};
    Edge edge;
    if (find_edge(sizes, load->operands[LOAD_MASK], axis, &edge)) {
        side->origin = edge.origin;
        side->length = fixed_sum(sizes, edge.limit);
        return;
    }
    for (int t = 0; t < start.terms.count; t++) {
        for (int i = 0; i < start.terms.items[t].count; i++) {
            Value *counter = start.terms.items[t].factors[i];
            if (is_same_sum(affines, coefficient_of(affines->context, start, counter),
                            affine_add(affines, nothing, extent, stride)) &&
                range_of(sizes, counter)) {
                side->origin = affine_add(affines, nothing, extent, affine_of(affines, counter));
                side->length = size_times(sizes->host, range_of(sizes, counter), extent);
                return;
            }
        }
    }
}

/* Takes the part that follows one program_id out of `rest`. */
static void find_batch(Sizes *sizes, Affine *rest, Side *batch) {
    Affines *affines = &sizes->affines;
    *batch = (Side){affine_constant(affines, 0), size_number(sizes->host, 1), size_number(sizes->host, 0)};
    const Affine moving = terms_where(sizes, *rest, false);
    for (int i = 0; moving.terms.count && i < moving.terms.items[0].count; i++) {
        Value *id = moving.terms.items[0].factors[i];
        const Affine stride = coefficient_of(affines->context, moving, id);
        if (!ir_made_by(id, OP_PROGRAM_ID) || terms_where(sizes, stride, false).terms.count)
            continue;
        *batch = (Side){affine_of(affines, id), range_of(sizes, id), fixed_sum(sizes, stride)};
        *rest = affine_add(affines, *rest, -1, affine_multiply(affines, batch->origin, stride));
        return;
    }
}

static bool find_matrix(Sizes *sizes, Affine address, Operand *operand) {
    Affines *affines = &sizes->affines;
    const Affine start = affine_along(affines, address, NO_AXIS);
    Affine rest = start;
    for (int axis = 0; axis < 2; axis++) {
        const Affine stride = affine_along(affines, address, axis);
        if (terms_where(sizes, stride, false).terms.count)
            return false;
        find_side(sizes, operand->load, axis, start, stride, &operand->sides[axis]);
        rest = affine_add(affines, rest, -1, affine_multiply(affines, operand->sides[axis].origin, stride));
    }
    find_batch(sizes, &rest, &operand->batch);
    operand->base = parameter_behind(address.pointer);
    if (!rest.known || terms_where(sizes, rest, false).terms.count || operand->base < 0)
        return false;
    operand->offset_bytes = fixed_sum(sizes, rest);
    return true;
}

/* The axis along which the kernel's loads are known to be consecutive, or NO_AXIS. */
static int consecutive_axis(Affines *affines, Affine address, int size) {
    int64_t stride;
    for (int axis = 1; axis >= 0; axis--)
        if (affine_is_constant(affine_along(affines, address, axis), &stride) && stride == size)
            return axis;
    return NO_AXIS;
}

static bool is_aligned(const Target *target, Affines *affines, Affine address, int axis) {
    const int wanted = trailing_zeros((uint64_t)target->vector_bytes);
    return axis != NO_AXIS && affine_zeros(affines, affine_along(affines, address, NO_AXIS)) >= wanted &&
           affine_zeros(affines, affine_along(affines, address, !axis)) >= wanted;
}

/* Returns whether the dot's operand is a matrix that is worth copying, if it is used often enough. */
static bool find_operand(Planner *planner, Sizes *sizes, const Op *dot, int which, bool forced, Operand *operand) {
    const Target *target = planner->job.target;
    int k_axis = 1 - which;
    Op *load = dot->results[0]->type.rank == 2 ? source_load(dot->operands[which], &k_axis) : NULL;
    if (!load || load->results[0]->type.rank != 2 || load->attributes[ACCESS_VOLATILE])
        return false;
    const Affine address = affine_of(&sizes->affines, load->operands[LOAD_POINTER]);
    *operand = (Operand){load, .size = element_bytes(load->results[0]->type.element)};
    if (!address.known)
        return false;
    const int source = consecutive_axis(&sizes->affines, address, operand->size);
    /* Crews read only 16-bit elements in either order. */
    const bool k_first =
        dot_is_on_crews(&planner->job, dot) && element_bytes(dot_staged_element(&planner->job, dot)) != 2;
    operand->along = k_first ? k_axis : source == NO_AXIS ? 1 : source;
    operand->unit = source != NO_AXIS;
    operand->turned = source == !operand->along;
    operand->slow =
        operand->turned || (target->aligned_vectors && !is_aligned(target, &sizes->affines, address, source));
    return (operand->slow || forced || (target->box_copies && planner->by_example)) &&
           find_matrix(sizes, address, operand);
}

static bool is_only_read(const Task *task, const Sizes *sizes, const Operand *operand) {
    const Ops writes = find_ops(sizes->affines.context, sizes->kernel->body, writes_memory);
    for (int i = 0; i < writes.count; i++) {
        const int base = sizes->affines.facts[writes.items[i]->operands[0]->id].base;
        if (base == BASE_UNKNOWN || base == operand->base)
            return false;
    }
    return storage_of(task->operands[GRID_AXES + operand->base]) != NULL;
}

static Value *counts_elements(Builder *host, Value *bytes, int size) {
    Value *elements = size_times(host, bytes, 1.0 / size);
    return ir_binary(host, OP_EQ, elements, ir_unary(host, OP_FLOOR, ir_binary_with(host, OP_MAX, elements, 0)));
}

/* In the plan: whether the copy is possible, and saves more than it takes. */
static Value *pays(const Job *job, Sizes *sizes, Operand *operand, bool forced) {
    Builder *host = sizes->host;
    const Speeds *speeds = &job->target->speeds;
    const int line = LINE_BYTES / operand->size;
    const Side *sides[] = {&operand->sides[operand->along], &operand->sides[!operand->along], &operand->batch};
    operand->pitch = size_times(host, size_divide_up(host, sides[0]->length, size_number(host, line)), line);
    operand->bytes = size_times(
        host, ir_binary(host, OP_MUL, operand->pitch, ir_binary(host, OP_MUL, sides[1]->length, sides[2]->length)),
        operand->size);
    Value *all = ir_binary(host, OP_AND, ir_binary_with(host, OP_LE, operand->bytes, MOST_REPACKED_BYTES),
                           ir_binary_with(host, OP_LE, operand->batch.length, MOST_COPY_GRID));
    all = ir_binary(host, OP_AND, all, counts_elements(host, operand->offset_bytes, operand->size));
    for (int i = 0; i < COUNT_OF(sides); i++) {
        all = ir_binary(host, OP_AND, all, ir_binary(host, OP_LE, size_number(host, 1), sides[i]->length));
        all = ir_binary(host, OP_AND, all, counts_elements(host, sides[i]->stride_bytes, operand->size));
    }
    if (forced)
        return all;
    const double tile_ns = (double)(type_count(operand->load->results[0]->type) * operand->size) / speeds->cache_bytes;
    Value *loads =
        ir_binary(host, OP_MAX, size_times(host, program_total(sizes), 1.0 / job->target->cores), size_number(host, 1));
    Value *saved = size_times(host, ir_binary(host, OP_MUL, loads, estimate_runs(sizes, operand->load)),
                              tile_ns * ((operand->slow ? misaligned_cost : straddling_cost) - 1));
    if (!operand->slow)
        all = ir_binary(host, OP_AND, all, ir_not(host, counts_elements(host, sides[1]->stride_bytes, SECTOR_BYTES)));
    Value *spent = ir_binary(host, OP_ADD, size_times(host, operand->bytes, 2 / speeds->memory_bytes),
                             size_number(host, speeds->launch_ns));
    return ir_binary(host, OP_AND, all, ir_binary(host, OP_LT, spent, saved));
}

enum {
    COPY_SOURCE,
    COPY_TARGET,
    COPY_ROOM,
    COPY_COLUMNS,
    COPY_ROWS,
    COPY_ALONG,
    COPY_ACROSS,
    COPY_BATCH,
    COPY_PITCH,
    COPY_PARAMETERS
};

static Type copy_tile(const Operand *operand) {
    const int32_t row = operand->turned ? TURNED_ROW : COPY_ROW;
    return type_tile(element_integer(8 * operand->size, false), 2, (int32_t[]){COPY_ELEMENTS / row, row});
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
        p[i] = new_parameter(builder, i <= COPY_TARGET ? ELEMENT_PTR : ELEMENT_I64,
                             i == COPY_TARGET || i == COPY_PITCH ? 16 : 1);
    const Type type = copy_tile(operand);
    Value *at[GRID_AXES];
    for (int axis = 0; axis < GRID_AXES; axis++) {
        at[axis] = ir_cast(builder, grid_value(builder, OP_PROGRAM_ID, axis), ELEMENT_I64);
        if (axis < 2)
            at[axis] = ir_binary(builder, OP_ADD, ir_cast(builder, ir_coordinates(builder, type, !axis), ELEMENT_I64),
                                 ir_binary_with(builder, OP_MUL, at[axis], type.shape[!axis]));
    }
    if (operand->unit)
        p[operand->turned ? COPY_ACROSS : COPY_ALONG] = ir_integer(builder, ELEMENT_I64, 1);
    Value *index = ir_binary(builder, OP_MUL, at[2], p[COPY_BATCH]);
    index = ir_binary(builder, OP_ADD, index, ir_binary(builder, OP_MUL, at[1], p[COPY_ACROSS]));
    index = ir_binary(builder, OP_ADD, index, ir_binary(builder, OP_MUL, at[0], p[COPY_ALONG]));
    Value *in_rows = ir_binary(builder, OP_LT, at[1], p[COPY_ROWS]);
    Value *inside = ir_binary(builder, OP_AND, in_rows, ir_binary(builder, OP_LT, at[0], p[COPY_COLUMNS]));
    inside = ir_binary(builder, OP_AND, inside, ir_binary(builder, OP_LT, index, p[COPY_ROOM]));
    Value *zeros = ir_splat(builder, ir_integer(builder, type.element, 0), type);
    Value *tile = ir_value(builder, OP_LOAD, type,
                           OPERANDS(ir_offset(builder, p[COPY_SOURCE], index, operand->size), inside, zeros), NULL);
    Value *row = ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, at[2], p[COPY_ROWS]), at[1]);
    Value *places =
        ir_offset(builder, p[COPY_TARGET],
                  ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, row, p[COPY_PITCH]), at[0]), operand->size);
    ir_op(builder, OP_STORE,
          OPERANDS(places, tile, ir_binary(builder, OP_AND, in_rows, ir_binary(builder, OP_LT, at[0], p[COPY_PITCH]))));
    ir_yield(builder, 0, NULL);
    return kernel;
}

/* Returns the copy. */
static Value *dispatch_copy(Planner *planner, const Task *task, const Operand *operand) {
    Builder *host = &planner->rewriter.builder;
    const Side *along = &operand->sides[operand->along];
    const Side *across = &operand->sides[!operand->along];
    const Type tile = copy_tile(operand);
    const double per_byte = 1.0 / operand->size;
    Value *source = ir_offset(host, task->operands[GRID_AXES + operand->base],
                              ir_cast(host, operand->offset_bytes, ELEMENT_I64), 1);
    Value *room = ir_value(host, OP_ROOM, type_scalar(ELEMENT_I64), OPERANDS(source), NULL);
    Value *operands[GRID_AXES + COPY_PARAMETERS] = {
        size_divide_up(host, operand->pitch, size_number(host, tile.shape[1])),
        size_divide_up(host, across->length, size_number(host, tile.shape[0])),
        operand->batch.length,
        source,
        plan_allocate(planner, operand->bytes),
        ir_binary_with(host, OP_DIV, room, operand->size),
        along->length,
        across->length,
        size_times(host, along->stride_bytes, per_byte),
        size_times(host, across->stride_bytes, per_byte),
        size_times(host, operand->batch.stride_bytes, per_byte),
        operand->pitch};
    for (int i = 0; i < COUNT_OF(operands); i++)
        if (operands[i]->type.element == ELEMENT_F64)
            operands[i] = ir_cast(host, operands[i], ELEMENT_I64);
    Function *kernel = copy_kernel_for(planner->job.context, operand, task->kernel->location);
    plan_task(planner, &(Task){simplify(&planner->job, kernel), .operands = operands});
    return operands[GRID_AXES + COPY_TARGET];
}

/* Gives the kernel the copy, its pitch and its rows as parameters. */
static void load_from_copy(Context *context, Function *kernel, const Operand *operand) {
    Builder first = build_at_start(context, kernel);
    Builder *builder = &first;
    Value *copy = new_parameter(builder, ELEMENT_PTR, 16);
    Value *pitch = ir_cast(builder, new_parameter(builder, ELEMENT_I32, LINE_BYTES / operand->size), ELEMENT_I64);
    Value *rows = ir_cast(builder, new_parameter(builder, ELEMENT_I32, 1), ELEMENT_I64);
    ir_build_before(builder, operand->load);
    builder->location = operand->load->location;
    const Type type = operand->load->results[0]->type;
    const int across = !operand->along;
    Value *row =
        ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, affine_build(builder, operand->batch.origin), rows),
                  affine_build(builder, operand->sides[across].origin));
    Value *start = ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, row, pitch),
                             affine_build(builder, operand->sides[operand->along].origin));
    Value *within = ir_binary(
        builder, OP_ADD,
        ir_binary(builder, OP_MUL, ir_cast(builder, ir_coordinates(builder, type, across), ELEMENT_I64), pitch),
        ir_cast(builder, ir_coordinates(builder, type, operand->along), ELEMENT_I64));
    operand->load->operands[LOAD_POINTER] =
        ir_offset(builder, ir_offset(builder, copy, start, operand->size), within, operand->size);
}

typedef struct {
    const Task *task;
    Function *kernel; /* a copy, which the operands are of */
    Operand operands[MOST_OPERANDS];
    int count;
} Repacking;

static void repack(Planner *planner, const void *data) {
    const Repacking *repacking = data;
    Values added = {0};
    for (int i = 0; i < repacking->count; i++) {
        const Operand *operand = &repacking->operands[i];
        Value *const values[] = {dispatch_copy(planner, repacking->task, operand), operand->pitch,
                                 operand->sides[!operand->along].length};
        for (int v = 0; v < COUNT_OF(values); v++)
            VEC_PUSH(planner->job.context, &added, values[v]);
        load_from_copy(planner->job.context, repacking->kernel, operand);
    }
    const Task task = task_rewritten(planner, repacking->task, repacking->kernel, added.count, added.items);
    plan_task(planner, &task);
}

static void repack_if_apart(Planner *planner, const void *data) {
    const Repacking *repacking = data;
    plan_branch(planner, repacking->task->apart, repack, repacking, plan_task, repacking->task);
}

static bool has_load(const Repacking *repacking, const Op *load) {
    bool found = false;
    for (int i = 0; i < repacking->count; i++)
        found |= repacking->operands[i].load == load;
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
    Repacking repacking = {task, .kernel = copy_kernel(job->context, task->kernel, 0, NULL)};
    Sizes sizes = sizes_of(host, repacking.kernel, task->operands);
    const Ops dots = find_ops(job->context, repacking.kernel->body, is_dot);
    Value *all = ir_bool(host, true);
    for (int i = 0; i < 2 * dots.count && repacking.count < MOST_OPERANDS; i++) {
        Operand *operand = &repacking.operands[repacking.count];
        if (!find_operand(planner, &sizes, dots.items[i / 2], i % 2, task->knobs.repack, operand) ||
            has_load(&repacking, operand->load) || !is_only_read(task, &sizes, operand))
            continue;
        Value *worth = ir_binary(host, OP_AND, pays(job, &sizes, operand, task->knobs.repack), sizes.exact);
        if (plan_knows(planner, worth) && !worth->example) {
            plan_expect(planner, ir_not(host, worth));
            continue;
        }
        all = ir_binary(host, OP_AND, all, worth);
        repacking.count++;
    }
    plan_branch(planner, repacking.count ? all : ir_bool(host, false), repack_if_apart, &repacking, plan_task, task);
}
