#include "codegen/targets.h"

#include <string.h>

static const MatrixShape half_16x16x16[] = {{ELEMENT_F16, ELEMENT_F32, 16, 16, 16}};
static const MatrixShape half_8x8x8[] = {{ELEMENT_F16, ELEMENT_F32, 8, 8, 8}};

#define MATRICES(shapes) .matrices = (shapes), .matrix_count = COUNT_OF(shapes)
#define GPU .vector_bytes = 16, .aligned_vectors = true, .native_exp2 = true, .native_half = true
#define VULKAN .name = "vulkan", .device_type = "vulkan", GPU

/* A CPU's shared memory is a buffer for each worker thread, so its limit only guards against absurd kernels. */
#define CPU(chip_name, bytes, registers)                                                                               \
    {.name = "cpu",                                                                                                    \
     .chip = (chip_name),                                                                                              \
     .device_type = "cpu",                                                                                             \
     .subgroup_size = 1,                                                                                               \
     .exact_subgroups = true,                                                                                          \
     .max_threads = 1,                                                                                                 \
     .thread_registers = (registers) * (bytes) / 4,                                                                    \
     .block_registers = (registers) * (bytes) / 4,                                                                     \
     .shared_bytes = 1 << 30,                                                                                          \
     .vector_bytes = (bytes),                                                                                          \
     .vector_arithmetic = true}

/* NVIDIA's register file since Volta (CUDA C++ Programming Guide, compute capabilities). */
#define NVIDIA_CORE                                                                                                    \
    .subgroup_size = 32, .exact_subgroups = true, .max_threads = 1024, .thread_registers = 255, .block_registers = 65536

const Target targets[] = {
    /* Subgroups of 32 with 16x16x16 matrices and 48 KiB of shared memory, as NVIDIA's driver offers. */
    {VULKAN, .chip = "matrix16", NVIDIA_CORE, .shared_bytes = 48 << 10, MATRICES(half_16x16x16)},
    /* Subgroups of 8 with 8x8x8 matrices, as Mesa's lavapipe offers. */
    {VULKAN, .chip = "matrix8", .subgroup_size = 8, .exact_subgroups = true, .max_threads = 256,
     .thread_registers = 255, .block_registers = 65536, .shared_bytes = 32 << 10, MATRICES(half_8x8x8)},
    {VULKAN, .chip = "generic", .subgroup_size = 8, .max_threads = 256, .thread_registers = 255,
     .block_registers = 65536, .shared_bytes = 32 << 10},

    /* Intel's Xe cores give a thread of 16 lanes 128 registers, 64 bytes each on Xe2. */
    {.name = "level-zero",
     .chip = "generic",
     .device_type = "xpu",
     GPU,
     .subgroup_size = 16,
     .exact_subgroups = true,
     .max_threads = 512,
     .thread_registers = 128,
     .block_registers = 65536,
     .shared_bytes = 32 << 10},

    CPU("x86-64-v4", 64, 32),
    CPU("x86-64-v3", 32, 16),
    CPU("x86-64-v2", 16, 16),

    /* The interpreter runs the source's meaning, or the schedule for any target here. The second entry describes a GPU
     * with asynchronous copies and an H100's shared memory, for which there is no emitter. */
    {.name = "interp", .chip = "generic", .device_type = "cpu", GPU, NVIDIA_CORE, .shared_bytes = 48 << 10},
    {.name = "interp",
     .chip = "async",
     .device_type = "cpu",
     GPU,
     NVIDIA_CORE,
     .shared_bytes = 227 << 10,
     .async_copies = true,
     MATRICES(half_16x16x16)},
};

const int target_count = COUNT_OF(targets);

const Target *target_find(const char *name, const char *chip) {
    for (int i = 0; i < target_count; i++)
        if (!strcmp(targets[i].name, name) && !strcmp(targets[i].chip, chip))
            return &targets[i];
    return NULL;
}
