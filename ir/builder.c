#include "ir/builder.h"

#include "ir/fold.h"
#include "ir/scalar.h"
#include "runtime/plan_fields.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static const int64_t no_attributes[IR_MAX_ATTRIBUTES];

Builder ir_builder(Context *context, Function *function) {
    return (Builder){.context = context, .function = function, .region = function->body};
}

void ir_build_before(Builder *builder, Op *op) {
    builder->region = op->parent;
    builder->before = op;
}

void ir_build_in(Builder *builder, Region *region) {
    builder->region = region;
    builder->before = NULL;
}

void ir_build_after(Builder *builder, Op *op) {
    builder->region = op->parent;
    builder->before = op->next;
}

Op *ir_op(Builder *builder, Opcode opcode, int count, Value *const *operands) {
    Op *op = NEW(builder->context, Op);
    op->opcode = opcode;
    op->location = builder->location;
    op->operand_count = count;
    op->operands = NEW_ARRAY(builder->context, Value *, count);
    for (int i = 0; i < count; i++)
        op->operands[i] = operands[i];
    ir_insert(builder->region, builder->before, op);
    return op;
}

Value *ir_result(Builder *builder, Op *op, Type type) {
    return ir_add_result(builder->context, builder->function, op, type);
}

static Scalar apply_libm(LibmFunction function, const Scalar *operands) {
    const double x = scalar_to_double(ELEMENT_F64, operands[0]);
    switch (function) {
    case LIBM_POW: return scalar_from_double(ELEMENT_F64, pow(x, scalar_to_double(ELEMENT_F64, operands[1])));
    case LIBM_EXP: return scalar_from_double(ELEMENT_F64, exp(x));
    case LIBM_LOG: return scalar_from_double(ELEMENT_F64, log(x));
    default: return scalar_from_double(ELEMENT_F64, log2(x));
    }
}

static void propagate_example(Value *value) {
    const Op *op = value->op;
    Scalar operands[3] = {0};
    if (op->opcode == OP_CONSTANT) {
        value->example = (Scalar)op->attributes[0];
    } else if (ir_is_elementwise(op->opcode)) {
        for (int i = 0; i < op->operand_count; i++) {
            if (!op->operands[i]->has_example)
                return;
            operands[i] = op->operands[i]->example;
        }
        value->example = op->opcode == OP_LIBM
                             ? apply_libm((LibmFunction)op->attributes[0], operands)
                             : scalar_apply(op->opcode, value->type.element, op->operands[0]->type.element,
                                            op->attributes[0], operands);
    } else {
        return;
    }
    value->has_example = true;
}

static Value *make(Builder *builder, const Request *request) {
    Op *op = ir_op(builder, request->opcode, request->count, request->operands);
    memcpy(op->attributes, request->attributes, sizeof op->attributes);
    Value *value = ir_result(builder, op, request->type);
    if (builder->function->level == LEVEL_HOST)
        propagate_example(value);
    return value;
}

/* Moves the cursor out of the loops that the operands do not depend on. Pure operations cannot trap, so this is safe
 * even if a loop never runs. A value with no operands leaves every region. */
static void hoist(Builder *builder, const Request *request) {
    int depth = 0;
    for (int i = 0; i < request->count; i++)
        depth = MAX(depth, request->operands[i]->region->depth);
    while (builder->region->depth > depth) {
        Op *owner = builder->region->owner;
        const bool is_loop = owner->opcode == OP_WHILE || owner->opcode == OP_FOR;
        if (request->count && !is_loop)
            return;
        ir_build_before(builder, owner);
    }
}

enum { MERGED_OPERANDS = 16 };

static Value *find_or_make(const Builder *builder, const Request *request) {
    struct {
        int64_t attributes[IR_MAX_ATTRIBUTES];
        Type type;
        Opcode opcode;
        uint32_t operands[MERGED_OPERANDS + 1];
    } key = {.type = request->type, .opcode = request->opcode};
    memcpy(key.attributes, request->attributes, sizeof key.attributes);
    for (int i = 0; i < request->count; i++)
        key.operands[i] = request->operands[i]->id;
    const size_t length = sizeof key - sizeof key.operands + (size_t)request->count * sizeof key.operands[0];

    void **slot = map_slot(builder->context, builder->known, &key, length);
    const Value *found = *slot;
    if (!found || !ir_encloses(found->region, builder->region)) {
        Builder outside = *builder;
        hoist(&outside, request);
        *slot = make(&outside, request);
    }
    return *slot;
}

Value *ir_value(Builder *builder, Opcode opcode, Type type, int count, Value *const *operands,
                const int64_t *attributes) {
    const Request request = {opcode, type, count, operands, attributes ? attributes : no_attributes};
    Value *folded = ir_fold(builder, &request);
    if (folded)
        return folded;
    if (builder->known && ir_ops[opcode].effect == EFFECT_PURE && count <= MERGED_OPERANDS)
        return find_or_make(builder, &request);
    return make(builder, &request);
}

Value *ir_constant(Builder *builder, Element element, Scalar bits) {
    return ir_value(builder, OP_CONSTANT, type_scalar(element), 0, NULL, ATTRIBUTES((int64_t)bits));
}

Value *ir_integer(Builder *builder, Element element, int64_t value) {
    return ir_constant(builder, element, scalar_from_integer(element, value));
}

Value *ir_float(Builder *builder, Element element, double value) {
    return ir_constant(builder, element, scalar_from_double(element, value));
}

Value *ir_i32(Builder *builder, int64_t value) {
    return ir_integer(builder, ELEMENT_I32, value);
}

Value *ir_bool(Builder *builder, bool value) {
    return ir_constant(builder, ELEMENT_I1, value);
}

static Value *elementwise(Builder *builder, Opcode opcode, Element element, int count, Value **operands,
                          const int64_t *attributes) {
    Type type = operands[0]->type;
    for (int i = 1; i < count; i++)
        if (operands[i]->type.rank)
            type = operands[i]->type;
    for (int i = 0; i < count; i++)
        operands[i] = ir_splat(builder, operands[i], type);
    return ir_value(builder, opcode, type_with_element(type, element), count, operands, attributes);
}

Value *ir_unary(Builder *builder, Opcode opcode, Value *a) {
    return ir_value(builder, opcode, a->type, OPERANDS(a), NULL);
}

Value *ir_binary(Builder *builder, Opcode opcode, Value *a, Value *b) {
    const Element element = ir_ops[opcode].rule == RULE_COMPARE ? ELEMENT_I1 : a->type.element;
    return elementwise(builder, opcode, element, 2, (Value *[]){a, b}, NULL);
}

Value *ir_binary_with(Builder *builder, Opcode opcode, Value *a, int64_t b) {
    return ir_binary(builder, opcode, a, ir_integer(builder, a->type.element, b));
}

Value *ir_ternary(Builder *builder, Opcode opcode, Value *a, Value *b, Value *c) {
    return elementwise(builder, opcode, c->type.element, 3, (Value *[]){a, b, c}, NULL);
}

Value *ir_not(Builder *builder, Value *a) {
    return ir_binary_with(builder, OP_XOR, a, -1);
}

Value *ir_cast(Builder *builder, Value *a, Element element) {
    return ir_value(builder, OP_CAST, type_with_element(a->type, element), 1, &a, NULL);
}

Value *ir_bitcast(Builder *builder, Value *a, Element element) {
    return ir_value(builder, OP_BITCAST, type_with_element(a->type, element), 1, &a, NULL);
}

Value *ir_offset(Builder *builder, Value *pointer, Value *index, int64_t scale_bytes) {
    return elementwise(builder, OP_OFFSET, pointer->type.element, 2, (Value *[]){pointer, index},
                       ATTRIBUTES(scale_bytes));
}

Value *ir_iota(Builder *builder, int32_t length) {
    return ir_value(builder, OP_IOTA, type_tile(ELEMENT_I32, 1, &length), 0, NULL, NULL);
}

Value *ir_splat(Builder *builder, Value *scalar, Type like) {
    if (scalar->type.rank || !like.rank) {
        assert(type_same_shape(scalar->type, like));
        return scalar;
    }
    return ir_broadcast(builder, scalar, like, NULL);
}

Value *ir_broadcast(Builder *builder, Value *value, Type like, const int *axes) {
    int64_t attributes[IR_MAX_ATTRIBUTES] = {0};
    for (int axis = 0; axis < value->type.rank; axis++)
        attributes[axis] = value->type.shape[axis] == 1 ? -1 : axes[axis];
    return ir_value(builder, OP_BROADCAST, type_with_element(like, value->type.element), 1, &value, attributes);
}

Value *ir_reshape(Builder *builder, Value *value, Type like) {
    return ir_value(builder, OP_RESHAPE, type_with_element(like, value->type.element), 1, &value, NULL);
}

Value *ir_coordinates(Builder *builder, Type like, int axis) {
    return ir_broadcast(builder, ir_iota(builder, like.shape[axis]), like, (int[IR_MAX_RANK]){axis});
}

Op *ir_for(Builder *builder, Value *count, int carried_count, Value *const *initial) {
    Value **operands = NEW_ARRAY(builder->context, Value *, carried_count + 1);
    operands[0] = count;
    for (int i = 0; i < carried_count; i++)
        operands[i + 1] = initial[i];
    Op *op = ir_op(builder, OP_FOR, carried_count + 1, operands);
    Region *body = ir_add_region(builder->context, op);
    for (int i = 0; i <= carried_count; i++)
        ir_add_parameter(builder->context, builder->function, body, operands[i]->type);
    ir_build_in(builder, body);
    return op;
}

Op *ir_if(Builder *builder, Value *condition) {
    Op *op = ir_op(builder, OP_IF, 1, &condition);
    ir_add_region(builder->context, op);
    ir_add_region(builder->context, op);
    ir_build_in(builder, op->regions[0]);
    return op;
}

void ir_yield(Builder *builder, int count, Value *const *values) {
    ir_op(builder, OP_YIELD, count, values);
}

void ir_else(Builder *builder, Op *op, int count, Value *const *values) {
    ir_yield(builder, count, values);
    ir_build_in(builder, op->regions[1]);
}

void ir_end(Builder *builder, Op *op, int count, Value *const *values) {
    if (op->opcode == OP_IF && builder->region == op->regions[0])
        ir_else(builder, op, 0, NULL);
    ir_yield(builder, count, values);
    for (int i = 0; i < count; i++)
        ir_result(builder, op, values[i]->type);
    ir_build_after(builder, op);
}
