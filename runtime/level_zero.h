/* What the parts of the Level Zero driver share. */
#ifndef TILE_LEVEL_ZERO_H
#define TILE_LEVEL_ZERO_H

#include "runtime/level_zero_abi.h"
#include "runtime/spirv_module.h"

typedef struct {
    ZeFunctions ze;
    ZeDriver *driver;
    ZeDevice *handle;
    ZeContext *context;
    bool is_wrapped; /* those three are the caller's */
    ZeDeviceProperties properties;
    ZeComputeProperties compute;
    uint8_t compiler_uuid[ZE_UUID_BYTES]; /* differs wherever native code may */
    uint32_t queue_group;
    MissingFeature missing[3];
    size_t missing_count;
} LevelZeroDevice;

/* TILE_OK, or a failure that names the function and its result. */
tile_status tile_level_zero_status(ZeResult result, const char *function);
#define ZE_CALL(device, function, ...) tile_level_zero_status((device)->ze.function(__VA_ARGS__), "ze" #function)

bool tile_level_zero_has_subgroups(const LevelZeroDevice *device, uint32_t size);

/* The members of tile_driver. */
tile_status tile_level_zero_open(const void *options, int index, tile_device_info *info, void **opened);
void tile_level_zero_close(void *opened);

#endif
