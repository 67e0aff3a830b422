/* The geometry of DLPack tensors. */
#ifndef TILE_TENSOR_H
#define TILE_TENSOR_H

#include "runtime/support.h"

/* The bytes that a view touches, relative to its first element: low <= 0 < high, or both zero if it is empty. */
typedef struct {
    int64_t low, high;
} ViewBounds;

/* False if a size is negative, or the view is larger than any memory. NULL strides mean packed rows. */
bool tile_view_bounds(int rank, const int64_t *shape, const int64_t *strides, int element_bytes, ViewBounds *bounds);

/* Checks all that can be checked of a tensor for this device. The message goes on from the tensor's name. */
tile_status tile_tensor_check(const DLTensor *tensor, const tile_device_info *device, tile_dtype *dtype,
                              tile_span *span);

/* In elements. The tensor has been checked. */
int64_t tile_tensor_stride(const DLTensor *tensor, int axis);

static inline uint64_t tensor_address(const DLTensor *tensor) {
    return (uintptr_t)tensor->data + tensor->byte_offset;
}

static inline bool spans_overlap(tile_span a, tile_span b) {
    return larger(a.begin, b.begin) < smaller(a.end, b.end);
}

#endif
