#include "codegen/spirv_module.h"

#include <assert.h>
#include <spirv-tools/libspirv.h>
#include <string.h>

enum { MAX_KEY_WORDS = 10, MAX_INSTRUCTION_WORDS = 0xFFFF };
/* The validator's time grows with the square of a function's blocks, and from here on would exceed all the rest. */
enum { MOST_VALIDATED_BLOCKS = 1000 };

uint32_t spirv_id(SpirvModule *module) {
    return ++module->last_id;
}

void spirv_extend(SpirvModule *module, Section section, int start, int count, const uint32_t *words) {
    Words *out = &module->sections[section];
    for (int i = 0; i < count; i++)
        VEC_PUSH(module->context, out, words[i]);
    assert(out->count - start <= MAX_INSTRUCTION_WORDS);
    out->items[start] += (uint32_t)count << SpvWordCountShift;
}

void spirv_extend_with_string(SpirvModule *module, Section section, int start, const char *string) {
    const size_t length = strlen(string);
    const int count = (int)(length / sizeof(uint32_t)) + 1;
    uint32_t *words = NEW_ARRAY(module->context, uint32_t, count);
    memcpy(words, string, length + 1);
    spirv_extend(module, section, start, count, words);
}

void spirv_put(SpirvModule *module, Section section, SpvOp opcode, int count, const uint32_t *words) {
    const int start = module->sections[section].count;
    VEC_PUSH(module->context, &module->sections[section], 1U << SpvWordCountShift | opcode);
    spirv_extend(module, section, start, count, words);
}

static uint32_t put_with_result(SpirvModule *module, Section section, SpvOp opcode, uint32_t type, int count,
                                const uint32_t *operands) {
    const int start = module->sections[section].count;
    const uint32_t id = spirv_id(module);
    if (type)
        spirv_put(module, section, opcode, WORDS(type, id));
    else
        spirv_put(module, section, opcode, WORDS(id));
    spirv_extend(module, section, start, count, operands);
    return id;
}

uint32_t spirv_compute(SpirvModule *module, SpvOp opcode, uint32_t type, int count, const uint32_t *operands) {
    return put_with_result(module, SECTION_BODY, opcode, type, count, operands);
}

static uint32_t *remembered(SpirvModule *module, const void *key, size_t length) {
    void **slot = map_slot(module->context, &module->unique, key, length);
    if (!*slot)
        *slot = NEW(module->context, uint32_t);
    return *slot;
}

uint32_t *spirv_remembered(SpirvModule *module, int count, const uint32_t *words) {
    return remembered(module, words, (size_t)count * sizeof *words);
}

void spirv_capability(SpirvModule *module, SpvCapability capability) {
    uint32_t *is_declared = spirv_remembered(module, WORDS(SpvOpCapability, capability));
    if (!*is_declared)
        spirv_put(module, SECTION_CAPABILITIES, SpvOpCapability, WORDS(capability));
    *is_declared = true;
}

void spirv_extension(SpirvModule *module, const char *name) {
    uint32_t *is_declared = remembered(module, name, strlen(name));
    if (*is_declared)
        return;
    *is_declared = true;
    const int start = module->sections[SECTION_EXTENSIONS].count;
    spirv_put(module, SECTION_EXTENSIONS, SpvOpExtension, 0, NULL);
    spirv_extend_with_string(module, SECTION_EXTENSIONS, start, name);
}

static uint32_t declare(SpirvModule *module, SpvOp opcode, uint32_t type, int count, const uint32_t *words) {
    uint32_t key[MAX_KEY_WORDS] = {opcode, type};
    assert(count + 2 <= MAX_KEY_WORDS);
    for (int i = 0; i < count; i++)
        key[i + 2] = words[i];
    uint32_t *id = spirv_remembered(module, count + 2, key);
    if (!*id)
        *id = put_with_result(module, SECTION_GLOBALS, opcode, type, count, words);
    return *id;
}

uint32_t spirv_declare_type(SpirvModule *module, SpvOp opcode, int count, const uint32_t *words) {
    return declare(module, opcode, 0, count, words);
}

static uint32_t declare_scalar_type(SpirvModule *module, Element element) {
    const uint32_t bits = (uint32_t)ir_elements[element].bits;
    if (element == ELEMENT_I1)
        return spirv_declare_type(module, SpvOpTypeBool, 0, NULL);
    if (element == ELEMENT_F16 || element == ELEMENT_F32 || element == ELEMENT_F64) {
        if (bits != 32)
            spirv_capability(module, bits == 16 ? SpvCapabilityFloat16 : SpvCapabilityFloat64);
        module->has_float[element] = true;
        return spirv_declare_type(module, SpvOpTypeFloat, WORDS(bits));
    }
    if (bits != 32)
        spirv_capability(module, bits == 8 ? SpvCapabilityInt8 : bits == 16 ? SpvCapabilityInt16 : SpvCapabilityInt64);
    return spirv_declare_type(module, SpvOpTypeInt, WORDS(bits, 0));
}

uint32_t spirv_scalar_type(SpirvModule *module, Element element) {
    if (!module->scalar_types[element])
        module->scalar_types[element] = declare_scalar_type(module, element);
    return module->scalar_types[element];
}

uint32_t spirv_component_type(SpirvModule *module, Element element) {
    if (element != ELEMENT_BF16)
        return spirv_scalar_type(module, element);
    spirv_extension(module, "SPV_KHR_bfloat16");
    spirv_capability(module, SpvCapabilityBFloat16TypeKHR);
    spirv_capability(module, SpvCapabilityBFloat16CooperativeMatrixKHR);
    return spirv_declare_type(module, SpvOpTypeFloat, WORDS(16, SpvFPEncodingBFloat16KHR));
}

Type spirv_lane_share(const SpirvModule *module, Type matrix) {
    enum { COMPONENTS = 8 };
    const int bits = (int)type_count(matrix) * ir_elements[matrix.element].bits / module->subgroup_size / COMPONENTS;
    return type_vector(matrix.matrix == MATRIX_ACCUMULATOR ? matrix.element : element_integer(bits, false), COMPONENTS);
}

static uint32_t matrix_type(SpirvModule *module, Type type) {
    static const SpvCooperativeMatrixUse uses[] = {[MATRIX_A] = SpvCooperativeMatrixUseMatrixAKHR,
                                                   [MATRIX_B] = SpvCooperativeMatrixUseMatrixBKHR,
                                                   [MATRIX_ACCUMULATOR] = SpvCooperativeMatrixUseMatrixAccumulatorKHR};
    spirv_capability(module, SpvCapabilityCooperativeMatrixKHR);
    spirv_extension(module, "SPV_KHR_cooperative_matrix");
    uint32_t words[] = {0, SpvScopeSubgroup, (uint32_t)type.shape[0], (uint32_t)type.shape[1], uses[type.matrix]};
    words[0] = spirv_component_type(module, type.element);
    for (int i = 1; i < COUNT_OF(words); i++)
        words[i] = spirv_u32(module, words[i]);
    return spirv_declare_type(module, SpvOpTypeCooperativeMatrixKHR, COUNT_OF(words), words);
}

uint32_t spirv_type(SpirvModule *module, Type type) {
    if (type.items) {
        const uint32_t length = spirv_u32(module, (uint32_t)type.items);
        type.items = 0;
        return spirv_declare_type(module, SpvOpTypeArray, WORDS(spirv_type(module, type), length));
    }
    if (type.matrix)
        return module->flavour == SPIRV_SHADER ? matrix_type(module, type)
                                               : spirv_type(module, spirv_lane_share(module, type));
    if (type.shape[0] > 4)
        spirv_capability(module, SpvCapabilityVector16);
    const uint32_t scalar = spirv_scalar_type(module, type.element);
    return type.rank ? spirv_declare_type(module, SpvOpTypeVector, WORDS(scalar, (uint32_t)type.shape[0])) : scalar;
}

uint32_t spirv_import(SpirvModule *module, const char *name, uint32_t result, int count, const uint32_t *parameters) {
    uint32_t *function = remembered(module, name, strlen(name));
    if (*function)
        return *function;
    uint32_t signature[MAX_KEY_WORDS] = {result};
    memcpy(signature + 1, parameters, (size_t)count * sizeof *parameters);
    const uint32_t type = spirv_declare_type(module, SpvOpTypeFunction, count + 1, signature);
    *function =
        put_with_result(module, SECTION_IMPORTED, SpvOpFunction, result, WORDS(SpvFunctionControlMaskNone, type));
    for (int i = 0; i < count; i++)
        put_with_result(module, SECTION_IMPORTED, SpvOpFunctionParameter, parameters[i], 0, NULL);
    spirv_put(module, SECTION_IMPORTED, SpvOpFunctionEnd, 0, NULL);
    spirv_capability(module, SpvCapabilityLinkage);
    const int start = module->sections[SECTION_DECORATIONS].count;
    spirv_put(module, SECTION_DECORATIONS, SpvOpDecorate, WORDS(*function, SpvDecorationLinkageAttributes));
    spirv_extend_with_string(module, SECTION_DECORATIONS, start, name);
    spirv_extend(module, SECTION_DECORATIONS, start, WORDS(SpvLinkageTypeImport));
    return *function;
}

uint32_t spirv_pointer_type(SpirvModule *module, SpvStorageClass storage, uint32_t pointee) {
    return spirv_declare_type(module, SpvOpTypePointer, WORDS(storage, pointee));
}

uint32_t spirv_constant(SpirvModule *module, Element element, Scalar bits) {
    const uint32_t type = spirv_scalar_type(module, element);
    const int width = ir_elements[element].bits;
    if (element == ELEMENT_I1)
        return declare(module, bits ? SpvOpConstantTrue : SpvOpConstantFalse, type, 0, NULL);
    bits &= UINT64_MAX >> (64 - width);
    return declare(module, SpvOpConstant, type, width == 64 ? 2 : 1,
                   (uint32_t[]){(uint32_t)bits, (uint32_t)(bits >> 32)});
}

uint32_t spirv_u32(SpirvModule *module, uint32_t value) {
    return spirv_constant(module, ELEMENT_U32, value);
}

uint32_t spirv_variable(SpirvModule *module, SpvStorageClass storage, uint32_t type) {
    const bool is_global = storage != SpvStorageClassFunction;
    const uint32_t id = put_with_result(module, is_global ? SECTION_GLOBALS : SECTION_PROLOGUE, SpvOpVariable,
                                        spirv_pointer_type(module, storage, type), WORDS(storage));
    if (is_global)
        VEC_PUSH(module->context, &module->interface, id);
    return id;
}

static void release_validator(void *validator) {
    spvContextDestroy(validator);
}

static void release_options(void *options) {
    spvValidatorOptionsDestroy(options);
}

static void release_diagnostic(void *diagnostic) {
    spvDiagnosticDestroy(diagnostic);
}

static void validate(SpirvModule *module, const uint32_t *words, size_t count, Location where) {
    /* SPIRV-Tools' OpenCL environments stop at SPIR-V 1.2. */
    spv_context validator =
        spvContextCreate(module->flavour == SPIRV_SHADER ? SPV_ENV_VULKAN_1_3 : SPV_ENV_UNIVERSAL_1_4);
    context_defer(module->context, release_validator, validator);
    spv_validator_options options = spvValidatorOptionsCreate();
    context_defer(module->context, release_options, options);
    /* Otherwise every id is given a name beforehand, in case a message needs it. */
    spvValidatorOptionsSetFriendlyNames(options, false);
    spv_diagnostic diagnostic = NULL;
    const spv_result_t result =
        spvValidateWithOptions(validator, options, &(spv_const_binary_t){words, count}, &diagnostic);
    if (diagnostic)
        context_defer(module->context, release_diagnostic, diagnostic);
    if (result != SPV_SUCCESS)
        context_fail(module->context, where, "the SPIR-V for this kernel is not valid: %s",
                     diagnostic ? diagnostic->error : "no reason was given");
}

Code spirv_finish(SpirvModule *module, Location where, bool must_validate) {
    const uint32_t minor_version = module->flavour == SPIRV_SHADER ? 6 : 4;
    const uint32_t header[] = {SpvMagicNumber, 1U << 16 | minor_version << 8, 0, module->last_id + 1, 0};
    size_t count = COUNT_OF(header);
    for (int i = 0; i < SECTION_COUNT; i++)
        count += (size_t)module->sections[i].count;
    uint32_t *words = NEW_ARRAY(module->context, uint32_t, count);
    uint32_t *end = mempcpy(words, header, sizeof header);
    for (int i = 0; i < SECTION_COUNT; i++)
        if (module->sections[i].count)
            end = mempcpy(end, module->sections[i].items, (size_t)module->sections[i].count * sizeof *words);
    if (must_validate || module->blocks <= MOST_VALIDATED_BLOCKS)
        validate(module, words, count, where);
    size_t name_word = COUNT_OF(header) + (size_t)module->name_word;
    for (int i = 0; i < SECTION_ENTRY; i++)
        name_word += (size_t)module->sections[i].count;
    return (Code){.bytes = words, .length = count * sizeof *words, .entry = name_word * sizeof *words};
}
