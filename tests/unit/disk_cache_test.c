/* The folder of compiled code that the compiler and the drivers use. */
#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { SMALL = 100, LARGE = CACHE_SHELF_BYTES / 4 - 1000 };

typedef struct {
    char root[PATH_MAX / 2], folder[PATH_MAX];
    glob_t files;
} Cache;

static const uint8_t maker[CACHE_MAKER_BYTES] = {1};

/* What matches the pattern in the cache's folder. It is valid until the next call. */
static const glob_t *list(Cache *cache, const char *pattern) {
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", cache->folder, pattern);
    globfree(&cache->files);
    (void)glob(path, 0, NULL, &cache->files);
    return &cache->files;
}

static void remove_all(Cache *cache, const char *pattern) {
    const glob_t *files = list(cache, pattern);
    for (size_t i = 0; i < files->gl_pathc; i++)
        assert_int_equal(remove(files->gl_pathv[i]), 0);
}

static int open_cache(void **state) {
    Cache *cache = *state = calloc(1, sizeof *cache);
    (void)snprintf(cache->root, sizeof cache->root, "%s/disk-cache-XXXXXX", P_tmpdir);
    assert_non_null(mkdtemp(cache->root));
    (void)snprintf(cache->folder, sizeof cache->folder, "%s/cache", cache->root);
    return 0;
}

static int close_cache(void **state) {
    Cache *cache = *state;
    remove_all(cache, "*/*");
    remove_all(cache, "*");
    const int status = rmdir(cache->folder) | rmdir(cache->root);
    globfree(&cache->files);
    free(cache);
    return status;
}

/* The code for a number is its low byte, repeated. */
static void store(const Cache *cache, int number, size_t bytes) {
    void *code = memset(malloc(bytes), number, bytes);
    tile_disk_cache_store(cache->folder, (CacheKey){maker, &number, sizeof number}, code, bytes);
    free(code);
}

static bool has(const Cache *cache, int number, size_t bytes) {
    size_t found_bytes;
    uint8_t *code = tile_disk_cache_find(cache->folder, (CacheKey){maker, &number, sizeof number}, &found_bytes);
    assert_int_equal(found_bytes, code ? bytes : 0);
    assert_true(!code || (code[0] == (uint8_t)number && !memcmp(code, code + 1, bytes - 1)));
    free(code);
    return found_bytes > 0;
}

/* Finds numbers that share a shelf, and leaves the cache with that shelf alone, empty. */
static void find_neighbours(Cache *cache, int *numbers, int count) {
    char pattern[8] = "*/*";
    for (int number = 0, found = 0; found < count; number++) {
        store(cache, number, 1);
        if (number == 0)
            (void)snprintf(pattern, sizeof pattern, "%s/*", strrchr(list(cache, "*")->gl_pathv[0], '/') + 1);
        if (list(cache, pattern)->gl_pathc > (size_t)found)
            numbers[found++] = number;
    }
    remove_all(cache, "*/*");
    remove_all(cache, "*");
    store(cache, numbers[0], 1);
    remove_all(cache, "*/*");
}

static void plant(Cache *cache, const char *name, size_t bytes) {
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", list(cache, "*")->gl_pathv[0], name);
    const int file = creat(path, S_IRWXU);
    assert_int_equal(ftruncate(file, (off_t)bytes), 0);
    close(file);
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[2]){{1, 0}, {1, 0}}, 0), 0);
}

static void flip_bit(const char *path, off_t at) {
    const int file = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte = 0;
    assert_int_equal(pread(file, &byte, 1, at), 1);
    assert_int_equal(pwrite(file, &(uint8_t){byte ^ 0x40}, 1, at), 1);
    close(file);
}

static void only_the_same_key_finds_the_code(void **state) {
    const Cache *cache = *state;
    assert_false(has(cache, 1, SMALL));
    store(cache, 1, SMALL);
    assert_true(has(cache, 1, SMALL));
    assert_false(has(cache, 2, SMALL));
    const uint8_t other[CACHE_MAKER_BYTES] = {2};
    assert_null(tile_disk_cache_find(cache->folder, (CacheKey){other, &(int){1}, sizeof(int)}, &(size_t){0}));
    assert_null(tile_disk_cache_find(NULL, (CacheKey){maker, &(int){1}, sizeof(int)}, &(size_t){0}));
}

static void any_damage_is_a_miss_and_is_repaired(void **state) {
    Cache *cache = *state;
    store(cache, 1, SMALL);
    const char *path = list(cache, "*/*")->gl_pathv[0];
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    for (off_t at = 0; at < status.st_size; at++) {
        flip_bit(path, at);
        assert_false(has(cache, 1, SMALL));
        store(cache, 1, SMALL);
        assert_int_equal(truncate(path, at), 0);
        assert_false(has(cache, 1, SMALL));
        store(cache, 1, SMALL);
        assert_true(has(cache, 1, SMALL));
    }
    assert_int_equal(unlink(path) | mkfifo(path, S_IRWXU), 0);
    assert_false(has(cache, 1, SMALL));
    store(cache, 1, SMALL);
    assert_true(has(cache, 1, SMALL));
}

static void what_others_can_write_is_not_taken(void **state) {
    Cache *cache = *state;
    const mode_t mask = umask(0);
    store(cache, 1, SMALL);
    umask(mask);
    const char *const patterns[] = {".", "*", "*/*"};
    for (size_t i = 0; i < LENGTH_OF(patterns); i++) {
        const char *path = list(cache, patterns[i])->gl_pathv[0];
        struct stat status;
        assert_true(stat(path, &status) == 0 && !(status.st_mode & (S_IRWXG | S_IRWXO)));
        assert_int_equal(chmod(path, status.st_mode | S_IWGRP), 0);
        assert_int_equal(has(cache, 1, SMALL), i == 0);
        assert_int_equal(chmod(path, status.st_mode), 0);
    }
    assert_true(has(cache, 1, SMALL));
}

static void a_full_shelf_drops_what_was_used_least_recently(void **state) {
    Cache *cache = *state;
    int numbers[5];
    find_neighbours(cache, numbers, LENGTH_OF(numbers));
    plant(cache, "notes.txt", CACHE_SHELF_BYTES);
    plant(cache, "draft-of-a-killed-writer.tilecode", SMALL);
    for (int i = 0; i < 4; i++) {
        store(cache, numbers[i], LARGE);
        usleep(12000); /* a tick of the file system's clock */
    }
    assert_true(has(cache, numbers[0], LARGE));
    store(cache, numbers[4], LARGE);
    for (int i = 0; i < 5; i++)
        assert_int_equal(has(cache, numbers[i], LARGE), i != 1);
    assert_int_equal(list(cache, "*/*.tilecode")->gl_pathc, 4);
    assert_int_equal(list(cache, "*/notes.txt")->gl_pathc, 1);
    store(cache, numbers[1], CACHE_SHELF_BYTES);
    assert_false(has(cache, numbers[1], CACHE_SHELF_BYTES));
}

static void writers_may_race_and_be_killed(void **state) {
    enum { ROUNDS = 10, WRITERS = 3, KEYS = 6 };
    Cache *cache = *state;
    int numbers[KEYS];
    find_neighbours(cache, numbers, KEYS);
    for (int round = 0; round < ROUNDS; round++) {
        pid_t writers[WRITERS];
        for (int i = 0; i < WRITERS; i++) {
            writers[i] = fork();
            assert_true(writers[i] >= 0);
            if (writers[i] == 0)
                for (int turn = (int)alarm(10) + i;; turn++)
                    store(cache, numbers[turn % KEYS], LARGE);
        }
        for (int i = 0; i < 20; i++, usleep(500))
            (void)has(cache, numbers[i % KEYS], LARGE); /* which checks whatever it finds */
        for (int i = 0; i < WRITERS; i++)
            assert_true(kill(writers[i], SIGKILL) == 0 && waitpid(writers[i], NULL, 0) == writers[i]);
    }
    store(cache, numbers[0], LARGE);
    assert_true(has(cache, numbers[0], LARGE));
    const glob_t *files = list(cache, "*/*");
    off_t bytes = 0;
    for (size_t i = 0; i < files->gl_pathc; i++) {
        struct stat status;
        assert_int_equal(stat(files->gl_pathv[i], &status), 0);
        bytes += status.st_size;
    }
    assert_int_in_range(bytes, LARGE, CACHE_SHELF_BYTES);
}

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, open_cache, close_cache)

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(only_the_same_key_finds_the_code),   CACHE_TEST(any_damage_is_a_miss_and_is_repaired),
        CACHE_TEST(what_others_can_write_is_not_taken), CACHE_TEST(a_full_shelf_drops_what_was_used_least_recently),
        CACHE_TEST(writers_may_race_and_be_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
