/* How a chip's schedule moves data: read from the lane-level kernel, and from running its first block in the
 * interpreter.
 */
#ifndef TILEC_COMPILER_INSPECT_SCHEDULE_H
#define TILEC_COMPILER_INSPECT_SCHEDULE_H

#include "compiler/inspect/trial.h"

typedef enum { BY_SCALAR, BY_VECTOR, BY_MASKED_VECTOR, BY_ASYNC_COPY, BY_BOX, BY_MATRIX, BY_ATOMIC } Mechanism;

/* A lane-level operation on memory. */
typedef struct {
    const Op *op;
    bool is_shared, writes;
    Mechanism mechanism;
    int64_t width_bytes; /* of one access */
    double bytes;        /* that it moved in that block */
    int conflict_ways;   /* in shared memory: how many turns its first run took, for each one that it needed */
} Movement;

typedef VEC(Movement) Movements;

/* `budget` is a share of a second or so, after which the block is stopped. */
Movements schedule_movements(Context *context, const Launch *launch, double budget);

/* The one that did most of the work of a tile-level access, or NULL. */
const Movement *schedule_find(const Movements *movements, const Op *access);
const char *schedule_mechanism_name(Mechanism mechanism);

/* How many tiles of one loop's operand may be in shared memory or on their way; 1 without a pipeline. */
int schedule_stages(Context *context, const VariantTask *task);

#endif
