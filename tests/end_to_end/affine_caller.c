/* Calls samples.tile's `affine` through its generated header, as C and as C++. */
#include "my kernels.h"

#include <assert.h>
#include <stdio.h>

int main(void) {
    tile_device *device;
    tile_stream *stream;
    assert(tile_device_open("cpu", &device) == TILE_OK);
    assert(tile_stream_open(device, &stream) == TILE_OK);

    static float values[2][4] __attribute__((aligned(16))) = {{1, 2, 3}};
    int64_t shape[] = {3}, other_shape[] = {2};
    const DLTensor x = {values[0], {kDLCPU, 0}, 1, tile_dtype_to_dlpack(TILE_FP32), shape, NULL, 0};
    DLTensor y = x;
    y.data = values[1];

    int64_t count = 0;
    double factor = 0;
    bool is_long = false;
    assert(my_kernels_affine(stream, &x, NULL, 2.5, "minus", &y, &count, &factor, &is_long, NULL, 0) == TILE_OK);
    assert(values[1][2] == -7.5 && count == 3 && factor == -2.5 && is_long);
    assert(my_kernels_affine(stream, &x, &x, 2, "plus", &y, NULL, NULL, NULL, NULL, 0) == TILE_OK);
    assert(values[1][2] == 9);

    assert(my_kernels_affine(stream, &x, NULL, 1, "times", &y, NULL, NULL, NULL, NULL, 0) == TILE_INVALID);
    assert(my_kernels_affine(stream, NULL, NULL, 1, "plus", &y, NULL, NULL, NULL, NULL, 0) == TILE_INVALID);
    assert(my_kernels_affine(stream, &x, NULL, 1, "plus", NULL, NULL, NULL, NULL, NULL, 0) == TILE_INVALID);
    y.shape = other_shape;
    assert(my_kernels_affine(stream, &x, NULL, 1, "plus", &y, NULL, NULL, NULL, NULL, 0) == TILE_INVALID);
    assert(values[1][2] == 9);

    tile_stream_close(stream);
    tile_device_close(device);
    puts("done");
    return 0;
}
