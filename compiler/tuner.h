/* Finds the fastest config of each kernel that a call launches.
 *
 * Kernels are tuned one after another, each with the winners so far in place, and what is timed is the whole call.
 * Every candidate runs on a fresh copy of the arguments, and is dropped unless its results and its effect on the
 * arguments agree with the reference's. The reference is the call as written, with no sweep; for a bare kernel that
 * cannot run without the swept values, it is the first candidate that runs. */
#ifndef TILEC_COMPILER_TUNER_H
#define TILEC_COMPILER_TUNER_H

#include "compiler/compiler.h"
#include "compiler/device.h"

typedef struct {
    TunedChoice choice;
    const char *dropped; /* why, or NULL if it was timed */
    double seconds;
} Candidate;

typedef struct {
    VEC(Candidate) candidates;
    Winners winners; /* none if the call has no kernel with configs to choose from */
} Tuning;

typedef struct {
    const CompileOptions *options; /* of a source */
    EntryRequest request;          /* with the call as its example, and any sweeps; the tensors are only read */
    const Device *device;
    void (*report)(Context *, const Candidate *); /* if set, is shown the candidates as each kernel is done */
} TuningTask;

/* Leaves out the kernels that the options already have a winner for. Fails if all the candidates of some kernel are
 * dropped. */
Tuning tuner_run(Context *context, const TuningTask *task);

#endif
