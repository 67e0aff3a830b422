/* How the runtime hands arguments to compiled kernels: the contract between the emitters and the drivers.
 *
 * The argument block is a KernelHeader and then the kernel's parameters in order, each aligned to its own size. An i1
 * takes one byte, 0 or 1.
 *
 * A driver may cut a grid into several dispatches, to respect the device's limits or to bound scratch memory. So a
 * program's id is `origin` plus its block's number in the dispatch, and its scratch memory starts at `scratch` plus
 * scratch_bytes times its block's position in the dispatch, counted with x fastest.
 *
 * Vulkan: the entry point is "main". The block is the push constants if it has at most KERNEL_PUSH_BYTES bytes;
 *     otherwise the push constants are the 8-byte device address of the block.
 * Level Zero: the entry point is "tile_kernel". Its arguments are the header's six u32, the scratch pointer, and then
 *     one for each parameter.
 * CPU: the image is position-independent and needs no relocation. Its entry is a CpuKernel. */
#ifndef TILE_KERNEL_ABI_H
#define TILE_KERNEL_ABI_H

#include <stdint.h>

enum { KERNEL_PUSH_BYTES = 128 };

typedef struct {
    uint32_t grid[3];
    uint32_t origin[3];
    uint64_t scratch;
} KernelHeader;

/* Runs the programs (first_x .. end_x - 1, y, z), ignoring `origin` and `scratch`. `shared` is the calling thread's
 * own shared_bytes, aligned to 64. */
typedef void (*CpuKernel)(const void *block, void *shared, uint32_t first_x, uint32_t end_x, uint32_t y, uint32_t z);

#endif
