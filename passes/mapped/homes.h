/* The first half of laying out: which tiles are stored, and which are computed again by each reader. */
#ifndef TILEC_PASSES_MAPPED_HOMES_H
#define TILEC_PASSES_MAPPED_HOMES_H

#include "passes/pass.h"

/* The home of a stored tile that needs no other: with the threads or, if there is only one, in its own memory. */
static inline Home plain_home(const Target *target) {
    return target->max_threads == 1 ? HOME_SHARED : HOME_REGISTERS;
}

/* Moves dot operands to shared memory and gives every stored tile its plain home. The block must have been sized.
 * Returns, by id, whether a tile holds data, as against being a function of its coordinates and of scalars. */
const bool *choose_homes(const Job *job, Function *function);

#endif
