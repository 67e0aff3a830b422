/* A profile as one HTML page that needs no script and no other file. */
#ifndef TILEC_TOOLS_PROFILE_PAGE_H
#define TILEC_TOOLS_PROFILE_PAGE_H

#include "base/containers.h"

#include <jansson.h>

/* What an earlier `profile --json` or `tune --json` printed, and its file's name. */
typedef struct {
    const char *name;
    const json_t *report;
} OtherRun;

Text profile_page(Context *context, const json_t *report, const OtherRun *others, int other_count);

/* These are shared with the summary in the terminal. */
/* As in "1.25 GB", with the unit "B". */
const char *profile_amount(Context *context, double amount, const char *unit);
/* One sentence each, on the time and what bounds it, and on the work done. */
const char *profile_verdict(Context *context, const json_t *report);
const char *profile_totals(Context *context, const json_t *report);
/* As in "16-byte vector". */
const char *profile_mechanism(Context *context, const json_t *access);
/* As in "128 threads, 40 registers". */
const char *profile_resources(Context *context, const json_t *kernel);

#endif
