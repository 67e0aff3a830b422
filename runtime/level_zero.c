/* The Level Zero driver. Memory is unified shared memory on the device, and a stream is an immediate command list.
 * Such a list may overlap its commands, so a barrier follows each; waiting is one more barrier, with an event. */
#include "runtime/level_zero.h"
#include "runtime/device.h"
#include "runtime/kernel_abi.h"

#include "runtime/disk_cache.h"
#include "tile/level_zero.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    LevelZeroDevice *device;
    ZeCommandList *list;
    bool is_wrapped; /* the list is the caller's */
    ZeEventPool *pool;
    ZeEvent *idle;
    bool is_busy;
    bool is_signalling; /* `idle` has been asked for and not reset, as after a wait that failed */
    uint64_t *marks;    /* in host memory that the device can write */
} Stream;

typedef struct {
    ZeModule *module;
    ZeKernel *handle;
    pthread_mutex_t lock; /* the arguments are part of the handle */
} LoadedKernel;

static tile_status level_zero_allocate(void *opened, size_t bytes, void **address) {
    LevelZeroDevice *device = opened;
    if (bytes > device->properties.max_allocation_bytes)
        return FAIL(TILE_NO_MEMORY, "the device's largest allocation is %" PRIu64 " bytes",
                    device->properties.max_allocation_bytes);
    ZeDeviceAllocationDescription description = {.type = ZE_TYPE_DEVICE_ALLOCATION};
    return ZE_CALL(device, MemAllocDevice, device->context, &description, bytes, MEMORY_ALIGNMENT, device->handle,
                   address);
}

static void level_zero_release(void *opened, void *address) {
    LevelZeroDevice *device = opened;
    device->ze.MemFree(device->context, address);
}

static tile_status create_module(LevelZeroDevice *device, uint32_t format, const void *image, size_t bytes,
                                 ZeModule **module) {
    /* Without the flag, Intel's compiler may address each buffer in 32 bits. */
    ZeModuleDescription description = {.type = ZE_TYPE_MODULE,
                                       .format = format,
                                       .bytes = bytes,
                                       .code = image,
                                       .build_flags = "-ze-opt-greater-than-4GB-buffer-required"};
    ZeBuildLog *log = NULL;
    ZeModule *created = NULL;
    tile_status status = ZE_CALL(device, ModuleCreate, device->context, device->handle, &description, &created, &log);
    *module = status == TILE_OK ? created : NULL;
    if (!log)
        return status;
    size_t length = 0;
    if (status != TILE_OK && device->ze.ModuleBuildLogGetString(log, &length, NULL) == ZE_SUCCESS && length > 1) {
        char *text = calloc(length + 1, 1);
        if (text && device->ze.ModuleBuildLogGetString(log, &length, text) == ZE_SUCCESS)
            tile_fail(status, "the driver's compiler refused it: %s", text);
        free(text);
    }
    device->ze.ModuleBuildLogDestroy(log);
    return status;
}

static void save_module(const LevelZeroDevice *device, CacheKey key, ZeModule *module) {
    size_t bytes = 0;
    if (device->ze.ModuleGetNativeBinary(module, &bytes, NULL) != ZE_SUCCESS || bytes == 0)
        return;
    uint8_t *code = malloc(bytes);
    if (code && device->ze.ModuleGetNativeBinary(module, &bytes, code) == ZE_SUCCESS)
        tile_disk_cache_store(tile_native_cache_folder(), key, code, bytes);
    free(code);
}

static tile_status find_module(LevelZeroDevice *device, const void *image, size_t bytes, ZeModule **module) {
    const CacheKey key = {device->compiler_uuid, image, bytes};
    size_t native_bytes;
    void *native = tile_disk_cache_find(tile_native_cache_folder(), key, &native_bytes);
    const bool is_found = native && create_module(device, ZE_MODULE_NATIVE, native, native_bytes, module) == TILE_OK;
    free(native);
    if (is_found)
        return TILE_OK;
    TRY(create_module(device, ZE_MODULE_SPIRV, image, bytes, module));
    if (tile_native_cache_folder())
        save_module(device, key, *module);
    return TILE_OK;
}

static tile_status create_kernel(LevelZeroDevice *device, const tile_kernel *kernel, const char *image,
                                 LoadedKernel *loaded) {
    ZeKernel *handle;
    TRY(ZE_CALL(device, KernelCreate, loaded->module,
                &(ZeKernelDescription){.type = ZE_TYPE_KERNEL, .name = image + kernel->entry}, &handle));
    loaded->handle = handle;
    TRY(ZE_CALL(device, KernelSetGroupSize, handle, kernel->threads, 1, 1));
    /* A kernel may load an address, and follow it to memory that no argument names. */
    return ZE_CALL(device, KernelSetIndirectAccess, handle, ZE_INDIRECT_HOST | ZE_INDIRECT_DEVICE | ZE_INDIRECT_SHARED);
}

static void level_zero_unload(void *opened, void *loaded) {
    LevelZeroDevice *device = opened;
    LoadedKernel *kernel = loaded;
    if (kernel->handle)
        device->ze.KernelDestroy(kernel->handle);
    if (kernel->module)
        device->ze.ModuleDestroy(kernel->module);
    free(kernel);
}

static tile_status level_zero_load(void *opened, const tile_kernel *kernel, const void *image, size_t bytes,
                                   void **loaded) {
    LevelZeroDevice *device = opened;
    TRY(tile_spirv_check(image, bytes, device->missing, device->missing_count));
    TRY(tile_block_check(kernel, device->compute.max_threads, device->compute.max_shared_bytes));
    if (!tile_level_zero_has_subgroups(device, kernel->subgroup_size))
        return FAIL(TILE_UNSUPPORTED, "it needs subgroups of %u, which the device lacks", kernel->subgroup_size);
    LoadedKernel *made = malloc(sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    *made = (LoadedKernel){.lock = PTHREAD_MUTEX_INITIALIZER};
    tile_status status = find_module(device, image, bytes, &made->module);
    if (status == TILE_OK)
        status = create_kernel(device, kernel, image, made);
    if (status == TILE_OK)
        *loaded = made;
    else
        level_zero_unload(device, made);
    return status;
}

static void level_zero_close_stream(void *opened) {
    Stream *stream = opened;
    const LevelZeroDevice *device = stream->device;
    if (stream->list && !stream->is_wrapped)
        device->ze.CommandListDestroy(stream->list);
    if (stream->idle)
        device->ze.EventDestroy(stream->idle);
    if (stream->pool)
        device->ze.EventPoolDestroy(stream->pool);
    if (stream->marks)
        device->ze.MemFree(device->context, stream->marks);
    free(stream);
}

static tile_status set_up_stream(Stream *stream) {
    LevelZeroDevice *device = stream->device;
    ZeQueueDescription queue = {.type = ZE_TYPE_QUEUE, .ordinal = device->queue_group, .mode = ZE_QUEUE_ASYNCHRONOUS};
    if (!stream->is_wrapped)
        TRY(ZE_CALL(device, CommandListCreateImmediate, device->context, device->handle, &queue, &stream->list));
    ZeEventPoolDescription pool = {.type = ZE_TYPE_EVENT_POOL, .flags = ZE_EVENT_POOL_HOST_VISIBLE, .count = 1};
    TRY(ZE_CALL(device, EventPoolCreate, device->context, &pool, 1, &device->handle, &stream->pool));
    ZeEventDescription event = {
        .type = ZE_TYPE_EVENT, .signal_scope = ZE_EVENT_SCOPE_HOST, .wait_scope = ZE_EVENT_SCOPE_HOST};
    return ZE_CALL(device, EventCreate, stream->pool, &event, &stream->idle);
}

/* On the list, or on one of its own if that is NULL. */
static tile_status open_stream_on(LevelZeroDevice *device, ZeCommandList *list, void **opened) {
    Stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return OUT_OF_MEMORY();
    *stream = (Stream){device, list, .is_wrapped = list != NULL};
    tile_status status = set_up_stream(stream);
    if (status == TILE_OK)
        *opened = stream;
    else
        level_zero_close_stream(stream);
    return status;
}

static tile_status level_zero_open_stream(void *device, void **opened) {
    return open_stream_on(device, NULL, opened);
}

tile_status tile_level_zero_wrap_list(tile_device *device, void *command_list, tile_stream **stream) {
    *stream = NULL;
    TRY(tile_device_require(device, &tile_level_zero_driver, "append to a command list"));
    if (!command_list)
        return FAIL(TILE_INVALID, "the command list is null");
    void *state;
    TRY(open_stream_on(device->state, command_list, &state));
    return tile_stream_adopt(device, state, stream);
}

static tile_status level_zero_synchronize(void *opened) {
    Stream *stream = opened;
    if (!stream->is_busy && !stream->is_wrapped)
        return TILE_OK;
    if (!stream->is_signalling)
        TRY(ZE_CALL(stream->device, CommandListAppendBarrier, stream->list, stream->idle, 0, NULL));
    stream->is_signalling = true;
    TRY(ZE_CALL(stream->device, EventHostSynchronize, stream->idle, UINT64_MAX));
    TRY(ZE_CALL(stream->device, EventHostReset, stream->idle));
    stream->is_busy = stream->is_signalling = false;
    return TILE_OK;
}

static tile_status end_command(Stream *stream) {
    stream->is_busy = true;
    return ZE_CALL(stream->device, CommandListAppendBarrier, stream->list, NULL, 0, NULL);
}

static tile_status append_launch(Stream *stream, ZeKernel *kernel, const tile_launch *launch) {
    const LevelZeroDevice *device = stream->device;
    const KernelHeader *header = launch->block;
    uint32_t index = 0;
    for (int axis = 0; axis < 3; axis++)
        TRY(ZE_CALL(device, KernelSetArgumentValue, kernel, index++, sizeof(uint32_t), &header->grid[axis]));
    for (int axis = 0; axis < 3; axis++)
        TRY(ZE_CALL(device, KernelSetArgumentValue, kernel, index++, sizeof(uint32_t), &header->origin[axis]));
    TRY(ZE_CALL(device, KernelSetArgumentValue, kernel, index++, sizeof header->scratch, &header->scratch));
    for (int i = 0; i < launch->kernel->parameter_count; i++) {
        tile_kernel_parameter parameter = launch->kernel->parameters[i];
        TRY(ZE_CALL(device, KernelSetArgumentValue, kernel, index++, parameter.bytes,
                    (const char *)launch->block + parameter.offset));
    }
    return ZE_CALL(device, CommandListAppendLaunchKernel, stream->list, kernel, launch->count, NULL, 0, NULL);
}

static tile_status level_zero_launch(void *stream, const tile_launch *launch) {
    LoadedKernel *kernel = launch->loaded;
    pthread_mutex_lock(&kernel->lock);
    tile_status status = append_launch(stream, kernel->handle, launch);
    pthread_mutex_unlock(&kernel->lock);
    return status == TILE_OK ? end_command(stream) : status;
}

static tile_status level_zero_copy(void *opened, tile_direction direction, void *to, const void *from, size_t bytes) {
    Stream *stream = opened;
    TRY(ZE_CALL(stream->device, CommandListAppendMemoryCopy, stream->list, to, from, bytes, NULL, 0, NULL));
    stream->is_busy = true;
    return direction == TILE_WITHIN_DEVICE ? end_command(stream) : level_zero_synchronize(stream);
}

static tile_status level_zero_fill(void *opened, void *to, uint8_t byte, size_t bytes) {
    Stream *stream = opened;
    TRY(ZE_CALL(stream->device, CommandListAppendMemoryFill, stream->list, to, &byte, sizeof byte, bytes, NULL, 0,
                NULL));
    return end_command(stream);
}

static tile_status level_zero_mark(void *opened, int index) {
    Stream *stream = opened;
    const LevelZeroDevice *device = stream->device;
    if (!stream->marks) {
        void *marks;
        TRY(ZE_CALL(device, MemAllocHost, device->context, &(ZePlainDescription){.type = ZE_TYPE_HOST_ALLOCATION},
                    TILE_MAX_MARKS * sizeof *stream->marks, MEMORY_ALIGNMENT, &marks));
        stream->marks = marks;
    }
    TRY(ZE_CALL(device, CommandListAppendWriteGlobalTimestamp, stream->list, &stream->marks[index], NULL, 0, NULL));
    return end_command(stream);
}

static tile_status level_zero_read_marks(void *opened, double *seconds, int count) {
    const Stream *stream = opened;
    const ZeDeviceProperties *properties = &stream->device->properties;
    tile_ticks_to_seconds(stream->marks, count, properties->timestamp_bits, 1 / (double)properties->timer_resolution,
                          seconds);
    return TILE_OK;
}

const tile_driver tile_level_zero_driver = {
    .name = "level-zero",
    .open = tile_level_zero_open,
    .close = tile_level_zero_close,
    .load = level_zero_load,
    .unload = level_zero_unload,
    .launch = level_zero_launch,
    .open_stream = level_zero_open_stream,
    .close_stream = level_zero_close_stream,
    .synchronize = level_zero_synchronize,
    .allocate = level_zero_allocate,
    .release = level_zero_release,
    .copy = level_zero_copy,
    .fill = level_zero_fill,
    .mark = level_zero_mark,
    .read_marks = level_zero_read_marks,
};
