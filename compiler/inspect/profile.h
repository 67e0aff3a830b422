/* `tilec profile`: how long a call takes, what limits it, where the time goes, and what would help. */
#ifndef TILEC_COMPILER_INSPECT_PROFILE_H
#define TILEC_COMPILER_INSPECT_PROFILE_H

#include "compiler/inspect/trial.h"

#include <jansson.h>

/* Returns the report that docs/profile.md describes, which the context owns. For a chip's schedule in the interpreter
 * it has no times. Unless `symbols` is NULL, it receives the CPU kernels' map for `perf`. */
json_t *profile_run(Context *context, const Subject *subject, const Device *device, Text *symbols);

#endif
