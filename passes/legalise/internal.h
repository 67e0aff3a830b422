/* The steps of legalise, and the small builders that they share. */
#ifndef TILEC_PASSES_LEGALISE_INTERNAL_H
#define TILEC_PASSES_LEGALISE_INTERNAL_H

#include "ir/rewrite.h"
#include "passes/target.h"

/* Each of these builds a replacement for the result of `op` from its new operands `x`, or returns NULL to keep it. */
typedef Value *Expansion(Builder *builder, const Target *target, const Op *op, Value **x);
Expansion legalise_cooperation, legalise_remainder, legalise_integer, legalise_float;

/* Changes the types in `kernel`, which is of no use afterwards. */
Function *legalise_narrow_floats(Context *context, Function *kernel, const Target *target);
Function *legalise_vectors(Context *context, Function *kernel, const Target *target);
/* Of one scalar or more. */
Value *legalise_fold(Builder *builder, Opcode opcode, int count, Value **elements);

enum { F32_MANTISSA_BITS = 23, F32_BIAS = 127, F32_INFINITY = 0x7F800000, F32_MAGNITUDE = 0x7FFFFFFF };

/* `value >> count` for a u32 and a count from 1 to 31, rounded to nearest even. The sum must not wrap. */
Value *legalise_shift_to_even(Builder *builder, Value *value, Value *count);

static inline bool works_on_pairs(const Target *target, Opcode opcode, Element element) {
    return target->paired_halves && (element == ELEMENT_F16 || element == ELEMENT_BF16) &&
           (opcode == OP_ADD || opcode == OP_SUB || opcode == OP_MUL);
}

static inline Element unsigned_like(Element element) {
    return element_integer(ir_elements[element].bits, false);
}

static inline Value *bits_of(Builder *builder, Value *value) {
    return ir_bitcast(builder, value, unsigned_like(value->type.element));
}

static inline Value *choose(Builder *builder, Value *condition, Value *if_true, Value *if_false) {
    return ir_ternary(builder, OP_SELECT, condition, if_true, if_false);
}

/* A constant of the value's element type. */
static inline Value *number_like(Builder *builder, const Value *like, int64_t number) {
    return ir_integer(builder, like->type.element, number);
}

static inline Value *element_at(Builder *builder, Value *vector, int index) {
    if (!vector->type.rank)
        return vector;
    return ir_value(builder, OP_EXTRACT, type_scalar(vector->type.element), OPERANDS(vector, ir_i32(builder, index)),
                    NULL);
}

/* One scalar stays a scalar. */
static inline Value *vector_of(Builder *builder, int count, Value *const *scalars) {
    if (count == 1)
        return scalars[0];
    return ir_value(builder, OP_VECTOR, type_vector(scalars[0]->type.element, count), count, scalars, NULL);
}

static inline Value *reinterpret(Builder *builder, Value *value, Type type) {
    return ir_value(builder, OP_BITCAST, type, OPERANDS(value), NULL);
}

#endif
