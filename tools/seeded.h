/* Arrays that a seed determines. Each function fills a packed tensor on the host, of any type. */
#ifndef TILEC_TOOLS_SEEDED_H
#define TILEC_TOOLS_SEEDED_H

#include "compiler/tensor.h"

/* With mean 0 and variance 1. */
void seeded_normal(Context *context, const Tensor *tensor, uint64_t seed);
/* From 0 up to but not including 1. */
void seeded_uniform(const Tensor *tensor, uint64_t seed);
/* From `low` up to but not including `high`, which is above it. */
void seeded_integers(const Tensor *tensor, uint64_t seed, int64_t low, int64_t high);

#endif
