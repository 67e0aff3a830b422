/* Spreads a row that is too wide for one block over the registers of a cluster, so that it is read only once. The
 * cluster's threads act as one large block, whose warps send their partial results to every block's shared memory. */
#ifndef TILEC_PASSES_MAPPED_SPREAD_H
#define TILEC_PASSES_MAPPED_SPREAD_H

#include "passes/pass.h"

enum { MOST_SPREAD_REDUCTIONS = 16 };

typedef struct {
    int blocks;  /* 0 if the kernel stays in one */
    int threads; /* of each */
} Spread;

/* For a tile-level kernel. */
Spread find_spread(const Job *job, Function *kernel);

static inline bool is_partial_reduction(const Op *op) {
    return op->opcode == OP_REDUCE && op->attributes[REDUCE_PARTIAL];
}

#endif
