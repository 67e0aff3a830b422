/* Floats of 8 and 16 bits. They are kept as unsigned integers and, unless the target has the operation, computed in
 * f32, which has more than twice their digits, so that rounding twice gives what rounding once would. A conversion from
 * a wider source first makes an f32 that is rounded to odd: its last bit records that something was dropped, and the
 * second rounding comes out right. */
#include "passes/legalise/internal.h"

#include "ir/scalar.h"

#include <math.h>

typedef struct {
    Rewriter rewriter;
    const Target *target;
    Element *elements; /* by id, from before the types were changed */
} Narrowing;

/* All but the first two are encodings without their sign. */
typedef struct {
    int mantissa_bits, bias;
    int64_t sign, largest, overflow;
} Format;

static bool is_narrow(Element element) {
    return element_is_float(element) && ir_elements[element].bits < 32;
}

static Format format_of(Element element) {
    const ElementInfo *info = &ir_elements[element];
    const int64_t overflow = (int64_t)scalar_from_double(element, INFINITY);
    return (Format){.mantissa_bits = info->mantissa_bits,
                    .bias = element_bias(element),
                    .sign = (int64_t)1 << (info->bits - 1),
                    .largest = isinf(scalar_to_double(element, (Scalar)overflow)) ? overflow - 1 : overflow,
                    .overflow = overflow};
}

static Element storage_of(const Target *target, Element element) {
    return !is_narrow(element) || (element == ELEMENT_F16 && target->native_half) ? element : unsigned_like(element);
}

Value *legalise_shift_to_even(Builder *builder, Value *value, Value *count) {
    Value *odd = ir_binary_with(builder, OP_AND, ir_binary(builder, OP_SHR, value, count), 1);
    Value *below_half = ir_binary(builder, OP_SHR, number_like(builder, value, INT32_MAX),
                                  ir_binary(builder, OP_SUB, number_like(builder, count, 32), count));
    return ir_binary(builder, OP_SHR, ir_binary(builder, OP_ADD, ir_binary(builder, OP_ADD, value, odd), below_half),
                     count);
}

/* From a u32 that holds an encoding, to the bits of the f32. */
static Value *decode(Builder *builder, Value *bits, Element element) {
    const Format format = format_of(element);
    Value *magnitude = ir_binary_with(builder, OP_AND, bits, format.sign - 1);
    Value *moved = ir_binary_with(builder, OP_SHL, magnitude, F32_MANTISSA_BITS - format.mantissa_bits);
    Value *normal = ir_binary_with(builder, OP_ADD, moved, (F32_BIAS - format.bias) << F32_MANTISSA_BITS);
    Value *steps = ir_cast(builder, ir_bitcast(builder, magnitude, ELEMENT_I32), ELEMENT_F32);
    Value *subnormal = ir_binary(builder, OP_MUL, steps, ir_float(builder, ELEMENT_F32, scalar_to_double(element, 1)));
    Value *is_subnormal = ir_binary_with(builder, OP_LT, magnitude, 1 << format.mantissa_bits);
    Value *finite = choose(builder, is_subnormal, bits_of(builder, subnormal), normal);
    Value *result = choose(builder, ir_binary_with(builder, OP_LE, magnitude, format.largest), finite,
                           ir_binary_with(builder, OP_OR, moved, F32_INFINITY));
    Value *sign = ir_binary_with(builder, OP_AND, bits, format.sign);
    return ir_binary(builder, OP_OR, result, ir_binary_with(builder, OP_SHL, sign, 32 - ir_elements[element].bits));
}

/* From an f32 to a u32 that holds the nearest encoding, unless it is a NaN. */
static Value *encode(Builder *builder, Value *value, Element element) {
    const Format format = format_of(element);
    Value *bits = bits_of(builder, value);
    Value *dropped = ir_integer(builder, ELEMENT_U32, F32_MANTISSA_BITS - format.mantissa_bits);
    if (format.bias == F32_BIAS)
        return legalise_shift_to_even(builder, bits, dropped);

    Value *magnitude = ir_binary_with(builder, OP_AND, bits, F32_MAGNITUDE);
    Value *rebased = ir_binary_with(builder, OP_SUB, magnitude, (F32_BIAS - format.bias) << F32_MANTISSA_BITS);
    Value *normal = ir_binary_with(builder, OP_MIN, legalise_shift_to_even(builder, rebased, dropped), format.overflow);
    /* Adding a number whose last place is the smallest subnormal rounds to a count of those. */
    Value *anchor = ir_float(builder, ELEMENT_F32, ldexp(scalar_to_double(element, 1), F32_MANTISSA_BITS));
    Value *anchored = ir_binary(builder, OP_ADD, ir_bitcast(builder, magnitude, ELEMENT_F32), anchor);
    Value *subnormal = ir_binary(builder, OP_SUB, bits_of(builder, anchored), bits_of(builder, anchor));
    Value *is_subnormal = ir_binary_with(builder, OP_LT, magnitude, (F32_BIAS + 1 - format.bias) << F32_MANTISSA_BITS);
    Value *sign = ir_binary_with(builder, OP_SHR, bits, 32 - ir_elements[element].bits);
    return ir_binary(builder, OP_OR, choose(builder, is_subnormal, subnormal, normal),
                     ir_binary_with(builder, OP_AND, sign, format.sign));
}

/* Whether the target has an instruction that rounds an f32 to the element. */
static bool rounds_to(const Target *target, Element element) {
    return element == ELEMENT_F16    ? target->half_conversions
           : element == ELEMENT_BF16 ? target->bfloat_conversions
                                     : target->byte_conversions;
}

/* The f32 of a stored narrow float. Anything else is returned as it is. */
static Value *widen(Narrowing *narrowing, Value *stored, Element element) {
    Builder *builder = &narrowing->rewriter.builder;
    if (!is_narrow(element))
        return stored;
    if (element != ELEMENT_BF16 && rounds_to(narrowing->target, element))
        return ir_cast(builder, ir_cast(builder, ir_bitcast(builder, stored, element), ELEMENT_F16), ELEMENT_F32);
    Value *bits = ir_cast(builder, bits_of(builder, stored), ELEMENT_U32);
    bits = element == ELEMENT_BF16 ? ir_binary_with(builder, OP_SHL, bits, 16) : decode(builder, bits, element);
    return ir_bitcast(builder, bits, ELEMENT_F32);
}

/* A subnormal number's digits round alike under the least normal exponent, so they borrow that for the conversion. */
static Value *narrow_registers(Builder *builder, Value *value) {
    enum { LEAST_NORMAL = 1 << F32_MANTISSA_BITS };
    Value *bits = bits_of(builder, value);
    Value *is_small = ir_binary_with(builder, OP_EQ, ir_binary_with(builder, OP_AND, bits, F32_INFINITY), 0);
    bits = choose(builder, is_small, ir_binary_with(builder, OP_OR, bits, LEAST_NORMAL), bits);
    bits = bits_of(builder, ir_cast(builder, ir_bitcast(builder, bits, ELEMENT_F32), ELEMENT_BF16));
    return choose(builder, is_small, ir_binary_with(builder, OP_SUB, bits, LEAST_NORMAL >> 16), bits);
}

/* The stored form of the narrow float nearest to an f32. For another element the value is returned as it is. */
static Value *narrow(Narrowing *narrowing, Value *value, Element element) {
    Builder *builder = &narrowing->rewriter.builder;
    const Element storage = storage_of(narrowing->target, element);
    if (!is_narrow(element))
        return value;
    if (rounds_to(narrowing->target, element))
        return ir_bitcast(builder, ir_cast(builder, value, element), storage);
    if (element == ELEMENT_BF16 && narrowing->target->bfloat_registers &&
        type_count(value->type) * element_bytes(element) % narrowing->target->vector_bytes == 0)
        return narrow_registers(builder, value);
    Value *nan = ir_integer(builder, ELEMENT_U32, (int64_t)scalar_from_double(element, NAN));
    Value *bits = encode(builder, value, element);
    bits = choose(builder, ir_binary(builder, OP_NE, value, value), nan, bits);
    return ir_bitcast(builder, ir_cast(builder, bits, unsigned_like(element)), storage);
}

/* `nearest` is `exact` rounded, and `widened` is that in the type of `exact` again. */
static Value *step_toward_zero(Builder *builder, Value *nearest, Value *widened, Value *exact) {
    Value *grew = ir_binary(builder, OP_LT, ir_unary(builder, OP_ABS, exact), ir_unary(builder, OP_ABS, widened));
    Value *bits = bits_of(builder, nearest);
    bits = ir_binary(builder, OP_SUB, bits, ir_cast(builder, grew, bits->type.element));
    return ir_bitcast(builder, bits, nearest->type.element);
}

static Value *double_to_single(Builder *builder, Value *value, bool to_odd) {
    Value *nearest = ir_cast(builder, value, ELEMENT_F32);
    Value *widened = ir_cast(builder, nearest, ELEMENT_F64);
    Value *truncated = step_toward_zero(builder, nearest, widened, value);
    if (!to_odd)
        return truncated;
    Value *inexact = ir_cast(builder, ir_binary(builder, OP_NE, widened, value), ELEMENT_U32);
    return ir_bitcast(builder, ir_binary(builder, OP_OR, bits_of(builder, truncated), inexact), ELEMENT_F32);
}

static Value *integer_to_odd_single(Builder *builder, Value *value) {
    const bool is_signed = element_is_signed(value->type.element);
    const int spare_bits = ir_elements[value->type.element].bits - F32_MANTISSA_BITS - 1;
    Value *magnitude = bits_of(builder, is_signed ? ir_unary(builder, OP_ABS, value) : value);
    Value *zeros = ir_binary_with(builder, OP_MIN, ir_unary(builder, OP_CLZ, magnitude), spare_bits);
    Value *dropped = ir_binary(builder, OP_SHR, number_like(builder, zeros, ((int64_t)1 << spare_bits) - 1), zeros);
    Value *sticky = ir_binary(builder, OP_ADD, ir_binary(builder, OP_AND, magnitude, dropped), dropped);
    Value *odd = ir_binary(builder, OP_AND, ir_binary(builder, OP_OR, magnitude, sticky), ir_not(builder, dropped));
    Value *single = ir_cast(builder, odd, ELEMENT_F32);
    if (!is_signed)
        return single;
    return choose(builder, ir_binary_with(builder, OP_LT, value, 0), ir_unary(builder, OP_NEG, single), single);
}

static Value *convert(Narrowing *narrowing, Value *stored, Element from, Element to, bool toward_zero) {
    Builder *builder = &narrowing->rewriter.builder;
    if (from == to)
        return stored;
    Value *value = widen(narrowing, stored, from);
    if (!is_narrow(to))
        return toward_zero && from == ELEMENT_F64 && to == ELEMENT_F32 ? double_to_single(builder, value, false)
                                                                       : ir_cast(builder, value, to);
    /* An integer that f32 cannot hold overflows the formats with a smaller range either way. */
    if (from == ELEMENT_F64)
        value = double_to_single(builder, value, true);
    else if (element_is_integer(from) && ir_elements[from].bits >= 32 && format_of(to).bias == F32_BIAS)
        value = integer_to_odd_single(builder, value);
    else
        value = ir_cast(builder, value, ELEMENT_F32);
    Value *nearest = narrow(narrowing, value, to);
    if (!toward_zero || !element_is_float(from))
        return nearest;
    return step_toward_zero(builder, nearest, widen(narrowing, nearest, to), value);
}

static bool is_native(const Target *target, Opcode opcode, Element element) {
    const bool is_simple = opcode == OP_ADD || opcode == OP_SUB || opcode == OP_MUL || opcode == OP_MIN ||
                           opcode == OP_MAX || opcode == OP_NEG || opcode == OP_ABS ||
                           ir_ops[opcode].rule == RULE_COMPARE;
    return is_simple && storage_of(target, element) == element;
}

static Value *compute(Narrowing *narrowing, const Op *op, Element from, Element to) {
    Builder *builder = &narrowing->rewriter.builder;
    Value **x = rewrite_operands(&narrowing->rewriter, op);
    if (works_on_pairs(narrowing->target, op->opcode, from))
        return bits_of(
            builder, ir_binary(builder, op->opcode, ir_bitcast(builder, x[0], from), ir_bitcast(builder, x[1], from)));
    for (int i = 0; i < op->operand_count; i++)
        x[i] = widen(narrowing, x[i], from);
    const Type type = type_with_element(op->results[0]->type, is_narrow(to) ? ELEMENT_F32 : to);
    return narrow(narrowing, ir_value(builder, op->opcode, type, op->operand_count, x, op->attributes), to);
}

/* An atomic sum that has come this far is the target's own, and must keep its type. */
static Value *add_atomically(Narrowing *narrowing, const Op *op, Element element) {
    Builder *builder = &narrowing->rewriter.builder;
    Value **x = rewrite_operands(&narrowing->rewriter, op);
    x[1] = ir_bitcast(builder, x[1], element);
    Value *old = ir_value(builder, OP_UPDATE, x[1]->type, op->operand_count, x, op->attributes);
    return ir_bitcast(builder, old, op->results[0]->type.element);
}

static bool replace(Rewriter *rewriter, Op *op) {
    Narrowing *narrowing = rewriter->data;
    if (op->opcode == OP_UPDATE && is_narrow(narrowing->elements[op->results[0]->id])) {
        rewrite_set(rewriter, op->results[0], add_atomically(narrowing, op, narrowing->elements[op->results[0]->id]));
        return true;
    }
    const bool only_moves = op->opcode == OP_SELECT || op->opcode == OP_BITCAST || op->opcode == OP_ASSUME;
    if ((!ir_is_elementwise(op->opcode) && op->opcode != OP_FOLD) || only_moves || op->results[0]->type.matrix)
        return false;
    const Element from = narrowing->elements[op->operands[0]->id];
    const Element to = narrowing->elements[op->results[0]->id];
    if (op->opcode == OP_CAST)
        rewrite_set(rewriter, op->results[0],
                    convert(narrowing, rewrite_get(rewriter, op->operands[0]), from, to, op->attributes[0]));
    else if (is_narrow(from) && !is_native(narrowing->target, op->opcode, from))
        rewrite_set(rewriter, op->results[0], compute(narrowing, op, from, to));
    else
        return false;
    return true;
}

static void retype_value(Narrowing *narrowing, Value *value) {
    narrowing->elements[value->id] = value->type.element;
    if (!value->type.matrix)
        value->type.element = storage_of(narrowing->target, value->type.element);
}

static void retype(Op *op, void *narrowing) {
    for (int i = 0; i < op->result_count; i++)
        retype_value(narrowing, op->results[i]);
    for (int i = 0; i < op->region_count; i++)
        for (int j = 0; j < op->regions[i]->parameters.count; j++)
            retype_value(narrowing, op->regions[i]->parameters.items[j]);
}

/* With the types changed beforehand, every operation that only moves a value is copied as it stands. */
Function *legalise_narrow_floats(Context *context, Function *kernel, const Target *target) {
    Narrowing narrowing = {rewrite_function(context, kernel, false), target,
                           NEW_ARRAY(context, Element, kernel->value_count)};
    Rewriter *rewriter = &narrowing.rewriter;
    rewriter->hook = replace;
    rewriter->data = &narrowing;
    ir_walk(kernel->body, retype, &narrowing);
    for (int i = 0; i < kernel->body->parameters.count; i++) {
        Value *parameter = kernel->body->parameters.items[i];
        retype_value(&narrowing, parameter);
        rewrite_set(rewriter, parameter,
                    reinterpret(&rewriter->builder, rewrite_get(rewriter, parameter), parameter->type));
    }
    return rewrite_finish(rewriter, kernel);
}
