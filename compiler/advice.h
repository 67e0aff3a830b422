/* Brings stored winners into a compilation: answers the front end at each site, and gathers the dispatch tables.
 *
 * A bundle that keeps its candidates has, in each table's note, the site, its picks and its winners. That is enough to
 * tune it and to make its tables anew with no compiler. */
#ifndef TILEC_COMPILER_ADVICE_H
#define TILEC_COMPILER_ADVICE_H

#include "compiler/site.h"
#include "frontend/frontend.h"
#include "tile/tile.h"

typedef struct {
    Winners winners;
    const char *model; /* of the device that will run the code, or NULL */
    bool keeps_candidates;
    unsigned kept_knobs; /* whose values are kept too, a bit for each in knobs_table */
    const Sweep *sweeps; /* of kept candidates, or of those that tuning tries */
    int sweep_count;
    FILE *notes; /* if set, is told of each kernel whose winners are all stale */
} AdviceOptions;

typedef struct Advisory Advisory;

/* The options must live as long as the context. */
Advisory *advice_open(Context *context, const AdviceOptions *options);
/* For an entry that is compiled for the destination with this name. */
const Adviser *advice_for(Advisory *advisory, const char *target);
const DispatchTable *advice_tables(const Advisory *advisory, int *count);
/* Whether some kernel with autotune configs has had no winner for this destination. */
bool advice_is_untuned(const Advisory *advisory, const char *target);

/* Fails if one of the options' sweeps has set nothing at any of the sites so far. */
void advice_check_sweeps(Context *context, const Advisory *advisory);
/* Counts a site that the advisory has not answered itself. */
void advice_note_sweeps(Advisory *advisory, const TuningSite *site);

/* The front end's description of a site, for this destination. */
TuningSite advice_read_site(Context *context, const char *text, const char *target);

/* Opens a bundle without a device, for as long as the context lives. */
const tile_bundle *advice_list_bundle(Context *context, const char *path);
/* Returns false if the bundle does not keep this table's candidates. */
bool advice_kept_site(Context *context, const tile_bundle *bundle, int table, TuningSite *site, Picks *picks);
bool advice_keeps_candidates(const tile_bundle *bundle);
/* Puts those that a bundle holds with its candidates. */
void advice_kept_winners(Context *context, const tile_bundle *bundle, Winners *winners);
/* The bundle with these winners merged into those that it has. `model` may be NULL. */
Text advice_retune(Context *context, const tile_bundle *bundle, const Winners *winners, const char *model);
/* The bundle with these winners alone. */
Text advice_replace_winners(Context *context, const tile_bundle *bundle, const Winners *winners);

#endif
