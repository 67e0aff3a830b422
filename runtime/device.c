/* Finding and opening devices, and their memory. */
#include "runtime/device.h"

#include "runtime/bundle.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_LISTED_DEVICES = 32, DEFAULT_FLUSH_BYTES = 32 << 20 };

/* Of two drivers for GPUs of one class, "auto" takes the earlier. */
static const tile_driver *const drivers[] = {&tile_cpu_driver, &tile_cuda_driver, &tile_level_zero_driver,
                                             &tile_vulkan_driver};

static tile_status ask_driver(const tile_driver *driver, const void *options, int index, tile_device_info *info,
                              void **state) {
    *info = (tile_device_info){.driver = driver->name,
                               .index = index,
                               .cores = 1,
                               .dlpack = {kDLCPU, 0},
                               .max_grid = {INT32_MAX, INT32_MAX, INT32_MAX},
                               .flush_bytes = DEFAULT_FLUSH_BYTES};
    return driver->open(options, index, info, state);
}

int tile_device_list(tile_device_info *devices, int capacity) {
    int count = 0;
    for (size_t i = 0; i < LENGTH_OF(drivers); i++)
        for (int index = 0; count < capacity && ask_driver(drivers[i], NULL, index, &devices[count], NULL) == TILE_OK;
             index++)
            count++;
    return count;
}

tile_status tile_device_open_driver(const tile_driver *driver, const void *options, int index, tile_device **device) {
    *device = NULL;
    tile_device *opened = calloc(1, sizeof *opened);
    if (!opened)
        return OUT_OF_MEMORY();
    tile_status status = ask_driver(driver, options, index, &opened->info, &opened->state);
    if (status != TILE_OK) {
        free(opened);
        return FAIL(status, "cannot open device %s:%d: %s", driver->name, index, tile_error());
    }
    opened->driver = driver;
    atomic_init(&opened->references, 1);
    pthread_mutex_init(&opened->streams_lock, NULL);
    *device = opened;
    return TILE_OK;
}

static const tile_driver *find_driver(const char *name, size_t length) {
    for (size_t i = 0; i < LENGTH_OF(drivers); i++)
        if (strlen(drivers[i]->name) == length && !memcmp(drivers[i]->name, name, length))
            return drivers[i];
    return NULL;
}

static int preference(const tile_device_info *device) {
    return device->chip_count > 0 ? device->is_gpu + device->is_discrete : 0;
}

static tile_status open_best(tile_device **device) {
    tile_device_info devices[MAX_LISTED_DEVICES];
    int count = tile_device_list(devices, MAX_LISTED_DEVICES), best = 0;
    for (int i = 1; i < count; i++)
        if (preference(&devices[i]) > preference(&devices[best]))
            best = i;
    if (best == 0)
        return tile_device_open_driver(&tile_cpu_driver, NULL, 0, device);
    const char *name = devices[best].driver;
    return tile_device_open_driver(find_driver(name, strlen(name)), NULL, devices[best].index, device);
}

tile_status tile_device_open(const char *name, tile_device **device) {
    *device = NULL;
    if (!name || !strcmp(name, "auto"))
        return open_best(device);
    size_t length = strcspn(name, ":");
    const tile_driver *driver = find_driver(name, length);
    const char *index = name[length] ? name + length + 1 : "0";
    size_t digits = strspn(index, "0123456789");
    if (!driver || digits == 0 || digits > 6 || index[digits])
        return FAIL(TILE_NO_DEVICE,
                    "there is no device '%s'; expected auto, cpu, cuda, vulkan or level-zero, with an optional :INDEX",
                    name);
    return tile_device_open_driver(driver, NULL, (int)strtol(index, NULL, 10), device);
}

tile_status tile_device_require(const tile_device *device, const tile_driver *driver, const char *purpose) {
    if (device->driver == driver)
        return TILE_OK;
    return FAIL(TILE_UNSUPPORTED, "only a %s device can %s, and this is %s:%d", driver->name, purpose,
                device->info.driver, device->info.index);
}

tile_device *tile_device_retain(tile_device *device) {
    atomic_fetch_add(&device->references, 1);
    return device;
}

void tile_device_close(tile_device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) > 1)
        return;
    for (tile_bundle *bundle = device->embedded, *next; bundle; bundle = next) {
        next = bundle->next_embedded;
        tile_bundle_destroy(bundle);
    }
    device->driver->close(device->state);
    pthread_mutex_destroy(&device->streams_lock);
    free(device);
}

const tile_device_info *tile_device_get_info(const tile_device *device) {
    return &device->info;
}

tile_status tile_allocate(tile_device *device, size_t bytes, void **address) {
    *address = NULL;
    if (bytes == 0)
        return TILE_OK;
    tile_status status;
    size_t padded = align_up(bytes, MEMORY_ALIGNMENT); /* narrow atomics touch the whole word around them */
    if (bytes > PLAN_MAX_BYTES)
        status = FAIL(TILE_NO_MEMORY, "no device has that much");
    else if (device->driver->allocate)
        status = device->driver->allocate(device->state, padded, address);
    else
        status = (*address = tile_host_allocate(padded)) ? TILE_OK : OUT_OF_MEMORY();
    if (status == TILE_OK)
        return TILE_OK;
    return FAIL(status, "cannot allocate %zu bytes on %s:%d: %s", bytes, device->info.driver, device->info.index,
                tile_error());
}

void tile_device_drain(tile_device *device) {
    if (device->driver->drain)
        (void)device->driver->drain(device->state);
    if (device->driver->drain || !device->driver->synchronize)
        return;
    pthread_mutex_lock(&device->streams_lock);
    for (tile_stream *stream = device->streams; stream; stream = stream->next)
        tile_stream_drain(stream);
    pthread_mutex_unlock(&device->streams_lock);
}

void tile_device_release_memory(tile_device *device, void *address) {
    if (!device->driver->release)
        free(address);
    else if (address)
        device->driver->release(device->state, address);
}

void tile_free(tile_device *device, void *address) {
    if (!address)
        return;
    tile_device_drain(device);
    tile_device_release_memory(device, address);
}
