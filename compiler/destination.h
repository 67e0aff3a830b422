/* What code is compiled for: a chip's own code, or that chip's schedule as IR for the interpreter. */
#ifndef TILEC_COMPILER_DESTINATION_H
#define TILEC_COMPILER_DESTINATION_H

#include "ir/ir.h"
#include "passes/target.h"

typedef struct {
    const char *driver, *chip; /* the names of its section in a bundle */
    const Target *target;      /* whose schedule it has */
    Level level;               /* below LEVEL_LANE only for the interpreter */
    bool is_fallback;          /* a lesser chip that nobody has named, whose code is left for its driver to assemble */
} Destination;

typedef VEC(Destination) Destinations;

/* Appends those that a name stands for, unless they are there already:
 *
 *     vulkan                           each of its chips
 *     vulkan:matrix16                  one chip
 *     interp                           the source's meaning, at the tile level
 *     interp:vulkan:matrix16:mapped    any chip's schedule, at the tile, mapped or (by default) lane level */
void destination_add(Context *context, Destinations *destinations, const char *name);
/* Appends every chip that has an emitter. */
void destination_add_all(Context *context, Destinations *destinations);

bool destination_is_interpreted(const Destination *destination);
/* As in "vulkan:matrix16". destination_add reads it back. */
const char *destination_name(Context *context, const Destination *destination);

#endif
