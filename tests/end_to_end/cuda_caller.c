/* Uses tile/cuda.h with the bundle of bench/copies.tile. It ends with the line of the first thing that is wrong. */
#include <tile/cuda.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, tile_error()), exit(1)))
#define SUCCEED(call) EXPECT((call) == TILE_OK)

static void other_devices_refuse(void) {
    tile_device *cpu;
    tile_stream *stream;
    void *address;
    SUCCEED(tile_device_open("cpu", &cpu));
    EXPECT(tile_cuda_wrap_stream(cpu, NULL, &stream) == TILE_UNSUPPORTED && !stream);
    EXPECT(!strcmp(tile_error(), "only a cuda device can use a CUDA stream, and this is cpu:0"));
    EXPECT(tile_cuda_allocate_compressible(cpu, 1, &address) == TILE_UNSUPPORTED && !address);
    SUCCEED(tile_stream_open(cpu, &stream));
    EXPECT(tile_cuda_keep_in_cache(stream, NULL, 0) == TILE_UNSUPPORTED);
    EXPECT(tile_cuda_get_stream(stream, &address) == TILE_UNSUPPORTED);
    tile_stream_close(stream);
    tile_device_close(cpu);
}

int main(void) {
    other_devices_refuse();
    tile_device *device;
    tile_stream *own, *wrapped;
    tile_bundle *bundle;
    const tile_entry *entry;
    void *native;
    SUCCEED(tile_device_open("cuda", &device));
    SUCCEED(tile_stream_open(device, &own));
    SUCCEED(tile_cuda_get_stream(own, &native));
    SUCCEED(tile_cuda_wrap_stream(device, native, &wrapped));
    SUCCEED(tile_bundle_open_file(device, "copies.tilebin", &bundle));
    SUCCEED(tile_bundle_find(bundle, "copy_into", &entry));

    float values[] = {1, 2, 3}, copied[3];
    int64_t length = 3;
    DLTensor x = {NULL, tile_device_get_info(device)->dlpack, 1, tile_dtype_to_dlpack(TILE_FP32), &length, NULL, 0},
             y = x;
    SUCCEED(tile_cuda_allocate_compressible(device, sizeof values, &x.data));
    SUCCEED(tile_allocate(device, sizeof values, &y.data));
    SUCCEED(tile_upload(own, x.data, values, sizeof values));
    const tile_value arguments[] = {{TILE_TENSOR, {.tensor = &x}}, {TILE_TENSOR, {.tensor = &y}}};
    for (int keeps = 1; keeps >= 0; keeps--) {
        SUCCEED(tile_cuda_keep_in_cache(wrapped, x.data, keeps ? sizeof values : 0));
        SUCCEED(tile_call(wrapped, entry, arguments, 2, NULL, NULL));
    }
    tile_stream_close(wrapped);
    SUCCEED(tile_download(own, copied, x.data, sizeof copied));
    EXPECT(!memcmp(copied, values, sizeof values));

    tile_free(device, x.data);
    tile_free(device, y.data);
    tile_bundle_close(bundle);
    tile_stream_close(own);
    tile_device_close(device);
    return 0;
}
