/* The CPU's driver: maps a kernel's image, and runs its programs on the calling thread or on a pool.
 *
 * Waking threads costs more than a small launch does, and only running a kernel shows how small it is. So each kernel
 * remembers its time for one program. A launch that looks small starts alone, and calls for help if its first programs
 * say otherwise. */
#include "runtime/cpu_quota.h"
#include "runtime/device.h"
#include "runtime/kernel_abi.h"
#include "runtime/thread_pool.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#define SMALL_LAUNCH_SECONDS 25e-6

enum {
    MAX_THREADS = 1024,
    TRIAL_FRACTION = 32,
    /* Small enough that memset writes through the caches, which is what flushes them. */
    FILL_PIECE_BYTES = 256 << 10,
    MAX_FLUSH_BYTES = 256 << 20,
};

typedef struct {
    tile_threads threads;
    _Atomic(ThreadPool *) pool; /* made at the first large launch */
    ThreadPool *inherited_pool; /* the parent process's, which another thread may still be looking at */
} Cpu;

typedef struct {
    Cpu *cpu;
    LocalMemory local;
} CpuStream;

typedef struct {
    void *mapping;
    size_t mapped_bytes;
    CpuKernel entry;
    _Atomic double program_seconds; /* zero until it has been timed */
} LoadedKernel;

#if defined(__x86_64__)
/* Intel's Software Developer's Manual, volume 1, "Programming with Intel AMX"; and Linux's "Using XSTATE features in
 * user space applications", by which a process must ask for the registers. */
static void list_wide_chips(tile_device_info *info, unsigned state) {
    enum { VNNI = 1 << 11, BF16 = 1 << 5, AMX = 1 << 22 | 1 << 24 | 1 << 25, TILE_STATE = 3 << 17 };
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a = 0, vendor = 0, c = 0, d = 0, unused;
    __get_cpuid_count(7, 0, &unused, &unused, &c, &d);
    __get_cpuid_count(7, 1, &a, &unused, &unused, &unused);
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    const bool has_pairs = c & VNNI && a & BF16;
    if (has_pairs && !(AMX & ~d) && !(TILE_STATE & ~state) &&
        syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0)
        info->chips[info->chip_count++] = "x86-64-v4-amx";
    /* Intel's cores multiply pairs of bf16 more slowly than they do the same work in fp32. */
    if (has_pairs && vendor != signature_INTEL_ebx)
        info->chips[info->chip_count++] = "x86-64-v4-bf16";
    info->chips[info->chip_count++] = "x86-64-v4";
    if (has_pairs && vendor == signature_INTEL_ebx)
        info->chips[info->chip_count++] = "x86-64-v4-bf16";
}

/* The levels are those of the x86-64 psABI, section 3.1.1. */
static void identify(tile_device_info *info) {
    unsigned a, b, c, d, basic = 0, structured = 0, extended = 0, state = 0, name[12] = {0};
    __get_cpuid(1, &a, &b, &basic, &d);
    __get_cpuid_count(7, 0, &a, &structured, &c, &d);
    __get_cpuid(0x80000001, &a, &b, &extended, &d);
    if (basic & bit_OSXSAVE)
        __asm__("xgetbv" : "=a"(state), "=d"(d) : "c"(0));
    const unsigned v2_basic = bit_SSE3 | bit_SSSE3 | bit_CMPXCHG16B | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT;
    const unsigned v3_basic = bit_AVX | bit_FMA | bit_F16C | bit_MOVBE, v3_structured = bit_AVX2 | bit_BMI | bit_BMI2;
    const unsigned v4_structured = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    const unsigned ymm_state = 0x06, zmm_state = 0xe6; /* that the system saves, in XCR0 */
    bool v2 = !(v2_basic & ~basic) && extended & bit_LAHF_LM;
    bool v3 =
        v2 && !(v3_basic & ~basic) && !(v3_structured & ~structured) && extended & bit_LZCNT && !(ymm_state & ~state);
    if (v3 && !(v4_structured & ~structured) && !(zmm_state & ~state))
        list_wide_chips(info, state);
    if (v3)
        info->chips[info->chip_count++] = "x86-64-v3";
    if (v2)
        info->chips[info->chip_count++] = "x86-64-v2";

    for (size_t i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + (unsigned)i, &name[4 * i], &name[(4 * i) + 1], &name[(4 * i) + 2], &name[(4 * i) + 3]);
    memcpy(info->name, name, sizeof name);
    for (size_t length = strlen(info->name); length > 0 && info->name[length - 1] == ' '; length--)
        info->name[length - 1] = '\0';
}
#else
static void identify(tile_device_info *info) {
    snprintf(info->name, sizeof info->name, "CPU");
#if defined(__aarch64__)
    info->chips[info->chip_count++] = "aarch64";
#endif
}
#endif

static tile_status count_threads(int *threads) {
    const char *setting = getenv("TILE_THREADS");
    if (setting && *setting) {
        char *end;
        long count = strtol(setting, &end, 10);
        if (*end || count < 1 || count > MAX_THREADS)
            return FAIL(TILE_INVALID, "TILE_THREADS is '%s'; it must be from 1 to %d", setting, MAX_THREADS);
        *threads = (int)count;
        return TILE_OK;
    }
    cpu_set_t allowed;
    *threads = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : MAX_THREADS;
    *threads = tile_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup", *threads);
    return TILE_OK;
}

static tile_status cpu_open(const void *options, int index, tile_device_info *info, void **device) {
    (void)options;
    if (index != 0)
        return FAIL(TILE_NO_DEVICE, "there is only one CPU");
    identify(info);
    TRY(count_threads(&info->cores));
    info->memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    info->max_grid[1] = info->max_grid[2] = UINT16_MAX; /* so that a dispatch's programs can be counted */
    long cache_bytes = sysconf(_SC_LEVEL3_CACHE_SIZE);
    if (cache_bytes > 0)
        info->flush_bytes = smaller(larger(info->flush_bytes, 2 * (uint64_t)cache_bytes), MAX_FLUSH_BYTES);
    if (!device)
        return TILE_OK;
    Cpu *cpu = *device = calloc(1, sizeof *cpu);
    if (!cpu)
        return OUT_OF_MEMORY();
    cpu->threads.count = info->cores;
    return TILE_OK;
}

static void cpu_close(void *device) {
    Cpu *cpu = device;
    tile_pool_destroy(cpu->pool);
    tile_pool_destroy(cpu->inherited_pool);
    free(cpu);
}

tile_status tile_device_use_threads(tile_device *device, tile_threads threads) {
    if (!device || device->driver != &tile_cpu_driver)
        return FAIL(TILE_INVALID, "only a CPU device has threads");
    if (threads.count < 1 || threads.count > MAX_THREADS)
        return FAIL(TILE_INVALID, "%d threads were asked for; it must be from 1 to %d", threads.count, MAX_THREADS);
    Cpu *cpu = device->state;
    tile_pool_destroy(atomic_exchange(&cpu->pool, NULL));
    cpu->threads = threads;
    return TILE_OK;
}

static tile_status cpu_open_stream(void *device, void **stream) {
    CpuStream *opened = *stream = calloc(1, sizeof *opened);
    if (!opened)
        return OUT_OF_MEMORY();
    opened->cpu = device;
    return TILE_OK;
}

static void cpu_close_stream(void *stream) {
    free(((CpuStream *)stream)->local.bytes);
    free(stream);
}

static void cpu_unload(void *device, void *loaded) {
    (void)device;
    LoadedKernel *kernel = loaded;
    munmap(kernel->mapping, kernel->mapped_bytes);
    free(kernel);
}

static tile_status cpu_load(void *device, const tile_kernel *kernel, const void *image, size_t bytes, void **loaded) {
    if (kernel->scratch_bytes)
        return FAIL(TILE_UNSUPPORTED, "it needs scratch memory, which a CPU kernel cannot have");
    LoadedKernel *mapped = calloc(1, sizeof *mapped);
    if (!mapped)
        return OUT_OF_MEMORY();
    char *code = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED) {
        free(mapped);
        return OUT_OF_MEMORY();
    }
    mapped->mapping = memcpy(code, image, bytes);
    mapped->mapped_bytes = bytes;
    if (mprotect(code, bytes, PROT_READ | PROT_EXEC) != 0) {
        tile_status status = FAIL(TILE_UNSUPPORTED, "the system refuses executable memory: %s", strerror(errno));
        cpu_unload(device, mapped);
        return status;
    }
    __builtin___clear_cache(code, code + bytes);
    void *entry = code + kernel->entry;
    memcpy((void *)&mapped->entry, (const void *)&entry, sizeof entry);
    *loaded = mapped;
    return TILE_OK;
}

static tile_status run_on_pool(CpuStream *stream, const PoolJob *job, double *item_seconds) {
    Cpu *cpu = stream->cpu;
    ThreadPool *pool = cpu->pool;
    if (!pool || tile_pool_is_inherited(pool)) {
        ThreadPool *made;
        TRY(tile_pool_create(cpu->threads, &made));
        if (atomic_compare_exchange_strong(&cpu->pool, &pool, made)) {
            tile_pool_destroy(cpu->inherited_pool);
            cpu->inherited_pool = pool;
            pool = made;
        } else {
            tile_pool_destroy(made);
        }
    }
    return tile_pool_run(pool, job, stream->local.bytes, item_seconds);
}

/* Programs are numbered with x fastest. */
static void run_programs(const void *data, void *shared, uint64_t first, uint64_t end, bool follows) {
    const tile_launch *launch = data;
    const uint32_t *origin = ((const KernelHeader *)launch->block)->origin, *count = launch->count;
    CpuKernel entry = ((const LoadedKernel *)launch->loaded)->entry;
    uint64_t row = first / count[0];
    uint32_t x = (uint32_t)(first % count[0]), y = (uint32_t)(row % count[1]), z = (uint32_t)(row / count[1]);
    while (first < end) {
        uint32_t length = (uint32_t)smaller(end - first, count[0] - x);
        entry(launch->block, shared, origin[0] + x, origin[0] + x + length, origin[1] + y, origin[2] + z, follows);
        follows = true;
        first += length;
        x = 0;
        if (++y == count[1]) {
            y = 0;
            z++;
        }
    }
}

/* Runs the start of the job, or all of it if it proves small, and returns the time that a program took. */
static double try_alone(PoolJob *job, void *shared, bool was_timed) {
    double start = tile_host_seconds();
    job->first = was_timed ? larger(job->end / TRIAL_FRACTION, 1) : 1;
    job->run(job->data, shared, 0, job->first, false);
    double seconds = (tile_host_seconds() - start) / (double)job->first;
    if (job->end - job->first > 1 && seconds * (double)job->end >= SMALL_LAUNCH_SECONDS)
        return seconds;
    job->run(job->data, shared, job->first, job->end, true);
    job->first = job->end;
    return (tile_host_seconds() - start) / (double)job->end;
}

static tile_status cpu_launch(void *opened, const tile_launch *launch) {
    CpuStream *stream = opened;
    LoadedKernel *kernel = launch->loaded;
    PoolJob job = {run_programs, launch, 0, (uint64_t)launch->count[0] * launch->count[1] * launch->count[2],
                   launch->kernel->shared_bytes};
    TRY(tile_local_reserve(&stream->local, job.local_bytes));
    if (job.end == 1 || stream->cpu->threads.count == 1) {
        run_programs(launch, stream->local.bytes, 0, job.end, false);
        return TILE_OK;
    }
    double seconds = atomic_load_explicit(&kernel->program_seconds, memory_order_relaxed);
    if (seconds * (double)job.end < SMALL_LAUNCH_SECONDS)
        seconds = try_alone(&job, stream->local.bytes, seconds > 0);
    if (job.first < job.end)
        TRY(run_on_pool(stream, &job, &seconds));
    atomic_store_explicit(&kernel->program_seconds, seconds, memory_order_relaxed);
    return TILE_OK;
}

typedef struct {
    char *to;
    size_t bytes;
    uint8_t byte;
} Fill;

static void fill_pieces(const void *data, void *local, uint64_t first, uint64_t end, bool follows) {
    (void)local, (void)follows;
    const Fill *fill = data;
    for (size_t at = first * FILL_PIECE_BYTES; at < end * FILL_PIECE_BYTES; at += FILL_PIECE_BYTES)
        memset(fill->to + at, fill->byte, smaller(FILL_PIECE_BYTES, fill->bytes - at));
}

static tile_status cpu_fill(void *opened, void *to, uint8_t byte, size_t bytes) {
    CpuStream *stream = opened;
    Fill fill = {to, bytes, byte};
    PoolJob job = {fill_pieces, &fill, 0, (bytes + FILL_PIECE_BYTES - 1) / FILL_PIECE_BYTES, 0};
    if (job.end > (uint64_t)stream->cpu->threads.count && stream->cpu->threads.count > 1)
        return run_on_pool(stream, &job, &(double){0});
    fill_pieces(&fill, NULL, 0, job.end, false);
    return TILE_OK;
}

const tile_driver tile_cpu_driver = {
    .name = "cpu",
    .open = cpu_open,
    .close = cpu_close,
    .load = cpu_load,
    .unload = cpu_unload,
    .launch = cpu_launch,
    .open_stream = cpu_open_stream,
    .close_stream = cpu_close_stream,
    .fill = cpu_fill,
};
