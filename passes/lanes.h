/* What the parts of `vectorise` share.
 *
 * Each operation that stands in its own place becomes a walk over one thread's chunks of its layout. At each chunk it
 * asks for its operands' elements there, and computed operands build their code on the spot. A tile in registers is a
 * private array of chunks. If the thread's share fits its registers the walk is to be unrolled, which the device's own
 * compiler does where it can, so that the code here stays small. */
#ifndef TILEC_PASSES_LANES_H
#define TILEC_PASSES_LANES_H

#include "ir/rewrite.h"
#include "passes/facts.h"
#include "passes/pass.h"

typedef struct {
    const Job *job;
    const Function *mapped;
    const Fact *facts;
    Rewriter scalars; /* its builder is the cursor */
    Builder *builder;
    Value **storage;    /* by id: a stored tile's array, or a pointer to a shared tile's first element */
    Map elements;       /* what the operation in hand has computed so far */
    Map late;           /* the late constants, by what they stand for */
    bool shares_code;   /* sizes may be late constants */
    bool orders_memory; /* threads may see each other's writes to device memory */
} Lanes;

/* `width` elements along an axis, from a multiple of `width`. Padding is read as a copy of the last real chunk. */
typedef struct {
    Value *index;
    Value *valid;   /* false in padding; NULL if there is none */
    Value *repeat;  /* with `element`, the place in a layout that the coordinate came from */
    Value *element; /* NULL for the start of the chunk */
    int64_t width;
} Coordinate;

/* At most one axis has a width above 1. */
typedef struct {
    int64_t rank;
    Coordinate axes[IR_MAX_RANK];
} At;

/* lanes_walk.c */

/* `while (loop_next(&loop))` runs its body once for each iteration if the loop is unrolled here, and otherwise once.
 * The body reads `index` and updates the carried values in place. */
typedef struct {
    Lanes *lanes;
    int64_t count;
    bool rolled; /* it is too long to unroll */
    int carried_count;
    Value **carried;
    bool late; /* the count may be a late constant */
    bool rare; /* its code should stay small */
    Value *index;
    int64_t started;
    Op *op;
} Loop;

Loop loop_over_repeats(Lanes *lanes, const Layout *layout, int axis);
bool loop_next(Loop *loop);

/* `while (walk_next(&walk))` visits each chunk, with its coordinates in `at`. It leaves out one axis, or -1. */
typedef struct {
    Lanes *lanes;
    const Layout *layout;
    Type type;
    int skipped;
    At at;
    bool started;
    Loop loops[IR_MAX_RANK];
} Walk;

Walk walk_over(Lanes *lanes, const Layout *layout, Type type, int skipped);
bool walk_next(Walk *walk);

bool lanes_rolled(const Lanes *lanes, const Layout *layout);
Value *lanes_thread(Lanes *lanes);
/* An i32 that need not be part of the code. Equal keys give the same value. */
Value *lanes_late_constant(Lanes *lanes, const void *key, size_t key_length, int64_t value);
Coordinate coordinate_in(Lanes *lanes, const AxisLayout *axis, int extent, Value *repeat);
/* The axis that has a width above 1, or -1; and that width. */
int at_vector_axis(const At *at);
int at_width(const At *at);
/* The part of `width` elements that starts `offset` into the vector. */
At at_part(Lanes *lanes, const At *at, Value *offset, int width);
/* Whether this thread is the one that writes the chunk: it is no copy and no padding. */
Value *owns_chunk(Lanes *lanes, const Layout *layout, const At *at);

/* lanes_tiles.c */

/* A tile's elements, as a scalar or a vector. Pointers in a vector are u64. */
Value *lanes_read(Lanes *lanes, Value *tile, const At *at);
/* The same, from the tile's operation even if it is stored. */
Value *lanes_compute(Lanes *lanes, const Op *op, const At *at);
void lanes_write(Lanes *lanes, const Value *tile, const At *at, Value *chunk);
/* Gives a stored tile its storage, still empty. */
void lanes_reserve(Lanes *lanes, const Value *tile);
/* Writes all of a stored tile, from another. */
void lanes_fill(Lanes *lanes, const Value *tile, Value *source);
Type lanes_chunk_type(const Value *tile);

/* Where a broadcast or a slice finds these elements in its operand. A slice may not keep them one aligned vector. */
At at_source_of(Lanes *lanes, const Op *view, const At *at);
bool keeps_vector(const Lanes *lanes, const Op *slice, const At *at);

Value *placement_memory(Lanes *lanes, const Placement *placement);
/* Where the elements are, by the tile's placement, if its first is at `start`; and in a shared tile's own storage. */
Value *address_in(Lanes *lanes, Value *start, const Value *tile, const At *at);
Value *shared_address(Lanes *lanes, const Value *tile, const At *at);
bool is_consecutive(const Value *shared_tile, const At *at);
/* The address is aligned to the vector, or to the target's widest access. */
Value *shared_read(Lanes *lanes, Value *address, Type type);
void shared_write(Lanes *lanes, Value *address, Value *value);

Value *lanes_array(Lanes *lanes, Type item, int64_t count);
Value *array_get(Lanes *lanes, Value *array, Value *index);
void array_set(Lanes *lanes, Value *array, Value *index, Value *item);

/* These take a scalar as a vector of one. */
Value *lanes_extract(Lanes *lanes, Value *vector, Value *index);
Value *lanes_part(Lanes *lanes, Value *vector, Value *offset, int width);
Value *lanes_join(Lanes *lanes, int count, Value *const *parts);

/* lanes_memory.c */
Value *load_chunk(Lanes *lanes, const Op *load, const At *at);
void lower_store(Lanes *lanes, const Op *store);
void lower_atomic(Lanes *lanes, const Op *atomic);
void lower_copy(Lanes *lanes, const Op *copy);
void lower_await(Lanes *lanes, const Op *await);

/* lanes_reduce.c */
void lower_reduce(Lanes *lanes, const Op *op);

/* lanes_dot.c */
void lower_dot(Lanes *lanes, const Op *dot);
/* A move to or from matrices. */
void lower_matrix_move(Lanes *lanes, const Op *move);

#endif
