/* The devices that tilec describes. */
#ifndef TILEC_CODEGEN_TARGETS_H
#define TILEC_CODEGEN_TARGETS_H

#include "passes/target.h"

/* Within one name, the most demanding chip comes first. */
extern const Target targets[];
extern const int target_count;

/* With no chip, the target's first. NULL if there is none. */
const Target *target_find(const char *name, const char *chip);

#endif
