/* A folder of emitted code, kept between processes.
 *
 * Code is found by a hash of the lowered IR that it came from, so a change to a source, an import or an option is
 * noticed by construction. runtime/disk_cache.h keeps the files, and no fault of theirs fails the context. */
#ifndef TILEC_COMPILER_CODE_CACHE_H
#define TILEC_COMPILER_CODE_CACHE_H

#include "codegen/emit.h"

typedef struct {
    uint64_t low, high;
} Digest;

Digest digest_of(const void *bytes, size_t length);

static inline bool digest_equal(Digest a, Digest b) {
    return a.low == b.low && a.high == b.high;
}

/* Finds only what this very build of the compiler stored. */
bool code_cache_find(Context *context, const char *folder, Digest key, Code *code);
void code_cache_store(Context *context, const char *folder, Digest key, Code code);

#endif
