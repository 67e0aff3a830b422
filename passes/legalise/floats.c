/* Arithmetic on f32 and f64 that a target lacks, or has only loosely. All of it is free of branches, so it serves
 * vectors as it does scalars. */
#include "passes/legalise/internal.h"

#include <math.h>

static Value *add(Builder *builder, Value *a, Value *b) {
    return ir_binary(builder, OP_ADD, a, b);
}

static Value *subtract(Builder *builder, Value *a, Value *b) {
    return ir_binary(builder, OP_SUB, a, b);
}

static Value *multiply(Builder *builder, Value *a, Value *b) {
    return ir_binary(builder, OP_MUL, a, b);
}

Value *legalise_remainder(Builder *builder, const Target *target, const Op *op, Value **x) {
    (void)target;
    if (op->opcode != OP_REM || !element_is_float(x[0]->type.element))
        return NULL;
    Value *quotient = ir_unary(builder, OP_TRUNC, ir_value(builder, OP_DIV, x[0]->type, 2, x, ATTRIBUTES(true)));
    return ir_ternary(builder, OP_FMA, ir_unary(builder, OP_NEG, quotient), x[1], x[0]);
}

/* Correct rounding from a loose instruction. Its estimate of the significand is a few units off, so the residual fits
 * 32 bits and wrapping integers give it exactly. This needs neither f64, a fused multiply-add nor subnormal floats. */

/* More than the error of a loose 25-bit significand: GPU APIs allow about 3 ULP, of two units each. */
enum { ESTIMATE_MARGIN = 16 };

typedef struct {
    Value *significand; /* u32 with bit 23 set */
    Value *exponent;    /* i32, biased; below 1 for a subnormal */
    Value *is_regular;  /* finite and not zero; otherwise the fields above mean nothing */
    Value *stand_in;    /* the float itself, or 1 with its sign if it is regular */
} Unpacked;

static Unpacked unpack(Builder *builder, Value *real) {
    const int64_t one = 1 << F32_MANTISSA_BITS;
    Value *bits = bits_of(builder, real);
    Value *magnitude = ir_binary_with(builder, OP_AND, bits, F32_MAGNITUDE);
    Value *zeros = ir_binary_with(builder, OP_MAX, ir_unary(builder, OP_CLZ, magnitude), 31 - F32_MANTISSA_BITS);
    Value *shift = ir_binary_with(builder, OP_SUB, zeros, 31 - F32_MANTISSA_BITS);
    Value *fraction = ir_binary_with(builder, OP_AND, ir_binary(builder, OP_SHL, magnitude, shift), one - 1);
    Value *field = ir_binary_with(builder, OP_MAX, ir_binary_with(builder, OP_SHR, magnitude, F32_MANTISSA_BITS), 1);
    Value *is_regular = ir_binary_with(builder, OP_LT, ir_binary_with(builder, OP_SUB, magnitude, 1), F32_INFINITY - 1);
    Value *unit = ir_binary_with(builder, OP_OR, ir_binary(builder, OP_XOR, bits, magnitude), F32_BIAS * one);
    return (Unpacked){ir_binary_with(builder, OP_OR, fraction, one),
                      ir_bitcast(builder, subtract(builder, field, shift), ELEMENT_I32), is_regular,
                      choose(builder, is_regular, ir_bitcast(builder, unit, ELEMENT_F32), real)};
}

/* The bits of the f32 nearest to a 25-bit significand, which was rounded down and left this residual. */
static Value *pack(Builder *builder, Value *significand, Value *residual, Value *exponent) {
    Value *sticky = ir_cast(builder, ir_binary_with(builder, OP_NE, residual, 0), ELEMENT_U32);
    Value *digits = ir_binary(builder, OP_OR, ir_binary_with(builder, OP_SHL, significand, 1), sticky);
    Value *normal = ir_binary_with(builder, OP_MAX, exponent, 1);
    Value *lost = ir_binary_with(builder, OP_ADD, bits_of(builder, subtract(builder, normal, exponent)), 2);
    Value *rounded = legalise_shift_to_even(builder, digits, ir_binary_with(builder, OP_MIN, lost, 31));
    /* The leading one adds to the exponent field. */
    Value *field = ir_binary_with(builder, OP_SUB, ir_binary_with(builder, OP_MIN, bits_of(builder, normal), 255), 1);
    Value *bits = add(builder, ir_binary_with(builder, OP_SHL, field, F32_MANTISSA_BITS), rounded);
    return ir_binary_with(builder, OP_MIN, bits, F32_INFINITY);
}

static Value *scaled_float(Builder *builder, Value *integer, int log2_scale) {
    return ir_binary_with(builder, OP_MUL, ir_cast(builder, integer, ELEMENT_F32), (int64_t)1 << log2_scale);
}

static Value *underestimate(Builder *builder, Value *loose) {
    return ir_binary_with(builder, OP_SUB, ir_cast(builder, loose, ELEMENT_U32), ESTIMATE_MARGIN);
}

static Value *divide_exactly(Builder *builder, Value *dividend, Value *divisor) {
    const Unpacked a = unpack(builder, dividend);
    const Unpacked b = unpack(builder, divisor);
    Value *is_less = ir_cast(builder, ir_binary(builder, OP_LT, a.significand, b.significand), ELEMENT_U32);
    Value *top = ir_binary(builder, OP_SHL, a.significand, is_less);
    Value *exponent =
        subtract(builder, subtract(builder, a.exponent, b.exponent), ir_bitcast(builder, is_less, ELEMENT_I32));

    Value *estimate = underestimate(builder, ir_binary(builder, OP_DIV, scaled_float(builder, top, 24),
                                                       ir_cast(builder, b.significand, ELEMENT_F32)));
    Value *residual =
        subtract(builder, ir_binary_with(builder, OP_SHL, top, 24), multiply(builder, estimate, b.significand));
    Value *step = ir_binary(builder, OP_DIV, residual, b.significand);
    residual = subtract(builder, residual, multiply(builder, step, b.significand));
    Value *bits =
        pack(builder, add(builder, estimate, step), residual, ir_binary_with(builder, OP_ADD, exponent, F32_BIAS));

    Value *special = ir_binary(builder, OP_DIV, a.stand_in, b.stand_in);
    bits = ir_binary(builder, OP_OR, bits, ir_binary_with(builder, OP_AND, bits_of(builder, special), ~F32_MAGNITUDE));
    return choose(builder, ir_binary(builder, OP_AND, a.is_regular, b.is_regular),
                  ir_bitcast(builder, bits, ELEMENT_F32), special);
}

static Value *root_exactly(Builder *builder, Value *real) {
    const Unpacked a = unpack(builder, real);
    Value *twice_exponent = ir_binary_with(builder, OP_ADD, a.exponent, F32_BIAS);
    Value *square =
        ir_binary(builder, OP_SHL, a.significand, ir_binary_with(builder, OP_AND, bits_of(builder, twice_exponent), 1));

    Value *estimate = underestimate(builder, ir_unary(builder, OP_SQRT, scaled_float(builder, square, 25)));
    Value *low_bits = ir_binary_with(builder, OP_SHL, square, 25);
    Value *residual = subtract(builder, low_bits, multiply(builder, estimate, estimate));
    /* Newton's step lands on the root or one above it. */
    Value *root = add(builder, estimate, ir_binary(builder, OP_DIV, residual, add(builder, estimate, estimate)));
    residual = subtract(builder, low_bits, multiply(builder, root, root));
    root = subtract(builder, root, ir_binary_with(builder, OP_SHR, residual, 31));
    Value *bits = pack(builder, root, residual, ir_binary_with(builder, OP_SHR, twice_exponent, 1));

    Value *is_positive = ir_binary(builder, OP_LT, number_like(builder, real, 0), a.stand_in);
    return choose(builder, ir_binary(builder, OP_AND, a.is_regular, is_positive),
                  ir_bitcast(builder, bits, ELEMENT_F32), ir_unary(builder, OP_SQRT, a.stand_in));
}

/* A fused multiply-add from exact sums and products: Boldo and Melquiond, "Emulation of FMA and correctly rounded
 * sums", 2008. A target without the instruction cannot contract these steps. */

typedef struct {
    Value *rounded, *error;
} Exact;

static Exact exact_sum(Builder *builder, Value *a, Value *b) {
    Value *sum = add(builder, a, b);
    Value *b_part = subtract(builder, sum, a);
    Value *a_error = subtract(builder, a, subtract(builder, sum, b_part));
    return (Exact){sum, add(builder, a_error, subtract(builder, b, b_part))};
}

/* Two f64 of at most 26 digits each. */
static Exact split(Builder *builder, Value *a) {
    Value *bits = ir_binary_with(builder, OP_ADD, bits_of(builder, a), 1 << 26);
    Value *high = ir_bitcast(builder, ir_binary_with(builder, OP_AND, bits, -(1 << 27)), ELEMENT_F64);
    return (Exact){high, subtract(builder, a, high)};
}

static Exact exact_product(Builder *builder, Value *a, Value *b) {
    const Exact x = split(builder, a);
    const Exact y = split(builder, b);
    Value *product = multiply(builder, a, b);
    Value *error = subtract(builder, multiply(builder, x.rounded, y.rounded), product);
    error = add(builder, error, multiply(builder, x.rounded, y.error));
    error = add(builder, error, multiply(builder, x.error, y.rounded));
    return (Exact){product, add(builder, error, multiply(builder, x.error, y.error))};
}

static Value *is_nonzero_number(Builder *builder, Value *real) {
    return ir_binary(builder, OP_LT, number_like(builder, real, 0), ir_unary(builder, OP_ABS, real));
}

static Value *sum_to_odd(Builder *builder, Value *a, Value *b) {
    const Exact sum = exact_sum(builder, a, b);
    Value *bits = bits_of(builder, sum.rounded);
    Value *grew = ir_binary_with(builder, OP_SHR, ir_binary(builder, OP_XOR, bits, bits_of(builder, sum.error)), 63);
    Value *odd = ir_binary_with(builder, OP_OR, subtract(builder, bits, grew), 1);
    return choose(builder, is_nonzero_number(builder, sum.error), ir_bitcast(builder, odd, ELEMENT_F64), sum.rounded);
}

static Value *is_below(Builder *builder, Value *real, double limit) {
    return ir_binary(builder, OP_LT, ir_unary(builder, OP_ABS, real), ir_float(builder, ELEMENT_F64, limit));
}

static Value *is_ordinary(Builder *builder, Value *real) {
    return ir_binary(builder, OP_AND, is_nonzero_number(builder, real), is_below(builder, real, INFINITY));
}

static Value *with_sign_of(Builder *builder, Value *magnitude, Value *real) {
    Value *sign = ir_binary_with(builder, OP_AND, bits_of(builder, real), INT64_MIN);
    return ir_bitcast(builder, ir_binary(builder, OP_OR, bits_of(builder, magnitude), sign), ELEMENT_F64);
}

/* a b + c, rounded as it would be if `smallest_normal` were the smallest normal number. No step may overflow. */
static Value *fuse_in_range(Builder *builder, Value *a, Value *b, Value *c, Value *smallest_normal) {
    const Exact product = exact_product(builder, a, b);
    const Exact sum = exact_sum(builder, c, product.rounded);
    Value *rest = sum_to_odd(builder, sum.error, product.error);
    const Exact total = exact_sum(builder, sum.rounded, rest);
    Value *magnitude = ir_unary(builder, OP_ABS, total.rounded);

    /* Beside the smallest normal number, the last digit is where a subnormal has it. */
    Value *bias = with_sign_of(builder, smallest_normal, total.rounded);
    const Exact biased = exact_sum(builder, bias, total.rounded);
    Value *subnormal =
        subtract(builder, add(builder, biased.rounded, sum_to_odd(builder, biased.error, total.error)), bias);
    return choose(builder, ir_binary(builder, OP_LT, magnitude, smallest_normal),
                  with_sign_of(builder, subnormal, total.rounded),
                  choose(builder, is_nonzero_number(builder, rest), total.rounded, sum.rounded));
}

/* The factor that is further from the middle of the range, and the addend, are scaled toward it. An addend that would
 * then underflow can only break a tie, and is left as it is. */
static Value *fuse_doubles(Builder *builder, Value *a, Value *b, Value *c) {
    Value *product = multiply(builder, a, b), *one = ir_float(builder, ELEMENT_F64, 1);
    Value *largest = ir_unary(builder, OP_ABS, product);
    for (int i = 0; i < 3; i++)
        largest = ir_binary(builder, OP_MAX, largest, ir_unary(builder, OP_ABS, (Value *[]){a, b, c}[i]));
    Value *is_huge = ir_not(builder, is_below(builder, largest, 0x1p1000));
    Value *is_tiny = ir_binary(builder, OP_AND, is_below(builder, product, 0x1p-900), is_below(builder, c, 0x1p-800));
    Value *scale = choose(builder, is_huge, ir_float(builder, ELEMENT_F64, 0x1p-64),
                          choose(builder, is_tiny, ir_float(builder, ELEMENT_F64, 0x1p600), one));
    Value *a_is_smaller = ir_binary(builder, OP_LT, ir_unary(builder, OP_ABS, a), ir_unary(builder, OP_ABS, b));
    Value *scales_a = ir_binary(builder, OP_XOR, a_is_smaller, is_huge);
    Value *keeps_c = ir_binary(builder, OP_AND, is_huge, is_below(builder, c, 0x1p-900));
    Value *fused =
        fuse_in_range(builder, multiply(builder, choose(builder, scales_a, a, b), scale),
                      choose(builder, scales_a, b, a), choose(builder, keeps_c, c, multiply(builder, c, scale)),
                      choose(builder, is_tiny, ir_float(builder, ELEMENT_F64, 0x1p-422), number_like(builder, c, 0)));
    fused = choose(builder, is_ordinary(builder, c), ir_binary(builder, OP_DIV, fused, scale),
                   choose(builder, ir_binary_with(builder, OP_EQ, c, 0), product, c));
    return choose(builder, ir_binary(builder, OP_AND, is_ordinary(builder, a), is_ordinary(builder, b)), fused,
                  add(builder, product, c));
}

static Value *fuse(Builder *builder, Value **x) {
    if (x[0]->type.element == ELEMENT_F64)
        return fuse_doubles(builder, x[0], x[1], x[2]);
    Value *product = multiply(builder, ir_cast(builder, x[0], ELEMENT_F64), ir_cast(builder, x[1], ELEMENT_F64));
    return ir_cast(builder, sum_to_odd(builder, product, ir_cast(builder, x[2], ELEMENT_F64)), ELEMENT_F32);
}

static Value *power_of_fraction(Builder *builder, Value *fraction) {
    /* Minimax for 2^f on [0, 1], highest degree first; the relative error is 2.1e-9. */
    static const double coefficients[] = {
        0x1.c5417ap-13, 0x1.46d64ap-10, 0x1.3d0b92p-7, 0x1.c68912p-5, 0x1.ebfd58p-3, 0x1.62e42cp-1, 1};
    Value *sum = ir_float(builder, ELEMENT_F32, coefficients[0]);
    for (int i = 1; i < COUNT_OF(coefficients); i++)
        sum = add(builder, multiply(builder, sum, fraction), ir_float(builder, ELEMENT_F32, coefficients[i]));
    return sum;
}

/* 2^floor(x) times a polynomial in the fraction. At the two limits the power's bits are those of zero and infinity,
 * and a NaN passes through the comparisons into the fraction. */
static Value *power_of_two(Builder *builder, Value *x) {
    Value *lowest = number_like(builder, x, -F32_BIAS);
    Value *highest = number_like(builder, x, F32_BIAS + 1);
    x = choose(builder, ir_binary(builder, OP_LT, x, lowest), lowest, x);
    x = choose(builder, ir_binary(builder, OP_LT, highest, x), highest, x);
    Value *whole = ir_unary(builder, OP_FLOOR, x);
    Value *field = bits_of(builder, ir_binary_with(builder, OP_ADD, whole, (1 << F32_MANTISSA_BITS) + F32_BIAS));
    return multiply(builder, power_of_fraction(builder, subtract(builder, x, whole)),
                    ir_bitcast(builder, ir_binary_with(builder, OP_SHL, field, F32_MANTISSA_BITS), ELEMENT_F32));
}

/* The same bits in fewer steps. Results that would be subnormal are masked off, since making them is slow. */
static Value *power_by_scaling(Builder *builder, Value *x) {
    Value *power = power_of_fraction(builder, subtract(builder, x, ir_unary(builder, OP_FLOOR, x)));
    return choose(builder, ir_binary_with(builder, OP_LT, x, 1 - F32_BIAS), number_like(builder, x, 0),
                  ir_binary(builder, OP_SCALE, power, x));
}

/* Some drivers truncate and round an f64 as though it had the digits of an f32 (Mesa 26.2's lavapipe does). */
static Value *round_double(Builder *builder, Opcode opcode, Value *x) {
    Value *magnitude = ir_unary(builder, OP_ABS, x);
    Value *whole;
    if (opcode == OP_TRUNC) {
        whole = ir_unary(builder, OP_FLOOR, magnitude);
    } else {
        Value *no_fraction = ir_float(builder, ELEMENT_F64, 0x1p52);
        whole = subtract(builder, add(builder, magnitude, no_fraction), no_fraction);
        whole = choose(builder, ir_binary(builder, OP_LT, magnitude, no_fraction), whole, magnitude);
    }
    return with_sign_of(builder, whole, x);
}

Value *legalise_float(Builder *builder, const Target *target, const Op *op, Value **x) {
    const bool is_single = x[0]->type.element == ELEMENT_F32;
    const bool is_too_loose = is_single && op->attributes[0] && !target->exact_division;
    switch (op->opcode) {
    case OP_DIV: return is_too_loose ? divide_exactly(builder, x[0], x[1]) : NULL;
    case OP_SQRT: return is_too_loose ? root_exactly(builder, x[0]) : NULL;
    case OP_RSQRT:
        if (is_single && (!target->exact_division || target->quick_division))
            return NULL;
        return ir_binary(builder, OP_DIV, number_like(builder, x[0], 1), ir_unary(builder, OP_SQRT, x[0]));
    case OP_TRUNC:
    case OP_ROUND: return is_single ? NULL : round_double(builder, op->opcode, x[0]);
    case OP_FMA: return target->native_fma ? NULL : fuse(builder, x);
    case OP_EXP2:
        if (target->native_scale && type_count(x[0]->type) * element_bytes(ELEMENT_F32) % target->vector_bytes == 0)
            return power_by_scaling(builder, x[0]);
        return target->native_exp2 ? NULL : power_of_two(builder, x[0]);
    default: return NULL;
    }
}
