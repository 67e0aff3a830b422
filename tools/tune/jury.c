#include "tools/tune/jury.h"

#include "compiler/compare.h"
#include "compiler/scope.h"
#include "tools/terminal.h"
#include "tools/tune/children.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REFERENCES = 8, KERNEL_NAME_BYTES = 24 };

/* A candidate's state. Its bundle is freed as soon as it is out of the race. */
typedef struct {
    Runnable runnable;
    Winners winners;
    char *error; /* from malloc */
    double estimate;
    int growth;
} Build;

struct Hearing {
    Context *context;
    Court court;
    const Contest *contest;
    Pick *picks; /* by place */
    Build *reference;
    bool has_reference;

    int place; /* in hand */
    const char *name;
    double deadline;
};

static void clear_build(void *handle) {
    Build *build = handle;
    free(build->runnable.bytes.bytes);
    free(build->error);
    build->runnable.bytes = (Text){0};
    build->error = NULL;
}

/* `pick` is for the place in hand, unless it is NULL. */
static Build *create_build(Hearing *hearing, const Pick *pick) {
    Context *context = hearing->context;
    Build *build = NEW(context, Build);
    context_defer(context, clear_build, build);
    for (int i = 0; i < hearing->contest->places.count; i++) {
        const Place *place = &hearing->contest->places.items[i];
        const Pick own = pick && i == hearing->place ? *pick : hearing->picks[i];
        if (own.config)
            winners_put(context, &build->winners,
                        winners_parse(context, site_record(context, &place->site, place->sizes, "", own, true), ""),
                        KEEP_LATER);
    }
    return build;
}

typedef struct {
    const Contest *contest;
    const char *kernel; /* in hand */
    Build **builds;
} Batch;

typedef Message Step(Context *context, void *batch, int index);

static Message compile(Context *context, void *data, int index) {
    const Batch *batch = data;
    const Built built = contest_build(context, batch->contest, &batch->builds[index]->winners, batch->kernel);
    return (Message){MESSAGE_DONE, built.growth, .bytes = {built.bundle.bytes, built.bundle.length}};
}

static Message estimate(Context *context, void *data, int index) {
    const Batch *batch = data;
    return (Message){MESSAGE_DONE, .amount = contest_estimate(context, batch->contest, &batch->builds[index]->winners)};
}

static void collect(void *data, int index, const Message *reply) {
    Build *build = ((const Batch *)data)->builds[index];
    const size_t length = reply->bytes.length;
    clear_build(build);
    build->estimate = reply->amount;
    build->growth = reply->number;
    char *copy = length ? malloc(length + 1) : NULL;
    if (copy)
        memcpy(copy, reply->bytes.bytes, length + 1);
    if (reply->kind == MESSAGE_DONE)
        build->runnable.bytes = (Text){copy, length, length};
    else
        build->error = copy;
}

/* Takes the step for each candidate, and for `extra` unless it is NULL. */
static void take_steps(Hearing *hearing, Candidates candidates, Build *extra, Step *step) {
    Build **builds = NEW_ARRAY(hearing->context, Build *, candidates.count + 1);
    for (int i = 0; i < candidates.count; i++) {
        Candidate *candidate = candidates.items[i];
        builds[i] = candidate->state = candidate->state ? candidate->state : create_build(hearing, &candidate->pick);
    }
    builds[candidates.count] = extra;
    Batch batch = {hearing->contest, hearing->contest->places.items[hearing->place].site.kernel, builds};
    children_run(hearing->context,
                 &(Chores){step, collect, &batch, candidates.count + (extra != NULL), hearing->court.threads});
}

/* Hands a compiled build to the worker. Returns NULL, or why it cannot run. */
static const char *hand_over(Hearing *hearing, Build *build) {
    if (!build->runnable.bytes.bytes)
        return context_format(hearing->context, "%s", build->error ? build->error : "error: out of memory");
    return runner_add(hearing->court.runner, &build->runnable);
}

/* The command line's values over the first of the configs that agrees with them, or else over the first of all. */
static json_t *given_config(Context *context, const Contest *contest, const TuningSite *site, json_t *first) {
    json_t *names = json_array_get(site->field, 0), *best = NULL;
    for (size_t i = json_array_size(site->own) + 1; i > 0; i--) {
        json_t *base = i > json_array_size(site->own) ? first : json_array_get(site->own, i - 1);
        json_t *config = scope_json(context, json_copy(base));
        for (void *at = json_object_iter(contest->given); at; at = json_object_iter_next(contest->given, at))
            if (json_object_get(names, json_object_iter_key(at)))
                json_object_set(config, json_object_iter_key(at), json_object_iter_value(at));
        best = !best || json_equal(config, base) ? config : best;
    }
    return best;
}

/* Gives each place its first config, or in later attempts its next. Returns whether any has one that is new. */
static bool choose_reference(Hearing *hearing, size_t attempt) {
    const Contest *contest = hearing->contest;
    bool is_new = attempt == 0;
    for (int i = 0; i < contest->places.count; i++) {
        const TuningSite *site = &contest->places.items[i].site;
        const json_t *configs = json_array_size(site->own) ? site->own : site->field;
        json_t *config = json_array_get(configs, MIN(attempt, json_array_size(configs) - 1));
        is_new |= attempt < json_array_size(configs) && !json_object_size(contest->given);
        hearing->picks[i] = (Pick){config ? given_config(hearing->context, contest, site, config) : NULL, {0}};
    }
    hearing->reference = create_build(hearing, NULL);
    return is_new;
}

static void need_reference(Hearing *hearing) {
    const char *first_failure = NULL;
    for (size_t attempt = 1; !hearing->has_reference; attempt++) {
        Build *build = hearing->reference;
        if (!build->runnable.bytes.bytes && !build->error)
            take_steps(hearing, (Candidates){0}, build, compile);
        const char *failure = hand_over(hearing, build);
        failure = failure ? failure : runner_set_reference(hearing->court.runner, &build->runnable);
        hearing->has_reference = !failure;
        first_failure = first_failure ? first_failure : failure;
        if (!failure || (attempt < MOST_REFERENCES && choose_reference(hearing, attempt)))
            continue;
        if (scope_reason(first_failure) == first_failure)
            context_fail_again(hearing->context, first_failure);
        context_fail(hearing->context, NOWHERE, "the reference does not run: %s", scope_reason(first_failure));
    }
}

static Hearing *create_hearing(Context *context, const Court *court, const Contest *contest) {
    Hearing *hearing = NEW(context, Hearing);
    *hearing = (Hearing){context, *court, contest, .picks = NEW_ARRAY(context, Pick, contest->places.count)};
    choose_reference(hearing, 0);
    return hearing;
}

Hearing *jury_open(Context *context, const Court *court, const Contest *contest) {
    Hearing *hearing = create_hearing(context, court, contest);
    /* A candidate is built with the reference's configs at the other places. With no others it need not wait. */
    if (contest->places.count > 1)
        need_reference(hearing);
    return hearing;
}

void jury_fix(Hearing *hearing, int place, Pick pick) {
    hearing->picks[place] = pick;
}

static void drop_if(const Hearing *hearing, Candidate *candidate, const char *failure) {
    if (!failure)
        return;
    candidate->fate = FATE_DROPPED;
    candidate->reason = context_copy(hearing->context, scope_reason(failure), strcspn(scope_reason(failure), "\n"));
}

static const char *entry_name(const Hearing *hearing, const Candidate *candidate) {
    Context *context = hearing->context;
    return context_format(context, "%s %s %s", hearing->name, scope_json_text(context, candidate->pick.config, 0),
                          knobs_text(context, candidate->pick.knobs));
}

static bool recall(void *data, Candidate *candidate) {
    const Hearing *hearing = data;
    json_t *entry = journal_find(hearing->court.journal, entry_name(hearing, candidate));
    json_int_t low, high;
    if (json_is_string(entry)) {
        candidate->fate = FATE_DROPPED;
        candidate->reason = json_string_value(entry);
    } else if (json_unpack(entry, "[F, I, I, i]", &candidate->seconds, &low, &high, &candidate->warps) == 0) {
        candidate->fate = FATE_TIMED;
        candidate->identity = (Digest){(uint64_t)low, (uint64_t)high};
    }
    return candidate->fate != FATE_UNTRIED;
}

static void estimate_all(void *data, Candidates candidates) {
    take_steps(data, candidates, NULL, estimate);
    for (int i = 0; i < candidates.count; i++)
        candidates.items[i]->estimate = ((const Build *)candidates.items[i]->state)->estimate;
}

static Runnable *runnable_of(const Candidate *candidate) {
    return &((Build *)candidate->state)->runnable;
}

/* Adds to the two counts, and draws the bar. */
static void advance(Progress *progress, int settled, int built) {
    progress->settled += settled;
    progress->built += built;
    const double share = (progress->call + (double)progress->settled / (progress->built + 1)) / progress->call_count;
    terminal_show_progress(share, "call %d/%d  %.*s %d/%d", progress->call + 1, progress->call_count,
                           terminal_fit(progress->kernel, KERNEL_NAME_BYTES), progress->kernel, progress->settled,
                           progress->built);
}

static void build_all(void *data, Candidates candidates) {
    Hearing *hearing = data;
    advance(hearing->court.progress, 0, candidates.count);
    Build *reference = hearing->reference->runnable.bytes.bytes ? NULL : hearing->reference;
    take_steps(hearing, candidates, reference, compile);
    const Place *place = &hearing->contest->places.items[hearing->place];
    for (int i = 0; i < candidates.count; i++) {
        Candidate *candidate = candidates.items[i];
        if (!place->sizes && candidate->pick.config && !site_owns(&place->site, candidate->pick.config))
            drop_if(hearing, candidate,
                    "the kernel's integers change within the call, so a swept value cannot be kept");
        else
            drop_if(hearing, candidate, hand_over(hearing, candidate->state));
        candidate->identity = runnable_of(candidate)->identity;
        candidate->warps = runnable_of(candidate)->warps;
        candidate->growth = ((const Build *)candidate->state)->growth;
    }
}

static void load_all(void *data, Candidates candidates) {
    Hearing *hearing = data;
    VEC(Runnable *) runnables = {0};
    if (!hearing->has_reference && !hand_over(hearing, hearing->reference))
        VEC_PUSH(hearing->context, &runnables, &hearing->reference->runnable);
    for (int i = 0; i < candidates.count; i++)
        VEC_PUSH(hearing->context, &runnables, runnable_of(candidates.items[i]));
    runner_load(hearing->court.runner, runnables.items, runnables.count);
    need_reference(hearing);
}

static bool is_reference(const Hearing *hearing, const Candidate *candidate) {
    return !memcmp(&candidate->identity, &hearing->reference->runnable.identity, sizeof(Digest));
}

static void check(void *data, Candidate *candidate, bool is_thorough) {
    const Hearing *hearing = data;
    const char *failure = runner_check(hearing->court.runner, runnable_of(candidate), is_thorough);
    if (failure && strstr(failure, COMPARE_MISMATCH) && is_reference(hearing, candidate))
        failure = context_format(hearing->context,
                                 "%s, though this is the reference's own code: the results change from run to run, as "
                                 "with a race or the order of atomics",
                                 scope_reason(failure));
    drop_if(hearing, candidate, failure);
    advance(hearing->court.progress, 0, 0);
}

static double time_candidate(void *data, Candidate *candidate, double seconds) {
    const Hearing *hearing = data;
    drop_if(hearing, candidate, runner_time(hearing->court.runner, runnable_of(candidate), &seconds));
    return seconds;
}

static void settle(void *data, Candidate *candidate) {
    const Hearing *hearing = data;
    runner_remove(hearing->court.runner, runnable_of(candidate));
    clear_build(candidate->state);
    advance(hearing->court.progress, 1, 0);
    if (!candidate->pick.config || (candidate->fate != FATE_DROPPED && candidate->fate != FATE_TIMED))
        return;
    const Digest identity = candidate->identity;
    journal_add(hearing->context, hearing->court.journal, entry_name(hearing, candidate),
                candidate->fate == FATE_DROPPED
                    ? scope_json_string(hearing->context, candidate->reason)
                    : json_pack("[f, I, I, i]", candidate->seconds, (json_int_t)identity.low, (json_int_t)identity.high,
                                candidate->warps));
}

static bool is_overdue(void *data) {
    return call_clock() > ((const Hearing *)data)->deadline;
}

Jury jury_for(Hearing *hearing, int place, const char *name, double deadline) {
    hearing->place = place;
    hearing->name = name;
    hearing->deadline = deadline;
    return (Jury){recall, estimate_all, build_all, load_all, check, time_candidate, settle, is_overdue, hearing};
}

void jury_rehearse(Context *context, const Court *court, const Contest *contest, int place,
                   const SearchOptions *options) {
    Hearing *hearing = create_hearing(context, court, contest);
    const Jury jury = jury_for(hearing, place, "", 0);
    take_steps(hearing, search_first_batch(context, options, &jury), hearing->reference, compile);
}
