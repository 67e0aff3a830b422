/* What the parts of `vectorise` share.
 *
 * Each operation that stands in its own place becomes a walk over one thread's chunks of its layout. At each chunk it
 * asks for its operands' elements there, and computed operands build their code on the spot. A tile in registers is a
 * private array of chunks. If the thread's share fits its registers the walk is to be unrolled, which the device's own
 * compiler does where it can, so that the code here stays small. */
#ifndef TILEC_PASSES_LANES_LANES_H
#define TILEC_PASSES_LANES_LANES_H

#include "ir/rewrite.h"
#include "passes/common/facts.h"
#include "passes/pass.h"

/* Whose code is being built. Producers that gather nothing need only one thread. */
typedef enum { ROLE_ALL, ROLE_CONSUMER, ROLE_PRODUCER, ROLE_LONE_PRODUCER } Role;

typedef struct Alone Alone;
typedef struct Stretches Stretches;

typedef struct {
    const Job *job;
    const Function *mapped;
    const Fact *facts;
    Rewriter scalars; /* its builder is the cursor */
    Builder *builder;
    Value **storage;     /* by id: a stored tile's array, or a pointer to a shared tile's first element */
    Map elements;        /* what the operation in hand has computed so far */
    Map closed_tiles;    /* by id: the array of matrices that stands for a dot's sums or its A in a loop */
    Map late;            /* the late constants, by what they stand for */
    int *steady_lengths; /* by a comparison's id, once it is known (steady.c) */
    bool shares_code;    /* sizes may be late constants */
    bool orders_memory;  /* threads may see each other's writes to device memory */
    bool writes_out;     /* loops are unrolled here, so that what each chunk keeps between iterations is hoisted */
    bool copies;         /* a tile to shared memory, which takes no registers however large it is */
    bool stores_boxes, has_crews;
    Value *subgroup; /* its number */
    Alone *alone;    /* if blocks have one thread (alone/alone.h) */

    /* Of a spread kernel. */
    int exchanges;           /* so far */
    const Op *first_to_meet; /* the blocks meet before it, to see each other's signals */

    /* Of a specialised kernel. */
    Role role;
    Value *program[GRID_AXES], *partner[GRID_AXES]; /* the ids of the block's program, and of the other's in its pair */
    Value *stores;                                  /* NULL, or false while it runs the other block's program */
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

/* vectorise.c */

/* For lowering `mapped` at the cursor, which is in the function that it becomes. */
void lanes_begin(Lanes *lanes, const Job *job, Function *mapped, const Builder *cursor);
void lower_region(Lanes *lanes, const Region *region);

/* walk.c */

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
    Stretches *stretches; /* if set, the body is run once for each */
} Loop;

Loop loop_over_repeats(Lanes *lanes, const Layout *layout, int axis);
bool loop_next(Loop *loop);
/* For a real loop whose count is known only when it runs. */
void loop_open(Loop *loop, Value *count);
void loop_close(Loop *loop);

/* `while (walk_next(&walk))` visits each chunk, with its coordinates in `at`. It leaves out one axis, or -1. */
typedef struct {
    Lanes *lanes;
    const Layout *layout;
    Type type;
    int skipped;
    At at;
    bool started;
    Loop loops[IR_MAX_RANK];

    /* Optional, for a lone thread. */
    const Op *op;
    Value *const *reads; /* tiles of this type that are read at each chunk */
    int read_count;
    Value *limits[IR_MAX_RANK]; /* NULL, or an i32 coordinate from which chunks may be left out */
} Walk;

Walk walk_over(Lanes *lanes, const Layout *layout, Type type, int skipped);
bool walk_next(Walk *walk);

bool lanes_rolled(const Lanes *lanes, const Layout *layout);
/* An i32 from an operation that has no operands. */
Value *lanes_source(Lanes *lanes, Opcode opcode);
Value *lanes_thread(Lanes *lanes);
/* The thread's number divided by `stride`, modulo `count`. */
Value *lanes_digit(Lanes *lanes, int stride, int count);
Value *lanes_elect(Lanes *lanes);
void meet_subgroup(Lanes *lanes, bool global);
/* An i32 that need not be part of the code. Equal keys give the same value. */
Value *lanes_late_constant(Lanes *lanes, const void *key, size_t key_length, int64_t value);
Coordinate coordinate_in(Lanes *lanes, const AxisLayout *axis, int extent, Value *repeat);
/* The first coordinate that the thread's warp has at this repeat. */
Value *warp_start(Lanes *lanes, const AxisLayout *axis, Value *repeat);
/* In a tile of two axes, `width` elements of a row. */
At at_plain(Value *row, Value *column, int width);
/* The axis that has a width above 1, or -1; and that width. */
int at_vector_axis(const At *at);
int at_width(const At *at);
/* The part of `width` elements that starts `offset` into the vector. */
At at_part(Lanes *lanes, const At *at, Value *offset, int width);
/* Whether this thread is the one that writes the chunk: it is no copy and no padding. */
Value *owns_chunk(Lanes *lanes, const Layout *layout, const At *at);

/* alone/stretches.c. All but the first do nothing unless the thread is alone. */

void lanes_begin_alone(Lanes *lanes, Function *mapped);
/* Tell a walk that has not started what it is for: an operation, or copying a tile to another. */
void walk_serves(Walk *walk, const Op *op);
void walk_fills(Walk *walk, const Value *tile, Value *const *source);
/* For the walk's loop along an axis, when those around it are open. May return NULL. */
Stretches *plan_stretches(const Walk *walk, int axis, bool innermost);
bool stretch_next(Loop *loop);
/* The elements of a comparison, if the loop being built was cut by it; or NULL. */
Value *stretch_decide(Lanes *lanes, const Value *tile, const At *at);

/* alone/streams.c. These do nothing unless the thread is alone. */

/* A store that may go through the thread's memory. */
typedef struct {
    Value *wanted; /* NULL, or whether it does */
    Value *start, *row_bytes, *bytes;
} Staging;

Staging plan_staging(Lanes *lanes, const Op *store);
/* Each may open an `if` that disposes of the vector, and return it with the cursor in its second region. */
Op *stream_vector(Lanes *lanes, Value *address, Value *value);
Op *stage_chunk(Lanes *lanes, const Staging *staging, const Walk *walk, Value *value);
/* After the store's walk. */
void write_staged(Lanes *lanes, const Staging *staging, Element element);

/* alone/runs.c. These are for a lone thread. */

/* A vector of a gather whose indices are alike or count up along it; else NULL. */
Value *gather_vector(Lanes *lanes, const Op *gather, const At *at);
/* A vector of a masked load whose addresses may be anywhere. */
Value *load_scattered(Lanes *lanes, const Op *load, const At *at);
/* May open an `if` that does the chunk's atomic sums several at a time, and return it with the cursor in its second
 * region. */
Op *add_in_runs(Lanes *lanes, const Op *atomic, const At *at);
/* Before an atomic, which would otherwise wait for each line in turn. */
void prefetch_updated(Lanes *lanes, const Op *atomic);

/* alone/rows.c */

bool reduces_in_rows(const Lanes *lanes, const Op *reduce);
/* Whether the operation's tile is stored by the loop of the reduction that follows, whose walk then serves it. */
bool is_made_by_reduction(const Lanes *lanes, const Op *op);
/* The partial results at the walk's coordinates. */
Value *reduce_row(const Op *reduce, const Walk *walk);

/* alone/folds.c. The walk is a reduction's. */

/* Whether the rows' vectors of partial results are set aside, to be folded all together after the walk. */
bool folds_rows_together(const Op *reduce, const Walk *walk);
void set_row_aside(const Op *reduce, const Walk *walk, Value *partials);
void fold_rows(const Op *reduce, const Walk *walk);

/* alone/ahead.c */
/* At a load's own place: a lone thread asks for all of its rows at once, if memory says where they are. */
bool prefetches_rows(const Lanes *lanes, const Op *op);
void prefetch_rows(Lanes *lanes, const Op *load);

/* alone/blocks.c */
void lower_lone_dot(Lanes *lanes, const Op *dot);

/* tiles.c */

/* A tile's elements, as a scalar or a vector. Pointers in a vector are u64. */
Value *lanes_read(Lanes *lanes, Value *tile, const At *at);
/* The same, from the tile's operation even if it is stored. */
Value *lanes_compute(Lanes *lanes, const Op *op, const At *at);
/* An elementwise operation on these scalars or vectors. */
Value *lanes_elementwise(Lanes *lanes, const Op *op, Type type, Value **x);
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
int64_t slab_bytes(const Value *swizzled_tile);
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

/* steady.c */
/* One element at which an `lt` or an `le` is as it is at all of these; or else these. */
At steady_start(Lanes *lanes, const Op *comparison, const At *at);

/* memory.c */
Value *load_chunk(Lanes *lanes, const Op *load, const At *at);
/* A load into registers that may have to go element by element somewhere. Those elements are waited for at once, so all
 * the vectors should be on their way by then. */
bool has_broken_runs(const Lanes *lanes, const Op *op);
void load_whole_runs_first(Lanes *lanes, const Op *load);
/* At an index that need not be a constant. */
Value *lanes_insert(Lanes *lanes, Value *vector, Value *index, Value *element);
/* Whether this thread is the one that stores the chunk to device memory. */
Value *may_store(Lanes *lanes, const Layout *layout, const At *at);
void store_run(Lanes *lanes, const Op *store, const At *at, Value *value, Value *owns);
void lower_store(Lanes *lanes, const Op *store);
void lower_atomic(Lanes *lanes, const Op *atomic);
/* Starts copying a view of a load to a shared tile, which has its storage. */
void copy_tile(Lanes *lanes, Value *source, const Value *tile);
/* A move to shared memory of a load that has too many single elements for a thread to wait for at once. */
bool stages_in_batches(const Lanes *lanes, const Op *op);
void lower_copy(Lanes *lanes, const Op *copy);
void lower_await(Lanes *lanes, const Op *await);

/* reduce.c */
void lower_reduce(Lanes *lanes, const Op *op);

/* dot.c */
void lower_dot(Lanes *lanes, const Op *dot);
/* A move to or from matrices. */
void lower_matrix_move(Lanes *lanes, const Op *move);

/* fragments.c */
void lower_open_dot(Lanes *lanes, const Op *dot);
void lower_finish(Lanes *lanes, const Op *finish);
/* A u32 vector of chunks that are 4 bytes each. */
Value *lanes_words(Lanes *lanes, int count, Value **chunks);

/* matrices.c */

void lower_arranged_dot(Lanes *lanes, const Op *dot);
/* Before and after a `for`. Sums that only its dot sees stay matrices meanwhile, as does an A that it does not change,
 * which not every compiler would find. */
void exchange_carried_sums(Lanes *lanes, const Op *loop, bool closing);
/* Whether the tile's rows are interleaved in shared memory, and a thread has all those of a word; and its lanes_fill.
 */
bool writes_packed_rows(const Value *tile);
void fill_packed_rows(Lanes *lanes, const Value *tile, Value *source);

/* patches.c. The tile is a view of a box. */

/* From `at` on: `count` matrices along M or N, and for each of them `steps` along K. */
void read_patches(Lanes *lanes, const Value *tile, Type matrix, const At *at, int count, int steps, Value **matrices);
/* Has the block's subgroups share out a prefetch of what the dot will read some iterations later. */
void prefetch_patches(Lanes *lanes, const Op *dot, const Value *tile);
bool stores_patches(const Lanes *lanes, const Op *store);
void lower_patch_store(Lanes *lanes, const Op *store);

/* A lanes_fill for a tile in registers, whose addresses and masks take fewer instructions and registers. */
bool reads_box_in_runs(const Lanes *lanes, const Value *tile, const Value *source);
void fill_from_box(Lanes *lanes, const Value *tile, Value *source);

/* strips.c */
void lower_strip_store(Lanes *lanes, const Op *store);
void await_box_stores(Lanes *lanes, int64_t pending);

/* channels.c */

/* As box_load takes it. */
typedef struct {
    Value *start, *pitch, *width, *column, *height;
    int element_bytes;
} Box;

Box lanes_box(Lanes *lanes, const Op *access);
Box box_part(Lanes *lanes, Box box, Value *row, Value *column);
/* Loads it if there is a signal, and else stores it. */
Op *copy_box(Lanes *lanes, Box box, Value *shared, int rows, int swizzle, Value *signal);
/* One thread does the first, and every thread that uses a channel the second. */
void start_signals(Lanes *lanes);
void start_cursors(Lanes *lanes);
void lower_receive(Lanes *lanes, const Op *receive);
void lower_release(Lanes *lanes, const Op *release);

/* batches.c */

/* The loads into registers that a region has had since its last other work. */
typedef struct {
    int64_t reads, registers;
} Batch;

/* Before each of the region's operations. */
void batch_reads(Lanes *lanes, const Op *op, Batch *batch);

/* prefetch.c */
/* Where the load has just read at the address. */
void prefetch_later(Lanes *lanes, const Op *load, Value *address);

/* spread.c */
void start_spread(Lanes *lanes);
/* Puts the warp's results of a partial reduction in every block's copy, and waits for all the other warps'. */
void exchange_partials(Lanes *lanes, const Op *reduce, const At *at, Value *const *values);

/* crews.c */
void lower_specialised(Lanes *lanes);
void lower_turn(Lanes *lanes, const Op *turn);
void meet_consumers(Lanes *lanes, bool global);
/* Whether the thread is in the producers' first subgroup. */
Value *lanes_leads_producers(Lanes *lanes);

#endif
