/* Loops over a layout, and the coordinates that a thread has in them. */
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"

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

void loop_open(Loop *loop, Value *count) {
    loop->op = ir_for(loop->lanes->builder, count, loop->carried_count, loop->carried);
    loop->op->attributes[FOR_UNROLL] = !loop->rolled;
    loop->op->attributes[FOR_ROLLED] = loop->rare;
    loop->index = loop->op->regions[0]->parameters.items[0];
    take_carried(loop, loop->op->regions[0]->parameters.items + 1);
}

void loop_close(Loop *loop) {
    ir_end(loop->lanes->builder, loop->op, loop->carried_count, loop->carried);
    take_carried(loop, loop->op->results);
}

bool loop_next(Loop *loop) {
    Builder *builder = loop->lanes->builder;
    if (loop->stretches)
        return stretch_next(loop);
    if ((!loop->rolled && (!loop->lanes->job->target->unrolls_loops || loop->lanes->writes_out)) || loop->count == 1) {
        loop->index = ir_i32(builder, loop->started);
        return loop->started++ < loop->count;
    }
    if (loop->op) {
        loop_close(loop);
        return false;
    }
    const int32_t count = (int32_t)loop->count;
    loop_open(loop, loop->late && loop->rolled ? lanes_late_constant(loop->lanes, &count, sizeof count, count)
                                               : ir_i32(builder, count));
    return true;
}

bool lanes_rolled(const Lanes *lanes, const Layout *layout) {
    return layout_is_rolled(lanes->job->target, lanes->mapped, layout);
}

Loop loop_over_repeats(Lanes *lanes, const Layout *layout, int axis) {
    return (Loop){lanes, layout->axes[axis].repeats, lanes_rolled(lanes, layout) && !lanes->copies, .late = true};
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
        if (entering) {
            walk->loops[axis] = loop_over_repeats(walk->lanes, walk->layout, axis);
            walk->loops[axis].stretches = plan_stretches(walk, axis, depth == count - 1);
        }
        entering = loop_next(&walk->loops[axis]);
        if (entering)
            walk->at.axes[axis] =
                coordinate_in(walk->lanes, &walk->layout->axes[axis], walk->type.shape[axis], walk->loops[axis].index);
    }
    return false;
}

Value *lanes_source(Lanes *lanes, Opcode opcode) {
    return ir_value(lanes->builder, opcode, type_scalar(ELEMENT_I32), 0, NULL, NULL);
}

Value *lanes_thread(Lanes *lanes) {
    Builder *builder = lanes->builder;
    const Function *mapped = lanes->mapped;
    Value *thread = mapped->threads == 1 ? ir_i32(builder, 0) : lanes_source(lanes, OP_THREAD);
    if (!mapped->spread)
        return thread;
    return ir_binary(
        builder, OP_ADD, thread,
        ir_binary_with(builder, OP_MUL, lanes_source(lanes, OP_BLOCK_RANK), mapped->threads / mapped->spread));
}

static Value *digit(Builder *builder, Value *number, int stride, int count) {
    Value *shifted = ir_binary_with(builder, OP_SHR, number, trailing_zeros((uint64_t)stride));
    return ir_binary_with(builder, OP_AND, shifted, count - 1);
}

Value *lanes_digit(Lanes *lanes, int stride, int count) {
    return digit(lanes->builder, lanes_thread(lanes), stride, count);
}

Value *lanes_elect(Lanes *lanes) {
    return ir_value(lanes->builder, OP_ELECT, type_scalar(ELEMENT_I1), 0, NULL, NULL);
}

void meet_subgroup(Lanes *lanes, bool global) {
    Op *barrier = ir_op(lanes->builder, OP_BARRIER, 0, NULL);
    barrier->attributes[BARRIER_SUBGROUP] = 1;
    barrier->attributes[BARRIER_GLOBAL] = global;
}

Value *warp_start(Lanes *lanes, const AxisLayout *axis, Value *repeat) {
    Builder *builder = lanes->builder;
    const int adjacent = 1 << axis->adjacent_bits;
    const int64_t span = (int64_t)axis->vector * axis->lanes;
    Value *warp = digit(builder, lanes->subgroup, axis->warp_stride, axis->warps);
    Value *outer = ir_binary_with(builder, OP_SHR, repeat, axis->adjacent_bits);
    Value *index = ir_binary(builder, OP_ADD, ir_binary_with(builder, OP_MUL, warp, span * adjacent),
                             ir_binary_with(builder, OP_MUL, outer, span * adjacent * axis->warps));
    return ir_binary(builder, OP_ADD, index,
                     ir_binary_with(builder, OP_MUL, digit(builder, repeat, 1, adjacent), span));
}

At at_plain(Value *row, Value *column, int width) {
    return (At){2, {{.index = row, .width = 1}, {.index = column, .width = width}}};
}

Coordinate coordinate_in(Lanes *lanes, const AxisLayout *axis, int extent, Value *repeat) {
    Builder *builder = lanes->builder;
    Value *lane = ir_binary_with(builder, OP_MUL, lanes_digit(lanes, axis->lane_stride, axis->lanes), axis->vector);
    Value *index = ir_binary(builder, OP_ADD, lane, warp_start(lanes, axis, repeat));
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
