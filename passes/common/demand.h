/* How much of each tile of a kernel is needed. An edge program computes whole tiles and stores only what its
 * mask lets through, so the rest of them, and of all that they are made from, may hold anything. */
#ifndef TILEC_PASSES_COMMON_DEMAND_H
#define TILEC_PASSES_COMMON_DEMAND_H

#include "passes/common/affine.h"

/* Along each axis, the coordinate from which no element is needed; or NULL. Its factors are defined before the tile. */
typedef struct {
    const Bound *limits[IR_MAX_RANK];
} Demand;

/* By id. */
const Demand *find_demands(Affines *affines, Function *function);

/* What an operation needs of operands that have one shape. */
Demand demand_of_operands(Affines *affines, const Demand *demands, const Op *op);

#endif
