/* The file is the header's length in 8 bytes, a JSON header that gives each array's type, shape and range of the bytes
 * that follow, and those bytes. */
#include "weights.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

size_t tensor_describe(Tensor *tensor, tile_device *device, tile_dtype dtype, int rank, const int64_t *shape) {
    tensor->view = (DLTensor){.device = tile_device_get_info(device)->dlpack,
                              .ndim = rank,
                              .dtype = tile_dtype_to_dlpack(dtype),
                              .shape = tensor->shape};
    size_t bytes = (size_t)tile_dtype_bytes(dtype);
    for (int axis = 0; axis < rank; axis++) {
        tensor->shape[axis] = shape[axis];
        if (shape[axis] < 1 || __builtin_mul_overflow(bytes, shape[axis], &bytes))
            fail("an array cannot have the size %lld", (long long)shape[axis]);
    }
    return bytes;
}

static void map_file(Weights *weights, const char *path) {
    struct stat status;
    const int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        fail("cannot open %s: %s", path, strerror(errno));
    weights->file_bytes = (size_t)status.st_size;
    if (weights->file_bytes < sizeof(uint64_t))
        fail("%s is cut short, or is not a safetensors file", path);
    weights->file = mmap(NULL, weights->file_bytes, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor, 0);
    if (weights->file == MAP_FAILED)
        fail("cannot read %s: %s", path, strerror(errno));
    close(descriptor);
}

Weights weights_open(tile_stream *stream, const char *folder) {
    Weights weights = {.device = tile_stream_device(stream)};
    char *path = format_text("%s/model.safetensors", folder);
    map_file(&weights, path);
    uint64_t header_bytes;
    memcpy(&header_bytes, weights.file, sizeof header_bytes);
    if (header_bytes > weights.file_bytes - sizeof header_bytes)
        fail("%s is cut short, or is not a safetensors file", path);
    json_error_t error;
    weights.header = json_loadb(weights.file + sizeof header_bytes, header_bytes, 0, &error);
    if (!weights.header)
        fail("in the header of %s: %s", path, error.text);
    free(path);

    weights.data = weights.file + sizeof header_bytes + header_bytes;
    weights.data_bytes = weights.file_bytes - sizeof header_bytes - header_bytes;
    weights.is_copy = tile_device_get_info(weights.device)->dlpack.device_type != kDLCPU || header_bytes % 2;
    if (weights.is_copy) {
        void *copy;
        check(tile_allocate(weights.device, weights.data_bytes, &copy));
        check(tile_upload(stream, copy, weights.data, weights.data_bytes));
        weights.data = copy;
    }
    return weights;
}

void weights_find(const Weights *weights, const char *name, Tensor *tensor) {
    const char *type;
    json_t *sizes;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(weights->header, &error, 0, "{s:{s:s, s:o, s:[II!]}}", name, "dtype", &type, "shape", &sizes,
                       "data_offsets", &begin, &end) != 0)
        fail("cannot read %s in model.safetensors: %s", name, error.text);
    const size_t rank = json_array_size(sizes);
    if (strcmp(type, "BF16") != 0 || rank < 1 || rank > 2)
        fail("%s in model.safetensors must be a vector or a matrix of BF16", name);
    const int64_t shape[] = {json_integer_value(json_array_get(sizes, 0)),
                             json_integer_value(json_array_get(sizes, 1))};
    const size_t bytes = tensor_describe(tensor, weights->device, TILE_BF16, (int)rank, shape);
    if (begin < 0 || end < begin || (size_t)end > weights->data_bytes || (size_t)(end - begin) != bytes)
        fail("the offsets of %s in model.safetensors do not fit its shape and the file", name);
    tensor->view.data = weights->data + begin;
}

void weights_close(Weights *weights) {
    if (weights->is_copy)
        tile_free(weights->device, weights->data);
    munmap(weights->file, weights->file_bytes);
    json_decref(weights->header);
}
