/* A kernel as a CpuKernel: one function that reads the argument block and runs the body for each program in a row. */
#include "codegen/cpu_image.h"
#include "codegen/llvm.h"
#include "runtime/kernel_abi.h"

#define ENTRY_NAME "tile_kernel"

/* The input is already vectorised, unrolled, folded and hoisted. What is left is to promote arrays and to clear away
 * what translation adds. None of these passes invents a call to the C library, as loop-idiom and memcpyopt do. */
#define PASSES "function(sroa,early-cse,simplifycfg)"

enum {
    PARAMETER_BLOCK,
    PARAMETER_SHARED,
    PARAMETER_FIRST_X,
    PARAMETER_END_X,
    PARAMETER_Y,
    PARAMETER_Z,
    PARAMETER_COUNT
};
enum { SHARED_ALIGN = 64 };

typedef struct {
    LLVMValueRef program[GRID_AXES], grid[GRID_AXES];
} Launch;

static bool translate_own(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result) {
    const Launch *launch = emitter->data;
    switch (op->opcode) {
    case OP_PROGRAM_ID: *result = launch->program[op->attributes[0]]; return true;
    case OP_PROGRAM_COUNT: *result = launch->grid[op->attributes[0]]; return true;
    case OP_THREAD: *result = llvm_constant(emitter, op->results[0]->type, 0); return true;
    case OP_SHARED: *result = LLVMGetParam(emitter->function, PARAMETER_SHARED); return true;
    default: return op->opcode == OP_BARRIER;
    }
}

static void add_attribute(LlvmEmitter *emitter, LLVMAttributeIndex index, const char *name, uint64_t value) {
    LLVMAddAttributeAtIndex(emitter->function, index, llvm_attribute(emitter, name, value));
}

static void declare_entry(LlvmEmitter *emitter) {
    LLVMTypeRef types[PARAMETER_COUNT];
    for (int i = 0; i < PARAMETER_COUNT; i++)
        types[i] = llvm_type(emitter, type_scalar(i <= PARAMETER_SHARED ? ELEMENT_PTR : ELEMENT_U32));
    LLVMTypeRef signature = LLVMFunctionType(LLVMVoidTypeInContext(emitter->llvm), types, PARAMETER_COUNT, false);
    emitter->function = LLVMAddFunction(emitter->module, ENTRY_NAME, signature);
    add_attribute(emitter, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, "nounwind", 0);
    LLVMAddTargetDependentFunctionAttr(emitter->function, "no-builtins", "");
    /* A large frame must not step over the stack's guard page. */
    LLVMAddTargetDependentFunctionAttr(emitter->function, "probe-stack", "inline-asm");
    add_attribute(emitter, 1 + PARAMETER_BLOCK, "noalias", 0);
    add_attribute(emitter, 1 + PARAMETER_SHARED, "noalias", 0);
    add_attribute(emitter, 1 + PARAMETER_SHARED, "align", SHARED_ALIGN);
}

static void load_arguments(LlvmEmitter *emitter, Launch *launch) {
    LLVMValueRef block = LLVMGetParam(emitter->function, PARAMETER_BLOCK);
    llvm_read_parameters(emitter, block);
    for (size_t axis = 0; axis < GRID_AXES; axis++)
        launch->grid[axis] =
            llvm_argument(emitter, block, offsetof(KernelHeader, grid) + axis * sizeof(uint32_t), ELEMENT_U32);
    launch->program[1] = LLVMGetParam(emitter->function, PARAMETER_Y);
    launch->program[2] = LLVMGetParam(emitter->function, PARAMETER_Z);
}

/* Runs the program `x` if it is before the end, and otherwise returns. */
static void run_program(LlvmEmitter *emitter, LLVMValueRef phi, LLVMValueRef x, LLVMBasicBlockRef done) {
    LLVMBasicBlockRef from = LLVMGetInsertBlock(emitter->builder);
    LLVMAddIncoming(phi, &x, &from, 1);
    LLVMValueRef is_inside =
        LLVMBuildICmp(emitter->builder, LLVMIntULT, x, LLVMGetParam(emitter->function, PARAMETER_END_X), "");
    LLVMBuildCondBr(emitter->builder, is_inside, LLVMGetInstructionParent(phi), done);
}

static void define_entry(LlvmEmitter *emitter, Launch *launch) {
    const Type word = type_scalar(ELEMENT_U32);
    LLVMBuilderRef builder = emitter->builder;
    LLVMBasicBlockRef start = llvm_block(emitter);
    LLVMBasicBlockRef program = llvm_block(emitter);
    LLVMBasicBlockRef done = llvm_block(emitter);
    LLVMPositionBuilderAtEnd(builder, program);
    LLVMValueRef x = launch->program[0] = LLVMBuildPhi(builder, llvm_type(emitter, word), "");

    LLVMPositionBuilderAtEnd(builder, start);
    load_arguments(emitter, launch);
    run_program(emitter, x, LLVMGetParam(emitter->function, PARAMETER_FIRST_X), done);
    LLVMPositionBuilderAtEnd(builder, program);
    llvm_translate(emitter, emitter->kernel->body);
    run_program(emitter, x, LLVMBuildNUWAdd(builder, x, llvm_constant(emitter, word, 1), ""), done);
    LLVMPositionBuilderAtEnd(builder, done);
    LLVMBuildRetVoid(builder);
}

Code emit_cpu(Context *context, Function *kernel, const Target *target, int level, CodeForm form) {
    LlvmEmitter *emitter = llvm_create(context, kernel, "x86_64-unknown-linux-gnu", target->chip, "", level);
    emitter->translate_own = translate_own;
    emitter->data = NEW(context, Launch);
    declare_entry(emitter);
    define_entry(emitter, emitter->data);
    llvm_optimise(emitter, level ? PASSES : NULL);
    if (form == CODE_IMAGE)
        return cpu_image_link(context, llvm_compile(emitter, LLVMObjectFile).bytes, ENTRY_NAME, kernel->location);
    const Text text = form == CODE_ASSEMBLY ? llvm_compile(emitter, LLVMAssemblyFile) : llvm_print(emitter);
    return (Code){text.bytes, text.length, 0};
}
