/* A reduction within a warp: each thread combines its chunks, then its vector's elements, and then the lanes exchange.
 *
 * A user's function has no identity, so a partial result comes with a flag that says whether it holds anything yet.
 * Once the loop is unrolled, and without padding, the flags are constants and vanish. */
#include "ir/scalar.h"
#include "passes/common/combine.h"
#include "passes/lanes/lanes.h"
#include "passes/mapped/layouts.h"

typedef struct {
    Lanes *lanes;
    const Op *op;
    int count;
    bool simple;
    Opcode opcode;
} Reduction;

/* One value for each operand, and then the flag. */
typedef Value **Partial;

static Partial new_partial(const Reduction *reduction) {
    return NEW_ARRAY(reduction->lanes->builder->context, Value *, reduction->count + 1);
}

static void merge(const Reduction *reduction, Partial into, Value *const *more) {
    Builder *builder = reduction->lanes->builder;
    const int flag = reduction->count;
    Value **both = combine(&reduction->lanes->scalars, reduction->op->regions[0], into, more);
    for (int i = 0; i < reduction->count; i++)
        into[i] = ir_ternary(builder, OP_SELECT, into[flag],
                             ir_ternary(builder, OP_SELECT, more[flag], both[i], into[i]), more[i]);
    into[flag] = ir_binary(builder, OP_OR, into[flag], more[flag]);
}

static Partial reduce_chunks(const Reduction *reduction, const Walk *walk) {
    At at = walk->at;
    Lanes *lanes = reduction->lanes;
    Builder *builder = lanes->builder;
    const Op *op = reduction->op;
    const int axis = (int)op->attributes[REDUCE_AXIS];
    const AxisLayout *along = &op->layout->axes[axis];
    const int extent = op->operands[0]->type.shape[axis];
    const bool padded = axis_is_padded(along, extent);
    const bool from_identity = reduction->simple && (padded || along->repeats > 1);

    Partial total = new_partial(reduction);
    for (int i = 0; i < reduction->count; i++) {
        const Element element = op->operands[i]->type.element;
        Value *start = ir_constant(builder, element, from_identity ? scalar_identity(reduction->opcode, element) : 0);
        total[i] = ir_splat(builder, start, type_vector(element, layout_vector(op->layout)));
    }
    total[reduction->count] = ir_bool(builder, from_identity);
    if (reduces_in_rows(lanes, op)) {
        total[0] = reduce_row(op, walk);
        return total;
    }
    Loop loop = loop_over_repeats(lanes, op->layout, axis);
    loop.stretches = plan_stretches(walk, axis, true);
    loop.carried = total;
    loop.carried_count = reduction->count + !from_identity;
    while (loop_next(&loop)) {
        at.axes[axis] = coordinate_in(lanes, along, extent, loop.index);
        Partial chunk = new_partial(reduction);
        for (int i = 0; i < reduction->count; i++)
            chunk[i] = lanes_read(lanes, op->operands[i], &at);
        chunk[reduction->count] = at.axes[axis].valid ? at.axes[axis].valid : ir_bool(builder, true);
        merge(reduction, total, chunk);
    }
    if (!padded)
        total[reduction->count] = ir_bool(builder, true);
    return total;
}

static void reduce_vector(const Reduction *reduction, Partial total, int width) {
    Lanes *lanes = reduction->lanes;
    Builder *builder = lanes->builder;
    if (reduction->simple && width > 1) {
        total[0] =
            ir_value(builder, OP_FOLD, type_scalar(total[0]->type.element), 1, total, ATTRIBUTES(reduction->opcode));
        return;
    }
    Partial upper = new_partial(reduction);
    for (width /= 2; width >= 1; width /= 2) {
        for (int i = 0; i < reduction->count; i++) {
            upper[i] = lanes_part(lanes, total[i], ir_i32(builder, width), width);
            total[i] = lanes_part(lanes, total[i], ir_i32(builder, 0), width);
        }
        Value **both = combine(&lanes->scalars, reduction->op->regions[0], total, upper);
        for (int i = 0; i < reduction->count; i++)
            total[i] = both[i];
    }
}

static Value *across_lanes(Lanes *lanes, Opcode opcode, Value *value, const int64_t *attributes) {
    const int width = (int)type_count(value->type);
    Value **elements = NEW_ARRAY(lanes->builder->context, Value *, width);
    for (int i = 0; i < width; i++) {
        Value *element = lanes_extract(lanes, value, ir_i32(lanes->builder, i));
        elements[i] = ir_value(lanes->builder, opcode, element->type, 1, &element, attributes);
    }
    return lanes_join(lanes, width, elements);
}

static void reduce_lanes(const Reduction *reduction, Partial total, const AxisLayout *along) {
    Lanes *lanes = reduction->lanes;
    Builder *builder = lanes->builder;
    if (reduction->simple && along->lanes > 1 && along->lane_stride == 1) {
        total[0] = across_lanes(lanes, OP_LANE_FOLD, total[0], ATTRIBUTES(reduction->opcode, along->lanes));
        return;
    }
    Partial other = new_partial(reduction);
    for (int bit = along->lane_stride; bit < along->lane_stride * along->lanes; bit *= 2) {
        /* Both lanes must get the same answer, so both put the lower one's value on the left. */
        Value *upper = reduction->simple ? ir_bool(builder, false)
                                         : ir_binary_with(builder, OP_NE,
                                                          ir_binary_with(builder, OP_AND, lanes_thread(lanes), bit), 0);
        for (int i = 0; i <= reduction->count; i++) {
            Scalar constant;
            Value *mine = total[i];
            Value *theirs =
                ir_constant_of(mine, &constant) ? mine : across_lanes(lanes, OP_SHUFFLE, mine, ATTRIBUTES(bit));
            total[i] = ir_ternary(builder, OP_SELECT, upper, theirs, mine);
            other[i] = ir_ternary(builder, OP_SELECT, upper, mine, theirs);
        }
        merge(reduction, total, other);
    }
}

static At result_at(Lanes *lanes, const Op *op, At at) {
    const int axis = (int)op->attributes[REDUCE_AXIS];
    const Value *result = op->results[0];
    if (op->attributes[REDUCE_PARTIAL]) {
        at.axes[axis] =
            coordinate_in(lanes, &result->layout->axes[axis], result->type.shape[axis], ir_i32(lanes->builder, 0));
        return at;
    }
    at.rank--;
    for (int i = axis; i < at.rank; i++)
        at.axes[i] = at.axes[i + 1];
    return at;
}

void lower_reduce(Lanes *lanes, const Op *op) {
    const int axis = (int)op->attributes[REDUCE_AXIS];
    Reduction reduction = {lanes, op, op->operand_count, .simple = false};
    reduction.simple = combines_by(op->regions[0], &reduction.opcode);
    for (int i = 0; i < op->result_count; i++)
        lanes_reserve(lanes, op->results[i]);
    Walk walk = walk_over(lanes, op->layout, op->operands[0]->type, axis);
    const Op *maker = op->operands[0]->op;
    const bool makes = maker && is_made_by_reduction(lanes, maker) && !lanes->storage[op->operands[0]->id];
    if (makes)
        lanes_reserve(lanes, op->operands[0]);
    walk_serves(&walk, makes ? maker : op);
    if (folds_rows_together(op, &walk)) {
        while (walk_next(&walk))
            set_row_aside(op, &walk, reduce_chunks(&reduction, &walk)[0]);
        fold_rows(op, &walk);
        return;
    }
    while (walk_next(&walk)) {
        Partial total = reduce_chunks(&reduction, &walk);
        reduce_vector(&reduction, total, op->layout->axes[axis].vector);
        reduce_lanes(&reduction, total, &op->layout->axes[axis]);
        const At at = result_at(lanes, op, walk.at);
        if (lanes->mapped->spread && at.rank) {
            exchange_partials(lanes, op, &at, total);
            continue;
        }
        for (int i = 0; i < op->result_count; i++) {
            if (at.rank)
                lanes_write(lanes, op->results[i], &at, total[i]);
            else
                rewrite_set(&lanes->scalars, op->results[i], total[i]);
        }
    }
}
