/* Growable arrays, text and hash maps in a context's memory. Each is empty when zeroed. */
#ifndef TILEC_BASE_CONTAINERS_H
#define TILEC_BASE_CONTAINERS_H

#include "base/context.h"

#define VEC(T)                                                                                                         \
    struct {                                                                                                           \
        T *items;                                                                                                      \
        int count, capacity;                                                                                           \
    }

/* Appends to *vec, which is evaluated more than once. The item may be a compound literal, but may not use *vec. */
#define VEC_PUSH(context, vec, ...)                                                                                    \
    do {                                                                                                               \
        if ((vec)->count == (vec)->capacity)                                                                           \
            (vec)->items = vec_grow(context, (void *)(vec)->items, &(vec)->capacity, sizeof *(vec)->items);            \
        (vec)->items[(vec)->count] = (__VA_ARGS__);                                                                    \
        (vec)->count++;                                                                                                \
    } while (0)

void *vec_grow(Context *context, void *items, int *capacity, size_t item_size);

/* Bytes, always followed by a zero byte once anything has been appended. */
typedef struct {
    char *bytes;
    size_t length, capacity;
} Text;

void text_append(Context *context, Text *text, const void *bytes, size_t length);
void text_printf(Context *context, Text *text, const char *format, ...) PRINTF_LIKE(3, 4);

/* The text as an identifier of C, with an underscore for each byte that cannot be in one. */
const char *text_identifier(Context *context, const char *text);

/* From byte strings, which it copies, to pointers. It cannot be listed, so no output depends on its order. */
typedef struct {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

/* The key's value, or NULL. */
void *map_find(const Map *map, const void *key, size_t length);
/* Where the key's value is kept, NULL there at first. Valid until the next call of map_slot. */
void **map_slot(Context *context, Map *map, const void *key, size_t length);

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return divide_up(a, multiple) * multiple;
}

/* The smallest power of two that is at least n. */
static inline int64_t power_of_two_above(int64_t n) {
    return n <= 1 ? 1 : (int64_t)1 << (64 - __builtin_clzll((uint64_t)n - 1));
}

#endif
