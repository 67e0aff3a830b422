/* A stride near the golden ratio of the grid, and coprime with it, visits every program once and spreads evenly however
 * early it stops. */
#include "compiler/inspect/sampler.h"

#include "passes/common/editing.h"

enum { STEP_WORK = 24, ACCESS_WORK = 24, REDUCTION_WORK = 12, ARITHMETIC_WORK = 3 };

uint64_t sampler_position(const uint32_t grid[GRID_AXES], const uint32_t id[GRID_AXES]) {
    return ((uint64_t)id[2] * grid[1] + id[1]) * grid[0] + id[0];
}

void sampler_coordinates(const uint32_t grid[GRID_AXES], uint64_t position, uint32_t id[GRID_AXES]) {
    for (int axis = 0; axis < GRID_AXES; axis++) {
        id[axis] = (uint32_t)(position % grid[axis]);
        position /= grid[axis];
    }
}

static bool is_edge(const Sampler *sampler, uint64_t position) {
    for (int i = 0; i < sampler->edge_count; i++)
        if (sampler->edges[i] == position)
            return true;
    return false;
}

/* The corners, and then their neighbours. */
static void list_edges(Sampler *sampler) {
    for (unsigned choice = 0; choice < SAMPLER_MAX_EDGES; choice++) {
        uint32_t id[GRID_AXES];
        for (int axis = 0; axis < GRID_AXES; axis++) {
            const uint32_t last = sampler->grid[axis] - 1, inward = MIN(choice >> (GRID_AXES + axis) & 1, last);
            id[axis] = choice >> axis & 1 ? last - inward : inward;
        }
        const uint64_t position = sampler_position(sampler->grid, id);
        if (position < sampler->total && !is_edge(sampler, position))
            sampler->edges[sampler->edge_count++] = position;
    }
}

static bool are_coprime(uint64_t a, uint64_t b) {
    return b ? are_coprime(b, a % b) : a == 1;
}

Sampler sampler_create(const Launch *launch, double budget, uint64_t limit, bool edges_first) {
    const double golden_fraction = 0.6180339887498949;
    Sampler sampler = {
        .grid = launch->launch.grid, .total = launch_program_count(launch), .limit = limit, .budget = budget};
    sampler.stride = (uint64_t)((double)sampler.total * golden_fraction);
    while (!are_coprime(sampler.total, sampler.stride))
        sampler.stride++;
    if (edges_first)
        list_edges(&sampler);
    return sampler;
}

static bool all_will_fit(const Sampler *sampler) {
    if (sampler->limit)
        return sampler->total <= sampler->limit;
    return sampler->work / (double)sampler->taken * (double)sampler->total <= sampler->budget;
}

static uint64_t next_scattered(Sampler *sampler) {
    while (sampler->edges_taken < sampler->edge_count) {
        const uint64_t edge = sampler->edges[sampler->edges_taken++];
        if (edge >= sampler->in_order)
            return edge;
    }
    do
        sampler->position = (sampler->position + sampler->stride) % sampler->total;
    while (sampler->position < sampler->in_order || is_edge(sampler, sampler->position));
    return sampler->position;
}

bool sampler_next(Sampler *sampler, uint32_t id[GRID_AXES]) {
    if (sampler->taken == sampler->total)
        return false;
    sampler->is_scattering |= sampler->taken && !all_will_fit(sampler);
    /* However long they take, the first program and one from elsewhere run. */
    const bool is_spent = sampler->limit ? sampler->taken >= sampler->limit
                                         : sampler->work >= sampler->budget && sampler->taken > sampler->in_order;
    if (sampler->is_scattering && is_spent)
        return false;
    sampler_coordinates(sampler->grid, sampler->is_scattering ? next_scattered(sampler) : sampler->in_order++, id);
    sampler->taken++;
    return true;
}

void sampler_charge(Sampler *sampler, const Op *op) {
    sampler->work += STEP_WORK;
    if (!op->result_count && !op->operand_count)
        return;
    const Type type = (op->opcode != OP_REDUCE && op->result_count ? op->results : op->operands)[0]->type;
    double each = element_is_float(type.element) ? ARITHMETIC_WORK : 1;
    if (is_access(op))
        each = ACCESS_WORK;
    if (op->region_count)
        each = REDUCTION_WORK;
    if (op->opcode == OP_DOT)
        each = op->operands[0]->type.shape[type.rank - 1];
    sampler->work += (double)type_count(type) * each;
}
