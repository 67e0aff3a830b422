#include "codegen/targets.h"

#include <string.h>

static const MatrixShape half_16x16x16[] = {{ELEMENT_F16, ELEMENT_F32, 16, 16, 16, UNIT_MATRICES}};
static const MatrixShape half_8x8x8[] = {{ELEMENT_F16, ELEMENT_F32, 8, 8, 8, UNIT_MATRICES}};

/* PTX ISA, "Matrix Shape" of mma.sync and of wgmma.mma_async. A crew's N goes in steps that suit all its types. */
#define FRAGMENTS(operands, sums, k) {ELEMENT_##operands, ELEMENT_##sums, 16, 8, k, UNIT_FRAGMENTS}
#define CREWS(operands, sums, k) {ELEMENT_##operands, ELEMENT_##sums, 64, 16, k, UNIT_CREWS}
#define EACH_TYPE(UNIT) UNIT(F16, F32, 16), UNIT(BF16, F32, 16), UNIT(F32, F32, 8), UNIT(I8, I32, 32)

static const MatrixShape ampere[] = {EACH_TYPE(FRAGMENTS)};
static const MatrixShape hopper[] = {EACH_TYPE(CREWS), CREWS(F8E4, F32, 32), CREWS(F8E5, F32, 32),
                                     EACH_TYPE(FRAGMENTS)};

#define MATRICES(shapes) .matrices = (shapes), .matrix_count = COUNT_OF(shapes)

#define GPU                                                                                                            \
    .block_registers = 65536, .vector_bytes = 16, .aligned_vectors = true, .native_exp2 = true, .native_fma = true,    \
    .native_half = true, .half_conversions = true, .unrolls_loops = true

#define VULKAN .name = "vulkan", .device_type = "vulkan", GPU

/* An NVIDIA multiprocessor since Volta (CUDA C++ Programming Guide, "Compute Capabilities"); an H100 has 132. */
#define NVIDIA                                                                                                         \
    .cores = 132, .speeds = {2840, 71, 3000, 600, 2500, 50e6}, .subgroup_size = 32, .exact_subgroups = true,           \
    .max_threads = 1024, .thread_registers = 255, .atomic_float_add = true

#define CUDA                                                                                                           \
    .name = "cuda", .device_type = "cuda", GPU, NVIDIA, .shared_alignment = 1024, .bfloat_conversions = true,          \
    .exact_division = true, .quick_division = true, .atomic_half_add = true, .async_copies = true, .prefetches = true

/* What nearly every Vulkan device has. Chips that share it also share each kernel that has no use for their extras. */
#define SMALL_GPU                                                                                                      \
    .cores = 16, .speeds = {500, 40, 200, 600, 5000, 0}, .subgroup_size = 8, .max_threads = 256,                       \
    .thread_registers = 64, .shared_bytes = 32 << 10

/* A CPU's shared memory is a buffer for each worker thread, so its limit only guards against absurd kernels. */
#define CPU(bytes, registers)                                                                                          \
    .name = "cpu", .device_type = "cpu", .cores = 8, .speeds = {100, 20, 40, 0, 5000, 0}, .subgroup_size = 1,          \
    .exact_subgroups = true, .max_threads = 1, .thread_registers = (registers) * (bytes) / 4,                          \
    .block_registers = (registers) * (bytes) / 4, .shared_bytes = 1 << 30, .vector_bytes = (bytes),                    \
    .vector_arithmetic = true, .masked_vectors = true, .exact_division = true, .quick_wide_division = true,            \
    .atomic_float_add = true

#define AVX512 CPU(64, 32), .native_fma = true, .half_conversions = true, .integer_pairs = true

/* clang-format off */
const Target targets[] = {
    /* Hopper; and any chip since Ampere, of which the smallest gives a block 99 KiB. */
    {CUDA, .chip = "sm_90a", .shared_bytes = 227 << 10, .byte_conversions = true, .box_copies = true,
     .atomic_bfloat_add = true, .crews = true, .max_cluster = 8, MATRICES(hopper)},
    {CUDA, .chip = "sm_80", .shared_bytes = 99 << 10, MATRICES(ampere)},

    /* Subgroups of 32 with 16x16x16 matrices and 48 KiB of shared memory, as NVIDIA's driver offers. */
    {VULKAN, .chip = "matrix16", NVIDIA, .shared_bytes = 48 << 10, MATRICES(half_16x16x16)},
    /* Subgroups of 8 with 8x8x8 matrices, as Mesa's lavapipe offers. */
    {VULKAN, .chip = "matrix8", SMALL_GPU, MATRICES(half_8x8x8)},
    {VULKAN, .chip = "generic", SMALL_GPU},

    /* Intel's Xe2 gives a subgroup of 16 lanes 128 registers of 64 bytes. */
    {.name = "level-zero", .chip = "generic", .device_type = "xpu", GPU, .cores = 16, .speeds = {2000, 60, 400, 600, 5000, 0}, .subgroup_size = 16,
     .exact_subgroups = true, .max_threads = 512, .thread_registers = 128, .shared_bytes = 32 << 10,
     .atomic_float_add = true},

    {AVX512, .chip = "x86-64-v4-amx", .bfloat_pairs = true, .block_products = true},
    {AVX512, .chip = "x86-64-v4-bf16", .bfloat_pairs = true},
    {AVX512, .chip = "x86-64-v4"},
    {CPU(32, 16), .chip = "x86-64-v3", .native_fma = true, .half_conversions = true,
     .integer_pairs = true},
    {CPU(16, 16), .chip = "x86-64-v2", .integer_pairs = true},
    {CPU(16, 32), .chip = "aarch64", .only_by_name = true, .native_fma = true, .half_conversions = true},

    /* The interpreter runs the source's meaning, or the schedule for any target here. */
    {.name = "interp", .chip = "generic", .device_type = "cpu", GPU, NVIDIA, .shared_bytes = 48 << 10},
};
/* clang-format on */

const int target_count = COUNT_OF(targets);

const Target *target_find(const char *name, const char *chip) {
    for (int i = 0; i < target_count; i++)
        if (!strcmp(targets[i].name, name) && !strcmp(targets[i].chip, chip))
            return &targets[i];
    return NULL;
}
