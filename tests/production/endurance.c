/* Launches and loads for a long time, and prints by how many bytes the heap and the address space have grown, and by
 * how many the open files.
 *
 *     endurance DEVICE BUNDLE LAUNCHES LOADS */
#include "tests/production/session.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LAUNCHES_OF_A_CALL = 2, SIZES = 200, WARMING_SHARE = 10 };

typedef struct {
    long heap_bytes, mapped_bytes, lowest_free_file;
} Usage;

static Usage measure(void) {
    char pages[64] = "";
    const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    require(file >= 0 && read(file, pages, sizeof pages - 1) > 0, "cannot read the size of the address space");
    close(file);
    const struct mallinfo2 heap = mallinfo2();
    return (Usage){(long)(heap.uordblks + heap.hblkhd), strtol(pages, NULL, 10) * sysconf(_SC_PAGESIZE), file};
}

/* There are more sizes than a bundle remembers plans. */
static void launch(const Session *session, long launches) {
    require_ok(session_check(session, SESSION_ELEMENTS, 0));
    for (long i = 0; i < launches / LAUNCHES_OF_A_CALL; i++)
        require_ok(session_call(session, 1 + (i % SIZES), 0));
    require_ok(tile_synchronize(session->stream));
}

static void load(tile_device *device, const char *path, long loads) {
    for (long i = 0; i < loads; i++) {
        Session session = {.device = device};
        require_ok(tile_bundle_open_file(device, path, &session.bundle));
        require_ok(session_prepare(&session));
        require_ok(session_check(&session, SIZES, (int)i));
        session_release(&session);
        tile_bundle_close(session.bundle);
    }
}

int main(int count, char **words) {
    require(count == 5, "usage: endurance DEVICE BUNDLE LAUNCHES LOADS");
    const long launches = strtol(words[3], NULL, 10), loads = strtol(words[4], NULL, 10);
    Session session = {0};
    require_ok(tile_device_open(words[1], &session.device));
    require_ok(tile_bundle_open_file(session.device, words[2], &session.bundle));
    require_ok(session_prepare(&session));
    launch(&session, launches / WARMING_SHARE);
    load(session.device, words[2], loads / WARMING_SHARE);

    const Usage before = measure();
    launch(&session, launches);
    load(session.device, words[2], loads);
    const Usage after = measure();
    printf("%ld %ld %ld\n", after.heap_bytes - before.heap_bytes, after.mapped_bytes - before.mapped_bytes,
           after.lowest_free_file - before.lowest_free_file);
    session_release(&session);
    tile_bundle_close(session.bundle);
    tile_device_close(session.device);
    return 0;
}
