#include "compiler/code_cache.h"

#include "compiler/files.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { CACHE_FILES = 1 << 14 };

/* A file is this and then the code. */
typedef struct {
    Digest check; /* of the key, the compiler, the entry and the code */
    uint64_t entry;
} Head;

typedef struct {
    const char *folder;
    Digest key;
    Code code;
} Request;

Digest digest_of(const void *bytes, size_t length) {
    const XXH128_hash_t hash = XXH3_128bits(bytes, length);
    return (Digest){hash.low64, hash.high64};
}

/* The file that holds the compiler is known by its size and time, which is much quicker than hashing LLVM. */
static Digest check_of(Context *context, Digest key, Code code) {
    static const char within_compiler = 0;
    Dl_info library;
    struct stat status;
    if (!dladdr(&within_compiler, &library) || stat(library.dli_fname, &status) != 0)
        context_fail(context, NOWHERE, "cannot find the compiler's own file");
    const Digest content = digest_of(code.bytes, code.length);
    const uint64_t facts[] = {key.low,    key.high,       content.low,           content.high,
                              code.entry, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    return digest_of(facts, sizeof facts);
}

static const char *path_of(Context *context, const Request *request) {
    return context_format(context, "%s/%04x", request->folder, (unsigned)(request->key.low % CACHE_FILES));
}

static void find(Context *context, void *data) {
    Request *request = data;
    const Bytes file = file_map(context, path_of(context, request));
    Head head;
    if (file.length < sizeof head)
        return;
    memcpy(&head, file.bytes, sizeof head);
    const Code code = {
        .bytes = (const char *)file.bytes + sizeof head, .length = file.length - sizeof head, .entry = head.entry};
    if (digest_equal(head.check, check_of(context, request->key, code)))
        request->code = code;
}

bool code_cache_find(Context *context, const char *folder, Digest key, Code *code) {
    Request request = {folder, key, {0}};
    if (!context_protect(context, find, &request) || !request.code.bytes)
        return false;
    *code = request.code;
    return true;
}

static void store(Context *context, void *data) {
    const Request *request = data;
    const Head head = {check_of(context, request->key, request->code), request->code.entry};
    const OutputFile file = {
        path_of(context, request), {&head, sizeof head}, {request->code.bytes, request->code.length}};
    file_make_folder(context, request->folder, 0700);
    file_write_all(context, &file, 1);
}

void code_cache_store(Context *context, const char *folder, Digest key, Code code) {
    (void)context_protect(context, store, &(Request){folder, key, code});
}
