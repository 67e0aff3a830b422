/* Floats are computed in double and rounded once to their own format. For add, subtract, multiply, divide and square
 * root that equals the correctly rounded result, since a double has more than twice the digits of any narrower one. */
#include "ir/scalar.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static Scalar wrap(Element element, uint64_t value) {
    const int spare = 64 - ir_elements[element].bits;
    return element_is_signed(element) ? (Scalar)((int64_t)(value << spare) >> spare) : value << spare >> spare;
}

/* The formats of 8 and 16 bits. */
typedef struct {
    int mantissa_bits, bias;
    Scalar sign, largest, nan; /* the infinity, where there is one, is largest + 1 */
} Format;

static Format format_of(Element element) {
    const int bits = ir_elements[element].bits;
    const int mantissa_bits = ir_elements[element].mantissa_bits;
    const Scalar sign = (Scalar)1 << (bits - 1);
    const Scalar infinity = (sign - 1) >> mantissa_bits << mantissa_bits;
    Format format = {mantissa_bits, element_bias(element), sign, infinity - 1, sign - 1};
    if (element == ELEMENT_F8E4)
        format.largest = format.nan - 1;
    return format;
}

static double decode(Element element, Scalar bits) {
    const Format format = format_of(element);
    const Scalar magnitude = bits & (format.sign - 1);
    const Scalar one = (Scalar)1 << format.mantissa_bits;
    const int exponent = (int)(magnitude >> format.mantissa_bits);
    double value = magnitude == format.largest + 1 && element != ELEMENT_F8E4 ? INFINITY : NAN;
    if (magnitude <= format.largest)
        value = ldexp((double)(exponent ? magnitude % one + one : magnitude),
                      MAX(exponent, 1) - format.bias - format.mantissa_bits);
    return bits & format.sign ? -value : value;
}

static Scalar encode(Element element, double value, bool toward_zero) {
    const Format format = format_of(element);
    const Scalar sign = signbit(value) ? format.sign : 0;
    const bool saturates = ir_elements[element].bits == 8;
    if (isnan(value))
        return format.nan;
    if (isinf(value))
        return sign | (format.largest + !saturates);
    if (value == 0)
        return sign;
    const int exponent = MAX(ilogb(value), 1 - format.bias);
    const double scaled = ldexp(fabs(value), format.mantissa_bits - exponent);
    /* The leading one, and a carry out of the mantissa, add to the exponent field. */
    const Scalar magnitude = ((Scalar)(exponent + format.bias - 1) << format.mantissa_bits) +
                             (Scalar)(toward_zero ? trunc(scaled) : nearbyint(scaled));
    return sign | MIN(magnitude, format.largest + !(saturates || toward_zero));
}

double scalar_to_double(Element element, Scalar bits) {
    if (element == ELEMENT_F32) {
        const uint32_t word = (uint32_t)bits;
        float value;
        memcpy(&value, &word, sizeof value);
        return value;
    }
    if (element == ELEMENT_F64) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (element_is_float(element))
        return decode(element, bits);
    return element_is_signed(element) ? (double)(int64_t)bits : (double)bits;
}

static Scalar saturate(Element element, double value) {
    const int magnitude_bits = ir_elements[element].bits - element_is_signed(element);
    const double limit = ldexp(1, magnitude_bits);
    const Scalar largest = UINT64_MAX >> (64 - magnitude_bits);
    if (isnan(value))
        return 0;
    if (value >= limit)
        return largest;
    if (!element_is_signed(element))
        return value <= 0 ? 0 : (Scalar)value;
    return value <= -limit ? ~largest : (Scalar)(int64_t)value;
}

static Scalar round_to(Element element, double value, bool toward_zero) {
    if (element == ELEMENT_F32) {
        float narrow = (float)value;
        if (toward_zero && fabs((double)narrow) > fabs(value))
            narrow = nextafterf(narrow, 0);
        uint32_t word;
        memcpy(&word, &narrow, sizeof word);
        return word;
    }
    if (element == ELEMENT_F64) {
        Scalar bits;
        memcpy(&bits, &value, sizeof bits);
        return bits;
    }
    if (element_is_float(element))
        return encode(element, value, toward_zero);
    return element == ELEMENT_I1 ? value != 0 : saturate(element, value);
}

Scalar scalar_from_double(Element element, double value) {
    return round_to(element, value, false);
}

static Scalar integer_to_float(Element element, bool negative, uint64_t magnitude) {
    /* Bits that a double would round away are kept as one sticky bit, so that the result is rounded only once. */
    if (element != ELEMENT_F64 && magnitude >> 53 && magnitude & 0x7FF)
        magnitude = (magnitude & ~(uint64_t)0x7FF) | 0x800;
    return scalar_from_double(element, negative ? -(double)magnitude : (double)magnitude);
}

Scalar scalar_from_integer(Element element, int64_t value) {
    if (element_is_float(element))
        return integer_to_float(element, value < 0, value < 0 ? -(uint64_t)value : (uint64_t)value);
    return wrap(element, (uint64_t)value);
}

Scalar scalar_read(Element element, const void *memory) {
    uint64_t bits = 0;
    memcpy(&bits, memory, (size_t)element_bytes(element));
    return element == ELEMENT_I1 ? bits != 0 : wrap(element, bits);
}

void scalar_write(Element element, void *memory, Scalar bits) {
    memcpy(memory, &bits, (size_t)element_bytes(element));
}

static Scalar cast(Element result, Element source, bool toward_zero, Scalar value) {
    if (result == source)
        return value;
    if (element_is_float(source))
        return round_to(result, scalar_to_double(source, value), toward_zero);
    if (result == ELEMENT_I1)
        return value != 0;
    if (element_is_float(result) && !element_is_signed(source))
        return integer_to_float(result, false, value);
    return scalar_from_integer(result, (int64_t)value);
}

static uint64_t high_product(uint64_t a, uint64_t b, int bits) {
    __extension__ typedef unsigned __int128 Wide;
    const uint64_t mask = UINT64_MAX >> (64 - bits);
    return (uint64_t)((Wide)(a & mask) * (b & mask) >> bits);
}

static uint64_t apply_integer(Opcode opcode, Element element, const Scalar *x) {
    const bool is_signed = element_is_signed(element);
    const int bits = ir_elements[element].bits;
    const uint64_t a = x[0];
    const uint64_t b = ir_ops[opcode].operands > 1 ? x[1] : 0;
    const bool less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    switch (opcode) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV:
        if (b == 0 || (is_signed && b == UINT64_MAX))
            return a * b;
        return is_signed ? (uint64_t)((int64_t)a / (int64_t)b) : a / b;
    case OP_REM:
        if (b == 0 || (is_signed && b == UINT64_MAX))
            return 0;
        return is_signed ? (uint64_t)((int64_t)a % (int64_t)b) : a % b;
    case OP_MIN: return less ? a : b;
    case OP_MAX: return less ? b : a;
    case OP_NEG: return -a;
    case OP_ABS: return less ? -a : a;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_SHL: return b < (uint64_t)bits ? a << b : 0;
    case OP_SHR: return is_signed ? (uint64_t)((int64_t)a >> MIN(b, 63)) : b < 64 ? a >> b : 0;
    case OP_MULHI: return high_product(a, b, bits);
    case OP_CLZ: return (uint64_t)(a ? __builtin_clzll(a << (64 - bits)) : bits);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return less;
    default: assert(opcode == OP_LE); return less || a == b;
    }
}

static double apply_float(Opcode opcode, Element element, const Scalar *x) {
    const double a = scalar_to_double(element, x[0]);
    const double b = ir_ops[opcode].operands > 1 ? scalar_to_double(element, x[1]) : 0;
    switch (opcode) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_REM: return fma(-trunc(scalar_to_double(element, scalar_from_double(element, a / b))), b, a);
    case OP_MIN: return a < b || isnan(b) ? a : b;
    case OP_MAX: return a > b || isnan(b) ? a : b;
    case OP_NEG: return -a;
    case OP_ABS: return fabs(a);
    case OP_FMA:
        if (element == ELEMENT_F32)
            return fmaf((float)a, (float)b, (float)scalar_to_double(element, x[2]));
        return fma(a, b, scalar_to_double(element, x[2]));
    case OP_EXP2: return exp2(a);
    case OP_SCALE: return (isinf(b) ? 1 : a) * exp2(floor(b));
    case OP_SQRT: return sqrt(a);
    case OP_RSQRT: return 1 / sqrt(a);
    case OP_FLOOR: return floor(a);
    case OP_CEIL: return ceil(a);
    case OP_TRUNC: return trunc(a);
    case OP_ROUND: return nearbyint(a);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    default: assert(opcode == OP_LE); return a <= b;
    }
}

Scalar scalar_apply(Opcode opcode, Element result, Element source, int64_t attribute, const Scalar *operands) {
    switch (opcode) {
    case OP_SELECT: return operands[0] ? operands[1] : operands[2];
    case OP_CAST: return cast(result, source, attribute != 0, operands[0]);
    case OP_BITCAST: return wrap(result, operands[0]);
    case OP_OFFSET: return wrap(result, operands[0] + operands[1] * (uint64_t)attribute);
    case OP_ASSUME: return operands[0];
    default: break;
    }
    if (element_is_float(source))
        return scalar_from_double(result, apply_float(opcode, source, operands));
    return wrap(result, apply_integer(opcode, source, operands));
}

Scalar scalar_identity(Opcode opcode, Element element) {
    const bool is_float = element_is_float(element);
    switch (opcode) {
    case OP_MUL: return scalar_from_integer(element, 1);
    case OP_AND: return scalar_from_integer(element, -1);
    /* Only a NaN leaves a NaN as it is. */
    case OP_MIN: return scalar_from_double(element, is_float ? NAN : INFINITY);
    case OP_MAX: return element == ELEMENT_I1 ? 0 : scalar_from_double(element, is_float ? NAN : -INFINITY);
    default: return scalar_from_double(element, is_float ? -0.0 : 0);
    }
}
