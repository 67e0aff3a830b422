/* The arithmetic for which PTX has something better than LLVM's own operations, and that between lanes. */
#include "codegen/ptx_internal.h"

enum { ALL_LANES = -1, LAST_LANE = 31 };

static LLVMValueRef element_of(LlvmEmitter *emitter, LLVMValueRef vector, int index) {
    return LLVMBuildExtractElement(emitter->builder, vector, ptx_i32(emitter, index), "");
}

static bool is_byte_float(Element element) {
    return element == ELEMENT_F8E4 || element == ELEMENT_F8E5;
}

/* Two f32 as bf16 in a u32, or as f8 in a u16. */
static LLVMValueRef round_pair(LlvmEmitter *emitter, Element to, LLVMValueRef low, LLVMValueRef high) {
    if (to != ELEMENT_BF16)
        return ptx_call(emitter, to == ELEMENT_F8E4 ? "llvm.nvvm.ff.to.e4m3x2.rn" : "llvm.nvvm.ff.to.e5m2x2.rn",
                        type_scalar(ELEMENT_U16), VALUES(high, low));
    LLVMValueRef pair = LLVMGetPoison(llvm_type(emitter, type_vector(ELEMENT_F32, 2)));
    pair = LLVMBuildInsertElement(emitter->builder, pair, low, ptx_i32(emitter, 0), "");
    pair = LLVMBuildInsertElement(emitter->builder, pair, high, ptx_i32(emitter, 1), "");
    pair = LLVMBuildFPTrunc(emitter->builder, pair, LLVMVectorType(LLVMBFloatTypeInContext(emitter->llvm), 2), "");
    return LLVMBuildBitCast(emitter->builder, pair, llvm_type(emitter, type_scalar(ELEMENT_U32)), "");
}

/* From f32 to a scalar or a word's worth of bf16 or f8. */
static LLVMValueRef round_narrow(LlvmEmitter *emitter, LLVMValueRef value, Type to) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = llvm_type(emitter, to);
    if (!to.rank)
        return LLVMBuildTrunc(builder, round_pair(emitter, to.element, value, LLVMConstNull(LLVMTypeOf(value))), type,
                              "");
    LLVMValueRef word = round_pair(emitter, to.element, element_of(emitter, value, 0), element_of(emitter, value, 1));
    if (is_byte_float(to.element)) {
        LLVMValueRef high =
            round_pair(emitter, to.element, element_of(emitter, value, 2), element_of(emitter, value, 3));
        LLVMValueRef halves = LLVMGetPoison(llvm_type(emitter, type_vector(ELEMENT_U16, 2)));
        halves = LLVMBuildInsertElement(builder, halves, word, ptx_i32(emitter, 0), "");
        word = LLVMBuildInsertElement(builder, halves, high, ptx_i32(emitter, 1), "");
    }
    return LLVMBuildBitCast(builder, word, type, "");
}

/* From one or two f8 to f16. */
static LLVMValueRef widen_bytes(LlvmEmitter *emitter, LLVMValueRef value, Type from) {
    LLVMTypeRef pair = llvm_type(emitter, type_scalar(ELEMENT_U16));
    LLVMValueRef halves = ptx_call(
        emitter, from.element == ELEMENT_F8E4 ? "llvm.nvvm.e4m3x2.to.f16x2.rn" : "llvm.nvvm.e5m2x2.to.f16x2.rn",
        type_vector(ELEMENT_F16, 2),
        VALUES(LLVMBuildCast(emitter->builder, from.rank ? LLVMBitCast : LLVMZExt, value, pair, "")));
    return from.rank ? halves : element_of(emitter, halves, 0);
}

static LLVMValueRef convert(LlvmEmitter *emitter, const Op *op) {
    const Type from = op->operands[0]->type, to = op->results[0]->type;
    if (element_is_integer(from.element))
        return ptx_convert_field(emitter, op);
    if (is_byte_float(from.element))
        return widen_bytes(emitter, llvm_operand(emitter, op, 0), from);
    if (!is_byte_float(to.element) && to.element != ELEMENT_BF16)
        return NULL;
    /* The source is an f16 where folding has dropped its exact step to f32. */
    LLVMTypeRef single = llvm_type(emitter, type_with_element(from, ELEMENT_F32));
    return round_narrow(emitter, LLVMBuildFPCast(emitter->builder, llvm_operand(emitter, op, 0), single, ""), to);
}

/* No two steps are fused, so the results are those of going through f32. A bf16 is an integer to the rest of the
 * emitter. */
static LLVMValueRef compute_halves(LlvmEmitter *emitter, const Op *op, LLVMOpcode opcode) {
    LLVMBuilderRef builder = emitter->builder;
    const Type type = op->results[0]->type;
    if (type.element != ELEMENT_BF16 && type.element != ELEMENT_F16)
        return NULL;
    LLVMTypeRef real = (type.element == ELEMENT_F16 ? LLVMHalfTypeInContext : LLVMBFloatTypeInContext)(emitter->llvm);
    real = type.rank ? LLVMVectorType(real, (unsigned)type.shape[0]) : real;
    LLVMValueRef left = LLVMBuildBitCast(builder, llvm_operand(emitter, op, 0), real, "");
    LLVMValueRef right = LLVMBuildBitCast(builder, llvm_operand(emitter, op, 1), real, "");
    return LLVMBuildBitCast(builder, LLVMBuildBinOp(builder, opcode, left, right, ""), llvm_type(emitter, type), "");
}

static LLVMValueRef approximate(LlvmEmitter *emitter, const Op *op, const char *intrinsic) {
    if (op->results[0]->type.element != ELEMENT_F32 || op->attributes[DIVISION_EXACT])
        return NULL;
    LLVMValueRef x[] = {llvm_operand(emitter, op, 0), llvm_operand(emitter, op, op->operand_count - 1)};
    return ptx_call(emitter, intrinsic, op->results[0]->type, op->operand_count, x);
}

/* Of any type of 32 bits. */
static LLVMValueRef shuffle(LlvmEmitter *emitter, LLVMValueRef value, int64_t lane_xor) {
    const Type word = type_scalar(ELEMENT_U32);
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = LLVMTypeOf(value), bits = llvm_type(emitter, word);
    const bool is_pointer = LLVMGetTypeKind(type) == LLVMPointerTypeKind;
    value = LLVMBuildCast(builder, is_pointer ? LLVMPtrToInt : LLVMBitCast, value, bits, "");
    value =
        ptx_call(emitter, "llvm.nvvm.shfl.sync.bfly.i32", word,
                 VALUES(ptx_i32(emitter, ALL_LANES), value, ptx_i32(emitter, lane_xor), ptx_i32(emitter, LAST_LANE)));
    return LLVMBuildCast(builder, is_pointer ? LLVMIntToPtr : LLVMBitCast, value, type, "");
}

static LLVMValueRef fold_lanes(LlvmEmitter *emitter, const Op *op) {
    const Opcode opcode = (Opcode)op->attributes[0];
    const Type type = op->results[0]->type;
    LLVMValueRef value = llvm_operand(emitter, op, 0);
    if (element_is_float(type.element)) {
        for (int64_t distance = op->attributes[1] / 2; distance; distance /= 2)
            value = LLVMBuildFAdd(emitter->builder, value, shuffle(emitter, value, distance), "");
        return value;
    }
    const bool orders_unsigned = (opcode == OP_MIN || opcode == OP_MAX) && !element_is_signed(type.element);
    const char *name =
        context_format(emitter->context, "llvm.nvvm.redux.sync.%s%s", orders_unsigned ? "u" : "", ir_ops[opcode].name);
    return ptx_call(emitter, name, type, VALUES(value, ptx_i32(emitter, ALL_LANES)));
}

static LLVMValueRef compute(LlvmEmitter *emitter, const Op *op) {
    switch (op->opcode) {
    case OP_CAST: return convert(emitter, op);
    case OP_VECTOR: return ptx_convert_fields(emitter, op);
    case OP_ADD: return compute_halves(emitter, op, LLVMFAdd);
    case OP_SUB: return compute_halves(emitter, op, LLVMFSub);
    case OP_MUL: return compute_halves(emitter, op, LLVMFMul);
    case OP_DIV: return approximate(emitter, op, "llvm.nvvm.div.full");
    case OP_SQRT: return approximate(emitter, op, "llvm.nvvm.sqrt.approx.f");
    case OP_RSQRT: return approximate(emitter, op, "llvm.nvvm.rsqrt.approx.f");
    case OP_EXP2: return approximate(emitter, op, "llvm.nvvm.ex2.approx.ftz.f32");
    case OP_SHUFFLE: return shuffle(emitter, llvm_operand(emitter, op, 0), op->attributes[0]);
    case OP_LANE_FOLD: return fold_lanes(emitter, op);
    case OP_ASSEMBLY: return ptx_assembly(emitter, op);
    default: return NULL;
    }
}

bool ptx_arithmetic(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result) {
    *result = compute(emitter, op);
    return *result != NULL;
}
