/* A line's cost is its share of the samples where there are enough of them, and otherwise of the estimates.
 *
 * An estimate prices bytes and flops at the device's peaks. An operation on fewer elements than a core works on at once
 * is priced as if it had that many, which is what makes scalar loops dear. Index arithmetic is free, since nearly all
 * of it is folded into addresses. */
#include "compiler/inspect/profile_internal.h"

#include "compiler/files.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"

#include <stdlib.h>
#include <string.h>

enum { FEWEST_SAMPLES = 50, WORK_BINS = 64, MOST_CHUNKS = 4096, LISTING_GAP = 8 };

/* In multiply-adds, for each element; and how much faster a cache is than memory. */
enum {
    ACCESS_PRICE = 1,
    STALLED_ACCESS_PRICE = 16,
    ATOMIC_PRICE = 32,
    DIVISION_PRICE = 16,
    SPECIAL_PRICE = 4,
    CACHE_GAIN = 4
};

/* Four subgroups, or two vectors of f32. */
double costs_core_width(const Profile *profile) {
    return profile->target->max_threads > 1 ? 4.0 * profile->target->subgroup_size
                                            : profile->target->vector_bytes / 2.0;
}

static double price_of(const Op *op, Type type) {
    Scalar constant;
    const bool is_float = element_is_float(type.element);
    switch (op->opcode) {
    case OP_LOAD:
    case OP_STORE: return type.rank ? ACCESS_PRICE : STALLED_ACCESS_PRICE;
    case OP_ATOMIC: return ATOMIC_PRICE;
    case OP_DIV:
    case OP_REM: return is_float ? SPECIAL_PRICE : ir_constant_of(op->operands[1], &constant) ? 1 : DIVISION_PRICE;
    case OP_EXP2:
    case OP_SQRT:
    case OP_RSQRT:
    case OP_SCAN: return SPECIAL_PRICE;
    case OP_REDUCE: return 1;
    default: return ir_is_elementwise(op->opcode) && (is_float || !type.rank) ? 1 + (type.element == ELEMENT_F64) : 0;
    }
}

static double estimate(const Profile *profile, const Tally *tally) {
    const Op *op = tally->op;
    const Peaks *peaks = &profile->peaks;
    if (op->opcode == OP_DOT)
        return tally->flops / peaks->dot_flops;
    if (!op->operand_count)
        return 0;
    const Type type =
        is_access(op) ? access_type(op) : (op->region_count || !op->result_count ? op->operands : op->results)[0]->type;
    const double priced = tally->runs * MAX((double)type_count(type), costs_core_width(profile)) * price_of(op, type);
    const double arithmetic = MAX(priced, tally->operations) / (peaks->flops / 2);
    /* All cores wait while the atomics on one address take their turns. */
    const double turns = op->opcode == OP_ATOMIC && tally->array >= 0 ? tally->bytes / tally->distinct_bytes : 0;
    return arithmetic + turns * profile->cores * costs_core_width(profile) / (peaks->flops / 2) + tally->memory_seconds;
}

/* Paths are relative in the IR and absolute in line tables, so a file is known by its name. */
static const char *place_key(Context *context, const char *path, uint32_t line) {
    return context_format(context, "%u %s", line, file_name(path));
}

static LineCost *find_line(const Profile *profile, const char *path, uint32_t line) {
    const char *key = place_key(profile->context, path, line);
    return map_find(&profile->lines_by_place, key, strlen(key));
}

static LineCost *line_at(Profile *profile, Location where) {
    const char *key = place_key(profile->context, where.source->path, where.line);
    void **slot = map_slot(profile->context, &profile->lines_by_place, key, strlen(key));
    if (!*slot) {
        *slot = context_copy(profile->context, &(LineCost){.location = where}, sizeof(LineCost));
        VEC_PUSH(profile->context, &profile->lines, *slot);
    }
    return *slot;
}

/* The whole text, which a kernel in the interpreter does not have. */
static const Source *source_named(const Profile *profile, const char *path) {
    int count;
    const Source *const *sources = frontend_sources(profile->trial->compilation.frontend, &count);
    for (int i = 0; i < count; i++)
        if (!strcmp(sources[i]->path, path) || file_same(sources[i]->path, path))
            return sources[i];
    return NULL;
}

static double add_samples(Profile *profile) {
    double total = 0;
    for (int i = 0; i < profile->events.samples.count; i++) {
        const CodeLine *sampled = profile->events.samples.items[i].line;
        LineCost *line = find_line(profile, sampled->path, sampled->line);
        const Source *source = line ? NULL : source_named(profile, sampled->path);
        line = source ? line_at(profile, (Location){source, sampled->line, 1}) : line;
        if (line) {
            line->samples++;
            total++;
        }
    }
    return total;
}

static int by_share(const void *first, const void *second) {
    const LineCost *a = *(LineCost *const *)first, *b = *(LineCost *const *)second;
    return a->share != b->share ? (a->share < b->share) - (a->share > b->share)
                                : (int)a->location.line - (int)b->location.line;
}

void costs_share_out(Profile *profile) {
    double estimates = 0, shares = 0;
    EACH_KERNEL (kernel, profile)
        EACH_TALLY (tally, kernel) {
            if (!tally->op->location.source)
                continue;
            LineCost *line = line_at(profile, tally->op->location);
            const double cached = MAX(tally->sector_bytes - tally->distinct_bytes, 0) / CACHE_GAIN;
            tally->memory_seconds = (tally->distinct_bytes + cached) / profile->peaks.copied_bytes;
            tally->seconds = estimate(profile, tally);
            line->estimate += tally->seconds;
            line->flops += tally->flops;
            line->bytes += tally->bytes;
            estimates += tally->seconds;
        }
    const double samples = add_samples(profile);
    profile->lines_are_measured = samples >= FEWEST_SAMPLES;
    for (int i = 0; i < profile->lines.count; i++) {
        LineCost *line = profile->lines.items[i];
        line->share = profile->lines_are_measured ? line->samples / samples
                      : estimates > 0             ? line->estimate / estimates
                                                  : 0;
    }
    if (profile->lines.count)
        qsort((void *)profile->lines.items, (size_t)profile->lines.count, sizeof(LineCost *), by_share);
    EACH_KERNEL (kernel, profile) {
        EACH_TALLY (tally, kernel)
            kernel->share += costs_share_of(profile, tally);
        shares += kernel->share;
    }
    EACH_KERNEL (kernel, profile)
        kernel->share = shares > 0 ? kernel->share / shares : 1.0 / profile->kernel_count;
}

double costs_share_of(const Profile *profile, const Tally *tally) {
    if (!(tally->seconds > 0))
        return 0;
    const LineCost *line = find_line(profile, tally->op->location.source->path, tally->op->location.line);
    return line->share * tally->seconds / line->estimate;
}

double costs_share_unclaimed(const Profile *profile, Location where) {
    const LineCost *line = where.source ? find_line(profile, where.source->path, where.line) : NULL;
    return line && !(line->estimate > 0) ? line->share : 0;
}

json_t *costs_lines_json(const Profile *profile) {
    Context *context = profile->context;
    json_t *lines = json_array();
    for (int i = 0; i < profile->lines.count; i++) {
        const LineCost *line = profile->lines.items[i];
        if (!(line->share > 0))
            continue;
        json_t *object = report_place(context, line->location);
        json_object_update_new(
            object, json_pack("{s:o, s:o, s:o, s:b, s:o, s:o}", "source",
                              scope_json_string(context, report_source_line(context, line->location)), "share",
                              report_number(line->share), "seconds",
                              profile->is_timed ? report_number(line->share * profile->seconds) : json_null(),
                              "measured", profile->lines_are_measured, "flops", report_count(line->flops), "bytes",
                              report_count(line->bytes)));
        json_array_append(lines, object);
    }
    return lines;
}

static void list_source(const Profile *profile, const Source *source, json_t *listing) {
    Context *context = profile->context;
    uint32_t last = 0;
    const char *start = source->text, *limit = start + source->length;
    VEC(const char *) texts = {0};
    for (const char *end; start < limit; start = end + 1) {
        end = memchr(start, '\n', (size_t)(limit - start));
        end = end ? end : limit;
        VEC_PUSH(context, &texts, context_copy(context, start, (size_t)(end - start)));
        const uint32_t line = (uint32_t)texts.count;
        bool is_shown = find_line(profile, source->path, line);
        EACH_KERNEL (kernel, profile) {
            const Location head = kernel->counts->launch->kernel->location;
            is_shown |= head.source && head.line == line && !strcmp(head.source->path, source->path);
        }
        for (uint32_t shown = last && line - last <= LISTING_GAP ? last + 1 : line; is_shown && shown <= line; shown++)
            json_array_append_new(
                listing, json_pack("{s:o, s:I, s:o}", "file", scope_json_string(context, source->path), "line",
                                   (json_int_t)shown, "source", scope_json_string(context, texts.items[shown - 1])));
        last = is_shown ? line : last;
    }
}

json_t *costs_listing_json(const Profile *profile) {
    json_t *listing = json_array();
    int count;
    const Source *const *sources = frontend_sources(profile->trial->compilation.frontend, &count);
    for (int i = 0; i < count; i++)
        list_source(profile, sources[i], listing);
    return listing;
}

static int by_position(const void *first, const void *second) {
    const ProgramWork *a = first, *b = second;
    return (a->position > b->position) - (a->position < b->position);
}

/* The mean work of the programs in each of `count` equal parts of the grid; of a part with no sample, the last one's.
 */
static double *work_in_parts(Context *context, const LaunchCounts *counts, int count) {
    const double total = (double)launch_program_count(counts->launch);
    const int taken = counts->sample.count;
    ProgramWork *sample = context_copy(context, counts->sample.items, (size_t)taken * sizeof *sample);
    qsort(sample, (size_t)taken, sizeof *sample, by_position);
    double *work = NEW_ARRAY(context, double, count);
    for (int part = 0, next = 0; part < count; part++) {
        const int first = next;
        for (; next < taken && (double)sample[next].position < total * (part + 1) / count; next++)
            work[part] += sample[next].work;
        work[part] = next > first ? work[part] / (next - first) : sample[MAX(next - 1, 0)].work;
    }
    return work;
}

/* Each block goes to the core that is free first. */
static void model_cores(const Profile *profile, const Kernel *kernel, double *busy) {
    const Launch *launch = kernel->lanes ? kernel->lanes : kernel->counts->launch;
    const uint64_t blocks =
        launch_program_count(launch) * (launch->kernel->persistent ? 1 : (uint64_t)MAX(launch->kernel->cluster, 1));
    const int chunks = (int)MIN(blocks, (uint64_t)MAX(MOST_CHUNKS, WORK_BINS * profile->cores));
    const double *work = work_in_parts(profile->context, kernel->counts, chunks);
    for (int i = 0; i < chunks; i++) {
        int free_first = 0;
        for (int core = 1; core < profile->cores; core++)
            free_first = busy[core] < busy[free_first] ? core : free_first;
        busy[free_first] += work[i];
    }
}

/* Makes the largest 1, and returns the mean. */
static double normalise(double *numbers, int count) {
    double largest = 0, mean = 0;
    for (int i = 0; i < count; i++)
        largest = MAX(largest, numbers[i]);
    for (int i = 0; i < count; i++) {
        numbers[i] = largest > 0 ? numbers[i] / largest : 1;
        mean += numbers[i] / count;
    }
    return mean;
}

void costs_add_load(const Profile *profile, Kernel *kernel, json_t *object) {
    Context *context = profile->context;
    const int bins = (int)MIN(launch_program_count(kernel->counts->launch), WORK_BINS);
    double *work = work_in_parts(context, kernel->counts, bins), *busy = NEW_ARRAY(context, double, profile->cores);
    normalise(work, bins);
    model_cores(profile, kernel, busy);
    kernel->balance = normalise(busy, profile->cores);
    json_object_set_new(object, "work", report_numbers(work, bins));
    json_object_set_new(object, "cores", report_numbers(busy, profile->cores));
    if (!profile->lines_are_measured)
        return;
    double *threads = NEW_ARRAY(context, double, profile->events.thread_count);
    int samples = 0;
    for (int i = 0; i < profile->events.samples.count; i++)
        if (profile->events.samples.items[i].variant == kernel->variant) {
            threads[profile->events.samples.items[i].thread]++;
            samples++;
        }
    normalise(threads, profile->events.thread_count);
    if (samples >= FEWEST_SAMPLES)
        json_object_set_new(object, "threads_busy", report_numbers(threads, profile->events.thread_count));
}
