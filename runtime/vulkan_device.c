/* The Vulkan driver: opening a device, and making pipelines of kernels.
 * A device that is not the caller's has an instance of its own. */
#include "runtime/device.h"
#include "runtime/disk_cache.h"
#include "runtime/vulkan.h"

#include <stdlib.h>

enum { MAX_PHYSICAL_DEVICES = 64 };

/* The driver's options: the caller's own device. */
typedef struct {
    const tile_vulkan_handles *handles;
    const void *features;
} Wrapping;

tile_status tile_vulkan_status(VkResult result, const char *function) {
    switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return TILE_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY: return FAIL(TILE_NO_MEMORY, "%s ran out of memory", function);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return FAIL(TILE_NO_MEMORY, "%s ran out of device memory", function);
    case VK_ERROR_INCOMPATIBLE_DRIVER: return FAIL(TILE_NO_DEVICE, "no Vulkan driver is installed");
    case VK_ERROR_DEVICE_LOST:
        return FAIL(TILE_DEVICE_ERROR, "%s found the device lost; a kernel may have reached outside its tensors",
                    function);
    default: return FAIL(TILE_DEVICE_ERROR, "%s failed with VkResult %d", function, result);
    }
}

static tile_status create_instance(VulkanDevice *device) {
    void *library;
    PFN_vkGetInstanceProcAddr find;
    TRY(tile_library_open("libvulkan.so.1", &library));
    TRY(tile_library_find(library, "vkGetInstanceProcAddr", (void *)&find));
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "libtile", .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    VkInstance instance = device->instance;
    if (!device->is_wrapped)
        TRY(tile_vulkan_status(((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &instance),
                               "vkCreateInstance"));
    device->instance = instance;
#define X(name) device->vk.name = (PFN_vk##name)find(instance, "vk" #name);
    VULKAN_INSTANCE_FUNCTIONS(X)
#undef X
    return TILE_OK;
}

/* Only devices that could run a kernel are counted. */
static tile_status find_adapter(VulkanDevice *device, int index) {
    VkPhysicalDevice handles[MAX_PHYSICAL_DEVICES];
    uint32_t count = MAX_PHYSICAL_DEVICES;
    /* Some loaders fail here, where others find none. */
    if (device->vk.EnumeratePhysicalDevices(device->instance, &count, handles) < 0)
        count = 0;
    int usable = 0;
    Message reasons = {0};
    for (uint32_t i = 0; i < count; i++) {
        tile_status status = tile_vulkan_examine(device, handles[i], NULL);
        if (status == TILE_UNSUPPORTED)
            tile_message_add(&reasons, "; %s", tile_error());
        else if (status != TILE_OK || usable++ == index)
            return status;
    }
    return FAIL(TILE_NO_DEVICE, "Vulkan has %d usable device%s%s", usable, usable == 1 ? "" : "s", reasons.text);
}

static tile_status create_device(VulkanDevice *device) {
    const VulkanAdapter *adapter = &device->adapter;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = adapter->queue_family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &adapter->enabled.core,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = adapter->extension_count,
                               .ppEnabledExtensionNames = adapter->extensions};
    VkDevice handle = device->handle;
    if (!device->is_wrapped)
        TRY(VULKAN_CALL(device, CreateDevice, adapter->handle, &info, NULL, &handle));
    device->handle = handle;
#define X(name) device->vk.name = (PFN_vk##name)device->vk.GetDeviceProcAddr(handle, "vk" #name);
    VULKAN_DEVICE_FUNCTIONS(X)
#undef X
    device->vk.GetDeviceQueue(handle, adapter->queue_family, 0, &device->queue);
    VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, KERNEL_PUSH_BYTES};
    VkPipelineLayoutCreateInfo layout_info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                              .pushConstantRangeCount = 1,
                                              .pPushConstantRanges = &push};
    VkPipelineLayout layout;
    TRY(VULKAN_CALL(device, CreatePipelineLayout, handle, &layout_info, NULL, &layout));
    device->layout = layout;
    return TILE_OK;
}

static void vulkan_close(void *opened) {
    VulkanDevice *device = opened;
    if (device->layout) {
        tile_vulkan_release_all(device);
        device->vk.DestroyPipelineLayout(device->handle, device->layout, NULL);
    }
    if (device->handle && !device->is_wrapped)
        device->vk.DestroyDevice(device->handle, NULL);
    if (device->instance && !device->is_wrapped)
        device->vk.DestroyInstance(device->instance, NULL);
    free(device);
}

static tile_status set_up(VulkanDevice *device, const Wrapping *wrapping, int index, tile_device_info *info,
                          bool is_wanted) {
    if (wrapping) {
        device->is_wrapped = true;
        device->instance = wrapping->handles->instance;
        device->handle = wrapping->handles->device;
        device->adapter.queue_family = wrapping->handles->queue_family;
    }
    TRY(create_instance(device));
    TRY(wrapping ? tile_vulkan_examine(device, wrapping->handles->physical_device, wrapping->features)
                 : find_adapter(device, index));
    TRY(tile_vulkan_describe(device, info));
    if (!is_wanted)
        return TILE_OK;
    TRY(create_device(device));
    return tile_vulkan_confirm_chips(device, info);
}

static tile_status vulkan_open(const void *options, int index, tile_device_info *info, void **opened) {
    VulkanDevice *device = malloc(sizeof *device);
    if (!device)
        return OUT_OF_MEMORY();
    *device = (VulkanDevice){.queue_lock = PTHREAD_MUTEX_INITIALIZER, .allocations_lock = PTHREAD_MUTEX_INITIALIZER};
    tile_status status = set_up(device, options, index, info, opened != NULL);
    if (status == TILE_OK && opened)
        *opened = device;
    else
        vulkan_close(device);
    return status;
}

static tile_status create_pipeline(VulkanDevice *device, const tile_kernel *kernel, uint32_t size,
                                   VkShaderModule module, VkPipelineCache cache, VkPipeline *pipeline) {
    const VkPhysicalDeviceVulkan13Properties *limits = &device->adapter.v13;
    bool can_require = limits->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo required = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = size};
    bool is_full = kernel->threads % (can_require ? size : limits->maxSubgroupSize) == 0;
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = can_require ? &required : NULL,
                  .flags = is_full ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT : 0,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main"},
        .layout = device->layout};
    return VULKAN_CALL(device, CreateComputePipelines, device->handle, cache, 1, &info, NULL, pipeline);
}

/* Each kernel has a pipeline cache of its own, so that no file grows. Returns none if nothing is to be kept. */
static VkPipelineCache open_cache(VulkanDevice *device, CacheKey key, bool *is_new) {
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    void *data = tile_disk_cache_find(tile_native_cache_folder(), key, &info.initialDataSize);
    VkPipelineCache cache = VK_NULL_HANDLE;
    info.pInitialData = data;
    if (!tile_native_cache_folder() ||
        device->vk.CreatePipelineCache(device->handle, &info, NULL, &cache) != VK_SUCCESS)
        cache = VK_NULL_HANDLE;
    *is_new = cache && !data;
    free(data);
    return cache;
}

static void save_cache(VulkanDevice *device, CacheKey key, VkPipelineCache cache) {
    size_t bytes = 0;
    if (device->vk.GetPipelineCacheData(device->handle, cache, &bytes, NULL) != VK_SUCCESS || bytes == 0)
        return;
    void *data = malloc(bytes);
    if (data && device->vk.GetPipelineCacheData(device->handle, cache, &bytes, data) == VK_SUCCESS)
        tile_disk_cache_store(tile_native_cache_folder(), key, data, bytes);
    free(data);
}

tile_status tile_vulkan_load(void *opened, const tile_kernel *kernel, const void *image, size_t bytes, void **loaded) {
    VulkanDevice *device = opened;
    const VkPhysicalDeviceLimits *limits = &device->adapter.core.properties.limits;
    TRY(tile_spirv_check(image, bytes, device->adapter.missing, device->adapter.missing_count));
    TRY(tile_block_check(kernel, limits->maxComputeWorkGroupInvocations, limits->maxComputeSharedMemorySize));
    /* A device that has only larger subgroups is given only generic code, which runs on those too. */
    uint32_t size = (uint32_t)larger(kernel->subgroup_size, device->adapter.v13.minSubgroupSize);
    if (size > device->adapter.v13.minSubgroupSize && !tile_vulkan_has_subgroups(&device->adapter, size))
        return FAIL(TILE_UNSUPPORTED, "it needs subgroups of %u, which the device lacks", size);
    VkShaderModuleCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = bytes, .pCode = image};
    VkShaderModule module;
    TRY(VULKAN_CALL(device, CreateShaderModule, device->handle, &info, NULL, &module));
    VkPipeline pipeline = VK_NULL_HANDLE;
    const CacheKey key = {device->adapter.core.properties.pipelineCacheUUID, image, bytes};
    bool is_new;
    VkPipelineCache cache = open_cache(device, key, &is_new);
    tile_status status = create_pipeline(device, kernel, size, module, cache, &pipeline);
    if (status == TILE_OK && is_new)
        save_cache(device, key, cache);
    device->vk.DestroyPipelineCache(device->handle, cache, NULL);
    device->vk.DestroyShaderModule(device->handle, module, NULL);
    *loaded = pipeline;
    return status;
}

void tile_vulkan_unload(void *opened, void *loaded) {
    VulkanDevice *device = opened;
    device->vk.DestroyPipeline(device->handle, loaded, NULL);
}

const tile_driver tile_vulkan_driver = {
    .name = "vulkan",
    .open = vulkan_open,
    .close = vulkan_close,
    .load = tile_vulkan_load,
    .unload = tile_vulkan_unload,
    .launch = tile_vulkan_launch,
    .open_stream = tile_vulkan_open_stream,
    .close_stream = tile_vulkan_close_stream,
    .submit = tile_vulkan_submit,
    .synchronize = tile_vulkan_synchronize,
    .allocate = tile_vulkan_allocate,
    .release = tile_vulkan_release,
    .copy = tile_vulkan_copy,
    .fill = tile_vulkan_fill,
    .mark = tile_vulkan_mark,
    .read_marks = tile_vulkan_read_marks,
};

tile_status tile_vulkan_wrap_device(const tile_vulkan_handles *handles, const void *features, tile_device **device) {
    *device = NULL;
    if (!handles->instance || !handles->physical_device || !handles->device)
        return FAIL(TILE_INVALID, "one of the Vulkan handles is null");
    return tile_device_open_driver(&tile_vulkan_driver, &(Wrapping){handles, features}, 0, device);
}

tile_status tile_vulkan_get_handles(const tile_device *device, tile_vulkan_handles *handles) {
    TRY(tile_device_require(device, &tile_vulkan_driver, "give Vulkan's handles"));
    const VulkanDevice *own = device->state;
    *handles = (tile_vulkan_handles){own->instance, own->adapter.handle, own->handle, own->adapter.queue_family};
    return TILE_OK;
}
