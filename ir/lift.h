/* Applies a function of scalars to whole tiles or vectors. */
#ifndef TILEC_IR_LIFT_H
#define TILEC_IR_LIFT_H

#include "ir/rewrite.h"

/* Builds the region's pure scalar code on the arguments, which are one for each parameter and all of one shape, and
 * returns what it yields. The rewriter must have mapped whatever the region uses from outside. */
Value **ir_lift(Rewriter *rewriter, const Region *region, Value *const *arguments);

#endif
