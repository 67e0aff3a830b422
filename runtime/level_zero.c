/* The Level Zero driver. Memory is unified shared memory on the device, and a stream is an immediate command list.
 * Such a list may overlap its commands, so a barrier follows each; waiting is one more barrier, with an event. */
#include "runtime/device.h"
#include "runtime/kernel_abi.h"
#include "runtime/level_zero_abi.h"
#include "runtime/spirv_module.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_LISTED = 32, /* drivers, the devices of one, or the queue groups of one */
    MEMORY_ALIGNMENT = 64,
    GPU_FLUSH_BYTES = 256 << 20,
    /* What the compiler's description of the generic chip counts on. */
    GENERIC_SUBGROUP_SIZE = 16,
    GENERIC_THREADS = 512,
    GENERIC_SHARED_BYTES = 32 << 10,
};

typedef struct {
    ZeFunctions ze;
    ZeDriver *driver;
    ZeDevice *handle;
    ZeContext *context;
    ZeDeviceProperties properties;
    ZeComputeProperties compute;
    uint32_t queue_group;
    MissingFeature missing[3];
    size_t missing_count;
} Device;

typedef struct {
    Device *device;
    ZeCommandList *list;
    ZeEventPool *pool;
    ZeEvent *idle;
    bool is_busy;
    uint64_t *marks; /* in host memory that the device can write */
} Stream;

typedef struct {
    ZeModule *module;
    ZeKernel *handle;
    pthread_mutex_t lock; /* the arguments are part of the handle */
} LoadedKernel;

static tile_status check(ZeResult result, const char *function) {
    switch (result) {
    case ZE_SUCCESS: return TILE_OK;
    case ZE_ERROR_OUT_OF_HOST_MEMORY: return FAIL(TILE_NO_MEMORY, "%s ran out of memory", function);
    case ZE_ERROR_OUT_OF_DEVICE_MEMORY: return FAIL(TILE_NO_MEMORY, "%s ran out of device memory", function);
    case ZE_ERROR_DEVICE_LOST:
        return FAIL(TILE_DEVICE_ERROR, "%s found the device lost; a kernel may have reached outside its tensors",
                    function);
    default: return FAIL(TILE_DEVICE_ERROR, "%s failed with result %#x", function, (unsigned)result);
    }
}

#define CALL(device, function, ...) check((device)->ze.function(__VA_ARGS__), "ze" #function)

static tile_status load_functions(ZeFunctions *ze) {
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
#define X(name, ...) {"ze" #name, offsetof(ZeFunctions, name)},
        ZE_FUNCTIONS(X)
#undef X
    };
    void *library;
    TRY(tile_library_open("libze_loader.so.1", &library));
    for (size_t i = 0; i < LENGTH_OF(functions); i++)
        TRY(tile_library_find(library, functions[i].name, (char *)ze + functions[i].offset));
    return ze->Init(0) == ZE_SUCCESS ? TILE_OK : FAIL(TILE_NO_DEVICE, "no Level Zero driver is installed");
}

/* Only GPUs and CPUs are counted: an NPU takes whole graphs, and no kernels. */
static tile_status find_device(Device *device, int index) {
    ZeDriver *drivers[MAX_LISTED];
    uint32_t driver_count = MAX_LISTED;
    TRY(CALL(device, DriverGet, &driver_count, drivers));
    int usable = 0;
    for (uint32_t i = 0; i < smaller(driver_count, MAX_LISTED); i++) {
        ZeDevice *handles[MAX_LISTED];
        uint32_t count = MAX_LISTED;
        TRY(CALL(device, DeviceGet, drivers[i], &count, handles));
        for (uint32_t j = 0; j < smaller(count, MAX_LISTED); j++) {
            device->driver = drivers[i];
            device->handle = handles[j];
            device->properties = (ZeDeviceProperties){.type = ZE_TYPE_DEVICE_PROPERTIES_1_2};
            TRY(CALL(device, DeviceGetProperties, handles[j], &device->properties));
            uint32_t kind = device->properties.kind;
            if ((kind == ZE_DEVICE_GPU || kind == ZE_DEVICE_CPU) && usable++ == index)
                return TILE_OK;
        }
    }
    return FAIL(TILE_NO_DEVICE, "Level Zero has %d usable device%s", usable, usable == 1 ? "" : "s");
}

static bool has_subgroups(const Device *device, uint32_t size) {
    for (uint32_t i = 0; i < smaller(device->compute.subgroup_size_count, ZE_MAX_SUBGROUP_SIZES); i++)
        if (device->compute.subgroup_sizes[i] == size)
            return true;
    return false;
}

static tile_status describe(Device *device, tile_device_info *info) {
    const ZeDeviceProperties *properties = &device->properties;
    const ZeComputeProperties *compute = &device->compute;
    device->compute.type = ZE_TYPE_COMPUTE_PROPERTIES;
    TRY(CALL(device, DeviceGetComputeProperties, device->handle, &device->compute));
    ZeMemoryProperties memory = {.type = ZE_TYPE_MEMORY_PROPERTIES};
    TRY(CALL(device, DeviceGetMemoryProperties, device->handle, &(uint32_t){1}, &memory));

    snprintf(info->name, sizeof info->name, "%s", properties->name);
    info->is_gpu = properties->kind == ZE_DEVICE_GPU;
    info->is_discrete = info->is_gpu && !(properties->flags & ZE_DEVICE_IS_INTEGRATED);
    info->cores = (int)larger((uint64_t)properties->slices * properties->subslices_per_slice, 1);
    info->memory_bytes = memory.bytes;
    info->dlpack = (DLDevice){kDLOneAPI, info->index};
    memcpy(info->max_grid, compute->max_group_count, sizeof info->max_grid);
    /* Drivers count the threads along an axis in 32 bits. */
    info->max_grid[0] = (uint32_t)smaller(info->max_grid[0], UINT32_MAX / larger(compute->max_threads, 1));
    if (info->is_gpu)
        info->flush_bytes = GPU_FLUSH_BYTES;
    if (has_subgroups(device, GENERIC_SUBGROUP_SIZE) && compute->max_threads >= GENERIC_THREADS &&
        compute->max_shared_bytes >= GENERIC_SHARED_BYTES)
        info->chips[info->chip_count++] = "generic";
    return TILE_OK;
}

static tile_status find_missing_features(Device *device) {
    ZeModuleProperties module = {.type = ZE_TYPE_MODULE_PROPERTIES};
    TRY(CALL(device, DeviceGetModuleProperties, device->handle, &module));
    if (!(module.flags & ZE_MODULE_HAS_FP16))
        device->missing[device->missing_count++] = (MissingFeature){SpvCapabilityFloat16, "fp16 arithmetic"};
    if (!(module.flags & ZE_MODULE_HAS_FP64))
        device->missing[device->missing_count++] = (MissingFeature){SpvCapabilityFloat64, "fp64 arithmetic"};
    if (!(module.flags & ZE_MODULE_HAS_INT64_ATOMICS))
        device->missing[device->missing_count++] = (MissingFeature){SpvCapabilityInt64Atomics, "64-bit atomics"};
    return TILE_OK;
}

static tile_status find_queue_group(Device *device) {
    ZeQueueGroupProperties groups[MAX_LISTED];
    uint32_t count = MAX_LISTED;
    for (uint32_t i = 0; i < count; i++)
        groups[i] = (ZeQueueGroupProperties){.type = ZE_TYPE_QUEUE_GROUP_PROPERTIES};
    TRY(CALL(device, DeviceGetCommandQueueGroupProperties, device->handle, &count, groups));
    for (device->queue_group = 0; device->queue_group < smaller(count, MAX_LISTED); device->queue_group++)
        if (groups[device->queue_group].flags & ZE_QUEUE_GROUP_COMPUTES)
            return TILE_OK;
    return FAIL(TILE_NO_DEVICE, "%s has no compute queue", device->properties.name);
}

static tile_status set_up_device(Device *device, int index, tile_device_info *info, bool is_wanted) {
    TRY(load_functions(&device->ze));
    TRY(find_device(device, index));
    TRY(describe(device, info));
    TRY(find_missing_features(device));
    TRY(find_queue_group(device));
    if (!is_wanted)
        return TILE_OK;
    return CALL(device, ContextCreate, device->driver, &(ZePlainDescription){.type = ZE_TYPE_CONTEXT},
                &device->context);
}

static tile_status level_zero_open(const void *options, int index, tile_device_info *info, void **opened) {
    (void)options;
    Device *device = calloc(1, sizeof *device);
    if (!device)
        return OUT_OF_MEMORY();
    tile_status status = set_up_device(device, index, info, opened != NULL);
    if (status == TILE_OK && opened)
        *opened = device;
    else
        free(device);
    return status;
}

static void level_zero_close(void *opened) {
    Device *device = opened;
    device->ze.ContextDestroy(device->context);
    free(device);
}

static tile_status level_zero_allocate(void *opened, size_t bytes, void **address) {
    Device *device = opened;
    if (bytes > device->properties.max_allocation_bytes)
        return FAIL(TILE_NO_MEMORY, "the device's largest allocation is %" PRIu64 " bytes",
                    device->properties.max_allocation_bytes);
    ZeDeviceAllocationDescription description = {.type = ZE_TYPE_DEVICE_ALLOCATION};
    return CALL(device, MemAllocDevice, device->context, &description, bytes, MEMORY_ALIGNMENT, device->handle,
                address);
}

static void level_zero_release(void *opened, void *address) {
    Device *device = opened;
    device->ze.MemFree(device->context, address);
}

static tile_status create_module(Device *device, const void *image, size_t bytes, ZeModule **module) {
    /* Without the flag, Intel's compiler may address each buffer in 32 bits. */
    ZeModuleDescription description = {.type = ZE_TYPE_MODULE,
                                       .format = ZE_MODULE_SPIRV,
                                       .bytes = bytes,
                                       .code = image,
                                       .build_flags = "-ze-opt-greater-than-4GB-buffer-required"};
    ZeBuildLog *log = NULL;
    ZeModule *created = NULL;
    tile_status status = CALL(device, ModuleCreate, device->context, device->handle, &description, &created, &log);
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

static tile_status create_kernel(Device *device, const tile_kernel *kernel, LoadedKernel *loaded) {
    ZeKernel *handle;
    TRY(CALL(device, KernelCreate, loaded->module,
             &(ZeKernelDescription){.type = ZE_TYPE_KERNEL, .name = "tile_kernel"}, &handle));
    loaded->handle = handle;
    TRY(CALL(device, KernelSetGroupSize, handle, kernel->threads, 1, 1));
    /* A kernel may load an address, and follow it to memory that no argument names. */
    return CALL(device, KernelSetIndirectAccess, handle, ZE_INDIRECT_HOST | ZE_INDIRECT_DEVICE | ZE_INDIRECT_SHARED);
}

static void level_zero_unload(void *opened, void *loaded) {
    Device *device = opened;
    LoadedKernel *kernel = loaded;
    if (kernel->handle)
        device->ze.KernelDestroy(kernel->handle);
    if (kernel->module)
        device->ze.ModuleDestroy(kernel->module);
    free(kernel);
}

static tile_status level_zero_load(void *opened, const tile_kernel *kernel, const void *image, size_t bytes,
                                   void **loaded) {
    Device *device = opened;
    TRY(tile_spirv_check(image, bytes, device->missing, device->missing_count));
    TRY(tile_block_check(kernel, device->compute.max_threads, device->compute.max_shared_bytes));
    if (!has_subgroups(device, kernel->subgroup_size))
        return FAIL(TILE_UNSUPPORTED, "it needs subgroups of %u, which the device lacks", kernel->subgroup_size);
    LoadedKernel *made = malloc(sizeof *made);
    if (!made)
        return OUT_OF_MEMORY();
    *made = (LoadedKernel){.lock = PTHREAD_MUTEX_INITIALIZER};
    tile_status status = create_module(device, image, bytes, &made->module);
    if (status == TILE_OK)
        status = create_kernel(device, kernel, made);
    if (status == TILE_OK)
        *loaded = made;
    else
        level_zero_unload(device, made);
    return status;
}

static void level_zero_close_stream(void *opened) {
    Stream *stream = opened;
    const Device *device = stream->device;
    if (stream->list)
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
    Device *device = stream->device;
    ZeQueueDescription queue = {.type = ZE_TYPE_QUEUE, .ordinal = device->queue_group, .mode = ZE_QUEUE_ASYNCHRONOUS};
    TRY(CALL(device, CommandListCreateImmediate, device->context, device->handle, &queue, &stream->list));
    ZeEventPoolDescription pool = {.type = ZE_TYPE_EVENT_POOL, .flags = ZE_EVENT_POOL_HOST_VISIBLE, .count = 1};
    TRY(CALL(device, EventPoolCreate, device->context, &pool, 1, &device->handle, &stream->pool));
    ZeEventDescription event = {
        .type = ZE_TYPE_EVENT, .signal_scope = ZE_EVENT_SCOPE_HOST, .wait_scope = ZE_EVENT_SCOPE_HOST};
    return CALL(device, EventCreate, stream->pool, &event, &stream->idle);
}

static tile_status level_zero_open_stream(void *device, void **opened) {
    Stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return OUT_OF_MEMORY();
    stream->device = device;
    tile_status status = set_up_stream(stream);
    if (status == TILE_OK)
        *opened = stream;
    else
        level_zero_close_stream(stream);
    return status;
}

static tile_status level_zero_synchronize(void *opened) {
    Stream *stream = opened;
    if (!stream->is_busy)
        return TILE_OK;
    TRY(CALL(stream->device, CommandListAppendBarrier, stream->list, stream->idle, 0, NULL));
    TRY(CALL(stream->device, EventHostSynchronize, stream->idle, UINT64_MAX));
    TRY(CALL(stream->device, EventHostReset, stream->idle));
    stream->is_busy = false;
    return TILE_OK;
}

static tile_status end_command(Stream *stream) {
    stream->is_busy = true;
    return CALL(stream->device, CommandListAppendBarrier, stream->list, NULL, 0, NULL);
}

static tile_status append_launch(Stream *stream, ZeKernel *kernel, const tile_launch *launch) {
    const Device *device = stream->device;
    const KernelHeader *header = launch->block;
    uint32_t index = 0;
    for (int axis = 0; axis < 3; axis++)
        TRY(CALL(device, KernelSetArgumentValue, kernel, index++, sizeof(uint32_t), &header->grid[axis]));
    for (int axis = 0; axis < 3; axis++)
        TRY(CALL(device, KernelSetArgumentValue, kernel, index++, sizeof(uint32_t), &header->origin[axis]));
    TRY(CALL(device, KernelSetArgumentValue, kernel, index++, sizeof header->scratch, &header->scratch));
    for (int i = 0; i < launch->kernel->parameter_count; i++) {
        tile_kernel_parameter parameter = launch->kernel->parameters[i];
        TRY(CALL(device, KernelSetArgumentValue, kernel, index++, parameter.bytes,
                 (const char *)launch->block + parameter.offset));
    }
    return CALL(device, CommandListAppendLaunchKernel, stream->list, kernel, launch->count, NULL, 0, NULL);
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
    TRY(CALL(stream->device, CommandListAppendMemoryCopy, stream->list, to, from, bytes, NULL, 0, NULL));
    stream->is_busy = true;
    return direction == TILE_WITHIN_DEVICE ? end_command(stream) : level_zero_synchronize(stream);
}

static tile_status level_zero_fill(void *opened, void *to, uint8_t byte, size_t bytes) {
    Stream *stream = opened;
    TRY(CALL(stream->device, CommandListAppendMemoryFill, stream->list, to, &byte, sizeof byte, bytes, NULL, 0, NULL));
    return end_command(stream);
}

static tile_status level_zero_mark(void *opened, int index) {
    Stream *stream = opened;
    const Device *device = stream->device;
    if (!stream->marks) {
        void *marks;
        TRY(CALL(device, MemAllocHost, device->context, &(ZePlainDescription){.type = ZE_TYPE_HOST_ALLOCATION},
                 TILE_MAX_MARKS * sizeof *stream->marks, MEMORY_ALIGNMENT, &marks));
        stream->marks = marks;
    }
    TRY(CALL(device, CommandListAppendWriteGlobalTimestamp, stream->list, &stream->marks[index], NULL, 0, NULL));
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
    .open = level_zero_open,
    .close = level_zero_close,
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
