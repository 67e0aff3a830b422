/* For tests of legalisation and the emitters: takes a lane-level kernel to each target that has an emitter, and runs
 * the code on that target's driver. */
#ifndef TILEC_TESTS_UNIT_EMIT_HARNESS_H
#define TILEC_TESTS_UNIT_EMIT_HARNESS_H

#include "codegen/emit.h"
#include "passes/legalise/legalise.h"

#include <setjmp.h>
#include <tile/tile.h>

#include <cmocka.h>

typedef struct {
    const Target *target;
    tile_stream *stream; /* NULL if no device here runs this chip's code: the interpreter then runs the legal IR */
} Platform;

typedef struct {
    Context *context; /* a fresh one for each test */
    Platform platforms[32];
    int platform_count;
} Bench;

/* A group's setup and teardown, which make *state a Bench. Setup fails if a driver has no device. On a machine that
 * lacks one, TILEC_TEST_DEVICES lists the drivers to test, as in "cpu,vulkan". A sample of their
 * chips is tested, or all if TILEC_TEST_ALL_CHIPS is set. */
int bench_open(void **state);
int bench_close(void **state);

#define BENCH_TEST(name) cmocka_unit_test_teardown(name, bench_renew)
int bench_renew(void **state);

#define EACH_PLATFORM(platform, bench)                                                                                 \
    for (const Platform *platform = (bench)->platforms; platform < (bench)->platforms + (bench)->platform_count;       \
         platform++)

typedef struct {
    void *data;
    size_t bytes;
} Memory;

/* The kernel's first two parameters point to the memory, and the rest take the scalars. */
typedef struct {
    Memory in, out;
    const Scalar *scalars;
    uint32_t grid[GRID_AXES]; /* zero means one */
    int level;                /* for emit_cpu */
} Run;

/* These fail the test on an error. */
Function *bench_legalise(Context *context, Function *kernel, const Target *target);
void bench_interpret(Context *context, Function *kernel, Run run);
/* The kernel is not legal yet. */
void bench_run(Context *context, const Platform *platform, Function *kernel, Run run);

/* Legal IR to the target's code. Fails the context on an error. */
Code bench_emit(Context *context, Function *legal, const Target *target, int level);

/* The same numbers on every run. */
uint64_t bench_random(uint64_t *state);

#endif
