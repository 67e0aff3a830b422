/* Making layouts (ir/type.h) and asking about them. A function's `threads` must have been chosen. */
#ifndef TILEC_PASSES_MAPPED_LAYOUTS_H
#define TILEC_PASSES_MAPPED_LAYOUTS_H

#include "ir/ir.h"
#include "passes/target.h"

enum { REGISTER_BYTES = 4 };

/* Vectors of up to `vector` elements and then neighbouring lanes lie along `axis`, so that accesses coalesce. */
const Layout *layout_blocked(Context *context, const Function *function, Type type, int axis, int vector);

/* Moves lanes off the rows of a blocked layout until each has a few elements of one, to reduce with fewer exchanges. */
const Layout *layout_for_short_rows(Context *context, const Layout *blocked, Type type, int axis);

/* For a dot's result: each thread gets a share that is nearly square, so that it reuses what it reads. With a matrix
 * shape a chunk is a lane's part of one matrix. With `whole_rows` no row is spread over several warps. */
const Layout *layout_for_dot(Context *context, const Function *function, Type type, int vector,
                             const MatrixShape *matrix, bool whole_rows);

/* How many warps divide the rows and the columns of a dot's result, if it is held in fragments or by crews. */
typedef struct {
    int rows, columns;
} WarpGrid;

WarpGrid fragment_warps(const MatrixShape *matrix, Type type, int warps, bool whole_rows);
/* As ir/ops.def arranges such a result, and a 16-bit A in registers. A warp's columns are consecutive. */
const Layout *layout_of_fragments(Context *context, const MatrixShape *matrix, Type type, WarpGrid grid);
bool layout_is_columns(const Layout *layout);
bool layout_is_fragments(const Layout *layout);

/* The layout in which a broadcast's operand is at hand wherever its result, laid out so, needs it. */
const Layout *layout_before_broadcast(Context *context, const Layout *result, const Op *broadcast);
const Layout *layout_without_axis(Context *context, const Layout *layout, int axis);
const Layout *layout_with_axis(Context *context, const Layout *layout, int axis, AxisLayout replacement);

bool layout_equal(const Layout *a, const Layout *b);
/* The axis along which a thread's vector, or else its neighbours' elements, lie. */
int layout_fast_axis(const Layout *layout);
int layout_vector(const Layout *layout);
int64_t layout_chunks(const Layout *layout);
/* The bits of a thread's number that select among copies of the same elements. */
int layout_copy_bits(const Function *function, const Layout *layout);

static inline bool axis_is_padded(const AxisLayout *axis, int extent) {
    return (int64_t)axis->vector * axis->lanes * axis->warps * axis->repeats != extent;
}

/* How many registers each of the block's threads can have. */
int thread_registers(const Target *target, const Function *function);
/* Whether a thread's share is too large for its registers, so that code for it is a loop and is not unrolled. */
bool exceeds_registers(const Target *target, const Function *function, int64_t elements_per_thread);
bool layout_is_rolled(const Target *target, const Function *function, const Layout *layout);

enum { PLACEMENT_ALIGN_BYTES = 64 };

/* Rows along `axis`, padded against bank conflicts, and each extent rounded up to `granule`. The offset is left 0. */
Placement placement_for(const Target *target, Type type, int axis, int granule);
/* For a tile that is read in the order of its elements, where padding would only make conflicts. */
Placement placement_dense(const Target *target, Type type, int axis);
/* For a tile of two axes that is read in vectors across its rows. */
Placement placement_for_turning(Type type, int axis);

enum {
    SWIZZLE_UNIT_BYTES = 16,
    NARROWEST_SWIZZLE = 32,
    WIDEST_SWIZZLE = 128,
    SWIZZLE_ROWS = 8,
    SWIZZLE_ALIGN_BYTES = SWIZZLE_ROWS * WIDEST_SWIZZLE
};

/* With rows along `axis`. A matrix unit's operands always can be. */
bool can_swizzle(Type type, int axis);
Placement placement_swizzled(Type type, int axis);

/* The distance between a tile's plain slabs, which puts neighbours in different banks. */
static inline int64_t plain_slab_bytes(const Placement *placement, Type type) {
    return (int64_t)type.shape[0] * placement->strides[0] * element_bytes(type.element) + NARROWEST_SWIZZLE;
}

/* A warp stores a tile in fragments piece by piece, each through a strip that turns it into whole rows. The strips are
 * at the start of shared memory. */
enum { STRIP_BYTES = 16 * WIDEST_SWIZZLE };

/* Of one strip for each subgroup. */
static inline int64_t all_strips_bytes(const Function *function) {
    return (int64_t)function->threads / function->subgroup_size * STRIP_BYTES;
}

Type strip_type(const Layout *layout, Element element);

#endif
