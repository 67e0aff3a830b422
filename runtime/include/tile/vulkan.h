/* For a program that uses Vulkan itself. These need none of Vulkan's headers, and those that take a device fail with
 * TILE_UNSUPPORTED unless it is one of the "vulkan" driver. The device address of any buffer will do as a tensor's
 * data.
 */
#ifndef TILE_VULKAN_API_H
#define TILE_VULKAN_API_H

#include "tile/tile.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    void *instance, *physical_device, *device; /* a VkInstance of Vulkan 1.3 or later, and so on */
    uint32_t queue_family;                     /* streams submit to its queue 0, and must not do so while others do */
} tile_vulkan_handles;

/* Opens a device on the caller's own, which must outlive it. `features` is the pNext of the VkDeviceCreateInfo that
 * made that. Only its VkPhysicalDeviceFeatures2, its structures for Vulkan 1.1 to 1.3 and those of extensions count. */
TILE_API tile_status tile_vulkan_wrap_device(const tile_vulkan_handles *handles, const void *features,
                                             tile_device **device);
TILE_API tile_status tile_vulkan_get_handles(const tile_device *device, tile_vulkan_handles *handles);

/* Opens a stream that only records, into the caller's VkCommandBuffer, with a barrier after each command. It cannot
 * upload, download or mark, and waiting for it does nothing. It changes the buffer's compute pipeline and push
 * constants. The stream and the bundles must stay open, and the memory allocated, while the buffer may still run. */
TILE_API tile_status tile_vulkan_wrap_commands(tile_device *device, void *command_buffer, tile_stream **stream);

#ifdef __cplusplus
}
#endif

#endif
