/* How integers, pointers and masks change within the runs of a tile: the aligned stretches of `length` elements along
 * one axis, which is what one vector access covers. Raising reads this, and so does the search for useful guards. */
#ifndef TILEC_PASSES_COMMON_RUNS_H
#define TILEC_PASSES_COMMON_RUNS_H

#include "ir/builder.h"
#include "passes/common/facts.h"
#include "passes/target.h"

/* One question about one access. */
typedef struct {
    Builder *builder; /* where conditions are built; it must come after the values that are asked about */
    const Fact *facts;
    int length;
    Values units; /* the scalar factors that the answers so far take to be 1 */
    Map steps, zeros;
    int depth;
} Runs;

/* If `known`, then from any element where `when` is true to the end of its run, the value grows by `step` at each
 * element; a pointer's step is in bytes. `when` is a scalar or has the value's shape. */
typedef struct {
    bool known;
    int64_t step;
    Value *when;
} Step;

Step runs_step(Runs *runs, Value *value, int axis);

/* The first element of every run is a multiple of 2 to this power. */
int runs_zeros(Runs *runs, Value *value, int axis);

/* The operand's axis that a broadcast lays along this axis of its result, or -1. */
int source_axis(const Op *broadcast, int axis);

/* The type of the elements that a load or a store moves, in its shape; and its mask. */
Type access_type(const Op *access);
Value *access_mask(const Op *access);

/* The longest run that the target moves at once and that divides the axis. */
int longest_run(const Target *target, Type type, int axis);

#endif
