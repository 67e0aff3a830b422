/* Dots whose sums are fragments in plain registers, on a subgroup's matrix unit or on a crew's. Operands in shared
 * memory are swizzled. A crew's dot only starts here, and `finish` waits for it. */
#include "passes/common/dots.h"
#include "passes/lanes/lanes.h"

enum { ROWS, COLUMNS };
enum { WORDS = 4, MATRIX_ROWS = 8 };

/* An operand as a stored tile of its own shape. */
typedef struct {
    Value tile;
    Placement placement;
    Value *storage;
} Operand;

static void find_operand(const Lanes *lanes, const Op *dot, int side, Operand *operand) {
    const Value *stored = stored_operand(dot, side);
    const bool turned = stored != dot->operands[side];
    *operand = (Operand){{.type = dot->operands[side]->type, .placement = &operand->placement},
                         *stored->placement,
                         lanes->storage[stored->id]};
    for (int axis = 0; axis < 2; axis++)
        operand->placement.strides[axis] = stored->placement->strides[axis ^ turned];
}

static Value *chunk_number(Builder *builder, const Value *tile, Value *row_block, int half, Value *column) {
    Value *row = ir_binary_with(builder, OP_ADD, ir_binary_with(builder, OP_MUL, row_block, 2), half);
    return ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, row, tile->layout->axes[COLUMNS].repeats),
                     column);
}

/* The two halves of a block of 16 rows at one column, and with `columns` 2 then those at the next. */
static void get_chunks(Lanes *lanes, const Value *tile, Value *row_block, Value *column, int columns, Value **chunks) {
    Builder *builder = lanes->builder;
    for (int i = 0; i < 2 * columns; i++)
        chunks[i] =
            array_get(lanes, lanes->storage[tile->id],
                      chunk_number(builder, tile, row_block, i % 2, ir_binary_with(builder, OP_ADD, column, i / 2)));
}

Value *lanes_words(Lanes *lanes, int count, Value **chunks) {
    for (int i = 0; i < count; i++)
        chunks[i] = ir_value(lanes->builder, OP_BITCAST, type_scalar(ELEMENT_U32), 1, &chunks[i], NULL);
    return lanes_join(lanes, count, chunks);
}

/* Four 8-row matrices of an operand, at one step of K. Each lane names a row of one of them: `repeat` says which rows
 * or columns of the result it is for, and `half` which half of the step. */
static Value *read_matrices(Lanes *lanes, const Op *dot, int side, Value *repeat, Value *step, Value *half) {
    Builder *builder = lanes->builder;
    Operand operand;
    find_operand(lanes, dot, side, &operand);
    const Value *tile = &operand.tile;
    const int k = dot_matrix(lanes->job, dot)->k;
    Value *index[2];
    index[side] = warp_start(lanes, &dot->results[0]->layout->axes[side], repeat);
    index[1 - side] = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, step, k),
                                ir_binary_with(builder, OP_MUL, half, k / 2));
    const int slow = tile->placement->strides[0] == 1;
    index[slow] = ir_binary(builder, OP_ADD, index[slow], lanes_digit(lanes, 1, MATRIX_ROWS));
    const At at = at_plain(index[0], index[1], 1);
    return ir_value(builder, OP_FRAGMENT_READ, type_vector(ELEMENT_U32, WORDS),
                    OPERANDS(address_in(lanes, operand.storage, tile, &at)), ATTRIBUTES(slow != side));
}

static Value *read_a(Lanes *lanes, const Op *dot, Value *row_block, Value *step) {
    Builder *builder = lanes->builder;
    if (dot->operands[DOT_A]->home == HOME_REGISTERS) {
        Value *chunks[WORDS];
        get_chunks(lanes, dot->operands[DOT_A], row_block, ir_binary_with(builder, OP_MUL, step, 2), 2, chunks);
        return lanes_words(lanes, WORDS, chunks);
    }
    Value *repeat =
        ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, row_block, 2), lanes_digit(lanes, MATRIX_ROWS, 2));
    return read_matrices(lanes, dot, DOT_A, repeat, step, lanes_digit(lanes, 2 * MATRIX_ROWS, 2));
}

static void multiply_fragments(Lanes *lanes, const Op *dot, Value *a, Value *b, Value *row_block, Value *column) {
    Builder *builder = lanes->builder;
    const Value *result = dot->results[0];
    const Element element = dot_staged_element(lanes->job, dot);
    Value *halves[2];
    get_chunks(lanes, result, row_block, column, 1, halves);
    Value *sums = lanes_join(lanes, 2, halves);
    sums = ir_value(builder, OP_FRAGMENT_MULTIPLY, sums->type, OPERANDS(a, b, sums), ATTRIBUTES(element, element));
    for (int half = 0; half < 2; half++)
        array_set(lanes, lanes->storage[result->id], chunk_number(builder, result, row_block, half, column),
                  lanes_part(lanes, sums, ir_i32(builder, (int64_t)2 * half), 2));
}

static void lower_on_subgroups(Lanes *lanes, const Op *dot) {
    Builder *builder = lanes->builder;
    const AxisLayout *axes = dot->results[0]->layout->axes;
    const int row_blocks = axes[ROWS].repeats / 2;
    const int together = axes[COLUMNS].repeats % 2 ? 1 : 2; /* columns of chunks that one read serves */
    Value *a = lanes_array(lanes, type_vector(ELEMENT_U32, WORDS), row_blocks);
    for (Loop step = {lanes, .count = dot_sizes(dot).k / dot_matrix(lanes->job, dot)->k}; loop_next(&step);) {
        for (Loop row = {lanes, .count = row_blocks}; loop_next(&row);)
            array_set(lanes, a, row.index, read_a(lanes, dot, row.index, step.index));
        for (Loop column = {lanes, .count = axes[COLUMNS].repeats / together}; loop_next(&column);) {
            Value *first = ir_binary_with(builder, OP_MUL, column.index, together);
            Value *repeat = ir_binary(builder, OP_ADD, first, lanes_digit(lanes, 2 * MATRIX_ROWS, together));
            Value *b = read_matrices(lanes, dot, DOT_B, repeat, step.index, lanes_digit(lanes, MATRIX_ROWS, 2));
            for (Loop row = {lanes, .count = row_blocks}; loop_next(&row);)
                for (int i = 0; i < together; i++)
                    multiply_fragments(lanes, dot, array_get(lanes, a, row.index),
                                       lanes_part(lanes, b, ir_i32(builder, (int64_t)2 * i), 2), row.index,
                                       ir_binary_with(builder, OP_ADD, first, i));
        }
    }
}

/* The part of an operand that starts `further` after the crew's first row or column, and at `k`. */
static Value *crew_operand(Lanes *lanes, const Op *dot, int side, int64_t further, int64_t k) {
    Builder *builder = lanes->builder;
    Operand operand;
    find_operand(lanes, dot, side, &operand);
    const Value *tile = &operand.tile;
    const int bytes = element_bytes(tile->type.element);
    const int swizzle = tile->placement->swizzle;
    const bool transposed = tile->placement->strides[side] == 1;
    const int64_t slab = slab_bytes(tile);
    const int64_t stride = transposed ? slab * bytes / swizzle : swizzle;
    const int64_t along_k = transposed ? k * swizzle : k * bytes / swizzle * slab + k * bytes % swizzle;
    Value *first = warp_start(lanes, &dot->results[0]->layout->axes[side], ir_i32(builder, 0));
    if (side == DOT_A)
        first = ir_binary_with(builder, OP_AND, first, -dot_matrix(lanes->job, dot)->m);
    return ir_value(builder, OP_CREW_OPERAND, type_scalar(ELEMENT_U64),
                    OPERANDS(ir_offset(builder, operand.storage, first, stride)),
                    ATTRIBUTES(tile->type.element, swizzle, transposed, slab, further * stride + along_k));
}

/* Whether threads, and not the copy engine, have written it. */
static bool is_written_by_threads(const Value *tile) {
    const Op *receive = ir_made_by(tile, OP_RECEIVE);
    return tile->home == HOME_SHARED && !(receive && receive->attributes[0] >> (tile->index) & 1);
}

static void start_on_crews(Lanes *lanes, const Op *dot, bool from_zero) {
    Builder *builder = lanes->builder;
    const Value *a = dot->operands[DOT_A];
    const AxisLayout *axes = dot->results[0]->layout->axes;
    Value *sums = lanes->storage[dot->results[0]->id];
    const int k = dot_matrix(lanes->job, dot)->k;
    const int64_t pitch = axes[COLUMNS].repeats;
    const int64_t a_pitch = a->home == HOME_REGISTERS ? a->layout->axes[COLUMNS].repeats : 0;
    if (is_written_by_threads(stored_operand(dot, DOT_A)) || is_written_by_threads(stored_operand(dot, DOT_B)))
        ir_op(builder, OP_PUBLISH, 0, NULL);
    Op *fence = ir_op(builder, OP_CREW_FENCE, !from_zero, &sums);
    if (a_pitch)
        ir_add_operand(builder->context, fence, lanes->storage[a->id]);
    for (int64_t step = 0; step < dot_sizes(dot).k / k; step++) {
        for (int64_t row = 0; row < axes[ROWS].repeats; row += 2) {
            Value *left = a_pitch ? lanes->storage[a->id]
                                  : crew_operand(lanes, dot, DOT_A, row * MATRIX_ROWS * axes[ROWS].warps, step * k);
            Value *right = crew_operand(lanes, dot, DOT_B, 0, step * k);
            Op *product =
                ir_op(builder, OP_CREW_MULTIPLY, OPERANDS(sums, left, right, ir_bool(builder, step || !from_zero)));
            product->attributes[PRODUCT_N] = pitch * MATRIX_ROWS;
            product->attributes[PRODUCT_FIRST] = row * pitch;
            product->attributes[PRODUCT_PITCH] = pitch;
            product->attributes[PRODUCT_A_FIRST] = a_pitch ? row * a_pitch + 2 * step : 0;
            product->attributes[PRODUCT_A_PITCH] = a_pitch;
        }
    }
    ir_op(builder, OP_CREW_COMMIT, 0, NULL);
}

void lower_open_dot(Lanes *lanes, const Op *dot) {
    if (unit_is_arranged(dot_matrix(lanes->job, dot)->unit)) {
        lower_arranged_dot(lanes, dot);
        return;
    }
    const Value *result = dot->results[0];
    Value *sums = dot->operands[DOT_C];
    const bool on_crews = dot_is_on_crews(lanes->job, dot);
    Scalar bits;
    const bool from_zero = on_crews && ir_constant_of(sums, &bits) && !bits;
    if (dot->attributes[DOT_IN_PLACE]) {
        lanes->storage[result->id] = lanes->storage[sums->id];
    } else {
        lanes_reserve(lanes, result);
        if (!from_zero)
            lanes_fill(lanes, result, sums);
    }
    if (on_crews)
        start_on_crews(lanes, dot, from_zero);
    else
        lower_on_subgroups(lanes, dot);
}

void lower_finish(Lanes *lanes, const Op *finish) {
    Op *wait = ir_op(lanes->builder, OP_CREW_WAIT, 0, NULL);
    wait->attributes[0] = finish->attributes[0];
    for (int i = 0; i < finish->operand_count; i++)
        if (finish->operands[i]->home == HOME_REGISTERS)
            ir_add_operand(lanes->builder->context, wait, lanes->storage[finish->operands[i]->id]);
}
