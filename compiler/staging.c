#include "compiler/staging.h"

#include "compiler/scope.h"

#include <stdlib.h>
#include <string.h>

struct Staging {
    const Device *device;
    Areas areas;
};

static Area area_of(const DLTensor *tensor) {
    return (Area){tensor_extent((const Tensor *)tensor), tensor->device.device_type == kDLCPU, NULL};
}

static int compare_areas(const void *first, const void *second) {
    const Area *a = first, *b = second;
    const uintptr_t a_begin = (uintptr_t)a->original.begin, b_begin = (uintptr_t)b->original.begin;
    return a->on_host != b->on_host ? a->on_host - b->on_host : (a_begin > b_begin) - (a_begin < b_begin);
}

static bool starts_within(const Area *inner, const Area *outer) {
    return inner->on_host == outer->on_host &&
           (uintptr_t)inner->original.begin - (uintptr_t)outer->original.begin < outer->original.bytes;
}

static void merge_areas(Areas *all) {
    Area *areas = all->items;
    if (!areas)
        return;
    qsort(areas, (size_t)all->count, sizeof *areas, compare_areas);
    Area *last = areas;
    for (const Area *next = areas + 1; next < areas + all->count; next++) {
        if (starts_within(next, last)) {
            const size_t end = (size_t)(next->original.begin - last->original.begin) + next->original.bytes;
            last->original.bytes = MAX(last->original.bytes, end);
        } else {
            *++last = *next;
        }
    }
    all->count = (int)(last - areas) + 1;
}

static void add_area(Context *context, Areas *areas, const DLTensor *tensor) {
    const Area area = area_of(tensor);
    if (area.original.bytes)
        VEC_PUSH(context, areas, area);
}

Areas staging_areas(Context *context, const tile_value *values, int count) {
    Areas areas = {0};
    for (int i = 0; i < count; i++)
        if (values[i].kind == TILE_TENSOR)
            add_area(context, &areas, values[i].tensor);
    merge_areas(&areas);
    return areas;
}

int staging_find_area(Areas areas, const DLTensor *tensor) {
    const Area own = area_of(tensor);
    for (int i = 0; own.original.bytes && i < areas.count; i++)
        if (starts_within(&own, &areas.items[i]))
            return i;
    return -1;
}

static const DLTensor *copy_of(Context *context, const Staging *staging, const DLTensor *tensor) {
    Tensor *copy = NEW(context, Tensor);
    tensor_set(copy, tensor);
    copy->view.device = staging->device->info->dlpack;
    const int index = staging_find_area(staging->areas, tensor);
    const Area *area = index < 0 ? NULL : &staging->areas.items[index];
    copy->view.data = area ? area->copy + ((char *)tensor->data - area->original.begin) : NULL;
    return &copy->view;
}

static bool is_staged(const Device *device, const tile_value *value, StagingMode mode) {
    return value->kind == TILE_TENSOR &&
           (mode == STAGE_ALL || (!device->uses_host_memory && value->tensor->device.device_type == kDLCPU));
}

static void fill_copies(Context *context, const Staging *staging) {
    for (int i = 0; staging && i < staging->areas.count; i++) {
        const Area *area = &staging->areas.items[i];
        scope_check(context, (area->on_host ? tile_upload : tile_copy)(staging->device->stream, area->copy,
                                                                       area->original.begin, area->original.bytes));
    }
}

Staging *staging_create(Context *context, const Device *device, tile_value *values, int count, StagingMode mode) {
    Staging *staging = NULL;
    for (int i = 0; i < count; i++) {
        if (!is_staged(device, &values[i], mode))
            continue;
        staging = staging ? staging : NEW(context, Staging);
        add_area(context, &staging->areas, values[i].tensor);
    }
    if (!staging)
        return NULL;

    staging->device = device;
    merge_areas(&staging->areas);
    for (int i = 0; i < staging->areas.count; i++) {
        Area *area = &staging->areas.items[i];
        const size_t shift = (uintptr_t)area->original.begin % KEPT_ALIGNMENT;
        area->copy = (char *)device_borrow(context, device, shift + area->original.bytes) + shift;
    }
    for (int i = 0; i < count; i++)
        if (is_staged(device, &values[i], mode))
            values[i].tensor = copy_of(context, staging, values[i].tensor);
    fill_copies(context, staging);
    return staging;
}

void staging_write_back(Context *context, const Staging *staging) {
    for (int i = 0; staging && i < staging->areas.count; i++) {
        const Area *area = &staging->areas.items[i];
        if (!area->on_host)
            continue;
        char *original = area->original.begin;
        char *changed = context_allocate(context, area->original.bytes, 1);
        scope_check(context, tile_download(staging->device->stream, changed, area->copy, area->original.bytes));
        if (memcmp(original, changed, area->original.bytes) == 0)
            continue;
        for (size_t at = 0; at < area->original.bytes; at++)
            if (original[at] != changed[at])
                original[at] = changed[at];
    }
}
