/* Each of the process's threads gets a timer event, with a ring that the system writes instruction addresses to, and
 * one event for each counter. No signal is involved. See perf_event_open(2). */
#include "compiler/inspect/events.h"

#include "compiler/files.h"
#include "compiler/scope.h"

#include <dirent.h>
#include <linux/perf_event.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { RING_PAGES = 8, SAMPLE_NANOSECONDS = 200000, MOST_CALLS = 1 << 20 };

static const double sampling_seconds = 0.4; /* of all threads together */

#define LEVEL_1_READS(result) (PERF_COUNT_HW_CACHE_L1D | PERF_COUNT_HW_CACHE_OP_READ << 8 | (result) << 16)

static const struct {
    const char *name;
    uint32_t type;
    uint64_t config;
} counters[] = {
    {"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
    {"branch_misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
    {"level_1_reads", PERF_TYPE_HW_CACHE, LEVEL_1_READS(PERF_COUNT_HW_CACHE_RESULT_ACCESS)},
    {"level_1_read_misses", PERF_TYPE_HW_CACHE, LEVEL_1_READS(PERF_COUNT_HW_CACHE_RESULT_MISS)},
    {"last_level_accesses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES},
    {"last_level_misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
    {"busy_nanoseconds", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
    {"page_faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
};

/* An event that was refused is -1. */
typedef struct {
    int timer, counters[COUNT_OF(counters)];
    struct perf_event_mmap_page *ring; /* or NULL */
} Watch;

/* Where one variant's code has been loaded. */
typedef struct {
    uint64_t address;
    int variant;
    const Code *code;
} Loaded;

typedef VEC(Loaded) LoadedCode;

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static void close_stream(void *stream) {
    (void)fclose(stream);
}

/* The CPU's driver maps each image at the start of a page, in executable memory that belongs to no file. */
static LoadedCode find_code(Context *context, const Compilation *compilation) {
    LoadedCode found = {0};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (maps)
        context_defer(context, close_stream, maps);
    for (char line[512]; maps && fgets(line, sizeof line, maps);) {
        char *rest;
        const uint64_t begin = strtoull(line, &rest, 16), end = strtoull(rest + (*rest == '-'), &rest, 16);
        if (strncmp(rest, " r-xp ", strlen(" r-xp ")) != 0 || strpbrk(rest, "/["))
            continue;
        for (uint64_t page = begin; page < end; page += page_bytes())
            for (int i = 0; i < compilation->variant_count; i++) {
                const Code *code = &compilation->variants[i].kernel->code;
                if (code->lines.count && code->length <= end - page &&
                    !memcmp(host_memory(page), code->bytes, code->length))
                    VEC_PUSH(context, &found, (Loaded){page, i, code});
            }
    }
    return found;
}

Text events_symbol_map(Context *context, const Trial *trial) {
    const LoadedCode all = find_code(context, &trial->compilation);
    Text text = {0};
    for (const Loaded *loaded = all.items; loaded && loaded < all.items + all.count; loaded++)
        for (int i = 0; i < loaded->code->lines.count; i++) {
            const CodeLine *line = &loaded->code->lines.items[i];
            const size_t end = i + 1 < loaded->code->lines.count ? line[1].offset : loaded->code->length;
            const char *file = file_name(line->path);
            if (end > line->offset)
                text_printf(context, &text, "%llx %zx %s %.*s:%u\n", (unsigned long long)loaded->address + line->offset,
                            end - line->offset, trial->compilation.variants[loaded->variant].variant->kernel->name,
                            (int)strcspn(file, "\n"), file, line->line);
        }
    return text;
}

static int open_event(pid_t thread, struct perf_event_attr attributes) {
    attributes.size = sizeof attributes;
    attributes.exclude_kernel = attributes.exclude_hv = 1;
    return (int)syscall(SYS_perf_event_open, &attributes, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

static void close_watch(void *handle) {
    const Watch *watch = handle;
    if (watch->ring)
        munmap(watch->ring, (1 + RING_PAGES) * page_bytes());
    close(watch->timer);
    for (int i = 0; i < COUNT_OF(counters); i++)
        close(watch->counters[i]);
}

static Watch *open_watch(Context *context, pid_t thread) {
    Watch *watch = NEW(context, Watch);
    watch->timer = open_event(thread, (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
                                                               .config = PERF_COUNT_SW_CPU_CLOCK,
                                                               .sample_period = SAMPLE_NANOSECONDS,
                                                               .sample_type = PERF_SAMPLE_IP});
    void *ring = mmap(NULL, (1 + RING_PAGES) * page_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, watch->timer, 0);
    watch->ring = ring == MAP_FAILED ? NULL : ring;
    for (int i = 0; i < COUNT_OF(counters); i++)
        watch->counters[i] =
            open_event(thread, (struct perf_event_attr){.type = counters[i].type,
                                                        .config = counters[i].config,
                                                        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                                       PERF_FORMAT_TOTAL_TIME_RUNNING});
    context_defer(context, close_watch, watch);
    return watch;
}

typedef struct {
    Context *context; /* of the events; the watches have a shorter life */
    const Trial *trial;
    LoadedCode code;
    VEC(Watch *) watches;
    Events events;
} Collector;

static void close_folder(void *folder) {
    closedir(folder);
}

static void watch_threads(Context *context, Collector *collector) {
    DIR *tasks = opendir("/proc/self/task");
    if (tasks)
        context_defer(context, close_folder, tasks);
    for (const struct dirent *task; tasks && (task = readdir(tasks));)
        if (task->d_name[0] != '.')
            VEC_PUSH(context, &collector->watches, open_watch(context, (pid_t)strtol(task->d_name, NULL, 10)));
}

static void add_sample(Collector *collector, uint64_t address, int thread) {
    for (int i = 0; i < collector->code.count; i++) {
        const Loaded *loaded = &collector->code.items[i];
        if (address - loaded->address >= loaded->code->length)
            continue;
        const CodeLine *line = loaded->code->lines.items, *last = line + loaded->code->lines.count - 1;
        while (line < last && line[1].offset <= address - loaded->address)
            line++;
        VEC_PUSH(collector->context, &collector->events.samples, (Sample){line, loaded->variant, thread});
        return;
    }
}

/* Records are whole words of 8 bytes, so no field wraps round the ring's end. */
static void drain(Collector *collector, int thread) {
    volatile struct perf_event_mmap_page *ring = collector->watches.items[thread]->ring;
    if (!ring)
        return;
    const char *records = (const char *)collector->watches.items[thread]->ring + page_bytes();
    const uint64_t head = ring->data_head, size = RING_PAGES * page_bytes();
    atomic_thread_fence(memory_order_acquire);
    struct perf_event_header header;
    for (uint64_t at = ring->data_tail; at < head; at += header.size) {
        memcpy(&header, records + at % size, sizeof header);
        if (header.type == PERF_RECORD_SAMPLE)
            add_sample(collector, scalar_read(ELEMENT_U64, records + (at + sizeof header) % size), thread);
    }
    atomic_thread_fence(memory_order_release);
    ring->data_tail = head;
}

/* Counters that outnumber the hardware's take turns, and are scaled to the whole time. */
static void read_counters(Collector *collector, int calls) {
    for (int i = 0; i < COUNT_OF(counters); i++) {
        double total = 0;
        bool has_run = false;
        for (int thread = 0; thread < collector->watches.count; thread++) {
            struct {
                uint64_t count, enabled, running;
            } reading;
            if (read(collector->watches.items[thread]->counters[i], &reading, sizeof reading) != sizeof reading ||
                !reading.running)
                continue;
            total += (double)reading.count * (double)reading.enabled / (double)reading.running;
            has_run = true;
        }
        if (has_run)
            json_object_set_new(collector->events.counters, counters[i].name, json_real(total / calls));
    }
}

static double processor_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static void collect(Context *context, void *data) {
    Collector *collector = data;
    collector->code = find_code(context, &collector->trial->compilation);
    watch_threads(context, collector);
    const double end = processor_seconds() + sampling_seconds;
    int calls = 0;
    do {
        trial_run(context, collector->trial);
        for (int thread = 0; thread < collector->watches.count; thread++)
            drain(collector, thread);
    } while (++calls < MOST_CALLS && processor_seconds() < end);
    collector->events.thread_count = collector->watches.count;
    read_counters(collector, calls);
}

Events events_collect(Context *context, const Trial *trial) {
    Collector collector = {.context = context, .trial = trial, .events.counters = scope_json(context, json_object())};
    scope_run(context, collect, &collector);
    return collector.events;
}
