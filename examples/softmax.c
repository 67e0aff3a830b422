/* Calls a compiled launcher from C. It needs libtile alone: no compiler, LLVM or Python.
 *
 *     tilec -O3 bench/workloads/softmax.tile -o softmax.o
 *     cc -I. examples/softmax.c softmax.o -ltile -o softmax && ./softmax [DEVICE]
 */
#include "softmax.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 2, COLS = 3 };

static void check(tile_status status) {
    if (status != TILE_OK) {
        fprintf(stderr, "%s\n", tile_error());
        exit(1);
    }
}

int main(int count, char **words) {
    tile_device *device;
    tile_stream *stream;
    check(tile_device_open(count > 1 ? words[1] : "auto", &device));
    check(tile_stream_open(device, &stream));

    float values[ROWS][COLS] = {{1, 2, 3}, {0, 0, 0}};
    int64_t shape[] = {ROWS, COLS};
    DLTensor x = {.device = tile_device_get_info(device)->dlpack,
                  .ndim = 2,
                  .dtype = tile_dtype_to_dlpack(TILE_FP32),
                  .shape = shape};
    check(tile_allocate(device, sizeof values, &x.data));
    check(tile_upload(stream, x.data, values, sizeof values));

    /* The caller owns the result's memory, and may ask what it must be. */
    tile_results results;
    check(softmax_softmax_describe(stream, &x, &results));
    DLTensor y = x;
    y.shape = results.items[0].shape;
    check(tile_allocate(device, results.items[0].storage_bytes, &y.data));

    check(softmax_softmax(stream, &x, &y, NULL, 0));
    check(tile_download(stream, values, y.data, sizeof values));
    for (int row = 0; row < ROWS; row++)
        printf("%.4f %.4f %.4f\n", values[row][0], values[row][1], values[row][2]);

    tile_free(device, x.data);
    tile_free(device, y.data);
    tile_stream_close(stream);
    tile_device_close(device);
    return 0;
}
