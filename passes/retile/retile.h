/* The rewrites that a launch plan chooses from the sizes of a call (docs/retiling.md).
 *
 * A launch that has passed its guards is a task. It goes through the rewrites in turn, each of which hands on either
 * the task as it is or others that do the same work, and ends as a dispatch. */
#ifndef TILEC_PASSES_RETILE_RETILE_H
#define TILEC_PASSES_RETILE_RETILE_H

#include "passes/plan/plan.h"
#include "passes/plan/sizes.h"

/* X(name, function), in order. */
#define REWRITES(X)                                                                                                    \
    X(PACK, plan_packing)                                                                                              \
    X(REPACK, plan_repacking)                                                                                          \
    X(CROWD, plan_crowding)                                                                                            \
    X(GROW, plan_growing)                                                                                              \
    X(CHUNK, plan_chunking)                                                                                            \
    X(NARROW, plan_narrowing)                                                                                          \
    X(SLICE, plan_slicing)                                                                                             \
    X(STREAM, plan_streaming)                                                                                          \
    X(TAIL, plan_tail)                                                                                                 \
    X(SPLIT, plan_splitting)                                                                                           \
    X(BAND, plan_banding)                                                                                              \
    X(MERGE, plan_merging)

typedef enum {
#define X(name, function) REWRITE_##name,
    REWRITES(X)
#undef X
        REWRITE_COUNT
} Rewrite;

#define MAY(name) (1U << REWRITE_##name)
enum { MAY_ANY = (1U << REWRITE_COUNT) - 1 };

/* The most workspace for one launch's partial results, and for the copy of one operand. */
enum { MOST_PARTIAL_BYTES = 64 << 20, MOST_REPACKED_BYTES = 1 << 30 };

typedef struct Task {
    Function *kernel;
    Value **operands; /* of its dispatch */
    Knobs knobs;
    const char *config;
    int growth;       /* the value of the knob `grow` that gives the tile which it has been given, or zero */
    Value *apart;     /* an i1 of the plan: nothing that is written through one argument is reached through another */
    unsigned allowed; /* the rewrites that are still to be considered */
    bool keeps_rows;  /* it may grow only in its columns */
    bool only_rewritten;     /* as it is, it is not worth a variant, and `general` takes its calls */
    const struct Task *next; /* if set, is planned after it */
    /* Plans the whole launch in a way that takes nothing for granted. It is NULL if the task is that way. */
    Planning *general;
    const void *launch;
} Task;

/* Plans a Task from its next allowed rewrite on. */
Planning plan_task;

#define X(name, function) void function(Planner *planner, const Task *task);
REWRITES(X)
#undef X

Sizes task_sizes(Planner *planner, const Task *task);

/* The task with a rewritten kernel, which is simplified here. Its further parameters get the `added` numbers or
 * pointers. In a plan for all calls it is not rewritten again, but for a forced split, so that variants add up and do
 * not multiply. */
Task task_rewritten(Planner *planner, const Task *task, Function *kernel, int count, Value *const *added);
/* Replaces a size of its grid with an f64. */
void task_set_grid(Planner *planner, Task *task, int axis, Value *size);

/* Whether to consider a rewrite that leaves out padding. A block of one thread stops its loops at the masks anyway. */
static inline bool skips_padding(const Planner *planner, int knob) {
    return knob ? knob != KNOB_OFF : planner->job.target->max_threads > 1;
}

/* Whether several blocks of the kernel could share a core while they load single elements for its dot; and how many. */
bool may_crowd(const Job *job, Function *kernel);
int crowd_size(const Job *job, Function *kernel);

/* Whether a choice can follow this value of the plan as if it were a constant. */
bool plan_knows(const Planner *planner, const Value *value);
/* Makes calls miss unless low < size <= high. */
void plan_expect_within(Planner *planner, Value *size, int64_t low, int64_t high);
/* The argument or the allocation that a pointer of the plan lies in, or NULL. */
Value *storage_of(Value *pointer);
/* Workspace of an f64 number of bytes, until the end of the launch in hand. */
Value *plan_allocate(Planner *planner, Value *bytes);
/* The condition for a rewrite that allocates. In a plan for all calls, it is false when the workspace is short. */
Value *plan_unless_frugal(Planner *planner, Value *condition);

/* The cost model's time for the task, if it is split where that pays; and if it is also grown where that pays. */
Value *time_with_splitting(Planner *planner, const Task *task);
Value *time_with_growing(Planner *planner, const Task *task);

/* The kernel of a `launch` under its likeliest guards, for estimates only. */
Task preview_launch(Planner *planner, const Op *launch);

#endif
