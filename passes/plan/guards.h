/* The facts about a kernel's arguments that would make it faster, and the kernel specialised to them. */
#ifndef TILEC_PASSES_PLAN_GUARDS_H
#define TILEC_PASSES_PLAN_GUARDS_H

#include "passes/pass.h"

/* What a variant takes for granted about one parameter. */
typedef struct {
    int32_t is_one;
    int32_t zeros; /* it is a multiple of 2^zeros; a pointer, in bytes */
} Guard;

/* All of these take a prepared kernel, and arrays with an entry for each of its parameters. */

/* Sets `is_one` for the strides that would make accesses consecutive, passing over those that `never_one` rules out. */
void wish_unit_strides(const Job *job, Function *kernel, const bool *never_one, Guard *guards);

/* Raises `zeros` as far as aligned vectors need, given the strides that are 1. With `masks`, also as far as makes masks
 * the same along each vector. */
void wish_alignment(const Job *job, Function *kernel, bool masks, Guard *guards);

/* Whether it pays to know that the arguments do not overlap. */
bool wishes_disjoint(const Job *job, Function *kernel);

/* Marks the pointer parameters that may be read or written, and those that may be written. */
void find_accessed(const Job *job, Function *kernel, bool *accessed, bool *written);

/* A copy that takes the guards for granted, and with `disjoint` that its arguments do not overlap. */
Function *assume_guards(const Job *job, const Function *kernel, const Guard *guards, bool disjoint);

#endif
