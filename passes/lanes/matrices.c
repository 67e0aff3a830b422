/* Dots on matrices whose arrangement is known. The sums are a tile in plain registers like any other, and become
 * matrices only for the length of the dot, which costs the device nothing. An operand comes from shared memory, from
 * registers, or as patches from device memory.
 *
 * A subgroup takes all its matrices of A for a stretch of K, and then B's, a few columns at a time. */
#include "passes/common/dots.h"
#include "passes/lanes/lanes.h"

enum { ROWS, COLUMNS };
enum { LANE_ELEMENTS = 8, PATCH_ROW_MATRICES = 4, PATCH_STEPS = 2, PATCH_COLUMN_MATRICES = 2 };

typedef struct {
    Lanes *lanes;
    const Op *dot;
    const MatrixShape *shape;
    int repeats[2]; /* of the result's layout that one matrix covers, by axis */
    int counts[2];  /* the subgroup's matrices, likewise */
    int steps;      /* in a stretch */
} Product;

typedef struct {
    const Op *dot;
    int count;
} Uses;

static Type matrix_type(const MatrixShape *shape, int operand) {
    static const MatrixRole roles[] = {[DOT_A] = MATRIX_A, [DOT_B] = MATRIX_B, [DOT_C] = MATRIX_ACCUMULATOR};
    Type type = type_tile(operand == DOT_C ? shape->accumulator : shape->operands, 2,
                          (int32_t[]){operand == DOT_B ? shape->k : shape->m, operand == DOT_A ? shape->k : shape->n});
    type.matrix = roles[operand];
    return type;
}

static Value *scaled_sum(Builder *builder, Value *major, int64_t scale, Value *minor) {
    return ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, major, scale), minor);
}

/* Where a lane keeps the `index`th of its chunks of one matrix of a tile. They go row by row. */
static Value *chunk_number(const Product *product, const Value *tile, Value *row, Value *column, int index) {
    Builder *builder = product->lanes->builder;
    const int *repeats = product->repeats;
    return scaled_sum(builder, scaled_sum(builder, row, repeats[ROWS], ir_i32(builder, index / repeats[COLUMNS])),
                      tile->layout->axes[COLUMNS].repeats,
                      scaled_sum(builder, column, repeats[COLUMNS], ir_i32(builder, index % repeats[COLUMNS])));
}

static Value *close_matrix(const Product *product, const Value *tile, int operand, Value *row, Value *column) {
    Lanes *lanes = product->lanes;
    const int width = layout_vector(tile->layout);
    Value *elements[LANE_ELEMENTS];
    for (int first = 0; first < LANE_ELEMENTS; first += width) {
        Value *chunk =
            array_get(lanes, lanes->storage[tile->id], chunk_number(product, tile, row, column, first / width));
        for (int i = 0; i < width; i++)
            elements[first + i] = lanes_extract(lanes, chunk, ir_i32(lanes->builder, i));
    }
    return ir_value(lanes->builder, OP_MATRIX_OF, matrix_type(product->shape, operand), LANE_ELEMENTS, elements, NULL);
}

static void open_matrix(const Product *product, Value *matrix, Value *row, Value *column) {
    Lanes *lanes = product->lanes;
    const Value *tile = product->dot->results[0];
    const int width = layout_vector(tile->layout);
    Value *elements[LANE_ELEMENTS];
    for (int i = 0; i < LANE_ELEMENTS; i++)
        elements[i] =
            ir_value(lanes->builder, OP_MATRIX_ELEMENT, type_scalar(tile->type.element), 1, &matrix, ATTRIBUTES(i));
    for (int first = 0; first < LANE_ELEMENTS; first += width)
        array_set(lanes, lanes->storage[tile->id], chunk_number(product, tile, row, column, first / width),
                  lanes_join(lanes, width, elements + first));
}

/* Where an operand's matrix starts: the one for the subgroup's `number`th row or column of matrices, at a step of K. */
static At start_of(const Product *product, int side, Value *number, Value *step) {
    Builder *builder = product->lanes->builder;
    Value *index[2];
    index[side] = warp_start(product->lanes, &product->dot->results[0]->layout->axes[side],
                             ir_binary_with(builder, OP_MUL, number, product->repeats[side]));
    index[1 - side] = ir_binary_with(builder, OP_MUL, step, product->shape->k);
    return at_plain(index[0], index[1], 1);
}

static int64_t step_count(const Product *product) {
    return dot_sizes(product->dot).k / product->shape->k;
}

static Value *read_matrix(const Product *product, int side, Value *number, Value *step) {
    const Value *tile = product->dot->operands[side];
    Value *closed = map_find(&product->lanes->closed_tiles, &tile->id, sizeof tile->id);
    if (closed)
        return array_get(product->lanes, closed,
                         scaled_sum(product->lanes->builder, number, step_count(product), step));
    if (tile->home == HOME_REGISTERS)
        return close_matrix(product, tile, side, number, step);
    const int32_t *strides = tile->placement->strides;
    const int64_t bytes = element_bytes(tile->type.element);
    const bool transposed = !tile->placement->in_slabs && strides[1] != 1;
    const bool packed = tile->placement->in_slabs && strides[1] != 1;
    const At at = start_of(product, side, number, step);
    return ir_value(product->lanes->builder, OP_MATRIX_READ, matrix_type(product->shape, side),
                    OPERANDS(shared_address(product->lanes, tile, &at)),
                    ATTRIBUTES(strides[transposed] * bytes * (packed ? strides[1] : 1), transposed, packed));
}

/* A stretch's matrices of an operand, for `count` rows or columns of them from `first`: by number, then by step. */
static void fetch(const Product *product, int side, Value *first, int count, Value *stretch, Value **matrices) {
    Builder *builder = product->lanes->builder;
    const Value *tile = product->dot->operands[side];
    const int steps = product->steps;
    Value *step = ir_binary_with(builder, OP_MUL, stretch, steps);
    if (tile->home == HOME_COMPUTED) {
        const At at = start_of(product, side, first, step);
        read_patches(product->lanes, tile, matrix_type(product->shape, side), &at, count, steps, matrices);
        return;
    }
    for (int i = 0; i < count * steps; i++)
        matrices[i] = read_matrix(product, side, ir_binary_with(builder, OP_ADD, first, i / steps),
                                  ir_binary_with(builder, OP_ADD, step, i % steps));
}

/* How many rows or columns of matrices are fetched at once. */
static int together(const Product *product, int side) {
    const int count = product->counts[side];
    if (product->dot->operands[side]->home != HOME_COMPUTED)
        return 1;
    return MIN(count & -count, side == DOT_A ? PATCH_ROW_MATRICES : PATCH_COLUMN_MATRICES);
}

static void multiply_stretch(const Product *product, Value *sums, Value *stretch) {
    Lanes *lanes = product->lanes;
    Builder *builder = lanes->builder;
    const int steps = product->steps, rows = together(product, DOT_A), columns = together(product, DOT_B);
    Value *a = lanes_array(lanes, matrix_type(product->shape, DOT_A), (int64_t)product->counts[ROWS] * steps);
    Value *fetched[PATCH_ROW_MATRICES * PATCH_STEPS];
    for (Loop group = {lanes, .count = product->counts[ROWS] / rows}; loop_next(&group);) {
        Value *first = ir_binary_with(builder, OP_MUL, group.index, rows);
        fetch(product, DOT_A, first, rows, stretch, fetched);
        for (int i = 0; i < rows * steps; i++)
            array_set(lanes, a, scaled_sum(builder, first, steps, ir_i32(builder, i)), fetched[i]);
    }
    for (Loop group = {lanes, .count = product->counts[COLUMNS] / columns}; loop_next(&group);) {
        Value *first = ir_binary_with(builder, OP_MUL, group.index, columns);
        fetch(product, DOT_B, first, columns, stretch, fetched);
        for (int i = 0; i < columns * steps; i++) {
            const int step = i / columns, column = i % columns;
            for (Loop row = {lanes, .count = product->counts[ROWS]}; loop_next(&row);) {
                Value *number = scaled_sum(builder, row.index, product->counts[COLUMNS],
                                           ir_binary_with(builder, OP_ADD, first, column));
                Value *left = array_get(lanes, a, scaled_sum(builder, row.index, steps, ir_i32(builder, step)));
                Value *sum = array_get(lanes, sums, number);
                array_set(lanes, sums, number,
                          ir_value(builder, OP_MATRIX_MULTIPLY, sum->type,
                                   OPERANDS(left, fetched[column * steps + step], sum), NULL));
            }
        }
    }
}

static void exchange_sums(const Product *product, Value *sums, bool closing) {
    Lanes *lanes = product->lanes;
    for (Loop row = {lanes, .count = product->counts[ROWS]}; loop_next(&row);) {
        for (Loop column = {lanes, .count = product->counts[COLUMNS]}; loop_next(&column);) {
            Value *number = scaled_sum(lanes->builder, row.index, product->counts[COLUMNS], column.index);
            if (closing)
                array_set(lanes, sums, number,
                          close_matrix(product, product->dot->results[0], DOT_C, row.index, column.index));
            else
                open_matrix(product, array_get(lanes, sums, number), row.index, column.index);
        }
    }
}

static void count_uses(Op *op, void *data) {
    Uses *uses = data;
    for (int i = 0; i < op->operand_count; i++)
        uses->count += op->operands[i] == uses->dot->results[0] || op->operands[i] == uses->dot->operands[DOT_C];
}

/* Whether it is such a dot, and its sums go round a loop in which nothing else sees them. */
static bool only_accumulates(const Lanes *lanes, const Op *dot) {
    if (!dot_is_open(lanes->job, dot) || !unit_is_arranged(dot_matrix(lanes->job, dot)->unit))
        return false;
    const Value *old = dot->operands[DOT_C], *sums = dot->results[0];
    if (old->op || old->region != dot->parent || dot->parent->last->operands[old->index - 1] != sums ||
        old->home != HOME_REGISTERS || !layout_equal(old->layout, sums->layout))
        return false;
    Uses uses = {dot, 0};
    ir_walk(dot->parent, count_uses, &uses);
    return uses.count == 2;
}

static Product product_of(Lanes *lanes, const Op *dot) {
    const MatrixShape *shape = dot_matrix(lanes->job, dot);
    const AxisLayout *axes = dot->results[0]->layout->axes;
    Product product = {lanes, dot, shape, .steps = 1};
    for (int side = DOT_A; side <= DOT_B; side++) {
        product.repeats[side] = (side == DOT_A ? shape->m : shape->n) / axes[side].lanes / axes[side].vector;
        product.counts[side] = axes[side].repeats / product.repeats[side];
        if (dot->operands[side]->home == HOME_COMPUTED && dot_sizes(dot).k / shape->k % PATCH_STEPS == 0)
            product.steps = PATCH_STEPS;
    }
    return product;
}

static Value *close_sums(const Product *product) {
    Value *sums = lanes_array(product->lanes, matrix_type(product->shape, DOT_C),
                              (int64_t)product->counts[ROWS] * product->counts[COLUMNS]);
    exchange_sums(product, sums, true);
    return sums;
}

/* An A that waits in registers becomes matrices before its first loop, or its elements would be sorted in every turn.
 */
static void close_held_a(Lanes *lanes, const Op *dot) {
    const Value *a = dot->operands[DOT_A];
    void **closed = map_slot(lanes->builder->context, &lanes->closed_tiles, &a->id, sizeof a->id);
    if (*closed)
        return;
    const Product product = product_of(lanes, dot);
    const int64_t steps = step_count(&product);
    *closed = lanes_array(lanes, matrix_type(product.shape, DOT_A), product.counts[ROWS] * steps);
    for (Loop row = {lanes, .count = product.counts[ROWS]}; loop_next(&row);)
        for (Loop step = {lanes, .count = steps}; loop_next(&step);)
            array_set(lanes, *closed, scaled_sum(lanes->builder, row.index, steps, step.index),
                      close_matrix(&product, a, DOT_A, row.index, step.index));
}

void exchange_carried_sums(Lanes *lanes, const Op *loop, bool closing) {
    IR_EACH_OP (dot, loop->regions[0]) {
        if (dot->opcode == OP_DOT && dot_holds_a(lanes->job, dot) && dot->operands[DOT_A]->region == loop->parent)
            close_held_a(lanes, dot);
        if (!only_accumulates(lanes, dot))
            continue;
        const Product product = product_of(lanes, dot);
        const uint32_t id = dot->results[0]->id;
        void **sums = map_slot(lanes->builder->context, &lanes->closed_tiles, &id, sizeof id);
        lanes->storage[id] = lanes->storage[loop->results[dot->operands[DOT_C]->index - 1]->id];
        if (closing)
            *sums = close_sums(&product);
        else
            exchange_sums(&product, *sums, false);
    }
}

void lower_arranged_dot(Lanes *lanes, const Op *dot) {
    const Product product = product_of(lanes, dot);
    const Value *result = dot->results[0];
    for (int side = DOT_A; side <= DOT_B; side++)
        if (dot->operands[side]->home == HOME_COMPUTED)
            prefetch_patches(lanes, dot, dot->operands[side]);
    Value *carried = map_find(&lanes->closed_tiles, &result->id, sizeof result->id);
    if (!carried) {
        lanes_reserve(lanes, result);
        lanes_fill(lanes, result, dot->operands[DOT_C]);
    }
    Value *sums = carried ? carried : close_sums(&product);
    for (Loop stretch = {lanes, .count = dot_sizes(dot).k / product.shape->k / product.steps}; loop_next(&stretch);)
        multiply_stretch(&product, sums, stretch.index);
    if (!carried)
        exchange_sums(&product, sums, false);
}

bool writes_packed_rows(const Value *tile) {
    const Placement *placement = tile->placement;
    const AxisLayout *axes = tile->layout->axes;
    return tile->home == HOME_SHARED && placement->in_slabs && placement->strides[1] > 1 && axes[ROWS].lanes == 1 &&
           axes[COLUMNS].vector > 1 && 1 << axes[ROWS].adjacent_bits == placement->strides[1];
}

void fill_packed_rows(Lanes *lanes, const Value *tile, Value *source) {
    Builder *builder = lanes->builder;
    const AxisLayout *axes = tile->layout->axes;
    const int rows = tile->placement->strides[1];
    const int width = MIN(axes[COLUMNS].vector, tile->placement->strides[0]);
    Value **elements = NEW_ARRAY(builder->context, Value *, rows * width);
    for (Loop group = {lanes, .count = axes[ROWS].repeats / rows}; loop_next(&group);) {
        Walk walk = walk_over(lanes, tile->layout, tile->type, ROWS);
        while (walk_next(&walk)) {
            for (int first = 0; first < axes[COLUMNS].vector; first += width) {
                for (int row = rows - 1; row >= 0; row--) {
                    walk.at.axes[ROWS] = coordinate_in(lanes, &axes[ROWS], tile->type.shape[ROWS],
                                                       scaled_sum(builder, group.index, rows, ir_i32(builder, row)));
                    Value *chunk = lanes_read(lanes, source, &walk.at);
                    for (int i = 0; i < width; i++)
                        elements[i * rows + row] = lanes_extract(lanes, chunk, ir_i32(builder, first + i));
                }
                const At part = at_part(lanes, &walk.at, ir_i32(builder, first), width);
                Op *owner = ir_if(builder, owns_chunk(lanes, tile->layout, &part));
                shared_write(lanes, shared_address(lanes, tile, &part), lanes_join(lanes, rows * width, elements));
                ir_end(builder, owner, 0, NULL);
            }
        }
    }
}
