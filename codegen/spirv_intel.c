/* Matrices and patches in an OpenCL kernel, for Intel's GPUs. A matrix is a vector of eight in each lane.
 *
 * Products and patches are calls of the functions of cl_intel_subgroup_matrix_multiply_accumulate and
 * cl_intel_subgroup_2d_block_io, imported by their mangled names. Drivers have taken those for years longer than the
 * instructions that say the same, and a driver cannot be asked which it takes. */
#include "codegen/spirv_internal.h"

#include <string.h>

enum { WORD_BYTES = 4, MOST_ARGUMENTS = 6 };

typedef struct {
    int count;
    uint32_t types[MOST_ARGUMENTS], ids[MOST_ARGUMENTS];
} Arguments;

static void add_argument(Arguments *arguments, uint32_t type, uint32_t id) {
    arguments->types[arguments->count] = type;
    arguments->ids[arguments->count++] = id;
}

/* `signature` is the parameters' part of the name, as the Itanium C++ ABI mangles it. */
static uint32_t call(SpirvModule *module, const char *name, const char *signature, uint32_t result,
                     const Arguments *arguments) {
    const char *mangled = context_format(module->context, "_Z%zu%s%s", strlen(name), name, signature);
    uint32_t words[1 + MOST_ARGUMENTS] = {spirv_import(module, mangled, result, arguments->count, arguments->types)};
    memcpy(words + 1, arguments->ids, sizeof arguments->ids);
    return spirv_compute(module, SpvOpFunctionCall, result, 1 + arguments->count, words);
}

static uint32_t multiply(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const Type a = op->operands[0]->type;
    const char *element = ir_elements[a.element].name;
    const char *name =
        context_format(module->context, "intel_sub_group_%s_%s_matrix_mad_k%d", element, element, a.shape[1]);
    static const char *const signatures[2][2] = {{"Dv8_iS_S_", "Dv8_iS_Dv8_f"}, {"Dv8_sDv8_iS0_", "Dv8_sDv8_iDv8_f"}};
    const bool in_halves = element_bytes(spirv_lane_share(module, a).element) < WORD_BYTES;
    Arguments arguments = {0};
    for (int i = 0; i < op->operand_count; i++)
        add_argument(&arguments, spirv_type(module, op->operands[i]->type), spirv_operand(emitter, op, i));
    return call(module, name, signatures[in_halves][element_is_float(a.element)],
                spirv_type(module, op->results[0]->type), &arguments);
}

/* The rows of A, and the packed rows of B, follow each other, so a block read deals them out. A lane's column of a
 * transposed B is consecutive. */
static uint32_t read_matrix(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const Type share = spirv_lane_share(module, op->results[0]->type);
    const uint32_t type = spirv_type(module, share);
    const uint32_t first = spirv_typed_pointer(emitter, op->operands[0], type_scalar(share.element));
    if (!op->attributes[MATRIX_TRANSPOSED]) {
        spirv_extension(module, "SPV_INTEL_subgroups");
        spirv_capability(module, SpvCapabilitySubgroupBufferBlockIOINTEL);
        return spirv_compute(module, SpvOpSubgroupBlockReadINTEL, type, WORDS(first));
    }
    const SpvStorageClass storage =
        op->operands[0]->type.element == ELEMENT_SPTR ? SpvStorageClassWorkgroup : SpvStorageClassCrossWorkgroup;
    const uint32_t words =
        spirv_scaled_sum(emitter, ELEMENT_U32, 0, spirv_lane(emitter), op->attributes[MATRIX_PITCH] / WORD_BYTES);
    uint32_t own = spirv_compute(module, SpvOpInBoundsPtrAccessChain,
                                 spirv_pointer_type(module, storage, spirv_scalar_type(module, share.element)),
                                 WORDS(first, words));
    own = spirv_compute(module, SpvOpBitcast, spirv_pointer_type(module, storage, type), WORDS(own));
    return spirv_compute(module, SpvOpLoad, type, WORDS(own, SpvMemoryAccessAlignedMask, PATCH_PITCH_BYTES));
}

static bool is_in_rolled_loop(const Op *op) {
    for (op = op->parent->owner; op; op = op->parent->owner)
        if (op->opcode != OP_IF && !op->attributes[FOR_UNROLL])
            return true;
    return false;
}

/* Were a loop's first sums constants, the compiler would narrow its last ones at its exit, all at once, and spill. */
static uint32_t hide(SpirvEmitter *emitter, uint32_t sum) {
    const uint32_t bits = spirv_scalar(emitter, SpvOpBitcast, ELEMENT_U32, WORDS(sum));
    return spirv_scalar(
        emitter, SpvOpBitcast, ELEMENT_F32,
        WORDS(spirv_scalar(emitter, SpvOpBitwiseOr, ELEMENT_U32, WORDS(bits, spirv_hidden_zero(emitter)))));
}

static uint32_t build_matrix(SpirvEmitter *emitter, const Op *op) {
    const Type share = spirv_lane_share(&emitter->module, op->results[0]->type);
    uint32_t *parts = NEW_ARRAY(emitter->module.context, uint32_t, op->operand_count);
    for (int i = 0; i < op->operand_count; i++) {
        parts[i] = spirv_operand(emitter, op, i);
        if (op->operands[i]->type.element == ELEMENT_F16)
            parts[i] = spirv_scalar(emitter, SpvOpBitcast, share.element, WORDS(parts[i]));
        else if (share.element == ELEMENT_F32 && emitter->target->patches && !is_in_rolled_loop(op))
            parts[i] = hide(emitter, parts[i]);
    }
    return spirv_compute(&emitter->module, SpvOpCompositeConstruct, spirv_type(&emitter->module, share),
                         op->operand_count, parts);
}

/* A function's name says which block it moves: `count` of them side by side, of elements of `bytes`. */
typedef struct {
    const char *verb;
    int bytes, rows, columns, count;
    Element held; /* what the array is taken to be made of */
} Block;

static Block block_of(const SpirvModule *module, const Op *op) {
    const int rows = (int)op->attributes[PATCH_ROWS];
    if (op->opcode == OP_PATCH_PREFETCH)
        return (Block){"prefetch", 2, rows, PATCH_LINE_BYTES / 4, 2, ELEMENT_U16};
    const Type array = op->operands[PATCH_ARRAY]->type;
    const int bytes = element_bytes(array.element);
    if (op->opcode == OP_PATCH_WRITE)
        return (Block){"write", bytes, array.items, module->subgroup_size, 1, element_integer(8 * bytes, false)};
    if (op->attributes[PATCH_TRANSPOSED])
        return (Block){"read_transpose", WORD_BYTES, rows, array.shape[0] * bytes / WORD_BYTES, 1, ELEMENT_U32};
    return (Block){array.matrix == MATRIX_A ? "read" : "read_transform",
                   bytes,
                   rows,
                   array.shape[1],
                   array.items * array.shape[0] / rows,
                   spirv_lane_share(module, array).element};
}

static void access_patch(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const Block block = block_of(module, op);
    const Type byte = type_scalar(ELEMENT_U8);
    Arguments arguments = {0};
    add_argument(&arguments, spirv_pointer_type(module, SpvStorageClassCrossWorkgroup, spirv_type(module, byte)),
                 spirv_typed_pointer(emitter, op->operands[PATCH_POINTER], byte));
    for (int i = PATCH_WIDTH; i <= PATCH_PITCH; i++)
        add_argument(&arguments, spirv_scalar_type(module, ELEMENT_I32), spirv_operand(emitter, op, i));
    const uint32_t shift = spirv_u32(module, (uint32_t)__builtin_ctz((unsigned)block.bytes));
    const uint32_t column = spirv_scalar(emitter, SpvOpShiftRightArithmetic, ELEMENT_I32,
                                         WORDS(spirv_operand(emitter, op, PATCH_BYTE), shift));
    const uint32_t pair = spirv_type(module, type_vector(ELEMENT_I32, 2));
    add_argument(
        &arguments, pair,
        spirv_compute(module, SpvOpCompositeConstruct, pair, WORDS(column, spirv_operand(emitter, op, PATCH_ROW))));
    const char *array = "";
    if (op->operand_count > PATCH_ARRAY) {
        const uint32_t type =
            spirv_pointer_type(module, SpvStorageClassFunction, spirv_scalar_type(module, block.held));
        add_argument(&arguments, type,
                     spirv_compute(module, SpvOpBitcast, type, WORDS(spirv_operand(emitter, op, PATCH_ARRAY))));
        array = block.held == ELEMENT_U8 ? "Ph" : block.held == ELEMENT_U16 ? "Pt" : "Pj";
    }
    const char *name = context_format(module->context, "intel_sub_group_2d_block_%s_%db_%dr%dx%dc", block.verb,
                                      8 * block.bytes, block.rows, block.columns, block.count);
    call(module, name, context_format(module->context, "PU3AS1viiiDv2_i%s", array),
         spirv_declare_type(module, SpvOpTypeVoid, 0, NULL), &arguments);
}

uint32_t spirv_intel_operation(SpirvEmitter *emitter, const Op *op) {
    switch (op->opcode) {
    case OP_MATRIX_MULTIPLY: return multiply(emitter, op);
    case OP_MATRIX_READ: return read_matrix(emitter, op);
    case OP_MATRIX_OF: return build_matrix(emitter, op);
    default: access_patch(emitter, op); return 0;
    }
}
