/* The arrays of a model.safetensors file, on a device. The CPU reads them straight from the mapped file. */
#ifndef GENERATE_WEIGHTS_H
#define GENERATE_WEIGHTS_H

#include "support.h"

/* A packed tensor that holds its own shape, so it must not be moved. */
typedef struct {
    DLTensor view;
    int64_t shape[4];
} Tensor;

typedef struct {
    tile_device *device;
    json_t *header;
    char *file, *data; /* data is on the device */
    size_t file_bytes, data_bytes;
    bool is_copy;
} Weights;

/* Sets everything but the address, and returns the size in bytes. */
size_t tensor_describe(Tensor *tensor, tile_device *device, tile_dtype dtype, int rank, const int64_t *shape);

Weights weights_open(tile_stream *stream, const char *folder);
/* Finds a bf16 vector or matrix. */
void weights_find(const Weights *weights, const char *name, Tensor *tensor);
void weights_close(Weights *weights);

#endif
