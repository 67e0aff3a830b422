/* What the passes ask about a dot. */
#ifndef TILEC_PASSES_COMMON_DOTS_H
#define TILEC_PASSES_COMMON_DOTS_H

#include "passes/mapped/layouts.h"
#include "passes/pass.h"

enum { DOT_A, DOT_B, DOT_C };

typedef struct {
    int64_t batch, m, n, k;
} DotSizes;

DotSizes dot_sizes(const Op *dot);

/* The shape that the matrix unit computes it in, or NULL if the threads multiply and add. */
const MatrixShape *dot_matrix(const Job *job, const Op *dot);

/* Whether it is a dot whose sums are in plain registers, as fragments; and whether it is one that crews compute. */
bool dot_is_open(const Job *job, const Op *op);
bool dot_is_on_crews(const Job *job, const Op *op);

/* Whether its A is made outside its loop and waits in registers, since shared memory is scarce beside that unit. */
bool dot_holds_a(const Job *job, const Op *dot);

/* The sums, and the threads, that blocks which share a core can have together. */
enum { RESIDENT_SUMS = 1 << 15, RESIDENT_THREADS = 512 };

/* In a shorter loop, loading ahead gains less than the other blocks would that its memory keeps off the core. */
enum { FEWEST_ITERATIONS = 3 };

enum { MOST_FRAGMENT_WARPS = 8, MOST_COLUMN_WARPS = 32, MOST_FRAGMENT_SHARE = 128 };

static inline int most_warps(const MatrixShape *shape) {
    return shape->unit == UNIT_COLUMNS ? MOST_COLUMN_WARPS : MOST_FRAGMENT_WARPS;
}

/* How many of such a dot's sums one thread holds. */
int fragment_share(const MatrixShape *shape, Type type, int warps);

WarpGrid dot_warps(const Job *job, const Function *function, const Op *dot, bool whole_rows);

/* The tile of which this one is the transpose, or NULL. */
Value *transpose_of(const Value *tile);
/* At the mapped level an open dot's operand is a stored tile, or the transpose of a shared one. This is that tile.
 * An operand that is read as patches is not stored, and this is then its load. */
Value *stored_operand(const Op *dot, int side);

/* The deferred load of which the tile is a view, or NULL. */
Op *load_behind(const Value *tile);
/* The load that the tile is converted or transposed from, or NULL. `axes` names two axes of the tile, and becomes
 * those of the load. */
const Op *load_converted_to(const Value *tile, int axes[2]);

/* Whether a raised load's runs are long enough for an asynchronous copy. */
static inline bool has_copyable_runs(const Op *load) {
    return load->attributes[ACCESS_RUN] * element_bytes(load->results[0]->type.element) >= SMALLEST_COPY_BYTES;
}

/* The element type in which the operands wait in shared memory. */
Element dot_staged_element(const Job *job, const Op *dot);

/* How a stored operand lies in shared memory if `axis` is the one that is best for writing it. */
Placement dot_operand_placement(const Job *job, const Op *dot, int operand, int axis);

/* The most shared memory that an operand takes, were the dot's K this long. */
int64_t dot_operand_bytes(const Job *job, const Op *dot, int operand, int64_t k);
int64_t dot_bytes(const Job *job, const Op *dot, int64_t k);

/* Counts over all of a kernel's dots. */
typedef struct {
    int count;
    const Op *largest; /* by its result */
    int64_t most_bytes;
    int fragment_warps;             /* the fewest whose registers hold each open dot's result; 0 if there is none */
    const MatrixShape *open_matrix; /* of one of the open dots */
    bool reduces, reduces_rows;     /* some tile is reduced; some tile of two or more axes is */
    bool loop_reduces, loop_loads;  /* a tile, directly in a `for` */
    bool loads_elements;            /* one by one along an axis */
    bool waits;                     /* it has a `while` or an atomic */
    int64_t largest_tile;
    int operations; /* elementwise, on tiles */
} KernelSizes;

KernelSizes kernel_sizes(const Job *job, Function *function);

/* Elements of the largest tile that suit one thread, without dots. More of them make reductions wait for fewer threads.
 */
static inline int thread_share(const KernelSizes *sizes) {
    return sizes->reduces ? 32 : 16;
}

#endif
