/* Goes through libtile's functions while each allocation and each call of a driver fails in turn. A step that fails
 * must leave a message, and work when it is tried again. For each fault it prints the step, the function that failed,
 * and the status and the message that came of it.
 *
 *     faults DEVICE BUNDLE [CUDA_MATMUL_BUNDLE] */
#include "tests/production/injection.h"
#include "tests/production/session.h"

#include <stdio.h>
#include <string.h>
#include <tile/cuda.h>
#include <tile/driver.h>

enum { LARGE_BYTES = 4 << 20 }; /* enough for huge pages and for threads */

/* Repeats the call until it succeeds. If that was in spite of a fault, `undo` follows, and another try. */
#define STEP(call, undo)                                                                                               \
    for (bool is_done = false; !is_done;) {                                                                            \
        tile_fail(TILE_OK, "%s", "");                                                                                  \
        injection_arm();                                                                                               \
        const tile_status status = (call);                                                                             \
        is_done = judge(#call, status);                                                                                \
        if (!is_done && status == TILE_OK)                                                                             \
            (undo);                                                                                                    \
    }
#define NOTHING (void)0

/* Returns whether the step met no fault. */
static bool judge(const char *step, tile_status status) {
    const char *function = injection_disarm();
    if (function)
        printf("%s\t%s\t%d\t%s\n", step, function, status, status == TILE_OK ? "" : tile_error());
    else
        require_ok(status);
    return !function;
}

static tile_status move_memory(const Session *session) {
    const tile_status status = tile_fill(session->stream, session->x, 1, 7);
    return status ? status : tile_copy(session->stream, session->y, session->x, 7);
}

static tile_status time_fill(tile_stream *stream, void *large) {
    double seconds[2];
    tile_status status = tile_mark(stream);
    status = status ? status : tile_fill(stream, large, 0, LARGE_BYTES);
    status = status ? status : tile_mark(stream);
    return status ? status : tile_read_marks(stream, seconds, 2);
}

/* The wait that fails is not the one of the stream's owner, who must still hear of it. */
static tile_status drain(const Session *session) {
    const tile_status status = tile_fill(session->stream, session->x, 0, 4);
    if (status != TILE_OK)
        return status;
    tile_device_drain(session->device);
    return tile_submit(session->stream);
}

/* Forgets all that libtile makes only once, so that making it can fail again. */
static void start_again(Session *session, const char *path) {
    session_release(session);
    tile_bundle_close(session->bundle);
    require_ok(tile_bundle_open_file(session->device, path, &session->bundle));
    require_ok(session_prepare(session));
    if (!strcmp(tile_device_get_info(session->device)->driver, "cpu"))
        require_ok(tile_device_use_threads(session->device, (tile_threads){.count = 3}));
}

static tile_status multiply(const Session *session, void *large) {
    const tile_memory memory = {&(tile_output){.data = large, .bytes = LARGE_BYTES}, 1, NULL, 0};
    return tile_call(session->stream, tile_bundle_entry(session->bundle, 0), NULL, 0, &memory, NULL);
}

static void use_cuda(tile_device *device, const char *path, void *large) {
    void *memory;
    tile_stream *stream;
    STEP(tile_cuda_allocate_compressible(device, 1, &memory), tile_free(device, memory))
    STEP(tile_cuda_wrap_stream(device, NULL, &stream), tile_stream_close(stream))
    STEP(tile_cuda_keep_in_cache(stream, memory, 1), NOTHING)
    tile_stream_close(stream);
    tile_free(device, memory);

    Session matmul = {.device = device};
    start_again(&matmul, path);
    STEP(multiply(&matmul, large), start_again(&matmul, path))
    session_release(&matmul);
    tile_bundle_close(matmul.bundle);
}

int main(int count, char **words) {
    require(count == 3 || count == 4, "usage: faults DEVICE BUNDLE [CUDA_MATMUL_BUNDLE]");
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    const char *path = words[2];
    Session session = {0};
    void *large;
    STEP(tile_device_open(words[1], &session.device), tile_device_close(session.device))
    STEP(tile_bundle_open_file(session.device, path, &session.bundle), tile_bundle_close(session.bundle))
    STEP(session_prepare(&session), session_release(&session))
    STEP(tile_allocate(session.device, LARGE_BYTES, &large), tile_free(session.device, large))
    start_again(&session, path);
    STEP(session_check(&session, 100, 1), start_again(&session, path))
    STEP(move_memory(&session), NOTHING)
    STEP(time_fill(session.stream, large), start_again(&session, path))
    require_ok(session_check(&session, SESSION_ELEMENTS, 2));
    STEP(drain(&session), NOTHING)
    if (count == 4)
        use_cuda(session.device, words[3], large);
    require_ok(session_check(&session, SESSION_ELEMENTS, 3));
    tile_free(session.device, large);
    session_release(&session);
    tile_bundle_close(session.bundle);
    tile_device_close(session.device);
    return 0;
}
