/* Whole files in and out. Each function fails the context with a message that names the file. */
#ifndef TILEC_COMPILER_FILES_H
#define TILEC_COMPILER_FILES_H

#include "base/containers.h"

typedef struct {
    const void *bytes;
    size_t length;
} Bytes;

/* A regular file's contents, mapped for as long as the context lives. */
Bytes file_map(Context *context, const char *path);
/* The same, without the byte order mark that an editor may have put first. */
Bytes file_map_text(Context *context, const char *path);

typedef struct {
    const char *path;
    Bytes head, body; /* written one after the other */
} OutputFile;

/* Writes each file beside its place and then renames them all, so that a failure leaves no part of any. A path that
 * names a pipe or a device is written directly. */
void file_write_all(Context *context, const OutputFile *files, int count);

/* Makes the folder and those above it, with these permissions less the umask. */
void file_make_folder(Context *context, const char *path, unsigned permissions);

/* Where compiled code is kept, by the environment. NULL if there is to be no such place. */
const char *file_cache_folder(Context *context);

bool file_exists(const char *path);
/* Whether both exist and are one file. */
bool file_same(const char *a, const char *b);

/* "softmax.tile" of "kernels/softmax.tile". */
const char *file_name(const char *path);
/* ".tile" of the same, or "". */
const char *file_extension(const char *path);
const char *file_with_extension(Context *context, const char *path, const char *extension);
/* "kernels/." of the same, or ".". */
const char *file_folder(Context *context, const char *path);

#endif
