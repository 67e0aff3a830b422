/* The tuner's end of the worker. After anything has gone wrong with a run, the worker is replaced, and the new one is
 * given the call, the reference and each bundle again as they are needed. */
#ifndef TILEC_TOOLS_TUNE_RUNNER_H
#define TILEC_TOOLS_TUNE_RUNNER_H

#include "compiler/code_cache.h"
#include "tools/tune/calls.h"

typedef struct Runner Runner;

/* A bundle to run. The caller zeroes it, sets the bytes, and keeps both until it is removed or the next call begins. */
typedef struct {
    Text bytes;
    int slot, generation;

    /* Set by runner_add. */
    Digest identity;
    int warps;
    const json_t *lookups; /* for each, a list of its table and its sizes */
} Runnable;

typedef struct {
    const char *name, *target, *model;
    bool is_gpu;
} DeviceFacts;

/* Starts a worker, which ends with the context. Tuners that give the same `lock_folder`, which may be NULL, take turns
 * on a device. */
Runner *runner_open(Context *context, const CommandLine *line, TunedCalls calls, const char *lock_folder);
DeviceFacts runner_device(const Runner *runner);

/* Does not wait. The functions below use `context` until the next call, and fail it if the call has no data. */
void runner_begin(Runner *runner, Context *context, int call);

/* These return NULL, or what went wrong with the runnable. */
const char *runner_add(Runner *runner, Runnable *runnable);
const char *runner_set_reference(Runner *runner, Runnable *runnable);
const char *runner_check(Runner *runner, Runnable *runnable, bool is_thorough);
const char *runner_time(Runner *runner, Runnable *runnable, double *seconds);

void runner_load(Runner *runner, Runnable *const *runnables, int count);
void runner_remove(Runner *runner, Runnable *runnable);

#endif
