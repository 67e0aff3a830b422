/* Opening bundles on a device, looking into them, and loading their kernels on demand. */
#include "runtime/bundle.h"

#include "runtime/bundle_format.h"
#include "runtime/device.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tile_status refuse_device(const tile_bundle *bundle, const tile_device_info *device) {
    Message runs = {0}, has = {0};
    for (int i = 0; i < device->chip_count; i++)
        tile_message_add(&runs, "%s%s:%s", i ? ", " : "", device->driver, device->chips[i]);
    for (uint32_t i = 0; i < bundle->section_count; i++)
        tile_message_add(&has, "%s%s:%s", i ? ", " : "", bundle->sections[i].info.target,
                         bundle->sections[i].info.chip);
    return FAIL(TILE_MISS, "the bundle has no code for device %s:%d, which runs %s; it was compiled for %s",
                device->driver, device->index, runs.length ? runs.text : "no known chip",
                has.length ? has.text : "nothing");
}

static tile_status choose_section(tile_bundle *bundle, tile_device *device) {
    const tile_device_info *info = &device->info;
    for (int chip = 0; chip < info->chip_count; chip++)
        for (uint32_t i = 0; i < bundle->section_count; i++) {
            Section *section = &bundle->sections[i];
            if (strcmp(section->info.target, info->driver) != 0 || strcmp(section->info.chip, info->chips[chip]) != 0)
                continue;
            bundle->device = device;
            bundle->chosen = section;
            for (uint32_t j = 0; j < bundle->entry_count; j++)
                bundle->entries[j].plan = &section->plans[j];
            return TILE_OK;
        }
    return refuse_device(bundle, info);
}

/* Takes over `owned_bytes`, which is `bytes` or NULL, even if it fails. */
static tile_status create(tile_device *device, const void *bytes, void *owned_bytes, size_t length,
                          tile_bundle **created) {
    tile_bundle *bundle = calloc(1, sizeof *bundle);
    if (!bundle) {
        free(owned_bytes);
        return OUT_OF_MEMORY();
    }
    bundle->bytes = bytes;
    bundle->owned_bytes = owned_bytes;
    tile_status status = tile_bundle_read(bundle, length, device ? device->info.driver : NULL);
    if (status == TILE_OK && device)
        status = choose_section(bundle, device);
    if (status != TILE_OK) {
        tile_bundle_destroy(bundle);
        return status;
    }
    if (device && owned_bytes)
        tile_device_retain(device);
    *created = bundle;
    return TILE_OK;
}

tile_status tile_bundle_open(tile_device *device, const void *bytes, size_t length, tile_bundle **bundle) {
    *bundle = NULL;
    void *copy = malloc(larger(length, 1));
    if (!copy)
        return OUT_OF_MEMORY();
    if (length > 0)
        memcpy(copy, bytes, length);
    return create(device, copy, copy, length, bundle);
}

/* The file is read as far as its header says, and a byte more to see that it ends there. */
static tile_status read_file(FILE *file, void **bytes, size_t *length) {
    BundleHeader header = {0};
    *length = fread(&header, 1, sizeof header, file);
    const bool is_bundle = !memcmp(header.magic, BUNDLE_MAGIC, sizeof header.magic);
    const size_t capacity = larger(is_bundle ? smaller(header.length, BUNDLE_MAX_BYTES) : 0, sizeof header) + 1;
    *bytes = malloc(capacity);
    if (!*bytes)
        return OUT_OF_MEMORY();
    memcpy(*bytes, &header, sizeof header);
    if (*length == sizeof header)
        *length += fread((char *)*bytes + *length, 1, capacity - *length, file);
    return ferror(file) ? FAIL(TILE_BAD_BUNDLE, "%s", strerror(errno)) : TILE_OK;
}

tile_status tile_bundle_open_file(tile_device *device, const char *path, tile_bundle **bundle) {
    *bundle = NULL;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL(errno == ENOMEM ? TILE_NO_MEMORY : TILE_BAD_BUNDLE, "%s: %s", path, strerror(errno));
    void *bytes;
    size_t length;
    tile_status status = read_file(file, &bytes, &length);
    fclose(file);
    if (status == TILE_OK)
        status = create(device, bytes, bytes, length, bundle);
    else
        free(bytes);
    return status == TILE_OK ? TILE_OK : FAIL(status, "%s: %s", path, tile_error());
}

tile_status tile_bundle_embedded(tile_device *device, const void *bytes, size_t length, tile_bundle **bundle) {
    tile_bundle *first = device->embedded;
    for (*bundle = first; *bundle; *bundle = (*bundle)->next_embedded)
        if ((*bundle)->bytes == bytes)
            return TILE_OK;
    TRY(create(device, bytes, NULL, length, bundle));
    /* Threads that race here each add a copy, which does no harm. */
    do
        (*bundle)->next_embedded = first;
    while (!atomic_compare_exchange_weak(&device->embedded, &first, *bundle));
    return TILE_OK;
}

void tile_bundle_destroy(tile_bundle *bundle) {
    int kernel_count = bundle->device && bundle->chosen ? bundle->chosen->info.kernel_count : 0;
    for (int i = 0; i < kernel_count; i++)
        if (bundle->chosen->kernels[i].loaded)
            bundle->device->driver->unload(bundle->device->state, bundle->chosen->kernels[i].loaded);
    for (int i = 0; i < PLAN_MEMO_SLOTS; i++)
        free(bundle->records[i]);
    tile_bundle_free_tables(bundle);
    free(bundle->owned_bytes);
    free(bundle);
}

void tile_bundle_close(tile_bundle *bundle) {
    if (!bundle || !bundle->owned_bytes)
        return;
    tile_device *device = bundle->device;
    if (device)
        tile_device_drain(device);
    tile_bundle_destroy(bundle);
    tile_device_close(device);
}

tile_status tile_bundle_load_kernel(const tile_bundle *bundle, Kernel *kernel) {
    if (kernel->loaded)
        return TILE_OK;
    const tile_device *device = bundle->device;
    void *image = calloc(1, kernel->image->bytes + 1), *loaded = NULL, *none = NULL;
    if (!image)
        return OUT_OF_MEMORY();
    tile_status status = tile_image_decode(kernel->image, image);
    if (status == TILE_OK)
        status = device->driver->load(device->state, &kernel->info, image, kernel->image->bytes, &loaded);
    free(image);
    if (status != TILE_OK)
        return FAIL(status, "cannot load kernel '%s' on %s: %s", kernel->info.name, device->info.name, tile_error());
    if (!atomic_compare_exchange_strong(&kernel->loaded, &none, loaded))
        device->driver->unload(device->state, loaded);
    return TILE_OK;
}

const tile_entry *tile_bundle_entry(const tile_bundle *bundle, int index) {
    return (uint32_t)index < bundle->entry_count ? &bundle->entries[index].info : NULL;
}

const tile_section *tile_bundle_section(const tile_bundle *bundle, int index) {
    return (uint32_t)index < bundle->section_count ? &bundle->sections[index].info : NULL;
}

const tile_section *tile_bundle_chosen_section(const tile_bundle *bundle) {
    return bundle->chosen ? &bundle->chosen->info : NULL;
}

BundleTables tile_bundle_tables(const tile_bundle *bundle) {
    return (BundleTables){bundle->tables, bundle->table_count, bundle->bytes, bundle->tables_offset};
}

tile_status tile_bundle_find(const tile_bundle *bundle, const char *name, const tile_entry **entry) {
    for (uint32_t i = 0; i < bundle->entry_count; i++) {
        *entry = &bundle->entries[i].info;
        if (!strcmp((*entry)->name, name))
            return TILE_OK;
    }
    *entry = NULL;
    Message names = {0};
    for (uint32_t i = 0; i < bundle->entry_count; i++)
        tile_message_add(&names, "%s%s", i ? ", " : "", bundle->entries[i].info.name);
    return FAIL(TILE_INVALID, "the bundle has no entry '%s'; it has %s", name, names.length ? names.text : "none");
}
