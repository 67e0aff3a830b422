/* Vulkan memory. Each allocation is a buffer with device-local memory of its own, known to callers by its device
 * address. Copies need the buffer back, so a tree keeps the buffers by address. */
#include "runtime/vulkan.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

/* A device lists its types of memory so that the first one that suits is the best. */
static bool find_memory_type(const VulkanAdapter *adapter, uint32_t allowed, VkMemoryPropertyFlags flags,
                             uint32_t *type) {
    for (*type = 0; *type < adapter->memory.memoryTypeCount; ++*type)
        if (allowed & (1U << *type) && (adapter->memory.memoryTypes[*type].propertyFlags & flags) == flags)
            return true;
    return false;
}

static tile_status give_memory(VulkanDevice *device, bool is_staging, VulkanBuffer *buffer) {
    const VulkanAdapter *adapter = &device->adapter;
    VkMemoryRequirements needs;
    device->vk.GetBufferMemoryRequirements(device->handle, buffer->handle, &needs);
    VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, .pNext = &flags, .allocationSize = needs.size};
    VkMemoryPropertyFlags needed =
        is_staging ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : 0;
    VkMemoryPropertyFlags better =
        is_staging ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    if (!find_memory_type(adapter, needs.memoryTypeBits, needed | better, &info.memoryTypeIndex) &&
        !find_memory_type(adapter, needs.memoryTypeBits, needed, &info.memoryTypeIndex))
        return FAIL(TILE_DEVICE_ERROR, "the device has no memory for buffers");
    uint64_t heap_bytes = adapter->memory.memoryHeaps[adapter->memory.memoryTypes[info.memoryTypeIndex].heapIndex].size;
    if (needs.size > heap_bytes)
        return FAIL(TILE_NO_MEMORY, "the device has %" PRIu64 " bytes in all", heap_bytes);
    VkDeviceMemory memory;
    TRY(VULKAN_CALL(device, AllocateMemory, device->handle, &info, NULL, &memory));
    buffer->memory = memory;
    TRY(VULKAN_CALL(device, BindBufferMemory, device->handle, buffer->handle, memory, 0));
    if (is_staging)
        return VULKAN_CALL(device, MapMemory, device->handle, memory, 0, VK_WHOLE_SIZE, 0, &buffer->mapped);
    VkBufferDeviceAddressInfo address = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = buffer->handle};
    buffer->address = device->vk.GetBufferDeviceAddress(device->handle, &address);
    return TILE_OK;
}

tile_status tile_vulkan_buffer_create(VulkanDevice *device, size_t bytes, bool is_staging, VulkanBuffer *buffer) {
    *buffer = (VulkanBuffer){0};
    /* Past maxMemoryAllocationSize an allocation may fail, but need not: NVIDIA's driver says 4 GiB and gives more. */
    uint64_t most = device->adapter.v13.maxBufferSize;
    if (device->adapter.core.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU)
        most = smaller(most, device->adapter.v11.maxMemoryAllocationSize);
    if (bytes > most)
        return FAIL(TILE_NO_MEMORY, "the device's largest allocation is %" PRIu64 " bytes", most);
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .size = bytes,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    if (!is_staging)
        info.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    VkBuffer handle;
    TRY(VULKAN_CALL(device, CreateBuffer, device->handle, &info, NULL, &handle));
    *buffer = (VulkanBuffer){.handle = handle, .bytes = bytes};
    tile_status status = give_memory(device, is_staging, buffer);
    if (status != TILE_OK)
        tile_vulkan_buffer_destroy(device, buffer);
    return status;
}

void tile_vulkan_buffer_destroy(VulkanDevice *device, VulkanBuffer *buffer) {
    device->vk.DestroyBuffer(device->handle, buffer->handle, NULL);
    device->vk.FreeMemory(device->handle, buffer->memory, NULL);
    *buffer = (VulkanBuffer){0};
}

/* Ranges that overlap are equal, so one byte finds the buffer around it. */
static int compare_ranges(const void *left, const void *right) {
    const VulkanBuffer *a = left, *b = right;
    if (a->address < b->address)
        return b->address - a->address >= a->bytes ? -1 : 0;
    return a->address - b->address >= b->bytes;
}

/* The caller holds the lock. */
static VulkanBuffer *find(VulkanDevice *device, const void *address) {
    VulkanBuffer **node =
        tfind(&(VulkanBuffer){.address = (uintptr_t)address, .bytes = 1}, &device->allocations, compare_ranges);
    return node ? *node : NULL;
}

tile_status tile_vulkan_allocate(void *opened, size_t bytes, void **address) {
    VulkanDevice *device = opened;
    VulkanBuffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return OUT_OF_MEMORY();
    tile_status status = tile_vulkan_buffer_create(device, bytes, false, buffer);
    pthread_mutex_lock(&device->allocations_lock);
    if (status == TILE_OK && !tsearch(buffer, &device->allocations, compare_ranges))
        status = OUT_OF_MEMORY();
    pthread_mutex_unlock(&device->allocations_lock);
    if (status == TILE_OK) {
        *address = pointer_to(buffer->address);
        return TILE_OK;
    }
    tile_vulkan_buffer_destroy(device, buffer);
    free(buffer);
    return status;
}

void tile_vulkan_release(void *opened, void *address) {
    VulkanDevice *device = opened;
    pthread_mutex_lock(&device->allocations_lock);
    VulkanBuffer *buffer = find(device, address);
    if (buffer) {
        tdelete(buffer, &device->allocations, compare_ranges);
        tile_vulkan_buffer_destroy(device, buffer);
        free(buffer);
    }
    pthread_mutex_unlock(&device->allocations_lock);
}

void tile_vulkan_release_all(VulkanDevice *device) {
    while (device->allocations)
        tile_vulkan_release(device, pointer_to((*(VulkanBuffer **)device->allocations)->address));
}

tile_status tile_vulkan_locate(VulkanDevice *device, const void *address, size_t bytes, VkBuffer *buffer,
                               VkDeviceSize *offset) {
    pthread_mutex_lock(&device->allocations_lock);
    const VulkanBuffer *found = find(device, address);
    bool is_inside = found && bytes <= found->address + found->bytes - (uintptr_t)address;
    if (is_inside) {
        *buffer = found->handle;
        *offset = (uintptr_t)address - found->address;
    }
    pthread_mutex_unlock(&device->allocations_lock);
    if (!is_inside)
        return FAIL(TILE_INVALID, "the %zu bytes at %p are not within one allocation on the device", bytes, address);
    return TILE_OK;
}
