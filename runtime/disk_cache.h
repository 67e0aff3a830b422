/* Compiled code, kept in a folder between processes. The folder is bounded, and any number of processes may use it or
 * be killed. Nothing here fails: a NULL folder keeps nothing, and a missing, damaged or unwritable cache only costs
 * time. */
#ifndef TILE_DISK_CACHE_H
#define TILE_DISK_CACHE_H

#include "runtime/support.h"

enum {
    CACHE_MAKER_BYTES = 16,
    CACHE_SHELVES = 64,
    CACHE_SHELF_BYTES = 8 << 20,
    CACHE_LEAST_FILE_BYTES = 32 << 10, /* what a smaller file counts as, which bounds their number too */
};

typedef struct {
    const uint8_t *maker; /* differs wherever two compilers' code may */
    const void *source;   /* what the code was compiled from */
    size_t source_bytes;
} CacheKey;

/* Where drivers keep what they compile: the folder that TILE_CACHE names, or NULL. */
const char *tile_native_cache_folder(void);

/* Returns the code, which the caller frees, or NULL and zero bytes. It takes only what no other user can have written.
 */
void *tile_disk_cache_find(const char *folder, CacheKey key, size_t *bytes);
/* Makes the folder, though not those above it. */
void tile_disk_cache_store(const char *folder, CacheKey key, const void *code, size_t bytes);

#endif
