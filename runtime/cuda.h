/* What the files of the CUDA driver share. */
#ifndef TILE_CUDA_INTERNAL_H
#define TILE_CUDA_INTERNAL_H

#include "runtime/cuda_abi.h"
#include "runtime/device.h"
#include "runtime/kernel_abi.h"

enum { CUDA_HOPPER = 9, CUDA_CACHED_MAPS = 128 };

typedef struct {
    CuFunctions cu;
    CuDevice handle;
    CuContext *context;
    bool is_primary;
    bool overlaps_kernels; /* those of one call, by programmatic dependent launch */
    int major, cores, shared_bytes;

    pthread_mutex_t lock;         /* over the rest */
    CuAddress anchor;             /* of all box maps; allocated with the first kernel that has one */
    struct CudaMapping *mappings; /* the compressible allocations */
} CudaDevice;

typedef struct {
    CuTensorMap encoded;
    BoxMap map; /* with its pitch and width filled in, and no offsets */
} CudaCachedMap;

typedef struct {
    CudaDevice *device;
    CuStream *handle;
    bool is_wrapped;
    CuWindow window;     /* empty if no memory is to stay in the cache */
    Buffer events;       /* CuEvent pointers, made as marks need them */
    CudaCachedMap *maps; /* CUDA_CACHED_MAPS by their hash, or NULL before the first */
} CudaStream;

tile_status tile_cuda_failure(const CudaDevice *device, CuResult result, const char *function);

static inline tile_status cuda_check(const CudaDevice *device, CuResult result, const char *function) {
    return result == CU_SUCCESS ? TILE_OK : tile_cuda_failure(device, result, function);
}

#define CALL(device, function, ...) cuda_check(device, (device)->cu.function(__VA_ARGS__), "cu" #function)

/* What cuda_leave must put back. */
typedef struct {
    tile_status status; /* unless it is TILE_OK, the context is not current */
    bool has_pushed, has_relaxed;
    int capture_mode;
} CudaVisit;

static inline tile_status cuda_make_current(const CudaDevice *device, CudaVisit *visit) {
    CuContext *current;
    TRY(CALL(device, CtxGetCurrent, &current));
    if (current != device->context) {
        TRY(CALL(device, CtxPushCurrent, device->context));
        visit->has_pushed = true;
    }
    TRY(CALL(device, ThreadExchangeStreamCaptureMode, &visit->capture_mode));
    visit->has_relaxed = true;
    return TILE_OK;
}

/* Makes the device's context current. It also allows loading and allocating while a graph is being captured, which
 * CUDA forbids by default only because the graph will not repeat them. */
static inline CudaVisit cuda_enter(const CudaDevice *device) {
    CudaVisit visit = {.capture_mode = CU_CAPTURE_RELAXED};
    visit.status = cuda_make_current(device, &visit);
    return visit;
}

static inline void cuda_leave(const CudaDevice *device, CudaVisit visit) {
    if (visit.has_relaxed)
        device->cu.ThreadExchangeStreamCaptureMode(&visit.capture_mode);
    if (visit.has_pushed)
        device->cu.CtxPopCurrent(&(CuContext *){NULL});
}

/* The end of a function that does one thing in the device's context. */
#define RETURN_IN_CONTEXT(device, call)                                                                                \
    const CudaVisit visit = cuda_enter(device);                                                                        \
    const tile_status outcome = visit.status == TILE_OK ? (call) : visit.status;                                       \
    cuda_leave(device, visit);                                                                                         \
    return outcome

/* Parts of tile_cuda_driver. */
tile_status tile_cuda_load(void *opened, const tile_kernel *kernel, const void *image, size_t bytes, void **loaded);
void tile_cuda_unload(void *opened, void *loaded);
tile_status tile_cuda_launch(void *opened, const tile_launch *launch);
tile_status tile_cuda_allocate(void *opened, size_t bytes, void **address);
void tile_cuda_release(void *opened, void *address);

#endif
