/* The parts of `vectorise` for a block of one thread, which computes on vectors and has its tiles in its own memory.
 * Such a thread walks a whole tile, so it can stop where masks do, and it has caches to look after. */
#ifndef TILEC_PASSES_LANES_ALONE_ALONE_H
#define TILEC_PASSES_LANES_ALONE_ALONE_H

#include "passes/common/demand.h"
#include "passes/lanes/lanes.h"

enum { CACHE_LINE_BYTES = 64 };

/* Memory that other operations may use in between. The first two purposes are DOT_A and DOT_B. */
enum { SPARE_FOR_TRANSPOSING = 2, SPARE_FOR_STAGING, SPARE_FOR_FOLDING, SPARE_COUNT };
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
    bool has_dots;
    Spare spares[SPARE_COUNT];
    int kept_count; /* operands that stay packed from one program to the next */
};

/* stretches.c */

/* What remains before a bound, which may be NULL: as an i32 from 0 to `most`, or NULL if there is no telling. */
Value *lanes_limit(Lanes *lanes, const Bound *limit, int64_t most);
/* Of a non-negative i32. */
Value *lanes_divide_up(Lanes *lanes, Value *value, int64_t divisor);
/* Whether an integer tile grows by this much with each step along the axis. */
bool has_step(Affines *affines, Value *tile, int axis, int64_t wanted);
/* Whether the kernel may write what the load reads. */
bool is_overwritten(const Lanes *lanes, const Op *load);

/* NULL, or whether the loop being built writes its vectors of this width past the caches, where they are aligned. */
Value *stretch_streams(const Lanes *lanes, int width);

/* streams.c */

/* NULL, or whether a store's rows of so many chunks, and so many whole ones, should bypass the caches. */
Value *streams_directly(const Walk *walk, int axis, Value *whole_chunks, Value *chunks);

/* panels.c */

Value *spare_memory(Lanes *lanes, int purpose, int64_t bytes);

/* ahead.c */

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
/* Replaces a scalar of the mapped kernel with its likely value at that moment, unless there is no telling. */
bool scalar_at(Moment *moment, Value **scalar);
/* The same for all the scalars of a sum. */
bool terms_at(Moment *moment, Affine *sum);
/* A sum with no coordinates at that moment, or NULL if there is no telling. */
Value *sum_at(Moment *moment, Affine sum);
/* Asks for the lines at every 64th byte of these. */
void prefetch_bytes(Lanes *lanes, Value *address, int64_t bytes);
/* The same, and for the last byte's, which is one more if they do not start a line. */
void prefetch_span(Lanes *lanes, Value *address, int64_t bytes);

/* Whether the operation's walk has a long computation for each element. */
bool does_much_work(const Lanes *lanes, const Op *op);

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
