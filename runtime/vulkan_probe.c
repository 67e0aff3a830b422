/* Finds out how a device arranges a cooperative matrix among its lanes, which Vulkan leaves open. A small shader puts
 * each element's own lane and index into it, in the way that compiled kernels build matrices, and stores the matrix. */
#include "runtime/kernel_abi.h"
#include "runtime/vulkan.h"

#include <string.h>

enum { MOST_WORDS = 512, HEADER_WORDS = 5, BOUND_WORD = 3, SPIRV_1_6 = 0x10600, LARGEST_SIDE = 16 };

/* These bits make every number normal in each float type. */
enum { MARK = 0x40004000, HOLDER_MASK = 0x3FFF };

/* The ids that are named more than once. */
typedef enum {
    MAIN = 1,
    LANE,
    PUSHED,
    VOID,
    FUNCTION,
    WORD,
    HALF_WORD,
    FLOAT,
    MATRIX,
    ARRAY,
    BLOCK,
    TO_BLOCK,
    ARGUMENTS,
    TO_WORD,
    TO_INPUT,
    TO_ARGUMENTS,
    TO_ADDRESS,
    MARKING,
    SMALL_NUMBERS,
    FIRST_FREE_ID = SMALL_NUMBERS + LARGEST_SIDE + 1,
} Id;

typedef struct {
    uint32_t words[MOST_WORDS];
    size_t count;
    VkComponentTypeKHR type;
    uint32_t side, bytes; /* of an element */
} Shader;

#define WORDS(...) LENGTH_OF(((const uint32_t[]){__VA_ARGS__})), ((const uint32_t[]){__VA_ARGS__})
#define PUT(opcode, ...) put(shader, SpvOp##opcode, WORDS(__VA_ARGS__))
/* An instruction with a new id, which is its value. */
#define COMPUTE(opcode, type, ...)                                                                                     \
    (PUT(opcode, type, shader->words[BOUND_WORD], __VA_ARGS__), shader->words[BOUND_WORD]++)

static void put(Shader *shader, SpvOp opcode, size_t count, const uint32_t *words) {
    shader->words[shader->count++] = (uint32_t)(count + 1) << SpvWordCountShift | opcode;
    for (size_t i = 0; i < count; i++)
        shader->words[shader->count++] = words[i];
}

static void put_extension(Shader *shader, const char *name) {
    uint32_t words[16] = {0};
    memcpy(words, name, strlen(name) + 1);
    put(shader, SpvOpExtension, (strlen(name) / sizeof *words) + 1, words);
}

static uint32_t number(uint32_t value) {
    return SMALL_NUMBERS + value;
}

static uint32_t lanes_of(const Shader *shader) {
    return shader->side * shader->side / PROBED_ELEMENTS;
}

static uint32_t component_of(const Shader *shader) {
    return shader->type == VK_COMPONENT_TYPE_SINT32_KHR ? WORD : FLOAT;
}

static void put_preamble(Shader *shader) {
    static const SpvCapability capabilities[] = {
        SpvCapabilityShader,          SpvCapabilityPhysicalStorageBufferAddresses, SpvCapabilityVulkanMemoryModel,
        SpvCapabilityGroupNonUniform, SpvCapabilityCooperativeMatrixKHR,           SpvCapabilityInt16,
        SpvCapabilityFloat16};
    for (size_t i = 0; i < LENGTH_OF(capabilities); i++)
        PUT(Capability, capabilities[i]);
    if (shader->type == VK_COMPONENT_TYPE_BFLOAT16_KHR) {
        PUT(Capability, SpvCapabilityBFloat16TypeKHR);
        PUT(Capability, SpvCapabilityBFloat16CooperativeMatrixKHR);
        put_extension(shader, "SPV_KHR_bfloat16");
    }
    put_extension(shader, "SPV_KHR_cooperative_matrix");
    PUT(MemoryModel, SpvAddressingModelPhysicalStorageBuffer64, SpvMemoryModelVulkan);
    PUT(EntryPoint, SpvExecutionModelGLCompute, MAIN, 'm' | 'a' << 8 | 'i' << 16 | 'n' << 24, 0, LANE, PUSHED);
    PUT(ExecutionMode, MAIN, SpvExecutionModeLocalSize, lanes_of(shader), 1, 1);
    PUT(Decorate, LANE, SpvDecorationBuiltIn, SpvBuiltInSubgroupLocalInvocationId);
    PUT(Decorate, ARRAY, SpvDecorationArrayStride, sizeof(uint32_t));
    PUT(Decorate, BLOCK, SpvDecorationBlock);
    PUT(MemberDecorate, BLOCK, 0, SpvDecorationOffset, 0);
    PUT(Decorate, ARGUMENTS, SpvDecorationBlock);
    PUT(MemberDecorate, ARGUMENTS, 0, SpvDecorationOffset, 0);
}

/* 16-bit types are probed as A, and the others as accumulators. */
static void put_globals(Shader *shader) {
    PUT(TypeVoid, VOID);
    PUT(TypeFunction, FUNCTION, VOID);
    PUT(TypeInt, WORD, 32, 0);
    PUT(TypeInt, HALF_WORD, 16, 0);
    if (shader->type == VK_COMPONENT_TYPE_BFLOAT16_KHR)
        PUT(TypeFloat, FLOAT, 16, SpvFPEncodingBFloat16KHR);
    else
        PUT(TypeFloat, FLOAT, 8 * shader->bytes);
    PUT(Constant, WORD, MARKING, MARK);
    for (uint32_t value = 0; value <= LARGEST_SIDE; value++)
        PUT(Constant, WORD, number(value), value);
    PUT(TypeCooperativeMatrixKHR, MATRIX, component_of(shader), number(SpvScopeSubgroup), number(shader->side),
        number(shader->side),
        number(shader->bytes == 2 ? SpvCooperativeMatrixUseMatrixAKHR : SpvCooperativeMatrixUseMatrixAccumulatorKHR));
    PUT(TypeRuntimeArray, ARRAY, WORD);
    PUT(TypeStruct, BLOCK, ARRAY);
    PUT(TypePointer, TO_BLOCK, SpvStorageClassPhysicalStorageBuffer, BLOCK);
    PUT(TypePointer, TO_WORD, SpvStorageClassPhysicalStorageBuffer, WORD);
    PUT(TypeStruct, ARGUMENTS, TO_BLOCK);
    PUT(TypePointer, TO_ARGUMENTS, SpvStorageClassPushConstant, ARGUMENTS);
    PUT(TypePointer, TO_ADDRESS, SpvStorageClassPushConstant, TO_BLOCK);
    PUT(TypePointer, TO_INPUT, SpvStorageClassInput, WORD);
    PUT(Variable, TO_ARGUMENTS, PUSHED, SpvStorageClassPushConstant);
    PUT(Variable, TO_INPUT, LANE, SpvStorageClassInput);
}

/* The lane is multiplied by the device's own count of elements, so that another count shows too. */
static void put_main(Shader *shader) {
    PUT(Function, VOID, MAIN, SpvFunctionControlMaskNone, FUNCTION);
    PUT(Label, shader->words[BOUND_WORD]++);
    const uint32_t lane = COMPUTE(Load, WORD, LANE);
    const uint32_t length = COMPUTE(CooperativeMatrixLengthKHR, WORD, MATRIX);
    uint32_t first = COMPUTE(IMul, WORD, lane, length);
    first = COMPUTE(IAdd, WORD, first, MARKING);
    uint32_t matrix = 0;
    for (uint32_t i = 0; i < PROBED_ELEMENTS; i++) {
        uint32_t element = COMPUTE(IAdd, WORD, first, number(i));
        if (shader->bytes == 2)
            element = COMPUTE(UConvert, HALF_WORD, element);
        if (component_of(shader) == FLOAT)
            element = COMPUTE(Bitcast, FLOAT, element);
        matrix =
            i ? COMPUTE(CompositeInsert, MATRIX, element, matrix, i) : COMPUTE(CompositeConstruct, MATRIX, element);
    }
    uint32_t pointer = COMPUTE(AccessChain, TO_ADDRESS, PUSHED, number(0));
    pointer = COMPUTE(Load, TO_BLOCK, pointer);
    pointer = COMPUTE(AccessChain, TO_WORD, pointer, number(0), number(0));
    PUT(CooperativeMatrixStoreKHR, pointer, matrix, number(SpvCooperativeMatrixLayoutRowMajorKHR),
        number(shader->side * shader->bytes / sizeof(uint32_t)), SpvMemoryAccessAlignedMask, 16);
    put(shader, SpvOpReturn, 0, NULL);
    put(shader, SpvOpFunctionEnd, 0, NULL);
}

static tile_status run(VulkanDevice *device, const Shader *shader, void *stream, void *memory, void *stored) {
    const tile_kernel kernel = {
        .threads = lanes_of(shader), .subgroup_size = lanes_of(shader), .block_bytes = sizeof memory};
    tile_launch launch = {.kernel = &kernel, .block = (const void *)&memory, .count = {1, 1, 1}};
    TRY(tile_vulkan_load(device, &kernel, shader->words, shader->count * sizeof *shader->words, &launch.loaded));
    tile_status status = tile_vulkan_launch(stream, &launch);
    if (status == TILE_OK)
        status = tile_vulkan_copy(stream, TILE_DOWNLOAD, stored, memory,
                                  (size_t)shader->side * shader->side * shader->bytes);
    tile_vulkan_unload(device, launch.loaded);
    return status;
}

tile_status tile_vulkan_probe(VulkanDevice *device, VkComponentTypeKHR type, uint32_t side, uint16_t *holders) {
    const bool is_narrow = type == VK_COMPONENT_TYPE_FLOAT16_KHR || type == VK_COMPONENT_TYPE_BFLOAT16_KHR;
    Shader shader = {{SpvMagicNumber, SPIRV_1_6, 0, FIRST_FREE_ID}, HEADER_WORDS, type, side, is_narrow ? 2 : 4};
    put_preamble(&shader);
    put_globals(&shader);
    put_main(&shader);

    uint16_t stored[2 * LARGEST_SIDE * LARGEST_SIDE] = {0};
    void *stream, *memory = NULL;
    TRY(tile_vulkan_open_stream(device, &stream));
    tile_status status = tile_vulkan_allocate(device, sizeof stored, &memory);
    if (status == TILE_OK)
        status = run(device, &shader, stream, memory, stored);
    tile_vulkan_close_stream(stream);
    tile_vulkan_release(device, memory);
    for (uint32_t i = 0; i < side * side; i++)
        holders[i] = stored[i * shader.bytes / sizeof *stored] & HOLDER_MASK;
    return status;
}
