/* Whether two runs of one computation gave the same array, up to the order of rounding. */
#ifndef TILEC_COMPILER_COMPARE_H
#define TILEC_COMPILER_COMPARE_H

#include "compiler/tensor.h"

/* Compares `count` elements in the host's memory. Returns NULL if they agree, and otherwise what follows the array's
 * name in a sentence about the first difference.
 *
 * Integers must be equal. Floats may differ by `tolerance`, or if that is negative by one that suits their type,
 * relative to the element's size plus the reference's mean size, since a sum that cancels keeps the error of its terms.
 * A NaN agrees with a NaN. */
const char *compare_arrays(Context *context, tile_dtype dtype, const void *actual, const void *reference, int64_t count,
                           double tolerance);
/* Whether the bytes are the same. It is as quick as the machine's memory. */
bool compare_bytes(Context *context, const void *a, const void *b, size_t bytes);

/* Words that every description of a difference holds. */
#define COMPARE_MISMATCH "where the reference has"

#endif
