/* The entry point of a SPIR-V module, as runtime/kernel_abi.h has it: arguments, built-in variables and modes. */
#include "codegen/arguments.h"
#include "codegen/entry_name.h"
#include "codegen/spirv_internal.h"

/* A field of the header or a parameter, in the order of the argument block. */
typedef struct {
    Element element;
    uint32_t offset;
    uint32_t *id; /* where its value goes */
} Argument;

typedef struct {
    VEC(Argument) list;
    uint32_t block_bytes;
} Arguments;

static Arguments list_arguments(SpirvEmitter *emitter) {
    Context *context = emitter->module.context;
    const Values *parameters = &emitter->kernel->body->parameters;
    const uint32_t *offsets = argument_offsets(context, emitter->kernel);
    Arguments arguments = {.block_bytes = offsets[parameters->count]};
    for (uint32_t i = 0; i < GRID_AXES; i++)
        VEC_PUSH(context, &arguments.list,
                 (Argument){ELEMENT_U32, (uint32_t)offsetof(KernelHeader, grid) + 4 * i, &emitter->grid[i]});
    for (uint32_t i = 0; i < GRID_AXES; i++)
        VEC_PUSH(context, &arguments.list,
                 (Argument){ELEMENT_U32, (uint32_t)offsetof(KernelHeader, origin) + 4 * i, &emitter->origin[i]});
    VEC_PUSH(context, &arguments.list, (Argument){ELEMENT_PTR, offsetof(KernelHeader, scratch), &emitter->scratch});
    for (int i = 0; i < parameters->count; i++) {
        const Value *parameter = parameters->items[i];
        VEC_PUSH(context, &arguments.list,
                 (Argument){parameter->type.element, offsets[i], &emitter->ids[parameter->id]});
    }
    return arguments;
}

static Element bits_element(Element element) {
    return element_integer(8 * element_bytes(element), false);
}

/* From an unsigned integer of the element's size in memory. */
static uint32_t from_bits(SpirvEmitter *emitter, uint32_t id, Element element) {
    SpirvModule *module = &emitter->module;
    if (element == ELEMENT_I1)
        return spirv_resize(emitter, id, ELEMENT_U8, element);
    if (spirv_scalar_type(module, element) == spirv_scalar_type(module, bits_element(element)))
        return id;
    return spirv_scalar(emitter, SpvOpBitcast, element, WORDS(id));
}

static uint32_t start_function(SpirvEmitter *emitter, Words parameter_types) {
    SpirvModule *module = &emitter->module;
    const uint32_t nothing = spirv_declare_type(module, SpvOpTypeVoid, 0, NULL);
    const uint32_t type = spirv_id(module);
    const uint32_t function = spirv_id(module);
    const int start = module->sections[SECTION_GLOBALS].count;
    spirv_put(module, SECTION_GLOBALS, SpvOpTypeFunction, WORDS(type, nothing));
    spirv_extend(module, SECTION_GLOBALS, start, parameter_types.count, parameter_types.items);
    spirv_put(module, SECTION_PROLOGUE, SpvOpFunction, WORDS(nothing, function, SpvFunctionControlMaskNone, type));
    return function;
}

static uint32_t begin_kernel(SpirvEmitter *emitter, Arguments arguments) {
    SpirvModule *module = &emitter->module;
    Words types = {0};
    for (int i = 0; i < arguments.list.count; i++) {
        const Element element = arguments.list.items[i].element;
        uint32_t type = spirv_scalar_type(module, element_bytes(element) < 4 ? bits_element(element) : element);
        if (element == ELEMENT_PTR)
            type = spirv_pointer_type(module, SpvStorageClassCrossWorkgroup, spirv_scalar_type(module, ELEMENT_U8));
        VEC_PUSH(module->context, &types, type);
    }
    const uint32_t function = start_function(emitter, types);
    for (int i = 0; i < arguments.list.count; i++) {
        const Argument *argument = &arguments.list.items[i];
        *argument->id = spirv_id(module);
        spirv_put(module, SECTION_PROLOGUE, SpvOpFunctionParameter, WORDS(types.items[i], *argument->id));
        if (argument->element == ELEMENT_PTR)
            *argument->id = spirv_scalar(emitter, SpvOpConvertPtrToU, ELEMENT_PTR, WORDS(*argument->id));
        else if (element_bytes(argument->element) < 4)
            *argument->id = from_bits(emitter, *argument->id, argument->element);
    }
    return function;
}

/* Arguments of 8 and 16 bits are read with the word that holds them, which needs no feature of the device. */
static Element word_element(const Argument *argument) {
    return element_bytes(argument->element) == 8 ? ELEMENT_U64 : ELEMENT_U32;
}

/* The push constants, as a Block with a member for each argument that starts a word. */
static uint32_t declare_push_constants(SpirvModule *module, int count, const Argument *arguments) {
    const uint32_t block = spirv_id(module);
    Words members = {0};
    VEC_PUSH(module->context, &members, block);
    for (int i = 0; i < count; i++) {
        if (arguments[i].offset % 4)
            continue;
        spirv_put(module, SECTION_DECORATIONS, SpvOpMemberDecorate,
                  WORDS(block, (uint32_t)members.count - 1, SpvDecorationOffset, arguments[i].offset));
        VEC_PUSH(module->context, &members, spirv_scalar_type(module, word_element(&arguments[i])));
    }
    spirv_put(module, SECTION_GLOBALS, SpvOpTypeStruct, members.count, members.items);
    spirv_put(module, SECTION_DECORATIONS, SpvOpDecorate, WORDS(block, SpvDecorationBlock));
    return spirv_variable(module, SpvStorageClassPushConstant, block);
}

static uint32_t load_pushed(SpirvEmitter *emitter, uint32_t variable, uint32_t member, Element element) {
    SpirvModule *module = &emitter->module;
    const uint32_t type = spirv_pointer_type(module, SpvStorageClassPushConstant, spirv_scalar_type(module, element));
    const uint32_t pointer = spirv_compute(module, SpvOpAccessChain, type, WORDS(variable, spirv_u32(module, member)));
    return spirv_scalar(emitter, SpvOpLoad, element, WORDS(pointer));
}

static uint32_t load_from_address(SpirvEmitter *emitter, uint32_t block_address, const Argument *argument) {
    SpirvModule *module = &emitter->module;
    const Element element = word_element(argument);
    const uint32_t address =
        spirv_scaled_sum(emitter, ELEMENT_PTR, block_address, spirv_constant(module, ELEMENT_PTR, argument->offset), 1);
    const uint32_t type =
        spirv_pointer_type(module, SpvStorageClassPhysicalStorageBuffer, spirv_scalar_type(module, element));
    const uint32_t pointer = spirv_compute(module, SpvOpConvertUToPtr, type, WORDS(address));
    return spirv_scalar(emitter, SpvOpLoad, element,
                        WORDS(pointer, SpvMemoryAccessAlignedMask, (uint32_t)element_bytes(element)));
}

static uint32_t begin_shader(SpirvEmitter *emitter, Arguments arguments) {
    SpirvModule *module = &emitter->module;
    const bool is_pushed = arguments.block_bytes <= KERNEL_PUSH_BYTES;
    const uint32_t pushed = is_pushed ? declare_push_constants(module, arguments.list.count, arguments.list.items)
                                      : declare_push_constants(module, 1, &(Argument){.element = ELEMENT_PTR});
    const uint32_t block_address = is_pushed ? 0 : load_pushed(emitter, pushed, 0, ELEMENT_PTR);
    uint32_t member = 0;
    uint32_t word = 0;
    for (int i = 0; i < arguments.list.count; i++) {
        const Argument *argument = &arguments.list.items[i];
        const uint32_t shift = argument->offset % 4 * 8;
        if (!shift)
            word = is_pushed ? load_pushed(emitter, pushed, member++, word_element(argument))
                             : load_from_address(emitter, block_address, argument);
        uint32_t bits =
            shift ? spirv_scalar(emitter, SpvOpShiftRightLogical, ELEMENT_U32, WORDS(word, spirv_u32(module, shift)))
                  : word;
        bits = spirv_resize(emitter, bits, word_element(argument), bits_element(argument->element));
        *argument->id = from_bits(emitter, bits, argument->element);
    }
    return start_function(emitter, (Words){0});
}

uint32_t spirv_begin_entry(SpirvEmitter *emitter) {
    SpirvModule *module = &emitter->module;
    const bool is_shader = spirv_is_shader(emitter);
    spirv_capability(module, is_shader ? SpvCapabilityShader : SpvCapabilityKernel);
    spirv_capability(module, is_shader ? SpvCapabilityPhysicalStorageBufferAddresses : SpvCapabilityAddresses);
    spirv_capability(module, is_shader ? SpvCapabilityVulkanMemoryModel : SpvCapabilitySubgroupDispatch);
    spirv_put(module, SECTION_ENTRY, SpvOpMemoryModel,
              WORDS(is_shader ? SpvAddressingModelPhysicalStorageBuffer64 : SpvAddressingModelPhysical64,
                    is_shader ? SpvMemoryModelVulkan : SpvMemoryModelOpenCL));
    emitter->math = spirv_id(module);
    spirv_put(module, SECTION_IMPORTS, SpvOpExtInstImport, WORDS(emitter->math));
    spirv_extend_with_string(module, SECTION_IMPORTS, 0, is_shader ? "GLSL.std.450" : "OpenCL.std");

    const uint32_t function = (is_shader ? begin_shader : begin_kernel)(emitter, list_arguments(emitter));
    emitter->block = spirv_id(module);
    spirv_put(module, SECTION_PROLOGUE, SpvOpLabel, WORDS(emitter->block));
    return function;
}

/* Without these modes Vulkan may assume that there is no infinity, NaN or negative zero, and round toward zero. */
static void require_ieee_floats(SpirvModule *module, uint32_t function) {
    for (int element = 0; element < ELEMENT_COUNT; element++) {
        if (!module->has_float[element])
            continue;
        const uint32_t bits = (uint32_t)ir_elements[element].bits;
        spirv_capability(module, SpvCapabilitySignedZeroInfNanPreserve);
        spirv_capability(module, SpvCapabilityRoundingModeRTE);
        spirv_put(module, SECTION_MODES, SpvOpExecutionMode,
                  WORDS(function, SpvExecutionModeSignedZeroInfNanPreserve, bits));
        spirv_put(module, SECTION_MODES, SpvOpExecutionMode, WORDS(function, SpvExecutionModeRoundingModeRTE, bits));
    }
}

void spirv_end_entry(SpirvEmitter *emitter, uint32_t function) {
    SpirvModule *module = &emitter->module;
    const bool is_shader = spirv_is_shader(emitter);
    spirv_put(module, SECTION_BODY, SpvOpReturn, 0, NULL);
    spirv_put(module, SECTION_BODY, SpvOpFunctionEnd, 0, NULL);

    const int start = module->sections[SECTION_ENTRY].count;
    spirv_put(module, SECTION_ENTRY, SpvOpEntryPoint,
              WORDS(is_shader ? SpvExecutionModelGLCompute : SpvExecutionModelKernel, function));
    module->name_word = module->sections[SECTION_ENTRY].count;
    spirv_extend_with_string(module, SECTION_ENTRY, start,
                             is_shader ? "main" : entry_name(module->context, emitter->kernel));
    spirv_extend(module, SECTION_ENTRY, start, module->interface.count, module->interface.items);

    spirv_put(module, SECTION_MODES, SpvOpExecutionMode,
              WORDS(function, SpvExecutionModeLocalSize, (uint32_t)emitter->kernel->threads, 1, 1));
    if (is_shader)
        require_ieee_floats(module, function);
    else
        spirv_put(module, SECTION_MODES, SpvOpExecutionMode,
                  WORDS(function, SpvExecutionModeSubgroupSize, (uint32_t)emitter->kernel->subgroup_size));
    /* Intel's compiler then shares each vector engine's registers among four threads, and not eight. */
    if (emitter->kernel->doubles_registers) {
        const int decoration = module->sections[SECTION_DECORATIONS].count;
        spirv_put(module, SECTION_DECORATIONS, SpvOpDecorate, WORDS(function, SpvDecorationUserSemantic));
        spirv_extend_with_string(module, SECTION_DECORATIONS, decoration, "num-thread-per-eu 4");
    }
}

static uint32_t load_built_in(SpirvEmitter *emitter, SpvBuiltIn built_in, Type type) {
    SpirvModule *module = &emitter->module;
    uint32_t *variable = spirv_remembered(module, WORDS(SpvOpVariable, SpvStorageClassInput, built_in));
    if (!*variable) {
        *variable = spirv_variable(module, SpvStorageClassInput, spirv_type(module, type));
        spirv_put(module, SECTION_DECORATIONS, SpvOpDecorate, WORDS(*variable, SpvDecorationBuiltIn, built_in));
    }
    return spirv_compute(module, SpvOpLoad, spirv_type(module, type), WORDS(*variable));
}

/* One axis of a built-in that OpenCL declares as size_t. */
static uint32_t load_axis(SpirvEmitter *emitter, SpvBuiltIn built_in, uint32_t axis, Element wanted) {
    const Element element = spirv_is_shader(emitter) ? ELEMENT_U32 : ELEMENT_U64;
    const uint32_t axes = load_built_in(emitter, built_in, type_vector(element, GRID_AXES));
    return spirv_resize(emitter, spirv_scalar(emitter, SpvOpCompositeExtract, element, WORDS(axes, axis)), element,
                        wanted);
}

uint32_t spirv_lane(SpirvEmitter *emitter) {
    return load_built_in(emitter, SpvBuiltInSubgroupLocalInvocationId, type_scalar(ELEMENT_U32));
}

/* Neither API promises that consecutive local ids form a subgroup. */
static uint32_t thread_number(SpirvEmitter *emitter) {
    const Type word = type_scalar(ELEMENT_U32);
    if (spirv_is_shader(emitter))
        spirv_capability(&emitter->module, SpvCapabilityGroupNonUniform);
    const uint32_t size = emitter->target->exact_subgroups
                              ? spirv_u32(&emitter->module, (uint32_t)emitter->kernel->subgroup_size)
                              : load_built_in(emitter, SpvBuiltInSubgroupSize, word);
    const uint32_t subgroup = load_built_in(emitter, SpvBuiltInSubgroupId, word);
    const uint32_t first = spirv_scalar(emitter, SpvOpIMul, ELEMENT_U32, WORDS(subgroup, size));
    return spirv_scaled_sum(emitter, ELEMENT_U32, first, spirv_lane(emitter), 1);
}

static uint32_t scratch_address(SpirvEmitter *emitter) {
    uint32_t position = load_axis(emitter, SpvBuiltInWorkgroupId, GRID_AXES - 1, ELEMENT_U64);
    for (uint32_t axis = GRID_AXES - 1; axis-- > 0;) {
        const uint32_t count = load_axis(emitter, SpvBuiltInNumWorkgroups, axis, ELEMENT_U64);
        position = spirv_scalar(emitter, SpvOpIMul, ELEMENT_U64, WORDS(position, count));
        position = spirv_scaled_sum(emitter, ELEMENT_U64, position,
                                    load_axis(emitter, SpvBuiltInWorkgroupId, axis, ELEMENT_U64), 1);
    }
    return spirv_scaled_sum(emitter, ELEMENT_PTR, emitter->scratch, position, emitter->kernel->scratch_bytes);
}

uint32_t spirv_launch_value(SpirvEmitter *emitter, const Op *op) {
    const uint32_t axis = (uint32_t)op->attributes[0];
    switch (op->opcode) {
    case OP_PROGRAM_ID:
        return spirv_scaled_sum(emitter, ELEMENT_U32, emitter->origin[axis],
                                load_axis(emitter, SpvBuiltInWorkgroupId, axis, ELEMENT_U32), 1);
    case OP_PROGRAM_COUNT: return emitter->grid[axis];
    case OP_SUBGROUP: return load_built_in(emitter, SpvBuiltInSubgroupId, type_scalar(ELEMENT_U32));
    case OP_THREAD: return thread_number(emitter);
    default: return scratch_address(emitter);
    }
}
