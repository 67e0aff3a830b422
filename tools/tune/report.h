/* What `tilec tune` shows: a progress bar on a terminal, and for each place a ranked table or its JSON. */
#ifndef TILEC_TOOLS_TUNE_REPORT_H
#define TILEC_TOOLS_TUNE_REPORT_H

#include "compiler/search.h"

typedef struct {

    int call, call_count; /* the call counts from 0 */
    const char *kernel;
    int settled, built; /* of the kernel's candidates */
} Progress;

/* Adds to the two counts, and draws the bar. */
void report_progress(Progress *progress, int settled, int built);

/* A place's outcome. `record` is its winner's, and `best` the config to name as the best. */
json_t *report_outcome(Context *context, const SearchResult *result, json_t *record, json_t *best);
void report_table(Context *context, const json_t *outcome);
/* The command's JSON for a list of outcomes, each of which has been given its "call". */
json_t *report_summary(Context *context, json_t *outcomes);

#endif
