/* The call is compiled three times with the same configs: for the device, to be timed, and for the interpreter at the
 * tile level, to be counted, and at the lane level, to see how the device's schedule moves data. */
#include "compiler/inspect/profile.h"

#include "compiler/inspect/profile_internal.h"

#include <string.h>

static const double timing_seconds = 0.25;

/* A call is bound by latency if it reaches less than this share of its limit, or the second with cores or their lanes
 * left idle; or if its limit is below that many empty launches. */
static const double stalled_share = 0.1, idle_share = 0.4, fewest_launches = 2, shortest_seconds = 2e-6;

/* For a chip that is not there. Only their proportions count. */
static const Peaks typical_peaks = {.read_bytes = 1, .copied_bytes = 1, .flops = 20, .dot_flops = 250};

static Trial *record_like(const Profile *profile, const char *level) {
    Context *context = profile->context;
    const Target *target = profile->target;
    const char *chip =
        strcmp(target->name, "interp") ? context_format(context, "%s:%s", target->name, target->chip) : target->chip;
    const Device *device = device_open(context, context_format(context, "interp:%s:%s", chip, level));
    Trial *trial = trial_prepare_like(context, profile->subject, device, profile->trial, NULL, NULL);
    trial_record(context, trial);
    return trial;
}

/* In place of the interpreter's code, that of the chip, if it tells how many registers a thread takes. */
static void assemble_for_chip(Context *context, const Subject *subject, const Trial *trial) {
    const Target *target = trial->device->destination.target;
    const Compilation *compilation = &trial->compilation;
    if (strcmp(target->name, "cuda") != 0 || trial->device->destination.level != LEVEL_LANE)
        return;
    const Destination chip = {.driver = target->name, .chip = target->chip, .target = target, .level = LEVEL_LANE};
    VariantTask *tasks = NEW_ARRAY(context, VariantTask, compilation->variant_count);
    for (int i = 0; i < compilation->variant_count; i++) {
        tasks[i] = compilation->variants[i];
        tasks[i].destination = &chip;
    }
    variants_compile(context, tasks, compilation->variant_count, &subject->options.emit);
}

static int count_named(const Trial *trial, int first, const char *name) {
    int count = 0;
    for (int i = first; i < trial->launches.count; i++)
        count += !strcmp(trial->launches.items[i].kernel->name, name);
    return count;
}

/* Planning may turn a launch into several of the same name. The one with the most code stands for them. */
static void take_lanes(const Profile *profile, Kernel *kernel, const Trial *lanes, int *next) {
    const char *name = kernel->counts->launch->kernel->name;
    const int later = count_named(profile->tiles, (int)(kernel - profile->kernels) + 1, name);
    const int wanted = count_named(lanes, *next, name) / (1 + later);
    for (; kernel->launch_count < wanted; ++*next) {
        const Launch *launch = &lanes->launches.items[*next];
        if (strcmp(launch->kernel->name, name) != 0)
            continue;
        const Movements movements = schedule_movements(profile->context, launch, 1.0 / lanes->launches.count);
        for (int i = 0; i < movements.count; i++)
            VEC_PUSH(profile->context, &kernel->movements, movements.items[i]);
        if (!kernel->launch_count++ || launch->kernel->value_count > kernel->lanes->kernel->value_count)
            kernel->lanes = launch;
    }
}

static void match_kernels(Profile *profile) {
    const Trial *lanes = profile->lanes;
    const bool planned_alike = lanes->compilation.variant_count == profile->trial->compilation.variant_count;
    profile->kernel_count = profile->tiles->launches.count;
    profile->kernels = NEW_ARRAY(profile->context, Kernel, profile->kernel_count);
    int next = 0;
    EACH_KERNEL (kernel, profile) {
        kernel->counts = &profile->counts.launches[kernel - profile->kernels];
        take_lanes(profile, kernel, lanes, &next);
        kernel->variant = kernel->lanes && planned_alike ? kernel->lanes->variant_number : -1;
        kernels_find_failed_guards(profile, kernel);
    }
}

typedef struct {
    double flops, dot_flops, operations, requested_bytes;
    const Tally *largest_dot;
} Totals;

static Totals add_up(const Profile *profile) {
    Totals totals = {0};
    EACH_KERNEL (kernel, profile)
        EACH_TALLY (tally, kernel) {
            totals.flops += tally->flops;
            totals.operations += tally->operations;
            totals.requested_bytes += tally->bytes;
            if (tally->op->opcode != OP_DOT)
                continue;
            totals.dot_flops += tally->flops;
            totals.largest_dot =
                !totals.largest_dot || tally->flops > totals.largest_dot->flops ? tally : totals.largest_dot;
        }
    return totals;
}

static void measure(Profile *profile, const Totals *totals, Text *symbols) {
    Context *context = profile->context;
    const Trial *trial = profile->trial;
    call_warm_up(context, &trial->call);
    profile->seconds = call_time(context, &trial->call, timing_seconds);
    profile->peaks = peaks_measure(context, trial->device, totals->largest_dot ? totals->largest_dot->op : NULL);
    if (!trial->device->uses_host_memory)
        return;
    profile->events = events_collect(context, trial);
    if (symbols)
        *symbols = events_symbol_map(context, trial);
}

static bool leaves_cores_idle(const Profile *profile) {
    double busy = 0;
    EACH_KERNEL (kernel, profile)
        busy += kernel->share * kernel->balance;
    return busy <= 0.5;
}

static bool is_mostly_scalar(const Profile *profile) {
    double share = 0;
    EACH_KERNEL (kernel, profile)
        EACH_TALLY (tally, kernel)
            if (tally->op->operand_count && !tally->op->operands[0]->type.rank)
                share += costs_share_of(profile, tally);
    return share > 0.5;
}

static void add_verdict(Profile *profile, const Totals *totals, json_t *report) {
    const Peaks *peaks = &profile->peaks;
    /* What a copy's time leaves after its reads is the price of its writes. */
    const double read_seconds = 1 / MAX(peaks->read_bytes, peaks->copied_bytes);
    const double write_seconds = 2 / peaks->copied_bytes - read_seconds;
    const double memory = profile->counts.read_bytes * read_seconds + profile->counts.written_bytes * write_seconds;
    /* Some chips do twice as many other operations as multiply-adds, so one counts as a single flop. */
    const double compute =
        totals->dot_flops / peaks->dot_flops + (totals->flops - totals->dot_flops + totals->operations) / peaks->flops;
    profile->limit_seconds = MAX(memory, compute);
    const double share = profile->seconds > 0 ? MIN(profile->limit_seconds / profile->seconds, 1) : 0;
    const bool is_short =
        profile->limit_seconds < MAX(fewest_launches * peaks->launch_seconds * profile->kernel_count, shortest_seconds);
    const bool is_stalled =
        share < (leaves_cores_idle(profile) || is_mostly_scalar(profile) ? idle_share : stalled_share);
    const char *limit = memory >= compute ? "memory" : "compute";
    json_object_update_new(
        report,
        json_pack("{s:o, s:s, s:s, s:o, s:o, s:o, s:{s:o, s:o, s:o, s:o, s:o}}", "seconds",
                  report_number(profile->seconds), "bound", is_short || is_stalled ? "latency" : limit, "limit", limit,
                  "share", report_number(share), "memory_seconds", report_number(memory), "compute_seconds",
                  report_number(compute), "peaks", "read_bandwidth", report_number(peaks->read_bytes), "copy_bandwidth",
                  report_number(peaks->copied_bytes), "flops", report_number(peaks->flops), "dot_flops",
                  report_number(peaks->dot_flops), "launch_seconds", report_number(peaks->launch_seconds)));
}

/* As the dearest kernel that takes it calls it. */
static const char *array_name(const Profile *profile, int array) {
    const Kernel *dearest = NULL;
    EACH_KERNEL (kernel, profile)
        EACH_TALLY (tally, kernel)
            if (tally->array == array && (!dearest || kernel->share > dearest->share))
                dearest = kernel;
    const Array *named = &profile->tiles->arrays.items[array];
    return dearest ? launch_array_name(dearest->counts->launch, named) : named->name;
}

static json_t *reuse_json(const Profile *profile) {
    json_t *all = json_array();
    for (int i = 0; i < profile->tiles->arrays.count; i++) {
        const Array *array = &profile->tiles->arrays.items[i];
        if (trial_array_at(profile->tiles, array->span.begin) == i)
            json_array_append_new(
                all,
                json_pack("{s:o, s:o}", "buffer", scope_json_string(profile->context, array_name(profile, i)),
                          "accesses", report_numbers(profile->counts.reuse[i].times, profile->counts.reuse[i].count)));
    }
    return all;
}

static json_t *fault_json(Context *context, const Counts *counts) {
    json_t *fault = report_place(context, counts->stopper->location);
    report_set_message(context, fault, counts->stopper->location, "warning",
                       context_format(context, "a program stops here in the interpreter, so the counts are too low: %s",
                                      counts->fault));
    return fault;
}

json_t *profile_run(Context *context, const Subject *subject, const Device *device, Text *symbols) {
    Subject with_lines = *subject;
    with_lines.options.emit.keeps_lines = true;
    Profile profile = {.context = context,
                       .subject = subject,
                       .trial = trial_prepare(context, &with_lines, device),
                       .target = device->destination.target,
                       .is_timed = !destination_is_interpreted(&device->destination),
                       .peaks = typical_peaks};
    profile.cores = profile.is_timed ? device->info->cores : profile.target->cores;
    profile.tiles = record_like(&profile, "tile");
    profile.counts = counts_take(context, profile.tiles);
    profile.lanes = record_like(&profile, "lane");
    match_kernels(&profile);
    const Totals totals = add_up(&profile);
    if (profile.is_timed)
        measure(&profile, &totals, symbols);
    else
        assemble_for_chip(context, &with_lines, profile.trial);
    costs_share_out(&profile);

    const Counts *counts = &profile.counts;
    json_t *report = scope_json(
        context,
        json_pack("{s:o, s:s, s:o, s:s, s:n, s:n, s:o, s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:o, s:o, s:o, s:o, s:o}",
                  "name", scope_json_string(context, subject->request.name), "device", device->name, "model",
                  scope_json_string(context, device->info->name), "target",
                  destination_name(context, &device->destination), "seconds", "bound", "bytes",
                  report_count(counts->read_bytes + counts->written_bytes), "read_bytes",
                  report_count(counts->read_bytes), "written_bytes", report_count(counts->written_bytes),
                  "requested_bytes", report_count(totals.requested_bytes), "flops", report_count(totals.flops),
                  "other_operations", report_count(totals.operations), "sampled", counts->is_sampled, "lines_measured",
                  profile.lines_are_measured, "lines", costs_lines_json(&profile), "accesses",
                  kernels_accesses_json(&profile), "kernels", kernels_json(&profile), "reuse", reuse_json(&profile),
                  "listing", costs_listing_json(&profile)));
    if (counts->stopper)
        json_object_set(report, "fault", fault_json(context, counts));
    if (profile.is_timed)
        add_verdict(&profile, &totals, report);
    json_object_set_new(report, "counters",
                        profile.events.counters ? json_incref(profile.events.counters) : json_object());
    json_object_set_new(report, "advice", tips_json(&profile));
    return report;
}
