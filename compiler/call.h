/* One call of a bundle's entry: its results' memory, running it, and timing it. */
#ifndef TILEC_COMPILER_CALL_H
#define TILEC_COMPILER_CALL_H

#include "compiler/tensor.h"

typedef struct {
    const Device *device;
    const tile_entry *entry;
    const tile_value *arguments; /* one for each parameter */
    tile_results results;

    /* Storage for the first `output_count` results. Whoever keeps some sets its `data` to NULL. */
    tile_output outputs[TILE_MAX_RESULTS];
    int output_count;
    bool is_lent;    /* the storage is the caller's, and not from call_allocate */
    void *workspace; /* the caller's, or NULL */

    void (*reset)(Context *, void *); /* if set, undoes a run before each one that is timed */
    void *reset_data;
} Call;

/* Starts a call as tile_describe does. There is no storage yet, whatever the status. */
tile_status call_describe(Call *call, const Device *device, const tile_entry *entry, const tile_value *arguments);

/* Allocates the results' storage, which call_release gives back even if this fails. */
void call_allocate(Context *context, Call *call);
/* Takes a Call, and suits context_defer. */
void call_release(void *handle);

/* Does not wait for a GPU. */
void call_run(Context *context, const Call *call);

/* Moves the results' storage to a device that uses the host's memory. Then the call can no longer be run. */
void call_move_results(Context *context, Call *call, const Device *host);

/* Where a result that is a tensor lies. */
void call_result(const Call *call, int index, Tensor *tensor);

enum { CALL_MOST_RUNS = 201 };

/* The host's clock. */
double call_clock(void);
/* Times so many runs, each with the caches flushed, and returns the host's time for each with its flush. */
double call_time_runs(Context *context, const Call *call, double *seconds, int count);
/* Repeats the call until the device is at its full speed. */
void call_warm_up(Context *context, const Call *call);
/* Runs the call for about `budget_seconds`, each time with the caches flushed and between two readings of the device's
 * clock. Returns the median, in seconds. */
double call_time(Context *context, const Call *call, double budget_seconds);

void call_sort_times(double *seconds, int count);
/* Sorts the numbers, of which there is at least one. */
double call_median(double *numbers, int count);

#endif
