/* Tensors in the tools' hands: their extent in memory, and their elements on the host. */
#ifndef TILEC_COMPILER_TENSOR_H
#define TILEC_COMPILER_TENSOR_H

#include "compiler/device.h"
#include "ir/scalar.h"

/* A DLTensor with room for its own sizes. Its byte_offset is zero and it has strides. It points into itself, so it is
 * not copied by assignment. */
typedef struct {
    DLTensor view;
    int64_t shape[TILE_MAX_RANK], strides[TILE_MAX_RANK];
} Tensor;

/* From a DLTensor of at most TILE_MAX_RANK axes, whose strides may be NULL. */
void tensor_set(Tensor *tensor, const DLTensor *from);
/* The size of a packed tensor, or -1 if none can have this shape. */
int64_t tensor_packed_bytes(tile_dtype dtype, int rank, const int64_t *shape);
/* Zeros in the host's memory, aligned for any tensor, that live as long as the context. */
char *tensor_allocate(Context *context, size_t bytes);
/* A packed tensor of zeros in host memory that lives as long as the context. Fails if it is too large. */
Tensor *tensor_create(Context *context, tile_dtype dtype, int rank, const int64_t *shape);

tile_dtype tensor_dtype(const Tensor *tensor);
/* Takes "fp16", or "float16" after an optional "torch.", "tl." or "np.". TILE_DTYPE_COUNT if there is no such type. */
tile_dtype tensor_dtype_named(const char *name);
Element tensor_element(tile_dtype dtype);
/* The type itself if numpy has it, and otherwise fp32, which holds all its values. */
tile_dtype tensor_numpy_dtype(tile_dtype dtype);

int64_t tensor_count(const Tensor *tensor);
/* Whether the elements lie in row-major order with no gaps. */
bool tensor_is_packed(const Tensor *tensor);
/* As in "fp16[4, 8]". */
const char *tensor_describe(Context *context, const Tensor *tensor);

/* The memory from the lowest of the elements to the end of the highest. */
typedef struct {
    char *begin;
    size_t bytes;
} Extent;

Extent tensor_extent(const Tensor *tensor);

/* A packed host tensor of this type with the same values, which is `tensor` if that is one. Waits for the
 * device, which may be NULL if the tensor is on the host. */
const Tensor *tensor_fetch(Context *context, const Device *device, const Tensor *tensor, tile_dtype dtype);

#endif
