/* A launch guard on a kernel's index arithmetic.
 *
 * A kernel divides its program id to find its tile, or an index to find its row. Ranges alone seldom show that those
 * operands are small and not negative. The launch plan can: it evaluates their intervals from the real arguments and
 * grid. A variant behind that guard divides in 32 bits, and knows that `%` keeps neighbours together. */
#ifndef TILEC_PASSES_PLAN_INTERVALS_H
#define TILEC_PASSES_PLAN_INTERVALS_H

#include "ir/builder.h"

/* Builds the guard in a host function, from a launch's operands. Returns NULL if the kernel has no use for one. */
Value *test_small_divisions(Builder *host, Function *kernel, Value *const *operands);

/* Marks as `small` the divisions that the guard covers. */
void mark_small_divisions(Context *context, Function *kernel);

#endif
