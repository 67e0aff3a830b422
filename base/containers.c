#include "base/containers.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

void *vec_grow(Context *context, void *items, int *capacity, size_t item_size) {
    if (*capacity > INT_MAX / 2)
        context_fail(context, NOWHERE, "out of memory");
    const int grown = MAX(*capacity * 2, 8);
    void *larger = context_allocate(context, (size_t)grown, item_size);
    if (items)
        memcpy(larger, items, (size_t)*capacity * item_size);
    *capacity = grown;
    return larger;
}

static void text_reserve(Context *context, Text *text, size_t more) {
    if (text->length + more < text->capacity)
        return;
    text->capacity = MAX(2 * text->capacity, text->length + more + 64);
    char *larger = context_allocate(context, text->capacity, 1);
    if (text->bytes)
        memcpy(larger, text->bytes, text->length);
    text->bytes = larger;
}

void text_append(Context *context, Text *text, const void *bytes, size_t length) {
    text_reserve(context, text, length);
    if (length)
        memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void text_printf(Context *context, Text *text, const char *format, ...) {
    for (size_t needed = 0;;) {
        text_reserve(context, text, needed);
        const size_t room = text->capacity - text->length;
        va_list arguments;
        va_start(arguments, format);
        const int length = vsnprintf(text->bytes + text->length, room, format, arguments);
        va_end(arguments);
        needed = (size_t)MAX(length, 0);
        if (needed < room) {
            text->length += needed;
            return;
        }
    }
}

static bool is_word_character(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

const char *text_identifier(Context *context, const char *text) {
    char *name = context_format(context, "%s%s", *text >= '0' && *text <= '9' ? "kernels_" : "", text);
    for (char *at = name; *at; at++)
        if (!is_word_character(*at))
            *at = '_';
    return name;
}

struct MapEntry {
    const void *key;
    size_t length;
    uint64_t hash;
    void *value;
};

/* The entry that holds the key, or the empty one where it belongs. */
static struct MapEntry *probe(const Map *map, const void *key, size_t length, uint64_t hash) {
    for (size_t i = hash;; i++) {
        struct MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->length == length && !memcmp(entry->key, key, length)))
            return entry;
    }
}

void *map_find(const Map *map, const void *key, size_t length) {
    return map->count ? probe(map, key, length, XXH3_64bits(key, length))->value : NULL;
}

void **map_slot(Context *context, Map *map, const void *key, size_t length) {
    if (2 * map->count >= map->capacity) {
        Map larger = {.count = map->count, .capacity = MAX(2 * map->capacity, 8)};
        larger.entries = NEW_ARRAY(context, struct MapEntry, larger.capacity);
        for (size_t i = 0; i < map->capacity; i++) {
            const struct MapEntry *entry = &map->entries[i];
            if (entry->key)
                *probe(&larger, entry->key, entry->length, entry->hash) = *entry;
        }
        *map = larger;
    }
    const uint64_t hash = XXH3_64bits(key, length);
    struct MapEntry *entry = probe(map, key, length, hash);
    if (!entry->key) {
        *entry = (struct MapEntry){context_copy(context, key, length), length, hash, NULL};
        map->count++;
    }
    return &entry->value;
}
