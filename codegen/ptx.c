/* A kernel as a PTX entry: its declaration, the ids and addresses that it starts from, and its image. */
#include "codegen/arguments.h"
#include "codegen/entry_name.h"
#include "codegen/ptx_internal.h"
#include "ir/builder.h"
#include "passes/legalise/legalise.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ISA 8.4 is that of CUDA 12.4, and the first with all the products of 8-bit types. */
#define FEATURES "+ptx84"

/* As on the CPU, the input needs little more than its arrays promoted. */
#define PASSES "function(nvvm-intr-range,sroa,early-cse,simplifycfg,adce)"

enum { PARAMETER_BLOCK, PARAMETER_MAPS, PARAMETER_ANCHOR, PARAMETER_COUNT };
enum { SPACE_GLOBAL = 1, SPACE_SHARED = 3, LANE_BITS = 5 };

static LLVMValueRef special_register(LlvmEmitter *emitter, const char *name, int axis) {
    const char *intrinsic = axis < 0
                                ? context_format(emitter->context, "llvm.nvvm.read.ptx.sreg.%s", name)
                                : context_format(emitter->context, "llvm.nvvm.read.ptx.sreg.%s.%c", name, 'x' + axis);
    return ptx_call(emitter, intrinsic, type_scalar(ELEMENT_I32), 0, NULL);
}

static LLVMValueRef header_field(LlvmEmitter *emitter, size_t offset, int axis, Element element) {
    return llvm_argument(emitter, LLVMGetParam(emitter->function, PARAMETER_BLOCK), offset + axis * sizeof(uint32_t),
                         element);
}

static LLVMValueRef program_id(LlvmEmitter *emitter, int axis) {
    return LLVMBuildNSWAdd(emitter->builder,
                           special_register(emitter, emitter->kernel->cluster > 1 ? "clusterid" : "ctaid", axis),
                           header_field(emitter, offsetof(KernelHeader, origin), axis, ELEMENT_I32), "");
}

static LLVMValueRef block_position(LlvmEmitter *emitter) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef position = ptx_i32(emitter, 0);
    for (int axis = GRID_AXES - 1; axis >= 0; axis--) {
        position = LLVMBuildMul(builder, position, special_register(emitter, "nctaid", axis), "");
        position = LLVMBuildAdd(builder, position, special_register(emitter, "ctaid", axis), "");
    }
    return position;
}

static LLVMValueRef scratch(LlvmEmitter *emitter) {
    LLVMBuilderRef builder = emitter->builder;
    const Type wide = type_scalar(ELEMENT_U64);
    LLVMValueRef bytes =
        LLVMBuildMul(builder, LLVMBuildZExt(builder, block_position(emitter), llvm_type(emitter, wide), ""),
                     llvm_constant(emitter, wide, (Scalar)emitter->kernel->scratch_bytes), "");
    return LLVMBuildGEP2(builder, LLVMInt8TypeInContext(emitter->llvm),
                         header_field(emitter, offsetof(KernelHeader, scratch), 0, ELEMENT_PTR), &bytes, 1, "");
}

/* The shuffle tells ptxas that all lanes have the same number, so what follows from it can use uniform registers. */
static LLVMValueRef subgroup(LlvmEmitter *emitter) {
    LLVMValueRef number =
        LLVMBuildLShr(emitter->builder, special_register(emitter, "tid", 0), ptx_i32(emitter, LANE_BITS), "");
    return ptx_get(emitter, ELEMENT_I32, 1, &number, "shfl.sync.idx.b32 $0, $1, 0, 31, -1;");
}

static LLVMValueRef elect(LlvmEmitter *emitter) {
    if (((const Ptx *)emitter->data)->capability >= PTX_HOPPER)
        return ptx_get(emitter, ELEMENT_I1, 0, NULL, "elect.sync _|$0, -1;");
    return LLVMBuildIsNull(emitter->builder, special_register(emitter, "laneid", -1), "");
}

static LLVMValueRef source(LlvmEmitter *emitter, const Op *op) {
    const int axis = (int)op->attributes[0];
    switch (op->opcode) {
    case OP_PROGRAM_ID: return program_id(emitter, axis);
    case OP_PROGRAM_COUNT: return header_field(emitter, offsetof(KernelHeader, grid), axis, ELEMENT_I32);
    case OP_BLOCK_ID: return special_register(emitter, "ctaid", 0);
    case OP_BLOCK_COUNT: return special_register(emitter, "nctaid", 0);
    case OP_BLOCK_RANK:
        return emitter->kernel->cluster > 1 ? special_register(emitter, "cluster.ctarank", -1) : ptx_i32(emitter, 0);
    case OP_THREAD: return special_register(emitter, "tid", 0);
    case OP_SUBGROUP: return subgroup(emitter);
    case OP_ELECT: return elect(emitter);
    case OP_SHARED: return ((const Ptx *)emitter->data)->shared;
    case OP_SCRATCH: return scratch(emitter);
    default: return NULL;
    }
}

static bool translate_own(LlvmEmitter *emitter, const Op *op, LLVMValueRef *result) {
    *result = source(emitter, op);
    return *result || ptx_arithmetic(emitter, op, result) || ptx_memory(emitter, op, result) ||
           ptx_matrices(emitter, op, result);
}

LLVMValueRef ptx_map(LlvmEmitter *emitter, int index) {
    LLVMValueRef offset = ptx_i32(emitter, (int64_t)index * BOX_MAP_BYTES);
    return LLVMBuildInBoundsGEP2(emitter->builder, LLVMInt8TypeInContext(emitter->llvm),
                                 LLVMGetParam(emitter->function, PARAMETER_MAPS), &offset, 1, "");
}

/* A grid constant is read where the driver put it, even if its address is taken. */
static void declare_constant_bytes(LlvmEmitter *emitter, int parameter, int64_t bytes, int alignment) {
    const char by_value[] = "byval", constant[] = "nvvm.grid_constant";
    LLVMTypeRef type = LLVMArrayType2(LLVMInt8TypeInContext(emitter->llvm), (uint64_t)bytes);
    LLVMAttributeRef attributes[] = {
        LLVMCreateTypeAttribute(emitter->llvm, LLVMGetEnumAttributeKindForName(by_value, strlen(by_value)), type),
        LLVMCreateStringAttribute(emitter->llvm, constant, strlen(constant), "", 0),
        llvm_attribute(emitter, "align", (uint64_t)alignment)};
    for (int i = 0; i < COUNT_OF(attributes); i++)
        LLVMAddAttributeAtIndex(emitter->function, (LLVMAttributeIndex)(1 + parameter), attributes[i]);
}

static void add_directive(LlvmEmitter *emitter, const char *name, int number) {
    LLVMAddTargetDependentFunctionAttr(emitter->function, name, context_format(emitter->context, "%d", number));
}

static void declare_entry(LlvmEmitter *emitter, const Target *target) {
    Ptx *ptx = emitter->data;
    const Function *kernel = emitter->kernel;
    LLVMTypeRef pointer = LLVMPointerTypeInContext(emitter->llvm, 0);
    LLVMTypeRef types[PARAMETER_COUNT] = {pointer, pointer, llvm_type(emitter, type_scalar(ELEMENT_U64))};
    LLVMTypeRef signature =
        LLVMFunctionType(LLVMVoidTypeInContext(emitter->llvm), types, ptx->maps.count ? PARAMETER_COUNT : 1, false);
    emitter->function = LLVMAddFunction(emitter->module, entry_name(emitter->context, kernel), signature);
    LLVMSetFunctionCallConv(emitter->function, LLVMPTXKernelCallConv);
    const uint32_t block_bytes = argument_offsets(emitter->context, kernel)[kernel->body->parameters.count];
    declare_constant_bytes(emitter, PARAMETER_BLOCK, round_up(block_bytes, sizeof(uint64_t)), sizeof(uint64_t));
    if (ptx->maps.count) {
        declare_constant_bytes(emitter, PARAMETER_MAPS, (int64_t)ptx->maps.count * BOX_MAP_BYTES, BOX_MAP_ALIGNMENT);
        ptx->anchor = LLVMGetParam(emitter->function, PARAMETER_ANCHOR);
    }
    add_directive(emitter, "nvvm.reqntid", kernel->threads);
    if (kernel->resident_blocks)
        add_directive(emitter, "nvvm.minctasm", kernel->resident_blocks);

    ptx->shared = LLVMAddGlobalInAddressSpace(emitter->module, LLVMArrayType2(LLVMInt8TypeInContext(emitter->llvm), 0),
                                              "shared", SPACE_SHARED);
    LLVMSetAlignment(ptx->shared, (unsigned)target->shared_alignment);
}

static void prefetch_maps(LlvmEmitter *emitter, int count) {
    LLVMBasicBlockRef fetch = llvm_block(emitter), after = llvm_block(emitter);
    LLVMValueRef is_first = LLVMBuildIsNull(emitter->builder, special_register(emitter, "tid", 0), "");
    LLVMBuildCondBr(emitter->builder, is_first, fetch, after);
    LLVMPositionBuilderAtEnd(emitter->builder, fetch);
    for (int i = 0; i < count; i++)
        ptx_do(emitter, VALUES(ptx_map(emitter, i)), "prefetch.tensormap [$0];");
    LLVMBuildBr(emitter->builder, after);
    LLVMPositionBuilderAtEnd(emitter->builder, after);
}

/* A block that ends lets the next kernel start anyway, and saying so earlier halves the rate at which blocks start. */
static LLVMValueRef is_among_last_blocks(LlvmEmitter *emitter) {
    enum { LAST_BLOCKS = 4096 };
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef count = ptx_i32(emitter, 1);
    for (int axis = 0; axis < GRID_AXES; axis++)
        count = LLVMBuildMul(builder, count, special_register(emitter, "nctaid", axis), "");
    return LLVMBuildICmp(builder, LLVMIntULE, LLVMBuildSub(builder, count, block_position(emitter), ""),
                         ptx_i32(emitter, LAST_BLOCKS), "");
}

/* Waits for the kernel before, and lets the one after start. An ld.global.nc is ordered with nothing, so the wait is in
 * a loop that no compiler can prove to end. It never repeats, since no grid is empty. */
static void follow_earlier_kernel(LlvmEmitter *emitter) {
    LLVMBasicBlockRef wait = llvm_block(emitter), after = llvm_block(emitter);
    LLVMValueRef programs = header_field(emitter, offsetof(KernelHeader, grid), 0, ELEMENT_I32);
    LLVMBuildBr(emitter->builder, wait);
    LLVMPositionBuilderAtEnd(emitter->builder, wait);
    ptx_do(emitter, 0, NULL, "griddepcontrol.wait;");
    LLVMBuildCondBr(emitter->builder, LLVMBuildIsNull(emitter->builder, programs, ""), wait, after);
    LLVMPositionBuilderAtEnd(emitter->builder, after);
    ptx_do(emitter, VALUES(is_among_last_blocks(emitter)), "@$0 griddepcontrol.launch_dependents;");
}

static void define_entry(LlvmEmitter *emitter) {
    const Ptx *ptx = emitter->data;
    LLVMPositionBuilderAtEnd(emitter->builder, llvm_block(emitter));
    if (ptx->maps.count)
        prefetch_maps(emitter, ptx->maps.count);
    if (ptx->capability >= PTX_HOPPER)
        follow_earlier_kernel(emitter);
    llvm_read_parameters(emitter, LLVMGetParam(emitter->function, PARAMETER_BLOCK));
    llvm_translate(emitter, emitter->kernel->body);
    LLVMBuildRetVoid(emitter->builder);
}

static void count_addresses(Op *op, void *count) {
    *(int *)count += op->opcode == OP_READ || op->opcode == OP_WRITE || op->opcode == OP_COPY_START;
}

/* LLVM's strength reduction takes time that grows with the square of a loop's addresses, and there are no registers to
 * carry so many anyway. It leaves a loop alone whose index passes through empty assembly. */
static void hide_crowded_index(Op *loop, void *data) {
    enum { MOST_REDUCED_ADDRESSES = 40 };
    Builder *builder = data;
    int count = 0;
    if (loop->opcode == OP_FOR)
        ir_walk(loop->regions[0], count_addresses, &count);
    if (count <= MOST_REDUCED_ADDRESSES)
        return;
    Region *body = loop->regions[0];
    Value *index = body->parameters.items[0];
    ir_build_before(builder, body->first);
    Value *hidden = ir_value(builder, OP_ASSEMBLY, index->type, OPERANDS(index), ATTRIBUTES(0, true));
    hidden->op->text = index->type.element == ELEMENT_I64 ? "=l,0\n" : "=r,0\n";
    ir_replace_uses(body, index, hidden);
    hidden->op->operands[0] = index;
}

/* LLVM takes the high half of a 64-bit register with `mov.b64 {low, high}, whole`. ptxas 12.8 and 13.0 treat that like
 * a truncation, and so move a later multiplication in front of it. A shift is compiled correctly, and to as little. */
static Text shift_high_halves(Context *context, Text ptx) {
    static const char start[] = "\n\tmov.b64 \t{";
    Text mended = {0};
    const char *done = ptx.bytes;
    for (const char *line = strstr(done, start); line; line = strstr(line + 1, start)) {
        char low[16], high[16], whole[16];
        const char *end = line + 1 + strcspn(line + 1, "\n");
        const char *operands = context_copy(context, line + strlen(start), (size_t)(end - line) - strlen(start));
        if (sscanf(operands, "%15[%r_0-9], %15[%r0-9]}, %15[%rd0-9];", low, high, whole) != 3 ||
            strcspn(operands, ";") + 1 != strlen(operands))
            continue;
        text_append(context, &mended, done, (size_t)(line - done));
        if (*low != '_')
            text_printf(context, &mended, "\n\tcvt.u32.u64 \t%s, %s;", low, whole);
        text_printf(context, &mended, "\n\t{ .reg .b64 top; shr.u64 top, %s, 32; cvt.u32.u64 %s, top; }", whole, high);
        done = end;
    }
    text_append(context, &mended, done, strlen(done));
    return mended;
}

static Code make_image(Context *context, const Ptx *facts, Text ptx, const char *name, Code cubin) {
    const BoxMaps maps = facts->maps;
    const size_t text_bytes = ptx.length + 1 + strlen(name);
    const CudaImage head = {facts->capability >= PTX_HOPPER, (uint16_t)maps.count,
                            (uint32_t)round_up((int64_t)text_bytes + 1, sizeof(uint64_t))};
    Text image = {0};
    text_append(context, &image, &head, sizeof head);
    for (int i = 0; i < maps.count; i++)
        text_append(context, &image, &maps.items[i], sizeof(BoxMap));
    const size_t entry = image.length + ptx.length + 1;
    text_append(context, &image, ptx.bytes, ptx.length);
    text_printf(context, &image, "%c%s", '\0', name);
    text_append(context, &image, &(uint64_t){0}, head.ptx_bytes - text_bytes);
    if (cubin.length)
        text_append(context, &image, cubin.bytes, cubin.length);
    return (Code){.bytes = image.bytes,
                  .length = image.length,
                  .entry = entry,
                  .registers = cubin.registers,
                  .spill_bytes = cubin.spill_bytes};
}

Code emit_ptx(Context *context, Function *kernel, const Target *target, CodeForm form, const char *assembler) {
    kernel = legalise_loops(context, kernel);
    Builder builder = ir_builder(context, kernel);
    ir_walk(kernel->body, hide_crowded_index, &builder);
    Ptx ptx = {.capability = (int)strtol(target->chip + strlen("sm_"), NULL, 10),
               .uses = ir_count_uses(context, kernel)};
    LlvmEmitter *emitter = llvm_create(context, kernel, "nvptx64-nvidia-cuda", target->chip, FEATURES, 1);
    emitter->device_space = SPACE_GLOBAL;
    emitter->shared_space = SPACE_SHARED;
    emitter->translate_own = translate_own;
    emitter->data = &ptx;
    ptx_survey_memory(emitter);
    declare_entry(emitter, target);
    define_entry(emitter);
    llvm_optimise(emitter, PASSES);
    const Text text = form == CODE_LLVM_TEXT ? llvm_print(emitter)
                                             : shift_high_halves(context, llvm_compile(emitter, LLVMAssemblyFile));
    if (form != CODE_IMAGE)
        return (Code){.bytes = text.bytes, .length = text.length};
    return make_image(context, &ptx, text, entry_name(context, kernel),
                      assembler ? ptx_assemble(context, assembler, target->chip, text, kernel) : (Code){0});
}
