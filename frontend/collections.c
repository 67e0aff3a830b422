/* Length, iteration, membership and subscripts. Dicts and sets are lists, of which large ones get an index. Strings are
 * counted in bytes. */
#include "frontend/host.h"

#include <string.h>

int64_t collection_integer(Evaluator *evaluator, Object *object, const char *what) {
    object = host_settle(evaluator, object, what);
    if (object->kind == OBJECT_TENSOR)
        evaluator_raise(evaluator, "TypeError",
                        "%s must be a constant, not %s; mark what it comes from as tl.constexpr", what,
                        object_describe(evaluator, object));
    if (!object_is_integer(object) || object->integer != (int64_t)object->integer)
        evaluator_raise(evaluator, "TypeError", "%s must be an integer of at most 64 bits, not %s", what,
                        object_describe(evaluator, object));
    return (int64_t)object->integer;
}

typedef struct {
    Integer start, step, count;
} Progression;

static Progression progression(Evaluator *evaluator, Integer start, Integer stop, Integer step) {
    if (!step)
        evaluator_raise(evaluator, "ValueError", "a step cannot be zero");
    const Integer count = (stop - start + step - (step > 0 ? 1 : -1)) / step;
    return (Progression){start, step, MAX(count, 0)};
}

static Progression range_progression(Evaluator *evaluator, const Object *range) {
    int64_t parts[3];
    for (int i = 0; i < COUNT_OF(parts); i++)
        parts[i] = collection_integer(evaluator, range->items.items[i], "this range's bound");
    return progression(evaluator, parts[0], parts[1], parts[2]);
}

static Progression slice_progression(Evaluator *evaluator, const Object *slice, int64_t length) {
    Object *const *parts = slice->items.items;
    const int64_t step = parts[2] == evaluator->none ? 1 : collection_integer(evaluator, parts[2], "a slice's step");
    const int64_t lowest = step < 0 ? -1 : 0;
    const int64_t highest = length + lowest;
    int64_t ends[2] = {step < 0 ? highest : lowest, step < 0 ? lowest : highest};
    for (int i = 0; i < 2; i++) {
        if (parts[i] == evaluator->none)
            continue;
        const int64_t end = collection_integer(evaluator, parts[i], "a slice's bound");
        ends[i] = end < 0 ? MAX(end + length, lowest) : MIN(end, highest);
    }
    return progression(evaluator, ends[0], ends[1], step);
}

static void receive_item(Evaluator *evaluator, Object *value, void *data) {
    object_append(evaluator, data, value);
}

Objects collection_items(Evaluator *evaluator, Object *object) {
    if (object_is_sequence(object) || object->kind == OBJECT_SET)
        return object_sequence(evaluator, OBJECT_LIST, object->items.count, object->items.items)->items;
    Object *list = object_new(evaluator, OBJECT_LIST);
    if (object->kind == OBJECT_DICT) {
        for (int i = 0; i < object->items.count; i += 2)
            object_append(evaluator, list, object->items.items[i]);
    } else if (object->kind == OBJECT_RANGE) {
        const Progression range = range_progression(evaluator, object);
        evaluator_spend(evaluator, range.count > MAX_STEPS ? MAX_STEPS : 0);
        for (Integer i = 0; i < range.count; i++)
            object_append(evaluator, list, object_int(evaluator, range.start + i * range.step));
    } else if (object->kind == OBJECT_STRING) {
        for (size_t i = 0; i < object->length; i++)
            object_append(evaluator, list,
                          object_text(evaluator, context_copy(evaluator->context, object->text + i, 1), 1));
    } else if (object->kind == OBJECT_GENERATOR) {
        call_resume(evaluator, object, &(Consumer){receive_item, list});
    } else {
        Object *items = call_special(evaluator, object, "__iter__", 0, NULL);
        if (!items)
            evaluator_raise(evaluator, "TypeError", "%s has no items to go through",
                            object_describe(evaluator, object));
        evaluator_descend(evaluator);
        list->items = collection_items(evaluator, items);
        evaluator->depth--;
    }
    return list->items;
}

int64_t collection_length(Evaluator *evaluator, Object *object) {
    switch (object->kind) {
    case OBJECT_STRING: return (int64_t)object->length;
    case OBJECT_TUPLE:
    case OBJECT_LIST:
    case OBJECT_SET: return object->items.count;
    case OBJECT_DICT: return object->items.count / 2;
    case OBJECT_RANGE: {
        const Integer count = range_progression(evaluator, object).count;
        return (int64_t)MIN(count, INT64_MAX);
    }
    default: evaluator_raise(evaluator, "TypeError", "%s has no length", object_describe(evaluator, object));
    }
}

enum { SMALLEST_INDEXED = 256 };

typedef struct KeyIndex {
    Map positions; /* from a key's bytes to its position */
    int count;     /* of the items that are in it; -1 if one cannot be */
    Text key;
} KeyIndex;

/* Appends bytes that are equal only for equal keys. Returns false unless it is made of ints, strings and tuples. */
static bool write_key(Evaluator *evaluator, Text *bytes, const Object *key) {
    const bool is_tuple = key->kind == OBJECT_TUPLE;
    const bool is_text = key->kind == OBJECT_STRING;
    if (!is_tuple && !is_text && !object_is_integer(key))
        return false;
    const Integer number = is_tuple ? key->items.count : is_text ? (Integer)key->length : key->integer;
    text_append(evaluator->context, bytes, is_tuple ? "t" : is_text ? "s" : "i", 1);
    text_append(evaluator->context, bytes, &number, sizeof number);
    if (is_text)
        text_append(evaluator->context, bytes, key->text, key->length);
    evaluator_spend(evaluator, is_text ? (int64_t)key->length / 8 : 1);
    evaluator_descend(evaluator);
    bool is_plain = true;
    for (int i = 0; is_tuple && is_plain && i < key->items.count; i++)
        is_plain = write_key(evaluator, bytes, key->items.items[i]);
    evaluator->depth--;
    return is_plain;
}

/* Returns whether the index can answer, and gives the answer as `find` does. */
static bool look_up(Evaluator *evaluator, Object *collection, int step, const Object *item, int *position) {
    if (!collection->index)
        collection->index = NEW(evaluator->context, KeyIndex);
    KeyIndex *index = collection->index;
    while (index->count >= 0 && index->count < collection->items.count) {
        index->key.length = 0;
        if (write_key(evaluator, &index->key, collection->items.items[index->count])) {
            *map_slot(evaluator->context, &index->positions, index->key.bytes, index->key.length) =
                context_copy(evaluator->context, &index->count, sizeof index->count);
            index->count += step;
        } else {
            index->count = -1;
        }
    }
    index->key.length = 0;
    if (index->count < 0 || !write_key(evaluator, &index->key, item))
        return false;
    const int *found = map_find(&index->positions, index->key.bytes, index->key.length);
    *position = found ? *found : -1;
    return true;
}

/* The position of the item, or among a dict's keys and values of the key; or -1. */
static int find(Evaluator *evaluator, Object *collection, Object *item) {
    const int step = collection->kind == OBJECT_DICT ? 2 : 1;
    int position;
    if (!object_is_sequence(collection) && collection->items.count >= SMALLEST_INDEXED &&
        look_up(evaluator, collection, step, item, &position))
        return position;
    evaluator_spend(evaluator, collection->items.count / 16);
    for (int i = 0; i < collection->items.count; i += step) {
        Object *other = collection->items.items[i];
        if (object_identical(other, item))
            return i;
        const bool differs = other->kind == item->kind && (item->kind == OBJECT_STRING || item->kind == OBJECT_DTYPE);
        if (!differs && operate_truth(evaluator, operate(evaluator, OPERATOR_EQUAL, item, other)))
            return i;
    }
    return -1;
}

bool collection_contains(Evaluator *evaluator, Object *collection, Object *item) {
    if (object_is_text(collection) && object_is_text(item)) {
        collection = host_settle(evaluator, collection, "a number in this string");
        item = host_settle(evaluator, item, "a number in this string");
        return memmem(collection->text, collection->length, item->text, item->length) != NULL;
    }
    if (collection->kind >= OBJECT_TUPLE && collection->kind <= OBJECT_DICT)
        return find(evaluator, collection, item) >= 0;
    Object *answer = call_special(evaluator, collection, "__contains__", OBJECTS(item));
    if (answer)
        return operate_truth(evaluator, answer);
    return find(evaluator, &(Object){OBJECT_LIST, .items = collection_items(evaluator, collection)}, item) >= 0;
}

static int position_in(Evaluator *evaluator, Object *sequence, Object *index) {
    const int64_t length = collection_length(evaluator, sequence);
    const int64_t position = collection_integer(evaluator, index, "an index");
    if (position < -length || position >= length)
        evaluator_raise(evaluator, "IndexError", "the index %lld is outside %s", (long long)position,
                        object_describe(evaluator, sequence));
    return (int)(position < 0 ? position + length : position);
}

static Object *text_part(Evaluator *evaluator, const Object *text, Progression part) {
    evaluator_spend(evaluator, (int64_t)part.count / 8);
    char *bytes = context_allocate(evaluator->context, (size_t)part.count + 1, 1);
    for (Integer i = 0; i < part.count; i++)
        bytes[i] = text->text[part.start + i * part.step];
    return object_text(evaluator, bytes, (size_t)part.count);
}

static Object *sequence_get(Evaluator *evaluator, Object *sequence, Object *index) {
    const bool is_text = sequence->kind == OBJECT_STRING;
    if (index->kind != OBJECT_SLICE) {
        const int position = position_in(evaluator, sequence, index);
        return is_text ? text_part(evaluator, sequence, (Progression){position, 1, 1})
                       : sequence->items.items[position];
    }
    const Progression part = slice_progression(evaluator, index, collection_length(evaluator, sequence));
    if (is_text)
        return text_part(evaluator, sequence, part);
    Object *result = object_new(evaluator, sequence->kind);
    for (Integer i = 0; i < part.count; i++)
        object_append(evaluator, result, sequence->items.items[part.start + i * part.step]);
    return result;
}

static _Noreturn void refuse_key(Evaluator *evaluator, Object *key) {
    evaluator_raise(evaluator, "KeyError", "the dict has no key %s",
                    object_plain_text(evaluator, object_show(evaluator, key, true)));
}

Object *collection_get(Evaluator *evaluator, Object *collection, Object *index) {
    if (object_is_sequence(collection) || collection->kind == OBJECT_STRING)
        return sequence_get(evaluator, collection, index);
    if (collection->kind == OBJECT_DICT) {
        const int position = find(evaluator, collection, index);
        if (position < 0)
            refuse_key(evaluator, index);
        return collection->items.items[position + 1];
    }
    Object *result = call_special(evaluator, collection, "__getitem__", OBJECTS(index));
    if (!result)
        evaluator_raise(evaluator, "TypeError", "%s cannot be indexed%s", object_describe(evaluator, collection),
                        collection->kind == OBJECT_FUNCTION ? "; a kernel needs @triton.jit" : "");
    return result;
}

static void remove_items(Object *collection, int position, int count) {
    if (collection->index) /* positions move, and making it again for each removal would cost more than searching */
        collection->index->count = -1;
    collection->items.count -= count;
    for (int i = position; i < collection->items.count; i++)
        collection->items.items[i] = collection->items.items[i + count];
}

void collection_set(Evaluator *evaluator, Object *collection, Object *index, Object *value) {
    if (collection->kind == OBJECT_LIST) {
        const int position = position_in(evaluator, collection, index);
        if (value)
            collection->items.items[position] = value;
        else
            remove_items(collection, position, 1);
    } else if (collection->kind == OBJECT_DICT) {
        const int position = find(evaluator, collection, index);
        if (position >= 0 && value) {
            collection->items.items[position + 1] = value;
        } else if (position >= 0) {
            remove_items(collection, position, 2);
        } else if (value) {
            object_append(evaluator, collection, index);
            object_append(evaluator, collection, value);
        } else {
            refuse_key(evaluator, index);
        }
    } else if (!value || !call_special(evaluator, collection, "__setitem__", OBJECTS(index, value))) {
        evaluator_raise(evaluator, "TypeError", "the items of %s cannot be changed",
                        object_describe(evaluator, collection));
    }
}

void collection_add(Evaluator *evaluator, Object *collection, Object *item) {
    if (collection->kind != OBJECT_SET || find(evaluator, collection, item) < 0)
        object_append(evaluator, collection, item);
}
