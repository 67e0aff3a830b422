/* For a program that uses Level Zero itself, or SYCL over it. These need none of its headers, and those that take a
 * device fail with TILE_UNSUPPORTED unless it is one of the "level-zero" driver. Any unified shared memory of the
 * device's context will do as device memory. */
#ifndef TILE_LEVEL_ZERO_API_H
#define TILE_LEVEL_ZERO_API_H

#include "tile/tile.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    void *driver, *device, *context; /* a ze_driver_handle_t, and so on */
} tile_level_zero_handles;

/* Opens a device in the caller's context, which must outlive it. */
TILE_API tile_status tile_level_zero_wrap_context(const tile_level_zero_handles *handles, tile_device **device);
TILE_API tile_status tile_level_zero_get_handles(const tile_device *device, tile_level_zero_handles *handles);

/* Opens a stream that appends to the caller's immediate command list, with a barrier after each command. Closing it
 * leaves the list open. */
TILE_API tile_status tile_level_zero_wrap_list(tile_device *device, void *command_list, tile_stream **stream);

#ifdef __cplusplus
}
#endif

#endif
