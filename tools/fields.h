/* Reads the fields of a report. One that is missing or of another kind is zero, empty, or has no items. */
#ifndef TILEC_TOOLS_FIELDS_H
#define TILEC_TOOLS_FIELDS_H

#include <jansson.h>
#include <stdlib.h>

static inline const char *field_text(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

/* Also reads "nan", "inf" and "-inf". */
static inline double field_number(const json_t *object, const char *name) {
    const json_t *value = json_object_get(object, name);
    return json_is_string(value) ? strtod(json_string_value(value), NULL) : json_number_value(value);
}

static inline size_t field_count(const json_t *object, const char *name) {
    return json_array_size(json_object_get(object, name));
}

/* Also declares item##_at, the item's position. */
#define EACH_ITEM(item, object, name)                                                                                  \
    for (size_t item##_at = 0; item##_at < field_count(object, name); item##_at++)                                     \
        for (const json_t *item = json_array_get(json_object_get(object, name), item##_at); item; (item) = NULL)

#endif
