/* What a driver has compiled from a kernel's image, kept between processes in the folder that TILE_CACHE names.
 * A missing, damaged or unwritable cache only costs time. Its files are code: keep the folder private. */
#ifndef TILE_NATIVE_CACHE_H
#define TILE_NATIVE_CACHE_H

#include "runtime/support.h"

enum { NATIVE_UUID_BYTES = 16 };

typedef struct {
    const uint8_t *uuid; /* of the device's compiler and its format */
    const void *image;
    size_t image_bytes;
} NativeKey;

bool tile_native_cache_is_on(void);
/* Returns the code, which the caller frees, or NULL. */
void *tile_native_cache_find(NativeKey key, size_t *bytes);
void tile_native_cache_store(NativeKey key, const void *code, size_t bytes);

#endif
