/* Dots, from operands in shared memory.
 *
 * A thread takes a block of its result's chunks into registers and runs along K. At each step it reads a piece of A for
 * each row of the block and a piece of B for each column, and adds every pair's product. The pieces are matrices for a
 * matrix unit; otherwise a few elements of a row of A, and the vectors of B that they multiply. */
#include "passes/dots.h"
#include "passes/lanes.h"
#include "passes/layouts.h"

enum { UNROLLED_MATRIX_STEPS = 8, MULTIPLY_STEP = 4 };

typedef struct {
    Lanes *lanes;
    const Op *op;
    const MatrixShape *matrix;
    const Layout *layout;
    int m_axis, n_axis;
    int rows, columns; /* chunks in a block */
    int step;          /* of K */
    At at;             /* has the batch's coordinate */
    Coordinate *row_at, *column_at;
    Value **sums;
} Product;

static At at_with(const Product *product, Coordinate row, Coordinate column) {
    At at = product->at;
    at.axes[product->m_axis] = row;
    at.axes[product->n_axis] = column;
    return at;
}

/* Where the matrix that holds a chunk starts. All lanes of a subgroup agree on it. */
static Coordinate matrix_start(const Product *product, int axis, Value *repeat) {
    AxisLayout whole = product->layout->axes[axis];
    whole.vector *= whole.lanes;
    whole.lanes = 1;
    return coordinate_in(product->lanes, &whole, (int)round_up(product->op->results[0]->type.shape[axis], whole.vector),
                         repeat);
}

static Value *read_matrix(const Product *product, int operand, Coordinate row, Coordinate column) {
    const MatrixShape *shape = product->matrix;
    const Value *tile = product->op->operands[operand];
    const int32_t *strides = tile->placement->strides;
    const bool transposed = strides[1] != 1;
    Type type = type_tile(shape->operands, 2,
                          operand == DOT_A ? (int32_t[]){shape->m, shape->k} : (int32_t[]){shape->k, shape->n});
    type.matrix = operand == DOT_A ? MATRIX_A : MATRIX_B;
    const At at = at_with(product, row, column);
    return ir_value(product->lanes->builder, OP_MATRIX_READ, type,
                    OPERANDS(shared_address(product->lanes, tile, &at, MIN(shape->n, shape->k))),
                    ATTRIBUTES((int64_t)strides[transposed] * element_bytes(shape->operands), transposed));
}

static void step_matrices(const Product *product, Value *k) {
    Builder *builder = product->lanes->builder;
    const Coordinate depth = {.index = k, .width = 1};
    Value **a = NEW_ARRAY(builder->context, Value *, product->rows);
    for (int i = 0; i < product->rows; i++)
        a[i] = read_matrix(product, DOT_A, matrix_start(product, 0, product->row_at[i].repeat), depth);
    for (int j = 0; j < product->columns; j++) {
        Value *b = read_matrix(product, DOT_B, depth, matrix_start(product, 1, product->column_at[j].repeat));
        for (int i = 0; i < product->rows; i++) {
            Value **sum = &product->sums[i * product->columns + j];
            *sum = ir_value(builder, OP_MATRIX_MULTIPLY, (*sum)->type, OPERANDS(a[i], b, *sum), NULL);
        }
    }
}

static Value *read_piece(const Product *product, int operand, Coordinate row, Coordinate column) {
    const At at = at_with(product, row, column);
    Value *piece = lanes_read(product->lanes, product->op->operands[operand], &at);
    return ir_cast(product->lanes->builder, piece, product->op->results[0]->type.element);
}

static void step_vectors(const Product *product, Value *k) {
    Lanes *lanes = product->lanes;
    Builder *builder = lanes->builder;
    Value **b = NEW_ARRAY(builder->context, Value *, product->columns);
    for (int within = 0; within < product->step; within++) {
        const Coordinate depth = {.index = ir_binary_with(builder, OP_ADD, k, within), .width = 1};
        for (int j = 0; j < product->columns; j++)
            b[j] = read_piece(product, DOT_B, depth, product->column_at[j]);
        for (int i = 0; i < product->rows; i++) {
            Value *piece =
                read_piece(product, DOT_A, product->row_at[i], (Coordinate){.index = k, .width = product->step});
            Value *a = lanes_extract(lanes, piece, ir_i32(builder, within));
            for (int j = 0; j < product->columns; j++) {
                Value **sum = &product->sums[i * product->columns + j];
                *sum = ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, b[j], a), *sum);
            }
        }
    }
}

static void find_coordinates(const Product *product, Coordinate *coordinates, int axis, Value *block, int count) {
    Builder *builder = product->lanes->builder;
    for (int i = 0; i < count; i++)
        coordinates[i] =
            coordinate_in(product->lanes, &product->layout->axes[axis], product->op->results[0]->type.shape[axis],
                          ir_binary_with(builder, OP_ADD, ir_binary_with(builder, OP_MUL, block, count), i));
}

static void multiply_block(const Product *product) {
    Lanes *lanes = product->lanes;
    const int count = product->rows * product->columns;
    for (int i = 0; i < count; i++) {
        const At at = at_with(product, product->row_at[i / product->columns], product->column_at[i % product->columns]);
        product->sums[i] = lanes_read(lanes, product->op->operands[DOT_C], &at);
    }
    const int64_t steps = dot_sizes(product->op).k / product->step;
    Loop along_k = {lanes, steps,         !product->matrix || steps > UNROLLED_MATRIX_STEPS,
                    count, product->sums, .late = false};
    while (loop_next(&along_k))
        (product->matrix ? step_matrices
                         : step_vectors)(product, ir_binary_with(lanes->builder, OP_MUL, along_k.index, product->step));
    for (int i = 0; i < count; i++) {
        const At at = at_with(product, product->row_at[i / product->columns], product->column_at[i % product->columns]);
        lanes_write(lanes, product->op->results[0], &at, product->sums[i]);
    }
}

/* All of a thread's chunks if they fit its registers, and otherwise as many rows of one column as do. */
static void size_block(Product *product) {
    const Lanes *lanes = product->lanes;
    const Target *target = lanes->job->target;
    const int64_t k = dot_sizes(product->op).k;
    product->rows = product->layout->axes[product->m_axis].repeats;
    product->columns = product->layout->axes[product->n_axis].repeats;
    if (product->matrix)
        product->step = product->matrix->k;
    else
        product->step = target->vector_arithmetic ? 1 : (int)MIN(MULTIPLY_STEP, k & -k);
    if (!lanes_rolled(lanes, product->layout))
        return;
    const int chunk_bytes = layout_vector(product->layout) * element_bytes(product->op->results[0]->type.element);
    const int fitting = thread_registers(target, lanes->mapped) * 3 / MAX(chunk_bytes, target->vector_bytes);
    int rows = MAX(MIN(product->rows, fitting), 1);
    while (product->rows % rows)
        rows--;
    product->rows = rows;
    product->columns = 1;
}

void lower_dot(Lanes *lanes, const Op *dot) {
    Context *context = lanes->builder->context;
    const Value *result = dot->results[0];
    const Layout *layout = result->layout;
    const int rank = result->type.rank;
    Product product = {lanes, dot, dot_matrix(lanes->job, dot), layout, rank - 2, rank - 1, .at.rank = rank};
    size_block(&product);
    product.row_at = NEW_ARRAY(context, Coordinate, product.rows);
    product.column_at = NEW_ARRAY(context, Coordinate, product.columns);
    product.sums = NEW_ARRAY(context, Value *, product.rows * product.columns);
    lanes_reserve(lanes, result);

    for (Loop batch = rank == 3 ? loop_over_repeats(lanes, layout, 0) : (Loop){lanes, .count = 1}; loop_next(&batch);) {
        if (rank == 3)
            product.at.axes[0] = coordinate_in(lanes, &layout->axes[0], result->type.shape[0], batch.index);
        for (Loop across = {lanes, layout->axes[rank - 1].repeats / product.columns, .rolled = true};
             loop_next(&across);) {
            find_coordinates(&product, product.column_at, rank - 1, across.index, product.columns);
            for (Loop down = {lanes, layout->axes[rank - 2].repeats / product.rows, .rolled = true};
                 loop_next(&down);) {
                find_coordinates(&product, product.row_at, rank - 2, down.index, product.rows);
                multiply_block(&product);
            }
        }
    }
}

static void meet_subgroup(Lanes *lanes, const Placement *strips) {
    Op *barrier = ir_op(lanes->builder, OP_BARRIER, 0, NULL);
    barrier->attributes[BARRIER_SUBGROUP] = 1;
    barrier->attributes[BARRIER_GLOBAL] = strips->in_scratch;
}

/* Where a chunk is in its subgroup's strip. Padding is written to the lane's own place, and read from the place of the
 * chunk that it copies. */
static Value *place_in_strip(Lanes *lanes, const Value *tile, Value *strip, const At *at, bool reading) {
    Builder *builder = lanes->builder;
    Value *index = ir_i32(builder, 0);
    for (int axis = 0; axis < 2; axis++) {
        AxisLayout within = tile->layout->axes[axis];
        within.warps = within.repeats = 1;
        const int extent = within.vector * within.lanes;
        Value *coordinate = reading && at->axes[axis].valid
                                ? ir_binary_with(builder, OP_AND, at->axes[axis].index, extent - 1)
                                : coordinate_in(lanes, &within, extent, ir_i32(builder, 0)).index;
        index = ir_binary(builder, OP_ADD, index,
                          ir_binary_with(builder, OP_MUL, coordinate, tile->placement->strides[axis]));
    }
    return ir_offset(builder, strip, index, element_bytes(tile->type.element));
}

static Value *through_strip(Lanes *lanes, const Value *tile, const At *at, Value *chunk) {
    Builder *builder = lanes->builder;
    const Placement *strips = tile->placement;
    const int64_t pitch = (int64_t)strips->strides[0] * element_bytes(tile->type.element);
    Value *subgroup =
        ir_binary_with(builder, OP_SHR, lanes_thread(lanes), trailing_zeros((uint64_t)lanes->mapped->subgroup_size));
    Value *strip = ir_offset(builder, placement_memory(lanes, strips), subgroup, pitch * tile->layout->axes[0].lanes);
    const bool to_matrix = tile->home == HOME_MATRICES;
    Value *place = place_in_strip(lanes, tile, strip, at, !to_matrix);
    if (to_matrix)
        shared_write(lanes, place, chunk);
    else
        ir_op(builder, OP_MATRIX_WRITE, OPERANDS(strip, chunk))->attributes[0] = pitch;
    meet_subgroup(lanes, strips);
    chunk = to_matrix ? ir_value(builder, OP_MATRIX_READ, lanes_chunk_type(tile), OPERANDS(strip), ATTRIBUTES(pitch))
                      : shared_read(lanes, place, lanes_chunk_type(tile));
    meet_subgroup(lanes, strips);
    return chunk;
}

void lower_matrix_move(Lanes *lanes, const Op *move) {
    const Value *tile = move->results[0];
    Value *splat = ir_splat_of(move->operands[0]);
    lanes_reserve(lanes, tile);
    Walk walk = walk_over(lanes, tile->layout, tile->type, -1);
    while (walk_next(&walk)) {
        Value *chunk = splat ? ir_splat(lanes->builder, rewrite_get(&lanes->scalars, splat), lanes_chunk_type(tile))
                             : through_strip(lanes, tile, &walk.at, lanes_read(lanes, move->operands[0], &walk.at));
        lanes_write(lanes, tile, &walk.at, chunk);
    }
}
