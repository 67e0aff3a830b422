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

/* SPIR-V's ids count up, so it compresses far better as differences. This adds to each operand of `words`, times
 * `sign`, the same operand of the last instruction that has the same first word, which it takes from `plain`. Storing
 * is a copy with -1, and reading is in place with 1. Other code is left as it is. */
static inline void bundle_difference(uint32_t *words, const uint32_t *plain, size_t bytes, uint32_t sign) {
    enum { SPIRV_MAGIC = 0x07230203, HEADER_WORDS = 5, PLACES = 1021 };
    const size_t count = bytes / sizeof *words;
    uint32_t last[PLACES] = {0};
    for (size_t at = HEADER_WORDS, length; at < count && words[0] == SPIRV_MAGIC; at += length) {
        uint32_t *earlier = &last[words[at] % PLACES];
        length = words[at] >> 16;
        if (length == 0 || length > count - at)
            break;
        for (size_t i = 1; i < length && *earlier && words[*earlier] == words[at]; i++)
            words[at + i] += sign * plain[*earlier + i];
        *earlier = (uint32_t)at;
    }
}

static inline uint64_t bundle_checksum(const void *bundle, size_t length) {
    return checksum((const char *)bundle + sizeof(BundleHeader), length - sizeof(BundleHeader));
}

#endif
