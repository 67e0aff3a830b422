#include "base/text_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* How many of the bytes, up to the first zero, are well-formed UTF-8 (Unicode 15, table 3-7). */
static size_t valid_length(const char *text) {
    const unsigned char *bytes = (const unsigned char *)text;
    size_t length = 0;
    for (unsigned first; (first = bytes[length]);) {
        const size_t more = first < 0x80 ? 0 : first < 0xE0 ? 1 : first < 0xF0 ? 2 : 3;
        if (more && (first < 0xC2 || first > 0xF4))
            return length;
        unsigned low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
        unsigned high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
        for (size_t i = 1; i <= more; i++, low = 0x80, high = 0xBF)
            if (bytes[length + i] < low || bytes[length + i] > high)
                return length;
        length += 1 + more;
    }
    return length;
}

/* Drops a byte order mark and makes every line end "\n", in place. */
static Source *normalise(Context *context, const char *path, char *bytes, size_t length) {
    size_t kept = 0;
    for (size_t i = strncmp(bytes, "\xEF\xBB\xBF", 3) ? 0 : 3; i < length; i++) {
        if (bytes[i] != '\r')
            bytes[kept++] = bytes[i];
        else if (bytes[i + 1] != '\n')
            bytes[kept++] = '\n';
    }
    bytes[kept] = 0;
    Source *source = NEW(context, Source);
    *source = (Source){context_copy(context, path, strlen(path)), bytes, kept};

    const size_t valid = valid_length(bytes);
    if (valid == kept)
        return source;
    Location where = {source, 1, 1};
    for (size_t i = 0; i < valid; i++) {
        where.line += bytes[i] == '\n';
        where.column = bytes[i] == '\n' ? 1 : where.column + ((bytes[i] & 0xC0) != 0x80);
    }
    source->length = valid; /* so that the message quotes only text */
    context_fail(context, where, "byte 0x%02X is not UTF-8 text; save the file as UTF-8", (unsigned char)bytes[valid]);
}

const Source *text_file_read(Context *context, const char *path, int most_bytes, Location where) {
    struct stat status;
    if (stat(path, &status))
        context_fail(context, where, "cannot read %s: %s", path, strerror(errno));
    /* A pipe has no size. */
    const size_t room = (size_t)(S_ISREG(status.st_mode) ? MIN(status.st_size, most_bytes) : most_bytes);
    char *bytes = context_allocate(context, room + 2, 1);
    FILE *file = fopen(path, "rb");
    if (!file)
        context_fail(context, where, "cannot read %s: %s", path, strerror(errno));
    const size_t length = fread(bytes, 1, room + 1, file);
    const int error = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (error)
        context_fail(context, where, "cannot read %s: %s", path, strerror(error));
    if (length > (size_t)most_bytes)
        context_fail(context, where, "%s is larger than the limit of %d MiB", path, most_bytes >> 20);
    return normalise(context, path, bytes, length);
}
