/* Gathers and atomics name each element's place. A lone thread looks for places that follow each other, and takes those
 * as a vector. */
#include "passes/lanes/alone/alone.h"

static Value *gather_counting(Lanes *lanes, const Op *gather, const At *at) {
    Builder *builder = lanes->builder;
    const Value *tile = gather->operands[0];
    const int axis = at_vector_axis(at);
    const int width = at_width(at);
    const Type type = type_vector(tile->type.element, width);
    At source = at_part(lanes, at, ir_i32(builder, 0), 1);
    Value *first = source.axes[axis].index = lanes_read(lanes, gather->operands[1], &source);
    Op *inside = ir_if(
        builder, ir_binary_with(builder, OP_LE, ir_cast(builder, first, ELEMENT_U32), tile->type.shape[axis] - width));
    Value *vector = ir_value(builder, OP_READ, type, OPERANDS(shared_address(lanes, tile, &source)),
                             ATTRIBUTES(element_bytes(type.element)));
    ir_else(builder, inside, 1, &vector);
    vector = ir_splat(builder, ir_integer(builder, type.element, 0), type);
    for (Loop each = {lanes, width, .rolled = true, 1, &vector}; loop_next(&each);) {
        const At one = at_part(lanes, at, each.index, 1);
        vector = lanes_insert(lanes, vector, each.index, lanes_compute(lanes, gather, &one));
    }
    ir_end(builder, inside, 1, &vector);
    return inside->results[0];
}

Value *gather_vector(Lanes *lanes, const Op *gather, const At *at) {
    Builder *builder = lanes->builder;
    Value *tile = gather->operands[0];
    const int axis = (int)gather->attributes[0];
    const int along = at_vector_axis(at);
    if (!lanes->alone || tile->home != HOME_SHARED || !is_consecutive(tile, at))
        return NULL;
    Affines *affines = &lanes->alone->affines;
    if (axis == along) {
        const bool is_plain = tile->type.element != ELEMENT_I1 && tile->type.element != ELEMENT_PTR;
        return is_plain && tile->type.shape[axis] >= 2 * at_width(at) &&
                       has_step(affines, gather->operands[1], along, 1)
                   ? gather_counting(lanes, gather, at)
                   : NULL;
    }
    if (!has_step(affines, gather->operands[1], along, 0))
        return NULL;
    At source = at_part(lanes, at, ir_i32(builder, 0), 1);
    Value *index = ir_binary_with(builder, OP_MAX, lanes_read(lanes, gather->operands[1], &source), 0);
    source = *at;
    source.axes[axis] =
        (Coordinate){.index = ir_binary_with(builder, OP_MIN, index, tile->type.shape[axis] - 1), .width = 1};
    return lanes_read(lanes, tile, &source);
}

/* It needs no branch for each element, since those that are masked off read what one of the others does. */
Value *load_scattered(Lanes *lanes, const Op *load, const At *at) {
    Builder *builder = lanes->builder;
    const int width = at_width(at);
    Value *mask = lanes_read(lanes, load->operands[LOAD_MASK], at);
    Value *other = lanes_read(lanes, load->operands[LOAD_OTHER], at);
    Value *addresses = lanes_read(lanes, load->operands[LOAD_POINTER], at);
    Op *any = ir_if(builder, ir_value(builder, OP_FOLD, type_scalar(ELEMENT_I1), OPERANDS(mask), ATTRIBUTES(OP_OR)));
    Value *live = ir_ternary(builder, OP_SELECT, mask, addresses, ir_integer(builder, ELEMENT_U64, 0));
    Value *safe = ir_value(builder, OP_FOLD, type_scalar(ELEMENT_U64), OPERANDS(live), ATTRIBUTES(OP_MAX));
    addresses = ir_ternary(builder, OP_SELECT, mask, addresses, safe);
    Value **elements = NEW_ARRAY(builder->context, Value *, width);
    for (int i = 0; i < width; i++) {
        Value *address = ir_cast(builder, lanes_extract(lanes, addresses, ir_i32(builder, i)), ELEMENT_PTR);
        elements[i] = ir_value(builder, OP_READ, type_scalar(other->type.element), OPERANDS(address),
                               ATTRIBUTES(element_bytes(other->type.element), lanes->orders_memory));
    }
    ir_else(builder, any, OPERANDS(ir_ternary(builder, OP_SELECT, mask, lanes_join(lanes, width, elements), other)));
    ir_end(builder, any, 1, &other);
    return any->results[0];
}

/* A float's atomic sum is a compare-and-swap, which costs about the same for 16 bytes as for 4. */
Op *add_in_runs(Lanes *lanes, const Op *atomic, const At *at) {
    Builder *builder = lanes->builder;
    const Value *result = atomic->results[0];
    const int width = at_width(at);
    const int bytes = element_bytes(ELEMENT_F32);
    if (!lanes->alone || lanes->job->options->level < OPTIMISE_SCHEDULES || atomic->attributes[0] != ATOMIC_ADD ||
        result->type.element != ELEMENT_F32 || result->home != HOME_COMPUTED || width < UPDATED_FLOATS)
        return NULL;
    const At first = at_part(lanes, at, ir_i32(builder, 0), 1);
    Value *start = lanes_read(lanes, atomic->operands[STORE_POINTER], &first);
    Value *bits = ir_cast(builder, start, ELEMENT_U64);
    Value *steps = ir_cast(builder, ir_binary_with(builder, OP_MUL, ir_iota(builder, width), bytes), ELEMENT_U64);
    Value *follows = ir_binary(builder, OP_EQ, lanes_read(lanes, atomic->operands[STORE_POINTER], at),
                               ir_binary(builder, OP_ADD, steps, bits));
    follows = ir_binary(builder, OP_AND, follows, lanes_read(lanes, atomic->operands[STORE_MASK], at));
    Value *aligned =
        ir_binary_with(builder, OP_EQ, ir_binary_with(builder, OP_AND, bits, UPDATED_FLOATS * bytes - 1), 0);
    Op *branch =
        ir_if(builder, ir_binary(builder, OP_AND, aligned,
                                 ir_value(builder, OP_FOLD, aligned->type, OPERANDS(follows), ATTRIBUTES(OP_AND))));
    Value *terms = lanes_read(lanes, atomic->operands[STORE_VALUE], at);
    for (int i = 0; i < width; i += UPDATED_FLOATS) {
        Value *part = lanes_part(lanes, terms, ir_i32(builder, i), UPDATED_FLOATS);
        ir_value(builder, OP_UPDATE, part->type, OPERANDS(ir_offset(builder, start, ir_i32(builder, i), bytes), part),
                 atomic->attributes);
    }
    ir_else(builder, branch, 0, NULL);
    return branch;
}

void prefetch_updated(Lanes *lanes, const Op *atomic) {
    const Type type = atomic->results[0]->type;
    if (!lanes->alone || lanes->job->options->level < OPTIMISE_SCHEDULES || type_count(type) == 1)
        return;
    for (Walk walk = walk_over(lanes, atomic->layout, type, -1); walk_next(&walk);) {
        const At first = at_part(lanes, &walk.at, ir_i32(lanes->builder, 0), 1);
        prefetch_bytes(lanes, lanes_read(lanes, atomic->operands[STORE_POINTER], &first),
                       (int64_t)at_width(&walk.at) * element_bytes(type.element));
    }
}
