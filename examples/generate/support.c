#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("generate: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(1);
}

void check(tile_status status) {
    if (status != TILE_OK)
        fail("%s", tile_error());
}

void *allocate(size_t count, size_t each_bytes) {
    void *memory = calloc(count ? count : 1, each_bytes);
    if (!memory)
        fail("out of memory");
    return memory;
}

char *format_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        fail("out of memory");
    va_end(arguments);
    return text;
}

json_t *read_json(const char *folder, const char *name) {
    char *path = format_text("%s/%s", folder, name);
    json_error_t error;
    json_t *json = json_load_file(path, 0, &error);
    if (!json && error.line < 0)
        fail("%s", error.text);
    if (!json)
        fail("%s:%d:%d: %s", path, error.line, error.column, error.text);
    free(path);
    return json;
}
