#include "compiler/compiler.h"

#include "compiler/files.h"
#include "compiler/launcher.h"
#include "compiler/scope.h"
#include "passes/common/editing.h"

#include <string.h>

static const char tuple_note[] = "returns a tuple";

void compiler_read_winners(Context *context, CompileOptions *options, const char *const *paths, int count) {
    for (int i = 0; i < count; i++)
        winners_read(context, &options->tuning.winners, paths[i], KEEP_LATER);
    const char *beside = winners_default_path(context, options->path);
    if (count || !file_exists(beside))
        return;
    if (!launcher_is_bundle(options->path) || advice_keeps_candidates(advice_list_bundle(context, options->path)))
        winners_read(context, &options->tuning.winners, beside, KEEP_LATER);
}

static EntryRequest aim(Context *context, Advisory *advisory, EntryRequest request, const Destination *destination) {
    request.target = destination->target;
    request.checks_claims = destination->level == LEVEL_TILE;
    if (!request.adviser)
        request.adviser = advice_for(advisory, destination_name(context, destination));
    return request;
}

Entry compiler_describe(Context *context, const CompileOptions *options, Frontend *frontend, EntryRequest request,
                        const Destination *destination) {
    request = aim(context, advice_open(context, &options->tuning), request, destination);
    return frontend_describe(frontend, &request);
}

Entry compiler_translate(Context *context, const CompileOptions *options, Frontend *frontend, EntryRequest request,
                         const Destination *destination) {
    request = aim(context, advice_open(context, &options->tuning), request, destination);
    return frontend_compile(frontend, &request);
}

double compiler_estimate(Context *context, const CompileOptions *options, EntryRequest request,
                         const Destination *destination) {
    Frontend *frontend = frontend_open(context, options->path, &options->frontend);
    const Entry entry = compiler_translate(context, options, frontend, request, destination);
    PassOptions passes = options->passes;
    passes.last_level = destination->level;
    return passes_estimate(context, entry.host, destination->target, &passes);
}

const tile_parameter *compiler_parameters(Context *context, const Entry *entry) {
    tile_parameter *parameters = NEW_ARRAY(context, tile_parameter, entry->parameter_count);
    for (int i = 0; i < entry->parameter_count; i++) {
        const EntryParameter *parameter = &entry->parameters[i];
        parameters[i] = (tile_parameter){parameter->name, parameter->has_default, parameter->default_value};
    }
    return parameters;
}

bool compiler_returns_tuple(const tile_entry *entry) {
    return entry->notes && !strcmp(entry->notes, tuple_note);
}

typedef struct {
    const CompileOptions *options;
    Frontend *frontend;
    Advisory *advisory;
    VEC(EntryRequest) requests;
    VEC(Entry) entries;
    VEC(VariantTask) variants;
} Planner;

static void request_annotated(Context *context, Planner *planner) {
    int count;
    const char *const *names = frontend_annotated_launchers(planner->frontend, &count);
    if (!count)
        context_fail(context, NOWHERE,
                     "%s has no annotated launcher; annotate one's parameters, as in x: \"fp32[rows, cols]\", or "
                     "compile a kernel with --kernel-name, --signature and --grid",
                     planner->options->path);
    for (int i = 0; i < count; i++)
        VEC_PUSH(context, &planner->requests, (EntryRequest){.name = names[i]});
}

/* A bundle lists an entry's parameters once, for all its sections. */
static void check_same_parameters(Context *context, const Entry *first, const Entry *entry,
                                  const Destination *destination) {
    bool same = first->parameter_count == entry->parameter_count;
    for (int i = 0; same && i < entry->parameter_count; i++)
        same = !strcmp(first->parameters[i].name, entry->parameters[i].name);
    if (!same)
        context_fail(context, NOWHERE, "%s has other parameters on %s than elsewhere; compile for each target alone",
                     entry->name, destination_name(context, destination));
}

typedef struct {
    Context *kept;
    Function *host;
    const Target *target;
    const PassOptions *options;
    Variants variants;
} Planning;

static void keep_plan(Context *kept, void *data) {
    Planning *planning = data;
    const Variants planned = planning->variants;
    planning->host = copy_kernel(kept, planning->host, 0, NULL);
    planning->variants = (Variants){0};
    for (int i = 0; i < planned.count; i++) {
        planned.items[i].kernel = copy_kernel(kept, planned.items[i].kernel, 0, NULL);
        VEC_PUSH(kept, &planning->variants, planned.items[i]);
    }
}

/* Planning weighs many more kernels than it chooses, so only its results outlive its context. */
static void plan_and_keep(Context *scratch, void *data) {
    Planning *planning = data;
    planning->host = passes_plan(scratch, planning->host, planning->target, planning->options, &planning->variants);
    if (!context_protect(planning->kept, keep_plan, planning))
        context_fail_again(scratch, context_error(planning->kept));
}

static BundlePlan plan_entry(Context *context, Planner *planner, int index, const Destination *destination) {
    const EntryRequest request = aim(context, planner->advisory, planner->requests.items[index], destination);
    const Entry entry = frontend_compile(planner->frontend, &request);
    if (index == planner->entries.count)
        VEC_PUSH(context, &planner->entries, entry);
    check_same_parameters(context, &planner->entries.items[index], &entry, destination);
    if (planner->options->adjust)
        planner->options->adjust(context, entry.host, planner->options->adjust_data);

    PassOptions *options = NEW(context, PassOptions);
    *options = planner->options->passes;
    options->last_level = destination->level;
    Planning planning = {context, entry.host, destination->target, .options = options};
    scope_run(context, plan_and_keep, &planning);
    const Variants variants = planning.variants;

    BundleKernel *kernels = NEW_ARRAY(context, BundleKernel, variants.count);
    for (int i = 0; i < variants.count; i++)
        VEC_PUSH(context, &planner->variants, (VariantTask){&variants.items[i], destination, options, &kernels[i]});
    return (BundlePlan){planning.host, kernels, variants.count};
}

Compilation compiler_plan(Context *context, const CompileOptions *options, const EntryRequest *request,
                          Destinations destinations) {
    Planner planner = {.options = options,
                       .frontend = frontend_open(context, options->path, &options->frontend),
                       .advisory = advice_open(context, &options->tuning)};
    if (request)
        VEC_PUSH(context, &planner.requests, *request);
    else
        request_annotated(context, &planner);

    BundleSection *sections = NEW_ARRAY(context, BundleSection, destinations.count);
    for (int i = 0; i < destinations.count; i++) {
        const Destination *destination = &destinations.items[i];
        BundlePlan *plans = NEW_ARRAY(context, BundlePlan, planner.requests.count);
        for (int j = 0; j < planner.requests.count; j++)
            plans[j] = plan_entry(context, &planner, j, destination);
        sections[i] = (BundleSection){destination->driver, destination->chip, plans};
    }
    if (!options->unused_defines)
        frontend_check_defines(planner.frontend);
    advice_check_sweeps(context, planner.advisory);

    tile_entry *entries = NEW_ARRAY(context, tile_entry, planner.entries.count);
    for (int i = 0; i < planner.entries.count; i++) {
        const Entry *entry = &planner.entries.items[i];
        entries[i] = (tile_entry){entry->name, compiler_parameters(context, entry), entry->parameter_count,
                                  entry->returns_tuple ? tuple_note : NULL};
    }
    int table_count;
    const DispatchTable *tables = advice_tables(planner.advisory, &table_count);
    return (Compilation){.frontend = planner.frontend,
                         .entries = planner.entries.items,
                         .entry_count = planner.entries.count,
                         .bundle = {entries, planner.entries.count, sections, destinations.count, tables, table_count},
                         .variants = planner.variants.items,
                         .variant_count = planner.variants.count,
                         .advisory = planner.advisory};
}

Text compiler_finish(Context *context, const CompileOptions *options, const Compilation *compilation) {
    EmitOptions emit = options->emit;
    if (options->passes.print)
        emit.threads = 1; /* so that the IR comes out in order */
    variants_compile(context, compilation->variants, compilation->variant_count, &emit);
    return bundle_write(context, &compilation->bundle);
}
