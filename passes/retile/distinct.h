/* Whether the elements of a tile keep to their own places in memory, so that it may be taken in parts. */
#ifndef TILEC_PASSES_RETILE_DISTINCT_H
#define TILEC_PASSES_RETILE_DISTINCT_H

#include "passes/plan/sizes.h"

/* An i1 of the plan for a launch with these operands. Where a program writes through a tile of pointers and uses that
 * tile again, in another access or a later iteration, each place is reached by only one of its elements. */
Value *writes_are_distinct(Builder *host, Function *kernel, Value *const *operands);

#endif
