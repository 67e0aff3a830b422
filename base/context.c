#include "base/context.h"

#include <assert.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { BLOCK_BYTES = 256 * 1024, PAGE_BYTES = 4096, QUOTED_LINE_CHARACTERS = 200 };

typedef struct Block {
    struct Block *previous;
    max_align_t bytes[];
} Block;

typedef struct Deferred {
    struct Deferred *previous;
    void (*release)(void *);
    void *handle;
} Deferred;

struct Context {
    Block *blocks;
    char *free_bytes;
    size_t free_length;
    Deferred *deferred;
    Deferred spare; /* holds a handle while its own record is allocated, which may fail */
    jmp_buf *handler;
    const char *error;
};

Context *context_create(void) {
    return calloc(1, sizeof(Context));
}

void context_destroy(Context *context) {
    if (!context)
        return;
    if (context->spare.release)
        context->spare.release(context->spare.handle);
    for (Deferred *deferred = context->deferred; deferred; deferred = deferred->previous)
        deferred->release(deferred->handle);
    while (context->blocks) {
        Block *block = context->blocks;
        context->blocks = block->previous;
        free(block);
    }
    free(context);
}

bool context_protect(Context *context, void (*body)(Context *, void *), void *data) {
    jmp_buf handler;
    jmp_buf *const outer = context->handler;
    context->handler = &handler;
    if (setjmp(handler)) {
        context->handler = outer;
        return false;
    }
    body(context, data);
    context->handler = outer;
    return true;
}

const char *context_error(const Context *context) {
    return context->error;
}

static _Noreturn void unwind(Context *context, const char *message) {
    assert(context->handler);
    context->error = message;
    longjmp(*context->handler, 1);
}

void context_fail_again(Context *context, const char *message) {
    unwind(context, context_copy(context, message, strlen(message)));
}

static const char *skip_characters(const char *at, const char *end, uint32_t count) {
    for (; count > 0 && at < end; count--)
        do
            at++;
        while (at < end && (*at & 0xC0) == 0x80);
    return at;
}

/* The source line and a caret under the column. Of a very long line, the part around the column. */
static const char *quote(Context *context, Location where) {
    const char *start = where.source->text;
    const char *limit = start + where.source->length;
    for (uint32_t line = 1; line < where.line && start < limit; start++)
        line += *start == '\n';
    const char *end = start;
    while (end < limit && *end != '\n')
        end++;

    uint32_t before = where.column ? where.column - 1 : 0;
    if (before > QUOTED_LINE_CHARACTERS) {
        start = skip_characters(start, end, before - QUOTED_LINE_CHARACTERS / 2);
        before = QUOTED_LINE_CHARACTERS / 2;
    }
    end = skip_characters(start, end, before + QUOTED_LINE_CHARACTERS);
    char *indent = context_allocate(context, before + 1, 1);
    const char *at = start;
    for (uint32_t i = 0; i < before; i++, at = skip_characters(at, end, 1))
        indent[i] = at < end && *at == '\t' ? '\t' : ' ';
    return context_format(context, "%.*s\n%s^", (int)(end - start), start, indent);
}

const char *context_describe(Context *context, Location where, const char *severity, const char *message) {
    if (!where.source)
        return context_format(context, "%s: %s", severity, message);
    return context_format(context, "%s:%u:%u: %s: %s\n%s", where.source->path, where.line, where.column, severity,
                          message, quote(context, where));
}

void context_fail(Context *context, Location where, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = context_vformat(context, format, arguments);
    va_end(arguments);
    unwind(context, context_describe(context, where, "error", message));
}

void context_defer(Context *context, void (*release)(void *), void *handle) {
    context->spare = (Deferred){context->deferred, release, handle};
    Deferred *deferred = NEW(context, Deferred);
    *deferred = context->spare;
    context->spare.release = NULL;
    context->deferred = deferred;
}

static void *new_block(Context *context, size_t length) {
    Block *block = calloc(1, sizeof(Block) + length);
    if (!block)
        unwind(context, "error: out of memory");
    block->previous = context->blocks;
    context->blocks = block;
    return block->bytes;
}

/* One call costs far less than a fault for each page. If the system refuses it, the faults come as usual. */
static void populate(char *block) {
    enum { POPULATE_WRITE = 23 }; /* Linux 5.14; older C libraries lack the name */
    (void)madvise(block + (-(uintptr_t)block & (PAGE_BYTES - 1)), BLOCK_BYTES - PAGE_BYTES, POPULATE_WRITE);
}

void *context_allocate(Context *context, size_t count, size_t size) {
    size_t length;
    if (__builtin_mul_overflow(count, size, &length) || length > SIZE_MAX / 2)
        unwind(context, "error: out of memory");
    length = (MAX(length, 1) + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
#ifdef __SANITIZE_ADDRESS__
    const size_t largest_shared = 0; /* a block each, so that the sanitizer sees overruns */
#else
    const size_t largest_shared = BLOCK_BYTES / 4;
#endif
    if (length > largest_shared)
        return new_block(context, length);
    if (length > context->free_length) {
        const bool filled_one = context->free_bytes;
        context->free_bytes = new_block(context, BLOCK_BYTES);
        context->free_length = BLOCK_BYTES;
        if (filled_one)
            populate(context->free_bytes);
    }
    void *bytes = context->free_bytes;
    context->free_bytes += length;
    context->free_length -= length;
    return bytes;
}

void *context_copy(Context *context, const void *bytes, size_t length) {
    void *copy = context_allocate(context, length + 1, 1);
    return length ? memcpy(copy, bytes, length) : copy;
}

char *context_vformat(Context *context, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    const size_t size = (size_t)MAX(length, 0) + 1;
    char *text = context_allocate(context, size, 1);
    (void)vsnprintf(text, size, format, arguments);
    return text;
}

char *context_format(Context *context, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = context_vformat(context, format, arguments);
    va_end(arguments);
    return text;
}
