/* The Vulkan driver: opening a device, and making pipelines of kernels. Each open device has its own instance. */
#include "runtime/device.h"
#include "runtime/kernel_abi.h"
#include "runtime/vulkan.h"

#include <stdlib.h>

enum { MAX_PHYSICAL_DEVICES = 64 };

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
    VkInstance instance;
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
        tile_status status = tile_vulkan_examine(device, handles[i]);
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
    VkDevice handle;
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
    if (device->handle) {
        tile_vulkan_release_all(device);
        device->vk.DestroyPipelineLayout(device->handle, device->layout, NULL);
        device->vk.DestroyDevice(device->handle, NULL);
    }
    if (device->instance)
        device->vk.DestroyInstance(device->instance, NULL);
    free(device);
}

static tile_status set_up(VulkanDevice *device, int index, tile_device_info *info, bool is_wanted) {
    TRY(create_instance(device));
    TRY(find_adapter(device, index));
    TRY(tile_vulkan_describe(device, info));
    return is_wanted ? create_device(device) : TILE_OK;
}

static tile_status vulkan_open(const void *options, int index, tile_device_info *info, void **opened) {
    (void)options;
    VulkanDevice *device = malloc(sizeof *device);
    if (!device)
        return OUT_OF_MEMORY();
    *device = (VulkanDevice){.queue_lock = PTHREAD_MUTEX_INITIALIZER, .allocations_lock = PTHREAD_MUTEX_INITIALIZER};
    tile_status status = set_up(device, index, info, opened != NULL);
    if (status == TILE_OK && opened)
        *opened = device;
    else
        vulkan_close(device);
    return status;
}

static tile_status create_pipeline(VulkanDevice *device, const tile_kernel *kernel, uint32_t size,
                                   VkShaderModule module, VkPipeline *pipeline) {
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
    return VULKAN_CALL(device, CreateComputePipelines, device->handle, VK_NULL_HANDLE, 1, &info, NULL, pipeline);
}

static tile_status vulkan_load(void *opened, const tile_kernel *kernel, const void *image, size_t bytes,
                               void **loaded) {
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
    tile_status status = create_pipeline(device, kernel, size, module, &pipeline);
    device->vk.DestroyShaderModule(device->handle, module, NULL);
    *loaded = pipeline;
    return status;
}

static void vulkan_unload(void *opened, void *loaded) {
    VulkanDevice *device = opened;
    device->vk.DestroyPipeline(device->handle, loaded, NULL);
}

const tile_driver tile_vulkan_driver = {
    .name = "vulkan",
    .open = vulkan_open,
    .close = vulkan_close,
    .load = vulkan_load,
    .unload = vulkan_unload,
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
