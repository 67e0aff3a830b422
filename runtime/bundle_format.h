/* The numbers of the bundle format, shared by its writer and its reader. docs/bundle-format.md gives the layout. */
#ifndef TILE_BUNDLE_FORMAT_H
#define TILE_BUNDLE_FORMAT_H

#include "runtime/checksum.h"

/* The high bit and the line end show up a transfer as text. */
#define BUNDLE_MAGIC "\x89TILE\r\n\x1a"

enum {
    BUNDLE_VERSION = 1,
    BUNDLE_MAX_BYTES = 1 << 30,
    BUNDLE_MAX_PACK_BYTES = 1 << 28, /* of one that is compressed, before that */
    BUNDLE_MAX_THREADS = 1 << 16,
    BUNDLE_MAX_BLOCK_MEMORY = 1 << 30, /* shared or scratch */
};

/* Little-endian, as are all hosts that libtile runs on. */
typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t length;   /* of the whole bundle */
    uint64_t checksum; /* of all that follows the header */
} BundleHeader;

/* The first four come first, once each and in this order. The dispatch tables, if there are any, come last. A reader
 * skips an unknown chunk from CHUNK_OPTIONAL up. */
typedef enum { CHUNK_STRINGS, CHUNK_IMAGES, CHUNK_ENTRIES, CHUNK_SECTIONS, CHUNK_TABLES, CHUNK_OPTIONAL = 64 } ChunkTag;

static inline uint64_t bundle_checksum(const void *bundle, size_t length) {
    return checksum((const char *)bundle + sizeof(BundleHeader), length - sizeof(BundleHeader));
}

#endif
