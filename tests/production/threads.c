/* Many threads use one device and one bundle at once, on streams of their own and on one that they share. Meanwhile
 * they allocate, free, fail, and open other bundles. It is built with ThreadSanitizer, as is its libtile.
 *
 *     threads DEVICE BUNDLE ROUNDS */
#include "tests/production/session.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 8, CALLS = 6, FILL_BYTES = 1 << 20, LARGEST_BUNDLE_BYTES = 1 << 20 };

typedef struct {
    tile_device *device;
    tile_bundle *bundle;
    tile_stream *stream;
    const void *bytes;
    size_t length;
    int rounds;
    pthread_barrier_t start;
} Shared;

typedef struct {
    Shared *shared;
    int number;
    pthread_t thread;
} Worker;

static void fail_with_own_message(const Session *session, int number) {
    char name[32];
    (void)snprintf(name, sizeof name, "absent%d", number);
    const tile_entry *entry;
    require(tile_bundle_find(session->bundle, name, &entry) == TILE_INVALID, "an absent entry was found");
    require_ok(tile_submit(session->stream));
    require(strstr(tile_error(), name), "a thread got another's message");
}

/* On the CPU this takes the pool, however quick the kernels are. */
static void fill_much(const Session *session) {
    void *memory;
    require_ok(tile_allocate(session->device, FILL_BYTES, &memory));
    require_ok(tile_fill(session->stream, memory, 1, FILL_BYTES));
    tile_free(session->device, memory);
}

static void run_round(const Shared *shared, int number, int round) {
    Session session = {.device = shared->device, .bundle = shared->bundle};
    if (number == 0)
        require_ok(tile_bundle_open(shared->device, shared->bytes, shared->length, &session.bundle));
    else if (number <= 2)
        require_ok(tile_bundle_embedded(shared->device, shared->bytes, shared->length, &session.bundle));
    require_ok(session_prepare(&session));
    for (int call = 0; call < CALLS; call++) {
        Session turn = session;
        turn.stream = call % 3 == 2 ? shared->stream : session.stream;
        /* Some calls are the same in every thread, so that they meet in the bundle's memory of plans. */
        require_ok(session_check(&turn, SESSION_ELEMENTS >> (call + round) % 8, call % 2 ? number : 0));
    }
    double seconds;
    require_ok(tile_mark(session.stream));
    require_ok(tile_read_marks(session.stream, &seconds, 1));
    fill_much(&session);
    fail_with_own_message(&session, number);
    session_release(&session);
    if (number == 0)
        tile_bundle_close(session.bundle);
}

static void *work(void *data) {
    const Worker *worker = data;
    pthread_barrier_wait(&worker->shared->start);
    for (int round = 0; round < worker->shared->rounds; round++)
        run_round(worker->shared, worker->number, round);
    return NULL;
}

int main(int count, char **words) {
    require(count == 4, "usage: threads DEVICE BUNDLE ROUNDS");
    void *bytes = malloc(LARGEST_BUNDLE_BYTES);
    FILE *file = fopen(words[2], "rbe");
    require(bytes && file, "cannot read the bundle");
    Shared shared = {.bytes = bytes,
                     .length = fread(bytes, 1, LARGEST_BUNDLE_BYTES, file),
                     .rounds = (int)strtol(words[3], NULL, 10)};
    (void)fclose(file);
    require_ok(tile_device_open(words[1], &shared.device));
    require_ok(tile_bundle_open(shared.device, bytes, shared.length, &shared.bundle));
    require_ok(tile_stream_open(shared.device, &shared.stream));
    pthread_barrier_init(&shared.start, NULL, THREADS);

    Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (Worker){.shared = &shared, .number = i};
        require(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0, "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    tile_device_close(shared.device);
    tile_bundle_close(shared.bundle);
    tile_stream_close(shared.stream);
    free(bytes);
    return 0;
}
