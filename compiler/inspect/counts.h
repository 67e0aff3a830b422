/* What a call's kernels do, counted in the interpreter at the tile level, and scaled up from a sample of programs. */
#ifndef TILEC_COMPILER_INSPECT_COUNTS_H
#define TILEC_COMPILER_INSPECT_COUNTS_H

#include "compiler/inspect/trial.h"

enum { SECTOR_BYTES = 32, REUSE_BINS = 128 };

/* One operation of one launch, over all its programs. */
typedef struct {
    const Op *op;
    double runs, flops;
    double operations; /* on tiles of data, that are no flops; each as if on 32 bits */
    /* Of a load, store or atomic. */
    int array;                      /* that it reached first, or -1 */
    double bytes, most_bytes;       /* that it asks for, and would without its mask */
    double sector_bytes;            /* of the sectors that each run touches */
    double distinct_bytes;          /* its share of the launch's */
    int32_t extents[IR_MAX_RANK];   /* of a load's latest run: how far along each axis its mask let it read */
    double seconds, memory_seconds; /* left for the cost model: in all, and for its bytes alone */
} Tally;

typedef struct {
    uint64_t position;
    double work;
} ProgramWork;

typedef struct {
    const Launch *launch;
    VEC(Tally *) tallies; /* in the order of their first run */
    VEC(ProgramWork) sample;
} LaunchCounts;

/* How often the sample took each byte, in each part of an array. All parts but the last have 2^shift bytes. */
typedef struct {
    int shift, count;
    double times[REUSE_BINS];
} Reuse;

typedef struct {
    LaunchCounts *launches;
    double read_bytes, written_bytes; /* each byte once for each launch that takes it */
    Reuse *reuse;                     /* by array */
    bool is_sampled;
    const Op *stopper; /* where a program first faulted that did not depend on any left out, or NULL */
    const char *fault;
} Counts;

/* The trial has been recorded. A program that faults is counted as far as it got. */
Counts counts_take(Context *context, const Trial *trial);

#endif
