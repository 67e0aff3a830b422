/* Reads and writes a tile's elements at given coordinates, wherever its home is. */
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"

static Type lane_type(Element element, int width) {
    return type_vector(element == ELEMENT_PTR && width > 1 ? ELEMENT_U64 : element, width);
}

/* The value as `width` elements of a tile of that element type. */
static Value *as_lane(Lanes *lanes, Value *value, Element element, int width) {
    const Type type = lane_type(element, width);
    return ir_splat(lanes->builder, ir_cast(lanes->builder, value, type.element), type);
}

static Element memory_element(Element element) {
    return element == ELEMENT_I1 ? ELEMENT_U8 : element == ELEMENT_PTR ? ELEMENT_U64 : element;
}

Value *lanes_extract(Lanes *lanes, Value *vector, Value *index) {
    if (!vector->type.rank)
        return vector;
    return ir_value(lanes->builder, OP_EXTRACT, type_scalar(vector->type.element), OPERANDS(vector, index), NULL);
}

Value *lanes_join(Lanes *lanes, int count, Value *const *parts) {
    if (count == 1)
        return parts[0];
    const int each = (int)type_count(parts[0]->type);
    const Type type = lane_type(parts[0]->type.element, count * each);
    Value **elements = NEW_ARRAY(lanes->builder->context, Value *, count * each);
    for (int i = 0; i < count * each; i++)
        elements[i] = ir_cast(lanes->builder, lanes_extract(lanes, parts[i / each], ir_i32(lanes->builder, i % each)),
                              type.element);
    return ir_value(lanes->builder, OP_VECTOR, type, count * each, elements, NULL);
}

Value *lanes_part(Lanes *lanes, Value *vector, Value *offset, int width) {
    Value **elements = NEW_ARRAY(lanes->builder->context, Value *, width);
    for (int i = 0; i < width; i++)
        elements[i] = lanes_extract(lanes, vector, ir_binary_with(lanes->builder, OP_ADD, offset, i));
    return lanes_join(lanes, width, elements);
}

static Value *read_each(Lanes *lanes, Value *tile, const Op *op, const At *at) {
    const int width = at_width(at);
    Value **elements = NEW_ARRAY(lanes->builder->context, Value *, width);
    for (int i = 0; i < width; i++) {
        const At one = at_part(lanes, at, ir_i32(lanes->builder, i), 1);
        elements[i] = op ? lanes_compute(lanes, op, &one) : lanes_read(lanes, tile, &one);
    }
    return lanes_join(lanes, width, elements);
}

Type lanes_chunk_type(const Value *tile) {
    const AxisLayout *axes = tile->layout->axes;
    if (tile->home != HOME_MATRICES)
        return lane_type(tile->type.element, layout_vector(tile->layout));
    Type type = type_tile(tile->type.element, 2, (int32_t[]){axes[0].lanes, axes[1].lanes * axes[1].vector});
    type.matrix = MATRIX_ACCUMULATOR;
    return type;
}

Value *placement_memory(Lanes *lanes, const Placement *placement) {
    Builder *builder = lanes->builder;
    Value *start = placement->in_scratch ? ir_value(builder, OP_SCRATCH, type_scalar(ELEMENT_PTR), 0, NULL, NULL)
                                         : ir_value(builder, OP_SHARED, type_scalar(ELEMENT_SPTR), 0, NULL, NULL);
    if (lanes->mapped->threads > 1 || placement->offset_bytes == 0)
        return ir_offset(builder, start, ir_i32(builder, placement->offset_bytes), 1);
    return ir_offset(builder, start,
                     lanes_late_constant(lanes, (const void *)&placement, sizeof placement, placement->offset_bytes),
                     1);
}

Value *lanes_array(Lanes *lanes, Type item, int64_t count) {
    Builder start = *lanes->builder;
    start.region = start.function->body;
    start.before = start.region->first;
    item.items = (int32_t)count;
    return ir_value(&start, OP_ARRAY, item, 0, NULL, NULL);
}

Value *array_get(Lanes *lanes, Value *array, Value *index) {
    Type item = array->type;
    item.items = 0;
    return ir_value(lanes->builder, OP_GET, item, OPERANDS(array, index), NULL);
}

void array_set(Lanes *lanes, Value *array, Value *index, Value *item) {
    ir_op(lanes->builder, OP_SET, OPERANDS(array, index, item));
}

void lanes_reserve(Lanes *lanes, const Value *tile) {
    if (tile->home == HOME_SHARED)
        lanes->storage[tile->id] = placement_memory(lanes, tile->placement);
    else if (tile->home != HOME_COMPUTED && !(tile->home == HOME_FLIGHT && lanes->job->target->async_copies))
        lanes->storage[tile->id] = lanes_array(lanes, lanes_chunk_type(tile), layout_chunks(tile->layout));
}

static Value *chunk_number(Lanes *lanes, const Layout *layout, const At *at) {
    Builder *builder = lanes->builder;
    Value *number = ir_i32(builder, 0);
    for (int axis = 0; axis < layout->rank; axis++)
        if (layout->axes[axis].repeats > 1)
            number = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, number, layout->axes[axis].repeats),
                               at->axes[axis].repeat);
    return number;
}

static Value *read_registers(Lanes *lanes, const Value *tile, const At *at) {
    Value *chunk = array_get(lanes, lanes->storage[tile->id], chunk_number(lanes, tile->layout, at));
    if (tile->home == HOME_MATRICES || at_width(at) == layout_vector(tile->layout))
        return chunk;
    Value *element = at->axes[layout_fast_axis(tile->layout)].element;
    return as_lane(lanes, lanes_part(lanes, chunk, element, at_width(at)), tile->type.element, at_width(at));
}

typedef struct {
    Value *pointer;
    int64_t constant_bytes;
} Address;

/* Adds index * scale_bytes, term by term, so that each offset's own scale shows how aligned it is. */
static void add_terms(Builder *builder, Address *address, Value *index, int64_t scale_bytes) {
    const Op *op = index->op;
    Scalar constant;
    if (ir_constant_of(index, &constant)) {
        address->constant_bytes += (int64_t)constant * scale_bytes;
    } else if (op && op->opcode == OP_ADD) {
        add_terms(builder, address, op->operands[0], scale_bytes);
        add_terms(builder, address, op->operands[1], scale_bytes);
    } else if (op && op->opcode == OP_MUL && ir_constant_of(op->operands[1], &constant) &&
               constant <= IR_MAX_TILE_ELEMENTS) {
        add_terms(builder, address, op->operands[0], scale_bytes * (int64_t)constant);
    } else {
        address->pointer = ir_offset(builder, address->pointer, index, scale_bytes);
    }
}

int64_t slab_bytes(const Value *tile) {
    return (int64_t)tile->type.shape[tile->placement->strides[1] != 1] * tile->placement->swizzle;
}

static Value *swizzled_address(Builder *builder, Value *start, const Value *tile, const At *at) {
    const int swizzle = tile->placement->swizzle;
    const int fast = tile->placement->strides[1] == 1;
    Value *row = ir_binary_with(builder, OP_MUL, at->axes[1 - fast].index, swizzle);
    Value *byte = ir_binary_with(builder, OP_MUL, at->axes[fast].index, element_bytes(tile->type.element));
    Value *turn =
        ir_binary_with(builder, OP_AND, ir_binary_with(builder, OP_SHR, row, 3), swizzle - SWIZZLE_UNIT_BYTES);
    Value *within = ir_binary(builder, OP_XOR, ir_binary_with(builder, OP_AND, byte, swizzle - 1), turn);
    Value *slab = ir_binary_with(builder, OP_SHR, byte, trailing_zeros((uint64_t)swizzle));
    return ir_offset(builder, ir_offset(builder, ir_offset(builder, start, within, 1), row, 1), slab, slab_bytes(tile));
}

/* Adds an index that counts in groups of `count`, a power of two. Only dots and a layout's own coordinates reach a
 * tile in slabs, so the terms of a sum have no bits in common, and each can be placed by itself. */
static Value *add_grouped(Builder *builder, Value *address, Value *index, int64_t count, int64_t item_bytes,
                          int64_t group_bytes) {
    const Op *sum = ir_made_by(index, OP_ADD);
    for (int i = 0; sum && i < 2; i++)
        address = add_grouped(builder, address, sum->operands[i], count, item_bytes, group_bytes);
    if (sum)
        return address;
    address = ir_offset(builder, address, ir_binary_with(builder, OP_AND, index, count - 1), item_bytes);
    return ir_offset(builder, address, ir_binary_with(builder, OP_SHR, index, trailing_zeros((uint64_t)count)),
                     group_bytes);
}

static Value *address_in_slabs(Builder *builder, Value *start, const Value *tile, const At *at) {
    const int64_t width = tile->placement->strides[0], rows = tile->placement->strides[1];
    const int64_t bytes = element_bytes(tile->type.element);
    start = add_grouped(builder, start, at->axes[0].index, rows, bytes, rows * width * bytes);
    return add_grouped(builder, start, at->axes[1].index, width, rows * bytes,
                       plain_slab_bytes(tile->placement, tile->type));
}

Value *address_in(Lanes *lanes, Value *start, const Value *tile, const At *at) {
    if (tile->placement->in_slabs)
        return address_in_slabs(lanes->builder, start, tile, at);
    if (tile->placement->swizzle)
        return swizzled_address(lanes->builder, start, tile, at);
    Address address = {start, 0};
    for (int axis = 0; axis < at->rank; axis++)
        add_terms(lanes->builder, &address, at->axes[axis].index,
                  (int64_t)tile->placement->strides[axis] * element_bytes(tile->type.element));
    return ir_offset(lanes->builder, address.pointer, ir_i32(lanes->builder, address.constant_bytes), 1);
}

Value *shared_address(Lanes *lanes, const Value *tile, const At *at) {
    return address_in(lanes, lanes->storage[tile->id], tile, at);
}

bool is_consecutive(const Value *tile, const At *at) {
    return at_vector_axis(at) < 0 || tile->placement->strides[at_vector_axis(at)] == 1;
}

static int64_t shared_alignment(const Lanes *lanes, Type type) {
    return MIN(type_count(type) * element_bytes(type.element), lanes->job->target->vector_bytes);
}

Value *shared_read(Lanes *lanes, Value *address, Type type) {
    const bool in_scratch = address->type.element == ELEMENT_PTR;
    return ir_value(lanes->builder, OP_READ, type, OPERANDS(address),
                    ATTRIBUTES(shared_alignment(lanes, type), in_scratch));
}

void shared_write(Lanes *lanes, Value *address, Value *value) {
    Op *write = ir_op(lanes->builder, OP_WRITE, OPERANDS(address, value));
    write->attributes[MEMORY_ALIGN] = shared_alignment(lanes, value->type);
    write->attributes[MEMORY_COHERENT] = address->type.element == ELEMENT_PTR;
}

/* How many of the elements lie one after the other, and are aligned together. */
static int shared_run(const Value *tile, const At *at) {
    const int bytes = element_bytes(tile->type.element);
    int most = tile->placement->swizzle ? SWIZZLE_UNIT_BYTES / bytes : at_width(at);
    if (tile->type.rank == 2 && !tile->placement->in_slabs) {
        const int pitch = tile->placement->strides[at_vector_axis(at) == 0];
        most = (pitch & -pitch) * bytes < SWIZZLE_UNIT_BYTES && tile->type.shape[at_vector_axis(at) == 0] > 1
                   ? MIN(most, pitch & -pitch)
                   : most;
    }
    return is_consecutive(tile, at) ? MIN(at_width(at), most) : 1;
}

static Value *read_shared(Lanes *lanes, Value *tile, const At *at) {
    const int width = shared_run(tile, at);
    Value **parts = NEW_ARRAY(lanes->builder->context, Value *, at_width(at) / width);
    for (int first = 0; first < at_width(at); first += width) {
        const At part = at_part(lanes, at, ir_i32(lanes->builder, first), width);
        Value *stored = shared_read(lanes, shared_address(lanes, tile, &part),
                                    type_vector(memory_element(tile->type.element), width));
        parts[first / width] = as_lane(lanes, stored, tile->type.element, width);
    }
    return lanes_join(lanes, at_width(at) / width, parts);
}

void lanes_write(Lanes *lanes, const Value *tile, const At *at, Value *chunk) {
    Builder *builder = lanes->builder;
    Value *storage = lanes->storage[tile->id];
    if (storage && tile->home != HOME_SHARED) {
        array_set(lanes, storage, chunk_number(lanes, tile->layout, at), chunk);
    } else if (storage) {
        chunk = ir_cast(builder, chunk, memory_element(tile->type.element));
        const int width = shared_run(tile, at);
        Value *owns = owns_chunk(lanes, tile->layout, at);
        Op *branch = ir_is_integer(owns, 1) ? NULL : ir_if(builder, owns);
        for (int first = 0; first < at_width(at); first += width) {
            const At part = at_part(lanes, at, ir_i32(builder, first), width);
            shared_write(lanes, shared_address(lanes, tile, &part),
                         lanes_part(lanes, chunk, ir_i32(builder, first), width));
        }
        if (branch)
            ir_end(builder, branch, 0, NULL);
    }
}

static Coordinate plain(Value *index, int64_t width) {
    return (Coordinate){.index = index, .width = width};
}

At at_source_of(Lanes *lanes, const Op *view, const At *at) {
    At source = *at;
    if (view->opcode == OP_SLICE) {
        Coordinate *along = &source.axes[view->attributes[0]];
        *along = plain(ir_binary(lanes->builder, OP_ADD, along->index, rewrite_get(&lanes->scalars, view->operands[1])),
                       along->width);
        return source;
    }
    source = (At){.rank = view->operands[0]->type.rank};
    for (int axis = 0; axis < source.rank; axis++)
        source.axes[axis] =
            view->attributes[axis] < 0 ? plain(ir_i32(lanes->builder, 0), 1) : at->axes[view->attributes[axis]];
    return source;
}

bool keeps_vector(const Lanes *lanes, const Op *slice, const At *at) {
    const int axis = (int)slice->attributes[0];
    const int zeros =
        MIN(lanes->facts[slice->operands[1]->id].zeros, trailing_zeros((uint64_t)slice->operands[0]->type.shape[axis]));
    return zeros >= trailing_zeros((uint64_t)at->axes[axis].width);
}

static Value *compute_reshape(Lanes *lanes, const Op *op, const At *at) {
    Builder *builder = lanes->builder;
    const Type from = op->operands[0]->type;
    const int width = at_width(at);
    if (width > 1 && (at_vector_axis(at) != at->rank - 1 || from.shape[from.rank - 1] % width))
        return read_each(lanes, NULL, op, at);
    Value *flat = ir_i32(builder, 0);
    for (int axis = 0; axis < at->rank; axis++)
        flat = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, flat, op->results[0]->type.shape[axis]),
                         at->axes[axis].index);
    flat = ir_cast(builder, flat, ELEMENT_U32);
    At source = {.rank = from.rank};
    for (int axis = from.rank - 1; axis >= 0; axis--) {
        Value *index = axis ? ir_binary_with(builder, OP_REM, flat, from.shape[axis]) : flat;
        source.axes[axis] = plain(ir_cast(builder, index, ELEMENT_I32), axis == from.rank - 1 ? width : 1);
        flat = ir_binary_with(builder, OP_DIV, flat, from.shape[axis]);
    }
    return lanes_read(lanes, op->operands[0], &source);
}

static Value *compute_gather(Lanes *lanes, const Op *op, const At *at) {
    Builder *builder = lanes->builder;
    const int axis = (int)op->attributes[0];
    if (at_width(at) > 1) {
        Value *vector = gather_vector(lanes, op, at);
        return vector ? vector : read_each(lanes, NULL, op, at);
    }
    Value *index = ir_binary_with(builder, OP_MAX, lanes_read(lanes, op->operands[1], at), 0);
    At source = *at;
    source.axes[axis] = plain(ir_binary_with(builder, OP_MIN, index, op->operands[0]->type.shape[axis] - 1), 1);
    return lanes_read(lanes, op->operands[0], &source);
}

/* A divisor that serves many divisions has its reciprocal taken once. Below 2^31, the quotient is then at most 1 short.
 */
static Value *divide_small(Builder *builder, const Op *op, Value *dividend, Value *divisor) {
    const Value *scalar = ir_splat_of(op->operands[1]);
    if (!scalar || ir_made_by(scalar, OP_CONSTANT) || (!op->results[0]->type.rank && scalar->region == op->parent))
        return ir_binary(builder, op->opcode, dividend, divisor);
    Value *reciprocal = ir_binary(builder, OP_DIV, ir_integer(builder, ELEMENT_U32, UINT32_MAX), divisor);
    Value *quotient = ir_binary(builder, OP_MULHI, dividend, reciprocal);
    Value *rest = ir_binary(builder, OP_SUB, dividend, ir_binary(builder, OP_MUL, quotient, divisor));
    Value *is_short = ir_binary(builder, OP_LE, divisor, rest);
    if (op->opcode == OP_REM)
        return ir_ternary(builder, OP_SELECT, is_short, ir_binary(builder, OP_SUB, rest, divisor), rest);
    return ir_binary(builder, OP_ADD, quotient, ir_cast(builder, is_short, ELEMENT_U32));
}

Value *lanes_elementwise(Lanes *lanes, const Op *op, Type type, Value **x) {
    Builder *builder = lanes->builder;
    if (op->opcode == OP_MOVE || op->opcode == OP_ASSUME)
        return x[0];
    if (is_small_division(op))
        return ir_cast(
            builder,
            divide_small(builder, op, ir_cast(builder, x[0], ELEMENT_U32), ir_cast(builder, x[1], ELEMENT_U32)),
            type.element);
    if (op->opcode == OP_OFFSET && type.rank)
        return ir_binary(builder, OP_ADD, x[0],
                         ir_binary_with(builder, OP_MUL, ir_cast(builder, x[1], ELEMENT_U64), op->attributes[0]));
    return ir_value(builder, op->opcode, type, op->operand_count, x, op->attributes);
}

static Value *compute_elementwise(Lanes *lanes, const Op *op, const At *at) {
    Value *operands[3] = {0};
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = lanes_read(lanes, op->operands[i], at);
    return lanes_elementwise(lanes, op, lane_type(op->results[0]->type.element, at_width(at)), operands);
}

static Value *compute_assembly(Lanes *lanes, const Op *op, const At *at) {
    if (at_width(at) > 1)
        return read_each(lanes, NULL, op, at);
    Value **operands = NEW_ARRAY(lanes->builder->context, Value *, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        operands[i] = lanes_read(lanes, op->operands[i], at);
    Value *result = ir_value(lanes->builder, OP_ASSEMBLY, type_scalar(op->results[0]->type.element), op->operand_count,
                             operands, op->attributes);
    result->op->text = op->text;
    return result;
}

/* Nothing in a coordinate overflows, so its constant part can stay outside, where an address takes it for free. */
static Value *wide_coordinate(Builder *builder, Value *index) {
    const Op *sum = ir_made_by(index, OP_ADD);
    if (!sum || !ir_made_by(sum->operands[1], OP_CONSTANT) || sum->operands[1]->op->attributes[0] < 0)
        return ir_cast(builder, index, ELEMENT_I64);
    return ir_binary(builder, OP_ADD, ir_cast(builder, sum->operands[0], ELEMENT_I64),
                     ir_cast(builder, sum->operands[1], ELEMENT_I64));
}

Value *lanes_compute(Lanes *lanes, const Op *op, const At *at) {
    Builder *builder = lanes->builder;
    const int width = at_width(at);
    switch (op->opcode) {
    case OP_IOTA:
        return width == 1 ? at->axes[0].index : ir_binary(builder, OP_ADD, ir_iota(builder, width), at->axes[0].index);
    case OP_SLICE:
    case OP_BROADCAST: {
        if (op->opcode == OP_SLICE && !keeps_vector(lanes, op, at))
            return read_each(lanes, NULL, op, at);
        const At source = at_source_of(lanes, op, at);
        return as_lane(lanes, lanes_read(lanes, op->operands[0], &source), op->results[0]->type.element, width);
    }
    case OP_CAST:
        if (width == 1 && !lanes->alone && ir_made_by(op->operands[0], OP_IOTA) &&
            op->results[0]->type.element == ELEMENT_I64)
            return wide_coordinate(builder, at->axes[0].index);
        return compute_elementwise(lanes, op, at);
    case OP_LT:
    case OP_LE: {
        const At start = steady_start(lanes, op, at);
        return as_lane(lanes, compute_elementwise(lanes, op, &start), ELEMENT_I1, width);
    }
    case OP_RESHAPE: return compute_reshape(lanes, op, at);
    case OP_GATHER: return compute_gather(lanes, op, at);
    case OP_ASSEMBLY: return compute_assembly(lanes, op, at);
    case OP_LOAD: return load_chunk(lanes, op, at);
    default: return compute_elementwise(lanes, op, at);
    }
}

Value *lanes_read(Lanes *lanes, Value *tile, const At *at) {
    if (!tile->type.rank)
        return rewrite_get(&lanes->scalars, tile);
    Value *decided = stretch_decide(lanes, tile, at);
    if (decided)
        return decided;
    const struct {
        int64_t id;
        At at;
    } key = {tile->id, *at};
    const size_t length = sizeof key - (size_t)(IR_MAX_RANK - at->rank) * sizeof(Coordinate);
    Value *found = map_find(&lanes->elements, &key, length);
    if (found && ir_encloses(found->region, lanes->builder->region))
        return found;
    if (tile->home == HOME_COMPUTED) {
        const Location reader = lanes->builder->location;
        lanes->builder->location = tile->op->location;
        found = lanes_compute(lanes, tile->op, at);
        lanes->builder->location = reader;
    } else {
        found = tile->home == HOME_SHARED ? read_shared(lanes, tile, at) : read_registers(lanes, tile, at);
    }
    *map_slot(lanes->builder->context, &lanes->elements, &key, length) = found;
    return found;
}

void lanes_fill(Lanes *lanes, const Value *tile, Value *source) {
    if (writes_packed_rows(tile)) {
        fill_packed_rows(lanes, tile, source);
        return;
    }
    Walk walk = walk_over(lanes, tile->layout, tile->type, -1);
    walk_fills(&walk, tile, &source);
    while (walk_next(&walk))
        lanes_write(lanes, tile, &walk.at, lanes_read(lanes, source, &walk.at));
}
