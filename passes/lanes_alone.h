/* The parts of `vectorise` for a block of one thread, which computes on vectors and has its tiles in its own memory.
 * Such a thread walks a whole tile, so it can stop where masks do, and it has caches to look after. */
#ifndef TILEC_PASSES_LANES_ALONE_H
#define TILEC_PASSES_LANES_ALONE_H

#include "passes/demand.h"
#include "passes/lanes.h"

enum { CACHE_LINE_BYTES = 64 };

/* Memory for a dot's operand that other dots may use in between. */
typedef struct {
    int64_t offset_bytes, bytes;
} Spare;

struct Alone {
    Affines affines;
    const Demand *demands; /* by id */
    const int *uses;       /* by id */
    Map written;           /* the bases of the pointers that are written through */
    Stretches *stretches;  /* of the innermost loop that is open, or NULL */
    Map busiest;           /* by region, the operation that prefetches for it */
    Spare spares[3];       /* for A, for B, and for transposing */
    int kept_count;        /* operands that stay packed from one program to the next */
};

/* lanes_stretches.c */

/* A sum with no coordinates, whose factors have been lowered: as an i32 from 0 to `most`, or NULL if it is NULL. */
Value *lanes_limit(Lanes *lanes, const Affine *limit, int64_t most);
/* Of a non-negative i32. */
Value *lanes_divide_up(Lanes *lanes, Value *value, int64_t divisor);
/* Whether the kernel may write what the load reads. */
bool is_overwritten(const Lanes *lanes, const Op *load);

/* lanes_ahead.c */

/* A later moment of this thread: another program along the first axis, and another index of one loop. */
typedef struct {
    Lanes *lanes;
    Value *program; /* NULL for this one; otherwise one that the grid has */
    const Op *loop; /* may be NULL */
    Value *index;
    Map values;
    bool moved; /* something that has been asked for differs then */
} Moment;

/* The program that comes `count` after this one, or else the last. */
Value *later_program(Lanes *lanes, int64_t count);
/* A sum with no coordinates at that moment, or NULL if there is no telling. */
Value *sum_at(Moment *moment, Affine sum);
void prefetch_bytes(Lanes *lanes, Value *address, int64_t bytes);

/* A row that a loop prefetches, in step with the chunks that it walks. */
typedef struct {
    Value *start, *wanted;
    int element_bytes;
} Prefetch;

typedef VEC(Prefetch) Prefetches;

/* What the walk's innermost loop should prefetch. The cursor is before that loop. `streams` is NULL, or whether
 * the walk's own aligned stores bypass the caches. */
Prefetches plan_prefetches(const Walk *walk, int axis, Value *streams);

#endif
