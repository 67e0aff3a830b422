/* libtile's one hash. Bundles store it, so it never changes. */
#ifndef TILE_CHECKSUM_H
#define TILE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

#define XXH_INLINE_ALL
#define XXH_NO_XXH3
#include <xxhash.h>

static inline uint64_t checksum(const void *bytes, size_t length) {
    return XXH64(bytes, length, 0);
}

#endif
