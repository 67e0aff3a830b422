/* What only devices of the "cuda" driver have. It needs none of CUDA's headers, and fails with TILE_UNSUPPORTED on any
 * other device.
 *
 * A device works in the context that is current when it is opened, if that is one of the same GPU, and otherwise in the
 * GPU's primary context, which is also the CUDA runtime's. Any address of that context will do as device memory.
 *
 * Calls may be captured in a CUDA graph. The graph is valid while their bundle is open, and also their stream unless
 * they were given a workspace. */
#ifndef TILE_CUDA_H
#define TILE_CUDA_H

#include "tile/tile.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Opens a stream that puts its work on the caller's CUstream or cudaStream_t, where NULL is the default stream. Closing
 * it leaves that one open, and waits only if it has memory to free. */
TILE_API tile_status tile_cuda_wrap_stream(tile_device *device, void *cuda_stream, tile_stream **stream);
/* The CUstream beneath a stream. One that libtile has made takes turns with the default stream. */
TILE_API tile_status tile_cuda_get_stream(const tile_stream *stream, void **cuda_stream);

/* Asks that what the stream's later calls read or write of this range stay in the L2 cache, as far as the device lets
 * a part of the cache be set aside. That part is lost to all other work until a call with zero bytes gives it back. */
TILE_API tile_status tile_cuda_keep_in_cache(tile_stream *stream, const void *address, size_t bytes);

/* Like tile_allocate, but the device compresses this memory on its way to the cache, where the contents allow. It takes
 * whole pages of 2 MiB. Fails with TILE_UNSUPPORTED if the device grants no compression. */
TILE_API tile_status tile_cuda_allocate_compressible(tile_device *device, size_t bytes, void **address);

#ifdef __cplusplus
}
#endif

#endif
