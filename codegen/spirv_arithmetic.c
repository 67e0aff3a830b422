/* Elementwise and subgroup operations in SPIR-V. Its integer types carry no sign here, as OpenCL requires, so the
 * instruction does. */
#include "codegen/spirv_internal.h"

#include "ir/scalar.h"

#include <spirv/unified1/GLSL.std.450.h>
#include <spirv/unified1/OpenCL.std.h>

/* Tables have a column for each class of element but pointers, which count as unsigned. Zero is no instruction. */
enum { COLUMNS = CLASS_FLOAT + 1 };

static const uint32_t core_instructions[OP_COUNT][COLUMNS] = {
    [OP_ADD] = {0, SpvOpIAdd, SpvOpIAdd, SpvOpFAdd},
    [OP_SUB] = {0, SpvOpISub, SpvOpISub, SpvOpFSub},
    [OP_MUL] = {0, SpvOpIMul, SpvOpIMul, SpvOpFMul},
    [OP_DIV] = {0, SpvOpSDiv, SpvOpUDiv, SpvOpFDiv},
    [OP_NEG] = {0, SpvOpSNegate, SpvOpSNegate, SpvOpFNegate},
    [OP_AND] = {SpvOpLogicalAnd, SpvOpBitwiseAnd, SpvOpBitwiseAnd},
    [OP_OR] = {SpvOpLogicalOr, SpvOpBitwiseOr, SpvOpBitwiseOr},
    [OP_XOR] = {SpvOpLogicalNotEqual, SpvOpBitwiseXor, SpvOpBitwiseXor},
    [OP_SHL] = {0, SpvOpShiftLeftLogical, SpvOpShiftLeftLogical},
    [OP_SHR] = {0, SpvOpShiftRightArithmetic, SpvOpShiftRightLogical},
    [OP_EQ] = {SpvOpLogicalEqual, SpvOpIEqual, SpvOpIEqual, SpvOpFOrdEqual},
    [OP_NE] = {SpvOpLogicalNotEqual, SpvOpINotEqual, SpvOpINotEqual, SpvOpFUnordNotEqual},
    [OP_LT] = {0, SpvOpSLessThan, SpvOpULessThan, SpvOpFOrdLessThan},
    [OP_LE] = {0, SpvOpSLessThanEqual, SpvOpULessThanEqual, SpvOpFOrdLessThanEqual},
    [OP_SELECT] = {SpvOpSelect},
};

static const uint32_t glsl_instructions[OP_COUNT][COLUMNS] = {
    [OP_MIN] = {0, GLSLstd450SMin, GLSLstd450UMin, GLSLstd450NMin},
    [OP_MAX] = {0, GLSLstd450SMax, GLSLstd450UMax, GLSLstd450NMax},
    [OP_ABS] = {0, GLSLstd450SAbs, 0, GLSLstd450FAbs},
    [OP_CLZ] = {0, 0, GLSLstd450FindUMsb},
    [OP_FMA] = {[CLASS_FLOAT] = GLSLstd450Fma},
    [OP_EXP2] = {[CLASS_FLOAT] = GLSLstd450Exp2},
    [OP_SQRT] = {[CLASS_FLOAT] = GLSLstd450Sqrt},
    [OP_RSQRT] = {[CLASS_FLOAT] = GLSLstd450InverseSqrt},
    [OP_FLOOR] = {[CLASS_FLOAT] = GLSLstd450Floor},
    [OP_CEIL] = {[CLASS_FLOAT] = GLSLstd450Ceil},
    [OP_TRUNC] = {[CLASS_FLOAT] = GLSLstd450Trunc},
    [OP_ROUND] = {[CLASS_FLOAT] = GLSLstd450RoundEven},
};

static const uint32_t opencl_instructions[OP_COUNT][COLUMNS] = {
    [OP_MIN] = {0, OpenCLstd_SMin, OpenCLstd_UMin, OpenCLstd_Fmin},
    [OP_MAX] = {0, OpenCLstd_SMax, OpenCLstd_UMax, OpenCLstd_Fmax},
    [OP_ABS] = {0, OpenCLstd_SAbs, 0, OpenCLstd_Fabs},
    [OP_CLZ] = {0, 0, OpenCLstd_Clz},
    [OP_FMA] = {[CLASS_FLOAT] = OpenCLstd_Fma},
    [OP_EXP2] = {[CLASS_FLOAT] = OpenCLstd_Exp2},
    [OP_SQRT] = {[CLASS_FLOAT] = OpenCLstd_Sqrt},
    [OP_RSQRT] = {[CLASS_FLOAT] = OpenCLstd_Rsqrt},
    [OP_FLOOR] = {[CLASS_FLOAT] = OpenCLstd_Floor},
    [OP_CEIL] = {[CLASS_FLOAT] = OpenCLstd_Ceil},
    [OP_TRUNC] = {[CLASS_FLOAT] = OpenCLstd_Trunc},
    [OP_ROUND] = {[CLASS_FLOAT] = OpenCLstd_Rint},
};

static const uint32_t subgroup_instructions[OP_COUNT][COLUMNS] = {
    [OP_ADD] = {0, SpvOpGroupNonUniformIAdd, SpvOpGroupNonUniformIAdd, SpvOpGroupNonUniformFAdd},
    [OP_MIN] = {0, SpvOpGroupNonUniformSMin, SpvOpGroupNonUniformUMin},
    [OP_MAX] = {0, SpvOpGroupNonUniformSMax, SpvOpGroupNonUniformUMax},
    [OP_AND] = {0, SpvOpGroupNonUniformBitwiseAnd, SpvOpGroupNonUniformBitwiseAnd},
    [OP_OR] = {0, SpvOpGroupNonUniformBitwiseOr, SpvOpGroupNonUniformBitwiseOr},
    [OP_XOR] = {0, SpvOpGroupNonUniformBitwiseXor, SpvOpGroupNonUniformBitwiseXor},
};

static int column_of(const Op *op) {
    const ElementClass class = op->operand_count ? ir_elements[op->operands[0]->type.element].class : CLASS_BOOL;
    return class == CLASS_POINTER ? CLASS_UNSIGNED : (int)class;
}

static uint32_t convert(SpirvEmitter *emitter, uint32_t id, Element from, Type type) {
    SpirvModule *module = &emitter->module;
    const Element to = type.element;
    SpvOp opcode;
    if (from == to)
        return id;
    if (from == ELEMENT_I1) {
        const uint32_t one = spirv_constant(module, to, scalar_from_integer(to, 1));
        return spirv_scalar(emitter, SpvOpSelect, to, WORDS(id, one, spirv_constant(module, to, 0)));
    }
    if (to == ELEMENT_I1) {
        const uint32_t zero = spirv_constant(module, from, 0);
        return spirv_scalar(emitter, element_is_float(from) ? SpvOpFUnordNotEqual : SpvOpINotEqual, to,
                            WORDS(id, zero));
    }
    if (element_is_float(from))
        opcode = element_is_float(to) ? SpvOpFConvert : element_is_signed(to) ? SpvOpConvertFToS : SpvOpConvertFToU;
    else if (element_is_float(to))
        opcode = element_is_signed(from) ? SpvOpConvertSToF : SpvOpConvertUToF;
    else if (ir_elements[from].bits != ir_elements[to].bits)
        opcode = element_is_signed(from) ? SpvOpSConvert : SpvOpUConvert;
    else
        return id;
    return spirv_compute(module, opcode, spirv_type(module, type), WORDS(id));
}

uint32_t spirv_resize(SpirvEmitter *emitter, uint32_t id, Element from, Element to) {
    return convert(emitter, id, from, type_scalar(to));
}

uint32_t spirv_scaled_sum(SpirvEmitter *emitter, Element element, uint32_t base, uint32_t index, int64_t scale) {
    if (scale != 1) {
        const uint32_t factor = spirv_constant(&emitter->module, element, (Scalar)scale);
        index = spirv_scalar(emitter, SpvOpIMul, element, WORDS(index, factor));
    }
    return base ? spirv_scalar(emitter, SpvOpIAdd, element, WORDS(base, index)) : index;
}

static uint32_t offset(SpirvEmitter *emitter, const Op *op) {
    const Element element = op->results[0]->type.element;
    const uint32_t base = spirv_operand(emitter, op, 0);
    Scalar steps;
    if (ir_constant_of(op->operands[1], &steps))
        return spirv_scaled_sum(emitter, element, base,
                                spirv_constant(&emitter->module, element, steps * (Scalar)op->attributes[0]), 1);
    const uint32_t index = spirv_resize(emitter, spirv_operand(emitter, op, 1), op->operands[1]->type.element, element);
    return spirv_scaled_sum(emitter, element, base, index, op->attributes[0]);
}

static uint32_t reinterpret(SpirvEmitter *emitter, const Op *op) {
    const uint32_t type = spirv_type(&emitter->module, op->results[0]->type);
    if (type == spirv_type(&emitter->module, op->operands[0]->type))
        return spirv_operand(emitter, op, 0);
    return spirv_compute(&emitter->module, SpvOpBitcast, type, WORDS(spirv_operand(emitter, op, 0)));
}

/* Vulkan lets a driver rewrite float arithmetic that is not marked NoContraction as if it were exact: regroup a
 * compensated sum, or drop a conversion to a narrower type and back. The mark also forbids fusing, and NVIDIA's driver
 * extends it to all that the marked value is made from, divisions included. So it is left off the products, the sums
 * that have a product to fuse with, the operations that are loose anyway, and f16, which spirv_halves.c protects. */
static bool must_round_as_written(const Op *op) {
    const Type type = op->results[0]->type;
    if (!element_is_float(type.element) || type.matrix)
        return false;
    const Element from = op->operands[0]->type.element;
    switch (op->opcode) {
    case OP_ADD:
    case OP_SUB: return !ir_made_by(op->operands[0], OP_MUL) && !ir_made_by(op->operands[1], OP_MUL);
    case OP_CAST: return element_is_float(from) && (from == ELEMENT_F64) != (type.element == ELEMENT_F64);
    case OP_FMA:
    case OP_TRUNC:
    case OP_ROUND: return true;
    default: return false;
    }
}

/* An f32 sum or difference, fused with a product that nothing else uses; or 0. A driver may not do that on the way to a
 * marked value. */
static uint32_t fuse(SpirvEmitter *emitter, const Op *op) {
    for (int side = 0; side < 2 && spirv_is_shader(emitter); side++) {
        const Op *product = ir_made_by(op->operands[side], OP_MUL);
        if (!product || emitter->uses[op->operands[side]->id] > 1 ||
            !type_equal(op->results[0]->type, type_scalar(ELEMENT_F32)))
            continue;
        uint32_t factor = spirv_operand(emitter, product, 0), addend = spirv_operand(emitter, op, !side);
        uint32_t *subtracted = side ? &factor : &addend;
        if (op->opcode == OP_SUB)
            *subtracted = spirv_scalar(emitter, SpvOpFNegate, ELEMENT_F32, WORDS(*subtracted));
        return spirv_scalar(emitter, SpvOpExtInst, ELEMENT_F32,
                            WORDS(emitter->math, GLSLstd450Fma, factor, spirv_operand(emitter, product, 1), addend));
    }
    return 0;
}

static uint32_t from_tables(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const uint32_t core = core_instructions[op->opcode][column_of(op)];
    const uint32_t extended =
        (spirv_is_shader(emitter) ? glsl_instructions : opencl_instructions)[op->opcode][column_of(op)];
    if (!core && !extended)
        context_fail(module->context, op->location, "SPIR-V has no instruction for this `%s`", ir_ops[op->opcode].name);
    const uint32_t type = spirv_type(module, op->results[0]->type);
    uint32_t words[5] = {emitter->math, extended};
    for (int i = 0; i < op->operand_count; i++)
        words[i + 2] = spirv_operand(emitter, op, i);
    if (extended)
        return spirv_compute(module, SpvOpExtInst, type, op->operand_count + 2, words);
    return spirv_compute(module, (SpvOp)core, type, op->operand_count, words + 2);
}

static uint32_t translate(SpirvEmitter *emitter, const Op *op) {
    switch (op->opcode) {
    case OP_ASSUME: return spirv_operand(emitter, op, 0);
    case OP_CAST:
        return convert(emitter, spirv_cast_source(emitter, op), op->operands[0]->type.element, op->results[0]->type);
    case OP_BITCAST: return reinterpret(emitter, op);
    case OP_OFFSET: return offset(emitter, op);
    case OP_ADD:
    case OP_SUB: {
        const uint32_t fused = fuse(emitter, op);
        return fused ? fused : from_tables(emitter, op);
    }
    default: return from_tables(emitter, op);
    }
}

uint32_t spirv_elementwise(SpirvEmitter *emitter, const Op *op) {
    const uint32_t id = translate(emitter, op);
    if (!spirv_is_shader(emitter))
        return id;
    if (must_round_as_written(op))
        spirv_put(&emitter->module, SECTION_DECORATIONS, SpvOpDecorate, WORDS(id, SpvDecorationNoContraction));
    /* FindUMsb gives -1 for zero. */
    if (op->opcode == OP_CLZ)
        return spirv_scalar(emitter, SpvOpISub, ELEMENT_U32, WORDS(spirv_u32(&emitter->module, 31), id));
    return id;
}

uint32_t spirv_subgroup_operation(SpirvEmitter *emitter, const Op *op) {
    SpirvModule *module = &emitter->module;
    const Element element = op->results[0]->type.element;
    const uint32_t scope = spirv_u32(module, SpvScopeSubgroup);
    const uint32_t value = spirv_operand(emitter, op, 0);
    if (op->opcode == OP_SHUFFLE) {
        spirv_capability(module, SpvCapabilityGroupNonUniformShuffle);
        return spirv_scalar(emitter, SpvOpGroupNonUniformShuffleXor, element,
                            WORDS(scope, value, spirv_u32(module, (uint32_t)op->attributes[0])));
    }
    spirv_capability(module, SpvCapabilityGroupNonUniformArithmetic);
    return spirv_scalar(emitter, (SpvOp)subgroup_instructions[op->attributes[0]][column_of(op)], element,
                        WORDS(scope, SpvGroupOperationReduce, value));
}
