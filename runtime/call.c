/* A call: runs the plan, places its allocations in the caller's memory and the workspace, and launches.
 *
 * The workspace holds the allocations that are not returned, and after them the scratch memory that all of the call's
 * dispatches use in turn. */
#include "runtime/device.h"
#include "runtime/kernel_abi.h"
#include "runtime/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    WORKSPACE_SPACING = 256,
    /* A dispatch gets no more scratch memory than this, unless one block needs more. */
    SCRATCH_LIMIT_BYTES = 256 << 20,
    MAX_BLOCKS_OF_A_CORE = 32,
    MAX_PLAN_RUNS = 4,
};

#define EACH_DISPATCH(dispatch, run)                                                                                   \
    for (const Dispatch *dispatch = first_dispatch(run); dispatch; (dispatch) = next_dispatch(run, dispatch))

static const Dispatch *first_dispatch(const PlanRun *run) {
    return run->dispatch_count ? run->dispatches.bytes : NULL;
}

static const Dispatch *next_dispatch(const PlanRun *run, const Dispatch *dispatch) {
    const char *next = (const char *)dispatch + dispatch_bytes(dispatch->kernel);
    return next < (const char *)run->dispatches.bytes + run->dispatches_bytes ? (const Dispatch *)next : NULL;
}

/* The most blocks that a persistent kernel can use. */
static uint32_t count_persistent_blocks(const Dispatch *dispatch, const tile_device_info *device) {
    const tile_kernel *kernel = &dispatch->kernel->info;
    uint64_t most = (uint64_t)device->cores * MAX_BLOCKS_OF_A_CORE, blocks = 1;
    if (kernel->scratch_bytes > 0)
        most = smaller(most, larger(SCRATCH_LIMIT_BYTES / kernel->scratch_bytes, 1));
    for (int axis = 0; axis < 3; axis++)
        blocks = smaller(blocks * dispatch->grid[axis], most);
    return (uint32_t)((blocks + kernel->cluster - 1) / kernel->cluster * kernel->cluster);
}

/* The largest part of the grid that one dispatch on the device may take. Returns the scratch bytes of that part. */
static uint64_t cut_grid(const Dispatch *dispatch, const tile_device_info *device, uint32_t part[3]) {
    const tile_kernel *kernel = &dispatch->kernel->info;
    uint64_t bytes = kernel->scratch_bytes * kernel->cluster;
    for (int axis = 0; axis < 3; axis++) {
        part[axis] = (uint32_t)smaller(dispatch->grid[axis], device->max_grid[axis]);
        if (bytes > 0)
            part[axis] = (uint32_t)smaller(part[axis], larger(SCRATCH_LIMIT_BYTES / bytes, 1));
        bytes *= part[axis];
    }
    return bytes;
}

/* Runs the plan and sizes the workspace. */
static tile_status describe(PlanRun *run) {
    TRY(tile_plan_recall_or_run(run));
    uint64_t bytes = 0, scratch_bytes = 0;
    const Storage *storages = run->storages.bytes;
    for (uint32_t i = run->first_allocation; i < run->storage_count; i++)
        if (storages[i].owner < 0)
            bytes += align_up(storages[i].bytes, WORKSPACE_SPACING);
    EACH_DISPATCH(dispatch, run) {
        const tile_kernel *kernel = &dispatch->kernel->info;
        const tile_device_info *device = &run->entry->bundle->device->info;
        uint32_t part[3];
        scratch_bytes =
            larger(scratch_bytes, kernel->persistent ? kernel->scratch_bytes * count_persistent_blocks(dispatch, device)
                                                     : cut_grid(dispatch, device, part));
    }
    run->results->workspace_bytes = bytes + scratch_bytes;
    return TILE_OK;
}

static tile_status load_kernels(const PlanRun *run) {
    EACH_DISPATCH(dispatch, run) {
        TRY(tile_bundle_load_kernel(run->entry->bundle, dispatch->kernel));
    }
    return TILE_OK;
}

static tile_status show_dispatch(const PlanRun *run, const Dispatch *dispatch, Buffer *code, const Image **decoded) {
    const Kernel *kernel = dispatch->kernel;
    if (!*decoded || *decoded != kernel->image) {
        TRY(buffer_reserve(code, kernel->image->bytes));
        TRY(tile_image_decode(kernel->image, code->bytes));
        *decoded = kernel->image;
    }
    const size_t values_at = offsetof(Dispatch, grid);
    run->tracer->dispatch(run->tracer->data, &kernel->info, code->bytes, kernel->image->bytes,
                          (const char *)dispatch + values_at, dispatch_bytes(kernel) - values_at);
    return TILE_OK;
}

static tile_status show_dispatches(const PlanRun *run) {
    Buffer code = {0};
    const Image *decoded = NULL;
    tile_status status = TILE_OK;
    EACH_DISPATCH(dispatch, run) {
        status = status == TILE_OK ? show_dispatch(run, dispatch, &code, &decoded) : status;
    }
    free(code.bytes);
    return status;
}

/* Describes a call in a run of its own, which is then given to `sequel` unless that is NULL. */
static tile_status rehearse(PlanRun run, const tile_entry *entry, const tile_value *arguments, int argument_count,
                            tile_status (*sequel)(const PlanRun *)) {
    tile_status status = tile_plan_begin(&run, (const Entry *)entry, arguments, argument_count, run.results);
    if (status == TILE_OK)
        status = describe(&run);
    if (status == TILE_OK && sequel)
        status = sequel(&run);
    tile_plan_run_free(&run);
    return status;
}

tile_status tile_describe(const tile_entry *entry, const tile_value *arguments, int argument_count,
                          tile_results *results) {
    return rehearse((PlanRun){.results = results}, entry, arguments, argument_count, NULL);
}

tile_status tile_prepare(const tile_entry *entry, const tile_value *arguments, int argument_count) {
    tile_results unwanted;
    return rehearse((PlanRun){.results = &unwanted}, entry, arguments, argument_count, load_kernels);
}

tile_status tile_trace(const tile_entry *entry, const tile_value *arguments, int argument_count,
                       const tile_tracer *tracer) {
    tile_results unwanted;
    return rehearse((PlanRun){.results = &unwanted, .tracer = tracer}, entry, arguments, argument_count,
                    show_dispatches);
}

/* The messages of this function and the next two go on from the memory's name. */
static tile_status check_output_tensor(const DLTensor *tensor, const tile_result *result,
                                       const tile_device_info *device) {
    tile_dtype dtype;
    tile_span span;
    TRY(tile_tensor_check(tensor, device, &dtype, &span));
    bool same = dtype == result->dtype && tensor->ndim == result->rank;
    for (int axis = 0; same && axis < result->rank; axis++)
        same =
            tensor->shape[axis] == result->shape[axis] && (span.begin == span.end || tensor->shape[axis] == 1 ||
                                                           tile_tensor_stride(tensor, axis) == result->strides[axis]);
    if (!same) {
        Message wanted = {0};
        for (int axis = 0; axis < result->rank; axis++)
            tile_message_add(&wanted, "%s%" PRId64, axis ? ", " : "", result->shape[axis]);
        tile_message_add(&wanted, "] with strides [");
        for (int axis = 0; axis < result->rank; axis++)
            tile_message_add(&wanted, "%s%" PRId64, axis ? ", " : "", result->strides[axis]);
        return FAIL(TILE_INVALID, "must be %s[%s]", tile_dtype_name(result->dtype), wanted.text);
    }
    if (result->offset_bytes != 0 || span.end - span.begin < result->storage_bytes)
        return FAIL(TILE_INVALID, "must be given as %zu bytes, of which the result is a view", result->storage_bytes);
    return TILE_OK;
}

/* Checks that the span lies apart from the arguments, and from the results among the first `storage_count` storages. */
static tile_status check_apart(const PlanRun *run, tile_span span, uint32_t storage_count) {
    const Storage *storages = run->storages.bytes;
    const tile_span *spans = run->spans.bytes;
    for (uint32_t i = 1; i < run->first_allocation; i++)
        if (spans_overlap(span, spans[i]))
            return FAIL(TILE_INVALID, "overlaps argument '%s'", run->entry->info.parameters[i - 1].name);
    for (uint32_t i = run->first_allocation; i < storage_count; i++)
        if (storages[i].owner >= 0 && spans_overlap(span, spans[i]))
            return FAIL(TILE_INVALID, "overlaps result %d", storages[i].owner);
    return TILE_OK;
}

static tile_status check_memory(uint64_t address, size_t bytes, size_t needed_bytes, int alignment) {
    if (!address || bytes < needed_bytes)
        return FAIL(TILE_INVALID, "has %zu bytes and needs %zu", address ? bytes : 0, needed_bytes);
    if (address & (uint64_t)(alignment - 1))
        return FAIL(TILE_INVALID, "is not aligned to %d bytes", alignment);
    return TILE_OK;
}

/* Sets the span of an allocation that is returned. */
static tile_status place_output(const PlanRun *run, uint32_t number, const tile_memory *memory) {
    int owner = ((const Storage *)run->storages.bytes)[number].owner;
    const tile_result *result = &run->results->items[owner];
    tile_span *span = (tile_span *)run->spans.bytes + number;
    tile_output output = owner < memory->output_count ? memory->outputs[owner] : (tile_output){0};
    if (output.tensor) {
        TRY(check_output_tensor(output.tensor, result, &run->entry->bundle->device->info));
        output = (tile_output){.data = pointer_to(tensor_address(output.tensor)), .bytes = result->storage_bytes};
    }
    *span = (tile_span){0, 0};
    if (result->storage_bytes == 0)
        return TILE_OK;
    uint64_t address = (uintptr_t)output.data;
    TRY(check_memory(address, output.bytes, result->storage_bytes, TILE_RESULT_ALIGNMENT));
    *span = (tile_span){address, address + result->storage_bytes};
    return check_apart(run, *span, number);
}

static tile_status refuse_workspace(const PlanRun *run) {
    return FAIL(TILE_INVALID, "%s: the workspace %s", run->entry->info.name, tile_error());
}

/* Checks that the caller's workspace is large enough for the run, or else makes the stream's so. */
static tile_status make_room(tile_stream *stream, const tile_memory *memory) {
    const size_t bytes = stream->run.results->workspace_bytes;
    if (!memory->workspace || bytes == 0)
        return tile_stream_reserve(stream, bytes);
    if (check_memory((uintptr_t)memory->workspace, memory->workspace_bytes, bytes, 1) != TILE_OK)
        return refuse_workspace(&stream->run);
    return TILE_OK;
}

/* Runs the plan, and again frugally if there is no room for what it needs. */
static tile_status describe_to_fit(tile_stream *stream, const tile_memory *memory) {
    PlanRun *run = &stream->run;
    TRY(describe(run));
    const size_t wanted_bytes = run->results->workspace_bytes;
    const tile_status status = make_room(stream, memory);
    if (status != TILE_INVALID && status != TILE_NO_MEMORY)
        return status;
    run->is_frugal = true;
    TRY(describe(run));
    return run->results->workspace_bytes < wanted_bytes ? make_room(stream, memory) : status;
}

static tile_status find_workspace(const tile_stream *stream, const tile_memory *memory, uint64_t *address) {
    const PlanRun *run = &stream->run;
    const size_t bytes = run->results->workspace_bytes;
    const bool is_callers = memory->workspace && bytes > 0;
    *address = (uintptr_t)(is_callers ? memory->workspace : stream->workspace);
    if (is_callers && (check_memory(*address, bytes, bytes, TILE_WORKSPACE_ALIGNMENT) != TILE_OK ||
                       check_apart(run, (tile_span){*address, *address + bytes}, run->storage_count) != TILE_OK))
        return refuse_workspace(run);
    return TILE_OK;
}

/* Gives each allocation its address and span, and says whether any moved. The span after theirs is the scratch's. */
static tile_status place(tile_stream *stream, const tile_memory *memory, bool *moved) {
    PlanRun *run = &stream->run;
    Storage *storages = run->storages.bytes;
    tile_span *spans = run->spans.bytes;
    for (uint32_t i = run->first_allocation; i < run->storage_count; i++)
        if (storages[i].owner >= 0 && place_output(run, i, memory) != TILE_OK)
            return FAIL(TILE_INVALID, "%s: the memory for result %d %s", run->entry->info.name, storages[i].owner,
                        tile_error());
    uint64_t workspace;
    TRY(find_workspace(stream, memory, &workspace));
    uint64_t next = workspace;
    *moved = false;
    for (uint32_t i = run->first_allocation; i < run->storage_count; i++) {
        if (storages[i].owner < 0) {
            spans[i] = (tile_span){next, next + storages[i].bytes};
            next += align_up(storages[i].bytes, WORKSPACE_SPACING);
        }
        *moved |= storages[i].address != spans[i].begin;
        storages[i].address = spans[i].begin;
    }
    spans[run->storage_count] = (tile_span){next, workspace + run->results->workspace_bytes};
    run->placed_count = run->storage_count;
    return TILE_OK;
}

static tile_status launch(const tile_stream *stream, const Dispatch *dispatch) {
    const PlanRun *run = &stream->run;
    const tile_kernel *kernel = &dispatch->kernel->info;
    const Storage *storages = run->storages.bytes;
    const tile_span *spans = run->spans.bytes;
    /* Each value is written as 8 bytes, whose excess the next one overwrites. */
    struct {
        KernelHeader header;
        uint64_t parameters[TILE_MAX_KERNEL_PARAMETERS + 1];
    } block;
    for (int i = 0; i < kernel->parameter_count; i++) {
        uint64_t bits = dispatch->arguments[i];
        if (kernel->parameters[i].type == TILE_POINTER)
            bits = storages[pointer_storage(bits)].address + (uint64_t)pointer_offset(bits);
        memcpy((char *)&block + kernel->parameters[i].offset, &bits, sizeof bits);
    }
    memcpy(block.header.grid, dispatch->grid, sizeof dispatch->grid);
    block.header.scratch = spans[run->storage_count].begin;

    tile_launch launch = {kernel,
                          dispatch->kernel->loaded,
                          &block,
                          {0},
                          spans + 1,
                          (int)run->storage_count,
                          dispatch != first_dispatch(run)};
    const uint32_t *grid = dispatch->grid;
    uint32_t part[3], *origin = block.header.origin;
    if (kernel->persistent) {
        memset(origin, 0, sizeof block.header.origin);
        launch.count[0] = count_persistent_blocks(dispatch, &stream->device->info);
        launch.count[1] = launch.count[2] = 1;
        return stream->device->driver->launch(stream->state, &launch);
    }
    cut_grid(dispatch, &stream->device->info, part);
    for (origin[2] = 0; origin[2] < grid[2]; origin[2] += part[2])
        for (origin[1] = 0; origin[1] < grid[1]; origin[1] += part[1])
            for (origin[0] = 0; origin[0] < grid[0]; origin[0] += part[0]) {
                for (int axis = 0; axis < 3; axis++)
                    launch.count[axis] = (uint32_t)smaller(part[axis], grid[axis] - origin[axis]);
                TRY(stream->device->driver->launch(stream->state, &launch));
            }
    return TILE_OK;
}

static tile_status call(tile_stream *stream, const Entry *entry, const tile_memory *memory) {
    PlanRun *run = &stream->run;
    /* A plan that looked at an allocation's address runs again, until what it saw was true. */
    bool moved = true;
    for (int runs = 0; moved && (runs == 0 || run->saw_allocation_address); runs++) {
        if (runs == MAX_PLAN_RUNS)
            return FAIL(TILE_INVALID, "%s: what it allocates must not depend on where", entry->info.name);
        TRY(describe_to_fit(stream, memory));
        TRY(place(stream, memory, &moved));
    }
    TRY(load_kernels(run));
    EACH_DISPATCH(dispatch, run) {
        if (run->log)
            TRY(tile_log_clear(stream));
        TRY(launch(stream, dispatch));
        if (run->log)
            TRY(tile_log_read(stream, &dispatch->kernel->info));
    }
    return TILE_OK;
}

tile_status tile_call(tile_stream *stream, const tile_entry *entry, const tile_value *arguments, int argument_count,
                      const tile_memory *memory, tile_results *results) {
    static const tile_memory no_memory = {0};
    const Entry *called = (const Entry *)entry;
    if (called->bundle->device && called->bundle->device != stream->device)
        return FAIL(TILE_INVALID, "cannot call %s: its bundle is not on the stream's device", entry->name);
    tile_results unwanted;
    tile_status status = tile_stream_enter(stream);
    if (status == TILE_OK)
        status = tile_plan_begin(&stream->run, called, arguments, argument_count, results ? results : &unwanted);
    if (status == TILE_OK)
        status = call(stream, called, memory ? memory : &no_memory);
    return tile_stream_leave(stream, status);
}
