/* What `tilec tune` shows of each place: a ranked table, or its JSON. */
#ifndef TILEC_TOOLS_TUNE_OUTCOMES_H
#define TILEC_TOOLS_TUNE_OUTCOMES_H

#include "compiler/search.h"

/* A place's outcome. `record` is its winner's, and `best` the config to name as the best. */
json_t *outcomes_describe(Context *context, const SearchResult *result, json_t *record, json_t *best);
void outcomes_print(Context *context, const json_t *outcome);
/* The command's JSON for a list of outcomes, each of which has been given its "call". */
json_t *outcomes_summarise(Context *context, json_t *outcomes);

#endif
