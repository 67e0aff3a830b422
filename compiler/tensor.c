#include "compiler/tensor.h"

#include "compiler/scope.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>

enum { HOST_ALIGNMENT = 64, HUGE_PAGE_BYTES = 2 << 20 };

static const DLDevice host = {kDLCPU, 0};

void tensor_set(Tensor *tensor, const DLTensor *from) {
    assert(from->ndim >= 0 && from->ndim <= TILE_MAX_RANK);
    uint64_t packed = 1;
    for (int axis = from->ndim - 1; axis >= 0; axis--) {
        tensor->shape[axis] = from->shape[axis];
        tensor->strides[axis] = from->strides ? from->strides[axis] : (int64_t)packed;
        packed *= (uint64_t)MAX(from->shape[axis], 1);
    }
    void *data = (void *)((uintptr_t)from->data + from->byte_offset);
    tensor->view = (DLTensor){data, from->device, from->ndim, from->dtype, tensor->shape, tensor->strides, 0};
}

char *tensor_allocate(Context *context, size_t bytes) {
    const size_t alignment = bytes >= 2 * (size_t)HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : HOST_ALIGNMENT;
    char *memory = context_allocate(context, bytes + alignment, 1);
    memory += -(uintptr_t)memory % alignment;
    /* Touching small pages for the first time takes longer than filling them. */
    if (alignment == HUGE_PAGE_BYTES)
        (void)madvise(memory, bytes - bytes % HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    return memory;
}

int64_t tensor_packed_bytes(tile_dtype dtype, int rank, const int64_t *shape) {
    int64_t bytes = tile_dtype_bytes(dtype);
    bool is_empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0 || __builtin_mul_overflow(bytes, MAX(shape[axis], 1), &bytes))
            return -1;
        is_empty |= shape[axis] == 0;
    }
    return is_empty ? 0 : bytes;
}

Tensor *tensor_create(Context *context, tile_dtype dtype, int rank, const int64_t *shape) {
    Tensor *tensor = NEW(context, Tensor);
    tensor_set(tensor, &(DLTensor){NULL, host, rank, tile_dtype_to_dlpack(dtype), (int64_t *)shape, NULL, 0});
    const int64_t bytes = tensor_packed_bytes(dtype, rank, shape);
    if (bytes < 0)
        context_fail(context, NOWHERE, "an array of %s is too large", tensor_describe(context, tensor));
    tensor->view.data = tensor_allocate(context, (size_t)bytes);
    return tensor;
}

tile_dtype tensor_dtype(const Tensor *tensor) {
    return tile_dtype_from_dlpack(tensor->view.dtype);
}

tile_dtype tensor_dtype_named(const char *name) {
    /* PyTorch's names, and Triton's where those differ. */
    static const char *const long_names[TILE_DTYPE_COUNT][2] = {
        [TILE_I1] = {"bool", "int1"},
        [TILE_I8] = {"int8"},
        [TILE_I16] = {"int16"},
        [TILE_I32] = {"int32"},
        [TILE_I64] = {"int64"},
        [TILE_U8] = {"uint8"},
        [TILE_U16] = {"uint16"},
        [TILE_U32] = {"uint32"},
        [TILE_U64] = {"uint64"},
        [TILE_FP8E4NV] = {"float8_e4m3fn", "float8e4nv"},
        [TILE_FP8E5] = {"float8_e5m2", "float8e5"},
        [TILE_FP16] = {"float16"},
        [TILE_BF16] = {"bfloat16"},
        [TILE_FP32] = {"float32"},
        [TILE_FP64] = {"float64"},
    };
    static const char *const modules[] = {"torch.", "tl.", "np."};
    for (int i = 0; i < COUNT_OF(modules); i++)
        if (strncmp(name, modules[i], strlen(modules[i])) == 0)
            name += strlen(modules[i]);
    for (tile_dtype dtype = 0; dtype < TILE_DTYPE_COUNT; dtype++) {
        const char *const *names = long_names[dtype];
        if (!strcmp(name, tile_dtype_name(dtype)) || !strcmp(name, names[0]) || (names[1] && !strcmp(name, names[1])))
            return dtype;
    }
    return TILE_DTYPE_COUNT;
}

Element tensor_element(tile_dtype dtype) {
    _Static_assert((int)ELEMENT_F8E4 == TILE_FP8E4NV && (int)ELEMENT_F64 == TILE_FP64, "the two lists agree");
    return (Element)dtype;
}

tile_dtype tensor_numpy_dtype(tile_dtype dtype) {
    return dtype == TILE_BF16 || dtype == TILE_FP8E4NV || dtype == TILE_FP8E5 ? TILE_FP32 : dtype;
}

int64_t tensor_count(const Tensor *tensor) {
    uint64_t count = 1;
    for (int axis = 0; axis < tensor->view.ndim; axis++)
        count *= (uint64_t)tensor->shape[axis];
    return (int64_t)count;
}

bool tensor_is_packed(const Tensor *tensor) {
    if (!tensor_count(tensor))
        return true;
    assert(tensor->view.ndim >= 0 && tensor->view.ndim <= TILE_MAX_RANK);
    int64_t stride = 1;
    for (int axis = tensor->view.ndim - 1; axis >= 0; stride *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride)
            return false;
    return true;
}

const char *tensor_describe(Context *context, const Tensor *tensor) {
    Text text = {0};
    text_printf(context, &text, "%s[", tile_dtype_name(tensor_dtype(tensor)));
    for (int axis = 0; axis < tensor->view.ndim; axis++)
        text_printf(context, &text, "%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
    text_printf(context, &text, "]");
    return text.bytes;
}

Extent tensor_extent(const Tensor *tensor) {
    if (!tensor_count(tensor))
        return (Extent){tensor->view.data, 0};
    int64_t lowest = 0, highest = 0;
    for (int axis = 0; axis < tensor->view.ndim; axis++) {
        const int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis];
        lowest += MIN(reach, 0);
        highest += MAX(reach, 0);
    }
    const int size = tile_dtype_bytes(tensor_dtype(tensor));
    return (Extent){(char *)tensor->view.data + lowest * size, (size_t)(highest - lowest + 1) * size};
}

/* Converts the part of `from` at `source` that the axes from `axis` on span, and returns the end of what it wrote. */
static char *convert_axes(char *to, Element element, const Tensor *from, Element source_element, const char *source,
                          int axis) {
    const int size = element_bytes(source_element);
    if (axis < from->view.ndim) {
        for (int64_t i = 0; i < from->shape[axis]; i++)
            to = convert_axes(to, element, from, source_element, source + i * from->strides[axis] * size, axis + 1);
    } else if (element == source_element) {
        to = mempcpy(to, source, (size_t)size);
    } else {
        const Scalar value = scalar_read(source_element, source);
        scalar_write(element, to, scalar_apply(OP_CAST, element, source_element, 0, &value));
        to += element_bytes(element);
    }
    return to;
}

/* Both lie on the host and have one shape, and `to` is packed. */
static void convert(const Tensor *to, const Tensor *from) {
    if (!tensor_count(from))
        return;
    if (tensor_dtype(to) == tensor_dtype(from) && tensor_is_packed(from))
        memcpy(to->view.data, from->view.data, tensor_extent(from).bytes);
    else
        convert_axes(to->view.data, tensor_element(tensor_dtype(to)), from, tensor_element(tensor_dtype(from)),
                     from->view.data, 0);
}

const Tensor *tensor_fetch(Context *context, const Device *device, const Tensor *tensor, tile_dtype dtype) {
    if (tensor->view.device.device_type != kDLCPU) {
        const Extent extent = tensor_extent(tensor);
        char *memory = tensor_allocate(context, extent.bytes);
        scope_check(context, tile_download(device->stream, memory, extent.begin, extent.bytes));
        Tensor *copy = NEW(context, Tensor);
        tensor_set(copy, &tensor->view);
        copy->view.data = memory + ((char *)tensor->view.data - extent.begin);
        copy->view.device = host;
        tensor = copy;
    }
    if (tensor_dtype(tensor) == dtype && tensor_is_packed(tensor))
        return tensor;
    const Tensor *packed = tensor_create(context, dtype, tensor->view.ndim, tensor->shape);
    convert(packed, tensor);
    return packed;
}
