/* How much a kernel will multiply, as far as a launch plan can tell from the launch's operands. */
#ifndef TILEC_PASSES_ESTIMATE_H
#define TILEC_PASSES_ESTIMATE_H

#include "ir/builder.h"

/* Builds, in a host function, an f64 count of the multiplications in the dots of a program in the middle of the grid,
 * padding included. Returns NULL if a loop's length depends on memory. */
Value *estimate_products(Builder *host, Function *kernel, Value *const *operands);

#endif
