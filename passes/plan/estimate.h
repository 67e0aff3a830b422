/* The cost model: how many nanoseconds a launch will take, as an f64 of its plan. Only choices depend on it. */
#ifndef TILEC_PASSES_PLAN_ESTIMATE_H
#define TILEC_PASSES_PLAN_ESTIMATE_H

#include "passes/pass.h"
#include "passes/plan/sizes.h"

/* Whether a block's registers hold the results of the kernel's dots, and its shared memory their operands. */
bool estimate_fits(const Job *job, Function *kernel);
/* The multiplications a nanosecond that one core should reach on a large problem, with a kernel that has a dot. */
double estimate_speed(const Job *job, Function *kernel);

typedef struct {
    Value *programs;
    int slots;         /* programs that run at once and slow each other little */
    Value *program_ns; /* with its operands in cache */
    Value *bytes;      /* that must come from memory, as far as masks tell */
    Value *work_ns;    /* of a kernel without dots: its arithmetic, were it shared evenly by the cores */
    bool uneven;       /* programs may differ in length */
} Estimate;

Estimate estimate_launch(const Job *job, Sizes *sizes);
Value *estimate_time(const Job *job, Builder *host, Estimate estimate);

/* One program's iterations of a `for`, which are guessed if they depend on memory; and the time of them all. */
Value *estimate_iterations(Sizes *sizes, const Op *loop);
Value *estimate_loop(const Job *job, Sizes *sizes, const Op *loop);
/* How often one program runs the operation. */
Value *estimate_runs(Sizes *sizes, const Op *op);

#endif
