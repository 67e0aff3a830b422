#include "passes/common/editing.h"

#include "ir/rewrite.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"

typedef struct {
    Context *context;
    bool (*test)(const Op *);
    Ops found;
} Search;

static void note(Op *op, void *data) {
    Search *search = data;
    if (!search->test || search->test(op))
        VEC_PUSH(search->context, &search->found, op);
}

Ops find_ops(Context *context, Region *region, bool (*test)(const Op *)) {
    Search search = {context, .test = test};
    ir_walk(region, note, &search);
    return search.found;
}

bool is_load_or_store(const Op *op) {
    return op->opcode == OP_LOAD || op->opcode == OP_STORE;
}

bool is_access(const Op *op) {
    return op->opcode == OP_LOAD || writes_memory(op);
}

bool pins_program(const Op *op) {
    return op->opcode == OP_WHILE || (op->opcode == OP_LOAD && op->attributes[ACCESS_VOLATILE]) ||
           (op->opcode == OP_ASSEMBLY && !op->attributes[ASSEMBLY_PURE]);
}

bool is_scalar_or_row(Type type, int *length) {
    if (type.rank && !*length)
        *length = type.shape[0];
    return type.rank == 0 || (type.rank == 1 && type.shape[0] == *length);
}

bool is_loop(const Op *op) {
    return op->opcode == OP_FOR || op->opcode == OP_WHILE;
}

bool is_dot(const Op *op) {
    return op->opcode == OP_DOT;
}

bool reads_first_axis(const Op *op) {
    return (op->opcode == OP_PROGRAM_ID || op->opcode == OP_PROGRAM_COUNT) && op->attributes[0] == 0;
}

bool repeats(const Op *op, int64_t times) {
    int64_t runs = 1;
    for (op = op->parent->owner; op && runs < times; op = op->parent->owner) {
        Scalar count;
        if (is_loop(op))
            runs *=
                op->opcode == OP_FOR && ir_constant_of(op->operands[0], &count) ? MIN((int64_t)count, times) : times;
    }
    return runs >= times;
}

Function *copy_kernel(Context *context, const Function *kernel, int count, Value **values) {
    Rewriter rewriter = rewrite_function(context, kernel, false);
    Function *copy = rewrite_finish(&rewriter, kernel);
    for (int i = 0; i < count; i++)
        values[i] = values[i] ? rewrite_get(&rewriter, values[i]) : NULL;
    return copy;
}

Builder build_at_start(Context *context, Function *kernel) {
    Builder builder = ir_builder(context, kernel);
    ir_build_before(&builder, kernel->body->first);
    builder.location = kernel->location;
    return builder;
}

Value *new_parameter(Builder *builder, Element element, int64_t multiple) {
    Value *value = ir_add_parameter(builder->context, builder->function, builder->function->body, type_scalar(element));
    return multiple > 1 ? ir_value(builder, OP_ASSUME, value->type, 1, &value, ATTRIBUTES(multiple)) : value;
}

Value *grid_value(Builder *builder, Opcode opcode, int axis) {
    return ir_value(builder, opcode, type_scalar(ELEMENT_I32), 0, NULL, ATTRIBUTES(axis));
}

Value *small_division(Builder *builder, Opcode opcode, Value *a, Value *b) {
    return ir_value(builder, opcode, a->type, OPERANDS(a, ir_splat(builder, b, a->type)),
                    ATTRIBUTES([DIVISION_SMALL] = 1));
}

Value *saturate(Builder *builder, Value *wide) {
    Value *low = ir_cast(builder, wide, ELEMENT_I32);
    Value *high = ir_cast(builder, ir_binary_with(builder, OP_SHR, wide, 32), ELEMENT_I32);
    return ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_EQ, high, ir_binary_with(builder, OP_SHR, low, 31)),
                      low, ir_binary_with(builder, OP_XOR, ir_binary_with(builder, OP_SHR, high, 31), INT32_MAX));
}

Value *known_within(Builder *builder, Value *integer, int64_t high) {
    return ir_binary_with(builder, OP_MIN, ir_binary_with(builder, OP_MAX, integer, 0), high);
}

Value *reduce_by(Builder *builder, Opcode opcode, Value *tile, int axis) {
    Op *reduce = ir_op(builder, OP_REDUCE, 1, &tile);
    reduce->attributes[REDUCE_AXIS] = axis;
    Region *region = ir_add_region(builder->context, reduce);
    Value *sides[2];
    for (int i = 0; i < 2; i++)
        sides[i] = ir_add_parameter(builder->context, builder->function, region, type_scalar(tile->type.element));
    ir_build_in(builder, region);
    ir_yield(builder, OPERANDS(ir_binary(builder, opcode, sides[0], sides[1])));
    ir_build_after(builder, reduce);
    return ir_result(builder, reduce, type_without_axis(tile->type, axis));
}

Op *source_load(const Value *tile, int *axis) {
    for (;; tile = tile->op->operands[0]) {
        const Op *view = ir_made_by(tile, OP_BROADCAST);
        if (view && type_count(view->operands[0]->type) == type_count(tile->type))
            *axis = source_axis(view, *axis);
        else if (!ir_made_by(tile, OP_CAST))
            return *axis < 0 ? NULL : ir_made_by(tile, OP_LOAD);
    }
}

bool is_zero(const Value *value) {
    Scalar bits;
    return ir_constant_of(value, &bits) && bits == 0;
}

bool is_in_for(const Op *op) {
    return op->parent->owner && op->parent->owner->opcode == OP_FOR;
}

bool is_in_loop(const Op *op) {
    for (op = op->parent->owner; op; op = op->parent->owner)
        if (is_loop(op))
            return true;
    return false;
}
