/* Tiles that meet element by element should share a layout. This finds those groups, and a layout for each. */
#ifndef TILEC_PASSES_MAPPED_GROUPS_H
#define TILEC_PASSES_MAPPED_GROUPS_H

#include "passes/pass.h"

typedef struct Groups Groups;

/* `data` is what choose_homes returns. Only values that exist now may be asked about. */
Groups *find_groups(const Job *job, Function *function, const bool *data);

const Layout *group_layout(Groups *groups, const Value *tile);
/* The layout for an operation that reads operands of one shape and has no result of that shape. */
const Layout *operands_layout(Groups *groups, const Op *op);
/* The layout that is best for the loads that the tile is computed from. */
const Layout *coalesced_layout(Groups *groups, const Value *tile);
/* The layout that is best for one raised load or store. */
const Layout *access_layout(Groups *groups, const Op *access);
const Layout *dot_layout(Groups *groups, const Op *dot);

#endif
