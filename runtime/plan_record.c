/* What a plan's run takes in and leaves behind: its arguments, allocations, results and dispatches. */
#include "runtime/device.h"
#include "runtime/log_format.h"
#include "runtime/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STAND_IN_ADDRESS_SHIFT = 40 };

static tile_status reserve_storages(PlanRun *run, size_t count) {
    TRY(buffer_reserve(&run->storages, count * sizeof(Storage)));
    return buffer_reserve(&run->spans, (count + 1) * sizeof(tile_span));
}

/* The message goes on from the argument's name. */
static tile_status take_argument(const tile_value *value, const tile_device_info *device, Storage *storage,
                                 tile_span *span) {
    *storage = (Storage){.value = value};
    *span = (tile_span){0, 0};
    if (value->kind == TILE_TENSOR) {
        TRY(tile_tensor_check(value->tensor, device, &storage->dtype, span));
        storage->address = tensor_address(value->tensor);
    } else if ((unsigned)value->kind > TILE_TENSOR || (value->kind == TILE_STRING && !value->string) ||
               (value->kind == TILE_DTYPE && (unsigned)value->dtype >= TILE_DTYPE_COUNT)) {
        return FAIL(TILE_INVALID, "is not a valid tile_value");
    }
    return TILE_OK;
}

tile_status tile_plan_begin(PlanRun *run, const Entry *entry, const tile_value *arguments, int argument_count,
                            tile_results *results) {
    const tile_entry *info = &entry->info;
    const tile_bundle *bundle = entry->bundle;
    if (!bundle->device)
        return FAIL(TILE_INVALID, "cannot call %s: its bundle was opened without a device", info->name);
    if (entry->plan->length == 0)
        return FAIL(TILE_MISS, "%s was not compiled for %s:%s", info->name, bundle->chosen->info.target,
                    bundle->chosen->info.chip);
    if (argument_count < 0 || argument_count > info->parameter_count)
        return FAIL(TILE_INVALID, "%s takes %d arguments, not %d", info->name, info->parameter_count, argument_count);
    run->entry = entry;
    run->log = 0;
    run->results = results;
    run->is_frugal = false;
    run->first_allocation = run->placed_count = 1 + (uint32_t)info->parameter_count;
    TRY(reserve_storages(run, run->first_allocation));
    TRY(buffer_reserve(&run->registers, (entry->plan->register_count + 1) * sizeof(uint64_t)));
    Storage *storages = run->storages.bytes;
    tile_span *spans = run->spans.bytes;
    for (int i = 0; i < info->parameter_count; i++) {
        const tile_parameter *parameter = &info->parameters[i];
        if (i >= argument_count && !parameter->has_default)
            return FAIL(TILE_INVALID, "%s: argument '%s' is missing", info->name, parameter->name);
        const tile_value *value = i < argument_count ? &arguments[i] : &parameter->default_value;
        if (take_argument(value, &bundle->device->info, &storages[1 + i], &spans[1 + i]) != TILE_OK)
            return FAIL(TILE_INVALID, "%s: argument '%s' %s", info->name, parameter->name, tile_error());
    }
    return TILE_OK;
}

void tile_plan_run_free(PlanRun *run) {
    free(run->registers.bytes);
    free(run->storages.bytes);
    free(run->spans.bytes);
    free(run->dispatches.bytes);
}

tile_status tile_plan_allocate(PlanRun *run, int64_t bytes, uint64_t *pointer) {
    const char *name = run->entry->info.name;
    if ((uint64_t)bytes > PLAN_MAX_BYTES)
        return FAIL(TILE_INVALID, "%s: cannot allocate %" PRId64 " bytes", name, bytes);
    if (run->storage_count - run->first_allocation == PLAN_MAX_ALLOCATIONS)
        return FAIL(TILE_INVALID, "%s: a call may allocate at most %d tensors", name, PLAN_MAX_ALLOCATIONS);
    TRY(reserve_storages(run, run->storage_count + 1));
    uint32_t number = run->storage_count++;
    Storage *storage = (Storage *)run->storages.bytes + number;
    uint64_t address = number < run->placed_count ? storage->address : (uint64_t)number << STAND_IN_ADDRESS_SHIFT;
    *storage = (Storage){.address = address, .owner = -1, .bytes = (uint64_t)bytes};
    *pointer = number;
    return TILE_OK;
}

tile_status tile_plan_open_log(PlanRun *run, uint32_t texts, uint64_t *pointer) {
    if (!run->log)
        TRY(tile_plan_allocate(run, LOG_WORDS * sizeof(uint64_t), &run->log));
    run->log_texts = run->entry->bundle->strings[texts];
    *pointer = run->log;
    return TILE_OK;
}

tile_result *tile_plan_return(PlanRun *run, uint32_t index, tile_kind kind) {
    static const tile_result none = {.kind = TILE_NONE, .argument = -1, .owner = -1};
    tile_results *results = run->results;
    while ((uint32_t)results->count < index)
        results->items[results->count++] = none;
    results->count += (uint32_t)results->count == index;
    results->items[index] = none;
    results->items[index].kind = kind;
    return &results->items[index];
}

tile_status tile_plan_return_tensor(PlanRun *run, const uint32_t *operands) {
    const int64_t *registers = run->registers.bytes;
    const uint32_t *values = operands + 3;
    tile_result *result = tile_plan_return(run, operands[0], TILE_TENSOR);
    result->dtype = (tile_dtype)operands[1];
    result->rank = (int)(operands[2] - 2) / 2;
    for (int axis = 0; axis < result->rank; axis++) {
        result->shape[axis] = registers[values[2 + axis]];
        result->strides[axis] = registers[values[2 + result->rank + axis]];
    }

    uint64_t pointer = (uint64_t)registers[values[0]];
    uint32_t number = pointer_storage(pointer);
    if (number == 0 || number >= run->storage_count)
        return tile_plan_malformed("returns what is no tensor");
    const Storage *storage = (const Storage *)run->storages.bytes + number;
    ViewBounds room = {0, (int64_t)storage->bytes}, bounds;
    if (number >= run->first_allocation) {
        result->owner = (int)number; /* until tile_plan_finish */
    } else if (storage->value->kind == TILE_TENSOR) {
        tile_span span = ((const tile_span *)run->spans.bytes)[number];
        room = (ViewBounds){(int64_t)(span.begin - storage->address), (int64_t)(span.end - storage->address)};
        result->argument = (int)number - 1;
    } else {
        return tile_plan_malformed("returns what is no tensor");
    }

    int element_bytes = tile_dtype_bytes(result->dtype);
    int64_t offset = registers[values[1]], most = PLAN_MAX_BYTES;
    if (offset >= -most && offset <= most &&
        tile_view_bounds(result->rank, result->shape, result->strides, element_bytes, &bounds)) {
        result->offset_bytes = bounds.high ? pointer_offset(pointer) + (offset * element_bytes) : 0;
        if (!bounds.high ||
            (result->offset_bytes + bounds.low >= room.low && result->offset_bytes + bounds.high <= room.high))
            return TILE_OK;
    }
    return FAIL(TILE_INVALID, "%s: result %u has a negative size or lies outside its storage", run->entry->info.name,
                operands[0]);
}

void tile_plan_finish(PlanRun *run) {
    for (int i = 0; i < run->results->count; i++) {
        tile_result *result = &run->results->items[i];
        if (result->owner < 0)
            continue;
        Storage *storage = (Storage *)run->storages.bytes + result->owner;
        if (storage->owner < 0) {
            storage->owner = i;
            result->storage_bytes = storage->bytes;
        }
        result->owner = storage->owner;
    }
}

/* The nearest 16-bit IEEE float with this many stored mantissa bits, ties to even. */
static uint64_t narrow_float(double value, int mantissa_bits) {
    int bias = (1 << (14 - mantissa_bits)) - 1, exponent;
    uint64_t sign = signbit(value) ? 0x8000 : 0, infinity = (uint64_t)((2 * bias) + 1) << mantissa_bits;
    if (!isfinite(value))
        return sign | infinity | (isnan(value) ? 1U << (mantissa_bits - 1) : 0);
    frexp(value, &exponent);
    int biased = value == 0 || exponent - 1 + bias < 1 ? 1 : exponent - 1 + bias;
    /* The leading one adds itself to the exponent, as does a carry out of the mantissa. */
    uint64_t steps = (uint64_t)nearbyint(ldexp(fabs(value), mantissa_bits + bias - biased));
    return sign | smaller(((uint64_t)(biased - 1) << mantissa_bits) + steps, infinity);
}

/* Converts a register's bits to the parameter's format. False if its type cannot hold the value. */
static bool convert_argument(tile_kernel_parameter parameter, uint64_t *bits) {
    int64_t integer = (int64_t)*bits;
    double real;
    memcpy(&real, bits, sizeof real);
    switch (parameter.type) {
    case TILE_I1: *bits = integer != 0; return true;
    case TILE_I8: return integer == (int8_t)integer;
    case TILE_I16: return integer == (int16_t)integer;
    case TILE_I32: return integer == (int32_t)integer;
    case TILE_U8: return integer == (uint8_t)integer;
    case TILE_U16: return integer == (uint16_t)integer;
    case TILE_U32: return integer == (uint32_t)integer;
    case TILE_FP16: *bits = narrow_float(real, 10); return true;
    case TILE_BF16: *bits = narrow_float(real, 7); return true;
    case TILE_FP32: memcpy(bits, &(float){(float)real}, sizeof(float)); return true;
    default: return true;
    }
}

tile_status tile_plan_dispatch(PlanRun *run, const uint32_t *operands) {
    const uint64_t *registers = run->registers.bytes;
    const char *name = run->entry->info.name;
    Kernel *kernel = &run->entry->bundle->chosen->kernels[operands[0]];
    const uint32_t *grid = operands + 2, *values = grid + 3;
    if (run->dispatch_count == PLAN_MAX_DISPATCHES)
        return FAIL(TILE_INVALID, "%s: a call may launch at most %d kernels", name, PLAN_MAX_DISPATCHES);
    TRY(buffer_reserve(&run->dispatches, run->dispatches_bytes + dispatch_bytes(kernel)));
    Dispatch *dispatch = (Dispatch *)((char *)run->dispatches.bytes + run->dispatches_bytes);
    dispatch->kernel = kernel;
    for (int axis = 0; axis < 3; axis++) {
        if (registers[grid[axis]] > INT32_MAX)
            return FAIL(TILE_INVALID, "%s: axis %d of the grid of '%s' is %" PRId64 "; it must be from 0 to %d", name,
                        axis, kernel->info.name, (int64_t)registers[grid[axis]], INT32_MAX);
        dispatch->grid[axis] = (uint32_t)registers[grid[axis]];
    }
    if (!dispatch->grid[0] || !dispatch->grid[1] || !dispatch->grid[2])
        return TILE_OK;
    for (int i = 0; i < kernel->info.parameter_count; i++) {
        tile_kernel_parameter parameter = kernel->info.parameters[i];
        uint64_t bits = registers[values[i]];
        if (parameter.type == TILE_POINTER && pointer_storage(bits) >= run->storage_count)
            return tile_plan_malformed("uses what is no pointer");
        if (!convert_argument(parameter, &bits))
            return FAIL(TILE_INVALID, "%s: kernel '%s' is passed %" PRId64 ", which its %s parameter cannot hold", name,
                        kernel->info.name, (int64_t)bits, tile_dtype_name((tile_dtype)parameter.type));
        dispatch->arguments[i] = bits;
    }
    run->dispatch_count++;
    run->dispatches_bytes += dispatch_bytes(kernel);
    return TILE_OK;
}
