/* Integer arithmetic. In SPIR-V and LLVM a division by zero, an oversized shift and a float that does not fit its
 * integer are undefined, and on a CPU the first one traps, so their operands are made safe here. */
#include "passes/legalise/internal.h"

#include <math.h>

static Opcode logical_opcode(Opcode opcode) {
    switch (opcode) {
    case OP_ADD:
    case OP_SUB: return OP_XOR;
    case OP_MUL:
    case OP_DIV:
    case OP_MIN: return OP_AND;
    case OP_MAX: return OP_OR;
    default: return opcode;
    }
}

static Value *one_bit(Builder *builder, const Op *op, Value **x) {
    switch (op->opcode) {
    case OP_NEG:
    case OP_ABS: return x[0];
    case OP_REM:
    case OP_MULHI: return ir_bool(builder, false);
    case OP_CLZ: return ir_not(builder, x[0]);
    case OP_SHL:
    case OP_SHR: return ir_binary(builder, OP_AND, x[0], ir_not(builder, x[1]));
    case OP_LT: return ir_binary(builder, OP_AND, ir_not(builder, x[0]), x[1]);
    case OP_LE: return ir_binary(builder, OP_OR, ir_not(builder, x[0]), x[1]);
    case OP_FOLD:
        return ir_value(builder, OP_FOLD, op->results[0]->type, 1, x,
                        ATTRIBUTES(logical_opcode((Opcode)op->attributes[0])));
    default:
        return logical_opcode(op->opcode) == op->opcode ? NULL
                                                        : ir_binary(builder, logical_opcode(op->opcode), x[0], x[1]);
    }
}

/* No processor divides vectors of integers. A float with more digits than they have gives the quotient exactly. */
static Value *divide_narrow(Builder *builder, Value *a, Value *b) {
    if (!a->type.rank)
        return ir_binary(builder, OP_DIV, a, b);
    const Element real = ir_elements[a->type.element].bits < 32 ? ELEMENT_F32 : ELEMENT_F64;
    Value *quotient = ir_value(builder, OP_DIV, type_with_element(a->type, real),
                               OPERANDS(ir_cast(builder, a, real), ir_cast(builder, b, real)), ATTRIBUTES(true));
    return ir_cast(builder, quotient, a->type.element);
}

/* Of u64. Each round takes a quotient from f32 that is just too small, which leaves under 2^-18 of the true one. */
static Value *divide_by_estimates(Builder *builder, Value *a, Value *b) {
    enum { ROUNDS = 4 };
    Value *inverse =
        ir_binary(builder, OP_DIV, ir_float(builder, ELEMENT_F32, 1 - 0x1p-19), ir_cast(builder, b, ELEMENT_F32));
    Op *loop = ir_for(builder, ir_i32(builder, ROUNDS), OPERANDS(number_like(builder, a, 0), a));
    loop->attributes[FOR_ROLLED] = true;
    Value *const *carried = loop->regions[0]->parameters.items + 1;
    Value *part =
        ir_cast(builder, ir_binary(builder, OP_MUL, ir_cast(builder, carried[1], ELEMENT_F32), inverse), ELEMENT_U64);
    Value *quotient = ir_binary(builder, OP_ADD, carried[0], part);
    Value *rest = ir_binary(builder, OP_SUB, carried[1], ir_binary(builder, OP_MUL, part, b));
    ir_end(builder, loop, OPERANDS(quotient, rest));
    return choose(builder, ir_binary(builder, OP_LT, loop->results[1], b), loop->results[0],
                  ir_binary_with(builder, OP_ADD, loop->results[0], 1));
}

/* A GPU's own 64-bit division is a slow subroutine, and NVIDIA's compiler (driver 580) can take the results of several
 * calls of it for one value. */
static Value *divide_wide_unsigned(Builder *builder, const Target *target, Value *a, Value *b) {
    Scalar constant;
    if (ir_constant_of(b, &constant) && (constant & (constant - 1)) == 0)
        return ir_binary_with(builder, OP_SHR, a, __builtin_ctzll(constant));
    Value *all_bits = ir_binary(builder, OP_OR, a, b);
    if (all_bits->type.rank)
        all_bits = ir_value(builder, OP_FOLD, type_scalar(ELEMENT_U64), OPERANDS(all_bits), ATTRIBUTES(OP_OR));
    /* The short division may be hoisted out of the branch, where the divisor's low half could be zero. */
    Value *low_divisor = ir_binary_with(builder, OP_MAX, ir_cast(builder, b, ELEMENT_U32), 1);
    Op *branch = ir_if(builder, ir_binary_with(builder, OP_LE, all_bits, UINT32_MAX));
    Value *quotient = divide_narrow(builder, ir_cast(builder, a, ELEMENT_U32), low_divisor);
    ir_else(builder, branch, OPERANDS(ir_cast(builder, quotient, ELEMENT_U64)));
    quotient = target->quick_wide_division ? ir_binary(builder, OP_DIV, a, b) : divide_by_estimates(builder, a, b);
    ir_end(builder, branch, 1, &quotient);
    return branch->results[0];
}

static Value *divide_wide(Builder *builder, const Target *target, Value *a, Value *b) {
    if (!element_is_signed(a->type.element))
        return divide_wide_unsigned(builder, target, a, b);
    Value *magnitude = divide_wide_unsigned(builder, target, bits_of(builder, ir_unary(builder, OP_ABS, a)),
                                            bits_of(builder, ir_unary(builder, OP_ABS, b)));
    magnitude = ir_bitcast(builder, magnitude, a->type.element);
    Value *negative = ir_binary_with(builder, OP_LT, ir_binary(builder, OP_XOR, a, b), 0);
    return choose(builder, negative, ir_unary(builder, OP_NEG, magnitude), magnitude);
}

/* The guard looks at the divisor alone, so that it leaves a loop together with the divisor. */
static Value *divide(Builder *builder, const Target *target, Value *a, Value *b) {
    const bool is_signed = element_is_signed(b->type.element);
    Value *is_unsafe = is_signed
                           ? ir_binary_with(builder, OP_LT, bits_of(builder, ir_binary_with(builder, OP_ADD, b, 1)), 2)
                           : ir_binary_with(builder, OP_EQ, b, 0);
    Value *divisor = choose(builder, is_unsafe, number_like(builder, b, 1), b);
    const bool is_wide = ir_elements[b->type.element].bits == 64;
    Scalar constant;
    Value *quotient;
    const bool is_constant = ir_constant_of(b, &constant);
    if (is_wide ? target->quick_wide_division && (is_constant || !b->type.rank) : is_constant)
        quotient = ir_binary(builder, OP_DIV, a, divisor);
    else
        quotient = is_wide ? divide_wide(builder, target, a, divisor) : divide_narrow(builder, a, divisor);
    return is_signed ? choose(builder, is_unsafe, ir_unary(builder, OP_NEG, a), quotient) : quotient;
}

static Value *shift(Builder *builder, Opcode opcode, Value *a, Value *count) {
    const int last = ir_elements[a->type.element].bits - 1;
    Scalar constant;
    if (ir_constant_of(count, &constant) && constant <= (Scalar)last)
        return NULL;
    if (opcode == OP_SHR && element_is_signed(a->type.element)) {
        Value *limited = ir_binary_with(builder, OP_MIN, bits_of(builder, count), last);
        return ir_binary(builder, OP_SHR, a, ir_bitcast(builder, limited, a->type.element));
    }
    Value *shifted = ir_binary(builder, opcode, a, ir_binary_with(builder, OP_AND, count, last));
    return choose(builder, ir_binary_with(builder, OP_LE, bits_of(builder, count), last), shifted,
                  number_like(builder, a, 0));
}

static Value *low_half(Builder *builder, Value *wide) {
    return ir_binary_with(builder, OP_AND, wide, UINT32_MAX);
}

static Value *high_half(Builder *builder, Value *wide) {
    return ir_binary_with(builder, OP_SHR, wide, 32);
}

static Value *multiply_add(Builder *builder, Value *a, Value *b, Value *c) {
    return ir_binary(builder, OP_ADD, ir_binary(builder, OP_MUL, a, b), c);
}

static Value *high_product(Builder *builder, Value *a, Value *b) {
    const int bits = ir_elements[a->type.element].bits;
    if (bits < 64) {
        const Element wide = element_integer(2 * bits, false);
        Value *product = ir_binary(builder, OP_MUL, ir_cast(builder, a, wide), ir_cast(builder, b, wide));
        return ir_binary_with(builder, OP_SHR, product, bits);
    }
    Value *a_low = low_half(builder, a);
    Value *a_high = high_half(builder, a);
    Value *b_low = low_half(builder, b);
    Value *b_high = high_half(builder, b);
    Value *first = multiply_add(builder, a_high, b_low, high_half(builder, ir_binary(builder, OP_MUL, a_low, b_low)));
    Value *second = multiply_add(builder, a_low, b_high, low_half(builder, first));
    return multiply_add(builder, a_high, b_high,
                        ir_binary(builder, OP_ADD, high_half(builder, first), high_half(builder, second)));
}

static Value *leading_zeros(Builder *builder, Value *a) {
    const int bits = ir_elements[a->type.element].bits;
    Value *low = ir_unary(builder, OP_CLZ, ir_cast(builder, a, ELEMENT_U32));
    if (bits <= 32)
        return ir_binary_with(builder, OP_SUB, low, 32 - bits);
    Value *high = ir_unary(builder, OP_CLZ, ir_cast(builder, high_half(builder, a), ELEMENT_U32));
    return choose(builder, ir_binary_with(builder, OP_LT, high, 32), high, ir_binary_with(builder, OP_ADD, low, 32));
}

static Value *saturate(Builder *builder, Value *real, Element element) {
    const int magnitude_bits = ir_elements[element].bits - element_is_signed(element);
    Value *limit = ir_float(builder, real->type.element, ldexp(1, magnitude_bits));
    Value *lowest = element_is_signed(element) ? ir_unary(builder, OP_NEG, limit) : number_like(builder, real, 0);
    Value *raised = choose(builder, ir_binary(builder, OP_LT, real, lowest), lowest, real);
    Value *inside = choose(builder, ir_binary(builder, OP_LT, real, limit), raised, number_like(builder, real, 0));
    Value *largest = ir_constant(builder, element, UINT64_MAX >> (64 - magnitude_bits));
    return choose(builder, ir_binary(builder, OP_LE, limit, real), largest, ir_cast(builder, inside, element));
}

Value *legalise_integer(Builder *builder, const Target *target, const Op *op, Value **x) {
    const Element from = x[0]->type.element;
    const Element to = op->results[0]->type.element;
    if (op->opcode == OP_CAST && element_is_float(from) && element_is_integer(to) && to != ELEMENT_I1)
        return saturate(builder, x[0], to);
    if (!element_is_integer(from))
        return NULL;
    if (from == ELEMENT_I1)
        return one_bit(builder, op, x);
    switch (op->opcode) {
    case OP_DIV: return divide(builder, target, x[0], x[1]);
    /* A shader's remainder is undefined for a negative operand, and a quotient is usually wanted as well. */
    case OP_REM:
        return ir_binary(builder, OP_SUB, x[0], ir_binary(builder, OP_MUL, divide(builder, target, x[0], x[1]), x[1]));
    case OP_SHL:
    case OP_SHR: return shift(builder, op->opcode, x[0], x[1]);
    case OP_ABS: return element_is_signed(from) ? NULL : x[0];
    case OP_MULHI: return ir_cast(builder, high_product(builder, bits_of(builder, x[0]), bits_of(builder, x[1])), to);
    case OP_CLZ: return ir_cast(builder, leading_zeros(builder, bits_of(builder, x[0])), to);
    default: return NULL;
    }
}
