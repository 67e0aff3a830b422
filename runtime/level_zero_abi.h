/* The part of Level Zero's binary interface that libtile uses, after version 1.2 of the oneAPI Level Zero
 * specification. The loader is found at run time, so building needs none of its files.
 *
 * Every enumeration and set of flags is 32 bits wide, and every handle is a pointer. */
#ifndef TILE_LEVEL_ZERO_ABI_H
#define TILE_LEVEL_ZERO_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef struct ZeDriver ZeDriver;
typedef struct ZeDevice ZeDevice;
typedef struct ZeContext ZeContext;
typedef struct ZeCommandList ZeCommandList;
typedef struct ZeEventPool ZeEventPool;
typedef struct ZeEvent ZeEvent;
typedef struct ZeModule ZeModule;
typedef struct ZeBuildLog ZeBuildLog;
typedef struct ZeKernel ZeKernel;

typedef enum {
    ZE_SUCCESS = 0,
    ZE_ERROR_DEVICE_LOST = 0x70000001,
    ZE_ERROR_OUT_OF_HOST_MEMORY = 0x70000002,
    ZE_ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003,
    ZE_ERROR_MODULE_BUILD_FAILURE = 0x70000004,
    ZE_ERROR_UNINITIALIZED = 0x78000001,
    ZE_ERROR_INVALID_ARGUMENT = 0x78000004,
} ZeResult;

/* The `type` that each structure starts with. */
enum {
    ZE_TYPE_DRIVER_PROPERTIES = 0x1,
    ZE_TYPE_COMPUTE_PROPERTIES = 0x4,
    ZE_TYPE_MODULE_PROPERTIES = 0x5,
    ZE_TYPE_QUEUE_GROUP_PROPERTIES = 0x6,
    ZE_TYPE_MEMORY_PROPERTIES = 0x7,
    ZE_TYPE_CONTEXT = 0xd,
    ZE_TYPE_QUEUE = 0xe,
    ZE_TYPE_EVENT_POOL = 0x10,
    ZE_TYPE_EVENT = 0x11,
    ZE_TYPE_DEVICE_ALLOCATION = 0x15,
    ZE_TYPE_HOST_ALLOCATION = 0x16,
    ZE_TYPE_MODULE = 0x1b,
    ZE_TYPE_KERNEL = 0x1d,
    ZE_TYPE_HARDWARE_VERSION = 0x1000f,      /* of the extension ZE_extension_device_ip_version */
    ZE_TYPE_DEVICE_PROPERTIES_1_2 = 0x20006, /* with which the timer's resolution is in ticks a second */
};

enum { ZE_DEVICE_GPU = 1, ZE_DEVICE_CPU = 2, ZE_DEVICE_NPU = 5 };
enum { ZE_DEVICE_IS_INTEGRATED = 1 };
enum { ZE_MODULE_HAS_FP16 = 1, ZE_MODULE_HAS_FP64 = 2, ZE_MODULE_HAS_INT64_ATOMICS = 4 };
enum { ZE_QUEUE_GROUP_COMPUTES = 1 };
enum { ZE_QUEUE_ASYNCHRONOUS = 2 };
enum { ZE_EVENT_POOL_HOST_VISIBLE = 1 };
enum { ZE_EVENT_SCOPE_HOST = 4 };
enum { ZE_MODULE_SPIRV = 0, ZE_MODULE_NATIVE = 1 };
enum { ZE_INDIRECT_HOST = 1, ZE_INDIRECT_DEVICE = 2, ZE_INDIRECT_SHARED = 4 };
enum { ZE_NAME_BYTES = 256, ZE_UUID_BYTES = 16, ZE_MAX_SUBGROUP_SIZES = 8 };

typedef struct {
    uint32_t type;
    void *next;
    uint8_t uuid[ZE_UUID_BYTES];
    uint32_t version;
} ZeDriverProperties;

typedef struct {
    uint32_t type;
    const void *next;
    uint32_t version;
} ZeHardwareVersion;

typedef struct {
    uint32_t type;
    void *next;
    uint32_t kind, vendor_id, device_id, flags, subdevice_id, clock_rate;
    uint64_t max_allocation_bytes;
    uint32_t max_hardware_contexts, max_queue_priority;
    uint32_t threads_per_eu, eu_simd_width, eus_per_subslice, subslices_per_slice, slices;
    uint64_t timer_resolution;
    uint32_t timestamp_bits, kernel_timestamp_bits;
    uint8_t uuid[ZE_UUID_BYTES];
    char name[ZE_NAME_BYTES];
} ZeDeviceProperties;

typedef struct {
    uint32_t type;
    void *next;
    uint32_t max_threads, max_group_size[3], max_group_count[3], max_shared_bytes;
    uint32_t subgroup_size_count, subgroup_sizes[ZE_MAX_SUBGROUP_SIZES];
} ZeComputeProperties;

typedef struct {
    uint32_t type;
    void *next;
    uint32_t spirv_version, flags, fp16_flags, fp32_flags, fp64_flags, max_argument_bytes, printf_bytes;
    uint8_t native_uuid[ZE_UUID_BYTES];
} ZeModuleProperties;

typedef struct {
    uint32_t type;
    void *next;
    uint32_t flags;
    size_t max_fill_pattern_bytes;
    uint32_t queue_count;
} ZeQueueGroupProperties;

typedef struct {
    uint32_t type;
    void *next;
    uint32_t flags, max_clock_rate, max_bus_width;
    uint64_t bytes;
    char name[ZE_NAME_BYTES];
} ZeMemoryProperties;

/* Of a context, or of an allocation on the host. */
typedef struct {
    uint32_t type;
    const void *next;
    uint32_t flags;
} ZePlainDescription;

typedef struct {
    uint32_t type;
    const void *next;
    uint32_t flags, ordinal;
} ZeDeviceAllocationDescription;

typedef struct {
    uint32_t type;
    const void *next;
    uint32_t ordinal, index, flags, mode, priority;
} ZeQueueDescription;

typedef struct {
    uint32_t type;
    const void *next;
    uint32_t flags, count;
} ZeEventPoolDescription;

typedef struct {
    uint32_t type;
    const void *next;
    uint32_t index, signal_scope, wait_scope;
} ZeEventDescription;

typedef struct {
    uint32_t type;
    const void *next;
    uint32_t format;
    size_t bytes;
    const uint8_t *code;
    const char *build_flags;
    const void *constants;
} ZeModuleDescription;

typedef struct {
    uint32_t type;
    const void *next;
    uint32_t flags;
    const char *name;
} ZeKernelDescription;

/* What each command that is appended ends with: an event to signal, and a count of events to wait for. */
#define ZE_EVENTS ZeEvent *, uint32_t, ZeEvent **

/* X(name without "ze", parameters...). Each returns a ZeResult. */
#define ZE_FUNCTIONS(X)                                                                                                \
    X(Init, uint32_t)                                                                                                  \
    X(DriverGet, uint32_t *, ZeDriver **)                                                                              \
    X(DriverGetProperties, ZeDriver *, ZeDriverProperties *)                                                           \
    X(DeviceGet, ZeDriver *, uint32_t *, ZeDevice **)                                                                  \
    X(DeviceGetProperties, ZeDevice *, ZeDeviceProperties *)                                                           \
    X(DeviceGetComputeProperties, ZeDevice *, ZeComputeProperties *)                                                   \
    X(DeviceGetModuleProperties, ZeDevice *, ZeModuleProperties *)                                                     \
    X(DeviceGetCommandQueueGroupProperties, ZeDevice *, uint32_t *, ZeQueueGroupProperties *)                          \
    X(DeviceGetMemoryProperties, ZeDevice *, uint32_t *, ZeMemoryProperties *)                                         \
    X(ContextCreate, ZeDriver *, const ZePlainDescription *, ZeContext **)                                             \
    X(ContextDestroy, ZeContext *)                                                                                     \
    X(MemAllocDevice, ZeContext *, const ZeDeviceAllocationDescription *, size_t, size_t, ZeDevice *, void **)         \
    X(MemAllocHost, ZeContext *, const ZePlainDescription *, size_t, size_t, void **)                                  \
    X(MemFree, ZeContext *, void *)                                                                                    \
    X(ModuleCreate, ZeContext *, ZeDevice *, const ZeModuleDescription *, ZeModule **, ZeBuildLog **)                  \
    X(ModuleGetNativeBinary, ZeModule *, size_t *, uint8_t *)                                                          \
    X(ModuleDestroy, ZeModule *)                                                                                       \
    X(ModuleBuildLogGetString, ZeBuildLog *, size_t *, char *)                                                         \
    X(ModuleBuildLogDestroy, ZeBuildLog *)                                                                             \
    X(KernelCreate, ZeModule *, const ZeKernelDescription *, ZeKernel **)                                              \
    X(KernelDestroy, ZeKernel *)                                                                                       \
    X(KernelSetGroupSize, ZeKernel *, uint32_t, uint32_t, uint32_t)                                                    \
    X(KernelSetArgumentValue, ZeKernel *, uint32_t, size_t, const void *)                                              \
    X(KernelSetIndirectAccess, ZeKernel *, uint32_t)                                                                   \
    X(CommandListCreateImmediate, ZeContext *, ZeDevice *, const ZeQueueDescription *, ZeCommandList **)               \
    X(CommandListDestroy, ZeCommandList *)                                                                             \
    X(CommandListAppendBarrier, ZeCommandList *, ZE_EVENTS)                                                            \
    X(CommandListAppendMemoryCopy, ZeCommandList *, void *, const void *, size_t, ZE_EVENTS)                           \
    X(CommandListAppendMemoryFill, ZeCommandList *, void *, const void *, size_t, size_t, ZE_EVENTS)                   \
    X(CommandListAppendWriteGlobalTimestamp, ZeCommandList *, uint64_t *, ZE_EVENTS)                                   \
    X(CommandListAppendLaunchKernel, ZeCommandList *, ZeKernel *, const uint32_t *, ZE_EVENTS)                         \
    X(EventPoolCreate, ZeContext *, const ZeEventPoolDescription *, uint32_t, ZeDevice **, ZeEventPool **)             \
    X(EventPoolDestroy, ZeEventPool *)                                                                                 \
    X(EventCreate, ZeEventPool *, const ZeEventDescription *, ZeEvent **)                                              \
    X(EventDestroy, ZeEvent *)                                                                                         \
    X(EventHostSynchronize, ZeEvent *, uint64_t)                                                                       \
    X(EventHostReset, ZeEvent *)

typedef struct {
#define X(name, ...) ZeResult (*name)(__VA_ARGS__);
    ZE_FUNCTIONS(X)
#undef X
} ZeFunctions;

#endif
