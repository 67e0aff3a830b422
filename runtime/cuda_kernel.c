/* Loading and launching kernels with CUDA. An image is as runtime/kernel_abi.h describes it. */
#include "runtime/checksum.h"
#include "runtime/cuda.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024, PORTABLE_CLUSTER = 8, MAX_LAUNCH_ATTRIBUTES = 3, LOG_BYTES = 1024 };
/* NVIDIA's release notes (driver 595, known issues) say that a map with gaps needs 128 KiB behind its address. */
enum { ANCHOR_BYTES = 256 << 10 };

typedef struct {
    CuModule *module;
    CuFunction *function;
    uint32_t resident_blocks; /* of a persistent kernel: how many the device runs at once */
    bool waits;
    uint32_t map_count;
    BoxMap maps[];
} LoadedKernel;

static tile_status check_image(const tile_kernel *kernel, const CudaImage *head, size_t bytes) {
    bool is_sound = bytes >= sizeof *head && head->map_count <= MAX_BOX_MAPS && head->ptx_bytes > 0 &&
                    sizeof *head + (head->map_count * sizeof(BoxMap)) + head->ptx_bytes <= bytes;
    const BoxMap *maps = (const BoxMap *)(head + 1);
    for (uint32_t i = 0; is_sound && i < head->map_count; i++)
        is_sound = maps[i].size > 0 && maps[i].pitch_offset + sizeof maps[i].pitch <= kernel->block_bytes &&
                   maps[i].width_offset + sizeof maps[i].width <= kernel->block_bytes;
    return is_sound ? TILE_OK : FAIL(TILE_BAD_BUNDLE, "its image is not one for CUDA");
}

/* The cubin may be for another chip, or from a toolkit that is newer than the driver. Then the driver compiles the PTX.
 */
static tile_status load_module(const CudaDevice *device, const CudaImage *head, size_t bytes, CuModule **module) {
    const char *ptx = (const char *)(head + 1) + (head->map_count * sizeof(BoxMap)), *cubin = ptx + head->ptx_bytes;
    if (cubin < (const char *)head + bytes && device->cu.ModuleLoadDataEx(module, cubin, 0, NULL, NULL) == CU_SUCCESS)
        return TILE_OK;
    char log[LOG_BYTES] = "";
    int options[] = {CU_JIT_ERROR_LOG, CU_JIT_ERROR_LOG_BYTES};
    void *values[] = {log, pointer_to(sizeof log - 1)};
    tile_status status = CALL(device, ModuleLoadDataEx, module, ptx, LENGTH_OF(options), options, values);
    if (status == TILE_OK)
        return TILE_OK;
    *module = NULL;
    return log[0] ? FAIL(status, "the driver's compiler refused it: %s", log) : status;
}

/* Of one program, or one cluster of a persistent kernel. */
static CuLaunchConfig configure(const tile_kernel *kernel, CuLaunchAttribute *attributes) {
    CuLaunchConfig config = {.grid = {kernel->cluster, 1, 1},
                             .block = {kernel->threads, 1, 1},
                             .shared_bytes = (unsigned)kernel->shared_bytes,
                             .attributes = attributes};
    if (kernel->cluster > 1)
        attributes[config.attribute_count++] =
            (CuLaunchAttribute){CU_LAUNCH_CLUSTER, .cluster = {kernel->cluster, 1, 1}};
    return config;
}

static tile_status count_resident_blocks(const CudaDevice *device, const tile_kernel *kernel, LoadedKernel *loaded) {
    CuLaunchAttribute attribute;
    const CuLaunchConfig config = configure(kernel, &attribute);
    int count;
    if (kernel->cluster > 1)
        TRY(CALL(device, OccupancyMaxActiveClusters, &count, loaded->function, &config));
    else
        TRY(CALL(device, OccupancyMaxActiveBlocksPerMultiprocessor, &count, loaded->function, (int)kernel->threads,
                 kernel->shared_bytes));
    loaded->resident_blocks = (uint32_t)count * (kernel->cluster > 1 ? kernel->cluster : (uint32_t)device->cores);
    return count > 0 ? TILE_OK : FAIL(TILE_UNSUPPORTED, "the device has no room for one of its blocks or clusters");
}

static tile_status allocate_anchor(CudaDevice *device) {
    pthread_mutex_lock(&device->lock);
    tile_status status = device->anchor ? TILE_OK : CALL(device, MemAlloc, &device->anchor, ANCHOR_BYTES);
    pthread_mutex_unlock(&device->lock);
    return status;
}

static tile_status set_up_kernel(CudaDevice *device, const tile_kernel *kernel, const CudaImage *head, size_t bytes,
                                 LoadedKernel *loaded) {
    if (head->map_count)
        TRY(allocate_anchor(device));
    TRY(load_module(device, head, bytes, &loaded->module));
    TRY(CALL(device, ModuleGetFunction, &loaded->function, loaded->module, (const char *)head + kernel->entry));
    TRY(CALL(device, FuncSetAttribute, loaded->function, CU_FUNCTION_SHARED_BYTES, (int)kernel->shared_bytes));
    if (kernel->cluster > PORTABLE_CLUSTER)
        TRY(CALL(device, FuncSetAttribute, loaded->function, CU_FUNCTION_ALLOWS_LARGE_CLUSTERS, true));
    return kernel->persistent ? count_resident_blocks(device, kernel, loaded) : TILE_OK;
}

void tile_cuda_unload(void *opened, void *loaded) {
    const CudaDevice *device = opened;
    LoadedKernel *kernel = loaded;
    const CudaVisit visit = cuda_enter(device);
    if (kernel->module)
        device->cu.ModuleUnload(kernel->module);
    cuda_leave(device, visit);
    free(kernel);
}

tile_status tile_cuda_load(void *opened, const tile_kernel *kernel, const void *image, size_t bytes, void **loaded) {
    CudaDevice *device = opened;
    const CudaImage *head = image;
    TRY(check_image(kernel, head, bytes));
    TRY(tile_block_check(kernel, MAX_THREADS, (uint32_t)device->shared_bytes));
    LoadedKernel *made = calloc(1, sizeof *made + (head->map_count * sizeof(BoxMap)));
    if (!made)
        return OUT_OF_MEMORY();
    made->waits = head->waits;
    made->map_count = head->map_count;
    memcpy(made->maps, head + 1, head->map_count * sizeof(BoxMap));
    const CudaVisit visit = cuda_enter(device);
    tile_status status = visit.status == TILE_OK ? set_up_kernel(device, kernel, head, bytes, made) : visit.status;
    cuda_leave(device, visit);
    if (status == TILE_OK)
        *loaded = made;
    else
        tile_cuda_unload(opened, made);
    return status;
}

static tile_status encode_map(const CudaDevice *device, const BoxMap *map, CuTensorMap *encoded) {
    const int type = map->size == 1   ? CU_MAP_U8
                     : map->size == 2 ? CU_MAP_U16
                     : map->size == 4 ? CU_MAP_U32
                                      : CU_MAP_U64;
    const int swizzle = map->swizzle == 32   ? CU_MAP_SWIZZLE_32
                        : map->swizzle == 64 ? CU_MAP_SWIZZLE_64
                                             : CU_MAP_SWIZZLE_128;
    const uint64_t extents[] = {(uint64_t)map->width, map->rows, 1ULL << (BOX_HIGH_SHIFT - BOX_LOW_SHIFT),
                                1ULL << (64 - BOX_HIGH_SHIFT)};
    const uint64_t strides[] = {(uint64_t)map->pitch, 1ULL << BOX_LOW_SHIFT, 1ULL << BOX_HIGH_SHIFT};
    const uint32_t box[] = {map->swizzle / map->size, map->rows, 1, 1}, steps[] = {1, 1, 1, 1};
    tile_status status =
        CALL(device, TensorMapEncodeTiled, encoded, type, LENGTH_OF(extents), pointer_to(device->anchor), extents,
             strides, box, steps, 0, swizzle, CU_MAP_PROMOTE_256, 0);
    if (status == TILE_OK)
        return TILE_OK;
    return FAIL(status, "cannot copy rows of %d elements that are %" PRId64 " bytes apart: %s", map->width, map->pitch,
                tile_error());
}

/* A map holds no address, so a program needs few, and nearly every launch finds them all in the stream's cache. */
static tile_status find_map(CudaStream *stream, BoxMap map, const char *block, CuTensorMap *encoded) {
    if (!stream->maps) {
        stream->maps = aligned_alloc(_Alignof(CudaCachedMap), CUDA_CACHED_MAPS * sizeof *stream->maps);
        if (!stream->maps)
            return OUT_OF_MEMORY();
        memset(stream->maps, 0, CUDA_CACHED_MAPS * sizeof *stream->maps);
    }
    if (map.pitch_offset)
        memcpy(&map.pitch, block + map.pitch_offset, sizeof map.pitch);
    if (map.width_offset)
        memcpy(&map.width, block + map.width_offset, sizeof map.width);
    map.pitch_offset = map.width_offset = 0;
    CudaCachedMap *cached = &stream->maps[checksum(&map, sizeof map) % CUDA_CACHED_MAPS];
    if (memcmp(&cached->map, &map, sizeof map) != 0) {
        TRY(encode_map(stream->device, &map, encoded));
        *cached = (CudaCachedMap){*encoded, map};
    }
    *encoded = cached->encoded;
    return TILE_OK;
}

static tile_status launch_kernel(CudaStream *stream, const tile_launch *launch) {
    const tile_kernel *kernel = launch->kernel;
    const LoadedKernel *loaded = launch->loaded;
    CuTensorMap maps[MAX_BOX_MAPS];
    for (uint32_t i = 0; i < loaded->map_count; i++)
        TRY(find_map(stream, loaded->maps[i], launch->block, &maps[i]));

    CuLaunchAttribute attributes[MAX_LAUNCH_ATTRIBUTES];
    CuLaunchConfig config = configure(kernel, attributes);
    config.stream = stream->handle;
    for (int axis = 0; axis < 3; axis++)
        config.grid[axis] *= launch->count[axis];
    if (kernel->persistent)
        config.grid[0] = (unsigned)smaller(launch->count[0], loaded->resident_blocks);
    if (launch->follows && loaded->waits && stream->device->overlaps_kernels)
        attributes[config.attribute_count++] = (CuLaunchAttribute){CU_LAUNCH_MAY_OVERLAP, .may_overlap = true};
    if (stream->window.bytes)
        attributes[config.attribute_count++] = (CuLaunchAttribute){CU_LAUNCH_WINDOW, .window = stream->window};
    return CALL(stream->device, LaunchKernelEx, &config, loaded->function,
                (void *[]){(void *)launch->block, maps, &stream->device->anchor}, NULL);
}

tile_status tile_cuda_launch(void *opened, const tile_launch *launch) {
    CudaStream *stream = opened;
    RETURN_IN_CONTEXT(stream->device, launch_kernel(stream, launch));
}
