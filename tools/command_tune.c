/* tilec tune: goes through the calls and their places, and stores each winner as soon as it is known.
 *
 * This process only decides: its children compile and run. tools/tune/ holds its parts, and compiler/search.h says
 * how a winner is found. */
#include "compiler/compare.h"
#include "compiler/files.h"
#include "compiler/parallel.h"
#include "tools/commands.h"
#include "tools/terminal.h"
#include "tools/tune/jury.h"
#include "tools/tune/outcomes.h"
#include "tools/tune/scouts.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCH_SIZE = 48, LEAST_BATCH_SIZE = 4, MOST_FAVOURED = 6, THREADS_PER_SCOUT = 4, MOST_SCOUTS = 4 };

typedef struct {
    Context *context;
    CommandLine *line;
    const char *output;
    const tile_bundle *bundle; /* NULL for a source */
    TunedCalls calls;
    bool shards_configs; /* there are too few calls to share out */
    Court court;
    Scouts *scouts;
    Progress progress;
    Advisory *sweeps;
    double deadline;

    Winners earlier;  /* for --missing */
    json_t *outcomes; /* one for each place that is done */
    Map done;         /* a set of those places */
    int place_count, failure_count;
    bool is_complete;
} Tuner;

static const char *digest_text(Context *context, const char *text) {
    return context_format(context, "%016llx", (unsigned long long)digest_of(text, strlen(text)).low);
}

/* One that a sweep found for another call gives way only to another sweep. */
static bool has_stored_winner(Context *context, const Tuner *tuner, const Place *place) {
    const TuningSite *site = &place->site;
    const json_t *key = site_key(context, site, place->sizes);
    const json_t *only = json_array_size(site->swept) ? site_only(context, site, place->sizes) : NULL;
    for (int i = 0; i < tuner->earlier.count; i++) {
        const Winner *winner = &tuner->earlier.items[i];
        if (site_is_meant_by(site, winner) && !strcmp(winner->types, site->types) &&
            !strcmp(winner->device, runner_device(tuner->court.runner).model) && json_equal(winner->key, key) &&
            site_allows(site, winner) && (!only || !winner->only || json_equal(winner->only, only)))
            return true;
    }
    return false;
}

static bool is_in_field(const TuningSite *site, const json_t *config, size_t *index) {
    for (*index = 0; *index < json_array_size(site->field); ++*index)
        if (json_equal(json_array_get(site->field, *index), config))
            return true;
    return false;
}

/* Leaves the picks whose configs are in the field, and in this shard's part of it. */
static Picks own_share(Context *context, const Tuner *tuner, const TuningSite *site, Picks picks) {
    const TuneOptions *options = &tuner->line->tune;
    Picks own = {0};
    for (int i = 0; i < picks.count; i++) {
        size_t index;
        if (is_in_field(site, picks.items[i].config, &index) &&
            (!tuner->shards_configs || (int)index % options->shard_count == options->shard))
            VEC_PUSH(context, &own, picks.items[i]);
    }
    return own;
}

/* Puts the winners of the places that are done. */
static void put_outcomes(Context *context, const Tuner *tuner, Winners *winners) {
    for (size_t i = 0; i < json_array_size(tuner->outcomes); i++) {
        json_t *record = json_object_get(json_array_get(tuner->outcomes, i), "winner");
        winners_put(context, winners, winners_parse(context, record, ""), KEEP_LATER);
    }
}

/* The latest few that have won for this kernel at other sizes. Each costs a place in every race. */
static Picks earlier_picks(Context *context, const Tuner *tuner, const Place *place) {
    Picks picks = {0};
    const size_t count = json_array_size(tuner->outcomes);
    for (size_t i = 0; i < count && picks.count < MOST_FAVOURED; i++) {
        json_t *record = json_object_get(json_array_get(tuner->outcomes, count - 1 - i), "winner");
        const Winner winner = winners_parse(context, record, "");
        const Pick pick = {winner.config, winner.knobs};
        if (pick.config && site_is_meant_by(&place->site, &winner) && !strcmp(winner.types, place->site.types) &&
            (!tuner->bundle || site_find_pick(&place->kept, pick) >= 0))
            site_add_pick(context, &picks, pick);
    }
    return picks;
}

static SearchOptions plan_search(Context *context, const Tuner *tuner, const Place *place) {
    const CommandLine *line = tuner->line;
    const TuningSite *site = &place->site;
    const unsigned knobs = line->tune.has_knobs ? line->tune.knobs : line->options.tuning.sweep_count ? 0 : UINT_MAX;
    const Picks suggested = tuner->bundle ? place->kept : search_field(context, site, knobs != 0);
    return (SearchOptions){.listed = own_share(context, tuner, site, search_field(context, site, false)),
                           .suggested = own_share(context, tuner, site, suggested),
                           .favoured = own_share(context, tuner, site, earlier_picks(context, tuner, place)),
                           .has_default = json_array_size(site->own) > 0,
                           .knobs = tuner->bundle ? 0 : knobs,
                           .is_exhaustive = line->tune.is_exhaustive,
                           /* A budget is looked at between batches. */
                           .batch_size =
                               line->tune.budget ? MAX(2 * tuner->court.threads, LEAST_BATCH_SIZE) : BATCH_SIZE};
}

/* Where the default wins, an autotuned kernel stores the config that it is, since a bundle's default has fewer to
 * choose from. Without knobs if possible, so that it shares the default's variants. Any other winner keeps the tile
 * that it was timed with, which the cost model might size otherwise in a bundle or at the next size. */
static Pick stored_pick(const TuningSite *site, const SearchResult *result) {
    Pick pick = result->winner->pick;
    if (result->winner != result->by_default && result->winner->growth)
        pick.knobs.grow = result->winner->growth;
    for (int i = 0; site->is_autotuned && result->winner == result->by_default && i < result->candidates.count; i++) {
        const Candidate *twin = result->candidates.items[i];
        if (twin->twin == result->winner && site_owns(site, twin->pick.config) &&
            (!pick.config || !memcmp(&twin->pick.knobs, &(Knobs){0}, sizeof(Knobs))))
            pick = twin->pick;
    }
    return pick;
}

/* The winner's, or if that is a default that is none of the field, the fastest of the field's. NULL if none ran. */
static json_t *best_config(const SearchResult *result) {
    const Candidate *fastest = NULL;
    for (int i = 0; result->winner && i < result->candidates.count; i++) {
        const Candidate *candidate = result->candidates.items[i], *original = search_original(candidate);
        if (!candidate->pick.config || original->fate != FATE_TIMED)
            continue;
        if (original == result->winner)
            return candidate->pick.config;
        fastest = !fastest || original->seconds < search_original(fastest)->seconds ? candidate : fastest;
    }
    return fastest ? fastest->pick.config : NULL;
}

static const char *describe_loss(Context *context, const TuningSite *site, const SearchResult *result) {
    const char *text = context_format(context, "every config of %s was dropped", site->kernel);
    for (int i = 0; i < result->candidates.count; i++) {
        const Candidate *candidate = result->candidates.items[i];
        if (candidate->is_listed && search_original(candidate)->fate == FATE_DROPPED)
            return context_format(context, "%s; of %s: %s", text, scope_json_text(context, candidate->pick.config, 0),
                                  search_original(candidate)->reason);
    }
    return text;
}

static bool has_given_config(const Contest *contest, const TuningSite *site) {
    for (void *at = json_object_iter(contest->given); at; at = json_object_iter_next(contest->given, at))
        if (json_object_get(json_array_get(site->field, 0), json_object_iter_key(at)))
            return true;
    return false;
}

/* Nothing says that the first config is right where the default differs from it, and a winner would change results. */
static void check_default(Context *context, const TuningSite *site, const SearchResult *result) {
    for (int i = 0; i < result->candidates.count; i++) {
        const Candidate *candidate = result->candidates.items[i];
        if (!candidate->pick.config && candidate->fate == FATE_DROPPED && strstr(candidate->reason, COMPARE_MISMATCH))
            context_fail(context, NOWHERE,
                         "the configs of %s disagree, so no winner is stored: untuned, %s. The reference is the first "
                         "config that runs; name the right one by adding its values to the call as NAME=VALUE, or "
                         "raise --tolerance",
                         site->kernel, candidate->reason);
    }
}

/* Three digits are all that a measurement has, and keep the file short. */
static json_t *rounded(Context *context, double seconds) {
    return json_real(strtod(context_format(context, "%.3g", seconds), NULL));
}

/* Returns NULL if this shard has nothing to offer here. */
static json_t *search_place(Context *context, Tuner *tuner, const Contest *contest, const Place *place,
                            const Jury *jury) {
    const SearchOptions options = plan_search(context, tuner, place);
    if (!options.listed.count)
        return NULL;
    const SearchResult result = search_run(context, &options, jury);
    json_t *best = best_config(&result);
    if (!best && !tuner->shards_configs)
        context_fail(context, NOWHERE, "%s", describe_loss(context, &place->site, &result));
    if (!has_given_config(contest, &place->site))
        check_default(context, &place->site, &result);
    if (!best) {
        terminal_clear_progress();
        terminal_report(stderr, context_format(context, "warning: in this shard, %s",
                                               describe_loss(context, &place->site, &result)));
        return NULL;
    }
    json_t *record = site_record(context, &place->site, place->sizes, runner_device(tuner->court.runner).model,
                                 stored_pick(&place->site, &result), false);
    json_object_set_new(record, "seconds", rounded(context, result.winner->seconds));
    if (result.by_default)
        json_object_set_new(record, "default_seconds", rounded(context, result.by_default->seconds));
    return outcomes_describe(context, &result, record, best);
}

/* With the winners that --missing relies on, and `latest` unless it is NULL. */
static void store_bundle(Context *context, const Tuner *tuner, const Winner *latest) {
    Winners winners = {0};
    for (int i = 0; i < tuner->earlier.count; i++)
        VEC_PUSH(context, &winners, tuner->earlier.items[i]);
    put_outcomes(context, tuner, &winners);
    if (latest)
        winners_put(context, &winners, *latest, KEEP_LATER);
    const Text bytes = advice_retune(context, tuner->bundle, &winners, runner_device(tuner->court.runner).model);
    file_write_all(context, &(OutputFile){.path = tuner->output, .body = {bytes.bytes, bytes.length}}, 1);
}

static void store(Context *context, const Tuner *tuner, json_t *latest) {
    Winner winner = winners_parse(context, latest, "");
    if (launcher_is_bundle(tuner->output))
        store_bundle(context, tuner, &winner);
    else
        winners_store(context, &(Winners){&winner, 1, 1}, tuner->output,
                      tuner->shards_configs ? KEEP_BETTER : KEEP_LATER);
}

static void publish(Context *context, Tuner *tuner, const char *name, json_t *outcome) {
    const TunedCall *call = &tuner->calls.items[tuner->progress.call];
    json_object_set_new(outcome, "call", scope_json_string(context, calls_text(context, call)));
    store(context, tuner, json_object_get(outcome, "winner"));
    json_array_append(tuner->outcomes, outcome);
    if (json_is_true(json_object_get(outcome, "complete")))
        journal_add(context, tuner->court.journal, name, json_incref(outcome));
    else
        tuner->is_complete = false;
    terminal_clear_progress();
    if (!tuner->line->json)
        outcomes_print(context, outcome);
}

/* The time that is left is shared out among the calls that are left, and a call's among its places. */
static double share_of(double deadline, int parts) {
    return call_clock() + (deadline - call_clock()) / parts;
}

/* One call's work. The worker gets the call's data only if something has to run. */
typedef struct {
    Tuner *tuner;
    const Contest *contest;
    Hearing *hearing;
    double deadline;
} Sitting;

static Hearing *hearing_of(Context *context, Sitting *sitting) {
    const Tuner *tuner = sitting->tuner;
    if (sitting->hearing)
        return sitting->hearing;
    if (!tuner->bundle)
        runner_begin(tuner->court.runner, context, tuner->progress.call);
    scouts_arrive(tuner->scouts, tuner->progress.call);
    return sitting->hearing = jury_open(context, &tuner->court, sitting->contest);
}

static const char *place_key(Context *context, const Place *place) {
    return context_format(context, "%s %s %s", place->site.kernel, place->site.types,
                          scope_json_text(context, site_key(context, &place->site, place->sizes), 0));
}

static bool needs_tuning(Context *context, const Tuner *tuner, const Place *place) {
    const char *key = place_key(context, place);
    return !map_find(&tuner->done, key, strlen(key)) && !has_stored_winner(context, tuner, place);
}

static void tune_place(Context *context, Sitting *sitting, int index) {
    Tuner *tuner = sitting->tuner;
    const Place *place = &sitting->contest->places.items[index];
    const TuningSite *site = &place->site;
    const char *key = place_key(context, place);
    if (!needs_tuning(context, tuner, place)) {
        *map_slot(tuner->context, &tuner->done, key, strlen(key)) = tuner;
        return;
    }
    tuner->progress.kernel = site->kernel;
    tuner->progress.settled = tuner->progress.built = 0;

    const int places_left = sitting->contest->places.count - index;
    const char *name =
        digest_text(context, context_format(context, "%s %s", key, scope_json_text(context, site->json, 0)));
    json_t *outcome = journal_find(tuner->court.journal, name);
    if (!outcome) {
        const Jury jury = jury_for(hearing_of(context, sitting), index, name, share_of(sitting->deadline, places_left));
        outcome = search_place(context, tuner, sitting->contest, place, &jury);
    }
    if (!outcome)
        return;
    const Winner winner = winners_parse(context, json_object_get(outcome, "winner"), "the record of progress");
    if (places_left > 1)
        jury_fix(hearing_of(context, sitting), index, (Pick){winner.config, winner.knobs});
    publish(context, tuner, name, outcome);
    *map_slot(tuner->context, &tuner->done, key, strlen(key)) = tuner;
}

static void tune_call(Context *context, void *data) {
    Tuner *tuner = data;
    const int index = tuner->progress.call;
    Sitting sitting = {tuner, .deadline = share_of(tuner->deadline, tuner->calls.count - index)};
    if (tuner->bundle)
        runner_begin(tuner->court.runner, context, index);
    sitting.contest = contest_open(context, tuner->line, &tuner->calls.items[index], tuner->bundle, tuner->court.runner,
                                   tuner->sweeps);
    if (tuner->calls.count == 1)
        advice_check_sweeps(context, tuner->sweeps);
    tuner->place_count += sitting.contest->places.count;
    for (int i = 0; i < sitting.contest->places.count; i++)
        tune_place(context, &sitting, i);
}

static void rehearse_call(Context *context, void *data, int call) {
    Tuner *tuner = data;
    tuner->line->options.frontend.notes = NULL;
    const Contest *contest =
        contest_open(context, tuner->line, &tuner->calls.items[call], NULL, tuner->court.runner, tuner->sweeps);
    for (int i = 0; i < contest->places.count; i++) {
        if (!needs_tuning(context, tuner, &contest->places.items[i]))
            continue;
        const SearchOptions options = plan_search(context, tuner, &contest->places.items[i]);
        jury_rehearse(context, &tuner->court, contest, i, &options);
    }
}

/* Compiling would disturb the timing of any device but a GPU. */
static int scout_count(const Tuner *tuner) {
    if (tuner->bundle || !tuner->line->options.emit.cache_folder || !runner_device(tuner->court.runner).is_gpu)
        return 0;
    return MIN(tuner->court.threads / THREADS_PER_SCOUT, MOST_SCOUTS);
}

/* One of several calls that fails is reported, and the rest go on. */
static void tune_calls(Context *context, Tuner *tuner) {
    for (int i = 0; i < tuner->calls.count; i++) {
        if (tuner->place_count && call_clock() > tuner->deadline) {
            tuner->is_complete = false;
            return;
        }
        tuner->progress.call = i;
        const char *error = scope_try(context, tune_call, tuner);
        terminal_clear_progress();
        if (error && tuner->calls.count == 1) {
            journal_remove(tuner->court.journal);
            context_fail_again(context, error);
        }
        if (error)
            terminal_report(stderr, context_format(context, "tilec: in %s:\n%s",
                                                   calls_text(context, &tuner->calls.items[i]), error));
        tuner->failure_count += error != NULL;
    }
}

/* Named by all that decides the outcome, so that only the same command finds it. */
static Journal *open_journal(Context *context, const Tuner *tuner) {
    const CommandLine *line = tuner->line;
    const TuneOptions *tune = &line->tune;
    const DeviceFacts device = runner_device(tuner->court.runner);
    Text text = {0};
    text_printf(context, &text, "%s %s %d %d %s %d %u %d %g %g %d/%d", device.target, device.model, line->seed,
                line->options.passes.level, knobs_text(context, line->options.passes.knobs), tune->has_knobs,
                tune->knobs, tune->is_exhaustive, tune->timeout, line->tolerance, tune->shard, tune->shard_count);
    for (int i = 0; i < line->options.frontend.define_count; i++)
        text_printf(context, &text, " %s=%s", line->options.frontend.defines[i].name,
                    line->options.frontend.defines[i].value);
    for (int i = 0; i < line->options.tuning.sweep_count; i++)
        text_printf(context, &text, " %s=%s", line->options.tuning.sweeps[i].name,
                    line->options.tuning.sweeps[i].values);
    for (int i = 0; i < tuner->calls.count; i++)
        text_printf(context, &text, "\n%s", calls_text(context, &tuner->calls.items[i]));
    return journal_open(context,
                        context_format(context, "%s.%.8s.progress", tuner->output, digest_text(context, text.bytes)));
}

static void take_shard(Context *context, Tuner *tuner) {
    const TuneOptions *options = &tuner->line->tune;
    tuner->shards_configs = tuner->calls.count < options->shard_count;
    if (!options->shard_count || tuner->shards_configs)
        return;
    TunedCalls own = {0};
    for (int i = options->shard; i < tuner->calls.count; i += options->shard_count)
        VEC_PUSH(context, &own, tuner->calls.items[i]);
    tuner->calls = own;
}

/* What cannot be written or merged into is refused before the work. */
static void open_files(Context *context, Tuner *tuner) {
    CommandLine *line = tuner->line;
    const char *path = line->options.path;
    tuner->output = line->output ? line->output : winners_default_path(context, path);
    if (launcher_is_bundle(path)) {
        if (line->options.tuning.sweep_count || line->tune.has_knobs || line->request.grid)
            command_line_fail(context, line,
                              "a bundle's candidates and grids are compiled in; give --sweep, --knobs "
                              "and --grid when compiling it");
        tuner->bundle = advice_list_bundle(context, path);
        if (!advice_keeps_candidates(tuner->bundle))
            context_fail(context, NOWHERE,
                         "%s holds only the configs that were chosen for it; tune its source, or "
                         "compile it with --keep-candidates",
                         path);
    }
    if (launcher_is_bundle(tuner->output) && (!tuner->bundle || line->tune.shard_count))
        command_line_fail(context, line,
                          "only a bundle that is tuned in one piece gives a .tilebin; name a .json file");
    if (line->tune.only_missing && tuner->bundle)
        advice_kept_winners(context, tuner->bundle, &tuner->earlier);
    if (line->tune.only_missing && launcher_is_bundle(tuner->output) && file_exists(tuner->output))
        advice_kept_winners(context, advice_list_bundle(context, tuner->output), &tuner->earlier);
    if (!launcher_is_bundle(tuner->output) && file_exists(tuner->output))
        winners_read(context, line->tune.only_missing ? &tuner->earlier : &(Winners){0}, tuner->output, KEEP_LATER);
    for (int i = 0; line->tune.only_missing && i < line->tuned_files.count; i++)
        winners_read(context, &tuner->earlier, line->tuned_files.items[i], KEEP_LATER);
    if (access(file_folder(context, tuner->output), W_OK | X_OK) != 0)
        context_fail(context, NOWHERE, "cannot write %s: %s", tuner->output, strerror(errno));
}

static void conclude(Context *context, const Tuner *tuner) {
    const DeviceFacts device = runner_device(tuner->court.runner);
    if (tuner->is_complete)
        journal_remove(tuner->court.journal);
    if (!tuner->place_count && !tuner->failure_count && !tuner->line->tune.only_missing)
        context_fail(context, NOWHERE, "%s launches no kernel that has candidates",
                     tuner->line->request.name ? tuner->line->request.name : tuner->line->options.path);
    if (launcher_is_bundle(tuner->output) && !json_array_size(tuner->outcomes) && !tuner->failure_count)
        store_bundle(context, tuner, NULL);
    if (tuner->line->json) {
        json_t *summary = outcomes_summarise(context, tuner->outcomes);
        json_object_update_new(summary, json_pack("{s:b, s:s, s:o}", "complete", tuner->is_complete, "device",
                                                  device.name, "output", scope_json_string(context, tuner->output)));
        command_print_json(context, summary);
    } else if (json_array_size(tuner->outcomes)) {
        printf("stored in %s for %s\n", tuner->output, device.target);
    } else if (!tuner->failure_count) {
        puts("there is nothing left to tune");
    }
    if (!tuner->is_complete && !tuner->line->json)
        puts("the budget ran out; the same command goes on from here");
    if (tuner->failure_count)
        context_fail(context, NOWHERE, "%d of %d calls could not be tuned", tuner->failure_count, tuner->calls.count);
    if (tuner->is_complete && !tuner->line->tune.shard_count)
        advice_check_sweeps(context, tuner->sweeps);
}

void command_tune(Context *context, CommandLine *line) {
    Tuner tuner = {context, line, .outcomes = scope_json(context, json_array()), .is_complete = true};
    tuner.deadline = line->tune.budget ? call_clock() + line->tune.budget : INFINITY;
    tuner.calls = calls_gather(context, line);
    take_shard(context, &tuner);
    open_files(context, &tuner);
    tuner.sweeps = advice_open(context, &line->options.tuning);
    tuner.progress = (Progress){.call_count = tuner.calls.count};

    line->options.unused_defines = tuner.calls.count > 1 || line->tune.only_missing;
    EmitOptions *emit = &line->options.emit;
    emit->cache_folder = file_cache_folder(context);
    tuner.court.threads = line->options.passes.print ? 1 : emit->threads ? emit->threads : parallel_cores();
    tuner.court.progress = &tuner.progress;
    tuner.court.runner = runner_open(context, line, tuner.calls, emit->cache_folder);
    tuner.court.journal = open_journal(context, &tuner);
    tuner.scouts = scouts_open(context, scout_count(&tuner), tuner.calls.count, rehearse_call, &tuner);
    tune_calls(context, &tuner);
    conclude(context, &tuner);
}
