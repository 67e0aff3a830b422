/* What a device can do. Passes read these facts, and never ask which target they describe. */
#ifndef TILEC_PASSES_TARGET_H
#define TILEC_PASSES_TARGET_H

#include "ir/type.h"

/* Which of the lane level's products (ir/ops.def) a matrix unit takes. All but the first hold their sums in plain
 * registers. The last two take matrices of a known arrangement: that of fragments, or a column for each lane. */
typedef enum { UNIT_MATRICES, UNIT_FRAGMENTS, UNIT_CREWS, UNIT_SQUARES, UNIT_COLUMNS } MatrixUnit;

static inline bool unit_is_arranged(MatrixUnit unit) {
    return unit == UNIT_SQUARES || unit == UNIT_COLUMNS;
}

/* One product of a matrix unit: operands[m, k] x operands[k, n] + accumulator[m, n]. f32 operands mean tf32. */
typedef struct {
    Element operands, accumulator;
    int m, n, k;
    MatrixUnit unit;
} MatrixShape;

/* Of a typical device, for the cost model. Each speed is what can be reached in a nanosecond. */
typedef struct {
    double products;       /* one core's multiplications in dots of 16-bit elements */
    double operations;     /* its simple operations on single elements */
    double cache_bytes;    /* that one core loads from the cache that all of them share */
    double memory_bytes;   /* that the whole device reads or writes */
    double wait_ns;        /* for a load that has not been started early */
    double launch_ns;      /* that one more dispatch adds */
    double cache_capacity; /* in bytes, where there are box copies */
} Speeds;

typedef struct {
    const char *name; /* of the driver that runs it */
    const char *chip;
    const char *device_type; /* what a launcher sees as `device.type` */
    bool only_by_name;       /* a bundle has it only if the user names the chip */

    int cores; /* of a typical device, for the cost model */
    Speeds speeds;
    int subgroup_size;
    int subgroup_sizes;     /* if a kernel may choose, the sum of the choices; and then a block has at most... */
    int max_subgroups;      /* ...so many */
    bool exact_subgroups;   /* otherwise the device's subgroups may be larger, each holding several of this size */
    int max_threads;        /* in a block; 1 on a CPU */
    int thread_registers;   /* 32-bit registers that one thread can use... */
    int block_registers;    /* ...and that a block's threads can use together */
    bool doubles_registers; /* whether a kernel may have twice the registers, and a core then half the threads */
    int64_t shared_bytes;
    int shared_alignment;   /* of its start, where that is more than 64 */
    int vector_bytes;       /* the widest access of one thread */
    bool aligned_vectors;   /* whether such an access must be aligned to its size */
    bool masked_vectors;    /* whether such an access can skip elements */
    bool vector_arithmetic; /* whether a thread computes on vectors, or only moves them */
    bool unrolls_loops;     /* whether its own compiler unrolls a loop when asked, and keeps the arrays in registers */
    bool unrolls_slowly;    /* whether that takes its compiler so long that it is not asked to */
    bool async_copies;      /* whether device memory can be copied to shared memory behind a thread's back */
    bool prefetches;        /* whether a GPU thread can ask for memory to be brought to a cache */
    bool schedules_reads;   /* whether its own compiler moves reads to suit the registers, and heeds start_reads */
    bool box_copies;        /* whether it has boxes and signals (ir/ops.def) */
    bool crews;             /* whether it has crews, and fragment_write */
    bool patches;           /* whether it has those (ir/ops.def) */
    bool bfloat_pairs;      /* whether it has a quick pair_multiply of bf16... */
    bool integer_pairs;     /* ...and of i16 */
    bool block_products;    /* whether it has block_multiply */
    int max_cluster;        /* blocks; 0 if it has no clusters */

    bool native_exp2, native_fma;
    bool native_scale;        /* whether it has scale (ir/ops.def) */
    bool native_half;         /* f16 arithmetic */
    bool paired_halves;       /* sums and products of f16 and of bf16, of one value or of two in a word */
    bool half_conversions;    /* between f16 and f32 */
    bool bfloat_conversions;  /* from f32 to bf16, of one value or of two into a word */
    bool byte_conversions;    /* from f32 to f8 and from f8 to f16, likewise */
    bool bfloat_registers;    /* two registers of f32 convert to one of bf16, if none is subnormal */
    bool quick_division;      /* besides the exact ones there are loose f32 division, square root and rsqrt */
    bool exact_division;      /* f32 division and square root round correctly */
    bool quick_wide_division; /* a 64-bit division takes a short way by itself when its operands are small */
    bool atomic_float_add;    /* of f32 */
    bool atomic_half_add;     /* of f16 and f64 */
    bool atomic_bfloat_add;

    const MatrixShape *matrices; /* the best first */
    int matrix_count;
} Target;

#endif
