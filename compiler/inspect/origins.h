/* Follows each NaN and infinity in a tile-level program back to the operation that made it. */
#ifndef TILEC_COMPILER_INSPECT_ORIGINS_H
#define TILEC_COMPILER_INSPECT_ORIGINS_H

#include "ir/interp.h"

typedef struct {
    const Op *op; /* that computed it from finite or intended values; NULL if it is intended, or came in as data */
    const Op *made_nan; /* the first that gave a NaN, or NULL */
    int32_t element;    /* of op's result */
    uint32_t program;   /* whatever number the caller gave */
} Origin;

typedef struct Origins Origins;

Origins *origins_create(Context *context, const Function *kernel);
/* Is called after each operation. `loaded` gives the origin of what a load or an atomic has found at an address. */
void origins_follow(Origins *origins, const Machine *machine, const Op *op, uint32_t program,
                    Origin (*loaded)(void *data, uint64_t address), void *data);
/* Of an element that is not finite. */
Origin origins_of(const Origins *origins, const Value *value, int64_t element);

bool origins_is_finite(Element element, Scalar bits);

#endif
