/* The calls that one `tilec tune` makes: the command line's, or a file's, for each combination of --size values. */
#ifndef TILEC_TOOLS_TUNE_CALLS_H
#define TILEC_TOOLS_TUNE_CALLS_H

#include "tools/arguments.h"

enum { MOST_CALLS = 100000 };

typedef struct {
    const char *name;
    ArgumentText arguments;
} TunedCall;

typedef VEC(TunedCall) TunedCalls;

/* There is at least one. */
TunedCalls calls_gather(Context *context, CommandLine *line);
/* As a line of a file of calls. */
const char *calls_text(Context *context, const TunedCall *call);

#endif
