/* Runs a call in the interpreter, at the tile level, and finds what is wrong with the source's own meaning. */
#ifndef TILEC_COMPILER_INSPECT_AUDIT_H
#define TILEC_COMPILER_INSPECT_AUDIT_H

#include "compiler/inspect/trial.h"

#include <jansson.h>

/* The programs of one launch that ran, in order, as positions in its grid. */
typedef VEC(uint64_t) Programs;

typedef struct {
    Trial *trial;
    json_t *findings; /* docs/verify.md has their form */
    int error_count;
    bool is_unsafe;     /* on a device it could crash, hang or give different results */
    Programs *programs; /* by launch */
    double longest_sum; /* the most terms that one sum has had */
    struct Ledger *ledger;
} Audit;

/* The trial has been recorded. With a `limit` above zero, that many programs of each launch run at most. */
Audit *audit_run(Context *context, Trial *trial, uint64_t limit);

/* For each element of one of the trial's tensors, in row-major order, whether the audit has its final value. That is
 * not so where programs that did not run may have written, or where nothing did. */
const bool *audit_known(Context *context, const Audit *audit, const Array *array);
bool audit_has_written(const Audit *audit, const Array *array);

typedef struct {
    const Op *op; /* NULL if nothing wrote */
    int launch;
    uint32_t program[GRID_AXES];
    bool depends_on_order; /* its launch looks at what atomics or volatile loads give */
} Writer;

/* Of the element at this row-major position. */
Writer audit_writer(const Audit *audit, const Array *array, int64_t position);

#endif
