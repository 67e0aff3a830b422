/* A device as the tools use one: opened by name, with one stream, the destination to compile for, and a pool of
 * memory. Any thread may use it. */
#ifndef TILEC_COMPILER_DEVICE_H
#define TILEC_COMPILER_DEVICE_H

#include "compiler/destination.h"
#include "tile/tile.h"

typedef struct {
    tile_device *handle;
    tile_stream *stream;
    const tile_device_info *info;
    const char *name; /* as in "vulkan:0" */
    Destination destination;
    bool uses_host_memory;
    struct Pool *pool;
    struct InterpRecorder *recorder; /* of the interpreter */
} Device;

/* `name` is "auto", a destination of the interpreter's, or DRIVER[:INDEX][:CHIP], where a chip other than the device's
 * best may be named. The device is closed with the context. */
Device *device_open(Context *context, const char *name);

/* From now on, drops what its compiled kernels print, as before many timed calls. Nothing may be running. */
void device_silence(const Device *device);

/* For "interp" and each of libtile's devices, calls `visit` with the name that opens it. */
void device_list(Context *context, void (*visit)(Context *, const char *name, const tile_device_info *, void *),
                 void *data);

/* The stream around another library's CUDA stream. It lasts as long as the device. */
tile_stream *device_stream(Context *context, const Device *device, void *cuda_stream);

/* Freeing a GPU's memory waits for the GPU. So released blocks are kept for the next request of their size, which is
 * safe because the one stream orders all their uses. Zero bytes give NULL. */
void *device_allocate(Context *context, const Device *device, size_t bytes);
void device_release(const Device *device, void *address, size_t bytes);
/* Memory that is released with the context. */
void *device_borrow(Context *context, const Device *device, size_t bytes);

#endif
