#include "codegen/targets.h"

#include <string.h>

/* In f16, bf16 and int8, each over 32 bytes of K. */
#define SHAPE(operands, sums, m, n, k, unit) {ELEMENT_##operands, ELEMENT_##sums, m, n, k, UNIT_##unit}
#define NARROW_TYPES(m, n, unit)                                                                                       \
    SHAPE(F16, F32, m, n, 16, unit), SHAPE(BF16, F32, m, n, 16, unit), SHAPE(I8, I32, m, n, 32, unit)

/* runtime/vulkan_chips.c asks the device for these. */
static const MatrixShape squares[] = {NARROW_TYPES(16, 16, SQUARES), NARROW_TYPES(16, 16, MATRICES)};
static const MatrixShape all_16x16[] = {SHAPE(F16, F32, 16, 16, 16, MATRICES), SHAPE(BF16, F32, 16, 16, 16, MATRICES),
                                        SHAPE(I8, I32, 16, 16, 16, MATRICES)};
static const MatrixShape half_16x16[] = {SHAPE(F16, F32, 16, 16, 16, MATRICES)};
static const MatrixShape half_8x16[] = {SHAPE(F16, F32, 8, 16, 16, MATRICES), SHAPE(I8, I32, 8, 16, 32, MATRICES)};
static const MatrixShape half_8x8[] = {SHAPE(F16, F32, 8, 8, 8, MATRICES)};

/* cl_intel_subgroup_matrix_multiply_accumulate: N is the smallest subgroup that the device has. */
static const MatrixShape xmx_16[] = {NARROW_TYPES(8, 16, COLUMNS)};
static const MatrixShape xmx_8[] = {NARROW_TYPES(8, 8, COLUMNS)};

/* PTX ISA, "Matrix Shape" of mma.sync and of wgmma.mma_async. A crew's N goes in steps that suit all its types. */
#define FRAGMENTS(operands, sums, k) {ELEMENT_##operands, ELEMENT_##sums, 16, 8, k, UNIT_FRAGMENTS}
#define CREWS(operands, sums, k) {ELEMENT_##operands, ELEMENT_##sums, 64, 16, k, UNIT_CREWS}
#define EACH_TYPE(UNIT) UNIT(F16, F32, 16), UNIT(BF16, F32, 16), UNIT(F32, F32, 8), UNIT(I8, I32, 32)

static const MatrixShape ampere[] = {EACH_TYPE(FRAGMENTS)};
static const MatrixShape hopper[] = {EACH_TYPE(CREWS), CREWS(F8E4, F32, 32), CREWS(F8E5, F32, 32),
                                     EACH_TYPE(FRAGMENTS)};

#define MATRICES(shapes) .matrices = (shapes), .matrix_count = COUNT_OF(shapes)

#define ANY_GPU                                                                                                        \
    .vector_bytes = 16, .aligned_vectors = true, .native_exp2 = true, .native_fma = true, .unrolls_loops = true
#define GPU ANY_GPU, .block_registers = 65536, .native_half = true, .half_conversions = true

#define VULKAN .name = "vulkan", .device_type = "vulkan", GPU

/* An NVIDIA multiprocessor since Volta (CUDA C++ Programming Guide, "Compute Capabilities"); an H100 has 132. */
#define NVIDIA                                                                                                         \
    .cores = 132, .speeds = {2840, 128, 71, 3000, 600, 2500, 50e6}, .subgroup_size = 32, .exact_subgroups = true,      \
    .max_threads = 1024, .thread_registers = 255, .atomic_float_add = true

#define CUDA                                                                                                           \
    .name = "cuda", .device_type = "cuda", GPU, NVIDIA, .shared_alignment = 1024, .bfloat_conversions = true,          \
    .exact_division = true, .quick_division = true, .atomic_half_add = true, .async_copies = true, .prefetches = true, \
    .schedules_reads = true, .paired_halves = true

/* What nearly every Vulkan device has. Chips that share it also share each kernel that has no use for their extras. */
#define SMALL_GPU                                                                                                      \
    .cores = 16, .speeds = {500, 32, 40, 200, 600, 5000, 0}, .subgroup_size = 8, .max_threads = 256,                   \
    .thread_registers = 64, .shared_bytes = 32 << 10

/* Any device with subgroups of exactly this size. */
#define WIDE_GPU(lanes)                                                                                                \
    .cores = 32, .speeds = {2000, 64, 60, 500, 600, 5000, 0}, .subgroup_size = (lanes), .exact_subgroups = true,       \
    .max_threads = 512, .thread_registers = (lanes) == 32 ? 255 : 128, .shared_bytes = 32 << 10

/* An Xe core. A subgroup has 128 registers, each a word for each lane of the smallest subgroup; with a matrix unit it
 * may have 256, and a block then 32 subgroups. */
#define INTEL(count, sizes)                                                                                            \
    .name = "level-zero", .device_type = "xpu", ANY_GPU, .native_half = true, .half_conversions = true,                \
    .cores = (count), .speeds = {2000, 64, 60, 400, 600, 5000, 0}, .subgroup_size = 16, .subgroup_sizes = (sizes),     \
    .max_subgroups = 32, .exact_subgroups = true, .max_threads = 512, .thread_registers = 128,                         \
    .block_registers = 512 * 256, .shared_bytes = 64 << 10, .atomic_float_add = true
#define XE2(count) INTEL(count, 16 | 32), .doubles_registers = true, .patches = true, MATRICES(xmx_16)

/* A CPU's shared memory is a buffer for each worker thread, so its limit only guards against absurd kernels. */
#define CPU(count, bytes, registers)                                                                                   \
    .name = "cpu", .device_type = "cpu", .cores = (count), .speeds = {100, 32, 20, 40, 0, 5000, 0},                    \
    .subgroup_size = 1, .exact_subgroups = true, .max_threads = 1, .thread_registers = (registers) * (bytes) / 4,      \
    .block_registers = (registers) * (bytes) / 4, .shared_bytes = 1 << 30, .vector_bytes = (bytes),                    \
    .vector_arithmetic = true, .masked_vectors = true, .exact_division = true, .quick_wide_division = true,            \
    .atomic_float_add = true

#define AVX512                                                                                                         \
    CPU(16, 64, 32), .native_fma = true, .native_scale = true, .half_conversions = true, .integer_pairs = true

/* clang-format off */
const Target targets[] = {
    /* Hopper; and any chip since Ampere, of which the smallest gives a block 99 KiB. */
    {CUDA, .chip = "sm_90a", .shared_bytes = 227 << 10, .byte_conversions = true, .box_copies = true,
     .atomic_bfloat_add = true, .crews = true, .max_cluster = 8, MATRICES(hopper)},
    {CUDA, .chip = "sm_80", .shared_bytes = 99 << 10, MATRICES(ampere)},

    /* NVIDIA's since Ampere, whose matrices are arranged as fragments. Its driver offers 48 KiB of shared memory. */
    {VULKAN, .chip = "fragments", NVIDIA, .shared_bytes = 48 << 10, MATRICES(squares)},
    /* Subgroups of 32 with 16x16x16 matrices, in three types or in f16 alone. */
    {VULKAN, .chip = "matrix16-all", WIDE_GPU(32), .only_by_name = true, MATRICES(all_16x16)},
    {VULKAN, .chip = "matrix16", WIDE_GPU(32), MATRICES(half_16x16)},
    {VULKAN, .chip = "matrix8x16", WIDE_GPU(16), .only_by_name = true, MATRICES(half_8x16)},
    /* Subgroups of 8 with 8x8x8 matrices, as Mesa's lavapipe offers. */
    {VULKAN, .chip = "matrix8", SMALL_GPU, .only_by_name = true, .unrolls_slowly = true, MATRICES(half_8x8)},
    {VULKAN, .chip = "subgroup32", WIDE_GPU(32), .only_by_name = true},
    {VULKAN, .chip = "generic", SMALL_GPU},
    /* The least that Vulkan 1.3 allows, without f16. */
    {.name = "vulkan", .chip = "minimal", .device_type = "vulkan", .only_by_name = true, ANY_GPU, .cores = 4, .speeds = {250, 16, 20, 30, 600, 5000, 0},
     .subgroup_size = 8, .max_threads = 128, .thread_registers = 64, .block_registers = 16384, .shared_bytes = 16 << 10},

    /* With the cores of a B580, a Max 1550's stack, an Arc 140V, a B390, an A770 and a Core Ultra 7 155H. */
    {XE2(20), .chip = "bmg"},
    {XE2(64), .chip = "pvc", .only_by_name = true},
    {XE2(8), .chip = "lnl", .only_by_name = true},
    {XE2(12), .chip = "ptl", .only_by_name = true},
    {INTEL(32, 8 | 16 | 32), .chip = "dg2", .doubles_registers = true, MATRICES(xmx_8)},
    {INTEL(8, 8 | 16 | 32), .chip = "mtl", .only_by_name = true},
    {INTEL(16, 16 | 32), .chip = "generic"},

    {AVX512, .chip = "x86-64-v4-amx", .bfloat_registers = true, .block_products = true},
    {AVX512, .chip = "x86-64-v4-bf16", .bfloat_registers = true, .bfloat_pairs = true},
    {AVX512, .chip = "x86-64-v4"},
    {CPU(8, 32, 16), .chip = "x86-64-v3", .native_fma = true, .half_conversions = true,
     .integer_pairs = true},
    {CPU(8, 16, 16), .chip = "x86-64-v2", .integer_pairs = true},
    {CPU(8, 16, 32), .chip = "aarch64", .only_by_name = true, .native_fma = true, .half_conversions = true},

    /* The interpreter runs the source's meaning, or the schedule for any target here. */
    {.name = "interp", .chip = "generic", .device_type = "cpu", GPU, NVIDIA, .shared_bytes = 48 << 10},
};
/* clang-format on */

const int target_count = COUNT_OF(targets);

const Target *target_find(const char *name, const char *chip) {
    for (int i = 0; i < target_count; i++)
        if (!strcmp(targets[i].name, name) && (!chip || !strcmp(targets[i].chip, chip)))
            return &targets[i];
    return NULL;
}
