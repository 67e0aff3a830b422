#include "frontend/tensor.h"

#include "ir/scalar.h"

#include <float.h>
#include <math.h>

Builder *tensor_builder(Evaluator *evaluator) {
    if (!evaluator->kernel)
        evaluator_refuse(evaluator, "a kernel's tensor cannot be used outside it");
    evaluator->kernel->location = evaluator->where;
    evaluator_spend(evaluator, STEPS_PER_OPERATION);
    if (evaluator->kernel->function->value_count > MAX_KERNEL_VALUES)
        evaluator_refuse(evaluator,
                         "the kernel passes the limit of %d operations here, with its calls and static loops written "
                         "out; use range in place of tl.static_range",
                         MAX_KERNEL_VALUES);
    return evaluator->kernel;
}

static int bits_of(Element element) {
    return ir_elements[element].bits;
}

static bool is_fp8(const Object *dtype) {
    return element_is_float(dtype->element) && bits_of(dtype->element) == 8;
}

static bool holds(Element element, Integer value) {
    const int bits = bits_of(element) - element_is_signed(element);
    return value < (Integer)1 << bits && value >= (element_is_signed(element) ? -((Integer)1 << bits) : 0);
}

static Element element_of(Evaluator *evaluator, Object *operand) {
    static const Element ladder[] = {ELEMENT_I32, ELEMENT_U32, ELEMENT_I64, ELEMENT_U64};
    switch (operand->kind) {
    case OBJECT_TENSOR: return operand->dtype->element;
    case OBJECT_BOOL: return ELEMENT_I1;
    case OBJECT_FLOAT: {
        const double size = fabs(operand->real);
        return isfinite(size) && size != 0 && (size < FLT_MIN || size > FLT_MAX) ? ELEMENT_F64 : ELEMENT_F32;
    }
    case OBJECT_INT:
        for (int i = 0; i < COUNT_OF(ladder); i++)
            if (holds(ladder[i], operand->integer))
                return ladder[i];
        evaluator_raise(evaluator, "ValueError", "%s does not fit in 64 bits", object_describe(evaluator, operand));
    case OBJECT_NUMBER:
        evaluator_refuse(evaluator, "a kernel cannot read a launcher's run-time value; pass it as an argument");
    default:
        evaluator_raise(evaluator, "TypeError", "a tensor or a number is needed here, not %s",
                        object_describe(evaluator, operand));
    }
}

static Value *constant_as(Evaluator *evaluator, Object *number, Element element) {
    const Element own = element_of(evaluator, number);
    const bool is_real = number->kind == OBJECT_FLOAT;
    const Scalar bits = is_real ? scalar_from_double(ELEMENT_F64, number->real) : (Scalar)number->integer;
    return ir_constant(tensor_builder(evaluator), element,
                       scalar_apply(OP_CAST, element, is_real ? ELEMENT_F64 : own, 0, (Scalar[3]){bits}));
}

Object *tensor_from(Evaluator *evaluator, Object *operand) {
    return operand->kind == OBJECT_TENSOR
               ? operand
               : object_tensor(evaluator, constant_as(evaluator, operand, element_of(evaluator, operand)), NULL);
}

Object *tensor_materialise(Evaluator *evaluator, Object *object) {
    if (object_is_number(object))
        return tensor_from(evaluator, object);
    if (!object_is_sequence(object))
        return object;
    evaluator_descend(evaluator);
    Object *tuple = object_sequence(evaluator, OBJECT_TUPLE, object->items.count, object->items.items);
    for (int i = 0; i < tuple->items.count; i++)
        tuple->items.items[i] = tensor_materialise(evaluator, tuple->items.items[i]);
    evaluator->depth--;
    return tuple;
}

static Object *cast_pointer(Evaluator *evaluator, Object *tensor, Object *dtype) {
    Builder *builder = tensor_builder(evaluator);
    const Element from = tensor->dtype->element;
    const Element to = dtype->element;
    if (from == to)
        return object_tensor(evaluator, tensor->value, dtype);
    if (to == ELEMENT_PTR ? !element_is_integer(from) : to != ELEMENT_I1 && to != ELEMENT_I64 && to != ELEMENT_U64)
        evaluator_raise(evaluator, "TypeError", "%s cannot be cast to %s; pointers convert to and from 64-bit integers",
                        object_describe(evaluator, tensor), object_dtype_name(evaluator, dtype));
    return object_tensor(evaluator, ir_cast(builder, ir_cast(builder, tensor->value, ELEMENT_I64), to), dtype);
}

Object *tensor_cast(Evaluator *evaluator, Object *operand, Object *dtype, bool toward_zero) {
    if (dtype->from_torch)
        dtype = object_dtype(evaluator, dtype->element);
    if (operand->kind != OBJECT_TENSOR && dtype->own_fp8)
        operand = tensor_cast(evaluator, operand, object_dtype(evaluator, ELEMENT_F64), false);
    if (operand->kind != OBJECT_TENSOR && !dtype->pointee && !toward_zero)
        return object_tensor(evaluator, constant_as(evaluator, operand, dtype->element), dtype);
    operand = tensor_from(evaluator, operand);
    if (operand->dtype->pointee || dtype->pointee)
        return cast_pointer(evaluator, operand, dtype);
    if (operand->dtype->own_fp8 != dtype->own_fp8)
        return call_library(evaluator, "tilec.fp8", "convert",
                            OBJECTS(operand, dtype, object_bool(evaluator, toward_zero)));
    const Type type = type_with_element(operand->value->type, dtype->element);
    return object_tensor(
        evaluator, ir_value(tensor_builder(evaluator), OP_CAST, type, 1, &operand->value, ATTRIBUTES(toward_zero)),
        dtype);
}

Type tensor_shape(Evaluator *evaluator, Element element, int rank, const int64_t *extents) {
    if (rank > IR_MAX_RANK)
        evaluator_raise(evaluator, "ValueError", "a tile has at most %d axes, not %d", IR_MAX_RANK, rank);
    int32_t shape[IR_MAX_RANK];
    double count = 1;
    for (int axis = 0; axis < rank; axis++) {
        if (extents[axis] < 1)
            evaluator_reject(evaluator,
                             object_string(evaluator, context_format(evaluator->context,
                                                                     "a tile's extent must be at least 1, not %lld",
                                                                     (long long)extents[axis])));
        count *= (double)extents[axis];
        shape[axis] = (int32_t)extents[axis];
    }
    if (count > IR_MAX_TILE_ELEMENTS)
        evaluator_reject(
            evaluator,
            object_string(evaluator,
                          context_format(evaluator->context,
                                         "a tile of %.0f elements passes the limit of %d; loop over smaller ones",
                                         count, IR_MAX_TILE_ELEMENTS)));
    return type_tile(element, rank, shape);
}

Type tensor_common_shape(Evaluator *evaluator, Type a, Type b) {
    const int rank = MAX(a.rank, b.rank);
    int64_t extents[IR_MAX_RANK];
    for (int back = 1; back <= rank; back++) {
        const int32_t left = back <= a.rank ? a.shape[a.rank - back] : 1;
        const int32_t right = back <= b.rank ? b.shape[b.rank - back] : 1;
        if (left != right && left != 1 && right != 1)
            evaluator_raise(evaluator, "ValueError",
                            "the shapes %s and %s do not broadcast; extents must be equal or 1",
                            object_shape_text(evaluator, a), object_shape_text(evaluator, b));
        extents[rank - back] = MAX(left, right);
    }
    return tensor_shape(evaluator, a.element, rank, extents);
}

Object *tensor_broadcast(Evaluator *evaluator, Object *tensor, Type shape) {
    const Type type = tensor->value->type;
    if (type_same_shape(type, shape))
        return tensor;
    int axes[IR_MAX_RANK];
    for (int axis = 0; axis < type.rank; axis++)
        axes[axis] = axis + shape.rank - type.rank;
    return object_tensor(evaluator, ir_broadcast(tensor_builder(evaluator), tensor->value, shape, axes), tensor->dtype);
}

static const char *element_name(Evaluator *evaluator, Element element) {
    return object_dtype_name(evaluator, object_dtype(evaluator, element));
}

static Element common_element(Evaluator *evaluator, Element a, Element b, bool dividing) {
    if (a == ELEMENT_F64 || b == ELEMENT_F64)
        return ELEMENT_F64;
    if (a == ELEMENT_F32 || b == ELEMENT_F32)
        return ELEMENT_F32;
    if (a == ELEMENT_F16 || b == ELEMENT_F16)
        return dividing ? ELEMENT_F32 : ELEMENT_F16;
    if (a == ELEMENT_BF16 || b == ELEMENT_BF16)
        return a == b && !dividing ? ELEMENT_BF16 : ELEMENT_F32;
    if (element_is_float(a) != element_is_float(b))
        evaluator_raise(evaluator, "TypeError", "%s and %s have no common type; cast one with .to()",
                        element_name(evaluator, a), element_name(evaluator, b));
    if (element_is_float(a))
        return a == b ? a : ELEMENT_F16;
    if (dividing && element_is_signed(a) != element_is_signed(b))
        evaluator_raise(evaluator, "TypeError",
                        "'/', '//' and '%%' cannot mix the signedness of %s and %s; cast one with .to()",
                        element_name(evaluator, a), element_name(evaluator, b));
    if (bits_of(a) != bits_of(b))
        return bits_of(a) > bits_of(b) ? a : b;
    return element_is_signed(a) ? b : a;
}

static int kind_rank(Element element) {
    return element_is_float(element) ? 2 : element != ELEMENT_I1;
}

/* The type in which an operand meets the other one. */
static Element meeting_element(Evaluator *evaluator, Object *operand, Object *other, Promotion promotion) {
    const Element own = element_of(evaluator, operand);
    if (own == ELEMENT_PTR)
        evaluator_raise(evaluator, "TypeError", "a pointer only takes '+' or '-' with an integer, and tl.where");
    if (promotion == PROMOTE_EXACTLY || operand->kind == OBJECT_TENSOR || other->kind != OBJECT_TENSOR)
        return own;
    const Element adopted = other->dtype->element;
    if (kind_rank(own) > kind_rank(adopted) || adopted == ELEMENT_PTR)
        return own;
    if (element_is_integer(adopted) && !holds(adopted, operand->integer))
        evaluator_raise(evaluator, "ValueError", "%s does not fit the %s that it meets; cast that to a wider type",
                        object_describe(evaluator, operand), element_name(evaluator, adopted));
    return adopted;
}

void tensor_promote(Evaluator *evaluator, Object **a, Object **b, Promotion promotion) {
    const Element left = meeting_element(evaluator, *a, *b, promotion);
    const Element right = meeting_element(evaluator, *b, *a, promotion);
    Object *dtype = object_dtype(evaluator, common_element(evaluator, left, right, promotion == PROMOTE_DIVIDING));
    if (is_fp8(dtype)) { /* which a constant has adopted, or both tensors have as their element */
        dtype = ((*a)->kind == OBJECT_TENSOR ? *a : *b)->dtype;
        if ((*b)->kind == OBJECT_TENSOR && !object_identical(dtype, (*b)->dtype))
            dtype = object_dtype(evaluator, ELEMENT_F16);
    }
    *a = tensor_cast(evaluator, *a, dtype, false);
    *b = tensor_cast(evaluator, *b, dtype, false);
}

static void broadcast_pair(Evaluator *evaluator, Object **a, Object **b) {
    const Type shape = tensor_common_shape(evaluator, (*a)->value->type, (*b)->value->type);
    *a = tensor_broadcast(evaluator, *a, shape);
    *b = tensor_broadcast(evaluator, *b, shape);
}

static bool is_pointer(const Object *operand) {
    return operand->kind == OBJECT_TENSOR && operand->dtype->pointee;
}

static Object *move_pointer(Evaluator *evaluator, Object *pointer, Object *offset, bool backward) {
    Builder *builder = tensor_builder(evaluator);
    Value *index = tensor_from(evaluator, offset)->value;
    const Element element = index->type.element;
    if (!element_is_integer(element))
        evaluator_raise(evaluator, "TypeError", "a pointer moves by an integer, not by %s",
                        object_describe(evaluator, offset));
    if (element == ELEMENT_I1 || (backward && bits_of(element) < 32))
        index = ir_cast(builder, index, ELEMENT_I32);
    else if (backward && !element_is_signed(element))
        index = ir_cast(builder, index, ELEMENT_I64);
    offset = object_tensor(evaluator, backward ? ir_unary(builder, OP_NEG, index) : index, NULL);
    broadcast_pair(evaluator, &pointer, &offset);
    const int scale = element_bytes(pointer->dtype->pointee->element);
    return object_tensor(evaluator, ir_offset(builder, pointer->value, offset->value, scale), pointer->dtype);
}

static void check_operation(Evaluator *evaluator, Operator operation, Element element) {
    const char *text = syntax_operators[operation].text;
    if (operation == OPERATOR_POWER)
        evaluator_raise(evaluator, "TypeError", "tensors have no '**'; multiply, or use libdevice.pow");
    if (element_is_float(element) && (operation <= OPERATOR_SHIFT_RIGHT || operation == OPERATOR_FLOOR_DIVIDE))
        evaluator_raise(evaluator, "TypeError", "'%s' needs integers, not %s", text, element_name(evaluator, element));
}

/* Whether `>>` fills with the sign follows the left operand as it was before promotion. */
static Value *shift_right(Builder *builder, Value *a, Value *b, bool arithmetic) {
    const Element element = a->type.element;
    if (element_is_signed(element) == arithmetic)
        return ir_binary(builder, OP_SHR, a, b);
    const Element other = element_integer(bits_of(element), arithmetic);
    return ir_bitcast(builder, ir_binary(builder, OP_SHR, ir_bitcast(builder, a, other), ir_bitcast(builder, b, other)),
                      element);
}

Object *tensor_operate(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    if (operation == OPERATOR_ADD && is_pointer(b) && !is_pointer(a))
        return move_pointer(evaluator, b, a, false);
    if ((operation == OPERATOR_ADD || operation == OPERATOR_SUBTRACT) && is_pointer(a))
        return move_pointer(evaluator, a, b, operation == OPERATOR_SUBTRACT);
    const Object *left = a;
    const bool dividing = operation >= OPERATOR_DIVIDE && operation <= OPERATOR_REMAINDER;
    tensor_promote(evaluator, &a, &b,
                   operator_compares(operation) ? PROMOTE_EXACTLY
                   : dividing                   ? PROMOTE_DIVIDING
                                                : PROMOTE_ADOPTING);
    check_operation(evaluator, operation, a->dtype->element);
    if (is_fp8(a->dtype)) {
        Object *wide = tensor_cast(evaluator, a, object_dtype(evaluator, ELEMENT_F32), false);
        wide = tensor_operate(evaluator, operation, wide, b);
        return operator_compares(operation) ? wide : tensor_cast(evaluator, wide, a->dtype, false);
    }
    if (operation == OPERATOR_DIVIDE && element_is_integer(a->dtype->element)) {
        a = tensor_cast(evaluator, a, object_dtype(evaluator, ELEMENT_F32), false);
        b = tensor_cast(evaluator, b, a->dtype, false);
    }
    broadcast_pair(evaluator, &a, &b);
    Builder *builder = tensor_builder(evaluator);
    if (operation == OPERATOR_SHIFT_RIGHT && left->kind == OBJECT_TENSOR)
        return object_tensor(evaluator,
                             shift_right(builder, a->value, b->value, element_is_signed(left->dtype->element)), NULL);
    const bool swapped = operation >= OPERATOR_GREATER;
    return object_tensor(
        evaluator, ir_binary(builder, operator_opcode(operation), (swapped ? b : a)->value, (swapped ? a : b)->value),
        NULL);
}

Object *tensor_operate_unary(Evaluator *evaluator, int sign, Object *a) {
    const Element element = a->dtype->element;
    if (element == ELEMENT_PTR || (sign == '~' && element_is_float(element)))
        evaluator_raise(evaluator, "TypeError", "'%c' does not apply to %s", sign, object_describe(evaluator, a));
    if (sign == '+' || (sign == '-' && element == ELEMENT_I1))
        return a;
    if (is_fp8(a->dtype))
        return call_library(evaluator, "tilec.fp8", "negated", OBJECTS(a));
    Builder *builder = tensor_builder(evaluator);
    return object_tensor(evaluator, sign == '~' ? ir_not(builder, a->value) : ir_unary(builder, OP_NEG, a->value),
                         NULL);
}

void tensor_check_logical(Evaluator *evaluator, Object *tensor, const char *word) {
    if (tensor->dtype->element != ELEMENT_I1)
        evaluator_raise(evaluator, "TypeError", "'%s' needs int1, not %s; compare it with 0", word,
                        object_describe(evaluator, tensor));
}

void tensor_warn(Evaluator *evaluator, Value *condition, const char *message) {
    if (!evaluator->request->checks_claims)
        return;
    Op *op = ir_op(tensor_builder(evaluator), OP_PRINT, OPERANDS(condition));
    op->attributes[1] = true;
    op->text = message;
}

void tensor_claim(Evaluator *evaluator, Object *tensor, Object *message) {
    if ((!evaluator->request->checks_claims && !evaluator->debugs) || evaluator->combining)
        return;
    Value *holds = tensor_cast(evaluator, tensor, object_dtype(evaluator, ELEMENT_I1), false)->value;
    ir_op(tensor_builder(evaluator), OP_CHECK, 1, &holds)->text = object_plain_text(evaluator, message);
}
