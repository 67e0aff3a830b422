/* A libcuda.so.1 for tests, which describes an H100. Its memory is the host's. It runs no kernel, but refuses what the
 * real driver documents as wrong, and writes a line about each load, map and launch to the file CUDA_DRIVER_LOG. */
#include "runtime/cuda_abi.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, NO_BINARY = 209, NOT_FOUND = 500 };
enum { CORES = 132, SHARED_BYTES = 227 << 10, PAGE_BYTES = 2 << 20, CONTEXT_DEPTH = 4, NAME_BYTES = 256 };

struct CuContext {
    int unused;
};

struct CuFunction {
    int shared_bytes;
};

struct CuModule {
    CuFunction function;
    char name[NAME_BYTES]; /* of the entry point; empty for a cubin */
};

struct CuEvent {
    struct timespec time;
};

/* CUDA's own state is global. NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables) */
static CuContext primary;
static _Thread_local int context_depth;
/* NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables) */

#define X(name, suffix, ...) CuResult cu##name##suffix(__VA_ARGS__);
CU_FUNCTIONS(X)
#undef X

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
    const char *path = getenv("CUDA_DRIVER_LOG");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(file, format, arguments);
    va_end(arguments);
    (void)fclose(file);
}

static CuResult in_context(void) {
    return context_depth ? CU_SUCCESS : INVALID_CONTEXT;
}

static void *host(CuAddress address) {
    return (void *)(uintptr_t)address;
}

/* Devices and contexts. */

CuResult cuInit(unsigned flags) {
    return CU_SUCCESS;
}
CuResult cuDriverGetVersion(int *version) {
    *version = 13000;
    return CU_SUCCESS;
}
CuResult cuGetErrorString(CuResult result, const char **text) {
    *text = "refused by the test driver";
    return CU_SUCCESS;
}
CuResult cuDeviceGetCount(int *count) {
    *count = 1;
    return CU_SUCCESS;
}
CuResult cuDeviceGet(CuDevice *device, int index) {
    *device = index;
    return CU_SUCCESS;
}
CuResult cuDeviceGetName(char *name, int capacity, CuDevice device) {
    (void)snprintf(name, (size_t)capacity, "test driver");
    return CU_SUCCESS;
}
CuResult cuDeviceTotalMem_v2(size_t *bytes, CuDevice device) {
    *bytes = (size_t)1 << 32;
    return CU_SUCCESS;
}

CuResult cuDeviceGetAttribute(int *value, int attribute, CuDevice device) {
    static const int values[] = {[CU_DEVICE_CORES] = CORES,
                                 [CU_DEVICE_MAJOR] = 9,
                                 [CU_DEVICE_SHARED_BYTES] = SHARED_BYTES,
                                 [CU_DEVICE_COMPRESSES] = 1,
                                 [CU_DEVICE_PERSISTING_BYTES] = 30 << 20,
                                 [CU_DEVICE_WINDOW_BYTES] = 128 << 20};
    *value = values[attribute];
    return CU_SUCCESS;
}

CuResult cuDevicePrimaryCtxRetain(CuContext **context, CuDevice device) {
    *context = &primary;
    return CU_SUCCESS;
}
CuResult cuDevicePrimaryCtxRelease_v2(CuDevice device) {
    return CU_SUCCESS;
}
CuResult cuCtxGetCurrent(CuContext **context) {
    *context = context_depth ? &primary : NULL;
    return CU_SUCCESS;
}
CuResult cuCtxGetDevice(CuDevice *device) {
    *device = 0;
    return in_context();
}

CuResult cuCtxPushCurrent_v2(CuContext *context) {
    if (++context_depth == CONTEXT_DEPTH)
        abort();
    return CU_SUCCESS;
}

CuResult cuCtxPopCurrent_v2(CuContext **context) {
    if (context_depth-- == 0)
        abort();
    return CU_SUCCESS;
}

CuResult cuCtxSynchronize(void) {
    return in_context();
}
CuResult cuCtxSetLimit(int limit, size_t value) {
    note("set aside %zu\n", value);
    return in_context();
}
CuResult cuCtxResetPersistingL2Cache(void) {
    return in_context();
}
CuResult cuThreadExchangeStreamCaptureMode(int *mode) {
    return CU_SUCCESS;
}

/* Kernels. */

CuResult cuModuleLoadDataEx(CuModule **module, const void *image, unsigned count, int *options, void **values) {
    const bool is_cubin = !strncmp(image, "\177ELF", 4);
    if (is_cubin ? getenv("CUDA_DRIVER_IS_OLD") != NULL : !strstr(image, ".entry "))
        return NO_BINARY;
    note("load %s\n", is_cubin ? "cubin" : "PTX");
    *module = calloc(1, sizeof **module);
    if (!is_cubin)
        (void)sscanf(strstr(image, ".entry "), ".entry %255[^(]", (*module)->name);
    return in_context();
}

CuResult cuModuleUnload(CuModule *module) {
    free(module);
    return in_context();
}
CuResult cuModuleGetFunction(CuFunction **function, CuModule *module, const char *name) {
    *function = &module->function;
    return module->name[0] && strcmp(module->name, name) != 0 ? NOT_FOUND : in_context();
}

CuResult cuFuncSetAttribute(CuFunction *function, int attribute, int value) {
    if (attribute == CU_FUNCTION_SHARED_BYTES)
        function->shared_bytes = value;
    return value <= SHARED_BYTES ? in_context() : INVALID_VALUE;
}

CuResult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CuFunction *function, int threads, size_t shared) {
    *blocks = 1;
    return in_context();
}
CuResult cuOccupancyMaxActiveClusters(int *clusters, CuFunction *function, const CuLaunchConfig *config) {
    *clusters = CORES / (int)config->attributes[0].cluster[0];
    return in_context();
}

CuResult cuLaunchKernelEx(const CuLaunchConfig *config, CuFunction *function, void **arguments, void **extra) {
    const unsigned *grid = config->grid;
    unsigned cluster = 1;
    size_t window = 0;
    bool overlaps = false;
    for (const CuLaunchAttribute *each = config->attributes; each < config->attributes + config->attribute_count;
         each++) {
        cluster = each->id == CU_LAUNCH_CLUSTER ? each->cluster[0] : cluster;
        window = each->id == CU_LAUNCH_WINDOW ? each->window.bytes : window;
        overlaps |= each->id == CU_LAUNCH_MAY_OVERLAP;
    }
    if (!grid[0] || grid[0] > INT32_MAX || grid[0] % cluster || grid[1] > UINT16_MAX || grid[2] > UINT16_MAX ||
        config->shared_bytes > (unsigned)function->shared_bytes)
        return INVALID_VALUE;
    note("launch %u,%u,%u cluster=%u overlaps=%d window=%zu\n", grid[0], grid[1], grid[2], cluster, overlaps, window);
    return in_context();
}

CuResult cuTensorMapEncodeTiled(CuTensorMap *map, int type, uint32_t rank, void *address, const uint64_t *extents,
                                const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave,
                                int swizzle, int promotion, int fill) {
    bool is_valid = address && (uintptr_t)address % 16 == 0 && (uintptr_t)map % 64 == 0;
    for (uint32_t i = 0; i < rank; i++)
        is_valid &= extents[i] - 1 < 1ULL << 32 && box[i] - 1 < 256 &&
                    (!i || (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ULL << 40));
    note("map width=%u pitch=%u\n", (unsigned)extents[0], (unsigned)strides[0]);
    memset(map, 0, sizeof *map);
    return is_valid ? in_context() : INVALID_VALUE;
}

/* Streams and events. */

CuResult cuStreamCreate(CuStream **stream, unsigned flags) {
    *stream = malloc(1);
    return in_context();
}
CuResult cuStreamDestroy_v2(CuStream *stream) {
    free(stream);
    return in_context();
}
CuResult cuStreamSynchronize(CuStream *stream) {
    return in_context();
}
CuResult cuEventCreate(CuEvent **event, unsigned flags) {
    *event = malloc(sizeof **event);
    return in_context();
}
CuResult cuEventDestroy_v2(CuEvent *event) {
    free(event);
    return in_context();
}
CuResult cuEventRecord(CuEvent *event, CuStream *stream) {
    clock_gettime(CLOCK_MONOTONIC, &event->time);
    return in_context();
}

CuResult cuEventElapsedTime(float *milliseconds, CuEvent *start, CuEvent *end) {
    *milliseconds =
        (float)(end->time.tv_sec - start->time.tv_sec) * 1e3F + (float)(end->time.tv_nsec - start->time.tv_nsec) / 1e6F;
    return in_context();
}

/* Memory. */

CuResult cuMemAlloc_v2(CuAddress *address, size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 256, bytes) != 0)
        return CU_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)memory;
    return in_context();
}

CuResult cuMemFree_v2(CuAddress address) {
    free(host(address));
    return in_context();
}
CuResult cuMemcpyAsync(CuAddress to, CuAddress from, size_t bytes, CuStream *stream) {
    memcpy(host(to), host(from), bytes);
    return in_context();
}
CuResult cuMemsetD8Async(CuAddress to, unsigned char byte, size_t bytes, CuStream *stream) {
    memset(host(to), byte, bytes);
    return in_context();
}
CuResult cuMemGetAllocationGranularity(size_t *bytes, const CuMemoryProperties *properties, int option) {
    *bytes = PAGE_BYTES;
    return CU_SUCCESS;
}

CuResult cuMemCreate(uint64_t *handle, size_t bytes, const CuMemoryProperties *properties, uint64_t flags) {
    if (bytes % PAGE_BYTES)
        return INVALID_VALUE;
    *handle = (uintptr_t)memcpy(malloc(sizeof *properties), properties, sizeof *properties);
    return CU_SUCCESS;
}

CuResult cuMemGetAllocationPropertiesFromHandle(CuMemoryProperties *properties, uint64_t handle) {
    memcpy(properties, host(handle), sizeof *properties);
    return CU_SUCCESS;
}
CuResult cuMemRelease(uint64_t handle) {
    free(host(handle));
    return CU_SUCCESS;
}
CuResult cuMemAddressReserve(CuAddress *address, size_t bytes, size_t alignment, CuAddress wish, uint64_t flags) {
    return cuMemAlloc_v2(address, bytes);
}
CuResult cuMemAddressFree(CuAddress address, size_t bytes) {
    return cuMemFree_v2(address);
}
CuResult cuMemMap(CuAddress address, size_t bytes, size_t offset, uint64_t handle, uint64_t flags) {
    note("map pages %zu\n", bytes);
    return CU_SUCCESS;
}
CuResult cuMemUnmap(CuAddress address, size_t bytes) {
    note("unmap pages %zu\n", bytes);
    return CU_SUCCESS;
}
CuResult cuMemSetAccess(CuAddress address, size_t bytes, const CuAccess *access, size_t count) {
    return CU_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
