/* A kernel as a CpuKernel: one function that reads the argument block and runs the body for each program in a row. */
#include "codegen/cpu_image.h"
#include "codegen/cpu_masks.h"
#include "codegen/cpu_x86.h"
#include "runtime/kernel_abi.h"

#include <string.h>

#define ENTRY_NAME "tile_kernel"

/* The input is already vectorised, unrolled, folded and hoisted. What is left is to promote arrays and to clear away
 * what translation adds. None of these passes invents a call to the C library, as loop-idiom and memcpyopt do. */
#define PASSES "function(sroa,early-cse,simplifycfg)"
/* This takes out of the loop over programs what they all compute alike. A `while` may be polling memory with a plain
 * load, which must stay where it is. */
#define PASSES_WITHOUT_WHILE PASSES ",function(loop-mssa(licm))"

enum {
    PARAMETER_BLOCK,
    PARAMETER_SHARED,
    PARAMETER_FIRST_X,
    PARAMETER_END_X,
    PARAMETER_Y,
    PARAMETER_Z,
    PARAMETER_FOLLOWS,
    PARAMETER_COUNT
};
enum { SHARED_ALIGN = 64 };

/* What LLVM is told. */
typedef struct {
    const char *chip, *triple, *processor;
    int masked_bytes;     /* the narrowest element that an instruction can mask */
    const char *products; /* the features for a kernel that has pair_multiply, block_multiply or a cast to bf16 */
} Processor;

enum { NO_MASKS = 16 };

#define X86 "x86_64-unknown-linux-gnu"
#define PAIRS "+avx512bf16,+avx512vnni"

/* A kernel with no use for AMX is compiled for the row after that one. */
static const Processor processors[] = {
    {"x86-64-v4-amx", X86, "x86-64-v4", 1, PAIRS ",+amx-tile,+amx-bf16,+amx-int8"},
    {"x86-64-v4-bf16", X86, "x86-64-v4", 1, PAIRS},
    {"x86-64-v4", X86, "x86-64-v4", 1, ""},
    {"x86-64-v3", X86, "x86-64-v3", 4, ""},
    {"x86-64-v2", X86, "x86-64-v2", NO_MASKS, ""},
    {"aarch64", "aarch64-unknown-linux-gnu", "generic", NO_MASKS, ""},
};

typedef struct {
    bool pairs, bfloats, blocks, streams, whiles;
} Uses;

typedef struct {
    const Target *target;
    Processor processor;
    Uses uses;
    LLVMValueRef program[GRID_AXES], grid[GRID_AXES];
} Launch;

static bool casts_to_bfloat(const Op *op) {
    return op->opcode == OP_CAST && op->results[0]->type.element == ELEMENT_BF16;
}

static void note_use(Op *op, void *data) {
    Uses *uses = data;
    uses->pairs |= op->opcode == OP_PAIR_MULTIPLY;
    uses->bfloats |= casts_to_bfloat(op);
    uses->blocks |= op->opcode == OP_BLOCK_MULTIPLY;
    uses->whiles |= op->opcode == OP_WHILE;
    uses->streams |= op->opcode == OP_WRITE && op->attributes[MEMORY_STREAMING];
}

static Processor choose_processor(Function *kernel, const Target *target, Uses *uses) {
    const Processor *found = processors;
    while (strcmp(found->chip, target->chip) != 0)
        found++;
    ir_walk(kernel->body, note_use, uses);
    Processor processor = target->block_products && !uses->blocks ? found[1] : found[0];
    if (!uses->pairs && !uses->bfloats && !uses->blocks)
        processor.products = "";
    return processor;
}

const char *emit_cpu_chip(Function *kernel, const Target *target) {
    const Processor processor = choose_processor(kernel, target, &(Uses){0});
    return *processor.products ? processor.chip : processor.processor;
}

static LLVMValueRef word(const LlvmEmitter *emitter, Scalar value) {
    return llvm_constant(emitter, type_scalar(ELEMENT_U32), value);
}

static LLVMValueRef follows(LlvmEmitter *emitter, const Launch *launch) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef first = LLVMGetParam(emitter->function, PARAMETER_FIRST_X);
    LLVMValueRef given = LLVMGetParam(emitter->function, PARAMETER_FOLLOWS);
    return LLVMBuildOr(builder, LLVMBuildICmp(builder, LLVMIntNE, launch->program[0], first, ""),
                       LLVMBuildICmp(builder, LLVMIntNE, given, word(emitter, 0), ""), "");
}

static void prefetch(LlvmEmitter *emitter, const Op *op) {
    enum { FOR_READING = 0, SECOND_CACHE = 2, FIRST_CACHE = 3, OF_DATA = 1 };
    LLVMValueRef pointer = llvm_operand(emitter, op, 0);
    const Scalar cache = op->attributes[PREFETCH_NEAR] ? FIRST_CACHE : SECOND_CACHE;
    cpu_call(emitter, "llvm.prefetch", LLVMTypeOf(pointer),
             (LLVMValueRef[]){pointer, word(emitter, FOR_READING), word(emitter, cache), word(emitter, OF_DATA)});
}

static void stream(LlvmEmitter *emitter, const Op *write) {
    static const char kind[] = "nontemporal";
    LLVMMetadataRef one = LLVMValueAsMetadata(word(emitter, 1));
    LLVMSetMetadata(llvm_operation(emitter, write), LLVMGetMDKindIDInContext(emitter->llvm, kind, sizeof kind - 1),
                    LLVMMetadataAsValue(emitter->llvm, LLVMMDNodeInContext2(emitter->llvm, &one, 1)));
}

static bool translate_access(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result) {
    const Launch *launch = emitter->data;
    const Value *moved = op->result_count ? op->results[0] : op->operands[1];
    if (op->attributes[MEMORY_STREAMING])
        stream(emitter, op);
    else if (ir_lane_mask(op) && element_bytes(moved->type.element) < launch->processor.masked_bytes)
        *result = cpu_masked_access(emitter, op);
    else
        return false;
    return true;
}

static bool translate_own(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result) {
    const Launch *launch = emitter->data;
    switch (op->opcode) {
    case OP_PROGRAM_ID: *result = launch->program[op->attributes[0]]; return true;
    case OP_PROGRAM_COUNT: *result = launch->grid[op->attributes[0]]; return true;
    case OP_THREAD: *result = llvm_constant(emitter, op->results[0]->type, 0); return true;
    case OP_SHARED: *result = LLVMGetParam(emitter->function, PARAMETER_SHARED); return true;
    case OP_FOLLOWS: *result = follows(emitter, launch); return true;
    case OP_PREFETCH: prefetch(emitter, op); return true;
    case OP_SCALE:
    case OP_PAIR_MULTIPLY: *result = x86_arithmetic(emitter, op, launch->target->vector_bytes); return true;
    case OP_CAST:
        if (casts_to_bfloat(op))
            *result = x86_narrow_to_bfloat(emitter, op);
        return *result != NULL;
    case OP_BLOCK_MULTIPLY: x86_block_multiply(emitter, op); return true;
    case OP_READ:
    case OP_WRITE: return translate_access(emitter, op, result);
    case OP_FOLD:
        if (op->results[0]->type.element == ELEMENT_I1 && (op->attributes[0] == OP_AND || op->attributes[0] == OP_OR))
            *result = cpu_fold_mask(emitter, op);
        return *result != NULL;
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
    LLVMBuilderRef builder = emitter->builder;
    LLVMBasicBlockRef start = llvm_block(emitter);
    LLVMBasicBlockRef program = llvm_block(emitter);
    LLVMBasicBlockRef done = llvm_block(emitter);
    LLVMPositionBuilderAtEnd(builder, program);
    LLVMValueRef x = launch->program[0] = LLVMBuildPhi(builder, llvm_type(emitter, type_scalar(ELEMENT_U32)), "");

    LLVMPositionBuilderAtEnd(builder, start);
    load_arguments(emitter, launch);
    if (launch->uses.blocks)
        x86_configure_tiles(emitter);
    run_program(emitter, x, LLVMGetParam(emitter->function, PARAMETER_FIRST_X), done);
    LLVMPositionBuilderAtEnd(builder, program);
    llvm_translate(emitter, emitter->kernel->body);
    run_program(emitter, x, LLVMBuildNUWAdd(builder, x, word(emitter, 1), ""), done);
    LLVMPositionBuilderAtEnd(builder, done);
    if (launch->uses.blocks)
        x86_release_tiles(emitter);
    /* On x86 no later store would order these. */
    if (launch->uses.streams && !strcmp(launch->processor.triple, X86))
        cpu_call(emitter, "llvm.x86.sse.sfence", NULL, NULL);
    LLVMBuildRetVoid(builder);
}

Code emit_cpu(Context *context, Function *kernel, const Target *target, int level, CodeForm form) {
    Launch *launch = NEW(context, Launch);
    launch->target = target;
    const Processor processor = launch->processor = choose_processor(kernel, target, &launch->uses);
    LlvmEmitter *emitter =
        llvm_create(context, kernel, processor.triple, processor.processor, processor.products, level);
    emitter->translate_own = translate_own;
    emitter->data = launch;
    declare_entry(emitter);
    define_entry(emitter, emitter->data);
    llvm_optimise(emitter, !level ? NULL : launch->uses.whiles ? PASSES : PASSES_WITHOUT_WHILE);
    if (form == CODE_IMAGE)
        return cpu_image_link(context, llvm_compile(emitter, LLVMObjectFile).bytes, ENTRY_NAME, kernel->location);
    const Text text = form == CODE_ASSEMBLY ? llvm_compile(emitter, LLVMAssemblyFile) : llvm_print(emitter);
    return (Code){.bytes = text.bytes, .length = text.length};
}
