/* Converts a few bits of a word to a float, as quantised weights need. The instructions that convert integers are slow.
 * Under the exponent at which the lowest of those bits counts one, they make a float that is larger by just a power of
 * two. The subtraction of that can add a small constant too. */
#include "codegen/ptx_internal.h"

#include <stdlib.h>

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127, MOST_BITS = 16, LARGEST_ADDED = 1 << 16 };

/* An integer that equals so many bits of another, from `shift` up. */
typedef struct {
    const Value *word;
    int shift, bits;
    bool is_signed;
} Field;

static int bits_in(const Value *value) {
    return ir_elements[value->type.element].bits;
}

static bool is_plain_integer(const Value *value) {
    return element_is_integer(value->type.element) && value->type.element != ELEMENT_I1 && !value->type.rank;
}

/* Finds the same field in what its word is computed from, if it can. */
static bool trace(Field *field) {
    const Op *op = field->word->op;
    if (!op || op->region_count || !op->operand_count || !is_plain_integer(op->operands[0]))
        return false;
    const Value *source = op->operands[0];
    Scalar constant = 0;
    if (op->opcode == OP_AND && ir_constant_of(op->operands[1], &constant)) {
        const Scalar mask = constant >> field->shift & UINT64_MAX >> (64 - field->bits);
        if (!mask || mask & (mask + 1))
            return false;
        field->is_signed &= __builtin_popcountll(mask) == field->bits;
        field->bits = __builtin_popcountll(mask);
    } else if (op->opcode == OP_CAST || op->opcode == OP_BITCAST ||
               (op->opcode == OP_SHR && ir_constant_of(op->operands[1], &constant) && constant < 64)) {
        /* Past the source's last bit come zeros, or copies of its sign. */
        const int left = bits_in(source) - field->shift - (int)constant;
        const bool extends_sign = element_is_signed(source->type.element);
        if (left < 1 || (left < field->bits && extends_sign && !field->is_signed))
            return false;
        field->is_signed &= left >= field->bits || extends_sign;
        field->shift += (int)constant;
        field->bits = MIN(field->bits, left);
    } else {
        return false;
    }
    field->word = source;
    return true;
}

static Field field_of(const Value *value) {
    Field field = {value, 0, bits_in(value), element_is_signed(value->type.element)};
    while (trace(&field)) {
    }
    return field;
}

/* Fields of one word share the shift that brings them under the exponent. */
static LLVMValueRef field_to_single(LlvmEmitter *emitter, Field field, int64_t added) {
    LLVMBuilderRef builder = emitter->builder;
    const int dropped = field.shift + field.bits <= FRACTION_BITS               ? 0
                        : field.shift % MOST_BITS + field.bits <= FRACTION_BITS ? field.shift / MOST_BITS * MOST_BITS
                                                                                : field.shift;
    const int shift = field.shift - dropped;
    LLVMValueRef word = emitter->values[field.word->id];
    word = LLVMBuildLShr(builder, word, LLVMConstInt(LLVMTypeOf(word), (uint64_t)dropped, false), "");
    word = LLVMBuildIntCast2(builder, word, LLVMInt32TypeInContext(emitter->llvm), false, "");

    /* Flipping a signed field's top bit adds half of its range. */
    const int64_t half = (int64_t)field.is_signed << (field.bits - 1);
    const int64_t exponent = (int64_t)(EXPONENT_BIAS + FRACTION_BITS - shift) << FRACTION_BITS;
    LLVMValueRef mask = ptx_i32(emitter, (((int64_t)1 << field.bits) - 1) << shift);
    word = ptx_get(emitter, ELEMENT_U32, VALUES(word, mask, ptx_i32(emitter, exponent | half << shift)),
                   "lop3.b32 $0, $1, $2, $3, (0xF0 & 0xCC) ^ 0xAA;");
    LLVMTypeRef single = llvm_type(emitter, type_scalar(ELEMENT_F32));
    const int64_t excess = ((int64_t)1 << (FRACTION_BITS - shift)) + half - added;
    return LLVMBuildFSub(builder, LLVMBuildBitCast(builder, word, single, ""), LLVMConstReal(single, (double)excess),
                         "");
}

LLVMValueRef ptx_convert_field(LlvmEmitter *emitter, const Op *cast) {
    const Value *integer = cast->operands[0];
    const Type type = cast->results[0]->type;
    if ((type.element != ELEMENT_F32 && type.element != ELEMENT_F16) || !is_plain_integer(integer))
        return NULL;
    const Op *sum = integer->op;
    Scalar bits = 0;
    if (sum && (sum->opcode == OP_ADD || sum->opcode == OP_SUB) && integer->type.element == ELEMENT_I32 &&
        ir_constant_of(sum->operands[1], &bits))
        integer = sum->operands[0];
    const int64_t added = bits && sum->opcode == OP_SUB ? -(int64_t)bits : (int64_t)bits;
    const Field field = field_of(integer);
    if (field.bits > MOST_BITS || llabs(added) > LARGEST_ADDED)
        return NULL;
    return LLVMBuildFPCast(emitter->builder, field_to_single(emitter, field, added), llvm_type(emitter, type), "");
}
