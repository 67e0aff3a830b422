/* The CUDA driver's devices and streams. libcuda is opened at run time, so a machine without it only has fewer
 * devices. */
#include "runtime/cuda.h"

#include "tile/cuda.h"

#include <stdlib.h>
#include <string.h>

enum {
    OLDEST_VERSION = 12040, /* which first takes the compiler's PTX */
    OLDEST_MAJOR = 8,
    MAX_GRID_YZ = 65535,
};

tile_status tile_cuda_failure(const CudaDevice *device, CuResult result, const char *function) {
    const char *text = NULL;
    device->cu.GetErrorString(result, &text);
    return FAIL(result == CU_ERROR_OUT_OF_MEMORY ? TILE_NO_MEMORY : TILE_DEVICE_ERROR, "%s failed with error %d: %s%s",
                function, result, text ? text : "unknown",
                result == CU_ERROR_ILLEGAL_ADDRESS ? "; a kernel may have reached outside its tensors" : "");
}

static tile_status load_functions(CudaDevice *device) {
    static const LibraryFunction functions[] = {
#define X(name, suffix, ...) {"cu" #name #suffix, offsetof(CuFunctions, name)},
        CU_FUNCTIONS(X)
#undef X
    };
    TRY(tile_library_load("libcuda.so.1", functions, LENGTH_OF(functions), &device->cu));
    if (CALL(device, Init, 0) != TILE_OK)
        return TILE_NO_DEVICE;
    int version;
    TRY(CALL(device, DriverGetVersion, &version));
    if (version < OLDEST_VERSION)
        return FAIL(TILE_NO_DEVICE, "NVIDIA's driver is for CUDA %d.%d, and 12.4 or later is needed", version / 1000,
                    version % 1000 / 10);
    return TILE_OK;
}

static tile_status describe(CudaDevice *device, tile_device_info *info) {
    int count, minor, is_integrated;
    size_t memory_bytes;
    TRY(CALL(device, DeviceGetCount, &count));
    if (info->index >= count)
        return FAIL(TILE_NO_DEVICE, "CUDA has %d device%s", count, count == 1 ? "" : "s");
    TRY(CALL(device, DeviceGet, &device->handle, info->index));
    TRY(CALL(device, DeviceGetName, info->name, sizeof info->name, device->handle));
    TRY(CALL(device, DeviceTotalMem, &memory_bytes, device->handle));
    TRY(CALL(device, DeviceGetAttribute, &device->cores, CU_DEVICE_CORES, device->handle));
    TRY(CALL(device, DeviceGetAttribute, &device->shared_bytes, CU_DEVICE_SHARED_BYTES, device->handle));
    TRY(CALL(device, DeviceGetAttribute, &device->major, CU_DEVICE_MAJOR, device->handle));
    TRY(CALL(device, DeviceGetAttribute, &minor, CU_DEVICE_MINOR, device->handle));
    TRY(CALL(device, DeviceGetAttribute, &is_integrated, CU_DEVICE_IS_INTEGRATED, device->handle));

    info->is_gpu = true;
    info->is_discrete = !is_integrated;
    info->cores = device->cores;
    info->memory_bytes = memory_bytes;
    info->dlpack = (DLDevice){kDLCUDA, info->index};
    info->max_grid[0] = INT32_MAX / TILE_MAX_CLUSTER;
    info->max_grid[1] = info->max_grid[2] = MAX_GRID_YZ;
    info->flush_bytes = GPU_FLUSH_BYTES;
    if (device->major == CUDA_HOPPER && minor == 0)
        info->chips[info->chip_count++] = "sm_90a";
    if (device->major >= OLDEST_MAJOR)
        info->chips[info->chip_count++] = "sm_80";
    return TILE_OK;
}

/* Retaining the primary context keeps it alive also where it is the caller's current one. */
static tile_status find_context(CudaDevice *device) {
    CuContext *current, *primary;
    CuDevice owner = -1;
    TRY(CALL(device, CtxGetCurrent, &current));
    if (current)
        TRY(CALL(device, CtxGetDevice, &owner));
    TRY(CALL(device, DevicePrimaryCtxRetain, &primary, device->handle));
    device->context = owner == device->handle ? current : primary;
    device->is_primary = device->context == primary;
    return device->is_primary ? TILE_OK : CALL(device, DevicePrimaryCtxRelease, device->handle);
}

static tile_status set_up_device(CudaDevice *device, tile_device_info *info, bool is_wanted) {
    TRY(load_functions(device));
    TRY(describe(device, info));
    return is_wanted ? find_context(device) : TILE_OK;
}

static tile_status cuda_open(const void *options, int index, tile_device_info *info, void **opened) {
    (void)options, (void)index;
    CudaDevice *device = malloc(sizeof *device);
    if (!device)
        return OUT_OF_MEMORY();
    const char *overlap = getenv("TILE_CUDA_OVERLAP");
    *device =
        (CudaDevice){.overlaps_kernels = !overlap || strcmp(overlap, "0") != 0, .lock = PTHREAD_MUTEX_INITIALIZER};
    tile_status status = set_up_device(device, info, opened != NULL);
    if (status == TILE_OK && opened)
        *opened = device;
    else
        free(device);
    return status;
}

static void cuda_close(void *opened) {
    CudaDevice *device = opened;
    if (device->anchor)
        tile_cuda_release(device, pointer_to(device->anchor));
    if (device->is_primary)
        device->cu.DevicePrimaryCtxRelease(device->handle);
    free(device);
}

static tile_status cuda_drain(void *opened) {
    const CudaDevice *device = opened;
    RETURN_IN_CONTEXT(device, cuda_check(device, device->cu.CtxSynchronize(), "cuCtxSynchronize"));
}

static tile_status create_stream(CudaDevice *device, CuStream **handle) {
    RETURN_IN_CONTEXT(device, CALL(device, StreamCreate, handle, 0));
}

static tile_status cuda_open_stream(void *device, void **opened) {
    CudaStream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return OUT_OF_MEMORY();
    stream->device = device;
    tile_status status = create_stream(device, &stream->handle);
    if (status == TILE_OK)
        *opened = stream;
    else
        free(stream);
    return status;
}

static void cuda_close_stream(void *opened) {
    CudaStream *stream = opened;
    const CudaDevice *device = stream->device;
    const CudaVisit visit = cuda_enter(device);
    CuEvent **events = (CuEvent **)stream->events.bytes;
    for (size_t i = 0; i < stream->events.capacity / sizeof *events && events[i]; i++)
        device->cu.EventDestroy(events[i]);
    if (!stream->is_wrapped) {
        device->cu.StreamSynchronize(stream->handle);
        device->cu.StreamDestroy(stream->handle);
    }
    cuda_leave(device, visit);
    free(stream->events.bytes);
    free(stream->maps);
    free(stream);
}

tile_status tile_cuda_wrap_stream(tile_device *device, void *cuda_stream, tile_stream **stream) {
    *stream = NULL;
    TRY(tile_device_require(device, &tile_cuda_driver, "use a CUDA stream"));
    CudaStream *state = malloc(sizeof *state);
    if (!state)
        return OUT_OF_MEMORY();
    *state = (CudaStream){.device = device->state, .handle = cuda_stream, .is_wrapped = true};
    return tile_stream_adopt(device, state, stream);
}

tile_status tile_cuda_get_stream(const tile_stream *stream, void **cuda_stream) {
    *cuda_stream = NULL;
    TRY(tile_device_require(stream->device, &tile_cuda_driver, "give a CUDA stream"));
    *cuda_stream = ((const CudaStream *)stream->state)->handle;
    return TILE_OK;
}

static tile_status cuda_synchronize(void *opened) {
    const CudaStream *stream = opened;
    RETURN_IN_CONTEXT(stream->device, CALL(stream->device, StreamSynchronize, stream->handle));
}

static tile_status copy(const CudaStream *stream, tile_direction direction, void *to, const void *from, size_t bytes) {
    TRY(CALL(stream->device, MemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, stream->handle));
    return direction == TILE_WITHIN_DEVICE ? TILE_OK : CALL(stream->device, StreamSynchronize, stream->handle);
}

static tile_status cuda_copy(void *opened, tile_direction direction, void *to, const void *from, size_t bytes) {
    const CudaStream *stream = opened;
    RETURN_IN_CONTEXT(stream->device, copy(stream, direction, to, from, bytes));
}

static tile_status cuda_fill(void *opened, void *to, uint8_t byte, size_t bytes) {
    const CudaStream *stream = opened;
    RETURN_IN_CONTEXT(stream->device, CALL(stream->device, MemsetD8Async, (uintptr_t)to, byte, bytes, stream->handle));
}

static tile_status mark(CudaStream *stream, int index) {
    TRY(buffer_reserve(&stream->events, (size_t)(index + 1) * sizeof(CuEvent *)));
    CuEvent **event = (CuEvent **)stream->events.bytes + index;
    if (!*event)
        TRY(CALL(stream->device, EventCreate, event, 0));
    return CALL(stream->device, EventRecord, *event, stream->handle);
}

static tile_status cuda_mark(void *opened, int index) {
    CudaStream *stream = opened;
    RETURN_IN_CONTEXT(stream->device, mark(stream, index));
}

/* A float has too few digits for the time since the first mark, so each step is read alone. */
static tile_status read_marks(const CudaStream *stream, double *seconds, int count) {
    CuEvent **events = (CuEvent **)stream->events.bytes;
    seconds[0] = 0;
    for (int i = 1; i < count; i++) {
        float milliseconds;
        TRY(CALL(stream->device, EventElapsedTime, &milliseconds, events[i - 1], events[i]));
        seconds[i] = seconds[i - 1] + (milliseconds * 1e-3);
    }
    return TILE_OK;
}

static tile_status cuda_read_marks(void *opened, double *seconds, int count) {
    const CudaStream *stream = opened;
    RETURN_IN_CONTEXT(stream->device, read_marks(stream, seconds, count));
}

const tile_driver tile_cuda_driver = {
    .name = "cuda",
    .open = cuda_open,
    .close = cuda_close,
    .load = tile_cuda_load,
    .unload = tile_cuda_unload,
    .launch = tile_cuda_launch,
    .open_stream = cuda_open_stream,
    .close_stream = cuda_close_stream,
    .synchronize = cuda_synchronize,
    .drain = cuda_drain,
    .allocate = tile_cuda_allocate,
    .release = tile_cuda_release,
    .copy = cuda_copy,
    .fill = cuda_fill,
    .mark = cuda_mark,
    .read_marks = cuda_read_marks,
};
