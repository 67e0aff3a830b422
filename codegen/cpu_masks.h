/* Vectors of truth values on a CPU. */
#ifndef TILEC_CODEGEN_CPU_MASKS_H
#define TILEC_CODEGEN_CPU_MASKS_H

#include "codegen/llvm.h"

/* Translates a `read` or a `write` of elements that the processor cannot mask, and returns any result. */
LLVMValueRef cpu_masked_access(LlvmEmitter *emitter, const Op *op);
/* Translates a `fold` of a mask by `and` or `or`. */
LLVMValueRef cpu_fold_mask(LlvmEmitter *emitter, const Op *op);

#endif
