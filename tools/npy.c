/* The format is that of numpy.lib.format, versions 1 to 3: a magic string, a version, the header's length, a header
 * that is a Python dictionary, and the elements. */
#include "tools/array_files.h"

#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, VERSION_BYTES = 2, DATA_ALIGNMENT = 64 };

/* Each follows a character for the byte order. */
static const char *const type_codes[TILE_DTYPE_COUNT] = {
    [TILE_I1] = "b1",  [TILE_I8] = "i1",  [TILE_I16] = "i2", [TILE_I32] = "i4",  [TILE_I64] = "i8",  [TILE_U8] = "u1",
    [TILE_U16] = "u2", [TILE_U32] = "u4", [TILE_U64] = "u8", [TILE_FP16] = "f2", [TILE_FP32] = "f4", [TILE_FP64] = "f8",
};

typedef struct {
    Context *context;
    const char *path;
    const char *header;
} Reader;

static _Noreturn void refuse(const Reader *reader, const char *reason) {
    context_fail(reader->context, NOWHERE, "cannot read %s: %s", reader->path, reason);
}

/* Returns the elements. */
static Bytes read_header(Reader *reader, Bytes file) {
    const unsigned char *bytes = file.bytes;
    const size_t length_at = MAGIC_BYTES + VERSION_BYTES;
    if (file.length < length_at || memcmp(bytes, magic, MAGIC_BYTES) != 0)
        refuse(reader, "it is not a .npy file");
    if (bytes[MAGIC_BYTES] < 1 || bytes[MAGIC_BYTES] > 3)
        refuse(reader, "its version of the .npy format is not 1, 2 or 3");
    const size_t header_at = length_at + (bytes[MAGIC_BYTES] == 1 ? 2 : 4);
    uint32_t length = 0;
    if (file.length >= header_at)
        memcpy(&length, bytes + length_at, header_at - length_at);
    if (file.length < header_at + length)
        refuse(reader, "it is cut short");
    reader->header = context_copy(reader->context, bytes + header_at, length);
    return (Bytes){bytes + header_at + length, file.length - header_at - length};
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " ");
}

static const char *find_value(const Reader *reader, const char *key) {
    const char *at = strstr(reader->header, key);
    at = at && at[strlen(key)] ? skip_spaces(at + strlen(key) + 1) : "";
    if (*at != ':')
        refuse(reader, context_format(reader->context, "its header has no '%s'", key));
    return skip_spaces(at + 1);
}

static tile_dtype read_dtype(const Reader *reader, bool *is_big_endian) {
    const char *text = find_value(reader, "descr");
    for (tile_dtype dtype = 0; dtype < TILE_DTYPE_COUNT; dtype++)
        if (type_codes[dtype] && strlen(text) > 4 && strncmp(text + 2, type_codes[dtype], 2) == 0 &&
            text[4] == text[0]) {
            *is_big_endian = text[1] == '>';
            return dtype;
        }
    refuse(reader, "its elements are not booleans, integers or floats of 16 to 64 bits");
}

static int read_shape(const Reader *reader, int64_t *shape) {
    const char *at = find_value(reader, "shape");
    int rank = 0;
    for (at = skip_spaces(at + (*at == '(')); *at != ')'; at = skip_spaces(at + (*at == ','))) {
        if (*at < '0' || *at > '9')
            refuse(reader, "its shape is not a tuple of sizes");
        if (rank == TILE_MAX_RANK)
            refuse(reader, context_format(reader->context, "it has more than %d axes", TILE_MAX_RANK));
        char *end;
        shape[rank++] = strtoll(at, &end, 10);
        at = skip_spaces(end);
    }
    return rank;
}

static void reverse_bytes(char *bytes, size_t length, int size) {
    for (char *element = bytes; element < bytes + length; element += size)
        for (int i = 0; i < size / 2; i++) {
            const char first = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = first;
        }
}

Tensor *npy_read(Context *context, const char *path) {
    Reader reader = {context, path, NULL};
    const Bytes elements = read_header(&reader, file_map(context, path));
    bool is_big_endian;
    const tile_dtype dtype = read_dtype(&reader, &is_big_endian);
    int64_t shape[TILE_MAX_RANK];
    const int rank = read_shape(&reader, shape);
    const int64_t bytes = tensor_packed_bytes(dtype, rank, shape);
    if (bytes < 0 || (size_t)bytes > elements.length)
        refuse(&reader, "it is cut short");

    Tensor *tensor = tensor_create(context, dtype, rank, shape);
    memcpy(tensor->view.data, elements.bytes, (size_t)bytes);
    if (is_big_endian)
        reverse_bytes(tensor->view.data, (size_t)bytes, tile_dtype_bytes(dtype));
    if (*find_value(&reader, "fortran_order") == 'T')
        for (int axis = 0; axis < rank; axis++)
            tensor->strides[axis] = axis ? tensor->strides[axis - 1] * MAX(shape[axis - 1], 1) : 1;
    return tensor;
}

OutputFile npy_file(Context *context, const char *path, const Tensor *tensor) {
    const tile_dtype dtype = tensor_dtype(tensor);
    Text head = {0};
    text_append(context, &head, magic, MAGIC_BYTES);
    text_append(context, &head, (const char[]){1, 0, 0, 0}, VERSION_BYTES + sizeof(uint16_t));
    const size_t header_at = head.length;
    text_printf(context, &head, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                tile_dtype_bytes(dtype) == 1 ? '|' : '<', type_codes[dtype]);
    for (int axis = 0; axis < tensor->view.ndim; axis++)
        text_printf(context, &head, "%lld, ", (long long)tensor->shape[axis]);
    text_printf(context, &head, ")}");
    text_printf(context, &head, "%*s\n", (int)(-(head.length + 1) % DATA_ALIGNMENT), "");
    const uint16_t length = (uint16_t)(head.length - header_at);
    memcpy(head.bytes + header_at - sizeof length, &length, sizeof length);
    return (OutputFile){path, {head.bytes, head.length}, {tensor->view.data, tensor_extent(tensor).bytes}};
}
