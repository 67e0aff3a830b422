#include "tools/tune/rig.h"

#include "compiler/compare.h"
#include "compiler/scope.h"
#include "compiler/staging.h"

#include <string.h>

enum {
    MARGIN_BYTES = 16 << 10,
    MARGIN_FILL = 0xA5,
    POISON = 0xFF,
    FETCHED_BYTES = 8 << 20, /* at once; a larger array is sampled, in so many stretches of this length: */
    STRETCHES = 64,
    STRETCH_BYTES = 32 << 10,
    MOST_TIMED_RUNS = 31,
};

/* A run that takes longer than the first is timed alone. A GPU that has idled for the second is first run for the
 * third. */
static const double slow_seconds = 0.03, idle_seconds = 0.05, warming_seconds = 0.01;

/* The memory of overlapping arguments, or of a result. */
typedef struct {
    const char *name;
    char *memory; /* on the device, between the margins */
    size_t bytes;
    const char *pristine; /* an argument's first contents, on the device */
    const char *expected; /* on the host */
    bool is_written;      /* by the reference */
} Block;

/* An array from its lowest element to its highest. A write to the gaps between its rows is a difference too. */
typedef struct {
    const char *name;
    int block;
    size_t offset, bytes;
    tile_dtype dtype;
    const Reference *reference;
} Span;

struct Rig {
    Context *context;
    const Device *device;
    double tolerance;
    Arguments arguments; /* on the device */
    VEC(Block) blocks;
    VEC(Span) spans;
    tile_output outputs[TILE_MAX_RESULTS];
    int output_count;

    void *workspace;
    size_t workspace_bytes;
    char *download;

    double last_run; /* by the host's clock */
};

static Block allocate_block(Rig *rig, const char *name, size_t bytes, size_t shift) {
    char *start = device_borrow(rig->context, rig->device, shift + bytes + 2 * (size_t)MARGIN_BYTES);
    const Block block = {name, start + shift + MARGIN_BYTES, .bytes = bytes};
    scope_check(rig->context, tile_fill(rig->device->stream, start + shift, MARGIN_FILL, MARGIN_BYTES));
    scope_check(rig->context, tile_fill(rig->device->stream, block.memory + bytes, MARGIN_FILL, MARGIN_BYTES));
    return block;
}

static void add_argument_block(Rig *rig, Extent original) {
    Block block = allocate_block(rig, NULL, original.bytes, (uintptr_t)original.begin % KEPT_ALIGNMENT);
    block.pristine = block.expected = original.begin;
    if (!rig->device->uses_host_memory) {
        char *copy = device_borrow(rig->context, rig->device, original.bytes);
        scope_check(rig->context, tile_upload(rig->device->stream, copy, original.begin, original.bytes));
        block.pristine = copy;
    }
    VEC_PUSH(rig->context, &rig->blocks, block);
}

static void place_argument(Rig *rig, Areas areas, int index) {
    const Tensor *original = (const Tensor *)rig->arguments.values[index].tensor;
    Tensor *copy = NEW(rig->context, Tensor);
    tensor_set(copy, &original->view);
    copy->view.device = rig->device->info->dlpack;
    copy->view.data = NULL;
    rig->arguments.values[index].tensor = &copy->view;
    const int area = staging_find_area(areas, &original->view);
    if (area < 0)
        return;
    Block *block = &rig->blocks.items[area];
    const Extent extent = tensor_extent(original);
    block->name = block->name ? block->name : rig->arguments.names[index];
    copy->view.data = block->memory + ((const char *)original->view.data - block->expected);
    VEC_PUSH(rig->context, &rig->spans,
             (Span){rig->arguments.names[index], area, (size_t)(extent.begin - block->expected), extent.bytes,
                    tensor_dtype(original), NULL});
}

static void release_workspace(void *handle) {
    const Rig *rig = handle;
    device_release(rig->device, rig->workspace, rig->workspace_bytes);
}

Rig *rig_open(Context *memory, const Device *device, const Arguments *arguments, double tolerance) {
    Rig *rig = NEW(memory, Rig);
    *rig = (Rig){memory, device, tolerance, .arguments = *arguments};
    context_defer(memory, release_workspace, rig);
    const Areas areas = staging_areas(memory, arguments->values, arguments->count);
    for (int i = 0; i < areas.count; i++)
        add_argument_block(rig, areas.items[i].original);
    for (int i = 0; i < arguments->count; i++)
        if (arguments->values[i].kind == TILE_TENSOR)
            place_argument(rig, areas, i);
    return rig;
}

const tile_value *rig_bind(Context *context, const Rig *rig, const tile_entry *entry) {
    tile_value *values = NEW_ARRAY(context, tile_value, entry->parameter_count);
    for (int i = 0; i < entry->parameter_count; i++) {
        values[i] = entry->parameters[i].default_value;
        for (int j = 0; j < rig->arguments.count; j++)
            if (!strcmp(rig->arguments.names[j], entry->parameters[i].name))
                values[i] = rig->arguments.values[j];
    }
    return values;
}

/* What a call returns does not depend on its configs. */
static void add_results(Rig *rig, const tile_results *results) {
    for (int i = rig->output_count; i < results->count; i++) {
        const tile_result *result = &results->items[i];
        if (!result->storage_bytes)
            continue;
        Block block = allocate_block(rig, context_format(rig->context, "result%d", i), result->storage_bytes, 0);
        block.is_written = true;
        rig->outputs[i] = (tile_output){NULL, block.memory, block.bytes};
        VEC_PUSH(rig->context, &rig->spans, (Span){block.name, rig->blocks.count, 0, block.bytes, result->dtype, NULL});
        VEC_PUSH(rig->context, &rig->blocks, block);
    }
    rig->output_count = results->count;
}

static void restore_written(Context *context, void *data) {
    const Rig *rig = data;
    for (int i = 0; i < rig->blocks.count; i++) {
        const Block *block = &rig->blocks.items[i];
        if (block->pristine && block->is_written)
            scope_check(context, tile_copy(rig->device->stream, block->memory, block->pristine, block->bytes));
    }
}

static void prepare(Rig *rig, const tile_entry *entry, const tile_value *values, Call *call) {
    scope_check(rig->context, call_describe(call, rig->device, entry, values));
    add_results(rig, &call->results);
    if (call->results.workspace_bytes > rig->workspace_bytes) {
        void *larger = device_allocate(rig->context, rig->device, call->results.workspace_bytes);
        release_workspace(rig);
        rig->workspace = larger;
        rig->workspace_bytes = call->results.workspace_bytes;
    }
    memcpy(call->outputs, rig->outputs, sizeof rig->outputs);
    call->output_count = rig->output_count;
    call->workspace = rig->workspace;
    call->reset = restore_written;
    call->reset_data = rig;
}

/* At most FETCHED_BYTES, which are valid until the next. A fresh page costs the host more than a download to it. */
static const char *fetch(Rig *rig, const char *memory, size_t bytes) {
    if (rig->device->uses_host_memory)
        return memory;
    rig->download = rig->download ? rig->download : tensor_allocate(rig->context, FETCHED_BYTES);
    scope_check(rig->context, tile_download(rig->device->stream, rig->download, memory, bytes));
    return rig->download;
}

static void check_margins(Rig *rig, const Block *block) {
    const char *const margins[] = {block->memory - MARGIN_BYTES, block->memory + block->bytes};
    for (int side = 0; side < 2; side++) {
        const unsigned char *bytes = (const unsigned char *)fetch(rig, margins[side], MARGIN_BYTES);
        if (bytes[0] != MARGIN_FILL || memcmp(bytes, bytes + 1, MARGIN_BYTES - 1) != 0)
            context_fail(rig->context, NOWHERE, "it writes %s of %s", side ? "past the end" : "before the start",
                         block->name);
    }
}

static void run_afresh(Rig *rig, const tile_entry *entry, const tile_value *values) {
    tile_stream *stream = rig->device->stream;
    Call call;
    prepare(rig, entry, values, &call);
    for (int i = 0; i < rig->blocks.count; i++) {
        const Block *block = &rig->blocks.items[i];
        scope_check(rig->context, block->pristine ? tile_copy(stream, block->memory, block->pristine, block->bytes)
                                                  : tile_fill(stream, block->memory, POISON, block->bytes));
    }
    scope_check(rig->context, tile_fill(stream, rig->workspace, POISON, call.results.workspace_bytes));
    call_run(rig->context, &call);
    scope_check(rig->context, tile_synchronize(stream));
    for (int i = 0; i < rig->blocks.count; i++)
        check_margins(rig, &rig->blocks.items[i]);
}

static bool is_as_expected(Rig *rig, const Block *block) {
    for (size_t done = 0; done < block->bytes; done += FETCHED_BYTES) {
        const size_t bytes = MIN(block->bytes - done, (size_t)FETCHED_BYTES);
        if (!compare_bytes(rig->context, fetch(rig, block->memory + done, bytes), block->expected + done, bytes))
            return false;
    }
    return true;
}

void rig_set_reference(Rig *rig, const tile_entry *entry, const tile_value *values) {
    run_afresh(rig, entry, values);
    for (int i = 0; i < rig->blocks.count; i++) {
        Block *block = &rig->blocks.items[i];
        if (block->pristine && is_as_expected(rig, block))
            continue;
        const size_t shift = (uintptr_t)block->memory % KEPT_ALIGNMENT;
        char *copy = tensor_allocate(rig->context, shift + block->bytes) + shift;
        scope_check(rig->context, tile_download(rig->device->stream, copy, block->memory, block->bytes));
        block->expected = copy;
        block->is_written = true;
    }
    for (Span *span = rig->spans.items; span < rig->spans.items + rig->spans.count; span++)
        span->reference =
            compare_open(rig->context, span->dtype, rig->blocks.items[span->block].expected + span->offset,
                         (int64_t)span->bytes / tile_dtype_bytes(span->dtype), rig->tolerance);
}

static void compare_part(Rig *rig, const Span *span, size_t first, size_t bytes) {
    const char *actual = fetch(rig, rig->blocks.items[span->block].memory + span->offset + first, bytes);
    const int size = tile_dtype_bytes(span->dtype);
    const char *difference = compare_stretch(span->reference, actual, (int64_t)first / size, (int64_t)bytes / size);
    if (difference)
        context_fail(rig->context, NOWHERE, "%s%s", span->name, difference);
}

static void compare_span(Rig *rig, const Span *span, bool is_thorough) {
    if (is_thorough || span->bytes <= FETCHED_BYTES) {
        for (size_t done = 0; done < span->bytes; done += FETCHED_BYTES)
            compare_part(rig, span, done, MIN(span->bytes - done, (size_t)FETCHED_BYTES));
        return;
    }
    const size_t size = (size_t)tile_dtype_bytes(span->dtype), last = (span->bytes - STRETCH_BYTES) / size;
    for (size_t i = 0; i < STRETCHES; i++)
        compare_part(rig, span, last * i / (STRETCHES - 1) * size, STRETCH_BYTES);
}

void rig_check(Rig *rig, const tile_entry *entry, const tile_value *values, bool is_thorough) {
    run_afresh(rig, entry, values);
    for (int i = 0; i < rig->spans.count; i++)
        compare_span(rig, &rig->spans.items[i], is_thorough);
}

double rig_time(Rig *rig, const tile_entry *entry, const tile_value *values, double seconds, double *pace) {
    Call call;
    prepare(rig, entry, values, &call);
    double runs[MOST_TIMED_RUNS];
    const double start = call_clock();
    if (rig->device->info->is_gpu && start > rig->last_run + idle_seconds)
        while (call_clock() < start + warming_seconds)
            *pace = call_time_runs(rig->context, &call, runs, 1);
    int count = 0;
    if (!*pace)
        *pace = call_time_runs(rig->context, &call, &runs[count++], 1);
    const int wanted = *pace > slow_seconds ? 1 : (int)MIN(MAX(seconds / *pace, 3), MOST_TIMED_RUNS) | 1;
    if (count < wanted)
        *pace = call_time_runs(rig->context, &call, runs + count, wanted - count);
    rig->last_run = call_clock();
    return call_median(runs, wanted);
}

void rig_warm_up(Rig *rig, const tile_entry *entry, const tile_value *values) {
    Call call;
    prepare(rig, entry, values, &call);
    if (rig->device->info->is_gpu)
        call_warm_up(rig->context, &call);
}
