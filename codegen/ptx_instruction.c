/* Calls of intrinsics, and inline assembly. Intrinsics serve what LLVM should be free to move or merge. Whatever has an
 * effect is written as PTX, whose spelling is documented and does not change between LLVM's releases. */
#include "codegen/ptx_internal.h"

#include <string.h>

LLVMValueRef ptx_i32(const LlvmEmitter *emitter, int64_t number) {
    return llvm_constant(emitter, type_scalar(ELEMENT_I32), (Scalar)number);
}

static LLVMTypeRef signature_of(const LlvmEmitter *emitter, LLVMTypeRef result, int count, LLVMValueRef *arguments) {
    LLVMTypeRef *types = NEW_ARRAY(emitter->context, LLVMTypeRef, count);
    for (int i = 0; i < count; i++)
        types[i] = LLVMTypeOf(arguments[i]);
    return LLVMFunctionType(result, types, (unsigned)count, false);
}

LLVMValueRef ptx_call(LlvmEmitter *emitter, const char *name, Type result, int count, LLVMValueRef *arguments) {
    LLVMValueRef callee = LLVMGetNamedFunction(emitter->module, name);
    if (!callee)
        callee =
            LLVMAddFunction(emitter->module, name, signature_of(emitter, llvm_type(emitter, result), count, arguments));
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(callee), callee, arguments, (unsigned)count, "");
}

static LLVMTypeRef tuple_type(const LlvmEmitter *emitter, int count, LLVMTypeRef *types) {
    if (count > 1)
        return LLVMStructTypeInContext(emitter->llvm, types, (unsigned)count, false);
    return count ? types[0] : LLVMVoidTypeInContext(emitter->llvm);
}

static LLVMValueRef output_of(const LlvmEmitter *emitter, LLVMValueRef call, int count, int index) {
    return count > 1 ? LLVMBuildExtractValue(emitter->builder, call, (unsigned)index, "") : call;
}

/* Assembly without effects touches no memory either, so equal calls of it are merged. */
static LLVMValueRef call_assembly(LlvmEmitter *emitter, const char *text, const char *constraints, bool has_effects,
                                  LLVMTypeRef result, int count, LLVMValueRef *arguments) {
    LLVMTypeRef signature = signature_of(emitter, result, count, arguments);
    LLVMValueRef assembly = LLVMGetInlineAsm(signature, text, strlen(text), constraints, strlen(constraints),
                                             has_effects, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(emitter->builder, signature, assembly, arguments, (unsigned)count, "");
    const char *const attributes[] = {"convergent", "nounwind", "memory", "willreturn"};
    for (int i = 0; i < (has_effects ? 1 : COUNT_OF(attributes)); i++)
        LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                                 llvm_attribute(emitter, attributes[i], 0));
    return call;
}

/* The letter of the kind of register that holds the type. */
static char constraint_of(const LlvmEmitter *emitter, LLVMTypeRef type) {
    switch (LLVMSizeOfTypeInBits(LLVMGetModuleDataLayout(emitter->module), type)) {
    case 1: return 'b';
    case 16: return 'h';
    case 32: return 'r';
    default: return 'l';
    }
}

void ptx_instruction(LlvmEmitter *emitter, Instruction instruction, int count, LLVMValueRef *inputs,
                     LLVMValueRef *results) {
    Context *context = emitter->context;
    const int result_count = instruction.result_count, tied_count = instruction.is_tied ? result_count : 0;
    LLVMTypeRef *types = NEW_ARRAY(context, LLVMTypeRef, result_count);
    /* LLVM numbers tied inputs too, so they go last. */
    LLVMValueRef *arguments = NEW_ARRAY(context, LLVMValueRef, count);
    Text constraints = {0};
    for (int i = 0; i < result_count; i++) {
        types[i] = tied_count ? LLVMTypeOf(inputs[i]) : llvm_type(emitter, type_scalar(instruction.result));
        text_printf(context, &constraints, "=%c,", constraint_of(emitter, types[i]));
    }
    for (int i = tied_count; i < count; i++) {
        arguments[i - tied_count] = inputs[i];
        text_printf(context, &constraints, "%c,", constraint_of(emitter, LLVMTypeOf(inputs[i])));
    }
    for (int i = 0; i < tied_count; i++) {
        arguments[count - tied_count + i] = inputs[i];
        text_printf(context, &constraints, "%d,", i);
    }
    text_printf(context, &constraints, "~{memory}");

    LLVMValueRef call = call_assembly(emitter, instruction.text, constraints.bytes, true,
                                      tuple_type(emitter, result_count, types), count, arguments);
    for (int i = 0; i < result_count; i++)
        results[i] = output_of(emitter, call, result_count, i);
}

LLVMValueRef ptx_assembly(LlvmEmitter *emitter, const Op *op) {
    static const Element registers[] = {['b'] = ELEMENT_I1,  ['c'] = ELEMENT_U16, ['h'] = ELEMENT_U16,
                                        ['r'] = ELEMENT_U32, ['l'] = ELEMENT_U64, ['f'] = ELEMENT_F32,
                                        ['d'] = ELEMENT_F64};
    Context *context = emitter->context;
    const size_t length = strcspn(op->text, "\n");
    const char *constraints = context_copy(context, op->text, length);
    LLVMTypeRef *types = NEW_ARRAY(context, LLVMTypeRef, length);
    int count = 0;
    for (const char *output = strchr(constraints, '='); output; output = strchr(output + 1, '='))
        types[count++] = llvm_type(emitter, type_scalar(registers[(int)output[1 + (output[1] == '&')]]));
    LLVMValueRef *inputs = NEW_ARRAY(context, LLVMValueRef, op->operand_count);
    for (int i = 0; i < op->operand_count; i++)
        inputs[i] = llvm_operand(emitter, op, i);
    LLVMValueRef call = call_assembly(emitter, op->text + length + 1, constraints, !op->attributes[1],
                                      tuple_type(emitter, count, types), op->operand_count, inputs);
    return output_of(emitter, call, count, (int)op->attributes[0]);
}

void ptx_do(LlvmEmitter *emitter, int count, LLVMValueRef *inputs, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = context_vformat(emitter->context, format, arguments);
    va_end(arguments);
    ptx_instruction(emitter, (Instruction){.text = text}, count, inputs, NULL);
}

LLVMValueRef ptx_get(LlvmEmitter *emitter, Element result, int count, LLVMValueRef *inputs, const char *text) {
    LLVMValueRef value;
    ptx_instruction(emitter, (Instruction){text, 1, result, false}, count, inputs, &value);
    return value;
}
