/* The lane operations that are particular instructions of x86-64. */
#ifndef TILEC_CODEGEN_CPU_X86_H
#define TILEC_CODEGEN_CPU_X86_H

#include "codegen/llvm.h"

/* Calls an intrinsic. `overloaded` is its one type that varies, or NULL. */
LLVMValueRef cpu_call(LlvmEmitter *emitter, const char *name, LLVMTypeRef overloaded, LLVMValueRef *arguments);

/* A pair_multiply or a scale. */
LLVMValueRef x86_arithmetic(LlvmEmitter *emitter, const Op *op, int vector_bytes);
/* A cast of whole pairs of registers, which takes subnormal numbers as zero. */
LLVMValueRef x86_narrow_to_bfloat(LlvmEmitter *emitter, const Op *op);
void x86_block_multiply(LlvmEmitter *emitter, const Op *op);
/* A function that has such a product does the first before it, and the second before it returns. */
void x86_configure_tiles(LlvmEmitter *emitter);
void x86_release_tiles(LlvmEmitter *emitter);

#endif
