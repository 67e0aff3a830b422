/* Merges neighbouring programs into one block, when a program's tiles are too narrow to keep a block busy. */
#ifndef TILEC_PASSES_MERGE_H
#define TILEC_PASSES_MERGE_H

#include "passes/pass.h"

typedef struct {
    int factor; /* how many programs along the grid's first axis; 1 if merging is illegal or useless */
    bool loops; /* a program may run long, so that merging a small grid would leave cores idle */
} Merging;

Merging consider_merging(const Job *job, Function *kernel);

/* The result takes one more parameter, the i32 number of programs along the first axis. */
Function *merge_programs(const Job *job, Function *kernel, int factor);

#endif
