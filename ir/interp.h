/* Runs a kernel at any of its three levels, and checks all that compiled code takes on trust. It is the oracle that
 * schedules and devices are compared with. docs/ir.md lists what it reports. */
#ifndef TILEC_IR_INTERP_H
#define TILEC_IR_INTERP_H

#include "ir/ir.h"

/* Host addresses from `begin` up to but not including `end`. */
typedef struct {
    uint64_t begin, end;
} InterpBuffer;

typedef struct {
    const Scalar *arguments;   /* one for each parameter, late constants included */
    uint32_t grid[GRID_AXES];  /* what program_count gives */
    uint32_t first[GRID_AXES]; /* the programs to run: `count` along each axis, from `first` */
    uint32_t count[GRID_AXES];
    const InterpBuffer *buffers; /* all the memory that the kernel may touch; they may overlap */
    int buffer_count;
    uint64_t seed; /* chooses the order of threads and the junk in memory that was never written */
    void (*print)(bool is_warning, const char *line); /* for `print`; may be NULL */
} InterpLaunch;

/* Runs the programs one after another, x fastest; or, of a persistent function, a few clusters. The kernel must pass
 * ir_verify, and is only read. The first fault fails the context, at the operation's location; what was stored before
 * it stays stored. */
void interp_run(Context *context, const Function *kernel, const InterpLaunch *launch);

#endif
