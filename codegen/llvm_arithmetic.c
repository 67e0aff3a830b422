/* Elementwise operations and folds in LLVM IR. The only liberty that floats allow LLVM is to fuse a multiply and an
 * add, and no integer operation promises not to wrap. */
#include "codegen/llvm.h"

#include <string.h>

typedef enum { COLUMN_SIGNED, COLUMN_UNSIGNED, COLUMN_FLOAT, COLUMNS } Column;

static const LLVMOpcode instructions[OP_COUNT][COLUMNS] = {
    [OP_ADD] = {LLVMAdd, LLVMAdd, LLVMFAdd}, [OP_SUB] = {LLVMSub, LLVMSub, LLVMFSub},
    [OP_MUL] = {LLVMMul, LLVMMul, LLVMFMul}, [OP_DIV] = {LLVMSDiv, LLVMUDiv, LLVMFDiv},
    [OP_AND] = {LLVMAnd, LLVMAnd},           [OP_OR] = {LLVMOr, LLVMOr},
    [OP_XOR] = {LLVMXor, LLVMXor},           [OP_SHL] = {LLVMShl, LLVMShl},
    [OP_SHR] = {LLVMAShr, LLVMLShr},
};

static const char *const intrinsics[OP_COUNT][COLUMNS] = {
    [OP_MIN] = {"llvm.smin", "llvm.umin", "llvm.minnum"},
    [OP_MAX] = {"llvm.smax", "llvm.umax", "llvm.maxnum"},
    [OP_ABS] = {"llvm.abs", NULL, "llvm.fabs"},
    [OP_CLZ] = {NULL, "llvm.ctlz"},
    [OP_FMA] = {[COLUMN_FLOAT] = "llvm.fma"},
    [OP_SQRT] = {[COLUMN_FLOAT] = "llvm.sqrt"},
    [OP_FLOOR] = {[COLUMN_FLOAT] = "llvm.floor"},
    [OP_CEIL] = {[COLUMN_FLOAT] = "llvm.ceil"},
    [OP_TRUNC] = {[COLUMN_FLOAT] = "llvm.trunc"},
    [OP_ROUND] = {[COLUMN_FLOAT] = "llvm.roundeven"},
};

static const int predicates[OP_COUNT][COLUMNS] = {
    [OP_EQ] = {LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ},
    [OP_NE] = {LLVMIntNE, LLVMIntNE, LLVMRealUNE},
    [OP_LT] = {LLVMIntSLT, LLVMIntULT, LLVMRealOLT},
    [OP_LE] = {LLVMIntSLE, LLVMIntULE, LLVMRealOLE},
};

static Column column_of(Element element) {
    return element_is_float(element) ? COLUMN_FLOAT : element_is_signed(element) ? COLUMN_SIGNED : COLUMN_UNSIGNED;
}

static LLVMValueRef call_intrinsic(LlvmEmitter *emitter, const char *name, LLVMValueRef *x) {
    LLVMTypeRef type = LLVMTypeOf(x[0]);
    LLVMValueRef callee =
        LLVMGetIntrinsicDeclaration(emitter->module, LLVMLookupIntrinsicID(name, strlen(name)), &type, 1);
    LLVMValueRef arguments[3];
    /* A parameter past the operands asks whether an edge case is poison. */
    for (unsigned i = 0; i < LLVMCountParams(callee); i++)
        arguments[i] = x[i] ? x[i] : llvm_constant(emitter, type_scalar(ELEMENT_I1), false);
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(callee), callee, arguments, LLVMCountParams(callee),
                          "");
}

/* `x` holds three operands, or fewer and then NULL. */
static LLVMValueRef from_tables(LlvmEmitter *emitter, const Op *op, Opcode opcode, LLVMValueRef *x) {
    const Column column = column_of(op->operands[0]->type.element);
    const int predicate = predicates[opcode][column];
    if (predicate)
        return column == COLUMN_FLOAT ? LLVMBuildFCmp(emitter->builder, (LLVMRealPredicate)predicate, x[0], x[1], "")
                                      : LLVMBuildICmp(emitter->builder, (LLVMIntPredicate)predicate, x[0], x[1], "");
    if (intrinsics[opcode][column])
        return call_intrinsic(emitter, intrinsics[opcode][column], x);
    if (!instructions[opcode][column])
        context_fail(emitter->context, op->location, "LLVM has no instruction for this `%s`", ir_ops[opcode].name);
    LLVMValueRef result = LLVMBuildBinOp(emitter->builder, instructions[opcode][column], x[0], x[1], "");
    if (column == COLUMN_FLOAT && opcode != OP_DIV && LLVMIsAInstruction(result))
        LLVMSetFastMathFlags(result, LLVMFastMathAllowContract);
    return result;
}

static LLVMValueRef convert(LlvmEmitter *emitter, LLVMValueRef value, Element from, Type result) {
    LLVMBuilderRef builder = emitter->builder;
    const Element to = result.element;
    LLVMTypeRef type = llvm_type(emitter, result);
    if (from == to)
        return value;
    if (to == ELEMENT_I1) {
        LLVMValueRef zero = LLVMConstNull(LLVMTypeOf(value));
        return element_is_float(from) ? LLVMBuildFCmp(builder, LLVMRealUNE, value, zero, "")
                                      : LLVMBuildICmp(builder, LLVMIntNE, value, zero, "");
    }
    return LLVMBuildCast(builder, LLVMGetCastOpcode(value, element_is_signed(from), type, element_is_signed(to)), value,
                         type, "");
}

static LLVMValueRef offset(LlvmEmitter *emitter, const Op *op, LLVMValueRef *x) {
    const bool is_short = emitter->shared_space && op->results[0]->type.element == ELEMENT_SPTR;
    const Type wide = type_scalar(is_short ? ELEMENT_I32 : ELEMENT_I64);
    LLVMValueRef bytes = convert(emitter, x[1], op->operands[1]->type.element, wide);
    if (op->attributes[0] != 1)
        bytes = LLVMBuildMul(emitter->builder, bytes, llvm_constant(emitter, wide, (Scalar)op->attributes[0]), "");
    return LLVMBuildGEP2(emitter->builder, LLVMInt8TypeInContext(emitter->llvm), x[0], &bytes, 1, "");
}

static LLVMValueRef part_of(LlvmEmitter *emitter, LLVMValueRef vector, int first, int count) {
    LLVMValueRef *indices = NEW_ARRAY(emitter->context, LLVMValueRef, count);
    for (int i = 0; i < count; i++)
        indices[i] = llvm_constant(emitter, type_scalar(ELEMENT_I32), (Scalar)first + (Scalar)i);
    if (count == 1)
        return LLVMBuildExtractElement(emitter->builder, vector, indices[0], "");
    return LLVMBuildShuffleVector(emitter->builder, vector, LLVMGetPoison(LLVMTypeOf(vector)),
                                  LLVMConstVector(indices, (unsigned)count), "");
}

/* Halves the vector at each step. LLVM's own reductions of floats go one element at a time unless NaNs are ruled out.
 */
static LLVMValueRef fold(LlvmEmitter *emitter, const Op *op, LLVMValueRef vector, int width) {
    const Opcode opcode = (Opcode)op->attributes[0];
    if (width == 1)
        return part_of(emitter, vector, 0, 1);
    LLVMValueRef x[3] = {part_of(emitter, vector, 0, width / 2)};
    x[1] = part_of(emitter, vector, width / 2, width / 2);
    x[0] = from_tables(emitter, op, opcode, x);
    if (width / 2 > 1)
        x[0] = fold(emitter, op, x[0], width / 2);
    if (width % 2 == 0)
        return x[0];
    x[1] = part_of(emitter, vector, width - 1, 1);
    return from_tables(emitter, op, opcode, x);
}

LLVMValueRef llvm_arithmetic(LlvmEmitter *emitter, const Op *op) {
    LLVMBuilderRef builder = emitter->builder;
    const Type from = op->operands[0]->type;
    const Type to = op->results[0]->type;
    LLVMValueRef x[3] = {0};
    for (int i = 0; i < op->operand_count; i++)
        x[i] = llvm_operand(emitter, op, i);
    switch (op->opcode) {
    case OP_ASSUME: return x[0];
    case OP_NEG:
        return element_is_float(to.element) ? LLVMBuildFNeg(builder, x[0], "") : LLVMBuildNeg(builder, x[0], "");
    case OP_SELECT: return LLVMBuildSelect(builder, x[0], x[1], x[2], "");
    case OP_CAST: return convert(emitter, x[0], from.element, to);
    case OP_BITCAST:
        if (ir_elements[from.element].class == CLASS_POINTER || ir_elements[to.element].class == CLASS_POINTER)
            return convert(emitter, x[0], from.element, to);
        return LLVMBuildBitCast(builder, x[0], llvm_type(emitter, to), "");
    case OP_OFFSET: return offset(emitter, op, x);
    case OP_FOLD: return fold(emitter, op, x[0], from.shape[0]);
    default: return from_tables(emitter, op, op->opcode, x);
    }
}
