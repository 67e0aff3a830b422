/* How blocks with dots on squares share a core. */
#ifndef TILEC_PASSES_MAPPED_SQUARES_H
#define TILEC_PASSES_MAPPED_SQUARES_H

#include "passes/common/dots.h"

static inline bool has_squares(const KernelSizes *sizes) {
    return sizes->open_matrix && sizes->open_matrix->unit == UNIT_SQUARES;
}

/* How many of the kernel's blocks a core can run at once, if they have the fewest warps and one slot for each operand.
 * It is 1 for a kernel without squares. */
int squares_residents(const Job *job, const KernelSizes *sizes);

/* The shared memory that a block can use without driving one of those off the core. */
static inline int64_t shared_allowance(const Job *job, const KernelSizes *sizes) {
    return job->target->shared_bytes / squares_residents(job, sizes);
}

/* Beside squares, such a store borrows the first all_strips_bytes of shared memory for as long as it lasts. */
static inline bool has_strips(const Op *op) {
    return op->opcode == OP_STORE && op->attributes[STORE_STRIPS];
}

#endif
