/* Which chips' code a Vulkan device runs. Each row here says what the compiler's description of that chip counts on. */
#include "runtime/vulkan.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PRODUCTS = 3, NVIDIA_VENDOR = 0x10DE, SQUARE = 16, SQUARE_LANES = 32 };

typedef struct {
    VkComponentTypeKHR operands, sums;
    uint32_t m, n, k;
} Product;

#define PRODUCT(operands, sums, m, n, k) {VK_COMPONENT_TYPE_##operands##_KHR, VK_COMPONENT_TYPE_##sums##_KHR, m, n, k}
#define HALVES(m, n, k) PRODUCT(FLOAT16, FLOAT32, m, n, k)
#define BFLOATS(m, n, k) PRODUCT(BFLOAT16, FLOAT32, m, n, k)
#define BYTES(m, n, k) PRODUCT(SINT8, SINT32, m, n, k)

typedef struct {
    const char *name;
    uint32_t subgroup_size; /* or 0 for any of at least KERNEL_SMALLEST_SUBGROUP */
    uint32_t threads, shared_bytes;
    Product products[MOST_PRODUCTS];
} Chip;

/* The best first. */
static const Chip chips[] = {
    {"fragments", 32, 1024, 48 << 10, {HALVES(16, 16, 16), BFLOATS(16, 16, 16), BYTES(16, 16, 32)}},
    {"matrix16-all", 32, 512, 32 << 10, {HALVES(16, 16, 16), BFLOATS(16, 16, 16), BYTES(16, 16, 16)}},
    {"matrix16", 32, 512, 32 << 10, {HALVES(16, 16, 16)}},
    {"matrix8x16", 16, 512, 32 << 10, {HALVES(8, 16, 16), BYTES(8, 16, 32)}},
    {"matrix8", 8, 256, 32 << 10, {HALVES(8, 8, 8)}},
    {"subgroup32", 32, 512, 32 << 10, {{0}}},
    {"generic", 0, 256, 32 << 10, {{0}}},
    {"minimal", 0, 128, 16 << 10, {{0}}},
};

_Static_assert(LENGTH_OF(chips) <= TILE_MAX_CHIPS, "too many chips");

static const Chip *const fragments = &chips[0];

typedef struct {
    VkCooperativeMatrixPropertiesKHR *items;
    uint32_t count;
} Shapes;

static bool has_product(const VulkanAdapter *adapter, Shapes shapes, const Product *product) {
    if (product->operands == VK_COMPONENT_TYPE_BFLOAT16_KHR && !adapter->enabled.bfloat.shaderBFloat16CooperativeMatrix)
        return false;
    for (const VkCooperativeMatrixPropertiesKHR *shape = shapes.items; shape < shapes.items + shapes.count; shape++)
        if (shape->MSize == product->m && shape->NSize == product->n && shape->KSize == product->k &&
            shape->scope == VK_SCOPE_SUBGROUP_KHR && shape->AType == product->operands &&
            shape->BType == product->operands && shape->CType == product->sums && shape->ResultType == product->sums &&
            !shape->saturatingAccumulation)
            return true;
    return false;
}

static bool runs_chip(const VulkanAdapter *adapter, const Chip *chip, Shapes shapes) {
    const VkPhysicalDeviceLimits *limits = &adapter->core.properties.limits;
    bool runs = smaller(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) >= chip->threads &&
                limits->maxComputeSharedMemorySize >= chip->shared_bytes;
    if (chip->subgroup_size)
        runs &= tile_vulkan_has_subgroups(adapter, chip->subgroup_size);
    else
        runs &= tile_vulkan_has_subgroups(adapter, KERNEL_SMALLEST_SUBGROUP) ||
                adapter->v13.minSubgroupSize >= KERNEL_SMALLEST_SUBGROUP;
    for (const Product *product = chip->products; product < chip->products + MOST_PRODUCTS && product->m; product++)
        runs &= has_product(adapter, shapes, product);
    if (chip == fragments)
        runs &= adapter->core.properties.vendorID == NVIDIA_VENDOR &&
                adapter->enabled.atomic_float.shaderBufferFloat32AtomicAdd;
    return runs;
}

tile_status tile_vulkan_list_chips(const VulkanDevice *device, tile_device_info *info) {
    const VulkanAdapter *adapter = &device->adapter;
    Shapes shapes = {0};
    if (adapter->enabled.matrix.cooperativeMatrix && device->vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
        TRY(VULKAN_CALL(device, GetPhysicalDeviceCooperativeMatrixPropertiesKHR, adapter->handle, &shapes.count, NULL));
    shapes.items = calloc(shapes.count + 1, sizeof *shapes.items);
    if (!shapes.items)
        return OUT_OF_MEMORY();
    for (uint32_t i = 0; i < shapes.count; i++)
        shapes.items[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    tile_status status = TILE_OK;
    if (shapes.count > 0)
        status = VULKAN_CALL(device, GetPhysicalDeviceCooperativeMatrixPropertiesKHR, adapter->handle, &shapes.count,
                             shapes.items);
    /* Without f16 the last chip is the best, since the others' code would be refused wherever it has that type. */
    const size_t first = adapter->enabled.v12.shaderFloat16 ? 0 : LENGTH_OF(chips) - 1;
    for (size_t i = 0; i < LENGTH_OF(chips); i++) {
        const Chip *chip = &chips[(first + i) % LENGTH_OF(chips)];
        if (runs_chip(adapter, chip, shapes))
            info->chips[info->chip_count++] = chip->name;
    }
    free(shapes.items);
    return status;
}

/* As ir/ops.def says of matrix_of. */
static bool are_fragments(const uint16_t *holders) {
    for (int lane = 0; lane < SQUARE_LANES; lane++) {
        for (int i = 0; i < PROBED_ELEMENTS; i++) {
            const int row = (lane / 4) + (8 * (i / 4)), column = (2 * (lane % 4)) + (i % 2) + (8 * (i / 2 % 2));
            if (holders[(row * SQUARE) + column] != (lane * PROBED_ELEMENTS) + i)
                return false;
        }
    }
    return true;
}

tile_status tile_vulkan_confirm_chips(VulkanDevice *device, tile_device_info *info) {
    static const VkComponentTypeKHR types[] = {VK_COMPONENT_TYPE_FLOAT32_KHR, VK_COMPONENT_TYPE_SINT32_KHR,
                                               VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_BFLOAT16_KHR};
    for (size_t i = 0; i < LENGTH_OF(types) && info->chips[0] == fragments->name; i++) {
        uint16_t holders[SQUARE * SQUARE];
        TRY(tile_vulkan_probe(device, types[i], SQUARE, holders));
        if (!are_fragments(holders))
            memmove((void *)info->chips, (const void *)&info->chips[1],
                    (size_t)--info->chip_count * sizeof *info->chips);
    }
    return TILE_OK;
}
