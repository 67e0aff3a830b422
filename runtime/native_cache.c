/* A key picks one of a fixed number of files, which bounds the folder with no bookkeeping. The file holds the whole
 * key, so that no other kernel's code can be taken for it. */
#include "runtime/native_cache.h"

#include "runtime/bundle_format.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CACHE_FILES = 1 << 12, LARGEST_CODE_BYTES = 256 << 20 };

/* A file is this, the image and the code. */
typedef struct {
    uint8_t uuid[NATIVE_UUID_BYTES];
    uint64_t image_bytes, code_bytes, code_checksum;
} Head;

static const char *folder(void) {
    const char *name = secure_getenv("TILE_CACHE");
    return name && *name ? name : NULL;
}

bool tile_native_cache_is_on(void) {
    return folder() != NULL;
}

static bool find_path(NativeKey key, const char *suffix, char path[PATH_MAX]) {
    const char *name = folder();
    if (!name)
        return false;
    const uint64_t hash = XXH64(key.image, key.image_bytes, 0) ^ XXH64(key.uuid, NATIVE_UUID_BYTES, 0);
    return snprintf(path, PATH_MAX, "%s/%03x.native%s", name, (unsigned)(hash % CACHE_FILES), suffix) < PATH_MAX;
}

static void *read_code(FILE *file, NativeKey key, size_t *bytes) {
    Head head;
    if (fread(&head, sizeof head, 1, file) != 1 || memcmp(head.uuid, key.uuid, sizeof head.uuid) != 0 ||
        head.image_bytes != key.image_bytes || head.code_bytes > LARGEST_CODE_BYTES)
        return NULL;
    void *buffer = malloc(larger(key.image_bytes, head.code_bytes));
    if (buffer && fread(buffer, key.image_bytes, 1, file) == 1 && !memcmp(buffer, key.image, key.image_bytes) &&
        fread(buffer, head.code_bytes, 1, file) == 1 && XXH64(buffer, head.code_bytes, 0) == head.code_checksum) {
        *bytes = head.code_bytes;
        return buffer;
    }
    free(buffer);
    return NULL;
}

void *tile_native_cache_find(NativeKey key, size_t *bytes) {
    char path[PATH_MAX];
    *bytes = 0;
    FILE *file = find_path(key, "", path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return NULL;
    void *code = read_code(file, key, bytes);
    fclose(file);
    return code;
}

static bool write_all(int file, const void *bytes, size_t count) {
    return write(file, bytes, count) == (ssize_t)count;
}

void tile_native_cache_store(NativeKey key, const void *code, size_t bytes) {
    char path[PATH_MAX], draft[PATH_MAX];
    if (bytes > LARGEST_CODE_BYTES || !find_path(key, "", path) || !find_path(key, ".XXXXXX", draft))
        return;
    mkdir(folder(), S_IRWXU);
    const int file = mkstemp(draft);
    if (file < 0)
        return;
    Head head = {.image_bytes = key.image_bytes, .code_bytes = bytes, .code_checksum = XXH64(code, bytes, 0)};
    memcpy(head.uuid, key.uuid, sizeof head.uuid);
    const bool is_whole = write_all(file, &head, sizeof head) && write_all(file, key.image, key.image_bytes) &&
                          write_all(file, code, bytes);
    if (close(file) != 0 || !is_whole || rename(draft, path) != 0)
        unlink(draft);
}
