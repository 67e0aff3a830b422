/* One call, compiled for one device and given its own copy of the arguments; and, on the interpreter, its launches.
 * A plan never reads device memory, so the launches can be listed first and then run in any way. */
#ifndef TILEC_COMPILER_INSPECT_TRIAL_H
#define TILEC_COMPILER_INSPECT_TRIAL_H

#include "compiler/launcher.h"
#include "ir/interp.h"

/* What a command is asked to look at. The arguments all have names, lie on the host, and are never changed. */
typedef struct {
    CompileOptions options;
    EntryRequest request;
    const Arguments *arguments;
} Subject;

/* An argument's or a result's tensor, or memory that the launcher allocates and does not return. */
typedef struct {
    const char *name;
    InterpBuffer span;
    const Tensor *tensor; /* NULL for a temporary */
    bool is_argument, is_result;
} Array;

typedef struct {
    Function *kernel;
    const Variant *variant; /* that it was lowered from... */
    int variant_number;     /* ...and its place in the compilation */
    InterpLaunch launch;
} Launch;

typedef struct {
    const Device *device;
    Winners winners; /* that it was compiled with */
    Compilation compilation;
    Call call;
    VEC(Array) arrays; /* the arguments, then the results, then any temporaries; a result may lie in an earlier one */
    VEC(Launch) launches; /* after trial_record */
} Trial;

/* Lives as long as the context. */
Trial *trial_prepare(Context *context, const Subject *subject, const Device *device);
/* The same, with the autotune configs that `model` has. `adjust`, which may be NULL, is as in CompileOptions. */
Trial *trial_prepare_like(Context *context, const Subject *subject, const Device *device, const Trial *model,
                          void (*adjust)(Context *, Function *host, void *), void *data);
/* One that is only planned, to serve as a model. */
Trial *trial_plan(Context *context, const Subject *subject, const Device *device);
/* Runs the call and waits for it. */
void trial_run(Context *context, const Trial *trial);
/* On the interpreter: lists the launches and the temporaries, zeroes what the launcher allocates, and runs nothing. */
void trial_record(Context *context, Trial *trial);
/* Runs one of those launches, with memory of its own. */
void trial_observe(Context *context, const Launch *launch, const InterpObserver *observer);

/* The first of the arrays that holds the address, or -1. */
int trial_array_at(const Trial *trial, uint64_t address);
/* A temporary is called after the parameter that this launch takes it as, or else after the first that it was. */
const char *launch_array_name(const Launch *launch, const Array *array);
/* As the source calls a kernel's parameter. */
const char *launch_parameter_name(const Launch *launch, int parameter);
uint64_t launch_program_count(const Launch *launch);

static inline void *host_memory(uint64_t address) {
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The active elements of a tile-level load, store or atomic that is being observed. */
typedef struct {
    const Scalar *pointers, *mask, *values; /* a load has no values */
    int64_t count;
    Element element;
    int bytes; /* of each */
} TileAccess;

TileAccess tile_access(const Machine *machine, const Op *op);

#endif
