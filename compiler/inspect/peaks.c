#include "compiler/inspect/peaks.h"

#include "compiler/scope.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GPU_STREAM_BYTES = 256 << 20,
    CPU_STREAM_BYTES = 32 << 20,
    STREAM_TILE = 4096,
    CHAIN_TILE = 1024,
    CHAIN_FLOPS = 2 * 32 * CHAIN_TILE,
    DOT_SIDE = 128,
    DOT_DEPTH = 64,
    PROGRAMS_OF_A_CORE = 8,
    TIMINGS = 3,
    COLD_TIMINGS = 5,
    MOST_ROUNDS = 1 << 20,
};

static const double long_enough_seconds = 2e-3;

static const char kernels[] =
    "@triton.jit\n"
    "def copy(x, y, rounds):\n"
    "    at = tl.program_id(0).to(tl.int64) * 4096 + tl.arange(0, 4096)\n"
    "    tl.store(y + at, tl.load(x + at))\n"
    "@triton.jit\n"
    "def read(x, y, rounds):\n"
    "    at = tl.program_id(0).to(tl.int64) * 4096 + tl.arange(0, 4096)\n"
    "    tl.store(y + tl.program_id(0), tl.sum(tl.load(x + at)))\n"
    "@triton.jit\n"
    "def nothing(x, y, rounds):\n"
    "    tl.store(y, tl.load(x))\n"
    "@triton.jit\n"
    "def chains(x, y, rounds):\n"
    "    at = tl.arange(0, 1024)\n"
    "    factor = tl.load(x)\n"
    "    total = tl.load(x + at)\n"
    "    for _ in range(rounds):\n"
    "        a, b, c, d = total, factor, -total, -factor\n"
    "        for _ in tl.static_range(7):\n"
    "            a, b = tl.fma(a, factor, total), tl.fma(b, total, factor)\n"
    "            c, d = tl.fma(c, factor, total), tl.fma(d, total, factor)\n"
    "        total = tl.fma(tl.fma(a, b, c), tl.fma(b, c, d), tl.fma(c, d, a))\n"
    "    tl.store(y + tl.program_id(0) * 1024 + at, total)\n"
    "@triton.jit\n"
    "def products(x, y, rounds, precision: tl.constexpr):\n"
    "    side, depth = tl.arange(0, 128), tl.arange(0, 64)\n"
    "    a = tl.load(x + side[:, None] * 64 + depth[None, :])\n"
    "    b = tl.load(x + 8192 + depth[:, None] + side[None, :] * 64)\n"
    "    total = tl.dot(a, b, input_precision=precision)\n"
    "    for _ in range(1, rounds):\n"
    "        total = tl.dot(a, b, total, input_precision=precision, out_dtype=total.dtype)\n"
    "    tl.store(y + tl.program_id(0) * 16384 + side[:, None] * 128 + side[None, :], total)\n";

typedef struct {
    const Device *device;
    const char *path;
    const Op *dot;
    Peaks peaks;
} Bench;

/* One of the kernels, over arrays of zeros. */
typedef struct {
    const char *name;
    int64_t programs, x_count, y_count;
    tile_dtype dtype;      /* of x */
    const char *precision; /* or NULL */
} Run;

enum { ARGUMENT_X, ARGUMENT_Y, ARGUMENT_ROUNDS, ARGUMENT_PRECISION };

static Trial *prepare(Context *context, const Bench *bench, Run run) {
    Arguments *arguments = NEW(context, Arguments);
    *arguments =
        (Arguments){.values = {{TILE_TENSOR, {.tensor = &tensor_create(context, run.dtype, 1, &run.x_count)->view}},
                               {TILE_TENSOR, {.tensor = &tensor_create(context, TILE_FP32, 1, &run.y_count)->view}},
                               {TILE_INT, {.integer = 2}},
                               {TILE_STRING, {.string = run.precision}}},
                    .names = {"x", "y", "rounds", "precision"},
                    .count = run.precision ? ARGUMENT_PRECISION + 1 : ARGUMENT_PRECISION};
    const Subject subject = {
        .options = {.path = bench->path, .passes.level = 3},
        .request = {.name = run.name, .grid = context_format(context, "%lld", (long long)run.programs)},
        .arguments = arguments};
    return trial_prepare(context, &subject, bench->device);
}

/* As the profiled call is timed: with the caches flushed. */
static double time_cold(Context *context, const Bench *bench, Run run) {
    const Trial *trial = prepare(context, bench, run);
    double seconds[COLD_TIMINGS], least = INFINITY;
    call_time_runs(context, &trial->call, seconds, COLD_TIMINGS);
    for (int i = 0; i < COLD_TIMINGS; i++)
        least = MIN(least, seconds[i]);
    return least;
}

static double least_time(Context *context, const Call *call) {
    tile_stream *stream = call->device->stream;
    double marks[TIMINGS + 1], least = INFINITY;
    for (int i = 0; i <= TIMINGS; i++) {
        call_run(context, call);
        scope_check(context, tile_mark(stream));
    }
    scope_check(context, tile_read_marks(stream, marks, TIMINGS + 1));
    for (int i = 0; i < TIMINGS; i++)
        least = MIN(least, marks[i + 1] - marks[i]);
    return least;
}

/* Rounds of one program in a second, with as many in a call as make it long enough to time. */
static double rounds_a_second(Context *context, const Bench *bench, Run run) {
    Call *call = &prepare(context, bench, run)->call;
    tile_value *values = context_copy(context, call->arguments, (size_t)call->entry->parameter_count * sizeof *values);
    call->arguments = values;
    double best = 0;
    for (int64_t *rounds = &values[ARGUMENT_ROUNDS].integer;; *rounds *= 4) {
        const double seconds = least_time(context, call);
        best = MAX(best, (double)(*rounds * run.programs) / seconds);
        if ((seconds >= long_enough_seconds && *rounds > 2) || *rounds >= MOST_ROUNDS)
            return best;
    }
}

static tile_dtype dtype_of(Element element) {
    tile_dtype dtype = 0;
    while (tensor_element(dtype) != element)
        dtype++;
    return dtype;
}

static void measure(Context *context, void *data) {
    Bench *bench = data;
    Peaks *peaks = &bench->peaks;
    const tile_device_info *info = bench->device->info;
    const int64_t bytes = info->is_gpu ? GPU_STREAM_BYTES : CPU_STREAM_BYTES, count = bytes / (int64_t)sizeof(float);
    const int64_t tiles = count / STREAM_TILE, programs = (int64_t)info->cores * PROGRAMS_OF_A_CORE;
    peaks->launch_seconds = time_cold(context, bench, (Run){"nothing", 1, 1, 1, TILE_FP32, NULL});
    peaks->copied_bytes =
        2 * (double)bytes / time_cold(context, bench, (Run){"copy", tiles, count, count, TILE_FP32, NULL});
    peaks->read_bytes = (double)bytes / time_cold(context, bench, (Run){"read", tiles, count, tiles, TILE_FP32, NULL});
    const Run chains = {"chains", programs, CHAIN_TILE, programs * CHAIN_TILE, TILE_FP32, NULL};
    peaks->dot_flops = peaks->flops = CHAIN_FLOPS * rounds_a_second(context, bench, chains);
    if (!bench->dot)
        return;
    const Run products = {"products",
                          programs,
                          (int64_t)2 * DOT_SIDE * DOT_DEPTH,
                          programs * DOT_SIDE * DOT_SIDE,
                          dtype_of(bench->dot->operands[0]->type.element),
                          bench->dot->attributes[DOT_ALLOW_TF32] ? "tf32" : "ieee"};
    peaks->dot_flops = 2.0 * DOT_SIDE * DOT_SIDE * DOT_DEPTH * rounds_a_second(context, bench, products);
}

static void close_file(void *file) {
    close(*(int *)file);
}

Peaks peaks_measure(Context *context, const Device *device, const Op *dot) {
    /* The front end reads files, so the kernels are given one in memory. */
    int *file = NEW(context, int);
    *file = memfd_create("peaks", MFD_CLOEXEC);
    context_defer(context, close_file, file);
    if (write(*file, kernels, sizeof kernels - 1) != (ssize_t)sizeof kernels - 1)
        context_fail(context, NOWHERE, "cannot make a file in memory: %s", strerror(errno));
    Bench bench = {.device = device, .path = context_format(context, "/proc/self/fd/%d", *file), .dot = dot};
    scope_run(context, measure, &bench);
    return bench.peaks;
}
