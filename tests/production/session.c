#include "tests/production/session.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SCALE = 3 };

void stop(const char *message) {
    (void)fprintf(stderr, "%s\n", message);
    _Exit(1);
}

tile_status session_prepare(Session *session) {
    tile_status status = session->stream ? TILE_OK : tile_stream_open(session->device, &session->stream);
    if (status == TILE_OK && !session->x)
        status = tile_allocate(session->device, SESSION_ELEMENTS * sizeof(int32_t), &session->x);
    if (status == TILE_OK && !session->y)
        status = tile_allocate(session->device, SESSION_ELEMENTS * sizeof(int32_t), &session->y);
    return status;
}

void session_release(Session *session) {
    tile_stream_close(session->stream);
    tile_free(session->device, session->x);
    tile_free(session->device, session->y);
    *session = (Session){.device = session->device, .bundle = session->bundle};
}

tile_status session_call(const Session *session, int64_t count, int shift) {
    const DLTensor x = {.data = session->x,
                        .device = tile_device_get_info(session->device)->dlpack,
                        .ndim = 1,
                        .dtype = tile_dtype_to_dlpack(TILE_I32),
                        .shape = &count};
    const tile_value arguments[] = {
        {TILE_TENSOR, .tensor = &x}, {TILE_INT, .integer = SCALE}, {TILE_INT, .integer = shift}};
    const tile_output y = {.data = session->y, .bytes = SESSION_ELEMENTS * sizeof(int32_t)};
    const tile_entry *entry;
    require_ok(tile_bundle_find(session->bundle, "affine", &entry));
    tile_results results;
    const tile_status status = tile_describe(entry, arguments, 3, &results);
    return status ? status : tile_call(session->stream, entry, arguments, 3, &(tile_memory){&y, 1, NULL, 0}, NULL);
}

tile_status session_check(const Session *session, int64_t count, int shift) {
    int32_t values[SESSION_ELEMENTS];
    for (int i = 0; i < count; i++)
        values[i] = i;
    tile_status status = tile_upload(session->stream, session->x, values, (size_t)count * sizeof *values);
    if (status == TILE_OK)
        status = session_call(session, count, shift);
    if (status == TILE_OK)
        status = tile_download(session->stream, values, session->y, (size_t)count * sizeof *values);
    const tile_device_info *device = tile_device_get_info(session->device);
    const bool runs_kernels = strcmp(device->driver, "cuda") != 0 || strcmp(device->name, "test driver") != 0;
    for (int i = 0; i < count && status == TILE_OK && runs_kernels; i++)
        require(values[i] == (i * SCALE) + shift, "the result is wrong");
    return status;
}
