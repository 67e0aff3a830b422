/* Lane IR to LLVM IR, for any LLVM target. It takes the legal IR that passes/legalise/legalise.h describes. The caller
 * makes the function, gives the parameters their values, and translates the operations that differ between targets. */
#ifndef TILEC_CODEGEN_LLVM_H
#define TILEC_CODEGEN_LLVM_H

#include "ir/ir.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

typedef struct LlvmEmitter LlvmEmitter;
typedef struct LlvmLines LlvmLines;

struct LlvmEmitter {
    Context *context;
    Function *kernel;
    LLVMTargetMachineRef machine;
    LLVMContextRef llvm;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMValueRef function;
    LLVMValueRef *values; /* by id */
    LlvmLines *lines;
    char complaint[256]; /* the first error that LLVM has reported */

    unsigned device_space, shared_space; /* the address spaces of a ptr and an sptr */

    /* Is offered each operation that has no regions, and returns whether it has translated it and set any result. It
     * must take barriers, the sources of ids and addresses, and operations between threads. */
    bool (*translate_own)(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result);
    void *data;
};

/* An emitter with an empty module for x86, AArch64 or NVPTX. The context owns it and all its handles.
 * `level` is 0 to 3. */
LlvmEmitter *llvm_create(Context *context, Function *kernel, const char *triple, const char *processor,
                         const char *features, int level);
/* Verifies the module, and runs passes named as for `opt -passes`, if there are any. */
void llvm_optimise(LlvmEmitter *emitter, const char *passes);
Text llvm_print(LlvmEmitter *emitter);
Text llvm_compile(LlvmEmitter *emitter, LLVMCodeGenFileType kind);

LLVMTypeRef llvm_type(const LlvmEmitter *emitter, Type type);
/* A scalar, or a vector filled with it. */
LLVMValueRef llvm_constant(const LlvmEmitter *emitter, Type type, Scalar bits);
/* Appends a block to emitter->function. */
LLVMBasicBlockRef llvm_block(const LlvmEmitter *emitter);
/* Translates the region's operations at the builder's position. */
void llvm_translate(LlvmEmitter *emitter, const Region *region);

/* If the kernel `keeps_lines`, gives this place to the instructions that are built from now on. */
void llvm_set_line(LlvmEmitter *emitter, Location where);

/* What llvm_translate makes of an operation that the caller does not take. Returns any result. */
LLVMValueRef llvm_operation(LlvmEmitter *emitter, const Op *op);
/* Reads from the argument block of runtime/kernel_abi.h: one field, or the values of all the kernel's parameters. */
LLVMValueRef llvm_argument(const LlvmEmitter *emitter, LLVMValueRef block, size_t offset, Element element);
void llvm_read_parameters(LlvmEmitter *emitter, LLVMValueRef block);
LLVMAttributeRef llvm_attribute(const LlvmEmitter *emitter, const char *name, uint64_t value);

/* For llvm_operation: an elementwise operation, or a fold. */
LLVMValueRef llvm_arithmetic(LlvmEmitter *emitter, const Op *op);

static inline LLVMValueRef llvm_operand(const LlvmEmitter *emitter, const Op *op, int index) {
    return emitter->values[op->operands[index]->id];
}

#endif
