/* Chooses among a kernel's autotune configs by a cost model. A launch that tuning has settled has only one.
 *
 * The plan estimates each config's time from the real sizes. For an example, all configs compete. A plan for all calls
 * keeps two: the best for a problem that fills the device, and the one with the smallest result tile. */
#include "ir/scalar.h"
#include "passes/common/dots.h"
#include "passes/plan/estimate.h"
#include "passes/retile/retile.h"

#include <stdlib.h>
#include <string.h>

enum { BEST_PLAIN_TILE = 4096, MOST_RIVALS = 16, GROWING_RIVALS = 2 };

static void note_launch(Op *op, void *found) {
    if (op->opcode == OP_LAUNCH)
        *(Op **)found = op;
}

static const Op *launch_in(Region *region) {
    Op *launch = NULL;
    ir_walk(region, note_launch, (void *)&launch);
    return launch;
}

static double nearness(double a, double b) {
    return MIN(a / b, b / a);
}

/* In proportion to the speed that the kernel should reach on a large problem. */
static double merit(const Job *job, Function *kernel) {
    const KernelSizes sizes = kernel_sizes(job, kernel);
    return sizes.largest ? estimate_speed(job, kernel) : nearness((double)sizes.largest_tile, BEST_PLAIN_TILE);
}

static int64_t result_elements(const Job *job, Region *region) {
    const Op *launch = launch_in(region);
    const Op *dot = launch ? kernel_sizes(job, launch->kernel).largest : NULL;
    return dot ? type_count(dot->results[0]->type) : 0;
}

/* Whether a config does nothing but compute, check and launch once. */
static bool only_launches(const Region *region) {
    int launches = 0;
    for (const Op *op = region->first; op != region->last; op = op->next) {
        launches += op->opcode == OP_LAUNCH;
        if (ir_ops[op->opcode].effect > EFFECT_READ && op->opcode != OP_REQUIRE && op->opcode != OP_LAUNCH)
            return false;
    }
    return launches == 1;
}

/* A config that may be chosen. */
typedef struct {
    Region *region;
    double merit;
} Rival;

typedef struct {
    const Rival *rivals;
    int count;
} Rivals;

/* Growing is weighed for a few, since each shape lengthens the plan. A plan for all calls grows and packs only its
 * large config. It splits only its small one, except for lone threads, to which a tile's padding costs nothing. */
static unsigned withheld_from(const Planner *planner, const Rivals *rivals, int place) {
    if (planner->by_example || rivals->count == 1)
        return place < GROWING_RIVALS ? 0 : MAY(GROW);
    const unsigned split = (planner->job.target->max_threads == 1) == (place > 0) ? MAY(SPLIT) : 0;
    return split | (place ? MAY(GROW) | MAY(PACK) : 0);
}

static Value *time_of(Planner *planner, const Rivals *rivals, int place) {
    Region *region = rivals->rivals[place].region;
    const Op *launch = launch_in(region);
    for (Op *op = region->first; op != launch; op = op->next)
        if (op->result_count)
            rewrite_copy(&planner->rewriter, op);
    Task task = preview_launch(planner, launch);
    task.allowed &= ~withheld_from(planner, rivals, place);
    return time_with_growing(planner, &task);
}

void plan_config(Planner *planner, Config config, Config fallback) {
    const Config outer[] = {planner->config, planner->fallback};
    planner->config = config;
    planner->fallback = fallback;
    rewrite_inline(&planner->rewriter, config.region, NULL);
    planner->config = outer[0];
    planner->fallback = outer[1];
}

static Config config_of(const Planner *planner, const Rivals *rivals, int place) {
    return (Config){rivals->rivals[place].region, planner->by_example ? 0 : withheld_from(planner, rivals, place)};
}

/* The small config is the one to fall back on, since it is quicker to compile. */
static void plan_rival(Planner *planner, const void *data, int chosen) {
    const Rivals *rivals = data;
    const int last = rivals->count - 1;
    plan_config(planner, config_of(planner, rivals, chosen),
                chosen == last || planner->by_example ? (Config){0} : config_of(planner, rivals, last));
}

static int by_merit(const void *a, const void *b) {
    const Rival *x = a;
    const Rival *y = b;
    return x->merit != y->merit ? (x->merit < y->merit) - (x->merit > y->merit)
                                : strcmp(x->region->label, y->region->label);
}

void plan_choice(Planner *planner, const Op *choice) {
    const Job *job = &planner->job;
    Rival *rivals = NEW_ARRAY(job->context, Rival, choice->region_count);
    bool comparable = job->options->level >= OPTIMISE_VECTORS;
    for (int r = 0; r < choice->region_count; r++) {
        const Op *launch = launch_in(choice->regions[r]);
        rivals[r] = (Rival){choice->regions[r], .merit = launch ? merit(job, launch->kernel) : 0};
        comparable &= only_launches(choice->regions[r]) && result_elements(job, choice->regions[r]) > 0;
    }
    qsort(rivals, (size_t)choice->region_count, sizeof *rivals, by_merit);
    int count = comparable ? MIN(choice->region_count, MOST_RIVALS) : 1;
    if (!planner->by_example && count > 1) {
        for (int r = 2; r < choice->region_count; r++)
            if (result_elements(job, rivals[r].region) < result_elements(job, rivals[1].region))
                rivals[1] = rivals[r];
        count = 2;
    }
    const Rivals chosen = {rivals, count};
    Value *times[MOST_RIVALS] = {0};
    for (int r = 0; count > 1 && r < count; r++)
        times[r] = time_of(planner, &chosen, r);
    if (planner->estimate && comparable) {
        const Value *time = time_of(planner, &chosen, 0);
        *planner->estimate += time && time->has_example ? scalar_to_double(ELEMENT_F64, time->example) : 0;
    }
    plan_quickest(planner, count, times, plan_rival, &chosen);
}
