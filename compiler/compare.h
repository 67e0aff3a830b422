/* Whether two runs of one computation gave the same array, up to the order of rounding. */
#ifndef TILEC_COMPILER_COMPARE_H
#define TILEC_COMPILER_COMPARE_H

#include "compiler/tensor.h"

/* Both are packed and on the host. Returns NULL if they agree, and otherwise what follows the array's name in a
 * sentence about the first difference.
 *
 * Integers must be equal. Floats may differ by a tolerance that suits their type, relative to the element's size plus
 * the reference's mean size, since a sum that cancels keeps the error of its terms. A NaN agrees with a NaN. */
const char *compare_tensors(Context *context, const Tensor *actual, const Tensor *reference);

#endif
