#include "compiler/device.h"

#include "compiler/interp_driver.h"
#include "compiler/scope.h"
#include "tile/cuda.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POOL_BLOCKS = 32, POOL_SHARE_OF_MEMORY = 8, MAX_DEVICES = 64 };

typedef struct {
    void *address;
    size_t bytes;
} Block;

typedef struct WrappedStream {
    void *cuda_stream;
    tile_stream *stream;
    struct WrappedStream *next;
} WrappedStream;

typedef struct Pool {
    pthread_mutex_t lock;
    Block blocks[POOL_BLOCKS]; /* oldest first */
    int count;
    size_t bytes;
    WrappedStream *streams;
} Pool;

static void *pool_take(Pool *pool, int index) {
    const Block block = pool->blocks[index];
    pool->count--;
    pool->bytes -= block.bytes;
    memmove(&pool->blocks[index], &pool->blocks[index + 1], (size_t)(pool->count - index) * sizeof block);
    return block.address;
}

/* The caller holds the lock. */
static void pool_trim(const Device *device, int blocks, size_t bytes) {
    while (device->pool->count > blocks || device->pool->bytes > bytes)
        tile_free(device->handle, pool_take(device->pool, 0));
}

void *device_allocate(Context *context, const Device *device, size_t bytes) {
    Pool *pool = device->pool;
    void *address = NULL;
    pthread_mutex_lock(&pool->lock);
    for (int i = pool->count - 1; i >= 0 && !address; i--)
        if (pool->blocks[i].bytes == bytes)
            address = pool_take(pool, i);
    tile_status status = address ? TILE_OK : tile_allocate(device->handle, bytes, &address);
    if (status == TILE_NO_MEMORY) {
        pool_trim(device, 0, 0);
        status = tile_allocate(device->handle, bytes, &address);
    }
    pthread_mutex_unlock(&pool->lock);
    scope_check(context, status);
    return address;
}

void device_release(const Device *device, void *address, size_t bytes) {
    if (!address)
        return;
    if (device->uses_host_memory) {
        tile_free(device->handle, address);
        return;
    }
    Pool *pool = device->pool;
    pthread_mutex_lock(&pool->lock);
    pool->blocks[pool->count++] = (Block){address, bytes};
    pool->bytes += bytes;
    pool_trim(device, POOL_BLOCKS - 1, device->info->memory_bytes / POOL_SHARE_OF_MEMORY);
    pthread_mutex_unlock(&pool->lock);
}

typedef struct {
    const Device *device;
    Block block;
} Loan;

static void end_loan(void *handle) {
    const Loan *loan = handle;
    device_release(loan->device, loan->block.address, loan->block.bytes);
}

void *device_borrow(Context *context, const Device *device, size_t bytes) {
    Loan *loan = NEW(context, Loan);
    loan->device = device;
    context_defer(context, end_loan, loan);
    loan->block = (Block){device_allocate(context, device, bytes), bytes};
    return loan->block.address;
}

/* The caller holds the lock. NULL on failure. */
static WrappedStream *wrap_stream(const Device *device, void *cuda_stream, tile_status *status) {
    WrappedStream *wrapped = malloc(sizeof *wrapped);
    *status = wrapped ? tile_cuda_wrap_stream(device->handle, cuda_stream, &wrapped->stream)
                      : tile_fail(TILE_NO_MEMORY, "out of memory");
    if (!wrapped || *status != TILE_OK) {
        free(wrapped);
        return NULL;
    }
    wrapped->cuda_stream = cuda_stream;
    wrapped->next = device->pool->streams;
    return device->pool->streams = wrapped;
}

tile_stream *device_stream(Context *context, const Device *device, void *cuda_stream) {
    pthread_mutex_lock(&device->pool->lock);
    WrappedStream *wrapped = device->pool->streams;
    while (wrapped && wrapped->cuda_stream != cuda_stream)
        wrapped = wrapped->next;
    tile_status status = TILE_OK;
    if (!wrapped)
        wrapped = wrap_stream(device, cuda_stream, &status);
    pthread_mutex_unlock(&device->pool->lock);
    scope_check(context, status);
    return wrapped ? wrapped->stream : NULL;
}

static void close_device(void *handle) {
    const Device *device = handle;
    for (WrappedStream *wrapped = device->pool->streams, *next; wrapped; wrapped = next) {
        next = wrapped->next;
        tile_stream_close(wrapped->stream);
        free(wrapped);
    }
    pool_trim(device, 0, 0);
    tile_stream_close(device->stream);
    tile_device_close(device->handle);
}

static Destination first_destination(Context *context, const char *name) {
    Destinations destinations = {0};
    destination_add(context, &destinations, name);
    return destinations.items[0];
}

static void open_interpreter(Context *context, Device *device, const char *name) {
    device->destination = first_destination(context, name);
    device->name = context_copy(context, name, strlen(name));
    InterpOptions *options = NEW(context, InterpOptions);
    options->chip = device->destination.chip;
    options->recorder = device->recorder = NEW(context, InterpRecorder);
    scope_check(context, tile_device_open_driver(&interp_driver, options, 0, &device->handle));
}

static void open_native(Context *context, Device *device, const char *name, const char *chip) {
    scope_check(context, tile_device_open(name, &device->handle));
    const tile_device_info *info = tile_device_get_info(device->handle);
    device->name = context_format(context, "%s:%d", info->driver, info->index);
    if (!info->chip_count)
        context_fail(context, NOWHERE, "%s (%s) can run none of tilec's code", device->name, info->name);
    device->destination =
        first_destination(context, context_format(context, "%s:%s", info->driver, chip ? chip : info->chips[0]));
    for (int i = 0; i < info->chip_count; i++)
        if (!strcmp(info->chips[i], device->destination.chip))
            return;
    context_fail(context, NOWHERE, "%s (%s) cannot run code for %s; its best chip is %s", device->name, info->name,
                 device->destination.chip, info->chips[0]);
}

static bool is_index(const char *text) {
    return *text && !text[strspn(text, "0123456789")];
}

static void print_line(void *stream, const char *line) {
    (void)fprintf(stream, "%s\n", line);
    (void)fflush(stream);
}

Device *device_open(Context *context, const char *name) {
    Device *device = NEW(context, Device);
    device->pool = NEW(context, Pool);
    pthread_mutex_init(&device->pool->lock, NULL);
    context_defer(context, close_device, device);

    const char *driver = context_copy(context, name, strcspn(name, ":"));
    if (strcmp(driver, "auto") != 0)
        (void)first_destination(context, driver); /* for its message about an unknown name */
    const char *colon = strrchr(name, ':');
    if (!strcmp(driver, "interp"))
        open_interpreter(context, device, strcmp(name, "interp:0") ? name : driver);
    else if (colon && !is_index(colon + 1))
        open_native(context, device, context_copy(context, name, (size_t)(colon - name)), colon + 1);
    else
        open_native(context, device, name, NULL);

    tile_device_use_printer(device->handle, (tile_printer){print_line, stdout});
    device->info = tile_device_get_info(device->handle);
    device->uses_host_memory = device->info->dlpack.device_type == kDLCPU;
    scope_check(context, tile_stream_open(device->handle, &device->stream));
    return device;
}

void device_silence(const Device *device) {
    tile_device_use_printer(device->handle, (tile_printer){0});
}

void device_list(Context *context, void (*visit)(Context *, const char *name, const tile_device_info *, void *),
                 void *data) {
    tile_device_info *infos = NEW_ARRAY(context, tile_device_info, MAX_DEVICES);
    const int count = tile_device_list(infos, MAX_DEVICES);
    for (int i = 0; i < MIN(count, MAX_DEVICES); i++)
        visit(context, context_format(context, "%s:%d", infos[i].driver, infos[i].index), &infos[i], data);
    visit(context, "interp", device_open(context, "interp")->info, data);
}
