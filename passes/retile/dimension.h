/* A dimension is a set of tile axes that run side by side: the rows of a product, of its first operand and of the store
 * of its result. Changing its extent is how tiles are grown, narrowed and cut among programs.
 *
 * A tile that is a function of its coordinates and of scalars is an index tile. It belongs to no dimension, since one
 * `iota` may serve several, and is built anew for each use. */
#ifndef TILEC_PASSES_RETILE_DIMENSION_H
#define TILEC_PASSES_RETILE_DIMENSION_H

#include "passes/common/affine.h"

typedef struct {
    Op *op;
    int operand, axis;
} Use;

typedef struct {
    Function *kernel;
    int32_t extent;
    bool *is_index; /* by id */
    int *axes;      /* by id, of the other tiles: the axis that it has, or NO_AXIS */
    Values tiles;   /* those that have it */
    VEC(Use) uses;  /* the operands that have it, index tiles too */
    bool regular;   /* no tile has it twice, nothing moves elements along it, and nothing pins the program */
    bool combined;  /* a reduce or a dot sums along it */
} Dimension;

/* By id, whether a value is an index tile. */
bool *find_index_tiles(Context *context, Function *kernel);

/* The dimension that this axis belongs to. The tile is no index tile. */
Dimension find_dimension(Context *context, Function *kernel, Value *tile, int axis);

/* The axis of the operand along which the dimension runs, or NO_AXIS. */
int dimension_axis(const Dimension *dimension, const Op *op, int operand);

/* Changes a regular dimension in place. Its new elements have the old coordinates that `coordinates` gives, an i32 tile
 * that is built before any other. Run `simplify` afterwards. */
void resize_dimension(Context *context, const Dimension *dimension, Value *coordinates);

/* Whether the kernel may be cut along the dimension among programs that run in any order. Accesses through the pointer
 * parameter `apart` meet no others. The launch must also pass `writes_are_distinct`. */
bool may_slice(Context *context, const Dimension *dimension, int apart);
/* Cuts it in place into slices of a length that divides it. The grid's first axis grows by their number. */
void slice_dimension(Context *context, const Dimension *dimension, int32_t length);

#endif
