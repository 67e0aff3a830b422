/* Chooses which of a grid's programs the interpreter runs, when there is not the time for all. */
#ifndef TILEC_COMPILER_INSPECT_SAMPLER_H
#define TILEC_COMPILER_INSPECT_SAMPLER_H

#include "compiler/inspect/trial.h"

enum { SAMPLER_MAX_EDGES = 64 };

/* Work is counted, not timed, so the same programs are chosen on every machine. A unit is about a nanosecond. */
typedef struct {
    const uint32_t *grid;
    uint64_t total, taken, limit;
    double work, budget;
    uint64_t in_order; /* the programs before this one have run in order */
    bool is_scattering;
    uint64_t edges[SAMPLER_MAX_EDGES];
    int edge_count, edges_taken;
    uint64_t position, stride;
} Sampler;

/* Runs all programs in order if they seem to fit the budget, or are within `limit` if that is above zero. Otherwise it
 * takes programs from all over the grid, after those at its edges if `edges_first`. */
Sampler sampler_create(const Launch *launch, double budget, uint64_t limit, bool edges_first);
bool sampler_next(Sampler *sampler, uint32_t id[GRID_AXES]);
/* Counts one run of the operation. */
void sampler_charge(Sampler *sampler, const Op *op);

/* With x fastest. */
uint64_t sampler_position(const uint32_t grid[GRID_AXES], const uint32_t id[GRID_AXES]);
void sampler_coordinates(const uint32_t grid[GRID_AXES], uint64_t position, uint32_t id[GRID_AXES]);

#endif
