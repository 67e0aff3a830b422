/* Remembers what long plans have left behind, since choosing among configs can take longer than the launch itself.
 *
 * A run depends on its arguments' values, types, sizes and strides, on which tensors overlap, and on their addresses.
 * Guards look only at an address's low bits, so those are in the key, and a run that saw a whole address is not kept.
 * What a run leaves holds no address. Threads never wait for each other here: one that finds a slot taken runs the
 * plan. */
#include "runtime/checksum.h"
#include "runtime/plan.h"
#include "runtime/tensor.h"

#include <stdlib.h>
#include <string.h>

enum { SHORTEST_PLAN = 256, MOST_KEY_WORDS = 256, MOST_PARAMETERS = 64, MOST_DISPATCHES = 64 };

/* The number of words, or zero if the arguments do not fit. */
static size_t make_key(const PlanRun *run, uint64_t *key) {
    const Storage *storages = run->storages.bytes;
    const tile_span *spans = run->spans.bytes;
    uint64_t *end = key;
    *end++ = (uintptr_t)run->entry | run->is_frugal;
    for (uint32_t i = 1; i < run->first_allocation; i++) {
        const tile_value *value = storages[i].value;
        if (value->kind == TILE_STRING || i >= MOST_PARAMETERS ||
            end + 3 + ((ptrdiff_t)2 * TILE_MAX_RANK) > key + MOST_KEY_WORDS)
            return 0;
        if (value->kind != TILE_TENSOR) {
            *end++ = value->kind;
            *end++ = value->kind == TILE_NONE ? 0 : value->kind == TILE_DTYPE ? value->dtype : (uint64_t)value->integer;
            continue;
        }
        const DLTensor *tensor = value->tensor;
        *end++ = TILE_TENSOR | (uint64_t)storages[i].dtype << 8 | (uint64_t)tensor->ndim << 16 |
                 (storages[i].address & PLAN_LOW_ADDRESS_MASK) << 32;
        uint64_t overlaps = 0;
        for (uint32_t j = 1; j < i; j++)
            overlaps |= (uint64_t)spans_overlap(spans[i], spans[j]) << j;
        *end++ = overlaps;
        for (int axis = 0; axis < tensor->ndim; axis++) {
            *end++ = (uint64_t)tensor->shape[axis];
            *end++ = (uint64_t)tile_tensor_stride(tensor, axis);
        }
    }
    return (size_t)(end - key);
}

static uint32_t slot_of(const uint64_t *key, size_t words) {
    return (uint32_t)(checksum(key, words * sizeof *key) % PLAN_MEMO_SLOTS);
}

/* The key, the results, the allocations and the dispatches follow each other. */
struct PlanRecord {
    size_t key_words, dispatch_count, dispatches_bytes;
    int result_count;
    uint32_t allocation_count;
    uint64_t contents[];
};

static tile_status recall(PlanRun *run, const PlanRecord *record) {
    const tile_result *results = (const tile_result *)(record->contents + record->key_words);
    const Storage *allocations = (const Storage *)(results + record->result_count);
    run->storage_count = run->first_allocation;
    run->saw_allocation_address = run->saw_whole_address = false;
    for (uint32_t i = 0; i < record->allocation_count; i++) {
        uint64_t number;
        TRY(tile_plan_allocate(run, (int64_t)allocations[i].bytes, &number));
        ((Storage *)run->storages.bytes)[number].owner = allocations[i].owner;
    }
    TRY(buffer_reserve(&run->dispatches, record->dispatches_bytes + 1));
    memcpy(run->dispatches.bytes, allocations + record->allocation_count, record->dispatches_bytes);
    run->dispatch_count = record->dispatch_count;
    run->dispatches_bytes = record->dispatches_bytes;
    run->results->count = record->result_count;
    memcpy(run->results->items, results, (size_t)record->result_count * sizeof *results);
    return TILE_OK;
}

/* NULL for want of memory. */
static PlanRecord *make_record(const PlanRun *run, const uint64_t *key, size_t key_words) {
    const uint32_t allocation_count = run->storage_count - run->first_allocation;
    const size_t key_bytes = key_words * sizeof *key, result_bytes = (size_t)run->results->count * sizeof(tile_result);
    const size_t allocation_bytes = allocation_count * sizeof(Storage);
    PlanRecord *record = malloc(sizeof *record + key_bytes + result_bytes + allocation_bytes + run->dispatches_bytes);
    if (!record)
        return NULL;
    *record =
        (PlanRecord){key_words, run->dispatch_count, run->dispatches_bytes, run->results->count, allocation_count};
    void *end = mempcpy(mempcpy(record->contents, key, key_bytes), run->results->items, result_bytes);
    end = mempcpy(end, (const Storage *)run->storages.bytes + run->first_allocation, allocation_bytes);
    if (run->dispatches_bytes)
        memcpy(end, run->dispatches.bytes, run->dispatches_bytes);
    return record;
}

tile_status tile_plan_recall_or_run(PlanRun *run) {
    uint64_t key[MOST_KEY_WORDS];
    const size_t words = run->entry->plan->length >= SHORTEST_PLAN && !run->tracer ? make_key(run, key) : 0;
    if (words == 0)
        return tile_plan_run(run);
    /* A thread takes the record out of its slot while it reads it. */
    _Atomic(PlanRecord *) *slot = &((tile_bundle *)run->entry->bundle)->records[slot_of(key, words)];
    PlanRecord *record = atomic_exchange(slot, NULL);
    const bool is_known = record && record->key_words == words && !memcmp(record->contents, key, words * sizeof *key);
    const tile_status status = is_known ? recall(run, record) : tile_plan_run(run);
    if (!is_known && status == TILE_OK && !run->log && !run->saw_whole_address && !run->saw_allocation_address &&
        run->dispatch_count <= MOST_DISPATCHES) {
        free(record);
        record = make_record(run, key, words);
    }
    free(atomic_exchange(slot, record));
    return status;
}
