/* Converts a few bits of a word to a float, as quantised weights need. The instructions that convert integers are slow.
 * Under the exponent at which the lowest of those bits counts one, they make a float that is larger by just a power of
 * two. The subtraction of that can add a small constant too. Two f16 take the same steps at once. */
#include "codegen/ptx_internal.h"

#include <stdlib.h>

enum { FRACTION_BITS = 23, BYTE_BITS = 8, HALF_BITS = 16, WORD_BITS = 32 };
enum { LARGEST_ADDED = 1 << 16, LARGEST_ADDED_TO_HALF = 512 };

/* An integer that equals so many bits of another, from `shift` up, plus a constant. */
typedef struct {
    const Value *word;
    int shift, bits;
    bool is_signed;
    int64_t added;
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

/* The float `(word & mask) ^ flipped` is larger than the integer by `excess`. */
typedef struct {
    int64_t mask, flipped;
    double excess;
} Encoding;

/* For the field where it lies `shift` bits up. Flipping a signed one's top bit adds half of its range. */
static Encoding encoding_of(Field field, Element real, int shift) {
    const int fraction_bits = ir_elements[real].mantissa_bits;
    const int64_t half = (int64_t)field.is_signed << (field.bits - 1);
    return (Encoding){(((int64_t)1 << field.bits) - 1) << shift,
                      (int64_t)(element_bias(real) + fraction_bits - shift) << fraction_bits | half << shift,
                      (double)(((int64_t)1 << (fraction_bits - shift)) + half - field.added)};
}

static LLVMValueRef encode(LlvmEmitter *emitter, LLVMValueRef word, int64_t mask, int64_t flipped) {
    return ptx_get(emitter, ELEMENT_U32, VALUES(word, ptx_i32(emitter, mask), ptx_i32(emitter, flipped)),
                   "lop3.b32 $0, $1, $2, $3, (0xF0 & 0xCC) ^ 0xAA;");
}

/* Fields of one word share the shift that brings them under the exponent. */
static LLVMValueRef field_to_single(LlvmEmitter *emitter, Field field) {
    LLVMBuilderRef builder = emitter->builder;
    const int dropped = field.shift + field.bits <= FRACTION_BITS               ? 0
                        : field.shift % HALF_BITS + field.bits <= FRACTION_BITS ? field.shift / HALF_BITS * HALF_BITS
                                                                                : field.shift;
    LLVMValueRef word = emitter->values[field.word->id];
    word = LLVMBuildLShr(builder, word, LLVMConstInt(LLVMTypeOf(word), (uint64_t)dropped, false), "");
    word = LLVMBuildIntCast2(builder, word, LLVMInt32TypeInContext(emitter->llvm), false, "");
    const Encoding encoding = encoding_of(field, ELEMENT_F32, field.shift - dropped);
    word = encode(emitter, word, encoding.mask, encoding.flipped);
    LLVMTypeRef single = llvm_type(emitter, type_scalar(ELEMENT_F32));
    return LLVMBuildFSub(builder, LLVMBuildBitCast(builder, word, single, ""), LLVMConstReal(single, encoding.excess),
                         "");
}

/* Whether the integer is a short field plus a small constant. */
static bool find_field(const Value *integer, Field *field) {
    if (!is_plain_integer(integer))
        return false;
    const Op *sum = integer->op;
    Scalar bits = 0;
    if (sum && (sum->opcode == OP_ADD || sum->opcode == OP_SUB) && integer->type.element == ELEMENT_I32 &&
        ir_constant_of(sum->operands[1], &bits))
        integer = sum->operands[0];
    *field = (Field){integer, 0, bits_in(integer), element_is_signed(integer->type.element),
                     bits && sum->opcode == OP_SUB ? -(int64_t)bits : (int64_t)bits};
    while (trace(field)) {
    }
    return field->bits <= HALF_BITS && llabs(field->added) <= LARGEST_ADDED;
}

LLVMValueRef ptx_convert_field(LlvmEmitter *emitter, const Op *cast) {
    const Type type = cast->results[0]->type;
    Field field;
    if ((type.element != ELEMENT_F32 && type.element != ELEMENT_F16) || !find_field(cast->operands[0], &field))
        return NULL;
    return LLVMBuildFPCast(emitter->builder, field_to_single(emitter, field), llvm_type(emitter, type), "");
}

/* Whether the f16 is converted from a field that lies within one byte of a 32-bit word. */
static bool find_byte_field(const Value *half, Field *field) {
    const Op *cast = ir_made_by(half, OP_CAST);
    if (cast && cast->operands[0]->type.element == ELEMENT_F32)
        cast = ir_made_by(cast->operands[0], OP_CAST);
    return cast && find_field(cast->operands[0], field) && bits_in(field->word) == WORD_BITS &&
           field->shift % BYTE_BITS + field->bits <= BYTE_BITS && llabs(field->added) <= LARGEST_ADDED_TO_HALF;
}

/* Each field's byte goes to the bottom of its half of a word, and then both are converted at once. */
LLVMValueRef ptx_convert_fields(LlvmEmitter *emitter, const Op *vector) {
    const Type type = vector->results[0]->type;
    Field low, high;
    if (type.element != ELEMENT_F16 || !find_byte_field(vector->operands[0], &low) ||
        !find_byte_field(vector->operands[1], &high))
        return NULL;
    const Encoding encodings[] = {encoding_of(low, ELEMENT_F16, low.shift % BYTE_BITS),
                                  encoding_of(high, ELEMENT_F16, high.shift % BYTE_BITS)};
    const int bytes = low.shift / BYTE_BITS | (WORD_BITS + high.shift) / BYTE_BITS << BYTE_BITS;
    LLVMValueRef word =
        ptx_call(emitter, "llvm.nvvm.prmt", type_scalar(ELEMENT_U32),
                 VALUES(emitter->values[low.word->id], emitter->values[high.word->id], ptx_i32(emitter, bytes)));
    word = encode(emitter, word, encodings[0].mask | encodings[1].mask << HALF_BITS,
                  encodings[0].flipped | encodings[1].flipped << HALF_BITS);
    LLVMTypeRef half = llvm_type(emitter, type_scalar(ELEMENT_F16));
    LLVMValueRef excess[] = {LLVMConstReal(half, encodings[0].excess), LLVMConstReal(half, encodings[1].excess)};
    return LLVMBuildFSub(emitter->builder, LLVMBuildBitCast(emitter->builder, word, llvm_type(emitter, type), ""),
                         LLVMConstVector(excess, COUNT_OF(excess)), "");
}
