/* Measures libtile: a launch's host time, and on a CUDA device what each of the driver's options does. It takes the
 * device's name and the bundle of copies.tile, and prints a name and a time in seconds on each line. */
#include <tile/cuda.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MIB = 1 << 20, RUNS = 51, WARM_RUNS = 4, LAUNCHES = 200 };

typedef struct {
    tile_device *device;
    tile_stream *stream;
    tile_bundle *bundle;
} Rig;

typedef struct {
    const char *name;
    void *from, *to;
    size_t bytes;
} Copy;

static void check(tile_status status) {
    if (status != TILE_OK) {
        fprintf(stderr, "%s\n", tile_error());
        exit(1);
    }
}

static Rig open_rig(char **words) {
    Rig rig;
    check(tile_device_open(words[1], &rig.device));
    check(tile_stream_open(rig.device, &rig.stream));
    check(tile_bundle_open_file(rig.device, words[2], &rig.bundle));
    return rig;
}

static void close_rig(Rig rig) {
    tile_bundle_close(rig.bundle);
    tile_stream_close(rig.stream);
    tile_device_close(rig.device);
}

static Copy make_copy(Rig rig, const char *name, size_t bytes,
                      tile_status (*allocate)(tile_device *, size_t, void **)) {
    Copy copy = {.name = name, .bytes = bytes};
    check(allocate(rig.device, bytes, &copy.from));
    check(allocate(rig.device, bytes, &copy.to));
    check(tile_fill(rig.stream, copy.from, 0, bytes));
    return copy;
}

static void free_copy(Rig rig, Copy copy) {
    tile_free(rig.device, copy.from);
    tile_free(rig.device, copy.to);
}

static void call(Rig rig, Copy copy, int count) {
    const tile_entry *entry;
    check(tile_bundle_find(rig.bundle, copy.name, &entry));
    int64_t length = (int64_t)(copy.bytes / sizeof(float));
    DLTensor from = {
        copy.from, tile_device_get_info(rig.device)->dlpack, 1, tile_dtype_to_dlpack(TILE_FP32), &length, NULL, 0};
    DLTensor to = from;
    to.data = copy.to;
    const tile_value arguments[] = {{TILE_TENSOR, {.tensor = &from}}, {TILE_TENSOR, {.tensor = &to}}};
    for (int i = 0; i < count; i++)
        check(tile_call(rig.stream, entry, arguments, 2, NULL, NULL));
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *name, double *seconds) {
    qsort(seconds, RUNS, sizeof *seconds, compare);
    printf("%s %.9f\n", name, seconds[RUNS / 2]);
}

/* The launches are too few to fill the driver's queue. */
static void time_host(Rig rig) {
    const Copy copy = make_copy(rig, "copy_into", 64, tile_allocate);
    double seconds[RUNS];
    for (int i = 0; i < RUNS; i++) {
        struct timespec start, end;
        check(tile_synchronize(rig.stream));
        clock_gettime(CLOCK_MONOTONIC, &start);
        call(rig, copy, LAUNCHES);
        clock_gettime(CLOCK_MONOTONIC, &end);
        seconds[i] = ((double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) * 1e-9) / LAUNCHES;
    }
    report("launch/c", seconds);
    free_copy(rig, copy);
}

/* Flushing the cache before each run also lets the host get ahead of the device. */
static void time_device(Rig rig, const char *name, Copy copy) {
    double marks[2 * RUNS], seconds[RUNS];
    for (int round = 0; round < WARM_RUNS; round++) {
        for (int i = 0; i < RUNS; i++) {
            check(tile_flush_cache(rig.stream));
            check(tile_mark(rig.stream));
            call(rig, copy, 1);
            check(tile_mark(rig.stream));
        }
        check(tile_read_marks(rig.stream, marks, 2 * RUNS));
    }
    for (int i = 0; i < RUNS; i++)
        seconds[i] = marks[2 * i + 1] - marks[2 * i];
    report(name, seconds);
}

static void time_chain(char **words, const char *name, const char *overlap) {
    setenv("TILE_CUDA_OVERLAP", overlap, true);
    const Rig rig = open_rig(words);
    const Copy chain = make_copy(rig, "chain", MIB, tile_allocate);
    time_device(rig, name, chain);
    free_copy(rig, chain);
    close_rig(rig);
}

static void time_cache(Rig rig) {
    const Copy copy = make_copy(rig, "copy_into", 16 * MIB, tile_allocate);
    time_device(rig, "cache/plain", copy);
    check(tile_cuda_keep_in_cache(rig.stream, copy.from, copy.bytes));
    time_device(rig, "cache/kept", copy);
    check(tile_cuda_keep_in_cache(rig.stream, NULL, 0));
    free_copy(rig, copy);
}

static void time_memory(Rig rig, const char *zeros, const char *noise,
                        tile_status (*allocate)(tile_device *, size_t, void **)) {
    const Copy copy = make_copy(rig, "copy_into", 256 * MIB, allocate);
    time_device(rig, zeros, copy);
    static unsigned char random_bytes[MIB];
    for (int i = 0; i < MIB; i++)
        random_bytes[i] = (unsigned char)rand();
    check(tile_upload(rig.stream, copy.from, random_bytes, MIB));
    for (size_t filled = MIB; filled < copy.bytes; filled *= 2)
        check(tile_copy(rig.stream, (char *)copy.from + filled, copy.from, filled));
    time_device(rig, noise, copy);
    free_copy(rig, copy);
}

static void time_options(Rig rig, char **words) {
    time_memory(rig, "memory/plain-zeros", "memory/plain-noise", tile_allocate);
    time_memory(rig, "memory/compressible-zeros", "memory/compressible-noise", tile_cuda_allocate_compressible);
    time_cache(rig);
    time_chain(words, "chain/in-turn", "0");
    time_chain(words, "chain/overlapped", "1");
}

int main(int count, char **words) {
    if (count != 3)
        return 2;
    const Rig rig = open_rig(words);
    if (tile_device_get_info(rig.device)->dlpack.device_type == kDLCUDA)
        time_options(rig, words);
    time_host(rig);
    close_rig(rig);
    return 0;
}
