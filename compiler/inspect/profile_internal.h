/* What the profiler's files share: profile.c measures, profile_costs.c shares the time out among lines and cores,
 * profile_kernels.c describes the schedules, and profile_tips.c says what to change. */
#ifndef TILEC_COMPILER_INSPECT_PROFILE_INTERNAL_H
#define TILEC_COMPILER_INSPECT_PROFILE_INTERNAL_H

#include "compiler/inspect/counts.h"
#include "compiler/inspect/events.h"
#include "compiler/inspect/peaks.h"
#include "compiler/inspect/report.h"
#include "compiler/inspect/schedule.h"
#include "passes/plan/guards.h"

/* One launch of the source's, and how the device runs it. */
typedef struct {
    const LaunchCounts *counts;
    const Launch *lanes; /* the main one of its launches at the lane level, or NULL if it has none */
    int launch_count;
    int variant; /* in the device's compilation, or -1 */
    Movements movements;
    Guard *failed;  /* by parameter: what a faster variant needs and the call does not give */
    double share;   /* of the call's time */
    double balance; /* the mean core's work over the busiest one's */
} Kernel;

typedef struct {
    Location location;
    double share, estimate, samples, flops, bytes;
} LineCost;

typedef struct {
    Context *context;
    const Subject *subject;
    const Trial *trial, *tiles; /* on the device, and in the interpreter at the tile level */
    const Trial *lanes;         /* and at the lane level, whose variants hold no checks and so can be lowered */
    const Target *target;
    int cores;
    Counts counts;
    Kernel *kernels;
    int kernel_count;

    bool is_timed; /* without a real device the peaks are only typical proportions, for estimates */
    double seconds, limit_seconds;
    Peaks peaks;
    Events events;

    VEC(LineCost *) lines;
    Map lines_by_place;
    bool lines_are_measured;
} Profile;

/* The elements that a core works on at once. */
double costs_core_width(const Profile *profile);
/* Estimates each tally's seconds, and sets the lines and each kernel's share. */
void costs_share_out(Profile *profile);
/* An operation's share of the call's time: its line's, divided among the line's operations by their estimates. */
double costs_share_of(const Profile *profile, const Tally *tally);
/* The share of a line that has samples and no estimate, such as the head of a loop. */
double costs_share_unclaimed(const Profile *profile, Location where);
json_t *costs_lines_json(const Profile *profile);
/* The source lines from each kernel's start to its last with a cost, for an annotated listing. */
json_t *costs_listing_json(const Profile *profile);
/* Adds "work" and "cores" to the kernel's object, and sets its balance. */
void costs_add_load(const Profile *profile, Kernel *kernel, json_t *object);

void kernels_find_failed_guards(const Profile *profile, Kernel *kernel);
/* The parameter whose failed guard has slowed this access, or -1. */
int kernels_guard_of(const Profile *profile, const Kernel *kernel, const Tally *access);
/* Such as "`stride` is 1001, not a multiple of 8". */
const char *kernels_describe_guard(const Profile *profile, const Kernel *kernel, int parameter);
json_t *kernels_json(const Profile *profile);
json_t *kernels_accesses_json(const Profile *profile);

/* Comes after kernels_json. The greatest gain is first. */
json_t *tips_json(const Profile *profile);

#define EACH_KERNEL(kernel, profile)                                                                                   \
    for (Kernel *kernel = (profile)->kernels; (kernel) < (profile)->kernels + (profile)->kernel_count; (kernel)++)
#define EACH_TALLY(tally, kernel)                                                                                      \
    for (int tally##_at = 0; tally##_at < (kernel)->counts->tallies.count; tally##_at++)                               \
        for (Tally *tally = (kernel)->counts->tallies.items[tally##_at]; tally; (tally) = NULL)

#endif
