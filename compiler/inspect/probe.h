/* Finds the first line of a kernel whose values differ between a device and the interpreter. */
#ifndef TILEC_COMPILER_INSPECT_PROBE_H
#define TILEC_COMPILER_INSPECT_PROBE_H

#include "compiler/inspect/audit.h"
#include "compiler/inspect/deviation.h"

typedef struct {
    Location location; /* without a source if no line differs */
    Type type;
    Worst worst;
} Divergence;

/* Runs the call again on both, with the writer's program storing what each of its lines computes. */
Divergence probe_divergence(Context *context, const Subject *subject, const Audit *audit, const Device *device,
                            const Writer *writer, const Tolerance *tolerance);

#endif
