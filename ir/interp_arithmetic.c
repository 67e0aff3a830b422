/* Elementwise steps and matrix products. scalar_apply defines the arithmetic; the commonest operations have loops of
 * their own here, which a test holds to the same bits. */
#include "ir/interp_machine.h"

#include "ir/scalar.h"

#include <math.h>
#include <string.h>

static float to_f32(Scalar bits) {
    const uint32_t word = (uint32_t)bits;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

static Scalar from_f32(float value) {
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    return word;
}

static double to_f64(Scalar bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static Scalar from_f64(double value) {
    Scalar bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static Scalar from_i32(Scalar value) {
    return (Scalar)(int64_t)(int32_t)(uint32_t)value;
}

#define A (registers[a + i])
#define B (registers[b + i])
#define C (registers[c + i])
#define LOOP(name, expression)                                                                                         \
    static const Step *name(Machine *machine, Scalar *registers, const Step *step) {                                   \
        const size_t a = step->operands[0], b = step->operands[1], c = step->operands[2];                              \
        Scalar *result = registers + step->result;                                                                     \
        (void)machine, (void)b, (void)c;                                                                               \
        for (size_t i = 0, count = step->count; i < count; i++)                                                        \
            result[i] = (expression);                                                                                  \
        return step + 1;                                                                                               \
    }

/* clang-format off */
LOOP(add_f32, from_f32(to_f32(A) + to_f32(B)))
LOOP(sub_f32, from_f32(to_f32(A) - to_f32(B)))
LOOP(mul_f32, from_f32(to_f32(A) * to_f32(B)))
LOOP(div_f32, from_f32(to_f32(A) / to_f32(B)))
LOOP(fma_f32, from_f32(fmaf(to_f32(A), to_f32(B), to_f32(C))))
LOOP(lt_f32, to_f32(A) < to_f32(B))
LOOP(le_f32, to_f32(A) <= to_f32(B))
LOOP(add_i32, from_i32(A + B))
LOOP(sub_i32, from_i32(A - B))
LOOP(mul_i32, from_i32(A * B))
LOOP(shl_i32, B < 32 ? from_i32(A << B) : 0)
LOOP(narrow_i32, from_i32(A))
LOOP(add_i64, A + B)
LOOP(sub_i64, A - B)
LOOP(mul_i64, A * B)
LOOP(lt_signed, (int64_t)A < (int64_t)B)
LOOP(le_signed, (int64_t)A <= (int64_t)B)
LOOP(shr_signed, (Scalar)((int64_t)A >> MIN(B, 63)))
LOOP(eq_integer, A == B)
LOOP(ne_integer, A != B)
LOOP(and_integer, A & B)
LOOP(or_integer, A | B)
LOOP(xor_integer, A ^ B)
LOOP(select_any, A ? B : C)
LOOP(offset_ptr, A + B * (Scalar)step->op->attributes[0])
LOOP(offset_sptr, (uint32_t)(A + B * (Scalar)step->op->attributes[0]))
/* clang-format on */

static const Step *apply_any(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    const Op *op = step->op;
    Scalar operands[STEP_OPERANDS];
    for (uint32_t i = 0; i < step->count; i++) {
        for (int j = 0; j < op->operand_count; j++)
            operands[j] = registers[step->operands[j] + i];
        registers[step->result + i] =
            scalar_apply(op->opcode, step->element, step->source, op->attributes[0], operands);
    }
    return step + 1;
}

/* A lane's bitcast between vectors of different lengths. */
static const Step *regroup_bits(Machine *machine, Scalar *registers, const Step *step) {
    (void)machine;
    const uint32_t from_bits = (uint32_t)ir_elements[step->source].bits;
    const uint32_t to_bits = (uint32_t)ir_elements[step->element].bits;
    const uint32_t piece_bits = MIN(from_bits, to_bits);
    for (uint32_t i = 0; i < step->count; i++) {
        Scalar bits = 0;
        for (uint32_t done = 0, at = i * to_bits; done < to_bits; done += piece_bits, at += piece_bits) {
            const Scalar piece = registers[step->operands[0] + at / from_bits] >> at % from_bits;
            bits |= (piece & UINT64_MAX >> (64 - piece_bits)) << done;
        }
        registers[step->result + i] = scalar_apply(OP_BITCAST, step->element, step->element, 0, &bits);
    }
    return step + 1;
}

#define BITWISE [OP_AND] = and_integer, [OP_OR] = or_integer, [OP_XOR] = xor_integer
#define SIGNED                                                                                                         \
    BITWISE, [OP_EQ] = eq_integer, [OP_NE] = ne_integer, [OP_LT] = lt_signed, [OP_LE] = le_signed, [OP_SHR] = shr_signed

/* By the first operand's element type. */
static StepFunction *const loops[ELEMENT_COUNT][OP_COUNT] = {
    [ELEMENT_I1] = {BITWISE, [OP_SELECT] = select_any},
    [ELEMENT_I32] = {SIGNED, [OP_ADD] = add_i32, [OP_SUB] = sub_i32, [OP_MUL] = mul_i32, [OP_SHL] = shl_i32},
    [ELEMENT_I64] = {SIGNED, [OP_ADD] = add_i64, [OP_SUB] = sub_i64, [OP_MUL] = mul_i64},
    [ELEMENT_U32] = {BITWISE},
    [ELEMENT_F32] = {[OP_ADD] = add_f32,
                     [OP_SUB] = sub_f32,
                     [OP_MUL] = mul_f32,
                     [OP_DIV] = div_f32,
                     [OP_FMA] = fma_f32,
                     [OP_LT] = lt_f32,
                     [OP_LE] = le_f32},
    [ELEMENT_PTR] = {[OP_OFFSET] = offset_ptr},
    [ELEMENT_SPTR] = {[OP_OFFSET] = offset_sptr},
};

StepFunction *interp_elementwise(const Op *op) {
    const Element source = op->operands[0]->type.element, result = op->results[0]->type.element;
    if (op->opcode == OP_BITCAST && ir_elements[source].bits != ir_elements[result].bits)
        return regroup_bits;
    if (op->opcode == OP_CAST && element_is_integer(source) && result == ELEMENT_I64)
        return step_copy;
    if (op->opcode == OP_CAST && element_is_integer(source) && result == ELEMENT_I32)
        return narrow_i32;
    return loops[source][op->opcode] ? loops[source][op->opcode] : apply_any;
}

static void widen(Type type, Scalar *elements) {
    for (int64_t i = 0, count = type_count(type); i < count; i++)
        elements[i] = from_f64(scalar_to_double(type.element, elements[i]));
}

static void add_scaled_row(bool is_float, Scalar *restrict sums, const Scalar *restrict row, Scalar factor,
                           int length) {
    if (is_float)
        for (int i = 0; i < length; i++)
            sums[i] = from_f64(to_f64(sums[i]) + to_f64(factor) * to_f64(row[i]));
    else
        for (int i = 0; i < length; i++)
            sums[i] += factor * row[i];
}

void interp_product(const Op *op, Scalar *a, Scalar *b, Scalar *c) {
    const Type type = op->results[0]->type;
    const bool is_float = element_is_float(type.element);
    const int m = type.shape[type.rank - 2], n = type.shape[type.rank - 1];
    const int k = op->operands[0]->type.shape[type.rank - 1];
    const int64_t count = type_count(type);
    if (is_float) {
        widen(op->operands[0]->type, a);
        widen(op->operands[1]->type, b);
        widen(type, c);
    }
    for (int64_t row = 0; row < count / n; row++)
        for (int64_t i = 0; i < k; i++)
            add_scaled_row(is_float, c + row * n, b + (row / m * k + i) * n, a[row * k + i], n);
    for (int64_t i = 0; i < count; i++)
        c[i] = is_float ? scalar_from_double(type.element, to_f64(c[i]))
                        : scalar_from_integer(type.element, (int64_t)c[i]);
}
