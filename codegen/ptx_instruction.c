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

    LLVMTypeRef returned = result_count > 1
                               ? LLVMStructTypeInContext(emitter->llvm, types, (unsigned)result_count, false)
                           : result_count ? types[0]
                                          : LLVMVoidTypeInContext(emitter->llvm);
    LLVMTypeRef signature = signature_of(emitter, returned, count, arguments);
    LLVMValueRef assembly = LLVMGetInlineAsm(signature, instruction.text, strlen(instruction.text), constraints.bytes,
                                             constraints.length, true, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(emitter->builder, signature, assembly, arguments, (unsigned)count, "");
    LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                             llvm_attribute(emitter, "convergent", 0));
    for (int i = 0; i < result_count; i++)
        results[i] = result_count > 1 ? LLVMBuildExtractValue(emitter->builder, call, (unsigned)i, "") : call;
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
