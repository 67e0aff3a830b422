/* Calls a product that would like a workspace, with one and without. */
#include "product.h"

#include <assert.h>
#include <stdio.h>

enum { N = 16, K = 256 };

static DLTensor matrix(float *data, int64_t *shape) {
    return (DLTensor){data, {kDLCPU, 0}, 2, tile_dtype_to_dlpack(TILE_FP32), shape, NULL, 0};
}

int main(void) {
    tile_device *device;
    tile_stream *stream;
    assert(tile_device_open("cpu", &device) == TILE_OK && tile_stream_open(device, &stream) == TILE_OK);
    static _Alignas(TILE_WORKSPACE_ALIGNMENT) float ones[N * K], workspace[64 * N * K], sums[N * N];
    for (int i = 0; i < N * K; i++)
        ones[i] = 1;
    const DLTensor a = matrix(ones, (int64_t[]){N, K}), b = matrix(ones, (int64_t[]){K, N});
    const DLTensor c = matrix(sums, (int64_t[]){N, N});
    tile_results results;
    assert(product_multiply_describe(stream, &a, &b, &results) == TILE_OK && results.workspace_bytes > 0);

    for (size_t bytes = 0; bytes <= sizeof workspace; bytes += sizeof workspace) {
        assert(product_multiply(stream, &a, &b, &c, workspace, bytes) == TILE_OK);
        assert((workspace[0] != 0) == (bytes > 0));
        for (int i = 0; i < N * N; sums[i++] = 0)
            assert(sums[i] == K);
    }
    tile_stream_close(stream);
    tile_device_close(device);
    puts("done");
    return 0;
}
