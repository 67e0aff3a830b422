/* The chosen elements are copied one by one, between memory and a vector on the stack. A read rarely needs that: if it
 * chooses any element and lies within one page, none of it can fault, so it takes the whole vector and drops the rest.
 */
#include "codegen/cpu_masks.h"

#include "codegen/cpu_x86.h"

enum { SMALLEST_PAGE_BYTES = 4096 };

static LLVMValueRef wide(const LlvmEmitter *emitter, int64_t value) {
    return llvm_constant(emitter, type_scalar(ELEMENT_U64), (Scalar)value);
}

static LLVMValueRef any_set(const LlvmEmitter *emitter, LLVMValueRef bits) {
    return LLVMBuildICmp(emitter->builder, LLVMIntNE, bits, wide(emitter, 0), "");
}

static LLVMValueRef bits_of(LlvmEmitter *emitter, LLVMValueRef mask) {
    return LLVMBuildBitCast(emitter->builder, mask,
                            LLVMIntTypeInContext(emitter->llvm, LLVMGetVectorSize(LLVMTypeOf(mask))), "");
}

static LLVMValueRef stack_vector(LlvmEmitter *emitter, LLVMValueRef value) {
    LLVMBasicBlockRef current = LLVMGetInsertBlock(emitter->builder);
    LLVMBasicBlockRef first = LLVMGetEntryBasicBlock(emitter->function);
    LLVMPositionBuilder(emitter->builder, first, LLVMGetFirstInstruction(first));
    LLVMValueRef memory = LLVMBuildAlloca(emitter->builder, LLVMTypeOf(value), "");
    LLVMPositionBuilderAtEnd(emitter->builder, current);
    LLVMBuildStore(emitter->builder, value, memory);
    return memory;
}

static void copy_chosen(LlvmEmitter *emitter, Element element, LLVMValueRef to, LLVMValueRef from, LLVMValueRef bits) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMTypeRef type = llvm_type(emitter, type_scalar(element));
    LLVMBasicBlockRef sources[] = {LLVMGetInsertBlock(builder), llvm_block(emitter)};
    LLVMBasicBlockRef after = llvm_block(emitter);
    LLVMBuildCondBr(builder, any_set(emitter, bits), sources[1], after);
    LLVMPositionBuilderAtEnd(builder, sources[1]);
    LLVMValueRef left = LLVMBuildPhi(builder, LLVMTypeOf(bits), "");
    LLVMValueRef index = cpu_call(emitter, "llvm.cttz", LLVMTypeOf(bits),
                                  (LLVMValueRef[]){left, llvm_constant(emitter, type_scalar(ELEMENT_I1), true)});
    LLVMBuildStore(builder, LLVMBuildLoad2(builder, type, LLVMBuildGEP2(builder, type, from, &index, 1, ""), ""),
                   LLVMBuildGEP2(builder, type, to, &index, 1, ""));
    LLVMValueRef rest = LLVMBuildAnd(builder, left, LLVMBuildSub(builder, left, wide(emitter, 1), ""), "");
    LLVMAddIncoming(left, (LLVMValueRef[]){bits, rest}, sources, 2);
    LLVMBuildCondBr(builder, any_set(emitter, rest), sources[1], after);
    LLVMPositionBuilderAtEnd(builder, after);
}

static LLVMValueRef read_chosen(LlvmEmitter *emitter, Type type, LLVMValueRef pointer, LLVMValueRef mask,
                                LLVMValueRef bits) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef zeros = LLVMConstNull(llvm_type(emitter, type));
    LLVMValueRef address = LLVMBuildPtrToInt(builder, pointer, LLVMTypeOf(bits), "");
    LLVMValueRef in_one_page =
        LLVMBuildICmp(builder, LLVMIntULE, LLVMBuildAnd(builder, address, wide(emitter, SMALLEST_PAGE_BYTES - 1), ""),
                      wide(emitter, SMALLEST_PAGE_BYTES - type_count(type) * element_bytes(type.element)), "");
    LLVMBasicBlockRef ways[] = {llvm_block(emitter), llvm_block(emitter)};
    LLVMBasicBlockRef after = llvm_block(emitter);
    LLVMBuildCondBr(builder, LLVMBuildAnd(builder, in_one_page, any_set(emitter, bits), ""), ways[0], ways[1]);

    LLVMPositionBuilderAtEnd(builder, ways[0]);
    LLVMValueRef whole = LLVMBuildLoad2(builder, LLVMTypeOf(zeros), pointer, "");
    LLVMSetAlignment(whole, (unsigned)element_bytes(type.element));
    LLVMValueRef values[2] = {LLVMBuildSelect(builder, mask, whole, zeros, "")};
    LLVMBuildBr(builder, after);

    LLVMPositionBuilderAtEnd(builder, ways[1]);
    LLVMValueRef copy = stack_vector(emitter, zeros);
    copy_chosen(emitter, type.element, copy, pointer, bits);
    values[1] = LLVMBuildLoad2(builder, LLVMTypeOf(zeros), copy, "");
    ways[1] = LLVMGetInsertBlock(builder);
    LLVMBuildBr(builder, after);

    LLVMPositionBuilderAtEnd(builder, after);
    LLVMValueRef result = LLVMBuildPhi(builder, LLVMTypeOf(zeros), "");
    LLVMAddIncoming(result, values, ways, 2);
    return result;
}

LLVMValueRef cpu_masked_access(LlvmEmitter *emitter, const Op *op) {
    const Type type = op->result_count ? op->results[0]->type : op->operands[1]->type;
    LLVMValueRef pointer = llvm_operand(emitter, op, 0);
    LLVMValueRef mask = emitter->values[ir_lane_mask(op)->id];
    LLVMValueRef bits = LLVMBuildZExt(emitter->builder, bits_of(emitter, mask), LLVMTypeOf(wide(emitter, 0)), "");
    if (op->result_count)
        return read_chosen(emitter, type, pointer, mask, bits);
    copy_chosen(emitter, type.element, pointer, stack_vector(emitter, llvm_operand(emitter, op, 1)), bits);
    return NULL;
}

LLVMValueRef cpu_fold_mask(LlvmEmitter *emitter, const Op *op) {
    LLVMValueRef bits = bits_of(emitter, llvm_operand(emitter, op, 0));
    if (op->attributes[0] == OP_AND)
        return LLVMBuildICmp(emitter->builder, LLVMIntEQ, bits, LLVMConstAllOnes(LLVMTypeOf(bits)), "");
    return LLVMBuildICmp(emitter->builder, LLVMIntNE, bits, LLVMConstNull(LLVMTypeOf(bits)), "");
}
