/* Whether two runs of one computation gave the same array, up to the order of rounding. */
#ifndef TILEC_COMPILER_COMPARE_H
#define TILEC_COMPILER_COMPARE_H

#include "compiler/tensor.h"

typedef struct Reference Reference;

/* `count` elements in the host's memory, which must live as long as the context.
 *
 * Integers must equal them. Floats may differ by `tolerance`, or if that is negative by one that suits their type,
 * relative to the element's size plus the reference's mean size, since a sum that cancels keeps the error of its terms.
 * A NaN agrees with a NaN. A tolerance above zero lets a subnormal number be off by one step, and also holds for 8-bit
 * integers, which are often rounded floats. */
Reference *compare_open(Context *context, tile_dtype dtype, const void *elements, int64_t count, double tolerance);
/* Compares `count` elements with the reference's from `first` on. Returns NULL if they agree, and otherwise what
 * follows the array's name in a sentence about the first difference. */
const char *compare_stretch(const Reference *reference, const void *actual, int64_t first, int64_t count);
/* The mean size of the finite elements: of all, or of those that are `known` if that is not NULL. */
double compare_mean_size(Element element, const void *elements, const bool *known, int64_t count);
/* Whether the bytes are the same. It is as quick as the machine's memory. */
bool compare_bytes(Context *context, const void *a, const void *b, size_t bytes);

/* Words that every description of a difference holds. */
#define COMPARE_MISMATCH "where the reference has"

#endif
