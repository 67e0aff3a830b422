/* Streams: their workspace, copies and clock. Where a driver leaves one of these out, the host's is used. */
#include "runtime/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_WORKSPACE_BYTES = 64 << 10 };

tile_status tile_stream_adopt(tile_device *device, void *state, tile_stream **stream) {
    tile_stream *opened = calloc(1, sizeof *opened);
    if (!opened) {
        if (device->driver->close_stream)
            device->driver->close_stream(state);
        return OUT_OF_MEMORY();
    }
    opened->state = state;
    opened->device = tile_device_retain(device);
    pthread_mutex_init(&opened->lock, NULL);
    if (device->driver->synchronize) {
        pthread_mutex_lock(&device->streams_lock);
        opened->next = device->streams;
        device->streams = opened;
        pthread_mutex_unlock(&device->streams_lock);
    }
    *stream = opened;
    return TILE_OK;
}

tile_status tile_stream_open(tile_device *device, tile_stream **stream) {
    *stream = NULL;
    void *state = device->state;
    if (device->driver->open_stream)
        TRY(device->driver->open_stream(device->state, &state));
    return tile_stream_adopt(device, state, stream);
}

static void release_outgrown(tile_stream *stream) {
    while (stream->outgrown_count > 0)
        tile_device_release_memory(stream->device, stream->outgrown[--stream->outgrown_count]);
}

void tile_stream_close(tile_stream *stream) {
    if (!stream)
        return;
    tile_device *device = stream->device;
    if (device->driver->synchronize) {
        if (!device->driver->drain)
            tile_stream_drain(stream);
        else if (stream->workspace || stream->flush_memory)
            (void)device->driver->drain(device->state);
        pthread_mutex_lock(&device->streams_lock);
        tile_stream **link = &device->streams;
        while (*link != stream)
            link = &(*link)->next;
        *link = stream->next;
        pthread_mutex_unlock(&device->streams_lock);
    }
    if (device->driver->close_stream)
        device->driver->close_stream(stream->state);
    release_outgrown(stream);
    tile_device_release_memory(device, stream->workspace);
    tile_device_release_memory(device, stream->flush_memory);
    tile_plan_run_free(&stream->run);
    free(stream->host_marks.bytes);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
    tile_device_close(device);
}

tile_device *tile_stream_device(const tile_stream *stream) {
    return stream->device;
}

tile_status tile_stream_reserve(tile_stream *stream, size_t bytes) {
    if (bytes <= stream->workspace_bytes)
        return TILE_OK;
    bytes = larger(bytes, larger(stream->workspace_bytes + (stream->workspace_bytes / 2), SMALLEST_WORKSPACE_BYTES));
    void *workspace;
    TRY(tile_allocate(stream->device, bytes, &workspace));
    stream->outgrown[stream->outgrown_count++] = stream->workspace;
    if (!stream->device->driver->synchronize)
        release_outgrown(stream);
    stream->workspace = workspace;
    stream->workspace_bytes = bytes;
    return TILE_OK;
}

tile_status tile_submit(tile_stream *stream) {
    const tile_driver *driver = stream->device->driver;
    RETURN_LOCKED(stream, driver->submit ? driver->submit(stream->state) : TILE_OK);
}

static tile_status synchronize(tile_stream *stream) {
    if (stream->device->driver->synchronize)
        TRY(stream->device->driver->synchronize(stream->state));
    if (!stream->device->driver->drain && !stream->only_records) /* or a recording may use them again */
        release_outgrown(stream);
    return TILE_OK;
}

static tile_status recover(tile_stream *stream) {
    const tile_status status = stream->unreported;
    stream->unreported = TILE_OK;
    if (status != TILE_OK)
        return tile_fail(status, "earlier work on the stream failed: %s", stream->unreported_message);
    TRY(synchronize(stream));
    stream->has_failed = false;
    stream->mark_count = 0; /* some may never have reached the device */
    return TILE_OK;
}

tile_status tile_stream_enter(tile_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    return stream->has_failed ? recover(stream) : TILE_OK;
}

tile_status tile_stream_leave(tile_stream *stream, tile_status status) {
    stream->has_failed |= status == TILE_DEVICE_ERROR || status == TILE_NO_MEMORY;
    pthread_mutex_unlock(&stream->lock);
    return status;
}

void tile_stream_drain(tile_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    const tile_status status = synchronize(stream);
    if (status != TILE_OK && stream->unreported == TILE_OK) {
        stream->has_failed = true;
        stream->unreported = status;
        snprintf(stream->unreported_message, sizeof stream->unreported_message, "%s", tile_error());
    }
    pthread_mutex_unlock(&stream->lock);
}

tile_status tile_synchronize(tile_stream *stream) {
    RETURN_LOCKED(stream, synchronize(stream));
}

tile_status tile_stream_copy(tile_stream *stream, tile_direction direction, void *to, const void *from, size_t bytes) {
    if (bytes == 0)
        return TILE_OK;
    if (!to || !from)
        return FAIL(TILE_INVALID, "a copy of %zu bytes has a null address", bytes);
    uintptr_t distance = larger((uintptr_t)to, (uintptr_t)from) - smaller((uintptr_t)to, (uintptr_t)from);
    if (direction == TILE_WITHIN_DEVICE && distance < bytes)
        return FAIL(TILE_INVALID, "the two ranges of a copy overlap");
    if (stream->device->driver->copy)
        return stream->device->driver->copy(stream->state, direction, to, from, bytes);
    memmove(to, from, bytes);
    return TILE_OK;
}

tile_status tile_upload(tile_stream *stream, void *device_to, const void *host_from, size_t bytes) {
    RETURN_LOCKED(stream, tile_stream_copy(stream, TILE_UPLOAD, device_to, host_from, bytes));
}

tile_status tile_download(tile_stream *stream, void *host_to, const void *device_from, size_t bytes) {
    RETURN_LOCKED(stream, tile_stream_copy(stream, TILE_DOWNLOAD, host_to, device_from, bytes));
}

tile_status tile_copy(tile_stream *stream, void *to, const void *from, size_t bytes) {
    RETURN_LOCKED(stream, tile_stream_copy(stream, TILE_WITHIN_DEVICE, to, from, bytes));
}

tile_status tile_stream_fill(tile_stream *stream, void *to, uint8_t byte, size_t bytes) {
    if (bytes == 0)
        return TILE_OK;
    if (!to)
        return FAIL(TILE_INVALID, "a fill of %zu bytes has a null address", bytes);
    if (stream->device->driver->fill)
        return stream->device->driver->fill(stream->state, to, byte, bytes);
    memset(to, byte, bytes);
    return TILE_OK;
}

tile_status tile_fill(tile_stream *stream, void *to, uint8_t byte, size_t bytes) {
    RETURN_LOCKED(stream, tile_stream_fill(stream, to, byte, bytes));
}

static tile_status flush_cache(tile_stream *stream) {
    size_t bytes = stream->device->info.flush_bytes;
    if (!stream->flush_memory)
        TRY(tile_allocate(stream->device, bytes, &stream->flush_memory));
    return tile_stream_fill(stream, stream->flush_memory, 0x5a, bytes);
}

tile_status tile_flush_cache(tile_stream *stream) {
    RETURN_LOCKED(stream, flush_cache(stream));
}

static tile_status mark(tile_stream *stream) {
    if (stream->mark_count == TILE_MAX_MARKS)
        return FAIL(TILE_INVALID, "%d marks are unread, which is the most that a stream holds", TILE_MAX_MARKS);
    if (stream->device->driver->mark) {
        TRY(stream->device->driver->mark(stream->state, stream->mark_count));
    } else {
        TRY(buffer_reserve(&stream->host_marks, TILE_MAX_MARKS * sizeof(double)));
        TRY(synchronize(stream));
        ((double *)stream->host_marks.bytes)[stream->mark_count] = tile_host_seconds();
    }
    stream->mark_count++;
    return TILE_OK;
}

tile_status tile_mark(tile_stream *stream) {
    RETURN_LOCKED(stream, mark(stream));
}

static tile_status read_marks(tile_stream *stream, double *seconds, int count) {
    if (count < 0 || count > stream->mark_count)
        return FAIL(TILE_INVALID, "cannot read %d marks: the stream has %d", count, stream->mark_count);
    TRY(synchronize(stream));
    stream->mark_count = 0;
    if (count > 0 && stream->device->driver->read_marks)
        return stream->device->driver->read_marks(stream->state, seconds, count);
    const double *marks = stream->host_marks.bytes;
    for (int i = 0; i < count; i++)
        seconds[i] = marks[i] - marks[0];
    return TILE_OK;
}

tile_status tile_read_marks(tile_stream *stream, double *seconds, int count) {
    RETURN_LOCKED(stream, read_marks(stream, seconds, count));
}
