/* Calls a bare kernel whose signature promises multiples of 16, with arguments that keep the promise and that do not.
 */
#include "stretch.h"

#include <assert.h>
#include <stdio.h>

enum { LENGTH = 64 };

static void check_call(tile_stream *stream, int offset, int64_t count) {
    _Alignas(16) float in[LENGTH], out[LENGTH] = {0};
    for (int i = 0; i < LENGTH; i++)
        in[i] = (float)i;
    const DLTensor x = {in + offset, {kDLCPU, 0}, 1, tile_dtype_to_dlpack(TILE_FP32), &count, NULL, 0};
    DLTensor y = x;
    y.data = out + offset;
    assert(stretch(stream, &x, &y, 0.5, count, NULL, 0) == TILE_OK);
    for (int i = 0; i < LENGTH; i++)
        assert(out[i] == (i >= offset && i < offset + count ? in[i] / 2 + (count > 2) + 1 : 0));
}

int main(void) {
    tile_device *devices[2];
    tile_stream *streams[2];
    for (int i = 0; i < 2; i++) {
        assert(tile_device_open("cpu", &devices[i]) == TILE_OK && tile_stream_open(devices[i], &streams[i]) == TILE_OK);
        check_call(streams[i], 0, 32);
        check_call(streams[i], 1, 32);
        check_call(streams[i], 0, 37);
        check_call(streams[i], 3, 2);
        check_call(streams[i], 0, 0);
    }
    for (int i = 0; i < 2; i++) {
        check_call(streams[i], 0, 16);
        tile_stream_close(streams[i]);
        tile_device_close(devices[i]);
    }
    puts("done");
    return 0;
}
