/* Loops over a layout, and the coordinates that a thread has in them. */
#include "passes/lanes.h"
#include "passes/layouts.h"

enum { MOST_LATE_CONSTANTS = 8 };

Value *lanes_late_constant(Lanes *lanes, const void *key, size_t key_length, int64_t value) {
    Context *context = lanes->builder->context;
    Function *function = lanes->builder->function;
    void **slot = map_slot(context, &lanes->late, key, key_length);
    if (!*slot && lanes->shares_code && function->late_constants.count < MOST_LATE_CONSTANTS) {
        VEC_PUSH(context, &function->late_constants, (int32_t)value);
        *slot = ir_add_parameter(context, function, function->body, type_scalar(ELEMENT_I32));
    }
    return *slot ? *slot : ir_i32(lanes->builder, value);
}

static void take_carried(Loop *loop, Value *const *values) {
    for (int i = 0; i < loop->carried_count; i++)
        loop->carried[i] = values[i];
}

bool loop_next(Loop *loop) {
    Builder *builder = loop->lanes->builder;
    if ((!loop->rolled && !loop->lanes->job->target->unrolls_loops) || loop->count == 1) {
        loop->index = ir_i32(builder, loop->started);
        return loop->started++ < loop->count;
    }
    if (loop->op) {
        ir_end(builder, loop->op, loop->carried_count, loop->carried);
        take_carried(loop, loop->op->results);
        return false;
    }
    const int32_t count = (int32_t)loop->count;
    loop->op = ir_for(builder,
                      loop->late && loop->rolled ? lanes_late_constant(loop->lanes, &count, sizeof count, count)
                                                 : ir_i32(builder, count),
                      loop->carried_count, loop->carried);
    loop->op->attributes[FOR_UNROLL] = !loop->rolled;
    loop->op->attributes[FOR_ROLLED] = loop->rare;
    loop->index = loop->op->regions[0]->parameters.items[0];
    take_carried(loop, loop->op->regions[0]->parameters.items + 1);
    return true;
}

bool lanes_rolled(const Lanes *lanes, const Layout *layout) {
    return layout_is_rolled(lanes->job->target, lanes->mapped, layout);
}

Loop loop_over_repeats(Lanes *lanes, const Layout *layout, int axis) {
    return (Loop){lanes, layout->axes[axis].repeats, lanes_rolled(lanes, layout), .late = true};
}

Walk walk_over(Lanes *lanes, const Layout *layout, Type type, int skipped) {
    return (Walk){lanes, layout, type, skipped, .at.rank = type.rank};
}

bool walk_next(Walk *walk) {
    /* The axes from the outermost loop to the innermost, which is the fast one. */
    const int fast = layout_fast_axis(walk->layout);
    int order[IR_MAX_RANK + 1];
    int count = 0;
    for (int axis = 0; axis < walk->type.rank; axis++)
        if (axis != fast && axis != walk->skipped)
            order[count++] = axis;
    if (walk->type.rank && fast != walk->skipped)
        order[count++] = fast;

    bool entering = !walk->started;
    walk->started = true;
    for (int depth = entering ? 0 : count - 1; depth >= 0; depth += entering ? 1 : -1) {
        if (depth == count)
            return true;
        const int axis = order[depth];
        if (entering)
            walk->loops[axis] = loop_over_repeats(walk->lanes, walk->layout, axis);
        entering = loop_next(&walk->loops[axis]);
        if (entering)
            walk->at.axes[axis] =
                coordinate_in(walk->lanes, &walk->layout->axes[axis], walk->type.shape[axis], walk->loops[axis].index);
    }
    return false;
}

Value *lanes_thread(Lanes *lanes) {
    if (lanes->mapped->threads == 1)
        return ir_i32(lanes->builder, 0);
    return ir_value(lanes->builder, OP_THREAD, type_scalar(ELEMENT_I32), 0, NULL, NULL);
}

/* A digit of the thread's number, times its weight. */
static Value *digit(Lanes *lanes, int stride, int count, int weight) {
    Builder *builder = lanes->builder;
    Value *shifted = ir_binary_with(builder, OP_SHR, lanes_thread(lanes), trailing_zeros((uint64_t)stride));
    return ir_binary_with(builder, OP_MUL, ir_binary_with(builder, OP_AND, shifted, count - 1), weight);
}

Coordinate coordinate_in(Lanes *lanes, const AxisLayout *axis, int extent, Value *repeat) {
    Builder *builder = lanes->builder;
    const int warp_span = axis->vector * axis->lanes;
    Value *index = ir_binary(builder, OP_ADD, digit(lanes, axis->lane_stride, axis->lanes, axis->vector),
                             digit(lanes, axis->warp_stride * lanes->mapped->subgroup_size, axis->warps, warp_span));
    index =
        ir_binary(builder, OP_ADD, index, ir_binary_with(builder, OP_MUL, repeat, (int64_t)warp_span * axis->warps));
    Scalar number;
    const bool before_padding = ir_constant_of(repeat, &number) && (int)number + 1 < axis->repeats;
    if (!axis_is_padded(axis, extent) || before_padding)
        return (Coordinate){index, NULL, repeat, NULL, axis->vector};
    return (Coordinate){ir_binary_with(builder, OP_MIN, index, extent - axis->vector),
                        ir_binary_with(builder, OP_LT, index, extent), repeat, NULL, axis->vector};
}

int at_vector_axis(const At *at) {
    for (int axis = 0; axis < at->rank; axis++)
        if (at->axes[axis].width > 1)
            return axis;
    return -1;
}

int at_width(const At *at) {
    const int axis = at_vector_axis(at);
    return axis < 0 ? 1 : (int)at->axes[axis].width;
}

At at_part(Lanes *lanes, const At *at, Value *offset, int width) {
    At part = *at;
    const int axis = at_vector_axis(at);
    if (axis >= 0) {
        Coordinate *along = &part.axes[axis];
        along->index = ir_binary(lanes->builder, OP_ADD, along->index, offset);
        along->element = along->element ? ir_binary(lanes->builder, OP_ADD, along->element, offset) : offset;
        along->width = width;
    }
    return part;
}

Value *owns_chunk(Lanes *lanes, const Layout *layout, const At *at) {
    Builder *builder = lanes->builder;
    Value *copy = ir_binary_with(builder, OP_AND, lanes_thread(lanes), layout_copy_bits(lanes->mapped, layout));
    Value *owns = ir_binary_with(builder, OP_EQ, copy, 0);
    for (int axis = 0; axis < at->rank; axis++)
        if (at->axes[axis].valid)
            owns = ir_binary(builder, OP_AND, owns, at->axes[axis].valid);
    return owns;
}
