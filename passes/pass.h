/* The passes over a kernel. Each says what it needs and leaves; passes.c has their order. A pass returns the function
 * to go on with, which may be the one that it was given, changed in place. */
#ifndef TILEC_PASSES_PASS_H
#define TILEC_PASSES_PASS_H

#include "passes/passes.h"

typedef struct {
    Context *context;
    const Target *target;
    const PassOptions *options;
    Knobs knobs;
} Job;

/* What each -O level adds. */
enum { OPTIMISE_VECTORS = 1, OPTIMISE_MATRIX_UNITS = 2, OPTIMISE_SCHEDULES = 3 };

/* Verifies and prints the function, as the options ask, and returns it. */
Function *pass_done(const Job *job, const char *name, Function *function);

/* Brings a kernel from the front end into the form that planning and the later passes read. */
Function *prepare_kernel(const Job *job, Function *function);

/* Any level but mapped. Folds, merges equal operations, hoists them out of loops and drops what is dead. */
Function *simplify(const Job *job, Function *function);
/* Any level. Drops operations, results and carried values that nothing needs. */
void remove_dead_code(Context *context, Function *function);

/* Tile level. Computes in 64 bits the 32-bit offsets and masks that might overflow. This is part of a kernel's meaning.
 */
Function *widen(const Job *job, Function *function);
/* Tile level. Stops carrying pointers and integers that only advance, so that addresses show their form. */
Function *close_inductions(const Job *job, Function *function);
/* Tile level. Turns an index that wraps or is clamped at an edge into a mask, where no result depends on it. */
Function *unwrap(const Job *job, Function *function);
/* Tile level. Divides by what a whole row shares through one reciprocal. */
Function *share_reciprocals(const Job *job, Function *function);
/* Tile level. Multiplies in 16 bits where the operands fit them, and the product is rounded to them. */
Function *narrow_products(const Job *job, Function *function);
/* Tile level. Reorders the elements of misaligned rows so that most of their runs are aligned. */
Function *rotate(const Job *job, Function *function);
/* Tile level. Writes scans, scalar atomics and carried truth values in forms that the later passes take. */
Function *expand(const Job *job, Function *function);
/* Tile level. Gives dots the types that the matrix unit has, where that keeps their accuracy. */
Function *adapt_products(const Job *job, Function *function);
/* Tile level. Finds each load's and store's runs of consecutive elements. */
Function *raise_accesses(const Job *job, Function *function);
/* Tile level, raised. Takes what a loop does not change out of the addresses and masks of its loads. */
Function *separate(const Job *job, Function *function);
/* Tile level, raised. Computes bounds and addresses from scalars and bare coordinates. */
Function *rebase(const Job *job, Function *function);
/* Tile level. Cuts along K each dot whose operands do not fit in shared memory together. */
Function *split_dots(const Job *job, Function *function);
/* Tile level. Moves the second of a loop's two dots into the next iteration, where other work can hide it. */
Function *skew(const Job *job, Function *function);

/* Tile to mapped level. Sizes the block, gives tiles homes and layouts, and moves them through shared memory. */
Function *lay_out(const Job *job, Function *function);
/* Mapped level. Lets dots whose sums are in columns read boxes straight from device memory. */
Function *feed_columns(const Job *job, Function *function);
/* Mapped level. Hands the copying of dot operands to a crew of producers, through channels. */
Function *specialise_crews(const Job *job, Function *function);
/* Mapped level, without producers. Starts the copies of a loop's dot operands some iterations early. */
Function *pipeline(const Job *job, Function *function);
/* Mapped level. Finishes each dot on crews as late as it can, and releases what has been received. */
Function *overlap(const Job *job, Function *function);
/* Mapped level. Places shared tiles. */
Function *allocate(const Job *job, Function *function);
/* Mapped level. Whether all swizzled operands would find room, which `allocate` needs. */
bool can_allocate(const Job *job, const Function *function);
/* Mapped level, placed. Adds the barriers that keep a program's accesses in source order. */
Function *synchronise(const Job *job, Function *function);
/* Mapped level, synchronised. Has two crews take turns at the matrix unit. */
Function *take_turns(const Job *job, Function *function);
/* Mapped to lane level. Turns each tile operation into a thread's loop over vectors. */
Function *vectorise(const Job *job, Function *function);
/* Writes out several iterations of a short loop that reads memory. */
Function *unroll_reading(const Job *job, Function *function);

#endif
