/* Devices and streams, as the rest of libtile sees them. */
#ifndef TILE_DEVICE_H
#define TILE_DEVICE_H

#include "runtime/plan.h"

#include <pthread.h>
#include <stdatomic.h>

extern const tile_driver tile_cpu_driver, tile_cuda_driver, tile_vulkan_driver, tile_level_zero_driver;

struct tile_device {
    const tile_driver *driver;
    void *state; /* the driver's */
    tile_device_info info;
    atomic_int references;
    tile_printer printer;

    /* Only a driver that can leave work unfinished has its streams listed. This lock is taken before a stream's. */
    pthread_mutex_t streams_lock;
    tile_stream *streams;

    _Atomic(tile_bundle *) embedded; /* a list that only grows */
};

/* A workspace grows by half at least, so no memory can hold this many outgrown ones. */
enum { MAX_OUTGROWN_WORKSPACES = 96 };

struct tile_stream {
    tile_device *device;
    void *state; /* the driver's */
    tile_stream *next;
    bool only_records; /* its work runs when the caller chooses, so waiting for it shows nothing */

    pthread_mutex_t lock;   /* over `state` and all below */
    bool has_failed;        /* what its earlier commands have done is unknown until it has been waited for */
    tile_status unreported; /* the failure of a wait that the stream's owner did not ask for */
    char unreported_message[MESSAGE_BYTES];
    PlanRun run;
    void *workspace;
    size_t workspace_bytes;
    void *outgrown[MAX_OUTGROWN_WORKSPACES]; /* unfinished work may still use these */
    int outgrown_count;
    void *flush_memory;
    int mark_count;
    Buffer host_marks; /* doubles, where the driver has no clock */
};

/* Fails with TILE_UNSUPPORTED unless the device is one of this driver's. `purpose` completes "only ... can". */
tile_status tile_device_require(const tile_device *device, const tile_driver *driver, const char *purpose);
tile_device *tile_device_retain(tile_device *device);
/* Frees at once, where tile_free waits. */
void tile_device_release_memory(tile_device *device, void *address);

/* Makes a stream around a driver's, which it closes even if it fails. */
tile_status tile_stream_adopt(tile_device *device, void *state, tile_stream **stream);
/* The caller of the rest holds the stream's lock. */
/* Takes the stream's lock, even if it fails, and settles what an earlier failure has left. */
tile_status tile_stream_enter(tile_stream *stream);
/* Gives the lock back and returns the status, which is that of the work done meanwhile. */
tile_status tile_stream_leave(tile_stream *stream, tile_status status);

/* The end of a function that makes one call with the stream's lock held. */
#define RETURN_LOCKED(stream, call)                                                                                    \
    const tile_status entered = tile_stream_enter(stream);                                                             \
    return tile_stream_leave(stream, entered == TILE_OK ? (call) : entered)

/* Waits for the stream's work. A failure is kept for the stream's next use. */
void tile_stream_drain(tile_stream *stream);
/* Makes stream->workspace at least this large, without waiting. */
tile_status tile_stream_reserve(tile_stream *stream, size_t bytes);
tile_status tile_stream_copy(tile_stream *stream, tile_direction direction, void *to, const void *from, size_t bytes);
tile_status tile_stream_fill(tile_stream *stream, void *to, uint8_t byte, size_t bytes);

/* Before and after each launch of a call that has a log. Reading waits, prints, and fails if an assertion has. */
tile_status tile_log_clear(tile_stream *stream);
tile_status tile_log_read(tile_stream *stream, const tile_kernel *kernel);

#endif
