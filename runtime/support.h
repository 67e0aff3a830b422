/* Small things that all of libtile uses. What is shared between its files is named tile_*, like the API, so that the
 * static library takes no other name from a program. */
#ifndef TILE_SUPPORT_H
#define TILE_SUPPORT_H

#include "tile/driver.h"

/* Returns from the enclosing function if the call fails. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        tile_status tried = (call);                                                                                    \
        if (tried != TILE_OK)                                                                                          \
            return tried;                                                                                              \
    } while (0)

/* tile_fail, in a form whose value the compiler can see. */
#define FAIL(status, ...) (tile_fail(status, __VA_ARGS__), (tile_status)(status))
#define OUT_OF_MEMORY() FAIL(TILE_NO_MEMORY, "out of memory")

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t align_up(uint64_t value, uint64_t power_of_two) {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/* Device addresses are computed as integers, since the host has no object there. */
static inline void *pointer_to(uint64_t address) {
    return (void *)(uintptr_t)address;
}

enum {
    MEMORY_ALIGNMENT = 64,       /* of what tile_allocate gives */
    GPU_FLUSH_BYTES = 256 << 20, /* several times any GPU's last cache */
    MESSAGE_BYTES = 2048,
};

/* A message that is put together in pieces, and cut off if it is too long. It is empty when `length` is zero. */
typedef struct {
    size_t length;
    char text[MESSAGE_BYTES];
} Message;

void tile_message_add(Message *message, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Memory that only grows. It is empty when zeroed, and `bytes` is given to free. */
typedef struct {
    void *bytes;
    size_t capacity;
} Buffer;

/* Keeps the contents, and zeroes what is added. */
tile_status tile_buffer_grow(Buffer *buffer, size_t capacity);

static inline tile_status buffer_reserve(Buffer *buffer, size_t capacity) {
    return capacity <= buffer->capacity ? TILE_OK : tile_buffer_grow(buffer, capacity);
}

/* Host memory for `free`, aligned to 64 bytes; `bytes` is a multiple of that. Much of it gets huge pages if it can. */
void *tile_host_allocate(size_t bytes);

/* The host's monotonic clock. */
double tile_host_seconds(void);
/* The times since the first of some readings of a clock that wraps at this many bits. */
void tile_ticks_to_seconds(const uint64_t *ticks, int count, uint32_t bits, double tick_seconds, double *seconds);

/* Checks the kernel's block against the device's limits. */
tile_status tile_block_check(const tile_kernel *kernel, uint32_t max_threads, uint32_t max_shared_bytes);

/* Opens a driver's shared library, which then stays loaded: drivers leave threads and exit handlers behind. */
tile_status tile_library_open(const char *file, void **library);
/* Stores the function's address in the function pointer at `slot`. */
tile_status tile_library_find(void *library, const char *name, void *slot);

typedef struct {
    const char *name;
    size_t offset; /* of its pointer in a table of functions */
} LibraryFunction;

/* Opens the library and fills in the table. */
tile_status tile_library_load(const char *file, const LibraryFunction *functions, size_t count, void *table);

#endif
