/* Finds out what a physical Vulkan device can do: which features to enable, and which chips' code it runs. */
#include "runtime/vulkan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_QUEUE_FAMILIES = 16,
    /* Vulkan has no portable count of cores. This one stands for a small GPU. */
    ASSUMED_CORES = 16,
    GPU_FLUSH_BYTES = 256 << 20,
};

typedef struct {
    const char *name;
    size_t offset; /* in VulkanFeatures */
    SpvCapability capability;
    bool is_essential;
} Feature;

#define NO_CAPABILITY SpvCapabilityMax
#define ESSENTIAL(group, member) {#member, offsetof(VulkanFeatures, group.member), NO_CAPABILITY, true}
#define WANTED(group, member) {#member, offsetof(VulkanFeatures, group.member), NO_CAPABILITY, false}
#define NEEDED_BY(capability, group, member)                                                                           \
    {#member, offsetof(VulkanFeatures, group.member), SpvCapability##capability, false}

/* Only these are enabled. Capabilities are as in the Vulkan specification's appendix on the SPIR-V environment. */
static const Feature features[] = {
    ESSENTIAL(core.features, shaderInt64),
    ESSENTIAL(v12, bufferDeviceAddress),
    ESSENTIAL(v12, timelineSemaphore),
    ESSENTIAL(v12, vulkanMemoryModel),
    ESSENTIAL(v13, subgroupSizeControl),
    ESSENTIAL(v13, computeFullSubgroups),
    ESSENTIAL(v13, maintenance4),
    WANTED(v12, scalarBlockLayout),
    WANTED(v12, shaderSubgroupExtendedTypes),
    WANTED(v12, shaderSharedInt64Atomics),
    WANTED(explicit_layout, workgroupMemoryExplicitLayoutScalarBlockLayout),
    WANTED(atomic_float, shaderBufferFloat32Atomics),
    WANTED(atomic_float, shaderBufferFloat64Atomics),
    NEEDED_BY(Int16, core.features, shaderInt16),
    NEEDED_BY(Float64, core.features, shaderFloat64),
    NEEDED_BY(StorageBuffer16BitAccess, v11, storageBuffer16BitAccess),
    NEEDED_BY(StoragePushConstant16, v11, storagePushConstant16),
    NEEDED_BY(StorageBuffer8BitAccess, v12, storageBuffer8BitAccess),
    NEEDED_BY(StoragePushConstant8, v12, storagePushConstant8),
    NEEDED_BY(Int8, v12, shaderInt8),
    NEEDED_BY(Float16, v12, shaderFloat16),
    NEEDED_BY(Int64Atomics, v12, shaderBufferInt64Atomics),
    NEEDED_BY(VulkanMemoryModelDeviceScope, v12, vulkanMemoryModelDeviceScope),
    NEEDED_BY(WorkgroupMemoryExplicitLayoutKHR, explicit_layout, workgroupMemoryExplicitLayout),
    NEEDED_BY(WorkgroupMemoryExplicitLayout8BitAccessKHR, explicit_layout, workgroupMemoryExplicitLayout8BitAccess),
    NEEDED_BY(WorkgroupMemoryExplicitLayout16BitAccessKHR, explicit_layout, workgroupMemoryExplicitLayout16BitAccess),
    NEEDED_BY(AtomicFloat32AddEXT, atomic_float, shaderBufferFloat32AtomicAdd),
    NEEDED_BY(AtomicFloat64AddEXT, atomic_float, shaderBufferFloat64AtomicAdd),
    NEEDED_BY(CooperativeMatrixKHR, matrix, cooperativeMatrix),
};

static const struct {
    const char *name;
    VkSubgroupFeatureFlags flag;
    SpvCapability capability;
} subgroup_operations[] = {
    {"subgroup arithmetic", VK_SUBGROUP_FEATURE_ARITHMETIC_BIT, SpvCapabilityGroupNonUniformArithmetic},
    {"subgroup shuffles", VK_SUBGROUP_FEATURE_SHUFFLE_BIT, SpvCapabilityGroupNonUniformShuffle},
    {"clustered subgroup operations", VK_SUBGROUP_FEATURE_CLUSTERED_BIT, SpvCapabilityGroupNonUniformClustered},
};

_Static_assert(LENGTH_OF(features) + LENGTH_OF(subgroup_operations) + 2 <= VULKAN_MAX_FEATURES, "too many features");

/* An extension's structure is chained in only if the device has the extension. */
typedef struct {
    const char *name;
    VkStructureType type;
    size_t offset;
} Extension;

static const Extension feature_extensions[] = {
    {VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME,
     VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR,
     offsetof(VulkanFeatures, explicit_layout)},
    {VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT,
     offsetof(VulkanFeatures, atomic_float)},
    {VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
     offsetof(VulkanFeatures, matrix)},
};

_Static_assert(LENGTH_OF(feature_extensions) <= VULKAN_MAX_EXTENSIONS, "too many extensions");

/* What the compiler's description of each chip counts on, best first. */
typedef struct {
    const char *name;
    uint32_t subgroup_size, threads, shared_bytes;
    uint32_t matrix_size; /* of a square f16 product into f32; without one, larger subgroups will do too */
} Chip;

static const Chip chips[] = {
    {"matrix16", 32, 1024, 48 << 10, 16},
    {"matrix8", 8, 256, 32 << 10, 8},
    {"generic", 8, 256, 32 << 10, 0},
};

typedef struct {
    VkExtensionProperties *items;
    uint32_t count;
} Extensions;

static bool has_extension(Extensions extensions, const char *name) {
    for (uint32_t i = 0; i < extensions.count; i++)
        if (!strcmp(extensions.items[i].extensionName, name))
            return true;
    return false;
}

/* Links a structure in after the head of a chain. */
static void chain(void **head_next, void *structure, VkStructureType type) {
    memcpy(structure, &(VkBaseOutStructure){type, *head_next}, sizeof(VkBaseOutStructure));
    *head_next = structure;
}

static void link_features(VulkanFeatures *linked, Extensions extensions) {
    *linked = (VulkanFeatures){.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    void **next = &linked->core.pNext;
    chain(next, &linked->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
    chain(next, &linked->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    chain(next, &linked->v13, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES);
    for (size_t i = 0; i < LENGTH_OF(feature_extensions); i++)
        if (has_extension(extensions, feature_extensions[i].name))
            chain(next, (char *)linked + feature_extensions[i].offset, feature_extensions[i].type);
}

static void read_properties(VulkanDevice *device, Extensions extensions) {
    VulkanAdapter *adapter = &device->adapter;
    adapter->core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2;
    void **next = &adapter->core.pNext;
    chain(next, &adapter->v11, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    chain(next, &adapter->v12, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    chain(next, &adapter->v13, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
    if (has_extension(extensions, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        chain(next, &adapter->nvidia_cores, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    if (has_extension(extensions, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        chain(next, &adapter->amd_cores, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    device->vk.GetPhysicalDeviceProperties2(adapter->handle, &adapter->core);
    device->vk.GetPhysicalDeviceMemoryProperties(adapter->handle, &adapter->memory);
}

static void note_missing(VulkanAdapter *adapter, SpvCapability capability, const char *name) {
    adapter->missing[adapter->missing_count++] = (MissingFeature){capability, name};
}

static tile_status choose_features(VulkanDevice *device, Extensions extensions) {
    VulkanAdapter *adapter = &device->adapter;
    VulkanFeatures offered;
    link_features(&offered, extensions);
    link_features(&adapter->enabled, extensions);
    device->vk.GetPhysicalDeviceFeatures2(adapter->handle, &offered.core);
    for (size_t i = 0; i < LENGTH_OF(features); i++) {
        VkBool32 has = *(const VkBool32 *)((const char *)&offered + features[i].offset);
        *(VkBool32 *)((char *)&adapter->enabled + features[i].offset) = has;
        if (!has && features[i].is_essential)
            return FAIL(TILE_UNSUPPORTED, "%s lacks %s", adapter->core.properties.deviceName, features[i].name);
        if (!has && features[i].capability != NO_CAPABILITY)
            note_missing(adapter, features[i].capability, features[i].name);
    }
    for (size_t i = 0; i < LENGTH_OF(subgroup_operations); i++)
        if (!(adapter->v11.subgroupSupportedOperations & subgroup_operations[i].flag))
            note_missing(adapter, subgroup_operations[i].capability, subgroup_operations[i].name);
    if (!adapter->v12.shaderSignedZeroInfNanPreserveFloat32)
        note_missing(adapter, SpvCapabilitySignedZeroInfNanPreserve, "shaderSignedZeroInfNanPreserveFloat32");
    if (!adapter->v12.shaderRoundingModeRTEFloat32)
        note_missing(adapter, SpvCapabilityRoundingModeRTE, "shaderRoundingModeRTEFloat32");
    for (size_t i = 0; i < LENGTH_OF(feature_extensions); i++)
        if (has_extension(extensions, feature_extensions[i].name))
            adapter->extensions[adapter->extension_count++] = feature_extensions[i].name;
    return TILE_OK;
}

static tile_status choose_queue_family(VulkanDevice *device) {
    VulkanAdapter *adapter = &device->adapter;
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    device->vk.GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    for (uint32_t i = 0; i < count; i++)
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) {
            adapter->queue_family = i;
            adapter->timestamp_bits = families[i].timestampValidBits;
            return TILE_OK;
        }
    return FAIL(TILE_UNSUPPORTED, "%s has no compute queue", adapter->core.properties.deviceName);
}

tile_status tile_vulkan_examine(VulkanDevice *device, VkPhysicalDevice handle) {
    device->adapter = (VulkanAdapter){.handle = handle};
    VkPhysicalDeviceProperties *properties = &device->adapter.core.properties;
    device->vk.GetPhysicalDeviceProperties(handle, properties);
    if (properties->apiVersion < VK_API_VERSION_1_3)
        return FAIL(TILE_UNSUPPORTED, "%s is older than Vulkan 1.3", properties->deviceName);
    TRY(choose_queue_family(device));
    Extensions extensions = {0};
    TRY(VULKAN_CALL(device, EnumerateDeviceExtensionProperties, handle, NULL, &extensions.count, NULL));
    extensions.items = calloc(extensions.count + 1, sizeof *extensions.items);
    if (!extensions.items)
        return OUT_OF_MEMORY();
    tile_status status =
        VULKAN_CALL(device, EnumerateDeviceExtensionProperties, handle, NULL, &extensions.count, extensions.items);
    if (status == TILE_OK) {
        read_properties(device, extensions);
        status = choose_features(device, extensions);
    }
    free(extensions.items);
    return status;
}

bool tile_vulkan_has_subgroups(const VulkanAdapter *adapter, uint32_t size) {
    if (adapter->v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT)
        return size >= adapter->v13.minSubgroupSize && size <= adapter->v13.maxSubgroupSize;
    return size == adapter->v13.minSubgroupSize && size == adapter->v13.maxSubgroupSize;
}

static bool runs_chip(const VulkanAdapter *adapter, const Chip *chip, const VkCooperativeMatrixPropertiesKHR *shapes,
                      uint32_t shape_count) {
    const VkPhysicalDeviceLimits *limits = &adapter->core.properties.limits;
    if (smaller(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]) < chip->threads ||
        limits->maxComputeSharedMemorySize < chip->shared_bytes)
        return false;
    if (!chip->matrix_size)
        return tile_vulkan_has_subgroups(adapter, chip->subgroup_size) ||
               adapter->v13.minSubgroupSize >= chip->subgroup_size;
    for (const VkCooperativeMatrixPropertiesKHR *shape = shapes; shape < shapes + shape_count; shape++)
        if (shape->MSize == chip->matrix_size && shape->NSize == chip->matrix_size &&
            shape->KSize == chip->matrix_size && shape->scope == VK_SCOPE_SUBGROUP_KHR &&
            shape->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape->BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
            shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape->ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR)
            return tile_vulkan_has_subgroups(adapter, chip->subgroup_size);
    return false;
}

static tile_status list_chips(const VulkanDevice *device, tile_device_info *info) {
    const VulkanAdapter *adapter = &device->adapter;
    uint32_t count = 0;
    if (adapter->enabled.matrix.cooperativeMatrix && device->vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR)
        TRY(VULKAN_CALL(device, GetPhysicalDeviceCooperativeMatrixPropertiesKHR, adapter->handle, &count, NULL));
    VkCooperativeMatrixPropertiesKHR *shapes = calloc(count + 1, sizeof *shapes);
    if (!shapes)
        return OUT_OF_MEMORY();
    for (uint32_t i = 0; i < count; i++)
        shapes[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    tile_status status = TILE_OK;
    if (count > 0)
        status = VULKAN_CALL(device, GetPhysicalDeviceCooperativeMatrixPropertiesKHR, adapter->handle, &count, shapes);
    for (size_t i = 0; i < LENGTH_OF(chips); i++)
        if (runs_chip(adapter, &chips[i], shapes, count))
            info->chips[info->chip_count++] = chips[i].name;
    free(shapes);
    return status;
}

tile_status tile_vulkan_describe(const VulkanDevice *device, tile_device_info *info) {
    const VulkanAdapter *adapter = &device->adapter;
    const VkPhysicalDeviceProperties *properties = &adapter->core.properties;
    snprintf(info->name, sizeof info->name, "%s", properties->deviceName);
    info->is_discrete = properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    info->is_gpu = info->is_discrete || properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU ||
                   properties->deviceType == VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU;
    info->cores = (int)larger(adapter->nvidia_cores.shaderSMCount, adapter->amd_cores.activeComputeUnitCount);
    if (info->cores == 0)
        info->cores = info->is_gpu ? ASSUMED_CORES : (int)sysconf(_SC_NPROCESSORS_ONLN);
    for (uint32_t i = 0; i < adapter->memory.memoryHeapCount; i++)
        if (adapter->memory.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            info->memory_bytes = larger(info->memory_bytes, adapter->memory.memoryHeaps[i].size);
    info->dlpack = (DLDevice){kDLVulkan, info->index};
    memcpy(info->max_grid, properties->limits.maxComputeWorkGroupCount, sizeof info->max_grid);
    if (info->is_gpu)
        info->flush_bytes = GPU_FLUSH_BYTES;
    return list_chips(device, info);
}
