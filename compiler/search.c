#include "compiler/search.h"

#include "compiler/call.h"
#include "compiler/scope.h"

#include <math.h>

#include <string.h>

enum {
    LEADERS = 3,
    FINAL_ROUNDS = 5,
    ALWAYS_TRIED = 3, /* of the field, whatever the cost model says */
    VARIED_CONFIGS = 2,
    MOST_COPIES = 4,
    MOST_STAGES = 6,
    MOST_LISTED = 16,   /* a knob with no more values than this names alternatives, which are all tried... */
    MOST_DOUBLING = 32, /* ...and another counts something, and is doubled up to this */
};

static const double first_round_seconds = 1e-3, final_round_seconds = 2e-3;
/* Ratios to the best: what the cost model rules out, what a round cannot tell from it, and what needs no second look.
 */
static const double ruled_out_ratio = 4, close_ratio = 1.03, hopeless_ratio = 1.5;
static const double least_noise = 0.01;

Picks search_field(Context *context, const TuningSite *site, bool also_unhinted) {
    Picks picks = {0};
    for (int only_swept = 0; only_swept <= also_unhinted; only_swept++)
        for (size_t i = 0; i < json_array_size(site->field); i++) {
            json_t *config = json_array_get(site->field, i);
            site_add_pick(context, &picks, (Pick){config, site_hints(site, config, only_swept)});
        }
    return picks;
}

static bool is_worth_trying(const KnobInfo *knob, int value, int warps) {
    if (!strcmp(knob->name, "stages"))
        return value != 1 && value <= MOST_STAGES;
    if (!strcmp(knob->name, "band"))
        return value <= KNOB_OFF;
    if (!strcmp(knob->name, "unroll"))
        return value <= MOST_COPIES && value != 3;
    if (!strcmp(knob->name, "warps") && value && warps && (value * 3 <= warps || value > warps * 2))
        return false;
    return knob->greatest <= MOST_LISTED || (value <= MOST_DOUBLING && (value & (value - 1)) == 0);
}

void search_vary(Context *context, Picks *picks, Pick pick, unsigned knobs, int warps) {
    for (const KnobInfo *knob = knobs_table; knob->name; knob++, knobs >>= 1)
        for (int value = 0; (knobs & 1) && value <= knob->greatest; value++) {
            Pick varied = pick;
            *knobs_value(&varied.knobs, knob) = value;
            if (is_worth_trying(knob, value, warps))
                site_add_pick(context, picks, varied);
        }
}

typedef struct {
    Context *context;
    const SearchOptions *options;
    const Jury *jury;
    SearchResult result;
    Map by_pick, by_identity;
    Candidates live; /* the leaders, and the default and the favoured, which are never sent off */
} Search;

/* Appends the candidate to `fresh` if it is new. */
static Candidate *enter(Search *search, Candidates *fresh, Pick pick) {
    Context *context = search->context;
    const char *key = context_format(context, "%s %s", pick.config ? scope_json_text(context, pick.config, 0) : "",
                                     knobs_text(context, pick.knobs));
    void **slot = map_slot(context, &search->by_pick, key, strlen(key));
    if (!*slot) {
        Candidate *candidate = *slot = NEW(context, Candidate);
        candidate->pick = pick;
        VEC_PUSH(context, &search->result.candidates, candidate);
        VEC_PUSH(context, fresh, candidate);
    }
    return *slot;
}

static bool is_default(const Candidate *candidate) {
    return !candidate->pick.config;
}

static bool is_overdue(Search *search) {
    if (search->result.is_complete && search->jury->is_overdue(search->jury->data))
        for (int i = 0; i < search->result.candidates.count; i++) {
            const Candidate *candidate = search->result.candidates.items[i];
            search->result.is_complete &= !candidate->is_listed || search_original(candidate)->fate != FATE_TIMED;
        }
    return !search->result.is_complete;
}

static void settle(Search *search, Candidate *candidate) {
    candidate->is_live = false;
    search->jury->settle(search->jury->data, candidate);
}

/* Keeps the order of equals, so that the outcome does not depend on the C library. */
static void sort_by(Candidates candidates, double (*measure)(const Candidate *)) {
    for (int i = 1; i < candidates.count; i++) {
        Candidate *moved = candidates.items[i];
        int at = i;
        for (; at > 0 && measure(candidates.items[at - 1]) > measure(moved); at--)
            candidates.items[at] = candidates.items[at - 1];
        candidates.items[at] = moved;
    }
}

static double seconds_of(const Candidate *candidate) {
    return candidate->fate == FATE_TIMED ? candidate->seconds : INFINITY;
}

static double estimate_of(const Candidate *candidate) {
    return candidate->estimate;
}

/* Puts the likeliest first, for a search that runs out of time. What has no estimate comes before all. */
static void rule_out(Search *search, Candidates field) {
    Candidates configs = {0};
    for (int i = 0; i < field.count; i++)
        if (!is_default(field.items[i]))
            VEC_PUSH(search->context, &configs, field.items[i]);
    search->jury->estimate(search->jury->data, configs);
    sort_by(field, estimate_of);
    double least = 0;
    for (int i = 0, tried = 0; i < field.count; i++) {
        Candidate *candidate = field.items[i];
        least = least > 0 ? least : candidate->estimate;
        if (tried >= ALWAYS_TRIED && candidate->estimate > least * ruled_out_ratio && !candidate->is_favoured)
            candidate->fate = FATE_RULED_OUT;
        tried += candidate->is_listed && candidate->estimate > 0;
    }
}

/* Returns whether it is the first with its identity. */
static bool is_original(Search *search, Candidate *candidate) {
    void **slot = map_slot(search->context, &search->by_identity, &candidate->identity, sizeof candidate->identity);
    Candidate *first = *slot = *slot ? *slot : candidate;
    if (first == candidate)
        return true;
    candidate->fate = FATE_TWIN;
    candidate->twin = first;
    first->is_favoured |= candidate->is_favoured;
    return false;
}

/* Builds and checks the candidates, and makes live those that pass. */
static void admit(Search *search, Candidates batch) {
    const Jury *jury = search->jury;
    Candidates originals = {0};
    jury->build(jury->data, batch);
    for (int i = 0; i < batch.count; i++) {
        if (batch.items[i]->fate != FATE_DROPPED && is_original(search, batch.items[i]))
            VEC_PUSH(search->context, &originals, batch.items[i]);
        else
            settle(search, batch.items[i]);
    }
    jury->load(jury->data, originals);
    for (int i = 0; i < originals.count; i++) {
        Candidate *candidate = originals.items[i];
        if (candidate->fate == FATE_TIMED || !is_overdue(search)) {
            candidate->fate = FATE_TIMED;
            candidate->seconds = INFINITY;
            jury->check(jury->data, candidate, false);
        }
        candidate->is_live = candidate->fate == FATE_TIMED;
        if (candidate->is_live)
            VEC_PUSH(search->context, &search->live, candidate);
        else
            settle(search, candidate);
    }
}

static bool stays(const Candidate *candidate) {
    return candidate->fate == FATE_TIMED && (is_default(candidate) || candidate->is_favoured);
}

/* Sorts the live candidates, and sends off all but the first `count` and those that stay. Returns how many of those
 * first are left. */
static int keep_first(Search *search, int count) {
    Candidates *live = &search->live;
    sort_by(*live, seconds_of);
    int kept = 0, leading = 0;
    for (int i = 0; i < live->count; i++) {
        Candidate *candidate = live->items[i];
        const bool leads = i < count && candidate->fate == FATE_TIMED;
        leading += leads;
        if (leads || stays(candidate))
            live->items[kept++] = candidate;
        else
            settle(search, candidate);
    }
    live->count = kept;
    return leading;
}

/* A disturbance only ever adds time, so a candidate is ranked by its best round. */
static void halve(Search *search) {
    const Candidates *live = &search->live;
    for (int i = 0; i < live->count; i++)
        live->items[i]->seconds = INFINITY;
    double seconds = first_round_seconds;
    for (int running = live->count; running > LEADERS; seconds = fmin(seconds * 2, 8 * first_round_seconds)) {
        for (int i = 0; i < running; i++)
            live->items[i]->seconds =
                fmin(live->items[i]->seconds, search->jury->time(search->jury->data, live->items[i], seconds));
        sort_by(*live, seconds_of);
        int kept = MAX((running + 1) / 2, LEADERS);
        while (kept < running * 3 / 4 && seconds_of(live->items[kept]) <= live->items[0]->seconds * close_ratio)
            kept++;
        running = keep_first(search, kept);
    }
}

/* Times the live candidates in turn. Each gets its rounds' median, and as its noise half the range between quartiles.
 */
static void run_final(Search *search) {
    const Candidates live = search->live;
    double (*samples)[FINAL_ROUNDS] = context_allocate(search->context, (size_t)live.count, sizeof *samples);
    int *counts = NEW_ARRAY(search->context, int, live.count);
    double least = INFINITY;
    for (int round = 0; round < FINAL_ROUNDS; round++)
        for (int i = 0; i < live.count; i++) {
            Candidate *candidate = live.items[i];
            const bool is_hopeless = round > 1 && fmin(samples[i][0], samples[i][1]) > least * hopeless_ratio;
            if (candidate->fate != FATE_TIMED || is_hopeless)
                continue;
            const double seconds = search->jury->time(search->jury->data, candidate, final_round_seconds);
            samples[i][counts[i]++] = seconds;
            least = candidate->fate == FATE_TIMED ? fmin(least, seconds) : least;
        }
    for (int i = 0; i < live.count; i++) {
        if (live.items[i]->fate != FATE_TIMED)
            continue;
        const int last = counts[i] - 1;
        call_sort_times(samples[i], counts[i]);
        const double median = live.items[i]->seconds = samples[i][last / 2];
        live.items[i]->noise = median > 0 ? (samples[i][last * 3 / 4] - samples[i][last / 4]) / (2 * median) : 0;
    }
    keep_first(search, LEADERS);
}

static void race(Search *search, Candidates batch) {
    const int before = search->live.count;
    admit(search, batch);
    if (search->live.count == before)
        return;
    if (!search->options->is_exhaustive)
        halve(search);
    run_final(search);
}

static void try_all(Search *search, Candidates fresh) {
    const Jury *jury = search->jury;
    Candidates batch = {0};
    for (int i = 0; i < fresh.count && !is_overdue(search); i++) {
        Candidate *candidate = fresh.items[i];
        if (candidate->fate == FATE_UNTRIED && !is_default(candidate) && jury->recall(jury->data, candidate)) {
            if (candidate->fate == FATE_TIMED)
                is_original(search, candidate);
        } else if (candidate->fate == FATE_UNTRIED) {
            VEC_PUSH(search->context, &batch, candidate);
        }
        if (batch.count == search->options->batch_size || (batch.count && i == fresh.count - 1)) {
            race(search, batch);
            batch = (Candidates){0};
        }
    }
}

/* All that have a time, the fastest first. The live ones were timed together and last, so they win a near tie. */
static double rank_of(const Candidate *candidate) {
    return seconds_of(candidate) * (candidate->is_live ? 1 : close_ratio * close_ratio);
}

static Candidates ranking(Search *search) {
    Candidates timed = {0};
    for (int i = 0; i < search->result.candidates.count; i++)
        if (search->result.candidates.items[i]->fate == FATE_TIMED)
            VEC_PUSH(search->context, &timed, search->result.candidates.items[i]);
    sort_by(timed, rank_of);
    return timed;
}

/* The default is varied through a twin that says which config it is. Without one, the pick has no config. */
static Pick pick_of(const Search *search, const Candidate *original) {
    for (int i = 0; is_default(original) && i < search->result.candidates.count; i++)
        if (search->result.candidates.items[i]->twin == original)
            return search->result.candidates.items[i]->pick;
    return original->pick;
}

/* Varies the fastest that has each of the first `configs` configs, or in an exhaustive search all. */
static Candidates vary_leaders(Search *search, int configs) {
    const bool varies_all = search->options->is_exhaustive;
    const Candidates timed = ranking(search);
    Picks varied = {0};
    Candidates fresh = {0};
    for (int i = 0; i < timed.count && (varies_all || varied.count < configs); i++) {
        Candidate *candidate = timed.items[i];
        const Pick pick = pick_of(search, candidate), config = {pick.config, {0}};
        if (!pick.config || (!varies_all && site_find_pick(&varied, config) >= 0))
            continue;
        site_add_pick(search->context, &varied, config);
        Picks picks = {0};
        if (!candidate->is_varied)
            search_vary(search->context, &picks, pick, search->options->knobs, candidate->warps);
        candidate->is_varied = true;
        for (int j = 0; j < picks.count && search->result.candidates.count < SEARCH_MOST_CANDIDATES; j++)
            enter(search, &fresh, picks.items[j]);
    }
    return fresh;
}

static bool beats(const Candidate *a, const Candidate *b) {
    return a->seconds < b->seconds * (1 - fmax(least_noise, a->noise + b->noise));
}

/* Of those that the fastest does not clearly beat: the default, else a favoured one, else the fastest. */
static Candidate *choose(const Search *search) {
    Candidate *fastest = search->live.items[0], *chosen = fastest;
    for (int i = search->live.count - 1; i >= 0; i--) {
        Candidate *rival = search->live.items[i];
        if (stays(rival) && !beats(fastest, rival) && !is_default(chosen))
            chosen = rival;
    }
    for (int i = 0; i < search->live.count; i++)
        if (is_default(search->live.items[i]) && !beats(chosen, search->live.items[i]))
            return search->live.items[i];
    return chosen;
}

/* The fastest that is out of the race although it would be a leader: one that was recalled, or whose betters were
 * dropped. Each comes back only once. */
static Candidate *find_overlooked(Search *search, Map *revived) {
    const Candidates timed = ranking(search);
    const double least = search->live.count ? search->live.items[0]->seconds : INFINITY;
    for (int i = 0; i < timed.count; i++) {
        const uintptr_t address = (uintptr_t)timed.items[i];
        if (timed.items[i]->is_live || timed.items[i]->seconds * close_ratio >= least)
            continue;
        void **slot = map_slot(search->context, revived, &address, sizeof address);
        if (!*slot)
            return *slot = timed.items[i];
    }
    return NULL;
}

static const Candidate *decide(Search *search) {
    Map revived = {0};
    for (int revivals = 0;;) {
        Candidate *overlooked = revivals < LEADERS || !search->live.count ? find_overlooked(search, &revived) : NULL;
        if (overlooked) {
            revivals++;
            race(search, (Candidates){&overlooked, 1, 1});
            continue;
        }
        if (!search->live.count)
            return NULL;
        Candidate *chosen = choose(search);
        search->jury->check(search->jury->data, chosen, true);
        if (chosen->fate == FATE_TIMED)
            return chosen;
        keep_first(search, LEADERS);
        revivals = 0;
    }
}

/* The default, if there is one, is the first of the search's candidates. */
static Candidates enter_field(Search *search) {
    const SearchOptions *options = search->options;
    Candidates field = {0};
    if (options->has_default)
        (void)enter(search, &field, (Pick){0});
    for (int i = 0; i < options->listed.count; i++)
        enter(search, &field, options->listed.items[i])->is_listed = true;
    for (int i = 0; i < options->suggested.count; i++)
        (void)enter(search, &field, options->suggested.items[i]);
    for (int i = 0; i < options->favoured.count; i++)
        enter(search, &field, options->favoured.items[i])->is_favoured = true;
    if (!options->is_exhaustive && options->listed.count > ALWAYS_TRIED)
        rule_out(search, field);
    return field;
}

Candidates search_first_batch(Context *context, const SearchOptions *options, const Jury *jury) {
    const Candidates field = enter_field(&(Search){context, options, jury, .result.is_complete = true});
    Candidates batch = {0};
    for (int i = 0; i < field.count && batch.count < options->batch_size; i++)
        if (field.items[i]->fate == FATE_UNTRIED)
            VEC_PUSH(context, &batch, field.items[i]);
    return batch;
}

SearchResult search_run(Context *context, const SearchOptions *options, const Jury *jury) {
    Search search = {context, options, jury, .result.is_complete = true};
    const Candidates field = enter_field(&search);
    const Candidate *by_default = options->has_default ? search.result.candidates.items[0] : NULL;
    try_all(&search, field);

    for (int configs = VARIED_CONFIGS; options->knobs && search.result.is_complete; configs = 1) {
        const Candidates fresh = vary_leaders(&search, configs);
        if (!fresh.count)
            break;
        try_all(&search, fresh);
    }
    search.result.winner = decide(&search);
    search.result.by_default = by_default && by_default->fate == FATE_TIMED ? by_default : NULL;
    return search.result;
}
