/* Device memory with CUDA: plain, compressible, and kept in the cache. */
#include "runtime/cuda.h"

#include "tile/cuda.h"

#include <stdlib.h>

/* Compressible memory comes only from the calls that manage addresses and pages apart, and is freed by those. */
typedef struct CudaMapping {
    CuAddress address;
    size_t bytes;
    bool is_mapped;
    struct CudaMapping *next;
} CudaMapping;

static tile_status allocate(const CudaDevice *device, size_t bytes, void **address) {
    CuAddress allocated;
    TRY(CALL(device, MemAlloc, &allocated, bytes));
    *address = pointer_to(allocated);
    return TILE_OK;
}

tile_status tile_cuda_allocate(void *opened, size_t bytes, void **address) {
    const CudaDevice *device = opened;
    RETURN_IN_CONTEXT(device, allocate(device, bytes, address));
}

static void free_mapping(const CudaDevice *device, CudaMapping *mapping) {
    if (mapping->is_mapped)
        device->cu.MemUnmap(mapping->address, mapping->bytes);
    if (mapping->address)
        device->cu.MemAddressFree(mapping->address, mapping->bytes);
    free(mapping);
}

void tile_cuda_release(void *opened, void *address) {
    CudaDevice *device = opened;
    pthread_mutex_lock(&device->lock);
    CudaMapping **link = &device->mappings;
    while (*link && (*link)->address != (uintptr_t)address)
        link = &(*link)->next;
    CudaMapping *mapping = *link;
    if (mapping)
        *link = mapping->next;
    pthread_mutex_unlock(&device->lock);

    const CudaVisit visit = cuda_enter(device);
    if (mapping)
        free_mapping(device, mapping);
    else
        device->cu.MemFree((uintptr_t)address);
    cuda_leave(device, visit);
}

static tile_status map_pages(const CudaDevice *device, uint64_t pages, CudaMapping *mapping) {
    CuMemoryProperties granted;
    TRY(CALL(device, MemGetAllocationPropertiesFromHandle, &granted, pages));
    if (granted.compression != CU_MEMORY_COMPRESSED)
        return FAIL(TILE_UNSUPPORTED, "the device has no compressible memory left");
    TRY(CALL(device, MemAddressReserve, &mapping->address, mapping->bytes, 0, 0, 0));
    TRY(CALL(device, MemMap, mapping->address, mapping->bytes, 0, pages, 0));
    mapping->is_mapped = true;
    return CALL(device, MemSetAccess, mapping->address, mapping->bytes,
                &(CuAccess){granted.location, CU_MEMORY_READ_WRITE}, 1);
}

static tile_status map_compressible(const CudaDevice *device, size_t bytes, CudaMapping *mapping) {
    int compresses;
    TRY(CALL(device, DeviceGetAttribute, &compresses, CU_DEVICE_COMPRESSES, device->handle));
    if (!compresses)
        return FAIL(TILE_UNSUPPORTED, "the device has no compressible memory");
    const CuMemoryProperties properties = {.type = CU_MEMORY_PINNED,
                                           .location = {CU_MEMORY_ON_DEVICE, device->handle},
                                           .compression = CU_MEMORY_COMPRESSED};
    size_t page_bytes;
    TRY(CALL(device, MemGetAllocationGranularity, &page_bytes, &properties, 0));
    mapping->bytes = align_up(smaller(bytes, PLAN_MAX_BYTES), page_bytes);
    uint64_t pages;
    TRY(CALL(device, MemCreate, &pages, mapping->bytes, &properties, 0));
    tile_status status = map_pages(device, pages, mapping);
    device->cu.MemRelease(pages); /* they last as long as they are mapped */
    return status;
}

tile_status tile_cuda_allocate_compressible(tile_device *device, size_t bytes, void **address) {
    *address = NULL;
    TRY(tile_device_require(device, &tile_cuda_driver, "compress memory"));
    if (bytes == 0)
        return TILE_OK;
    CudaDevice *cuda = device->state;
    CudaMapping *mapping = calloc(1, sizeof *mapping);
    if (!mapping)
        return OUT_OF_MEMORY();
    const CudaVisit visit = cuda_enter(cuda);
    tile_status status = visit.status == TILE_OK ? map_compressible(cuda, bytes, mapping) : visit.status;
    if (status != TILE_OK)
        free_mapping(cuda, mapping);
    cuda_leave(cuda, visit);
    if (status != TILE_OK)
        return status;
    *address = pointer_to(mapping->address);
    pthread_mutex_lock(&cuda->lock);
    mapping->next = cuda->mappings;
    cuda->mappings = mapping;
    pthread_mutex_unlock(&cuda->lock);
    return TILE_OK;
}

/* Of a range that is larger than the part set aside, only that share is kept, or its lines would evict each other. */
static tile_status set_window(CudaStream *stream, const void *address, size_t bytes) {
    const CudaDevice *device = stream->device;
    int most_kept, widest;
    TRY(CALL(device, DeviceGetAttribute, &most_kept, CU_DEVICE_PERSISTING_BYTES, device->handle));
    TRY(CALL(device, DeviceGetAttribute, &widest, CU_DEVICE_WINDOW_BYTES, device->handle));
    if (most_kept == 0)
        return FAIL(TILE_UNSUPPORTED, "the device cannot set a part of its cache aside");
    bytes = smaller(bytes, (size_t)widest);
    const size_t kept = smaller(bytes, (size_t)most_kept);
    TRY(CALL(device, StreamSynchronize, stream->handle));
    stream->window = (CuWindow){0};
    TRY(cuda_check(device, device->cu.CtxResetPersistingL2Cache(), "cuCtxResetPersistingL2Cache"));
    TRY(CALL(device, CtxSetLimit, CU_LIMIT_PERSISTING_BYTES, kept));
    if (bytes > 0)
        stream->window =
            (CuWindow){address, bytes, (float)kept / (float)bytes, CU_ACCESS_PERSISTING, CU_ACCESS_STREAMING};
    return TILE_OK;
}

static tile_status keep_in_cache(CudaStream *stream, const void *address, size_t bytes) {
    RETURN_IN_CONTEXT(stream->device, set_window(stream, address, bytes));
}

tile_status tile_cuda_keep_in_cache(tile_stream *stream, const void *address, size_t bytes) {
    TRY(tile_device_require(stream->device, &tile_cuda_driver, "keep memory in its cache"));
    RETURN_LOCKED(stream, keep_in_cache(stream->state, address, bytes));
}
