/* How many blocks share a core, which bounds their registers. */
#ifndef TILEC_PASSES_MAPPED_RESIDENTS_H
#define TILEC_PASSES_MAPPED_RESIDENTS_H

#include "passes/common/dots.h"

/* The most threads that a loop along a row has use for. */
enum { LOOP_THREADS = 256 };

/* A loop along an aligned row, which waits for memory. */
bool streams_a_row(const Function *function, const KernelSizes *sizes);

/* Sets `resident_blocks` of a kernel that has been laid out, where the device's compiler would choose badly. */
void keep_others_resident(const Job *job, Function *function, const KernelSizes *sizes);

#endif
