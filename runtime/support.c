/* Error messages, growing buffers, and what the drivers share: clocks, libraries and limits. */
#include "runtime/support.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/* libtile's only state outside a device. */
static _Thread_local char last_message[MESSAGE_BYTES];

const char *tile_error(void) {
    return last_message;
}

tile_status tile_fail(tile_status status, const char *format, ...) {
    char message[MESSAGE_BYTES]; /* an argument may be the last message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_message, message, strlen(message) + 1);
    return status;
}

void tile_message_add(Message *message, const char *format, ...) {
    char *end = message->text + message->length;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(end, sizeof message->text - message->length, format, arguments);
    va_end(arguments);
    message->length += strlen(end);
}

tile_status tile_buffer_grow(Buffer *buffer, size_t capacity) {
    capacity = larger(capacity, larger(2 * buffer->capacity, 512));
    char *bytes = realloc(buffer->bytes, capacity);
    if (!bytes)
        return OUT_OF_MEMORY();
    memset(bytes + buffer->capacity, 0, capacity - buffer->capacity);
    *buffer = (Buffer){bytes, capacity};
    return TILE_OK;
}

void *tile_host_allocate(size_t bytes) {
    enum { HUGE_PAGE_BYTES = 2 << 20 };
    void *memory = NULL;
    if (bytes < (size_t)2 * HUGE_PAGE_BYTES)
        return aligned_alloc(MEMORY_ALIGNMENT, bytes);
    if (posix_memalign(&memory, HUGE_PAGE_BYTES, bytes) == 0)
        madvise(memory, bytes & ~(size_t)(HUGE_PAGE_BYTES - 1), MADV_HUGEPAGE);
    return memory;
}

double tile_host_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

void tile_ticks_to_seconds(const uint64_t *ticks, int count, uint32_t bits, double tick_seconds, double *seconds) {
    uint64_t mask = bits < 64 ? ((uint64_t)1 << bits) - 1 : UINT64_MAX, elapsed = 0;
    for (int i = 0; i < count; i++) {
        elapsed += i ? (ticks[i] - ticks[i - 1]) & mask : 0;
        seconds[i] = (double)elapsed * tick_seconds;
    }
}

tile_status tile_library_open(const char *file, void **library) {
    *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    return *library ? TILE_OK : FAIL(TILE_NO_DEVICE, "%s", dlerror());
}

tile_status tile_library_find(void *library, const char *name, void *slot) {
    void *address = dlsym(library, name);
    if (!address)
        return FAIL(TILE_NO_DEVICE, "the loader is too old to have %s", name);
    memcpy(slot, (const void *)&address, sizeof address);
    return TILE_OK;
}

tile_status tile_library_load(const char *file, const LibraryFunction *functions, size_t count, void *table) {
    void *library;
    TRY(tile_library_open(file, &library));
    for (size_t i = 0; i < count; i++)
        TRY(tile_library_find(library, functions[i].name, (char *)table + functions[i].offset));
    return TILE_OK;
}

tile_status tile_block_check(const tile_kernel *kernel, uint32_t max_threads, uint32_t max_shared_bytes) {
    if (kernel->threads > max_threads)
        return FAIL(TILE_UNSUPPORTED, "it needs %u threads in a block, and the device allows %u", kernel->threads,
                    max_threads);
    if (kernel->shared_bytes > max_shared_bytes)
        return FAIL(TILE_UNSUPPORTED, "it needs %" PRIu64 " bytes of shared memory, and the device has %u",
                    kernel->shared_bytes, max_shared_bytes);
    return TILE_OK;
}
