/* The one object that a compilation hangs from: its memory, its outside handles and its error.
 *
 * Nothing allocated from a context is freed singly. A failure unwinds to the nearest context_protect, so code in
 * between neither checks results nor cleans up. A context belongs to one thread; parallel work takes one each. */
#ifndef TILEC_BASE_CONTEXT_H
#define TILEC_BASE_CONTEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct Context Context;

/* A text that messages quote: UTF-8, with "\n" line ends. */
typedef struct {
    const char *path;
    const char *text;
    size_t length;
} Source;

/* Lines and columns count from 1, columns in characters. Without a source there is no place to show. */
typedef struct {
    const Source *source;
    uint32_t line, column;
} Location;

#define NOWHERE ((Location){0})

/* Returns NULL when memory is short. */
Context *context_create(void);
void context_destroy(Context *context);

/* Runs body(context, data) and returns whether it finished without failing. Calls may nest. */
bool context_protect(Context *context, void (*body)(Context *, void *), void *data);

/* The last failure as "file:line:column: error: message", then the line and a caret. Ends with no newline. */
const char *context_error(const Context *context);

/* A message in that form, with this word in place of "error". */
const char *context_describe(Context *context, Location where, const char *severity, const char *message);

/* Unwinds to the nearest context_protect. Never call these beneath a frame of LLVM or of a driver. */
_Noreturn void context_fail(Context *context, Location where, const char *format, ...) PRINTF_LIKE(3, 4);
/* Fails with a message that is already complete, such as another context's. */
_Noreturn void context_fail_again(Context *context, const char *message);

/* Calls release(handle) when the context is destroyed, latest first. */
void context_defer(Context *context, void (*release)(void *), void *handle);

/* Zeroed memory, aligned for any type. Fails the context when memory is short. */
void *context_allocate(Context *context, size_t count, size_t size);
#define NEW(context, T) ((T *)context_allocate(context, 1, sizeof(T)))
#define NEW_ARRAY(context, T, count) ((T *)context_allocate(context, (size_t)(count), sizeof(T)))

/* A copy of the bytes with a zero byte after them. */
void *context_copy(Context *context, const void *bytes, size_t length);
char *context_format(Context *context, const char *format, ...) PRINTF_LIKE(2, 3);
char *context_vformat(Context *context, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

#endif
