#include "compiler/call.h"

#include "compiler/scope.h"

#include <stdlib.h>
#include <time.h>

enum { FEWEST_RUNS = 3 };

/* An idle GPU lowers its clock several times over, and takes some tenths of a second of work to raise it. So warming up
 * goes in steps, until one gains next to nothing over the last. */
enum { FEWEST_WARM_UP_STEPS = 4, MOST_WARM_UP_STEPS = 30 };
static const double warm_up_step_seconds = 0.1, warm_up_gain = 0.02;

tile_status call_describe(Call *call, const Device *device, const tile_entry *entry, const tile_value *arguments) {
    call->device = device;
    call->entry = entry;
    call->arguments = arguments;
    call->output_count = 0;
    call->is_lent = false;
    call->workspace = NULL;
    call->reset = NULL;
    return tile_describe(entry, arguments, entry->parameter_count, &call->results);
}

void call_allocate(Context *context, Call *call) {
    for (; call->output_count < call->results.count; call->output_count++) {
        const size_t bytes = call->results.items[call->output_count].storage_bytes;
        call->outputs[call->output_count] = (tile_output){NULL, device_allocate(context, call->device, bytes), bytes};
    }
}

void call_release(void *handle) {
    Call *call = handle;
    for (int i = 0; i < call->output_count && !call->is_lent; i++)
        device_release(call->device, call->outputs[i].data, call->outputs[i].bytes);
    call->output_count = 0;
}

void call_run(Context *context, const Call *call) {
    const tile_memory memory = {call->outputs, call->output_count, call->workspace, call->results.workspace_bytes};
    scope_check(context, tile_call(call->device->stream, call->entry, call->arguments, call->entry->parameter_count,
                                   &memory, NULL));
}

void call_move_results(Context *context, Call *call, const Device *host) {
    Call *before = NEW(context, Call);
    context_defer(context, call_release, before);
    *before = *call;
    call->device = host;
    call->output_count = 0;
    call_allocate(context, call);
    for (int i = 0; i < call->output_count; i++)
        scope_check(context, tile_download(before->device->stream, call->outputs[i].data, before->outputs[i].data,
                                           call->outputs[i].bytes));
}

void call_result(const Call *call, int index, Tensor *tensor) {
    const tile_result *result = &call->results.items[index];
    void *base =
        result->argument >= 0 ? call->arguments[result->argument].tensor->data : call->outputs[result->owner].data;
    tensor_set(tensor, &(DLTensor){base, call->device->info->dlpack, result->rank, tile_dtype_to_dlpack(result->dtype),
                                   (int64_t *)result->shape, (int64_t *)result->strides, result->offset_bytes});
}

double call_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int compare_doubles(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

void call_sort_times(double *seconds, int count) {
    qsort(seconds, (size_t)count, sizeof *seconds, compare_doubles);
}

double call_median(double *numbers, int count) {
    call_sort_times(numbers, count);
    return numbers[count / 2];
}

double call_time_runs(Context *context, const Call *call, double *seconds, int count) {
    tile_stream *stream = call->device->stream;
    double marks[2 * CALL_MOST_RUNS];
    const double start = call_clock();
    scope_check(context, tile_read_marks(stream, marks, 0)); /* forgets those of a run that failed */
    for (int i = 0; i < count; i++) {
        if (call->reset)
            call->reset(context, call->reset_data);
        scope_check(context, tile_flush_cache(stream));
        scope_check(context, tile_mark(stream));
        call_run(context, call);
        scope_check(context, tile_mark(stream));
    }
    scope_check(context, tile_read_marks(stream, marks, 2 * count));
    for (int i = 0; i < count; i++)
        seconds[i] = marks[2 * i + 1] - marks[2 * i];
    return (call_clock() - start) / count;
}

double call_time(Context *context, const Call *call, double budget_seconds) {
    double seconds[CALL_MOST_RUNS];
    const double each = call_time_runs(context, call, seconds, 1);
    const int count =
        budget_seconds >= each * CALL_MOST_RUNS ? CALL_MOST_RUNS : MAX((int)(budget_seconds / each), FEWEST_RUNS) | 1;
    (void)call_time_runs(context, call, seconds, count);
    return call_median(seconds, count);
}

void call_warm_up(Context *context, const Call *call) {
    double last;
    (void)call_time_runs(context, call, &last, 1); /* loads the kernels */
    for (int step = 1; call->device->info->is_gpu && step <= MOST_WARM_UP_STEPS; step++) {
        const double end = call_clock() + warm_up_step_seconds;
        double seconds;
        do
            seconds = call_time(context, call, warm_up_step_seconds);
        while (call_clock() < end);
        if (step >= FEWEST_WARM_UP_STEPS && seconds > last * (1 - warm_up_gain))
            break;
        last = seconds;
    }
}
