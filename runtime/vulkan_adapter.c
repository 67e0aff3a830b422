/* Finds out what a physical Vulkan device can do, and which features to enable. */
#include "runtime/vulkan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_QUEUE_FAMILIES = 16,
    /* Vulkan has no portable count of cores. This one stands for a small GPU. */
    ASSUMED_CORES = 16,
};

typedef struct {
    const char *name;
    size_t offset, structure; /* in VulkanFeatures, of itself and of what holds it */
    SpvCapability capability;
    bool is_essential;
} Feature;

#define NO_CAPABILITY SpvCapabilityMax
#define PLACE(group, member) #member, offsetof(VulkanFeatures, group.member), offsetof(VulkanFeatures, group)
#define ESSENTIAL(group, member) {PLACE(group, member), NO_CAPABILITY, true}
#define WANTED(group, member) {PLACE(group, member), NO_CAPABILITY, false}
#define NEEDED_BY(capability, group, member) {PLACE(group, member), SpvCapability##capability, false}

/* Only these are enabled. Capabilities are as in the Vulkan specification's appendix on the SPIR-V environment. */
static const Feature features[] = {
    ESSENTIAL(core, features.shaderInt64),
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
    NEEDED_BY(Int16, core, features.shaderInt16),
    NEEDED_BY(Float64, core, features.shaderFloat64),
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
    NEEDED_BY(BFloat16TypeKHR, bfloat, shaderBFloat16Type),
    NEEDED_BY(BFloat16CooperativeMatrixKHR, bfloat, shaderBFloat16CooperativeMatrix),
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
    {VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR,
     offsetof(VulkanFeatures, bfloat)},
};

_Static_assert(LENGTH_OF(feature_extensions) <= VULKAN_MAX_EXTENSIONS, "too many extensions");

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

/* Whether the chain turns the feature on. `offered` tells its structure's type. */
static bool is_granted(const VulkanFeatures *offered, const Feature *feature, const VkBaseInStructure *granted) {
    VkStructureType type;
    memcpy(&type, (const char *)offered + feature->structure, sizeof type);
    while (granted && granted->sType != type)
        granted = granted->pNext;
    return granted && *(const VkBool32 *)((const char *)granted + feature->offset - feature->structure);
}

static tile_status choose_features(VulkanDevice *device, Extensions extensions, const void *granted) {
    VulkanAdapter *adapter = &device->adapter;
    VulkanFeatures offered;
    link_features(&offered, extensions);
    link_features(&adapter->enabled, extensions);
    device->vk.GetPhysicalDeviceFeatures2(adapter->handle, &offered.core);
    for (size_t i = 0; i < LENGTH_OF(features); i++) {
        VkBool32 has = *(const VkBool32 *)((const char *)&offered + features[i].offset);
        const char *dot = strchr(features[i].name, '.'), *name = dot ? dot + 1 : features[i].name;
        has = has && (!device->is_wrapped || is_granted(&offered, &features[i], granted));
        *(VkBool32 *)((char *)&adapter->enabled + features[i].offset) = has;
        if (!has && features[i].is_essential)
            return FAIL(TILE_UNSUPPORTED, "%s lacks %s", adapter->core.properties.deviceName, name);
        if (!has && features[i].capability != NO_CAPABILITY)
            note_missing(adapter, features[i].capability, name);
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

/* A wrapped device's has been chosen. */
static tile_status choose_queue_family(VulkanDevice *device) {
    VulkanAdapter *adapter = &device->adapter;
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    device->vk.GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    for (uint32_t i = 0; i < count; i++)
        if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT && (!device->is_wrapped || i == adapter->queue_family)) {
            adapter->queue_family = i;
            adapter->timestamp_bits = families[i].timestampValidBits;
            return TILE_OK;
        }
    return FAIL(TILE_UNSUPPORTED, "%s has no compute queue", adapter->core.properties.deviceName);
}

tile_status tile_vulkan_examine(VulkanDevice *device, VkPhysicalDevice handle, const void *granted) {
    device->adapter = (VulkanAdapter){.handle = handle, .queue_family = device->adapter.queue_family};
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
        status = choose_features(device, extensions, granted);
    }
    free(extensions.items);
    return status;
}

bool tile_vulkan_has_subgroups(const VulkanAdapter *adapter, uint32_t size) {
    if (adapter->v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT)
        return size >= adapter->v13.minSubgroupSize && size <= adapter->v13.maxSubgroupSize;
    return size == adapter->v13.minSubgroupSize && size == adapter->v13.maxSubgroupSize;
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
    return tile_vulkan_list_chips(device, info);
}
