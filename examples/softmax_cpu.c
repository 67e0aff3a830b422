/* The smallest caller. On the CPU any memory will do for a tensor, and a call is done when it returns. For a GPU, with
 * any driver, see softmax.c.
 *
 *     tilec kernels/softmax.tile --target cpu -o softmax.o
 *     cc -I. examples/softmax_cpu.c softmax.o -ltile -o softmax && ./softmax
 */
#include "softmax.h"

#include <stdio.h>

int main(void) {
    _Alignas(TILE_RESULT_ALIGNMENT) float values[] = {1, 2, 3}, chances[3];
    const DLTensor x = {
        .data = values, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = (int64_t[]){1, 3}};
    DLTensor y = x;
    y.data = chances;

    tile_device *device;
    tile_stream *stream;
    if (tile_device_open("cpu", &device) || tile_stream_open(device, &stream) ||
        softmax_softmax(stream, &x, &y, NULL, 0)) {
        fprintf(stderr, "%s\n", tile_error());
        return 1;
    }
    printf("%.4f %.4f %.4f\n", chances[0], chances[1], chances[2]);
    tile_stream_close(stream);
    tile_device_close(device);
    return 0;
}
