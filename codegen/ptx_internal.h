/* The parts of the PTX emitter. Sections named in its files are those of "Parallel Thread Execution ISA", 8.4. */
#ifndef TILEC_CODEGEN_PTX_INTERNAL_H
#define TILEC_CODEGEN_PTX_INTERNAL_H

#include "codegen/emit.h"
#include "codegen/llvm.h"
#include "runtime/kernel_abi.h"

enum { PTX_HOPPER = 90 };

typedef VEC(BoxMap) BoxMaps;

/* What an LlvmEmitter's `data` points to. */
typedef struct {
    int capability; /* 80 for sm_80 */
    LLVMValueRef shared, anchor;
    BoxMaps maps;
    const int *uses;   /* by id */
    bool *is_constant; /* by id: a parameter whose memory nothing writes during the launch */
} Ptx;

/* Each is a translate_own for its share of the operations. */
bool ptx_arithmetic(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result);
/* A cast of an integer of a few bits to f32 or f16, without the slow instruction. NULL for any other cast. */
LLVMValueRef ptx_convert_field(LlvmEmitter *emitter, const Op *cast);
/* A vector of two such casts to f16, at once. NULL for any other vector. */
LLVMValueRef ptx_convert_fields(LlvmEmitter *emitter, const Op *vector);
bool ptx_memory(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result);
bool ptx_matrices(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result);

/* Fills in `maps` and `is_constant`. */
void ptx_survey_memory(LlvmEmitter *emitter);
/* The generic address of a box map. */
LLVMValueRef ptx_map(LlvmEmitter *emitter, int index);

/* The cubin, which is empty if this ptxas is too old for the PTX. */
Code ptx_assemble(Context *context, const char *assembler, const char *chip, Text ptx, const Function *kernel);

/* The two arguments that the functions below take for a list. */
#define VALUES(...) COUNT_OF(((LLVMValueRef[]){__VA_ARGS__})), ((LLVMValueRef[]){__VA_ARGS__})

LLVMValueRef ptx_i32(const LlvmEmitter *emitter, int64_t number);
/* Calls the intrinsic of this full name. */
LLVMValueRef ptx_call(LlvmEmitter *emitter, const char *name, Type result, int count, LLVMValueRef *arguments);

/* An instruction that stays in its place among the others and among accesses to memory. */
typedef struct {
    const char *text; /* $0 and so on are the results, and after them the inputs that are not tied */
    int result_count;
    Element result; /* of each, unless they are tied */
    bool is_tied;   /* the first inputs are the results' earlier values */
} Instruction;

/* Writes the results over the first of `results`, which may be `inputs`. */
void ptx_instruction(LlvmEmitter *emitter, Instruction instruction, int count, LLVMValueRef *inputs,
                     LLVMValueRef *results);
/* Likewise, with no result or with one. */
void ptx_do(LlvmEmitter *emitter, int count, LLVMValueRef *inputs, const char *format, ...) PRINTF_LIKE(4, 5);
LLVMValueRef ptx_get(LlvmEmitter *emitter, Element result, int count, LLVMValueRef *inputs, const char *text);

/* The user's own: an `assembly` operation. */
LLVMValueRef ptx_assembly(LlvmEmitter *emitter, const Op *op);

#endif
