/* What is being tuned for one call: a source, from which each candidate is compiled, or a bundle that keeps its
 * candidates, in which each is a change to the dispatch tables. */
#ifndef TILEC_TOOLS_TUNE_CONTEST_H
#define TILEC_TOOLS_TUNE_CONTEST_H

#include "tools/tune/runner.h"

/* A site, as the call reaches it. */
typedef struct {
    TuningSite site;
    const int64_t *sizes; /* NULL if they change within the call, so that one winner must do for all */
    Picks kept;           /* of a bundle: all that it can run */
} Place;

typedef struct {
    const tile_bundle *bundle; /* NULL for a source */
    CompileOptions options;
    EntryRequest request;
    Destination destination;

    VEC(Place) places; /* one for each kernel and key, in the order of launch */
    json_t *given;     /* the values for a config that the command line gives: the reference's */
} Contest;

/* Finds the call's places, and counts their sweeps in `sweeps`. For a bundle, the runner must have begun the call. */
Contest *contest_open(Context *context, const CommandLine *line, const TunedCall *call, const tile_bundle *bundle,
                      Runner *runner, Advisory *sweeps);

typedef struct {
    Text bundle;
    int growth; /* the Variant's of the kernel that was asked about, if it has only one */
} Built;

/* In these two, the call has these winners and no others. `kernel` may be NULL. */
Built contest_build(Context *context, const Contest *contest, const Winners *winners, const char *kernel);
/* The cost model's time for the call, in any unit, or zero. */
double contest_estimate(Context *context, const Contest *contest, const Winners *winners);

#endif
