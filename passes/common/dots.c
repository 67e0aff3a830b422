#include "passes/common/dots.h"

#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/mapped/columns.h"
#include "passes/mapped/layouts.h"

enum { FRAGMENT_LANES = 32 };

DotSizes dot_sizes(const Op *dot) {
    const Type a = dot->operands[DOT_A]->type;
    return (DotSizes){a.rank == 3 ? a.shape[0] : 1, a.shape[a.rank - 2], dot->results[0]->type.shape[a.rank - 1],
                      a.shape[a.rank - 1]};
}

static bool is_eight_bit_float(Element element) {
    return element_is_float(element) && element_bytes(element) == 1;
}

static bool suits(const Job *job, const MatrixShape *shape, const Op *dot) {
    const DotSizes sizes = dot_sizes(dot);
    const Type type = dot->results[0]->type;
    if (shape->accumulator != type.element || sizes.k % shape->k ||
        (shape->operands == ELEMENT_F32 && !dot->attributes[DOT_ALLOW_TF32]))
        return false;
    if (shape->unit == UNIT_MATRICES)
        return sizes.n % (shape->m * shape->n / job->target->subgroup_size) == 0;
    return sizes.m % shape->m == 0 && sizes.n % shape->n == 0 &&
           fragment_share(shape, type, most_warps(shape)) <= MOST_FRAGMENT_SHARE;
}

int fragment_share(const MatrixShape *shape, Type type, int warps) {
    const WarpGrid grid = fragment_warps(shape, type, warps, false);
    return (int)(type_count(type) / grid.rows / grid.columns /
                 (shape->unit == UNIT_COLUMNS ? shape->n : FRAGMENT_LANES));
}

const MatrixShape *dot_matrix(const Job *job, const Op *dot) {
    const Target *target = job->target;
    const Element a = dot->operands[DOT_A]->type.element;
    const Element b = dot->operands[DOT_B]->type.element;
    if (job->options->level < OPTIMISE_MATRIX_UNITS || dot->results[0]->type.rank != 2)
        return NULL;
    const MatrixShape *widened = NULL; /* f16 holds every 8-bit float */
    for (const MatrixShape *shape = target->matrices; shape && shape < target->matrices + target->matrix_count;
         shape++) {
        if (!suits(job, shape, dot))
            continue;
        if (shape->operands == a && shape->operands == b)
            return shape;
        if (!widened && shape->operands == ELEMENT_F16 && is_eight_bit_float(a) && is_eight_bit_float(b))
            widened = shape;
    }
    return widened;
}

bool dot_is_open(const Job *job, const Op *op) {
    const MatrixShape *shape = op->opcode == OP_DOT ? dot_matrix(job, op) : NULL;
    return shape && shape->unit != UNIT_MATRICES;
}

bool dot_is_on_crews(const Job *job, const Op *op) {
    return dot_is_open(job, op) && dot_matrix(job, op)->unit == UNIT_CREWS;
}

bool dot_holds_a(const Job *job, const Op *dot) {
    enum { LONGEST_SIDE = 128 };
    const MatrixShape *matrix = dot_matrix(job, dot);
    const DotSizes sizes = dot_sizes(dot);
    return matrix && matrix->unit == UNIT_SQUARES && element_bytes(matrix->operands) == 2 &&
           dot->operands[DOT_A]->region != dot->parent && MAX(MAX(sizes.m, sizes.n), sizes.k) <= LONGEST_SIDE;
}

WarpGrid dot_warps(const Job *job, const Function *function, const Op *dot, bool whole_rows) {
    return fragment_warps(dot_matrix(job, dot), dot->results[0]->type, function->threads / function->subgroup_size,
                          whole_rows);
}

Value *transpose_of(const Value *tile) {
    const Op *view = ir_made_by(tile, OP_BROADCAST);
    const bool turns = view && tile->type.rank == 2 && view->operands[0]->type.rank == 2 && view->attributes[0] == 1 &&
                       view->attributes[1] == 0;
    return turns ? view->operands[0] : NULL;
}

Value *stored_operand(const Op *dot, int side) {
    Value *tile = dot->operands[side];
    return tile->home == HOME_COMPUTED && transpose_of(tile) ? transpose_of(tile) : tile;
}

Op *load_behind(const Value *tile) {
    while (tile->op && is_deferred(tile->op) && (tile->op->opcode == OP_BROADCAST || tile->op->opcode == OP_SLICE))
        tile = tile->op->operands[0];
    return ir_made_by(tile, OP_LOAD) && is_deferred(tile->op) ? tile->op : NULL;
}

const Op *load_converted_to(const Value *tile, int axes[2]) {
    for (const Op *op = tile->op; op && axes[0] >= 0 && axes[1] >= 0; op = op->operands[0]->op) {
        if (op->opcode == OP_LOAD)
            return op;
        if (op->opcode != OP_CAST && op->opcode != OP_BROADCAST)
            break;
        for (int i = 0; op->opcode == OP_BROADCAST && i < 2; i++)
            axes[i] = source_axis(op, axes[i]);
    }
    return NULL;
}

Element dot_staged_element(const Job *job, const Op *dot) {
    const MatrixShape *matrix = dot_matrix(job, dot);
    if (matrix)
        return matrix->operands;
    const Element element = dot->operands[DOT_A]->type.element;
    return element == dot->operands[DOT_B]->type.element ? element : dot->results[0]->type.element;
}

static Placement place(const Job *job, const Op *dot, int operand, int axis, int64_t k) {
    const MatrixShape *matrix = dot_matrix(job, dot);
    Type type = type_with_element(dot->operands[operand]->type, dot_staged_element(job, dot));
    type.shape[type.rank - 1 - operand] = (int32_t)k;
    if (dot_is_in_columns(job, dot))
        return placement_for_columns(job->target, matrix, type, operand, axis);
    /* Only 16-bit elements can be transposed as they are read. */
    if (matrix && element_bytes(type.element) != 2)
        axis = 1 - operand;
    if (matrix && dot_is_open(job, dot) && matrix->unit != UNIT_SQUARES)
        return placement_swizzled(type, axis);
    /* Threads that multiply by themselves read vectors along N. */
    if (!matrix && operand == DOT_B)
        return axis == type.rank - 1 && job->target->max_threads > 1
                   ? placement_dense(job->target, type, axis)
                   : placement_for(job->target, type, type.rank - 1, 1);
    return placement_for(job->target, type, axis, matrix ? MAX(matrix->m, matrix->n) : 1);
}

Placement dot_operand_placement(const Job *job, const Op *dot, int operand, int axis) {
    const Value *stored = stored_operand(dot, operand);
    return stored == dot->operands[operand] ? place(job, dot, operand, axis, dot_sizes(dot).k)
                                            : placement_swizzled(stored->type, axis);
}

int64_t dot_operand_bytes(const Job *job, const Op *dot, int operand, int64_t k) {
    const int rank = dot->results[0]->type.rank;
    if (operand == DOT_A && dot_holds_a(job, dot))
        return 0;
    return MAX(place(job, dot, operand, rank - 1, k).bytes, place(job, dot, operand, rank - 2, k).bytes);
}

int64_t dot_bytes(const Job *job, const Op *dot, int64_t k) {
    return dot_operand_bytes(job, dot, DOT_A, k) + dot_operand_bytes(job, dot, DOT_B, k);
}

typedef struct {
    const Job *job;
    KernelSizes sizes;
} Measuring;

static int fewest_warps(const MatrixShape *shape, Type type) {
    int warps = CREW_SUBGROUPS;
    while (fragment_share(shape, type, warps) > MOST_FRAGMENT_SHARE)
        warps *= 2;
    return warps;
}

static void measure(Op *op, void *data) {
    Measuring *measuring = data;
    KernelSizes *sizes = &measuring->sizes;
    for (int i = 0; i < op->operand_count; i++)
        sizes->largest_tile = MAX(sizes->largest_tile, type_count(op->operands[i]->type));
    sizes->reduces |= op->opcode == OP_REDUCE;
    sizes->reduces_rows |= op->opcode == OP_REDUCE && op->operands[0]->type.rank > 1;
    sizes->loop_reduces |= is_in_for(op) && op->opcode == OP_REDUCE;
    sizes->loop_loads |= is_in_for(op) && op->opcode == OP_LOAD && op->results[0]->type.rank;
    sizes->loads_elements |= op->opcode == OP_LOAD && op->attributes[ACCESS_RUN] == 1;
    sizes->operations += ir_is_elementwise(op->opcode) && op->results[0]->type.rank;
    sizes->waits |= op->opcode == OP_WHILE || op->opcode == OP_ATOMIC;
    if (op->opcode != OP_DOT)
        return;
    const int64_t elements = type_count(op->results[0]->type);
    sizes->count++;
    if (dot_is_open(measuring->job, op)) {
        sizes->open_matrix = dot_matrix(measuring->job, op);
        sizes->fragment_warps = MAX(sizes->fragment_warps, fewest_warps(sizes->open_matrix, op->results[0]->type));
    }

    sizes->most_bytes = MAX(sizes->most_bytes, dot_bytes(measuring->job, op, dot_sizes(op).k));
    if (!sizes->largest || elements > type_count(sizes->largest->results[0]->type))
        sizes->largest = op;
}

KernelSizes kernel_sizes(const Job *job, Function *function) {
    Measuring measuring = {job, {.largest_tile = 1}};
    ir_walk(function->body, measure, &measuring);
    return measuring.sizes;
}
