/* Dots, from operands in shared memory.
 *
 * A thread takes a block of its result's chunks into registers and runs along K. At each step it reads a piece of A for
 * each row of the block and a piece of B for each column, and adds every pair's product. The pieces are matrices for a
 * matrix unit; otherwise a few elements of a row of A, and the vectors of B that they multiply. */
#include "passes/common/dots.h"
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"

enum { UNROLLED_MATRIX_STEPS = 8, MULTIPLY_STEP = 4 };

typedef struct {
    Lanes *lanes;
    const Op *op;
    const MatrixShape *matrix;
    const Layout *layout;
    int axes[2];      /* of M and of N */
    int counts[2];    /* a block's chunks along them */
    Value *blocks[2]; /* the block in hand */
    int step;         /* of K */
    At at;            /* has the batch's coordinate */
    Value *sums;      /* an array, row-major */
} Product;

enum { ROWS, COLUMNS };

static Loop across_block(const Product *product, int side) {
    return (Loop){product->lanes, product->counts[side], .rolled = false};
}

static At at_with(const Product *product, Coordinate row, Coordinate column) {
    At at = product->at;
    at.axes[product->axes[ROWS]] = row;
    at.axes[product->axes[COLUMNS]] = column;
    return at;
}

/* Where one of the block's rows or columns of chunks is; with `of_matrix`, where its matrices start, on which all lanes
 * of a subgroup agree. */
static Coordinate find_chunk(const Product *product, int side, Value *within, bool of_matrix) {
    Builder *builder = product->lanes->builder;
    AxisLayout along = product->layout->axes[product->axes[side]];
    int extent = product->op->results[0]->type.shape[product->axes[side]];
    if (of_matrix) {
        along.vector *= along.lanes;
        along.lanes = 1;
        extent = (int)round_up(extent, along.vector);
    }
    Value *first = ir_binary_with(builder, OP_MUL, product->blocks[side], product->counts[side]);
    return coordinate_in(product->lanes, &along, extent, ir_binary(builder, OP_ADD, first, within));
}

static Value *sum_number(const Product *product, Value *row, Value *column) {
    Builder *builder = product->lanes->builder;
    return ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, row, product->counts[COLUMNS]), column);
}

static Type piece_type(const Product *product, int operand) {
    const MatrixShape *shape = product->matrix;
    if (!shape)
        return type_vector(product->op->results[0]->type.element,
                           operand == DOT_A ? product->step : layout_vector(product->layout));
    Type type = type_tile(shape->operands, 2,
                          operand == DOT_A ? (int32_t[]){shape->m, shape->k} : (int32_t[]){shape->k, shape->n});
    type.matrix = operand == DOT_A ? MATRIX_A : MATRIX_B;
    return type;
}

/* An operand's piece at `k`, for one of the block's rows or columns. */
static Value *read_piece(const Product *product, int operand, Value *within, Value *k) {
    Lanes *lanes = product->lanes;
    const MatrixShape *shape = product->matrix;
    Value *tile = product->op->operands[operand];
    const Type type = piece_type(product, operand);
    const Coordinate chunk = find_chunk(product, operand == DOT_A ? ROWS : COLUMNS, within, shape != NULL);
    const At at = operand == DOT_A ? at_with(product, chunk, (Coordinate){.index = k, .width = product->step})
                                   : at_with(product, (Coordinate){.index = k, .width = 1}, chunk);
    if (!shape)
        return ir_cast(lanes->builder, lanes_read(lanes, tile, &at), type.element);
    const int32_t *strides = tile->placement->strides;
    const bool transposed = strides[1] != 1;
    return ir_value(lanes->builder, OP_MATRIX_READ, type, OPERANDS(shared_address(lanes, tile, &at)),
                    ATTRIBUTES((int64_t)strides[transposed] * element_bytes(type.element), transposed));
}

static Value *multiply_add(const Product *product, Value *a, Value *const *b, Value *sum) {
    Builder *builder = product->lanes->builder;
    if (product->matrix)
        return ir_value(builder, OP_MATRIX_MULTIPLY, sum->type, OPERANDS(a, b[0], sum), NULL);
    for (int i = 0; i < product->step; i++)
        sum = ir_binary(builder, OP_ADD,
                        ir_binary(builder, OP_MUL, b[i], lanes_extract(product->lanes, a, ir_i32(builder, i))), sum);
    return sum;
}

static void take_step(const Product *product, Value *k) {
    Lanes *lanes = product->lanes;
    Value *a = lanes_array(lanes, piece_type(product, DOT_A), product->counts[ROWS]);
    for (Loop row = across_block(product, ROWS); loop_next(&row);)
        array_set(lanes, a, row.index, read_piece(product, DOT_A, row.index, k));
    for (Loop column = across_block(product, COLUMNS); loop_next(&column);) {
        Value *b[MULTIPLY_STEP] = {0};
        for (int i = 0; i < (product->matrix ? 1 : product->step); i++)
            b[i] = read_piece(product, DOT_B, column.index, ir_binary_with(lanes->builder, OP_ADD, k, i));
        for (Loop row = across_block(product, ROWS); loop_next(&row);) {
            Value *number = sum_number(product, row.index, column.index);
            Value *sum =
                multiply_add(product, array_get(lanes, a, row.index), b, array_get(lanes, product->sums, number));
            array_set(lanes, product->sums, number, sum);
        }
    }
}

/* Fills the block's sums from C, or empties them into the result. */
static void exchange_sums(const Product *product, bool filling) {
    Lanes *lanes = product->lanes;
    for (Loop row = across_block(product, ROWS); loop_next(&row);) {
        for (Loop column = across_block(product, COLUMNS); loop_next(&column);) {
            const At at = at_with(product, find_chunk(product, ROWS, row.index, false),
                                  find_chunk(product, COLUMNS, column.index, false));
            Value *number = sum_number(product, row.index, column.index);
            if (filling)
                array_set(lanes, product->sums, number, lanes_read(lanes, product->op->operands[DOT_C], &at));
            else
                lanes_write(lanes, product->op->results[0], &at, array_get(lanes, product->sums, number));
        }
    }
}

static void multiply_block(const Product *product) {
    const int64_t steps = dot_sizes(product->op).k / product->step;
    exchange_sums(product, true);
    for (Loop k = {product->lanes, steps, .rolled = !product->matrix || steps > UNROLLED_MATRIX_STEPS}; loop_next(&k);)
        take_step(product, ir_binary_with(product->lanes->builder, OP_MUL, k.index, product->step));
    if (product->sums != product->lanes->storage[product->op->results[0]->id])
        exchange_sums(product, false);
}

/* All of a thread's chunks if they fit its registers, and otherwise as many rows of one column as do. */
static void size_block(Product *product) {
    const Lanes *lanes = product->lanes;
    const Target *target = lanes->job->target;
    const int64_t k = dot_sizes(product->op).k;
    product->counts[ROWS] = product->layout->axes[product->axes[ROWS]].repeats;
    product->counts[COLUMNS] = product->layout->axes[product->axes[COLUMNS]].repeats;
    if (product->matrix)
        product->step = product->matrix->k;
    else
        product->step = (int)MIN(MULTIPLY_STEP, k & -k);
    if (!lanes_rolled(lanes, product->layout))
        return;
    const int chunk_bytes = layout_vector(product->layout) * element_bytes(product->op->results[0]->type.element);
    const int fitting = thread_registers(target, lanes->mapped) * 3 / MAX(chunk_bytes, target->vector_bytes);
    int rows = MAX(MIN(product->counts[ROWS], fitting), 1);
    while (product->counts[ROWS] % rows)
        rows--;
    product->counts[ROWS] = rows;
    product->counts[COLUMNS] = 1;
}

static Loop across_blocks(const Product *product, int side) {
    return (Loop){product->lanes, product->layout->axes[product->axes[side]].repeats / product->counts[side],
                  .rolled = true};
}

void lower_dot(Lanes *lanes, const Op *dot) {
    const Value *result = dot->results[0];
    const Layout *layout = result->layout;
    const int rank = result->type.rank;
    Product product = {lanes, dot, dot_matrix(lanes->job, dot), layout, {rank - 2, rank - 1}, .at.rank = rank};
    size_block(&product);
    lanes_reserve(lanes, result);
    const int64_t block_chunks = (int64_t)product.counts[ROWS] * product.counts[COLUMNS];
    const bool in_place = result->home != HOME_SHARED && block_chunks == layout_chunks(layout);
    product.sums = in_place ? lanes->storage[result->id] : lanes_array(lanes, lanes_chunk_type(result), block_chunks);
    for (Loop batch = rank == 3 ? loop_over_repeats(lanes, layout, 0) : (Loop){lanes, .count = 1}; loop_next(&batch);) {
        if (rank == 3)
            product.at.axes[0] = coordinate_in(lanes, &layout->axes[0], result->type.shape[0], batch.index);
        for (Loop across = across_blocks(&product, COLUMNS); loop_next(&across);) {
            for (Loop down = across_blocks(&product, ROWS); loop_next(&down);) {
                product.blocks[ROWS] = down.index;
                product.blocks[COLUMNS] = across.index;
                multiply_block(&product);
            }
        }
    }
}

/* Where a chunk is in its subgroup's strip. Padding is written to the lane's own place, and read from the place of the
 * chunk that it copies. */
static Value *place_in_strip(Lanes *lanes, const Value *tile, Value *strip, const At *at, bool reading) {
    Builder *builder = lanes->builder;
    At place = {.rank = 2};
    for (int axis = 0; axis < 2; axis++) {
        AxisLayout within = tile->layout->axes[axis];
        within.warps = within.repeats = 1;
        const int extent = within.vector * within.lanes;
        place.axes[axis] = coordinate_in(lanes, &within, extent, ir_i32(builder, 0));
        if (reading && at->axes[axis].valid)
            place.axes[axis].index = ir_binary_with(builder, OP_AND, at->axes[axis].index, extent - 1);
    }
    return address_in(lanes, strip, tile, &place);
}

static Value *through_strip(Lanes *lanes, const Value *tile, const At *at, Value *chunk) {
    Builder *builder = lanes->builder;
    const Placement *strips = tile->placement;
    const int64_t pitch = (int64_t)strips->strides[0] * element_bytes(tile->type.element);

    Value *strip =
        ir_offset(builder, placement_memory(lanes, strips), lanes->subgroup, pitch * tile->layout->axes[0].lanes);
    const bool to_matrix = tile->home == HOME_MATRICES;
    Value *place = place_in_strip(lanes, tile, strip, at, !to_matrix);
    if (to_matrix)
        shared_write(lanes, place, chunk);
    else
        ir_op(builder, OP_MATRIX_WRITE, OPERANDS(strip, chunk))->attributes[0] = pitch;
    meet_subgroup(lanes, strips->in_scratch);
    chunk = to_matrix ? ir_value(builder, OP_MATRIX_READ, lanes_chunk_type(tile), OPERANDS(strip), ATTRIBUTES(pitch))
                      : shared_read(lanes, place, lanes_chunk_type(tile));
    meet_subgroup(lanes, strips->in_scratch);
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
