/* How the runtime hands arguments to compiled kernels: the contract between the emitters and the drivers.
 *
 * The argument block is a KernelHeader and then the kernel's parameters in order, each aligned to its own size. An i1
 * takes one byte, 0 or 1.
 *
 * A driver may cut a grid into several dispatches, to respect the device's limits or to bound scratch memory. So a
 * program's id is `origin` plus its block's number in the dispatch, and its scratch memory starts at `scratch` plus
 * scratch_bytes times its block's position in the dispatch, counted with x fastest.
 *
 * A GPU kernel's `entry` is the offset in its image of the entry point's name, which ends with a zero byte.
 *
 * Vulkan: that name is "main". The block is the push constants if it has at most KERNEL_PUSH_BYTES bytes;
 *     otherwise the push constants are the 8-byte device address of the block.
 * Level Zero: the arguments are the header's six u32, the scratch pointer, and then
 *     one for each parameter.
 * CUDA: the image starts with a CudaImage. The first argument is the block, and the
 *     second and third, if there are box maps, are those as an array of CUtensorMap and their anchor.
 *     All its shared memory is dynamic.
 * CPU: the image is position-independent and needs no relocation. Its entry is a CpuKernel. */
#ifndef TILE_KERNEL_ABI_H
#define TILE_KERNEL_ABI_H

#include <stdint.h>

enum { KERNEL_PUSH_BYTES = 128 };
/* Vulkan code for subgroups of this size also runs on larger ones, unless it has matrices. */
enum { KERNEL_SMALLEST_SUBGROUP = 8 };

typedef struct {
    uint32_t grid[3];
    uint32_t origin[3];
    uint64_t scratch;
} KernelHeader;

/* After this come `map_count` BoxMaps, the PTX and the entry point's name, each with a zero byte at its end, and
 * the cubin if there is one. `ptx_bytes` counts the name too, and is a multiple of 8. */
typedef struct {
    uint16_t waits; /* for the kernel before it in the stream, so it may be started before that has ended */
    uint16_t map_count;
    uint32_t ptx_bytes;
} CudaImage;

/* A tensor map that serves boxes at any address. Its own address is the anchor: memory of the driver's, which the
 * hardware reads in place of what lies outside a box's bounds, so that it cannot be zero. The four axes are
 *
 *     column   `width` elements of `size` bytes
 *     row      `rows` rows, `pitch` bytes apart; a box that is cut short starts that many rows down
 *     low      steps of 2^BOX_LOW_SHIFT bytes
 *     high     steps of 2^BOX_HIGH_SHIFT bytes, which wrap around to reach what lies below the anchor
 *
 * The pitch and the width are constants, or if their offsets are not zero an i64 and an i32 in the argument block. */
typedef struct {
    int64_t pitch;
    int32_t width;
    uint16_t pitch_offset, width_offset;
    uint32_t rows;
    uint16_t swizzle, size;
} BoxMap;

enum { BOX_LOW_SHIFT = 4, BOX_HIGH_SHIFT = 34, BOX_MAP_BYTES = 128, BOX_MAP_ALIGNMENT = 64, MAX_BOX_MAPS = 64 };

/* Runs the programs (first_x .. end_x - 1, y, z), ignoring `origin` and `scratch`. `shared` is the calling thread's
 * own shared_bytes, aligned to 64. `follows` may be 1 if that is as an earlier program of this launch left it. */
typedef void (*CpuKernel)(const void *block, void *shared, uint32_t first_x, uint32_t end_x, uint32_t y, uint32_t z,
                          uint32_t follows);

#endif
