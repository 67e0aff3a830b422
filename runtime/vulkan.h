/* What the parts of the Vulkan driver share.
 *
 * Kernels reach memory by buffer device addresses and take their arguments as push constants, so there are no
 * descriptors, and one pipeline layout serves every kernel. */
#ifndef TILE_VULKAN_H
#define TILE_VULKAN_H

#include "runtime/kernel_abi.h"
#include "runtime/spirv_module.h"
#include "tile/vulkan.h"

#include <pthread.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#define VULKAN_INSTANCE_FUNCTIONS(X)                                                                                   \
    X(DestroyInstance)                                                                                                 \
    X(EnumeratePhysicalDevices)                                                                                        \
    X(EnumerateDeviceExtensionProperties)                                                                              \
    X(GetPhysicalDeviceProperties)                                                                                     \
    X(GetPhysicalDeviceProperties2)                                                                                    \
    X(GetPhysicalDeviceFeatures2)                                                                                      \
    X(GetPhysicalDeviceMemoryProperties)                                                                               \
    X(GetPhysicalDeviceQueueFamilyProperties)                                                                          \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR)                                                                 \
    X(CreateDevice)                                                                                                    \
    X(GetDeviceProcAddr)

#define VULKAN_DEVICE_FUNCTIONS(X)                                                                                     \
    X(DestroyDevice)                                                                                                   \
    X(GetDeviceQueue)                                                                                                  \
    X(QueueSubmit)                                                                                                     \
    X(CreateBuffer)                                                                                                    \
    X(DestroyBuffer)                                                                                                   \
    X(GetBufferMemoryRequirements)                                                                                     \
    X(GetBufferDeviceAddress)                                                                                          \
    X(BindBufferMemory)                                                                                                \
    X(AllocateMemory)                                                                                                  \
    X(FreeMemory)                                                                                                      \
    X(MapMemory)                                                                                                       \
    X(CreateShaderModule)                                                                                              \
    X(DestroyShaderModule)                                                                                             \
    X(CreatePipelineLayout)                                                                                            \
    X(DestroyPipelineLayout)                                                                                           \
    X(CreateComputePipelines)                                                                                          \
    X(CreatePipelineCache)                                                                                             \
    X(GetPipelineCacheData)                                                                                            \
    X(DestroyPipelineCache)                                                                                            \
    X(DestroyPipeline)                                                                                                 \
    X(CreateCommandPool)                                                                                               \
    X(DestroyCommandPool)                                                                                              \
    X(AllocateCommandBuffers)                                                                                          \
    X(BeginCommandBuffer)                                                                                              \
    X(EndCommandBuffer)                                                                                                \
    X(CreateSemaphore)                                                                                                 \
    X(DestroySemaphore)                                                                                                \
    X(WaitSemaphores)                                                                                                  \
    X(CreateQueryPool)                                                                                                 \
    X(DestroyQueryPool)                                                                                                \
    X(GetQueryPoolResults)                                                                                             \
    X(CmdBindPipeline)                                                                                                 \
    X(CmdPushConstants)                                                                                                \
    X(CmdDispatch)                                                                                                     \
    X(CmdPipelineBarrier)                                                                                              \
    X(CmdCopyBuffer)                                                                                                   \
    X(CmdFillBuffer)                                                                                                   \
    X(CmdUpdateBuffer)                                                                                                 \
    X(CmdResetQueryPool)                                                                                               \
    X(CmdWriteTimestamp)

typedef struct {
#define X(name) PFN_vk##name name;
    VULKAN_INSTANCE_FUNCTIONS(X)
    VULKAN_DEVICE_FUNCTIONS(X)
#undef X
} VulkanFunctions;

enum { VULKAN_MAX_FEATURES = 48, VULKAN_MAX_EXTENSIONS = 8 };

/* A chain of structures, once tile_vulkan_examine has linked it. */
typedef struct {
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceVulkan13Features v13;
    VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR explicit_layout;
    VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomic_float;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat;
} VulkanFeatures;

/* What a physical device can do, and what to ask of it. It points into itself, so it is never copied. */
typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties2 core;
    VkPhysicalDeviceVulkan11Properties v11;
    VkPhysicalDeviceVulkan12Properties v12;
    VkPhysicalDeviceVulkan13Properties v13;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_cores;
    VkPhysicalDeviceShaderCoreProperties2AMD amd_cores;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t queue_family, timestamp_bits;

    VulkanFeatures enabled;
    const char *extensions[VULKAN_MAX_EXTENSIONS];
    uint32_t extension_count;
    MissingFeature missing[VULKAN_MAX_FEATURES];
    size_t missing_count;
} VulkanAdapter;

typedef struct {
    VulkanFunctions vk;
    bool is_wrapped; /* the instance and the handle are the caller's */
    VkInstance instance;
    VulkanAdapter adapter;
    VkDevice handle;
    VkPipelineLayout layout;

    pthread_mutex_t queue_lock;
    VkQueue queue; /* shared by all streams */
    pthread_mutex_t allocations_lock;
    void *allocations; /* a tsearch tree of VulkanBuffer, by address */
} VulkanDevice;

typedef struct {
    VkBuffer handle;
    VkDeviceMemory memory;
    uint64_t address, bytes;
    void *mapped; /* of a staging buffer */
} VulkanBuffer;

/* TILE_OK, or a failure that names the function and its result. */
tile_status tile_vulkan_status(VkResult result, const char *function);
#define VULKAN_CALL(device, function, ...) tile_vulkan_status((device)->vk.function(__VA_ARGS__), "vk" #function)

/* Fills in device->adapter. Fails with TILE_UNSUPPORTED if no kernel could run there. A wrapped device has only the
 * features in the chain `granted`. */
tile_status tile_vulkan_examine(VulkanDevice *device, VkPhysicalDevice handle, const void *granted);
tile_status tile_vulkan_describe(const VulkanDevice *device, tile_device_info *info);
tile_status tile_vulkan_list_chips(const VulkanDevice *device, tile_device_info *info);
/* Drops from the list what the device, now open, turns out not to run. */
tile_status tile_vulkan_confirm_chips(VulkanDevice *device, tile_device_info *info);

enum { PROBED_ELEMENTS = 8 };

/* For a square matrix of which each lane has PROBED_ELEMENTS: by row and column, the lane that holds each element,
 * times that count, plus the element's index there. `side` is 8 or 16. */
tile_status tile_vulkan_probe(VulkanDevice *device, VkComponentTypeKHR type, uint32_t side, uint16_t *holders);

/* Whether a pipeline can have subgroups of exactly this size. */
bool tile_vulkan_has_subgroups(const VulkanAdapter *adapter, uint32_t size);

/* A buffer that failed to be made is left zeroed, and may be destroyed. */
tile_status tile_vulkan_buffer_create(VulkanDevice *device, size_t bytes, bool is_staging, VulkanBuffer *buffer);
void tile_vulkan_buffer_destroy(VulkanDevice *device, VulkanBuffer *buffer);
/* The allocation that holds all of this range, and where in it the range starts. */
tile_status tile_vulkan_locate(VulkanDevice *device, const void *address, size_t bytes, VkBuffer *buffer,
                               VkDeviceSize *offset);
void tile_vulkan_release_all(VulkanDevice *device);

/* The members of tile_driver. `opened` is the device or the stream, and a loaded kernel is its VkPipeline. */
tile_status tile_vulkan_load(void *opened, const tile_kernel *kernel, const void *image, size_t bytes, void **loaded);
void tile_vulkan_unload(void *opened, void *loaded);
tile_status tile_vulkan_allocate(void *opened, size_t bytes, void **address);
void tile_vulkan_release(void *opened, void *address);
tile_status tile_vulkan_open_stream(void *device, void **opened);
void tile_vulkan_close_stream(void *opened);
tile_status tile_vulkan_submit(void *opened);
tile_status tile_vulkan_synchronize(void *opened);
tile_status tile_vulkan_launch(void *opened, const tile_launch *launch);
tile_status tile_vulkan_copy(void *opened, tile_direction direction, void *to, const void *from, size_t bytes);
tile_status tile_vulkan_fill(void *opened, void *to, uint8_t byte, size_t bytes);
tile_status tile_vulkan_mark(void *opened, int index);
tile_status tile_vulkan_read_marks(void *opened, double *seconds, int count);

#endif
