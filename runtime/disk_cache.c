/* A key's hash picks a shelf, which is a folder, and a file there. The file holds the whole key, so that no other
 * kernel's code can be taken for it. A writer renames a whole draft into place, and then drops the shelf's least
 * recently used files until the rest fit. That takes no lock and no index, and also clears away the drafts of writers
 * that were killed. */
#include "runtime/disk_cache.h"

#include "runtime/checksum.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* No file without it is ever removed. */
#define SUFFIX ".tilecode"

enum { NAME_BYTES = NAME_MAX + 1 };

/* A file is this, the source and the code. */
typedef struct {
    uint8_t maker[CACHE_MAKER_BYTES];
    uint64_t source_bytes, code_bytes, code_checksum;
} Head;

const char *tile_native_cache_folder(void) {
    const char *name = secure_getenv("TILE_CACHE");
    return name && *name ? name : NULL;
}

/* Returns the descriptor if it is of this type and only this user can write there. Otherwise closes it and gives -1. */
static int keep_if_private(int descriptor, mode_t type) {
    struct stat status;
    if (descriptor < 0 || (fstat(descriptor, &status) == 0 && (status.st_mode & S_IFMT) == type &&
                           status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH))))
        return descriptor;
    close(descriptor);
    return -1;
}

/* Returns the descriptor of the key's shelf, or -1, and gives its file's name. */
static int open_shelf(const char *folder, CacheKey key, bool makes_it, char name[NAME_BYTES]) {
    if (!folder)
        return -1;
    const uint64_t hash = checksum(key.source, key.source_bytes) ^ checksum(key.maker, CACHE_MAKER_BYTES);
    char path[PATH_MAX];
    snprintf(name, NAME_BYTES, "%016" PRIx64 SUFFIX, hash);
    if (snprintf(path, sizeof path, "%s/%02x", folder, (unsigned)(hash % CACHE_SHELVES)) >= (int)sizeof path)
        return -1;
    if (makes_it) {
        mkdir(folder, S_IRWXU);
        mkdir(path, S_IRWXU);
    }
    return keep_if_private(open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), S_IFDIR);
}

static bool read_exactly(int file, void *to, size_t bytes) {
    return read(file, to, bytes) == (ssize_t)bytes;
}

static void *read_code(int file, CacheKey key, size_t *bytes) {
    Head head;
    if (!read_exactly(file, &head, sizeof head) || memcmp(head.maker, key.maker, sizeof head.maker) != 0 ||
        head.source_bytes != key.source_bytes || head.code_bytes > CACHE_SHELF_BYTES)
        return NULL;
    void *buffer = malloc(larger(key.source_bytes, head.code_bytes));
    if (buffer && read_exactly(file, buffer, key.source_bytes) && !memcmp(buffer, key.source, key.source_bytes) &&
        read_exactly(file, buffer, head.code_bytes) && checksum(buffer, head.code_bytes) == head.code_checksum) {
        *bytes = head.code_bytes;
        return buffer;
    }
    free(buffer);
    return NULL;
}

void *tile_disk_cache_find(const char *folder, CacheKey key, size_t *bytes) {
    char name[NAME_BYTES];
    *bytes = 0;
    const int shelf = open_shelf(folder, key, false, name);
    if (shelf < 0)
        return NULL;
    const int file = keep_if_private(openat(shelf, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), S_IFREG);
    close(shelf);
    if (file < 0)
        return NULL;
    void *code = read_code(file, key, bytes);
    if (code)
        futimens(file, NULL);
    close(file);
    return code;
}

/* Returns the bytes that the shelf holds, and gives the name of its oldest file other than `kept`, or "". */
static uint64_t survey(DIR *shelf, const char *kept, char oldest[NAME_BYTES]) {
    uint64_t bytes = 0;
    double oldest_seconds = 0;
    oldest[0] = '\0';
    rewinddir(shelf);
    for (const struct dirent *entry; (entry = readdir(shelf));) {
        const char *suffix = strrchr(entry->d_name, '.');
        struct stat status;
        if (!suffix || strcmp(suffix, SUFFIX) != 0 ||
            fstatat(dirfd(shelf), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || S_ISDIR(status.st_mode))
            continue;
        bytes += larger((uint64_t)status.st_size, CACHE_LEAST_FILE_BYTES);
        const double seconds = (double)status.st_mtim.tv_sec + ((double)status.st_mtim.tv_nsec * 1e-9);
        if ((!oldest[0] || seconds < oldest_seconds) && strcmp(entry->d_name, kept) != 0) {
            oldest_seconds = seconds;
            snprintf(oldest, NAME_BYTES, "%s", entry->d_name);
        }
    }
    return bytes;
}

/* Closes the shelf. If a file cannot be removed, another writer is at the same work, and will finish it. */
static void trim(int shelf, const char *kept) {
    DIR *listing = fdopendir(shelf);
    if (!listing) {
        close(shelf);
        return;
    }
    char oldest[NAME_BYTES];
    while (survey(listing, kept, oldest) > CACHE_SHELF_BYTES && unlinkat(shelf, oldest, 0) == 0)
        continue;
    closedir(listing);
}

void tile_disk_cache_store(const char *folder, CacheKey key, const void *code, size_t bytes) {
    Head head = {.source_bytes = key.source_bytes, .code_bytes = bytes, .code_checksum = checksum(code, bytes)};
    memcpy(head.maker, key.maker, sizeof head.maker);
    const struct iovec parts[] = {{&head, sizeof head}, {(void *)key.source, key.source_bytes}, {(void *)code, bytes}};
    const size_t file_bytes = sizeof head + key.source_bytes + bytes;
    char name[NAME_BYTES], draft[NAME_BYTES];
    const int shelf = file_bytes <= CACHE_SHELF_BYTES ? open_shelf(folder, key, true, name) : -1;
    if (shelf < 0)
        return;
    snprintf(draft, sizeof draft, "draft-%d-%.9f" SUFFIX, gettid(), tile_host_seconds());
    const int file = openat(shelf, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file >= 0) {
        const bool is_whole = writev(file, parts, LENGTH_OF(parts)) == (ssize_t)file_bytes;
        if (close(file) != 0 || !is_whole || renameat(shelf, draft, shelf, name) != 0)
            unlinkat(shelf, draft, 0);
    }
    trim(shelf, name);
}
