#include "compiler/code_cache.h"

#include "compiler/files.h"
#include "runtime/disk_cache.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

_Static_assert(sizeof(Digest) == CACHE_MAKER_BYTES, "a digest names the maker");

Digest digest_of(const void *bytes, size_t length) {
    const XXH128_hash_t hash = XXH3_128bits(bytes, length);
    return (Digest){hash.low64, hash.high64};
}

/* The file that holds the compiler is known by its size and time, which is much quicker than hashing LLVM. */
static bool identify_compiler(Digest *compiler) {
    static const char within_compiler = 0;
    Dl_info library;
    struct stat status;
    if (!dladdr(&within_compiler, &library) || stat(library.dli_fname, &status) != 0)
        return false;
    const int64_t facts[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    *compiler = digest_of(facts, sizeof facts);
    return true;
}

/* What is stored is the code and then its entry. */
bool code_cache_find(Context *context, const char *folder, Digest key, Code *code) {
    Digest compiler;
    size_t bytes = 0;
    char *stored = identify_compiler(&compiler)
                       ? tile_disk_cache_find(folder, (CacheKey){(const uint8_t *)&compiler, &key, sizeof key}, &bytes)
                       : NULL;
    context_defer(context, free, stored);
    if (!stored || bytes < sizeof code->entry)
        return false;
    *code = (Code){.bytes = stored, .length = bytes - sizeof code->entry};
    memcpy(&code->entry, stored + code->length, sizeof code->entry);
    return true;
}

static void make_folder(Context *context, void *folder) {
    file_make_folder(context, folder, S_IRWXU);
}

void code_cache_store(Context *context, const char *folder, Digest key, Code code) {
    Digest compiler;
    if (!identify_compiler(&compiler) || !context_protect(context, make_folder, (void *)folder))
        return;
    Text stored = {0};
    text_append(context, &stored, code.bytes, code.length);
    text_append(context, &stored, &code.entry, sizeof code.entry);
    tile_disk_cache_store(folder, (CacheKey){(const uint8_t *)&compiler, &key, sizeof key}, stored.bytes,
                          stored.length);
}
