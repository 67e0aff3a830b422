/* Every rule keeps each bit of the result, so floats fold only where all operands are constant or nothing is computed.
 * Integer arithmetic is regrouped only in 64 bits and at the lane level: before that, the widening of offsets may still
 * give a 32-bit expression the value that it has without wrapping. */
#include "ir/fold.h"

#include "ir/scalar.h"

static bool is_constant(const Value *value) {
    Scalar bits;
    return ir_constant_of(value, &bits);
}

static Value *filled_with(Builder *builder, Type type, int64_t value) {
    return ir_splat(builder, ir_integer(builder, type.element, value), type);
}

static bool may_wrap_later(const Builder *builder, Type type) {
    return builder->function->level == LEVEL_TILE && element_is_signed(type.element) && type.element != ELEMENT_I64;
}

/* Whether a signed result differs from the one in 64 bits. */
static bool overflows(const Request *request, const Scalar *operands, Scalar result) {
    const bool grows = request->opcode == OP_ADD || request->opcode == OP_SUB || request->opcode == OP_MUL ||
                       request->opcode == OP_SHL || request->opcode == OP_NEG;
    return grows && scalar_apply(request->opcode, ELEMENT_I64, ELEMENT_I64, 0, operands) != result;
}

static Value *fold_constants(Builder *builder, const Request *request) {
    Scalar bits[3];
    for (int i = 0; i < request->count; i++)
        if (!ir_constant_of(request->operands[i], &bits[i]))
            return NULL;
    if (request->opcode == OP_LIBM || request->opcode == OP_ASSUME)
        return NULL;
    const Scalar result = scalar_apply(request->opcode, request->type.element, request->operands[0]->type.element,
                                       request->attributes[0], bits);
    if (may_wrap_later(builder, request->type) && overflows(request, bits, result))
        return NULL;
    return ir_constant(builder, request->type.element, result);
}

/* Work on splats is done once, on their scalars. */
static Value *fold_splats(Builder *builder, const Request *request) {
    Value *scalars[3];
    for (int i = 0; i < request->count; i++) {
        scalars[i] = ir_splat_of(request->operands[i]);
        if (!scalars[i])
            return NULL;
    }
    Value *scalar = ir_value(builder, request->opcode, type_scalar(request->type.element), request->count, scalars,
                             request->attributes);
    return ir_splat(builder, scalar, request->type);
}

static Value *fold_same_operands(Builder *builder, const Request *request) {
    switch (request->opcode) {
    case OP_AND:
    case OP_OR:
    case OP_MIN:
    case OP_MAX: return request->operands[0];
    case OP_EQ:
    case OP_LE: return filled_with(builder, request->type, 1);
    case OP_SUB:
    case OP_XOR:
    case OP_REM:
    case OP_NE:
    case OP_LT: return filled_with(builder, request->type, 0);
    default: return NULL;
    }
}

static bool commutes(Opcode opcode) {
    return opcode == OP_ADD || opcode == OP_MUL || opcode == OP_AND || opcode == OP_OR || opcode == OP_XOR ||
           opcode == OP_MIN || opcode == OP_MAX || opcode == OP_EQ || opcode == OP_NE;
}

/* The x of `x + constant`. */
static Op *constant_added(const Value *value) {
    Op *add = ir_made_by(value, OP_ADD);
    return add && is_constant(add->operands[1]) ? add : NULL;
}

/* Moves added constants outward, where unrolled iterations share the rest and an address takes them for free. */
static Value *regroup(Builder *builder, Opcode opcode, Value *a, Value *b) {
    const Op *left = constant_added(a);
    const Op *right = constant_added(b);
    if (opcode == OP_ADD && left && is_constant(b))
        return ir_binary(builder, OP_ADD, left->operands[0], ir_binary(builder, OP_ADD, left->operands[1], b));
    if (builder->function->level != LEVEL_LANE)
        return NULL;
    if (opcode == OP_ADD && left)
        return ir_binary(builder, OP_ADD, ir_binary(builder, OP_ADD, left->operands[0], b), left->operands[1]);
    if (opcode == OP_ADD && right)
        return ir_binary(builder, OP_ADD, ir_binary(builder, OP_ADD, a, right->operands[0]), right->operands[1]);
    if (opcode == OP_MUL && left && is_constant(b))
        return ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, left->operands[0], b),
                         ir_binary(builder, OP_MUL, left->operands[1], b));
    return NULL;
}

static Value *fold_integer_pair(Builder *builder, const Request *request) {
    const Opcode opcode = request->opcode;
    Value *a = request->operands[0];
    Value *b = request->operands[1];
    const Element element = a->type.element;
    /* Widening stops at a bitwise operation, even at one that changes nothing. */
    if (may_wrap_later(builder, a->type) && (opcode == OP_AND || opcode == OP_OR || opcode == OP_XOR))
        return NULL;
    if (a == b)
        return fold_same_operands(builder, request);
    if (commutes(opcode) && is_constant(a) && !is_constant(b))
        return ir_binary(builder, opcode, b, a);

    const bool zero = ir_is_integer(b, 0);
    const bool one = ir_is_integer(b, 1);
    const bool all_ones = ir_is_integer(b, (int64_t)scalar_from_integer(element, -1));
    switch (opcode) {
    case OP_ADD:
    case OP_SUB:
    case OP_XOR:
    case OP_SHL:
    case OP_SHR:
        if (zero)
            return a;
        break;
    case OP_MUL:
        if (zero || one)
            return zero ? b : a;
        break;
    case OP_DIV: return one ? a : NULL;
    case OP_REM: return one ? filled_with(builder, request->type, 0) : NULL;
    case OP_AND: return zero ? b : all_ones ? a : NULL;
    case OP_OR: return zero ? a : all_ones ? b : NULL;
    default: break;
    }
    return may_wrap_later(builder, a->type) ? NULL : regroup(builder, opcode, a, b);
}

/* Whether every value of one integer or float type is a value of the other. */
static bool holds_all_of(Element wide, Element narrow) {
    const ElementInfo *w = &ir_elements[wide];
    const ElementInfo *n = &ir_elements[narrow];
    if (element_is_float(wide))
        return element_is_float(narrow) && w->bits >= 32 && w->bits > n->bits;
    return element_is_integer(wide) && element_is_integer(narrow) && w->bits > n->bits &&
           (element_is_signed(wide) || !element_is_signed(narrow));
}

static Value *fold_cast(Builder *builder, const Request *request) {
    Value *a = request->operands[0];
    if (type_equal(a->type, request->type))
        return a;
    const Op *inner = ir_made_by(a, request->opcode);
    if (!inner)
        return NULL;
    Value *source = inner->operands[0];
    if (may_wrap_later(builder, request->type))
        return NULL;
    if (request->opcode == OP_BITCAST)
        return ir_value(builder, OP_BITCAST, request->type, OPERANDS(source), NULL);
    /* A cast to f8 saturates an infinity, so a round trip through f32 changes one. */
    const bool saturates = element_is_float(request->type.element) && ir_elements[request->type.element].bits == 8;
    if (holds_all_of(a->type.element, source->type.element) && !saturates && request->type.element != ELEMENT_PTR &&
        element_is_float(request->type.element) == element_is_float(a->type.element))
        return ir_value(builder, OP_CAST, request->type, OPERANDS(source), request->attributes);
    return NULL;
}

static Value *fold_select(const Request *request) {
    Value *const *x = request->operands;
    Scalar condition;
    if (ir_constant_of(x[0], &condition))
        return condition ? x[1] : x[2];
    if (ir_is_integer(x[1], 1) && ir_is_integer(x[2], 0) && request->type.element == ELEMENT_I1)
        return x[0];
    return x[1] == x[2] ? x[1] : NULL;
}

static Value *fold_offset(Builder *builder, const Request *request) {
    Value *pointer = request->operands[0];
    Value *index = request->operands[1];
    if (ir_is_integer(index, 0))
        return pointer;
    /* Only where the index is as wide as the pointer do both wrap alike. */
    const Op *add = constant_added(index);
    if (builder->function->level != LEVEL_LANE || !add ||
        ir_elements[index->type.element].bits != ir_elements[pointer->type.element].bits)
        return NULL;
    const int64_t scale = request->attributes[0];
    return ir_offset(builder, ir_offset(builder, pointer, add->operands[0], scale), add->operands[1], scale);
}

static Value *fold_elementwise(Builder *builder, const Request *request) {
    if (!type_same_shape(request->type, request->operands[0]->type))
        return request->opcode == OP_BITCAST ? fold_cast(builder, request) : NULL;
    Value *folded = request->type.rank ? fold_splats(builder, request) : fold_constants(builder, request);
    if (folded)
        return folded;
    switch (request->opcode) {
    case OP_SELECT: return fold_select(request);
    case OP_CAST:
    case OP_BITCAST: return fold_cast(builder, request);
    case OP_OFFSET: return fold_offset(builder, request);
    default: break;
    }
    if (request->count == 2 && element_is_integer(request->operands[0]->type.element))
        return fold_integer_pair(builder, request);
    return NULL;
}

static Value *fold_broadcast(Builder *builder, const Request *request) {
    Value *source = request->operands[0];
    bool identity = type_equal(source->type, request->type);
    for (int axis = 0; axis < source->type.rank; axis++)
        identity &= request->attributes[axis] == axis || source->type.shape[axis] == 1;
    if (identity)
        return source;
    const Op *inner = ir_made_by(source, OP_BROADCAST);
    if (!inner)
        return NULL;
    int64_t axes[IR_MAX_ATTRIBUTES] = {0};
    for (int axis = 0; axis < inner->operands[0]->type.rank; axis++)
        axes[axis] = inner->attributes[axis] < 0 ? -1 : request->attributes[inner->attributes[axis]];
    return ir_value(builder, OP_BROADCAST, request->type, 1, inner->operands, axes);
}

/* A reshape that only adds or drops axes of extent 1 is a broadcast. */
static Value *fold_reshape(Builder *builder, const Request *request) {
    Value *source = request->operands[0];
    if (ir_made_by(source, OP_RESHAPE))
        return ir_reshape(builder, source->op->operands[0], request->type);
    if (ir_splat_of(source))
        return ir_splat(builder, ir_splat_of(source), request->type);
    int axes[IR_MAX_RANK] = {0};
    for (int from = 0, to = 0; from < source->type.rank; from++) {
        if (source->type.shape[from] == 1)
            continue;
        while (request->type.shape[to] == 1)
            to++;
        if (request->type.shape[to] != source->type.shape[from])
            return NULL;
        axes[from] = to++;
    }
    return ir_broadcast(builder, source, request->type, axes);
}

static Value *fold_extract(Builder *builder, const Request *request) {
    Value *vector = request->operands[0];
    Value *index = request->operands[1];
    Scalar at;
    Scalar other;
    if (ir_splat_of(vector))
        return ir_splat_of(vector);
    if (ir_made_by(vector, OP_IOTA))
        return index;
    if (!vector->op || !ir_constant_of(index, &at))
        return NULL;
    if (vector->op->opcode == OP_VECTOR && at < (Scalar)vector->op->operand_count)
        return vector->op->operands[at];
    if (vector->op->opcode == OP_INSERT && ir_constant_of(vector->op->operands[1], &other))
        return other == at
                   ? vector->op->operands[2]
                   : ir_value(builder, OP_EXTRACT, request->type, OPERANDS(vector->op->operands[0], index), NULL);
    return NULL;
}

/* A vector of another's elements, in order, is that one. */
static Value *fold_vector(const Request *request) {
    const Op *first = ir_made_by(request->operands[0], OP_EXTRACT);
    if (!first || !type_equal(first->operands[0]->type, request->type))
        return NULL;
    for (int i = 0; i < request->count; i++) {
        const Op *extract = ir_made_by(request->operands[i], OP_EXTRACT);
        if (!extract || extract->operands[0] != first->operands[0] || !ir_is_integer(extract->operands[1], i))
            return NULL;
    }
    return first->operands[0];
}

Value *ir_fold(Builder *builder, const Request *request) {
    if (ir_is_elementwise(request->opcode) && ir_ops[request->opcode].effect == EFFECT_PURE)
        return fold_elementwise(builder, request);
    switch (request->opcode) {
    case OP_IOTA: return type_count(request->type) == 1 ? filled_with(builder, request->type, 0) : NULL;
    case OP_BROADCAST: return fold_broadcast(builder, request);
    case OP_RESHAPE: return fold_reshape(builder, request);
    case OP_SLICE:
    case OP_GATHER:
        if (ir_splat_of(request->operands[0]))
            return ir_splat(builder, ir_splat_of(request->operands[0]), request->type);
        return request->opcode == OP_SLICE && type_equal(request->operands[0]->type, request->type)
                   ? request->operands[0]
                   : NULL;
    case OP_EXTRACT: return fold_extract(builder, request);
    case OP_VECTOR: return fold_vector(request);
    default: return NULL;
    }
}
