/* How far one array's elements lie from another's, and how far they may. */
#ifndef TILEC_COMPILER_INSPECT_DEVIATION_H
#define TILEC_COMPILER_INSPECT_DEVIATION_H

#include "compiler/inspect/trial.h"

/* What rounding can do to a call's results. */
typedef struct {
    double given;      /* by the user, for every float; or negative */
    double narrowest;  /* the tolerance of the narrowest type that a value passes through */
    double sum_factor; /* for the longest sum */
} Tolerance;

/* The launches are those of `recorded`. The target may be NULL. */
Tolerance tolerance_for(const Trial *recorded, double longest_sum, const Target *target, double given);
/* Zero for integers. */
double tolerance_of(const Tolerance *tolerance, Element element);

/* The element with the largest error by one measure. */
typedef struct {
    double error, actual, expected;
    int64_t position;
} Worst;

typedef struct {
    int64_t compared, mismatches;
    Worst absolute, relative, ulps;
    Worst mismatch; /* of those that are out of tolerance, by their share of what was allowed */
} Deviation;

/* Compares packed elements where `known` is true, or with NULL all. A float may be off by `tolerance` times the sum of
 * its expected size and the array's mean size, since a sum that cancels keeps the error of its terms; and by one step
 * of its type. A NaN agrees with a NaN. */
Deviation deviation_measure(Element element, const void *actual, const void *expected, const bool *known, int64_t count,
                            double tolerance);

/* Whether these are integers that the store, which may be NULL, has made from floats, and a few of them are off by
 * one, as when a float lies next to a tie. */
bool deviation_is_from_rounding(const Deviation *deviation, const Op *store);

#endif
