/* A safetensors file is the header's length in 8 bytes, a JSON header that maps each key to a dtype, a shape and a
 * range of the bytes that follow it, and those bytes. Elements are little-endian and in row-major order. */
#include "compiler/scope.h"
#include "tools/array_files.h"

#include <string.h>

/* The header's limit is the format's own. */
enum { MAX_HEADER_BYTES = 100000000, KEYS_SHOWN = 8 };

static const char *const type_names[TILE_DTYPE_COUNT] = {
    [TILE_I1] = "BOOL",   [TILE_I8] = "I8",           [TILE_I16] = "I16",       [TILE_I32] = "I32",
    [TILE_I64] = "I64",   [TILE_U8] = "U8",           [TILE_U16] = "U16",       [TILE_U32] = "U32",
    [TILE_U64] = "U64",   [TILE_FP8E4NV] = "F8_E4M3", [TILE_FP8E5] = "F8_E5M2", [TILE_FP16] = "F16",
    [TILE_BF16] = "BF16", [TILE_FP32] = "F32",        [TILE_FP64] = "F64",
};

static json_t *read_header(Context *context, const char *path, Bytes *data) {
    const Bytes file = file_map(context, path);
    uint64_t length = UINT64_MAX;
    if (file.length >= sizeof length)
        memcpy(&length, file.bytes, sizeof length);
    if (length > MAX_HEADER_BYTES || length > file.length - sizeof length)
        context_fail(context, NOWHERE, "cannot read %s: it is cut short, or is not a safetensors file", path);
    const char *text = (const char *)file.bytes + sizeof length;
    json_error_t error;
    json_t *header = json_loadb(text, length, 0, &error);
    if (!header)
        context_fail(context, NOWHERE, "cannot read %s: in its header, %s", path, error.text);
    *data = (Bytes){text + length, file.length - sizeof length - length};
    return scope_json(context, header);
}

static _Noreturn void refuse_key(Context *context, const char *path, json_t *header, const char *key) {
    Text keys = {0};
    int count = 0;
    for (void *at = json_object_iter(header); at && count <= KEYS_SHOWN; at = json_object_iter_next(header, at))
        if (strcmp(json_object_iter_key(at), "__metadata__") != 0) {
            text_printf(context, &keys, "%s%s", count ? ", " : "",
                        count < KEYS_SHOWN ? json_object_iter_key(at) : "...");
            count++;
        }
    context_fail(context, NOWHERE, "%s has no array '%s'; it has %s", path, key, count ? keys.bytes : "none");
}

Tensor *safetensors_read(Context *context, const char *path, const char *key) {
    Bytes data;
    json_t *header = read_header(context, path, &data);
    json_t *entry = json_object_get(header, key), *sizes;
    if (!entry)
        refuse_key(context, path, header, key);
    const char *type_name;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type_name, "shape", &sizes, "data_offsets",
                       &begin, &end) != 0)
        context_fail(context, NOWHERE, "cannot read '%s' in %s: %s", key, path, error.text);

    tile_dtype dtype = 0;
    while (dtype < TILE_DTYPE_COUNT && strcmp(type_names[dtype], type_name) != 0)
        dtype++;
    if (dtype == TILE_DTYPE_COUNT)
        context_fail(context, NOWHERE, "cannot read '%s' in %s: tilec has no type %s", key, path, type_name);
    if (!json_is_array(sizes) || json_array_size(sizes) > TILE_MAX_RANK)
        context_fail(context, NOWHERE, "cannot read '%s' in %s: its shape is not a list of up to %d sizes", key, path,
                     TILE_MAX_RANK);
    const int rank = (int)json_array_size(sizes);
    int64_t shape[TILE_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        const json_t *size = json_array_get(sizes, (size_t)axis);
        shape[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    if (begin < 0 || end < begin || (size_t)end > data.length || end - begin != tensor_packed_bytes(dtype, rank, shape))
        context_fail(context, NOWHERE, "cannot read '%s' in %s: its offsets do not fit its shape and the file", key,
                     path);

    Tensor *tensor = tensor_create(context, dtype, rank, shape);
    memcpy(tensor->view.data, (const char *)data.bytes + begin, (size_t)(end - begin));
    return tensor;
}
