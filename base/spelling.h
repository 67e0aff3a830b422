/* Suggestions for a mistyped name. */
#ifndef TILEC_BASE_SPELLING_H
#define TILEC_BASE_SPELLING_H

#include "base/context.h"

/* Start with only `typed`, and offer every name that would have been right. */
typedef struct {
    const char *typed;
    const char *nearest; /* NULL until a name is near enough; of equals, the first */
    int edits;
} Spelling;

/* The name must outlive the spelling. */
void spelling_offer(Spelling *spelling, const char *name);
/* " (did you mean 'NAME'?)", or "". */
const char *spelling_hint(Context *context, const Spelling *spelling);

#endif
