#include "tools/tune/contest.h"

#include "tools/commands.h"

#include <string.h>

static void add_place(Context *context, Contest *contest, Place place) {
    const json_t *key = site_key(context, &place.site, place.sizes);
    for (int i = 0; i < contest->places.count; i++) {
        const Place *old = &contest->places.items[i];
        if (!strcmp(old->site.kernel, place.site.kernel) && !strcmp(old->site.types, place.site.types) &&
            json_equal(site_key(context, &old->site, old->sizes), key))
            return;
    }
    VEC_PUSH(context, &contest->places, place);
}

typedef struct {
    Context *context;
    Contest *contest;
    Advisory *sweeps;
} Survey;

static Advice note_site(void *data, const char *text, const int64_t *sizes) {
    const Survey *survey = data;
    Context *context = survey->context;
    const TuningSite site = advice_read_site(context, text, destination_name(context, &survey->contest->destination));
    advice_note_sweeps(survey->sweeps, &site);
    add_place(context, survey->contest, (Place){site, .sizes = sizes});
    return (Advice){.launches_nothing = true};
}

static bool has_parameter(const tile_entry *signature, const char *name) {
    for (int i = 0; i < signature->parameter_count; i++)
        if (!strcmp(signature->parameters[i].name, name))
            return true;
    return false;
}

/* Takes out the arguments that are no parameters. They may be the values of a config. */
static Arguments *take_given(Context *context, Contest *contest, const tile_entry *signature, const Arguments *all) {
    Arguments *passed = NEW(context, Arguments);
    for (int i = 0; i < all->count; i++) {
        if (all->values[i].kind != TILE_TENSOR && !has_parameter(signature, all->names[i])) {
            json_object_set_new(contest->given, all->names[i], command_value_json(context, all->values[i]));
            continue;
        }
        passed->names[passed->count] = all->names[i];
        passed->values[passed->count++] = all->values[i];
    }
    launcher_bind(context, signature, passed, NEW_ARRAY(context, tile_value, signature->parameter_count), NULL);
    return passed;
}

static bool is_swept(const AdviceOptions *options, const char *name) {
    for (int i = 0; i < options->sweep_count; i++)
        if (!strcmp(options->sweeps[i].name, name))
            return true;
    return false;
}

/* A -D would outrank the sweep of its name, so there it gives the reference's value instead. */
static void take_swept_defines(Context *context, Contest *contest) {
    FrontendOptions *frontend = &contest->options.frontend;
    VEC(Setting) others = {0};
    for (int i = 0; i < frontend->define_count; i++) {
        const Setting define = frontend->defines[i];
        if (!is_swept(&contest->options.tuning, define.name)) {
            VEC_PUSH(context, &others, define);
            continue;
        }
        const char *word = context_format(context, "%s=%s", define.name, define.value);
        const Arguments *read = arguments_read(context, &(ArgumentText){.words = {&word, 1, 1}}, &(Words){0});
        json_object_set_new(contest->given, define.name, command_value_json(context, read->values[0]));
    }
    frontend->defines = others.items;
    frontend->define_count = others.count;
}

static void survey_source(Context *context, Contest *contest, const Arguments *arguments, Advisory *sweeps) {
    take_swept_defines(context, contest);
    const CompileOptions *options = &contest->options;
    Survey survey = {context, contest, sweeps};
    const Adviser adviser = {note_site, &survey, .wants_candidates = true, .sweeps = options->tuning.sweeps,
                             .sweep_count = options->tuning.sweep_count};
    EntryRequest request = contest->request;
    request.by_example = true;
    request.adviser = &adviser;
    Frontend *frontend = frontend_open(context, options->path, &options->frontend);
    const Entry entry = compiler_describe(context, options, frontend, request, &contest->destination);
    const tile_entry signature = {entry.name, compiler_parameters(context, &entry), entry.parameter_count, NULL};
    launcher_set_example(context, &request, take_given(context, contest, &signature, arguments));
    (void)compiler_translate(context, options, frontend, request, &contest->destination);
    contest->request = request;
    contest->request.adviser = NULL;
}

static void survey_bundle(Context *context, Contest *contest, const Arguments *arguments, Runner *runner) {
    const tile_entry *entry = launcher_find_entry(context, contest->bundle, contest->request.name);
    (void)take_given(context, contest, entry, arguments);
    Runnable *runnable = NEW(context, Runnable);
    runnable->bytes = contest_build(context, contest, &(Winners){0}, NULL).bundle;
    const char *failure = runner_add(runner, runnable);
    if (failure)
        context_fail_again(context, failure);
    for (size_t i = 0; i < json_array_size(runnable->lookups); i++) {
        const json_t *lookup = json_array_get(runnable->lookups, i);
        const int table = (int)json_integer_value(json_array_get(lookup, 0));
        Place place;
        if (!advice_kept_site(context, contest->bundle, table, &place.site, &place.kept))
            continue;
        int64_t *sizes = NEW_ARRAY(context, int64_t, json_array_size(place.site.sizes) + 1);
        for (size_t j = 0; j < json_array_size(place.site.sizes); j++)
            sizes[j] = json_integer_value(json_array_get(lookup, j + 1));
        place.sizes = sizes;
        add_place(context, contest, place);
    }
    runner_remove(runner, runnable);
}

static bool is_config_name(const Contest *contest, const char *name) {
    for (int i = 0; i < contest->places.count; i++)
        if (json_object_get(json_array_get(contest->places.items[i].site.field, 0), name))
            return true;
    return false;
}

Contest *contest_open(Context *context, const CommandLine *line, const TunedCall *call, const tile_bundle *bundle,
                      Runner *runner, Advisory *sweeps) {
    Contest *contest = NEW(context, Contest);
    *contest = (Contest){bundle, line->options, line->request, .given = scope_json(context, json_object())};
    contest->request.name = call->name;
    ArgumentText outline = call->arguments;
    outline.is_outline = true;
    const Arguments *arguments = arguments_read(context, &outline, &(Words){0});
    if (bundle) {
        survey_bundle(context, contest, arguments, runner);
    } else {
        Destinations destinations = {0};
        destination_add(context, &destinations, runner_device(runner).target);
        contest->destination = destinations.items[0];
        survey_source(context, contest, arguments, sweeps);
    }
    for (void *at = json_object_iter(contest->given); at; at = json_object_iter_next(contest->given, at))
        if (!is_config_name(contest, json_object_iter_key(at)))
            context_fail(context, NOWHERE, "%s has no parameter '%s', and no config sets it", call->name,
                         json_object_iter_key(at));
    return contest;
}

static CompileOptions *options_with(Context *context, const Contest *contest, const Winners *winners) {
    CompileOptions *options = context_copy(context, &contest->options, sizeof *options);
    options->tuning = (AdviceOptions){.winners = *winners};
    options->frontend.notes = NULL;
    options->emit.threads = 1;
    return options;
}

static int growth_of(const Compilation *compilation, const char *kernel) {
    int growth = 0;
    for (int i = 0; kernel && i < compilation->variant_count; i++) {
        const Variant *variant = compilation->variants[i].variant;
        if (strcmp(variant->kernel->name, kernel) != 0)
            continue;
        if (!variant->growth || (growth && variant->growth != growth))
            return 0;
        growth = variant->growth;
    }
    return growth;
}

Built contest_build(Context *context, const Contest *contest, const Winners *winners, const char *kernel) {
    if (contest->bundle)
        return (Built){advice_replace_winners(context, contest->bundle, winners), 0};
    const CompileOptions *options = options_with(context, contest, winners);
    const Destinations destinations = {(Destination *)&contest->destination, 1, 1};
    const Compilation compilation = compiler_plan(context, options, &contest->request, destinations);
    return (Built){compiler_finish(context, options, &compilation), growth_of(&compilation, kernel)};
}

double contest_estimate(Context *context, const Contest *contest, const Winners *winners) {
    if (contest->bundle)
        return 0;
    return compiler_estimate(context, options_with(context, contest, winners), contest->request, &contest->destination);
}
