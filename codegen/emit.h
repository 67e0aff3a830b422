/* From a kernel at its last level to code that a driver loads, by the contract in runtime/kernel_abi.h.
 * Emitters translate and decide nothing. Each may run on several threads at once, with a context for each.
 * no_emitters.c has a stand-in for each of these functions. */
#ifndef TILEC_CODEGEN_EMIT_H
#define TILEC_CODEGEN_EMIT_H

#include "ir/ir.h"
#include "passes/target.h"

/* The instructions from this offset in the image up to the next line's. */
typedef struct {
    uint32_t offset, line;
    const char *path; /* absolute */
} CodeLine;

typedef VEC(CodeLine) CodeLines;

typedef struct {
    const void *bytes;
    size_t length;
    size_t entry; /* the offset in the image of the CpuKernel, or of a GPU's entry point's name */

    /* Only if the kernel `keeps_lines`. */
    CodeLines lines;            /* CPU */
    int registers, spill_bytes; /* of a thread, as ptxas says; no registers if it has not run */
} Code;

typedef enum { SPIRV_SHADER, SPIRV_KERNEL } SpirvFlavour;

/* Fails the context if SPIRV-Tools refuses the module. One of over 1,000 blocks is validated only on demand. */
Code emit_spirv(Context *context, Function *kernel, const Target *target, SpirvFlavour flavour, bool must_validate);

typedef enum { CODE_IMAGE, CODE_LLVM_TEXT, CODE_ASSEMBLY } CodeForm;

/* The plainest chip for which the kernel would get the same code. */
const char *emit_cpu_chip(Function *kernel, const Target *target);
/* `level` is 0 to 3. */
Code emit_cpu(Context *context, Function *kernel, const Target *target, int level, CodeForm form);

/* An image holds PTX, and a cubin too unless `assembler`, the path of ptxas, is NULL. */
Code emit_ptx(Context *context, Function *kernel, const Target *target, CodeForm form, const char *assembler);
/* The file that TILEC_PTXAS names, or without that variable the ptxas on the PATH. NULL if there is none. */
const char *emit_find_assembler(Context *context);

#endif
