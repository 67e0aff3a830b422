/* What the parts of planning share. Planning copies the host function, making its choices and guarding its launches. */
#ifndef TILEC_PASSES_PLAN_PLAN_H
#define TILEC_PASSES_PLAN_PLAN_H

#include "ir/rewrite.h"
#include "passes/pass.h"

typedef struct {
    const Region *region;
    unsigned withheld; /* the rewrites (passes/retile/retile.h) that another config is there for */
} Config;

/* Memory that a rewrite has allocated. It is free again once the launch that last took it is over. */
typedef struct {
    Value *pointer;
    int launch;
} Workspace;

typedef struct {
    Job job;
    Rewriter rewriter;
    Variants *variants;
    bool by_example;  /* the plan is for calls like one that is at hand */
    double *estimate; /* if set, gathers the example's time in the choices that the cost model understands */

    Config config;   /* of the launch in hand, if it was chosen */
    Config fallback; /* another, which takes the calls that nothing makes fast in this one; or none */
    Map prepared, known_variants;
    int launch; /* the number of the one in hand; all configs of a choice share one */
    VEC(Workspace) workspaces;
} Planner;

/* Plans `when_true` if the condition holds and else `when_false`; both, unless the condition is a constant or there is
 * an example to follow. */
typedef void Planning(Planner *planner, const void *data);
void plan_branch(Planner *planner, Value *condition, Planning *when_true, const void *true_data, Planning *when_false,
                 const void *false_data);

/* Plans the option with the least of these f64 times, and of equals the first. */
typedef void OptionPlanning(Planner *planner, const void *data, int chosen);
void plan_quickest(Planner *planner, int count, Value *const *times, OptionPlanning *planning, const void *data);
Value *plan_least_of(Planner *planner, int count, Value *const *times);

/* Makes calls for which the condition is false miss. */
void plan_expect(Planner *planner, Value *condition);

void plan_config(Planner *planner, Config config, Config fallback);
void plan_choice(Planner *planner, const Op *choice);
void plan_launch(Planner *planner, const Op *op);

#endif
