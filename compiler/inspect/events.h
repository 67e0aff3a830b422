/* Samples and counters of a call on the CPU, from Linux's perf events. Whatever the system refuses is left out. */
#ifndef TILEC_COMPILER_INSPECT_EVENTS_H
#define TILEC_COMPILER_INSPECT_EVENTS_H

#include "compiler/inspect/trial.h"

#include <jansson.h>

typedef struct {
    const CodeLine *line;
    int variant; /* in the trial's compilation */
    int thread;  /* counting from 0 */
} Sample;

typedef struct {
    VEC(Sample) samples; /* those in the kernels' code */
    int thread_count;
    json_t *counters; /* by name, for one call; the context owns it */
} Events;

/* The trial's kernels keep their lines and have run. It is repeated for some tenths of a second. */
Events events_collect(Context *context, const Trial *trial);

/* The text of the file that `perf report` reads for code without a file: an address, a size and a name on each line.
 * Each name is a kernel's and a source line's. */
Text events_symbol_map(Context *context, const Trial *trial);

#endif
