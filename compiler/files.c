#include "compiler/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static void unmap(void *handle) {
    const Bytes *mapping = handle;
    if (mapping->length)
        munmap((void *)mapping->bytes, mapping->length);
}

Bytes file_map(Context *context, const char *path) {
    Bytes *mapping = NEW(context, Bytes);
    context_defer(context, unmap, mapping);
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        context_fail(context, NOWHERE, "cannot read %s: %s", path, strerror(errno));
    struct stat status;
    const bool is_regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    const size_t length = is_regular ? (size_t)status.st_size : 0;
    const void *bytes = length ? mmap(NULL, length, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    const int error = errno;
    close(descriptor);
    if (!is_regular || bytes == MAP_FAILED)
        context_fail(context, NOWHERE, "cannot read %s: %s", path, is_regular ? strerror(error) : "it is not a file");
    *mapping = (Bytes){bytes, length};
    return *mapping;
}

Bytes file_map_text(Context *context, const char *path) {
    const Bytes file = file_map(context, path);
    const size_t mark = file.length >= 3 && !memcmp(file.bytes, "\xEF\xBB\xBF", 3) ? 3 : 0;
    return (Bytes){(const char *)file.bytes + mark, file.length - mark};
}

static bool write_bytes(int descriptor, Bytes bytes) {
    for (size_t done = 0; done < bytes.length;) {
        const ssize_t written = write(descriptor, (const char *)bytes.bytes + done, bytes.length - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(written, 0);
    }
    return true;
}

typedef struct {
    const char *place;     /* with links followed */
    const char *temporary; /* NULL if the place is written directly */
} Route;

/* Leaves the reason for a failure in errno. */
static bool write_file(Route route, const OutputFile *file) {
    if (route.temporary)
        unlink(route.temporary); /* a process that was killed may have left one */
    const int descriptor = route.temporary ? open(route.temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                                           : open(route.place, O_WRONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const bool written = write_bytes(descriptor, file->head) && write_bytes(descriptor, file->body);
    const int error = errno;
    if (close(descriptor) != 0)
        return false;
    errno = error;
    return written;
}

static Route choose_route(Context *context, const char *path, int index) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return (Route){path, NULL};
    char *resolved = context_allocate(context, PATH_MAX, 1);
    const char *place = realpath(path, resolved) ? resolved : path;
    return (Route){place, context_format(context, "%s/.tilec-%d-%d", file_folder(context, place), gettid(), index)};
}

void file_write_all(Context *context, const OutputFile *files, int count) {
    Route *routes = NEW_ARRAY(context, Route, count);
    for (int i = 0; i < count; i++)
        routes[i] = choose_route(context, files[i].path, i);

    int failed = -1;
    for (int i = 0; i < count && failed < 0; i++)
        if (!write_file(routes[i], &files[i]))
            failed = i;
    for (int i = 0; i < count && failed < 0; i++)
        if (routes[i].temporary && rename(routes[i].temporary, routes[i].place) != 0)
            failed = i;
    if (failed < 0)
        return;

    const int error = errno;
    for (int i = 0; i < count; i++)
        if (routes[i].temporary)
            unlink(routes[i].temporary);
    context_fail(context, NOWHERE, "cannot write %s: %s", files[failed].path, strerror(error));
}

void file_make_folder(Context *context, const char *path, unsigned permissions) {
    const size_t length = strlen(path);
    char *part = context_copy(context, path, length);
    for (size_t end = MIN(length, 1); end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        part[end] = '\0';
        if (mkdir(part, permissions) != 0 && errno != EEXIST)
            context_fail(context, NOWHERE, "cannot make the folder %s: %s", path, strerror(errno));
        part[end] = path[end];
    }
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool file_same(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

const char *file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *file_extension(const char *path) {
    const char *name = file_name(path);
    const char *dot = strrchr(name, '.');
    return dot && dot != name ? dot : name + strlen(name);
}

const char *file_with_extension(Context *context, const char *path, const char *extension) {
    return context_format(context, "%.*s%s", (int)(file_extension(path) - path), path, extension);
}

const char *file_folder(Context *context, const char *path) {
    return context_format(context, "%.*s.", (int)(file_name(path) - path), path);
}

const char *file_cache_folder(Context *context) {
    const char *own = getenv("TILEC_CACHE"), *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (own)
        return *own ? context_copy(context, own, strlen(own)) : NULL;
    if (caches && *caches)
        return context_format(context, "%s/tilec/code", caches);
    return home && *home ? context_format(context, "%s/.cache/tilec/code", home) : NULL;
}
