/* Products of pairs, scaling, rounding to bf16, and AMX. See the Intel 64 and IA-32 Architectures Software Developer's
 * Manual, volume 2, for PMADDWD, VDPBF16PS, VSCALEFPS, VCVTNE2PS2BF16, LDTILECFG, TDPBF16PS and TDPBSSD. */
#include "codegen/cpu_x86.h"

#include <string.h>

/* The eight tile registers: four of sums, two of A and two of B. */
enum { FIRST_SUM_TILE = 0, FIRST_A_TILE = 4, FIRST_B_TILE = 6, TILE_COUNT = 8 };
enum { CONFIG_BYTES = 64, CONFIG_ROW_BYTES = 16, CONFIG_ROWS = 48, WORD_BYTES = 4 };

LLVMValueRef cpu_call(LlvmEmitter *emitter, const char *name, LLVMTypeRef overloaded, LLVMValueRef *arguments) {
    LLVMValueRef callee = LLVMGetIntrinsicDeclaration(emitter->module, LLVMLookupIntrinsicID(name, strlen(name)),
                                                      &overloaded, overloaded != NULL);
    for (unsigned i = 0; i < LLVMCountParams(callee); i++)
        arguments[i] = LLVMBuildBitCast(emitter->builder, arguments[i], LLVMTypeOf(LLVMGetParam(callee, i)), "");
    return LLVMBuildCall2(emitter->builder, LLVMGlobalGetValueType(callee), callee, arguments, LLVMCountParams(callee),
                          "");
}

static LLVMValueRef number(const LlvmEmitter *emitter, Element element, int64_t value) {
    return llvm_constant(emitter, type_scalar(element), (Scalar)value);
}

/* `count` elements of the two vectors, taken as one, from `first`. */
static LLVMValueRef take(LlvmEmitter *emitter, LLVMValueRef low, LLVMValueRef high, int first, int count) {
    LLVMValueRef *indices = NEW_ARRAY(emitter->context, LLVMValueRef, count);
    for (int i = 0; i < count; i++)
        indices[i] = number(emitter, ELEMENT_I32, first + i);
    return LLVMBuildShuffleVector(emitter->builder, low, high, LLVMConstVector(indices, (unsigned)count), "");
}

/* On one register of each operand, which has `count` words. */
typedef LLVMValueRef Instruction(LlvmEmitter *emitter, const Op *op, LLVMValueRef *x, int count);

static LLVMValueRef in_registers(LlvmEmitter *emitter, const Op *op, Instruction *instruction, int first, int count,
                                 int register_words) {
    if (count > register_words) {
        LLVMValueRef low = in_registers(emitter, op, instruction, first, count / 2, register_words);
        LLVMValueRef high = in_registers(emitter, op, instruction, first + count / 2, count / 2, register_words);
        return take(emitter, low, high, 0, count);
    }
    LLVMValueRef x[3] = {0};
    for (int i = 0; i < op->operand_count; i++)
        x[i] = take(emitter, llvm_operand(emitter, op, i), llvm_operand(emitter, op, i), first, count);
    return instruction(emitter, op, x, count);
}

static LLVMValueRef multiply_pairs(LlvmEmitter *emitter, const Op *op, LLVMValueRef *x, int count) {
    if (op->attributes[0] == ELEMENT_BF16)
        return cpu_call(emitter, context_format(emitter->context, "llvm.x86.avx512bf16.dpbf16ps.%d", count * 32), NULL,
                        (LLVMValueRef[]){x[2], x[1], x[0]});
    /* With VNNI, LLVM makes one instruction of these two. */
    const char *name = count == 4   ? "llvm.x86.sse2.pmadd.wd"
                       : count == 8 ? "llvm.x86.avx2.pmadd.wd"
                                    : "llvm.x86.avx512.pmaddw.d.512";
    return LLVMBuildAdd(emitter->builder, x[2], cpu_call(emitter, name, NULL, x), "");
}

static LLVMValueRef scale(LlvmEmitter *emitter, const Op *op, LLVMValueRef *x, int count) {
    enum { CURRENT_ROUNDING = 4 };
    (void)op;
    return cpu_call(emitter, "llvm.x86.avx512.mask.scalef.ps.512", NULL,
                    (LLVMValueRef[]){x[0], x[1], x[0], number(emitter, ELEMENT_U16, (1 << count) - 1),
                                     number(emitter, ELEMENT_I32, CURRENT_ROUNDING)});
}

LLVMValueRef x86_arithmetic(LlvmEmitter *emitter, const Op *op, int vector_bytes) {
    return in_registers(emitter, op, op->opcode == OP_SCALE ? scale : multiply_pairs, 0, op->results[0]->type.shape[0],
                        vector_bytes / WORD_BYTES);
}

static LLVMValueRef narrow_pair(LlvmEmitter *emitter, const Op *op, LLVMValueRef *x, int count) {
    (void)op;
    LLVMValueRef low = take(emitter, x[0], x[0], 0, count / 2);
    LLVMValueRef high = take(emitter, x[0], x[0], count / 2, count / 2);
    return cpu_call(emitter, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", NULL, (LLVMValueRef[]){high, low});
}

LLVMValueRef x86_narrow_to_bfloat(LlvmEmitter *emitter, const Op *op) {
    enum { PAIR_WORDS = 32 };
    const Type type = op->results[0]->type;
    return LLVMBuildBitCast(emitter->builder, in_registers(emitter, op, narrow_pair, 0, type.shape[0], PAIR_WORDS),
                            llvm_type(emitter, type), "");
}

void x86_configure_tiles(LlvmEmitter *emitter) {
    char config[CONFIG_BYTES] = {1}; /* the palette */
    for (int tile = 0; tile < TILE_COUNT; tile++) {
        config[CONFIG_ROW_BYTES + 2 * tile] = BLOCK_ROW_BYTES;
        config[CONFIG_ROWS + tile] = BLOCK_SIDE;
    }
    LLVMValueRef bytes = LLVMConstStringInContext2(emitter->llvm, config, sizeof config, true);
    LLVMValueRef global = LLVMAddGlobal(emitter->module, LLVMTypeOf(bytes), "tile_config");
    LLVMSetInitializer(global, bytes);
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    cpu_call(emitter, "llvm.x86.ldtilecfg", NULL, &global);
}

void x86_release_tiles(LlvmEmitter *emitter) {
    cpu_call(emitter, "llvm.x86.tilerelease", NULL, NULL);
}

static LLVMValueRef advance(LlvmEmitter *emitter, LLVMValueRef pointer, LLVMValueRef bytes) {
    return LLVMBuildGEP2(emitter->builder, LLVMInt8TypeInContext(emitter->llvm), pointer, &bytes, 1, "");
}

/* Moves the tile that is so many tiles down and across from `start`. */
static void move_tile(LlvmEmitter *emitter, const char *name, int tile, LLVMValueRef start, int64_t pitch, int down,
                      int across) {
    const int64_t offset = down * pitch * BLOCK_SIDE + (int64_t)across * BLOCK_ROW_BYTES;
    cpu_call(emitter, name, NULL,
             (LLVMValueRef[]){number(emitter, ELEMENT_I8, tile),
                              advance(emitter, start, number(emitter, ELEMENT_I64, offset)),
                              number(emitter, ELEMENT_I64, pitch)});
}

static void move_sums(LlvmEmitter *emitter, const Op *op, const char *name) {
    for (int down = 0; down < op->attributes[BLOCK_ROWS] / BLOCK_SIDE; down++)
        for (int across = 0; across < op->attributes[BLOCK_COLUMNS] / BLOCK_SIDE; across++)
            move_tile(emitter, name, FIRST_SUM_TILE + 2 * down + across, llvm_operand(emitter, op, 2),
                      op->attributes[BLOCK_C_PITCH], down, across);
}

/* Tile registers are not renamed, so each is loaded only just before its first product. */
static void multiply_tiles(LlvmEmitter *emitter, const Op *op, LLVMValueRef step) {
    LLVMBuilderRef builder = emitter->builder;
    const int64_t b_pitch = op->attributes[BLOCK_COLUMNS] * WORD_BYTES;
    LLVMValueRef a = advance(emitter, llvm_operand(emitter, op, 0),
                             LLVMBuildMul(builder, step, number(emitter, ELEMENT_I64, WORD_BYTES), ""));
    LLVMValueRef b = advance(emitter, llvm_operand(emitter, op, 1),
                             LLVMBuildMul(builder, step, number(emitter, ELEMENT_I64, b_pitch), ""));
    for (int down = 0; down < op->attributes[BLOCK_ROWS] / BLOCK_SIDE; down++) {
        /* A panel of B is used by a whole column of blocks, so A's rows should pass the first cache by. */
        move_tile(emitter, "llvm.x86.tileloaddt164", FIRST_A_TILE + down, a, op->attributes[BLOCK_A_PITCH], down, 0);
        for (int across = 0; across < op->attributes[BLOCK_COLUMNS] / BLOCK_SIDE; across++) {
            if (!down)
                move_tile(emitter, "llvm.x86.tileloadd64", FIRST_B_TILE + across, b, b_pitch, 0, across);
            cpu_call(emitter, op->attributes[BLOCK_ELEMENT] == ELEMENT_BF16 ? "llvm.x86.tdpbf16ps" : "llvm.x86.tdpbssd",
                     NULL,
                     (LLVMValueRef[]){number(emitter, ELEMENT_I8, FIRST_SUM_TILE + 2 * down + across),
                                      number(emitter, ELEMENT_I8, FIRST_A_TILE + down),
                                      number(emitter, ELEMENT_I8, FIRST_B_TILE + across)});
        }
    }
}

void x86_block_multiply(LlvmEmitter *emitter, const Op *op) {
    LLVMBuilderRef builder = emitter->builder;
    LLVMValueRef zero = number(emitter, ELEMENT_I64, 0);
    LLVMValueRef steps = LLVMBuildSExt(builder, llvm_operand(emitter, op, 3), LLVMTypeOf(zero), "");
    move_sums(emitter, op, "llvm.x86.tileloadd64");
    LLVMBasicBlockRef sources[] = {LLVMGetInsertBlock(builder), llvm_block(emitter)};
    LLVMBasicBlockRef body = sources[1];
    LLVMBasicBlockRef after = llvm_block(emitter);
    LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntSLT, zero, steps, ""), body, after);
    LLVMPositionBuilderAtEnd(builder, body);
    LLVMValueRef step = LLVMBuildPhi(builder, LLVMTypeOf(zero), "");
    multiply_tiles(emitter, op, step);
    LLVMValueRef next = LLVMBuildNSWAdd(builder, step, number(emitter, ELEMENT_I64, BLOCK_SIDE), "");
    LLVMAddIncoming(step, (LLVMValueRef[]){zero, next}, sources, 2);
    LLVMBuildCondBr(builder, LLVMBuildICmp(builder, LLVMIntSLT, next, steps, ""), body, after);
    LLVMPositionBuilderAtEnd(builder, after);
    move_sums(emitter, op, "llvm.x86.tilestored64");
}
