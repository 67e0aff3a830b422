/* What the programs here do with libtile: they call work.tile's `affine` and check its result. */
#ifndef TILEC_TESTS_PRODUCTION_SESSION_H
#define TILEC_TESTS_PRODUCTION_SESSION_H

#include <tile/tile.h>

enum { SESSION_ELEMENTS = 1 << 16 };

typedef struct {
    tile_device *device;
    tile_bundle *bundle;
    tile_stream *stream;
    void *x, *y; /* device memory for SESSION_ELEMENTS of int32_t */
} Session;

_Noreturn void stop(const char *message);

static inline void require(bool holds, const char *otherwise) {
    if (!holds)
        stop(otherwise);
}

static inline void require_ok(tile_status status) {
    require(status == TILE_OK, tile_error());
}

/* Opens the stream and allocates, where that is still to do. */
tile_status session_prepare(Session *session);
/* Undoes session_prepare. */
void session_release(Session *session);

/* Calls `affine` on the first `count` elements, without waiting. */
tile_status session_call(const Session *session, int64_t count, int shift);
/* Uploads, calls, downloads and requires the right result. */
tile_status session_check(const Session *session, int64_t count, int shift);

#endif
