/* What the program's files share. Whatever goes wrong ends the program with one message. */
#ifndef GENERATE_SUPPORT_H
#define GENERATE_SUPPORT_H

#include <jansson.h>
#include <tile/tile.h>

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Fails with libtile's message, unless all is well. */
void check(tile_status status);
/* Zeroed memory. */
void *allocate(size_t count, size_t each_bytes);
/* The caller frees the text. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
json_t *read_json(const char *folder, const char *name);

#endif
