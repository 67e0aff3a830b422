/* Runs a kernel at any of its three levels, and checks all that compiled code takes on trust. It is the oracle that
 * schedules and devices are compared with. docs/ir.md lists what it reports. */
#ifndef TILEC_IR_INTERP_H
#define TILEC_IR_INTERP_H

#include "ir/ir.h"

/* Host addresses from `begin` up to but not including `end`. */
typedef struct {
    uint64_t begin, end;
} InterpBuffer;

typedef struct Machine Machine;

typedef struct {
    const Op *op;
    const char *message; /* without the place */
    /* If an access is out of bounds or misaligned: its element in the tile or -1, and the buffer that it must lie in.
     */
    bool is_access;
    int64_t element; /* also of a `check` that fails */
    uint64_t address;
    InterpBuffer buffer;
} InterpFault;

/* Chooses the programs to run, and watches their operations, apart from control and combining regions. A program ends
 * at a fault, or when `before` or `after` returns false. At the tile level the next one can then run; at the others,
 * none may. Of a persistent function, each program stands for the first cluster. */
typedef struct {
    bool (*next_program)(void *data, uint32_t id[GRID_AXES]);
    /* These three may be NULL. */
    bool (*before)(void *data, const Machine *machine, const Op *op); /* a load, store or atomic */
    bool (*after)(void *data, const Machine *machine, const Op *op);
    void (*fault)(void *data, const InterpFault *fault);
    void *data;
} InterpObserver;

/* For an observer: the running thread's number in its cluster, and its elements of an operand or a result. */
int interp_thread_number(const Machine *machine);
const Scalar *interp_elements(const Machine *machine, const Value *value);

typedef struct {
    const Scalar *arguments;   /* one for each parameter, late constants included */
    uint32_t grid[GRID_AXES];  /* what program_count gives */
    uint32_t first[GRID_AXES]; /* the programs to run: `count` along each axis, from `first` */
    uint32_t count[GRID_AXES];
    const InterpBuffer *buffers; /* all the memory that the kernel may touch; they may overlap */
    int buffer_count;
    uint64_t seed; /* chooses the order of threads and the junk in memory that was never written */
    void (*print)(bool is_warning, const char *line); /* for `print`; may be NULL */
    const InterpObserver *observer;                   /* may be NULL */
} InterpLaunch;

/* Runs the programs one after another, x fastest; or, of a persistent function, a few clusters. The kernel must pass
 * ir_verify, and is only read. The first fault fails the context, at the operation's location; what was stored before
 * it stays stored. */
void interp_run(Context *context, const Function *kernel, const InterpLaunch *launch);

#endif
