#include "compiler/saved_call.h"

#include "compiler/files.h"
#include "compiler/scope.h"
#include "compiler/staging.h"

#include <string.h>

static size_t shift_of(const Area *area) {
    return (uintptr_t)area->original.begin % KEPT_ALIGNMENT;
}

/* The float type that all of the area's tensors have, or TILE_DTYPE_COUNT. */
static tile_dtype float_type(Areas areas, int area, const tile_value *values, int count) {
    tile_dtype found = TILE_DTYPE_COUNT;
    for (int i = 0; i < count; i++) {
        if (values[i].kind != TILE_TENSOR || staging_find_area(areas, values[i].tensor) != area)
            continue;
        const tile_dtype dtype = tensor_dtype((const Tensor *)values[i].tensor);
        if (!element_is_float(tensor_element(dtype)) || (found != TILE_DTYPE_COUNT && found != dtype))
            return TILE_DTYPE_COUNT;
        found = dtype;
    }
    return found;
}

static void write_area(Context *context, const Device *device, const Area *area, const char *path) {
    static const char padding[KEPT_ALIGNMENT] = {0};
    char *bytes = area->original.begin;
    if (!area->on_host) {
        bytes = context_allocate(context, area->original.bytes, 1);
        scope_check(context, tile_download(device->stream, bytes, area->original.begin, area->original.bytes));
    }
    file_write_all(context, &(OutputFile){path, {padding, shift_of(area)}, {bytes, area->original.bytes}}, 1);
}

static void put_sizes(Context *context, Text *text, const int64_t *sizes, int rank) {
    for (int axis = 0; axis < rank; axis++)
        text_printf(context, text, "%s%lld", axis ? "x" : "", (long long)sizes[axis]);
}

static const char *tensor_word(Context *context, Areas areas, const Tensor *tensor) {
    const int index = staging_find_area(areas, &tensor->view);
    Text text = {0};
    if (index < 0)
        text_printf(context, &text, "zeros");
    else
        text_printf(context, &text, "@%d", index);
    text_printf(context, &text, ":%s:", tile_dtype_name(tensor_dtype(tensor)));
    put_sizes(context, &text, tensor->shape, tensor->view.ndim);
    if (index < 0)
        return text.bytes;
    const Area *area = &areas.items[index];
    text_printf(context, &text, ":");
    put_sizes(context, &text, tensor->strides, tensor->view.ndim);
    text_printf(context, &text, ":%zu", (size_t)((char *)tensor->view.data - area->original.begin) + shift_of(area));
    return text.bytes;
}

static const char *string_word(Context *context, const char *string) {
    Text text = {0};
    text_printf(context, &text, "'");
    for (; *string; string++) {
        if (strchr("\\'\n", *string))
            text_printf(context, &text, "\\");
        text_printf(context, &text, "%c", *string == '\n' ? 'n' : *string);
    }
    text_printf(context, &text, "'");
    return text.bytes;
}

static const char *value_word(Context *context, Areas areas, const tile_value *value) {
    switch (value->kind) {
    case TILE_BOOL: return value->integer ? "True" : "False";
    case TILE_INT: return context_format(context, "%lld", (long long)value->integer);
    case TILE_FLOAT: return context_format(context, "%#.17g", value->real);
    case TILE_STRING: return string_word(context, value->string);
    case TILE_DTYPE: return tile_dtype_name(value->dtype);
    case TILE_TENSOR: return tensor_word(context, areas, (const Tensor *)value->tensor);
    default: return "None";
    }
}

json_t *saved_call_write(Context *context, const Device *device, const tile_value *values, int count, const char *stem,
                         const char *shown_stem, size_t most_float_bytes) {
    json_t *memory = scope_json(context, json_array()), *words = scope_json(context, json_array());
    const Areas areas = staging_areas(context, values, count);
    for (int i = 0; i < areas.count; i++) {
        const Area *area = &areas.items[i];
        const tile_dtype dtype = float_type(areas, i, values, count);
        if (dtype != TILE_DTYPE_COUNT && area->original.bytes > most_float_bytes) {
            const int64_t elements =
                divide_up((int64_t)(shift_of(area) + area->original.bytes), tile_dtype_bytes(dtype));
            json_array_append_new(memory,
                                  json_sprintf("@%d=randn:%s:%lld", i, tile_dtype_name(dtype), (long long)elements));
            continue;
        }
        write_area(context, device, area, context_format(context, "%s%d.raw", stem, i));
        json_array_append_new(memory,
                              scope_json_string(context, context_format(context, "@%d=%s%d.raw", i, shown_stem, i)));
    }
    for (int i = 0; i < count; i++)
        json_array_append_new(words, scope_json_string(context, value_word(context, areas, &values[i])));
    return scope_json(context, json_pack("[O, O]", memory, words));
}
