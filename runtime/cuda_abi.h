/* The part of the CUDA driver API that libtile uses, declared here so that building needs no toolkit. The numbers,
 * layouts and versioned names are those of cuda.h 12.4 to 13.0. */
#ifndef TILE_CUDA_ABI_H
#define TILE_CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef int CuResult;
typedef int CuDevice;
typedef uint64_t CuAddress;
typedef struct CuContext CuContext;
typedef struct CuModule CuModule;
typedef struct CuFunction CuFunction;
typedef struct CuStream CuStream;
typedef struct CuEvent CuEvent;

enum { CU_SUCCESS = 0, CU_ERROR_OUT_OF_MEMORY = 2, CU_ERROR_ILLEGAL_ADDRESS = 700 };

enum {
    CU_DEVICE_CORES = 16,
    CU_DEVICE_IS_INTEGRATED = 18,
    CU_DEVICE_MAJOR = 75,
    CU_DEVICE_MINOR = 76,
    CU_DEVICE_SHARED_BYTES = 97,
    CU_DEVICE_COMPRESSES = 107,
    CU_DEVICE_PERSISTING_BYTES = 108,
    CU_DEVICE_WINDOW_BYTES = 109,
};

enum { CU_FUNCTION_SHARED_BYTES = 8, CU_FUNCTION_ALLOWS_LARGE_CLUSTERS = 14 };
enum { CU_JIT_ERROR_LOG = 5, CU_JIT_ERROR_LOG_BYTES = 6 };
enum { CU_LIMIT_PERSISTING_BYTES = 6 };
enum { CU_CAPTURE_RELAXED = 2 };
enum { CU_ACCESS_STREAMING = 1, CU_ACCESS_PERSISTING = 2 };
enum { CU_LAUNCH_WINDOW = 1, CU_LAUNCH_CLUSTER = 4, CU_LAUNCH_MAY_OVERLAP = 6 };
enum { CU_MAP_U8 = 0, CU_MAP_U16 = 1, CU_MAP_U32 = 2, CU_MAP_U64 = 4 };
enum { CU_MAP_SWIZZLE_32 = 1, CU_MAP_SWIZZLE_64 = 2, CU_MAP_SWIZZLE_128 = 3, CU_MAP_PROMOTE_256 = 3 };
enum { CU_MEMORY_PINNED = 1, CU_MEMORY_ON_DEVICE = 1, CU_MEMORY_COMPRESSED = 1, CU_MEMORY_READ_WRITE = 3 };

typedef struct {
    const void *base;
    size_t bytes;
    float hit_ratio;
    int on_hit, on_miss;
} CuWindow;

typedef struct {
    int id;
    union {
        char size[64];
        CuWindow window;
        unsigned cluster[3];
        int may_overlap;
    };
} CuLaunchAttribute;

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    CuStream *stream;
    CuLaunchAttribute *attributes;
    unsigned attribute_count;
} CuLaunchConfig;

typedef struct {
    _Alignas(64) uint64_t opaque[16];
} CuTensorMap;

typedef struct {
    int type, id;
} CuLocation;

typedef struct {
    int type, handle_types;
    CuLocation location;
    void *windows_only;
    uint8_t compression, other_flags[7];
} CuMemoryProperties;

typedef struct {
    CuLocation location;
    int flags;
} CuAccess;

/* X(name without "cu", the symbol's suffix or nothing, parameters...). */
#define CU_FUNCTIONS(X)                                                                                                \
    X(Init, , unsigned flags)                                                                                          \
    X(DriverGetVersion, , int *version)                                                                                \
    X(GetErrorString, , CuResult result, const char **text)                                                            \
    X(DeviceGetCount, , int *count)                                                                                    \
    X(DeviceGet, , CuDevice *device, int index)                                                                        \
    X(DeviceGetName, , char *name, int capacity, CuDevice device)                                                      \
    X(DeviceGetAttribute, , int *value, int attribute, CuDevice device)                                                \
    X(DeviceTotalMem, _v2, size_t *bytes, CuDevice device)                                                             \
    X(DevicePrimaryCtxRetain, , CuContext **context, CuDevice device)                                                  \
    X(DevicePrimaryCtxRelease, _v2, CuDevice device)                                                                   \
    X(CtxGetCurrent, , CuContext **context)                                                                            \
    X(CtxGetDevice, , CuDevice *device)                                                                                \
    X(CtxPushCurrent, _v2, CuContext *context)                                                                         \
    X(CtxPopCurrent, _v2, CuContext **context)                                                                         \
    X(CtxSynchronize, , void)                                                                                          \
    X(CtxSetLimit, , int limit, size_t value)                                                                          \
    X(CtxResetPersistingL2Cache, , void)                                                                               \
    X(ThreadExchangeStreamCaptureMode, , int *mode)                                                                    \
    X(ModuleLoadDataEx, , CuModule **module, const void *image, unsigned count, int *options, void **values)           \
    X(ModuleUnload, , CuModule *module)                                                                                \
    X(ModuleGetFunction, , CuFunction **function, CuModule *module, const char *name)                                  \
    X(FuncSetAttribute, , CuFunction *function, int attribute, int value)                                              \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, , int *blocks, CuFunction *function, int threads, size_t shared)      \
    X(OccupancyMaxActiveClusters, , int *clusters, CuFunction *function, const CuLaunchConfig *config)                 \
    X(LaunchKernelEx, , const CuLaunchConfig *config, CuFunction *function, void **arguments, void **extra)            \
    X(TensorMapEncodeTiled, , CuTensorMap *map, int type, uint32_t rank, void *address, const uint64_t *extents,       \
      const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave, int swizzle, int promotion, \
      int fill)                                                                                                        \
    X(StreamCreate, , CuStream **stream, unsigned flags)                                                               \
    X(StreamDestroy, _v2, CuStream *stream)                                                                            \
    X(StreamSynchronize, , CuStream *stream)                                                                           \
    X(EventCreate, , CuEvent **event, unsigned flags)                                                                  \
    X(EventDestroy, _v2, CuEvent *event)                                                                               \
    X(EventRecord, , CuEvent *event, CuStream *stream)                                                                 \
    X(EventElapsedTime, , float *milliseconds, CuEvent *start, CuEvent *end)                                           \
    X(MemAlloc, _v2, CuAddress *address, size_t bytes)                                                                 \
    X(MemFree, _v2, CuAddress address)                                                                                 \
    X(MemcpyAsync, , CuAddress to, CuAddress from, size_t bytes, CuStream *stream)                                     \
    X(MemsetD8Async, , CuAddress to, unsigned char byte, size_t bytes, CuStream *stream)                               \
    X(MemGetAllocationGranularity, , size_t *bytes, const CuMemoryProperties *properties, int option)                  \
    X(MemGetAllocationPropertiesFromHandle, , CuMemoryProperties *properties, uint64_t handle)                         \
    X(MemCreate, , uint64_t *handle, size_t bytes, const CuMemoryProperties *properties, uint64_t flags)               \
    X(MemRelease, , uint64_t handle)                                                                                   \
    X(MemAddressReserve, , CuAddress *address, size_t bytes, size_t alignment, CuAddress wish, uint64_t flags)         \
    X(MemAddressFree, , CuAddress address, size_t bytes)                                                               \
    X(MemMap, , CuAddress address, size_t bytes, size_t offset, uint64_t handle, uint64_t flags)                       \
    X(MemUnmap, , CuAddress address, size_t bytes)                                                                     \
    X(MemSetAccess, , CuAddress address, size_t bytes, const CuAccess *access, size_t count)

typedef struct {
#define X(name, suffix, ...) CuResult (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
    CU_FUNCTIONS(X)
#undef X
} CuFunctions;

#endif
