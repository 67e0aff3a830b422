/* Does for the search what it asks, at the places of one call: builds candidates on all cores, and has the runner check
 * and time them.
 *
 * Places are tuned one after another, and what is timed is the whole call. Those that are not in hand have their
 * winners if they have been tuned, and else the reference's configs. */
#ifndef TILEC_TOOLS_TUNE_JURY_H
#define TILEC_TOOLS_TUNE_JURY_H

#include "compiler/search.h"
#include "tools/tune/contest.h"
#include "tools/tune/journal.h"

typedef struct {
    int call, call_count; /* the call counts from 0 */
    const char *kernel;
    int settled, built; /* of the kernel's candidates */
} Progress;

typedef struct {
    Runner *runner;
    Journal *journal;
    Progress *progress;
    int threads;
} Court;

typedef struct Hearing Hearing;

Hearing *jury_open(Context *context, const Court *court, const Contest *contest);
/* The jury for one place. `name` sets its entries in the journal apart; the deadline is by call_clock. It fails the
 * context if no reference runs. */
Jury jury_for(Hearing *hearing, int place, const char *name, double deadline);
/* From now on the place has this pick. Without a config, that is the default. */
void jury_fix(Hearing *hearing, int place, Pick pick);

/* Compiles what a search at this place will start with, which leaves it in the code cache. It needs no worker. */
void jury_rehearse(Context *context, const Court *court, const Contest *contest, int place,
                   const SearchOptions *options);

#endif
