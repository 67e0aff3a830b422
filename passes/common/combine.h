/* The combining function of a reduce or a scan. */
#ifndef TILEC_PASSES_COMMON_COMBINE_H
#define TILEC_PASSES_COMMON_COMBINE_H

#include "ir/rewrite.h"

/* Builds the region's scalar code on tiles or vectors, all of one shape, and returns what it yields. The rewriter must
 * have mapped whatever the region uses from outside. */
Value **combine(Rewriter *rewriter, const Region *region, Value *const *left, Value *const *right);

/* Whether the region is just one add, min, max, and, or or xor of its two parameters, and which. */
bool combines_by(const Region *region, Opcode *opcode);

#endif
