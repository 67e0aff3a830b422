/* Moves boxes between device memory and registers as patches (ir/ops.def), or where there are none in runs.
 *
 * A patch's surface must start on a cache line, and be at least a line wide and no wider than its pitch. A box promises
 * none of that. So each access gets a surface of its own, around the line or less of columns that it needs. That is
 * narrower than two lines, and the plan has checked that the pitch is not. */
#include "passes/common/runs.h"
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"
#include "passes/plan/boxes.h"

enum { MOST_ROWS = 32, FEWEST_PREFETCHED_ROWS = 4, DEFAULT_STAGES = 3 };

typedef struct {
    Value *operands[PATCH_ARRAY];
} Surface;

/* The address of the box's first element, which it was usually made from. */
static Value *origin_of(Builder *builder, Box box) {
    const Op *back = ir_made_by(box.start, OP_OFFSET);
    const Op *negation = back ? ir_made_by(back->operands[1], OP_NEG) : NULL;
    if (negation && negation->operands[0] == box.column && back->attributes[0] == box.element_bytes)
        return back->operands[0];
    return ir_offset(builder, box.start, box.column, box.element_bytes);
}

static Value *low_bits(Builder *builder, Value *pointer) {
    return ir_cast(builder, ir_cast(builder, pointer, ELEMENT_I64), ELEMENT_I32);
}

/* Over the box's rows from this one on. A surface has at least one row, so an empty box is read below it. */
static Surface surface_at(Builder *builder, Box box, Value *pointer, Value *width, Value *byte, Value *row) {
    Value *height = ir_binary_with(builder, OP_MAX, box.height, 1);
    return (Surface){{[PATCH_POINTER] = pointer,
                      [PATCH_WIDTH] = width,
                      [PATCH_HEIGHT] = height,
                      [PATCH_PITCH] = ir_cast(builder, box.pitch, ELEMENT_I32),
                      [PATCH_BYTE] = byte,
                      [PATCH_ROW] = ir_binary(builder, OP_ADD, row, ir_binary(builder, OP_SUB, height, box.height))}};
}

/* For `bytes` of the box's rows, from its element at this row and column. */
static Surface surface_around(Lanes *lanes, Box box, Value *row, Value *column, int bytes) {
    Builder *builder = lanes->builder;
    Value *origin = origin_of(builder, box);
    Value *byte = ir_binary_with(builder, OP_MUL, column, box.element_bytes);
    Value *inside =
        ir_binary_with(builder, OP_MUL, ir_binary(builder, OP_SUB, box.width, box.column), box.element_bytes);
    inside = ir_binary_with(builder, OP_MIN,
                            ir_binary_with(builder, OP_MAX, ir_binary(builder, OP_SUB, inside, byte), 0), bytes);
    Value *before = low_bits(builder, origin);
    /* Accesses a whole line wide are whole lines apart. */
    if (bytes < PATCH_LINE_BYTES)
        before = ir_binary(builder, OP_ADD, before, byte);
    before = ir_binary_with(builder, OP_AND, before, PATCH_LINE_BYTES - 1);
    Value *is_wide = ir_binary_with(builder, OP_AND, ir_binary(builder, OP_ADD, before, inside), PATCH_LINE_BYTES);
    before = ir_binary(builder, OP_OR, before, ir_binary_with(builder, OP_XOR, is_wide, PATCH_LINE_BYTES));
    return surface_at(builder, box, ir_offset(builder, origin, ir_binary(builder, OP_SUB, byte, before), 1),
                      ir_binary(builder, OP_ADD, before, inside), before, row);
}

/* A prefetch need not be exact. This is the line in which the box's columns from that one on start, or nothing if
 * they are less than a line wide or do not exist. */
static Surface line_around(Lanes *lanes, Box box, Value *row, Value *column, Value *exists) {
    Builder *builder = lanes->builder;
    Value *zero = ir_i32(builder, 0);
    Value *first = ir_offset(builder, origin_of(builder, box), column, box.element_bytes);
    Value *before = ir_binary_with(builder, OP_AND, low_bits(builder, first), PATCH_LINE_BYTES - 1);
    Value *end = ir_binary_with(builder, OP_ADD, column, PATCH_LINE_BYTES / box.element_bytes);
    Value *is_inside = ir_binary(builder, OP_LE, box.column, ir_binary(builder, OP_SUB, box.width, end));
    Surface surface =
        surface_at(builder, box, ir_offset(builder, first, before, -1), ir_i32(builder, PATCH_LINE_BYTES), zero, row);
    surface.operands[PATCH_ROW] = ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_AND, is_inside, exists),
                                             surface.operands[PATCH_ROW], surface.operands[PATCH_HEIGHT]);
    return surface;
}

static Op *access_patch(Lanes *lanes, Opcode opcode, Surface surface, int64_t row, int64_t byte, Value *array) {
    Builder *builder = lanes->builder;
    surface.operands[PATCH_ROW] = ir_binary_with(builder, OP_ADD, surface.operands[PATCH_ROW], row);
    surface.operands[PATCH_BYTE] = ir_binary_with(builder, OP_ADD, surface.operands[PATCH_BYTE], byte);
    Op *access = ir_op(builder, opcode, PATCH_ARRAY, surface.operands);
    if (array)
        ir_add_operand(builder->context, access, array);
    return access;
}

/* The tile's axis along which its box's rows run. */
static int box_axis(const Value *tile) {
    return box_behind(tile, 1) != NULL;
}

void read_patches(Lanes *lanes, const Value *tile, Type matrix, const At *at, int count, int steps, Value **matrices) {
    const int fast = box_axis(tile), slow = 1 - fast;
    const bool k_is_fast = fast == (matrix.matrix == MATRIX_A);
    const int down = k_is_fast ? count : steps, across = k_is_fast ? steps : count;
    const int matrix_bytes = matrix.shape[fast] * element_bytes(matrix.element);
    const Surface surface = surface_around(lanes, lanes_box(lanes, box_behind(tile, fast)), at->axes[slow].index,
                                           at->axes[fast].index, across * matrix_bytes);
    /* A transposed patch is one matrix. */
    const int patch_down = fast ? MIN(down, MOST_ROWS / matrix.shape[slow]) : 1, patch_across = fast ? across : 1;
    for (int top = 0; top < down; top += patch_down) {
        for (int left = 0; left < across; left += patch_across) {
            Value *patch = lanes_array(lanes, matrix, (int64_t)patch_down * patch_across);
            Op *read = access_patch(lanes, OP_PATCH_READ, surface, (int64_t)top * matrix.shape[slow],
                                    (int64_t)left * matrix_bytes, patch);
            read->attributes[PATCH_ROWS] = (int64_t)patch_down * matrix.shape[slow];
            read->attributes[PATCH_TRANSPOSED] = !fast;
            for (int i = 0; i < patch_down * patch_across; i++) {
                const int row = top + i % patch_down, column = left + i / patch_down;
                matrices[k_is_fast ? row * steps + column : column * steps + row] =
                    array_get(lanes, patch, ir_i32(lanes->builder, i));
            }
        }
    }
}

/* A scalar as a later iteration of the loop computes it, or NULL if that takes more than the index, which is `known`.
 */
static Value *in_iteration(Lanes *lanes, const Region *body, Value *scalar, Value **known) {
    const Op *op = scalar->op;
    if (scalar->region != body)
        return rewrite_get(&lanes->scalars, scalar);
    if (known[scalar->id] || !op)
        return known[scalar->id];
    if (!op->operand_count && ir_ops[op->opcode].effect == EFFECT_PURE)
        return rewrite_get(&lanes->scalars, scalar);
    if (!ir_is_elementwise(op->opcode))
        return NULL;
    Value *operands[3];
    for (int i = 0; i < op->operand_count; i++) {
        operands[i] = in_iteration(lanes, body, op->operands[i], known);
        if (!operands[i])
            return NULL;
    }
    return known[scalar->id] = lanes_elementwise(lanes, op, scalar->type, operands);
}

/* The load's box `ahead` iterations on. It has no start if it is not known. */
static Box later_box(Lanes *lanes, const Op *loop, const Op *load, int ahead) {
    Builder *builder = lanes->builder;
    const Region *body = loop->regions[0];
    Value **known = NEW_ARRAY(builder->context, Value *, lanes->mapped->value_count);
    Value *index = rewrite_get(&lanes->scalars, body->parameters.items[0]);
    known[body->parameters.items[0]->id] = ir_binary_with(builder, OP_ADD, index, ahead);
    Box box = lanes_box(lanes, load);
    box.start = in_iteration(lanes, body, load->operands[ACCESS_START], known);
    box.column = in_iteration(lanes, body, load->operands[ACCESS_COLUMN], known);
    box.height = in_iteration(lanes, body, load->operands[ACCESS_HEIGHT], known);
    return box.column && box.height ? box : (Box){0};
}

void prefetch_patches(Lanes *lanes, const Op *dot, const Value *tile) {
    Builder *builder = lanes->builder;
    const int fast = box_axis(tile);
    const Op *load = box_behind(tile, fast), *loop = dot->parent->owner;
    const int ahead = (lanes->job->knobs.stages ? lanes->job->knobs.stages : DEFAULT_STAGES) - 1;
    if (!ahead || !loop || loop->opcode != OP_FOR || load->parent != dot->parent)
        return;
    const Box box = later_box(lanes, loop, load, ahead);
    if (!box.start)
        return;
    Value *index = rewrite_get(&lanes->scalars, loop->regions[0]->parameters.items[0]);
    Value *exists = ir_binary(builder, OP_LT, index,
                              ir_binary_with(builder, OP_SUB, rewrite_get(&lanes->scalars, loop->operands[0]), ahead));
    const int columns = PATCH_LINE_BYTES / box.element_bytes;
    const int64_t lines = divide_up(tile->type.shape[fast], columns), height = tile->type.shape[1 - fast];
    const int subgroups = lanes->mapped->threads / lanes->mapped->subgroup_size;
    const int64_t rows =
        MIN(MAX(power_of_two_above(divide_up(lines * height, subgroups)), FEWEST_PREFETCHED_ROWS), MOST_ROWS);
    for (Loop each = {lanes, .count = divide_up(lines * divide_up(height, rows), subgroups)}; loop_next(&each);) {
        Value *piece =
            ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, each.index, subgroups), lanes->subgroup);
        piece = ir_cast(builder, piece, ELEMENT_U32);
        Value *row = ir_binary_with(builder, OP_MUL, ir_binary_with(builder, OP_DIV, piece, lines), rows);
        Value *column = ir_binary_with(builder, OP_MUL, ir_binary_with(builder, OP_REM, piece, lines), columns);
        const Surface surface =
            line_around(lanes, box, ir_cast(builder, row, ELEMENT_I32), ir_cast(builder, column, ELEMENT_I32), exists);
        access_patch(lanes, OP_PATCH_PREFETCH, surface, 0, 0, NULL)->attributes[PATCH_ROWS] = rows;
    }
}

bool stores_patches(const Lanes *lanes, const Op *store) {
    const int bytes = element_bytes(access_type(store).element);
    return lanes->job->target->patches && is_box(store) && store->attributes[ACCESS_AXIS] == 1 &&
           layout_is_columns(store->layout) && bytes * store->layout->axes[1].lanes <= PATCH_LINE_BYTES;
}

void lower_patch_store(Lanes *lanes, const Op *store) {
    Builder *builder = lanes->builder;
    const AxisLayout *axes = store->layout->axes;
    Value *tile = store->operands[STORE_VALUE];
    const Box box = lanes_box(lanes, store);
    Value *patch = lanes_array(lanes, type_scalar(tile->type.element), PATCH_WRITTEN_ROWS);
    Op *owner = ir_if(builder, may_store(lanes, store->layout, &(At){0}));
    Walk walk = walk_over(lanes, store->layout, tile->type, 0);
    while (walk_next(&walk)) {
        for (Loop group = {lanes, .count = axes[0].repeats / PATCH_WRITTEN_ROWS}; loop_next(&group);) {
            Value *first = ir_binary_with(builder, OP_MUL, group.index, PATCH_WRITTEN_ROWS);
            for (Loop row = {lanes, .count = PATCH_WRITTEN_ROWS}; loop_next(&row);) {
                walk.at.axes[0] =
                    coordinate_in(lanes, &axes[0], tile->type.shape[0], ir_binary(builder, OP_ADD, first, row.index));
                array_set(lanes, patch, row.index, lanes_read(lanes, tile, &walk.at));
            }
            const Surface surface =
                surface_around(lanes, box, warp_start(lanes, &axes[0], first),
                               warp_start(lanes, &axes[1], walk.at.axes[1].repeat), axes[1].lanes * box.element_bytes);
            access_patch(lanes, OP_PATCH_WRITE, surface, 0, 0, patch);
        }
    }
    ir_end(builder, owner, 0, NULL);
}

bool reads_box_in_runs(const Lanes *lanes, const Value *tile, const Value *source) {
    const AxisLayout *axes = tile->layout->axes;
    return tile->type.rank == 2 && box_behind(source, layout_fast_axis(tile->layout)) &&
           layout_vector(tile->layout) * element_bytes(tile->type.element) <= lanes->job->target->vector_bytes &&
           !axis_is_padded(&axes[0], tile->type.shape[0]) && !axis_is_padded(&axes[1], tile->type.shape[1]);
}

/* A chunk lies as far from the thread's first one as it does for every other thread. */
void fill_from_box(Lanes *lanes, const Value *tile, Value *source) {
    Builder *builder = lanes->builder;
    const AxisLayout *axes = tile->layout->axes;
    const int fast = box_axis(source), slow = 1 - fast;
    const Box box = lanes_box(lanes, box_behind(source, fast));
    const Type type = lanes_chunk_type(tile);
    Lanes first_subgroup = *lanes;
    Value *zero = first_subgroup.subgroup = ir_i32(builder, 0);
    Value *row = coordinate_in(lanes, &axes[slow], tile->type.shape[slow], zero).index;
    Value *column = coordinate_in(lanes, &axes[fast], tile->type.shape[fast], zero).index;
    Value *own = ir_binary(builder, OP_MUL, ir_cast(builder, row, ELEMENT_I64), box.pitch);
    own = ir_binary(builder, OP_ADD, own,
                    ir_cast(builder, ir_binary_with(builder, OP_MUL, column, box.element_bytes), ELEMENT_I64));
    Value *first = ir_offset(builder, origin_of(builder, box), own, 1);
    Value *rows = ir_binary(builder, OP_SUB, box.height, row);
    Value *columns = ir_binary(builder, OP_SUB, ir_binary(builder, OP_SUB, box.width, box.column), column);
    Walk walk = walk_over(lanes, tile->layout, tile->type, -1);
    while (walk_next(&walk)) {
        Value *down = warp_start(&first_subgroup, &axes[slow], walk.at.axes[slow].repeat);
        Value *across = warp_start(&first_subgroup, &axes[fast], walk.at.axes[fast].repeat);
        Value *address =
            ir_offset(builder, first, ir_binary(builder, OP_MUL, ir_cast(builder, down, ELEMENT_I64), box.pitch), 1);
        address = ir_offset(builder, address, across, box.element_bytes);
        Value *live_rows = ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_LT, across, columns), rows, zero);
        Op *inside = ir_if(builder, ir_binary(builder, OP_LT, down, live_rows));
        Value *run = ir_value(builder, OP_READ, type, OPERANDS(address),
                              ATTRIBUTES(type_count(type) * box.element_bytes, lanes->orders_memory));
        ir_else(builder, inside, 1, &run);
        ir_end(builder, inside, OPERANDS(ir_splat(builder, ir_integer(builder, type.element, 0), type)));
        lanes_write(lanes, tile, &walk.at, inside->results[0]);
    }
}
