/* The CPU's threads: when they start, how they share work, and that they sleep and survive a fork. */
#include "runtime/cpu_quota.h"
#include "runtime/device.h"
#include "runtime/kernel_abi.h"
#include "runtime/thread_pool.h"

#include <setjmp.h>

#include <cmocka.h>
#include <glob.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Only a broken pool makes a test wait this long. */
enum { PATIENCE_SECONDS = 60, THREADS = 4, LARGE_FILL_BYTES = 4 << 20 };

/* This process's threads that are in one of these states of proc_pid_stat(5). */
static int count_threads(const char *states) {
    glob_t paths;
    assert_int_equal(glob("/proc/self/task/*/stat", 0, NULL, &paths), 0);
    int count = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        char line[128];
        FILE *file = fopen(paths.gl_pathv[i], "r");
        if (!file)
            continue;
        const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
        count += name_end && strchr(states, name_end[2]);
        fclose(file);
    }
    globfree(&paths);
    return count;
}

static void await_threads(const char *states, int count) {
    for (double start = tile_host_seconds(); count_threads(states) != count; usleep(1000))
        assert_true(tile_host_seconds() - start < PATIENCE_SECONDS);
}

enum { MOST = 300 };

/* The count after the last names the job. */
static void count_items(const void *data, void *local, uint64_t first, uint64_t end, bool follows) {
    atomic_int *counts = (atomic_int *)data;
    const bool is_mine = !follows || *(const int *)local == counts[MOST];
    memset(local, 0, 100);
    *(int *)local = counts[MOST];
    for (uint64_t i = first; i < end; i++)
        counts[i] += is_mine && (uintptr_t)local % 64 == 0;
}

static void every_item_runs_once(void **state) {
    (void)state;
    ThreadPool *pool;
    LocalMemory local = {0};
    assert_int_equal(tile_pool_create((tile_threads){.count = THREADS}, &pool), TILE_OK);
    assert_int_equal(tile_local_reserve(&local, 100), TILE_OK);
    for (uint64_t end = 3; end < MOST; end++) {
        atomic_int counts[MOST + 1] = {[MOST] = (int)end};
        count_items(counts, local.bytes, 0, end % 3, false);
        PoolJob job = {count_items, counts, end % 3, end, 100};
        assert_int_equal(tile_pool_run(pool, &job, local.bytes, &(double){0}), TILE_OK);
        for (uint64_t i = 0; i < MOST; i++)
            assert_int_equal(counts[i], i < end);
    }
    tile_pool_destroy(pool);
    free(local.bytes);
}

/* Item 0 lasts until far more than the other threads' even share is done. */
static void stall_first_item(const void *data, void *local, uint64_t first, uint64_t end, bool follows) {
    (void)follows;
    (void)local;
    atomic_int *done = (atomic_int *)data;
    for (double start = tile_host_seconds(); first == 0 && *done < 900; sched_yield())
        if (tile_host_seconds() - start > PATIENCE_SECONDS)
            return;
    *done += (int)(end - first);
}

static void idle_threads_take_over_and_then_sleep(void **state) {
    (void)state;
    ThreadPool *pool;
    assert_int_equal(tile_pool_create((tile_threads){.count = THREADS}, &pool), TILE_OK);
    for (int round = 0; round < 3; round++) {
        atomic_int done = 0;
        assert_int_equal(tile_pool_run(pool, &(PoolJob){stall_first_item, &done, 0, 1000, 0}, NULL, &(double){0}),
                         TILE_OK);
        assert_int_equal(done, 1000);
        await_threads("S", THREADS - 1);
    }
    tile_pool_destroy(pool);
    await_threads("RS", 1);
}

static bool fills(tile_stream *stream, uint8_t byte, size_t bytes) {
    uint8_t *memory = calloc(bytes, 1);
    bool is_right = memory && tile_fill(stream, memory, byte, bytes) == TILE_OK && memory[0] == byte &&
                    !memcmp(memory, memory + 1, bytes - 1);
    free(memory);
    return is_right;
}

static void threads_start_for_large_work_and_again_after_a_fork(void **state) {
    (void)state;
    tile_device *device;
    tile_stream *stream;
    setenv("TILE_THREADS", "3", 1);
    assert_int_equal(tile_device_open("cpu", &device), TILE_OK);
    assert_int_equal(tile_stream_open(device, &stream), TILE_OK);
    assert_true(fills(stream, 1, 1000));
    await_threads("RS", 1);
    assert_true(fills(stream, 2, LARGE_FILL_BYTES));
    await_threads("S", 2);
    pid_t child = fork();
    if (child == 0)
        alarm(PATIENCE_SECONDS);
    bool is_right = fills(stream, 3, LARGE_FILL_BYTES) && count_threads("RSD") == 3;
    tile_stream_close(stream);
    tile_device_close(device);
    if (child == 0)
        _exit(!is_right);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(is_right && status == 0);
}

static void a_small_launch_stays_on_the_calling_thread(void **state) {
    (void)state;
    static const uint8_t x86_return[] = {0xc3};
    tile_device *device;
    tile_stream *stream;
    setenv("TILE_THREADS", "2", 1);
    assert_int_equal(tile_device_open("cpu", &device), TILE_OK);
    assert_int_equal(tile_stream_open(device, &stream), TILE_OK);
    tile_launch launch = {
        .kernel = &(tile_kernel){.name = "k"}, .block = &(KernelHeader){.scratch = 0}, .count = {2, 1, 1}};
    assert_int_equal(tile_cpu_driver.load(device->state, launch.kernel, x86_return, 1, &launch.loaded), TILE_OK);
    assert_int_equal(tile_cpu_driver.launch(stream->state, &launch), TILE_OK);
    await_threads("RS", 1);
    launch.count[1] = launch.count[2] = 1000;
    assert_int_equal(tile_cpu_driver.launch(stream->state, &launch), TILE_OK);
    await_threads("RS", 2);
    tile_cpu_driver.unload(device->state, launch.loaded);
    tile_stream_close(stream);
    tile_device_close(device);
}

static void the_thread_count_follows_affinity(void **state) {
    (void)state;
    tile_device *device;
    setenv("TILE_THREADS", "0", 1);
    assert_int_equal(tile_device_open("cpu", &device), TILE_INVALID);
    assert_string_equal(tile_error(), "cannot open device cpu:0: TILE_THREADS is '0'; it must be from 1 to 1024");
    unsetenv("TILE_THREADS");

    cpu_set_t all, one;
    tile_device_info before, after;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    tile_device_list(&before, 1);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    tile_device_list(&after, 1);
    sched_setaffinity(0, sizeof all, &all);
    assert_int_equal(before.cores, tile_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup", CPU_COUNT(&all)));
    assert_int_equal(after.cores, 1);
}

static void run_backward(void *data, int count, void (*task)(void *argument, int index), void *argument) {
    *(int *)data += count;
    while (count-- > 0)
        task(argument, count);
}

static void the_callers_threads_replace_the_pool(void **state) {
    (void)state;
    tile_device *device;
    tile_stream *stream;
    int tasks = 0;
    assert_int_equal(tile_device_open("cpu", &device), TILE_OK);
    assert_int_equal(tile_stream_open(device, &stream), TILE_OK);
    assert_int_equal(tile_device_use_threads(device, (tile_threads){.count = 0}), TILE_INVALID);
    assert_string_equal(tile_error(), "0 threads were asked for; it must be from 1 to 1024");
    assert_int_equal(tile_device_use_threads(NULL, (tile_threads){.count = 1}), TILE_INVALID);
    assert_string_equal(tile_error(), "only a CPU device has threads");
    assert_int_equal(tile_device_use_threads(device, (tile_threads){.count = 3}), TILE_OK);
    assert_true(fills(stream, 1, LARGE_FILL_BYTES));
    await_threads("S", 2);
    assert_int_equal(tile_device_use_threads(device, (tile_threads){5, run_backward, &tasks}), TILE_OK);
    assert_true(fills(stream, 2, LARGE_FILL_BYTES));
    assert_int_equal(tasks, 5);
    await_threads("RS", 1);
    tile_stream_close(stream);
    tile_device_close(device);
}

static void the_tightest_quota_counts(void **state) {
    (void)state;
    /* Each entry is a folder, or a file and what the quota then is. */
    static const struct {
        const char *name, *text;
        int quota;
    } entries[] = {{"groups", "3:memory:/\n2:cpu,cpuacct:/elsewhere\n0::/outer/inner\n", 16},
                   {.name = "outer"},
                   {.name = "outer/inner"},
                   {"outer/inner/cpu.max", "max 100000\n", 16},
                   {"cpu.max", "800000 100000\n", 8},
                   {"outer/cpu.max", "450000 100000\n", 5},
                   {.name = "cpu,cpuacct"},
                   {"cpu,cpuacct/cpu.cfs_quota_us", "1000\n", 5},
                   {"cpu,cpuacct/cpu.cfs_period_us", "100000\n", 1}};
    enum { COUNT = sizeof entries / sizeof *entries };
    char folder[] = "/tmp/quota-XXXXXX", paths[COUNT][64];
    assert_non_null(mkdtemp(folder));
    for (int i = 0; i < COUNT; i++) {
        snprintf(paths[i], sizeof paths[i], "%s/%s", folder, entries[i].name);
        if (!entries[i].text) {
            assert_int_equal(mkdir(paths[i], S_IRWXU), 0);
            continue;
        }
        FILE *file = fopen(paths[i], "w");
        assert_true(file && fputs(entries[i].text, file) >= 0 && fclose(file) == 0);
        assert_int_equal(tile_cpu_quota(paths[0], folder, 16), entries[i].quota);
    }
    for (int i = COUNT - 1; i >= 0; i--)
        assert_int_equal(remove(paths[i]), 0);
    assert_int_equal(remove(folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_runs_once),
        cmocka_unit_test(idle_threads_take_over_and_then_sleep),
        cmocka_unit_test(threads_start_for_large_work_and_again_after_a_fork),
        cmocka_unit_test(a_small_launch_stays_on_the_calling_thread),
        cmocka_unit_test(the_thread_count_follows_affinity),
        cmocka_unit_test(the_callers_threads_replace_the_pool),
        cmocka_unit_test(the_tightest_quota_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
