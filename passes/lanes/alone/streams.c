/* Results that are too large for the caches go past them, which saves reading each line before it is written. That
 * takes whole lines. Rows that have them are written directly. Otherwise, if a small tile's rows lie end to end, it is
 * staged in the thread's memory as it will lie in the result, and its lines are written from there. */
#include "passes/common/runs.h"
#include "passes/lanes/alone/alone.h"
#include "passes/mapped/layouts.h"

enum { STREAMED_BYTES = 16 << 20, SMALLEST_STREAMED_VECTOR = 16, LONG_ROW_BYTES = 2048 };
enum { LEAST_STAGED_BYTES = 512, MOST_STAGED_BYTES = 32 << 10 };

static void note_obstacle(Op *op, void *data) {
    Lanes **lanes = (Lanes **)data;
    if (*lanes && op->opcode == OP_LOAD && is_overwritten(*lanes, op))
        *lanes = NULL;
}

/* Only if the kernel reads nothing that it writes. */
static bool may_stream(Lanes *lanes, const Op *store) {
    const int64_t vector_bytes = (int64_t)layout_vector(store->layout) * element_bytes(access_type(store).element);
    if (lanes->job->options->level < OPTIMISE_SCHEDULES || lanes->orders_memory ||
        vector_bytes < SMALLEST_STREAMED_VECTOR)
        return false;
    ir_walk(lanes->mapped->body, note_obstacle, (void *)&lanes);
    return lanes != NULL;
}

static Value *is_large(Builder *builder, Value *program_bytes) {
    Value *programs = ir_integer(builder, ELEMENT_I64, 1);
    for (int axis = 0; axis < GRID_AXES; axis++) {
        Value *count = ir_value(builder, OP_PROGRAM_COUNT, type_scalar(ELEMENT_I32), 0, NULL, ATTRIBUTES(axis));
        programs = ir_binary(builder, OP_MUL, programs, ir_cast(builder, count, ELEMENT_I64));
    }
    return ir_binary(builder, OP_LE, ir_integer(builder, ELEMENT_I64, STREAMED_BYTES),
                     ir_binary(builder, OP_MUL, ir_cast(builder, program_bytes, ELEMENT_I64), programs));
}

static Value *low_bits(Builder *builder, Value *value, int64_t unit) {
    if (value->type.element == ELEMENT_PTR)
        value = ir_cast(builder, ir_cast(builder, value, ELEMENT_I64), ELEMENT_I32);
    return ir_binary_with(builder, OP_AND, value, unit - 1);
}

static Value *is_multiple(Builder *builder, Value *value, int64_t unit) {
    return ir_binary_with(builder, OP_EQ, low_bits(builder, value, unit), 0);
}

Value *streams_directly(const Walk *walk, int axis, Value *whole_chunks, Value *chunks) {
    Builder *builder = walk->lanes->builder;
    if (!walk->op || walk->op->opcode != OP_STORE || !may_stream(walk->lanes, walk->op))
        return NULL;
    const int64_t chunk_bytes = (int64_t)layout_vector(walk->layout) * element_bytes(walk->type.element);
    Value *row_bytes = ir_binary_with(builder, OP_MUL, whole_chunks, chunk_bytes);
    Value *tidy = ir_binary(builder, OP_AND, is_multiple(builder, row_bytes, CACHE_LINE_BYTES),
                            ir_binary(builder, OP_EQ, whole_chunks, chunks));
    tidy = ir_binary(builder, OP_OR, tidy, ir_binary(builder, OP_LE, ir_i32(builder, LONG_ROW_BYTES), row_bytes));
    Value *bytes = ir_binary_with(builder, OP_MUL, row_bytes, type_count(walk->type) / walk->type.shape[axis]);
    return ir_binary(builder, OP_AND, tidy, is_large(builder, bytes));
}

static void write_past_caches(Builder *builder, Value *address, Value *value, int64_t align) {
    Op *write = ir_op(builder, OP_WRITE, OPERANDS(address, value));
    write->attributes[MEMORY_ALIGN] = align;
    write->attributes[MEMORY_STREAMING] = true;
}

Op *stream_vector(Lanes *lanes, Value *address, Value *value) {
    Builder *builder = lanes->builder;
    Value *streams = stretch_streams(lanes, (int)type_count(value->type));
    if (!streams)
        return NULL;
    const int64_t align = MIN(type_count(value->type) * element_bytes(value->type.element), CACHE_LINE_BYTES);
    Op *branch = ir_if(builder, ir_binary(builder, OP_AND, streams, is_multiple(builder, address, align)));
    write_past_caches(builder, address, value, align);
    ir_else(builder, branch, 0, NULL);
    return branch;
}

/* Staging. */

/* How much of each axis the store's mask lets through, if it lets through nothing else. */
static bool find_extents(Lanes *lanes, const Op *store, Value *extents[2]) {
    const Type type = access_type(store);
    const MaskBounds found = mask_bounds(&lanes->alone->affines, store->operands[STORE_MASK]);
    bool is_box = found.exact && !found.conditions.count;
    for (int i = 0; is_box && i < found.bounds.count; i++) {
        const int axis = found.bounds.items[i].axis;
        is_box = !extents[axis];
        extents[axis] = lanes_limit(lanes, &found.bounds.items[i], type.shape[axis]);
        is_box &= extents[axis] != NULL;
    }
    for (int axis = 0; axis < 2; axis++)
        if (!extents[axis])
            extents[axis] = ir_i32(lanes->builder, axis < type.rank ? type.shape[axis] : 1);
    return is_box;
}

Staging plan_staging(Lanes *lanes, const Op *store) {
    Builder *builder = lanes->builder;
    const Type type = access_type(store);
    const int bytes = element_bytes(type.element);
    const int axis = layout_fast_axis(store->layout);
    const int64_t tile_bytes = type_count(type) * bytes;
    Value *extents[2] = {0};
    if (!lanes->alone || lanes->alone->has_dots || type.rank > 2 || tile_bytes < 2 * LEAST_STAGED_BYTES ||
        tile_bytes > MOST_STAGED_BYTES || !may_stream(lanes, store) || !find_extents(lanes, store, extents))
        return (Staging){0};
    Affines *affines = &lanes->alone->affines;
    const Affine pointer = affine_of(affines, store->operands[STORE_POINTER]);
    Moment now = {.lanes = lanes};
    Value *start = sum_at(&now, affine_along(affines, pointer, NO_AXIS));
    Value *step = sum_at(&now, affine_along(affines, pointer, axis));
    Value *pitch = sum_at(&now, affine_along(affines, pointer, 1 - axis));
    if (!start || !step || !pitch)
        return (Staging){0};

    Staging staging = {.start = start, .row_bytes = ir_binary_with(builder, OP_MUL, extents[axis], bytes)};
    staging.bytes = ir_binary(builder, OP_MUL, staging.row_bytes, extents[1 - axis]);
    Value *packed = ir_binary_with(builder, OP_EQ, step, bytes);
    Value *tidy = is_multiple(builder, start, CACHE_LINE_BYTES);
    if (type.rank == 2) {
        const int64_t unit = MAX(layout_vector(store->layout) * bytes, CACHE_LINE_BYTES);
        tidy = ir_binary(builder, OP_AND, tidy, is_multiple(builder, staging.row_bytes, unit));
        packed = ir_binary(builder, OP_AND, packed,
                           ir_binary(builder, OP_EQ, pitch, ir_cast(builder, staging.row_bytes, ELEMENT_I64)));
    }
    Value *pays = ir_binary(builder, OP_AND, is_large(builder, staging.bytes),
                            ir_binary(builder, OP_LE, ir_i32(builder, LEAST_STAGED_BYTES), staging.bytes));
    staging.wanted = ir_binary(builder, OP_AND, ir_binary(builder, OP_AND, packed, pays), ir_not(builder, tidy));
    return staging;
}

/* It has the result's place within a line, and room for the last vector to run over. */
static Value *staged_start(Lanes *lanes, const Staging *staging) {
    Value *memory = spare_memory(lanes, SPARE_FOR_STAGING, MOST_STAGED_BYTES + 8 * CACHE_LINE_BYTES);
    return ir_offset(lanes->builder, memory, low_bits(lanes->builder, staging->start, CACHE_LINE_BYTES), 1);
}

Op *stage_chunk(Lanes *lanes, const Staging *staging, const Walk *walk, Value *value) {
    Builder *builder = lanes->builder;
    if (!staging->wanted)
        return NULL;
    const int axis = layout_fast_axis(walk->layout);
    const int bytes = element_bytes(value->type.element);
    Value *address = staged_start(lanes, staging);
    if (walk->type.rank == 2)
        address = ir_offset(builder, address,
                            ir_binary(builder, OP_MUL, walk->at.axes[1 - axis].index, staging->row_bytes), 1);
    address = ir_offset(builder, address, walk->at.axes[axis].index, bytes);
    Op *branch = ir_if(builder, staging->wanted);
    ir_op(builder, OP_WRITE, OPERANDS(address, value))->attributes[MEMORY_ALIGN] = bytes;
    ir_else(builder, branch, 0, NULL);
    return branch;
}

void write_staged(Lanes *lanes, const Staging *staging, Element element) {
    Builder *builder = lanes->builder;
    if (!staging->wanted)
        return;
    const int bytes = element_bytes(element);
    const int shift = trailing_zeros((uint64_t)bytes);
    Op *branch = ir_if(builder, staging->wanted);
    Value *from = staged_start(lanes, staging);
    Value *head = low_bits(builder, ir_unary(builder, OP_NEG, low_bits(builder, staging->start, CACHE_LINE_BYTES)),
                           CACHE_LINE_BYTES);
    Value *middle =
        ir_binary_with(builder, OP_AND, ir_binary(builder, OP_SUB, staging->bytes, head), -CACHE_LINE_BYTES);

    Op *loop = ir_for(builder, ir_binary_with(builder, OP_SHR, middle, trailing_zeros(CACHE_LINE_BYTES)), 0, NULL);
    Value *index = loop->regions[0]->parameters.items[0];
    Value *line = shared_read(lanes, ir_offset(builder, ir_offset(builder, from, head, 1), index, CACHE_LINE_BYTES),
                              type_vector(element, CACHE_LINE_BYTES / bytes));
    write_past_caches(builder, ir_offset(builder, ir_offset(builder, staging->start, head, 1), index, CACHE_LINE_BYTES),
                      line, CACHE_LINE_BYTES);
    ir_end(builder, loop, 0, NULL);

    /* The elements before and after those lines. */
    loop = ir_for(builder, ir_binary_with(builder, OP_SHR, ir_binary(builder, OP_SUB, staging->bytes, middle), shift),
                  0, NULL);
    Value *offset = ir_binary_with(builder, OP_SHL, loop->regions[0]->parameters.items[0], shift);
    offset = ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_LT, offset, head), offset,
                        ir_binary(builder, OP_ADD, offset, middle));
    Value *one = shared_read(lanes, ir_offset(builder, from, offset, 1), type_scalar(element));
    ir_op(builder, OP_WRITE, OPERANDS(ir_offset(builder, staging->start, offset, 1), one))->attributes[MEMORY_ALIGN] =
        bytes;
    ir_end(builder, loop, 0, NULL);
    ir_end(builder, branch, 0, NULL);
}
