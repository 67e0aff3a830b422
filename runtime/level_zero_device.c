/* Finds Level Zero's devices, and which chips' code each of them runs. */
#include "runtime/device.h"
#include "runtime/level_zero.h"
#include "tile/level_zero.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_LISTED = 32, /* drivers, the devices of one, or the queue groups of one */
    INTEL_VENDOR = 0x8086,
    /* What the compiler's description of every chip counts on. */
    CHIP_SUBGROUP_SIZE = 16,
    CHIP_THREADS = 512,
    CHIP_SHARED_BYTES = 64 << 10,
};

/* The hardware's version has its architecture and its release above the revision. These are those that `ocloc ids`
 * gives. */
#define RELEASE(architecture, release) ((architecture) << 8 | (release))
enum { REVISION_BITS = 14 };

typedef struct {
    uint32_t first, last; /* releases */
    const char *chips[2]; /* its own, and then the one that stands for it in a default bundle */
} Family;

static const Family families[] = {
    {RELEASE(12, 55), RELEASE(12, 57), {"dg2"}},      {RELEASE(12, 60), RELEASE(12, 60), {"pvc", "bmg"}},
    {RELEASE(12, 70), RELEASE(12, 71), {"mtl"}},      {RELEASE(12, 74), RELEASE(12, 74), {"dg2"}},
    {RELEASE(20, 1), RELEASE(20, 2), {"bmg"}},        {RELEASE(20, 4), RELEASE(20, 4), {"lnl", "bmg"}},
    {RELEASE(30, 0), RELEASE(30, 4), {"ptl", "bmg"}},
};

tile_status tile_level_zero_status(ZeResult result, const char *function) {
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

static tile_status load_functions(ZeFunctions *ze) {
    static const LibraryFunction functions[] = {
#define X(name, ...) {"ze" #name, offsetof(ZeFunctions, name)},
        ZE_FUNCTIONS(X)
#undef X
    };
    TRY(tile_library_load("libze_loader.so.1", functions, LENGTH_OF(functions), ze));
    return ze->Init(0) == ZE_SUCCESS ? TILE_OK : FAIL(TILE_NO_DEVICE, "no Level Zero driver is installed");
}

/* Counts *index down over the devices that are NPUs, or else GPUs or CPUs. It ends below zero at the one wanted. */
static tile_status count_devices(LevelZeroDevice *device, bool are_npus, int *index) {
    ZeDriver *drivers[MAX_LISTED];
    uint32_t driver_count = MAX_LISTED;
    TRY(ZE_CALL(device, DriverGet, &driver_count, drivers));
    for (uint32_t i = 0; i < smaller(driver_count, MAX_LISTED) && *index >= 0; i++) {
        ZeDevice *handles[MAX_LISTED];
        uint32_t count = MAX_LISTED;
        TRY(ZE_CALL(device, DeviceGet, drivers[i], &count, handles));
        for (uint32_t j = 0; j < smaller(count, MAX_LISTED) && *index >= 0; j++) {
            device->driver = drivers[i];
            device->handle = handles[j];
            ZeDeviceProperties properties = {.type = ZE_TYPE_DEVICE_PROPERTIES_1_2};
            TRY(ZE_CALL(device, DeviceGetProperties, handles[j], &properties));
            const uint32_t kind = properties.kind;
            *index -= are_npus ? kind == ZE_DEVICE_NPU : kind == ZE_DEVICE_GPU || kind == ZE_DEVICE_CPU;
        }
    }
    return TILE_OK;
}

/* NPUs come last, so that the first device is one that takes kernels. */
static tile_status find_device(LevelZeroDevice *device, int index) {
    int left = index;
    TRY(count_devices(device, false, &left));
    TRY(count_devices(device, true, &left));
    if (left < 0)
        return TILE_OK;
    return FAIL(TILE_NO_DEVICE, "Level Zero has %d device%s", index - left, index - left == 1 ? "" : "s");
}

bool tile_level_zero_has_subgroups(const LevelZeroDevice *device, uint32_t size) {
    for (uint32_t i = 0; i < smaller(device->compute.subgroup_size_count, ZE_MAX_SUBGROUP_SIZES); i++)
        if (device->compute.subgroup_sizes[i] == size)
            return true;
    return false;
}

static void list_chips(const LevelZeroDevice *device, uint32_t version, tile_device_info *info) {
    if (!tile_level_zero_has_subgroups(device, CHIP_SUBGROUP_SIZE) || device->compute.max_threads < CHIP_THREADS ||
        device->compute.max_shared_bytes < CHIP_SHARED_BYTES)
        return;
    const uint32_t release = device->properties.vendor_id == INTEL_VENDOR ? version >> REVISION_BITS : 0;
    for (const Family *family = families; family < families + LENGTH_OF(families); family++)
        for (size_t i = 0; i < LENGTH_OF(family->chips) && family->chips[i]; i++)
            if (release >= family->first && release <= family->last)
                info->chips[info->chip_count++] = family->chips[i];
    info->chips[info->chip_count++] = "generic";
}

static tile_status identify_compiler(LevelZeroDevice *device, uint32_t version) {
    ZeDriverProperties driver = {.type = ZE_TYPE_DRIVER_PROPERTIES};
    TRY(ZE_CALL(device, DriverGetProperties, device->driver, &driver));
    const uint32_t facts[] = {driver.version, device->properties.vendor_id, device->properties.device_id, version};
    _Static_assert(sizeof facts == sizeof device->compiler_uuid, "the facts fill the uuid");
    memcpy(device->compiler_uuid, facts, sizeof facts);
    return TILE_OK;
}

static tile_status describe(LevelZeroDevice *device, uint32_t version, tile_device_info *info) {
    const ZeDeviceProperties *properties = &device->properties;
    const ZeComputeProperties *compute = &device->compute;
    device->compute.type = ZE_TYPE_COMPUTE_PROPERTIES;
    TRY(ZE_CALL(device, DeviceGetComputeProperties, device->handle, &device->compute));
    ZeMemoryProperties memory = {.type = ZE_TYPE_MEMORY_PROPERTIES};
    TRY(ZE_CALL(device, DeviceGetMemoryProperties, device->handle, &(uint32_t){1}, &memory));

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
    list_chips(device, version, info);
    return identify_compiler(device, version);
}

static tile_status find_missing_features(LevelZeroDevice *device) {
    ZeModuleProperties module = {.type = ZE_TYPE_MODULE_PROPERTIES};
    TRY(ZE_CALL(device, DeviceGetModuleProperties, device->handle, &module));
    if (!(module.flags & ZE_MODULE_HAS_FP16))
        device->missing[device->missing_count++] = (MissingFeature){SpvCapabilityFloat16, "fp16 arithmetic"};
    if (!(module.flags & ZE_MODULE_HAS_FP64))
        device->missing[device->missing_count++] = (MissingFeature){SpvCapabilityFloat64, "fp64 arithmetic"};
    if (!(module.flags & ZE_MODULE_HAS_INT64_ATOMICS))
        device->missing[device->missing_count++] = (MissingFeature){SpvCapabilityInt64Atomics, "64-bit atomics"};
    return TILE_OK;
}

static tile_status find_queue_group(LevelZeroDevice *device) {
    ZeQueueGroupProperties groups[MAX_LISTED];
    uint32_t count = MAX_LISTED;
    for (uint32_t i = 0; i < count; i++)
        groups[i] = (ZeQueueGroupProperties){.type = ZE_TYPE_QUEUE_GROUP_PROPERTIES};
    TRY(ZE_CALL(device, DeviceGetCommandQueueGroupProperties, device->handle, &count, groups));
    for (device->queue_group = 0; device->queue_group < smaller(count, MAX_LISTED); device->queue_group++)
        if (groups[device->queue_group].flags & ZE_QUEUE_GROUP_COMPUTES)
            return TILE_OK;
    return FAIL(TILE_NO_DEVICE, "%s has no compute queue", device->properties.name);
}

static tile_status set_up_device(LevelZeroDevice *device, int index, tile_device_info *info, bool is_wanted) {
    TRY(load_functions(&device->ze));
    if (!device->is_wrapped)
        TRY(find_device(device, index));
    /* A driver that does not know this structure leaves it alone. */
    ZeHardwareVersion hardware = {.type = ZE_TYPE_HARDWARE_VERSION};
    device->properties = (ZeDeviceProperties){.type = ZE_TYPE_DEVICE_PROPERTIES_1_2, .next = &hardware};
    tile_status status = ZE_CALL(device, DeviceGetProperties, device->handle, &device->properties);
    device->properties.next = NULL;
    TRY(status);
    snprintf(info->name, sizeof info->name, "%s", device->properties.name);
    info->is_npu = device->properties.kind == ZE_DEVICE_NPU;
    if (info->is_npu)
        return is_wanted ? FAIL(TILE_UNSUPPORTED, "%s is an NPU, which takes whole graphs and no kernels", info->name)
                         : TILE_OK;
    TRY(describe(device, hardware.version, info));
    TRY(find_missing_features(device));
    TRY(find_queue_group(device));
    if (!is_wanted || device->is_wrapped)
        return TILE_OK;
    return ZE_CALL(device, ContextCreate, device->driver, &(ZePlainDescription){.type = ZE_TYPE_CONTEXT},
                   &device->context);
}

tile_status tile_level_zero_open(const void *options, int index, tile_device_info *info, void **opened) {
    const tile_level_zero_handles *handles = options;
    LevelZeroDevice *device = calloc(1, sizeof *device);
    if (!device)
        return OUT_OF_MEMORY();
    if (handles)
        *device = (LevelZeroDevice){
            .driver = handles->driver, .handle = handles->device, .context = handles->context, .is_wrapped = true};
    tile_status status = set_up_device(device, index, info, opened != NULL);
    if (status == TILE_OK && opened)
        *opened = device;
    else
        free(device);
    return status;
}

void tile_level_zero_close(void *opened) {
    LevelZeroDevice *device = opened;
    if (!device->is_wrapped)
        device->ze.ContextDestroy(device->context);
    free(device);
}

tile_status tile_level_zero_wrap_context(const tile_level_zero_handles *handles, tile_device **device) {
    *device = NULL;
    if (!handles->driver || !handles->device || !handles->context)
        return FAIL(TILE_INVALID, "one of the Level Zero handles is null");
    return tile_device_open_driver(&tile_level_zero_driver, handles, 0, device);
}

tile_status tile_level_zero_get_handles(const tile_device *device, tile_level_zero_handles *handles) {
    TRY(tile_device_require(device, &tile_level_zero_driver, "give Level Zero's handles"));
    const LevelZeroDevice *own = device->state;
    *handles = (tile_level_zero_handles){own->driver, own->handle, own->context};
    return TILE_OK;
}
