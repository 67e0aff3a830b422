/* The most that a device does, measured with small kernels that tilec compiles for it. */
#ifndef TILEC_COMPILER_INSPECT_PEAKS_H
#define TILEC_COMPILER_INSPECT_PEAKS_H

#include "compiler/inspect/trial.h"

/* Each for a second. A copy's bytes are those read and those written. */
typedef struct {
    double read_bytes, copied_bytes;
    double flops;     /* of f32 multiply-adds */
    double dot_flops; /* of dots like the one given; without one, `flops` */
    double launch_seconds;
} Peaks;

/* `dot` may be NULL. It takes a second or two. */
Peaks peaks_measure(Context *context, const Device *device, const Op *dot);

#endif
