#include "compiler/advice.h"

#include "codegen/bundle.h"
#include "compiler/scope.h"
#include "compiler/search.h"

#include <string.h>

struct Advisory {
    Context *context;
    const AdviceOptions *options;
    VEC(DispatchTable) tables;
    Map answers;        /* by destination and site */
    Map untuned, stale; /* sets of destinations, and of kernels */
    bool *are_swept;
};

typedef struct {
    Adviser adviser;
    Advisory *advisory;
    const char *target;
} TargetAdviser;

Advisory *advice_open(Context *context, const AdviceOptions *options) {
    Advisory *advisory = NEW(context, Advisory);
    *advisory =
        (Advisory){.context = context, .options = options, .are_swept = NEW_ARRAY(context, bool, options->sweep_count)};
    return advisory;
}

static json_t *load_json(Context *context, const char *text) {
    json_error_t error;
    json_t *json = json_loads(text, 0, &error);
    if (!json)
        context_fail(context, NOWHERE, "a kernel's configs cannot be read as JSON: %s", error.text);
    return scope_json(context, json);
}

TuningSite advice_read_site(Context *context, const char *text, const char *target) {
    json_t *json = load_json(context, text);
    json_object_set_new(json, "target", json_string(target));
    return site_parse(context, json);
}

/* Returns whether it was not in the set. */
static bool add_name(Context *context, Map *set, const char *name) {
    void **slot = map_slot(context, set, name, strlen(name));
    const bool is_new = !*slot;
    *slot = set;
    return is_new;
}

void advice_note_sweeps(Advisory *advisory, const TuningSite *site) {
    for (int i = 0; i < advisory->options->sweep_count; i++) {
        const Sweep *sweep = &advisory->options->sweeps[i];
        advisory->are_swept[i] |=
            (!sweep->kernel || !strcmp(sweep->kernel, site->kernel)) && site_is_swept(site, sweep->name);
    }
}

void advice_check_sweeps(Context *context, const Advisory *advisory) {
    for (int i = 0; i < advisory->options->sweep_count; i++) {
        const Sweep *sweep = &advisory->options->sweeps[i];
        if (!advisory->are_swept[i])
            context_fail(context, NOWHERE, "the sweep of %s%s%s names no constexpr of a kernel that is launched",
                         sweep->kernel ? sweep->kernel : "", sweep->kernel ? "." : "", sweep->name);
    }
}

static void note_state(Advisory *advisory, const TuningSite *site) {
    Context *context = advisory->context;
    const AdviceOptions *options = advisory->options;
    bool is_named = false, is_meant = false, is_usable = false;
    for (int i = 0; i < options->winners.count; i++) {
        const Winner *winner = &options->winners.items[i];
        is_named |= site_is_named_by(site, winner);
        is_meant |= site_is_meant_by(site, winner);
        is_usable |= site_is_meant_by(site, winner) && site_allows(site, winner);
    }
    if (!is_usable && (is_named || site->is_autotuned))
        add_name(context, &advisory->untuned, site->target);
    if (!is_usable && is_named && options->notes && add_name(context, &advisory->stale, site->kernel))
        (void)fprintf(options->notes,
                      "tilec: warning: the tuning results of %s are stale, since %s; they "
                      "are not used until it is tuned again\n",
                      site->kernel, is_meant ? "their configs have left its list" : "it has changed");
}

/* The first of the site's own configs is the reference, so it is kept whatever a sweep makes of it. */
static Picks candidates_of(Context *context, const TuningSite *site, unsigned knobs) {
    Picks picks = search_field(context, site, true);
    for (int i = 0, count = picks.count; i < count; i++)
        search_vary(context, &picks, picks.items[i], knobs, 0);
    if (json_array_size(site->own))
        site_add_pick(context, &picks, (Pick){json_array_get(site->own, 0), {0}});
    return picks;
}

static const char *write_note(Context *context, const TuningSite *site, const Picks *picks, const Winners *winners) {
    json_t *list = scope_json(context, json_array()), *records = scope_json(context, json_array());
    for (int i = 0; i < picks->count; i++)
        json_array_append_new(list,
                              json_pack("[O, s]", picks->items[i].config, knobs_text(context, picks->items[i].knobs)));
    for (int i = 0; i < winners->count; i++)
        if (site_is_meant_by(site, &winners->items[i]))
            json_array_append(records, winners->items[i].json);
    json_t *note = json_pack("{s:O, s:O, s:O}", "site", site->json, "picks", list, "winners", records);
    return scope_json_text(context, scope_json(context, note), JSON_COMPACT);
}

static Advice *answer_site(Advisory *advisory, const TuningSite *site) {
    Context *context = advisory->context;
    const AdviceOptions *options = advisory->options;
    note_state(advisory, site);
    advice_note_sweeps(advisory, site);
    Picks picks = options->keeps_candidates ? candidates_of(context, site, options->kept_knobs) : (Picks){0};
    const bool keeps = picks.count > 1;
    picks.count = keeps ? picks.count : 0;
    DispatchTable table = site_table(context, site, &options->winners, options->model, &picks, true);
    if (keeps)
        table.note = write_note(context, site, &picks, &options->winners);

    AdvisedConfig *configs = NEW_ARRAY(context, AdvisedConfig, picks.count);
    for (int i = 0; i < picks.count; i++)
        configs[i] = (AdvisedConfig){scope_json_text(context, picks.items[i].config, 0),
                                     knobs_text(context, picks.items[i].knobs), false};
    Advice *answer = NEW(context, Advice);
    *answer = (Advice){configs, picks.count, advisory->tables.count,
                       .size_count = keeps ? (int)json_array_size(site->sizes) : 0};
    for (uint32_t i = 0; i < table.row_count; i++) {
        const TableRow *row = &table.rows[i];
        answer->size_count = MAX(answer->size_count, (int)row->count);
        if (row->choice != TABLE_NO_WINNER && row->reach != REACH_EXACT && !keeps)
            configs[row->choice - 1].is_guess = true;
    }
    if (picks.count)
        VEC_PUSH(context, &advisory->tables, table);
    return answer;
}

static Advice advise(void *data, const char *text, const int64_t *sizes) {
    const TargetAdviser *self = data;
    Advisory *advisory = self->advisory;
    Context *context = advisory->context;
    const char *key = context_format(context, "%s %s", self->target, text);
    Advice *answer = map_find(&advisory->answers, key, strlen(key));
    if (!answer) {
        const TuningSite site = advice_read_site(context, text, self->target);
        answer = answer_site(advisory, &site);
        *map_slot(context, &advisory->answers, key, strlen(key)) = answer;
    }
    Advice advice = *answer;
    if (sizes && advice.pick_count)
        advice.example = table_pick(&advisory->tables.items[advice.table], sizes, (uint32_t)advice.size_count);
    return advice;
}

const Adviser *advice_for(Advisory *advisory, const char *target) {
    Context *context = advisory->context;
    const Winners *winners = &advisory->options->winners;
    VEC(KnownConfig) known = {0};
    Map seen = {0};
    for (int i = 0; i < winners->count; i++) {
        const Winner *winner = &winners->items[i];
        if (strcmp(winner->target, target) != 0)
            continue;
        const char *label = winner->config ? scope_json_text(context, winner->config, 0) : "{}";
        if (add_name(context, &seen, context_format(context, "%s %s", winner->kernel, label)))
            VEC_PUSH(context, &known, (KnownConfig){winner->kernel, label});
    }
    TargetAdviser *self = NEW(context, TargetAdviser);
    const AdviceOptions *options = advisory->options;
    const Adviser adviser = {
        advise, self, known.items, known.count, options->keeps_candidates, options->sweeps, options->sweep_count};
    *self = (TargetAdviser){adviser, advisory, target};
    return &self->adviser;
}

const DispatchTable *advice_tables(const Advisory *advisory, int *count) {
    *count = advisory->tables.count;
    return advisory->tables.items;
}

bool advice_is_untuned(const Advisory *advisory, const char *target) {
    return map_find(&advisory->untuned, target, strlen(target));
}

const tile_bundle *advice_list_bundle(Context *context, const char *path) {
    tile_bundle *bundle;
    scope_check(context, tile_bundle_open_file(NULL, path, &bundle));
    return scope_bundle(context, bundle);
}

/* Returns the note. */
static json_t *read_note(Context *context, const char *text, TuningSite *site, Picks *picks) {
    json_t *note = load_json(context, text), *list = json_object_get(note, "picks");
    *site = site_parse(context, json_object_get(note, "site"));
    *picks = (Picks){0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *pair = json_array_get(list, i);
        if (!json_is_object(json_array_get(pair, 0)))
            context_fail(context, NOWHERE, "the bundle's list of candidates is damaged; compile it again");
        VEC_PUSH(context, picks,
                 (Pick){json_array_get(pair, 0), knobs_read(context, json_string_value(json_array_get(pair, 1)))});
    }
    return note;
}

bool advice_kept_site(Context *context, const tile_bundle *bundle, int table, TuningSite *site, Picks *picks) {
    const char *note = tile_bundle_tables(bundle).items[table].note;
    return *note && read_note(context, note, site, picks);
}

bool advice_keeps_candidates(const tile_bundle *bundle) {
    const BundleTables tables = tile_bundle_tables(bundle);
    for (uint32_t i = 0; i < tables.count; i++)
        if (*tables.items[i].note)
            return true;
    return false;
}

void advice_kept_winners(Context *context, const tile_bundle *bundle, Winners *winners) {
    const BundleTables tables = tile_bundle_tables(bundle);
    for (uint32_t i = 0; i < tables.count; i++)
        if (*tables.items[i].note)
            winners_put_all(context, winners, json_object_get(load_json(context, tables.items[i].note), "winners"),
                            "the bundle", KEEP_LATER);
}

static Text rebuild(Context *context, const tile_bundle *bundle, const Winners *winners, const char *model,
                    bool merges) {
    const BundleTables old = tile_bundle_tables(bundle);
    DispatchTable *tables = NEW_ARRAY(context, DispatchTable, old.count);
    for (uint32_t i = 0; i < old.count; i++) {
        tables[i] = old.items[i];
        if (!*tables[i].note)
            continue;
        TuningSite site;
        Picks picks;
        const json_t *note = read_note(context, tables[i].note, &site, &picks);
        Winners all = {0};
        if (merges)
            winners_put_all(context, &all, json_object_get(note, "winners"), "the bundle", KEEP_LATER);
        for (int j = 0; j < winners->count; j++)
            if (site_is_meant_by(&site, &winners->items[j]))
                winners_put(context, &all, winners->items[j], KEEP_LATER);
        tables[i] = site_table(context, &site, &all, model, &picks, false);
        tables[i].note = write_note(context, &site, &picks, &all);
    }
    return bundle_replace_tables(context, old.front, old.front_bytes, tables, (int)old.count);
}

Text advice_retune(Context *context, const tile_bundle *bundle, const Winners *winners, const char *model) {
    return rebuild(context, bundle, winners, model, true);
}

Text advice_replace_winners(Context *context, const tile_bundle *bundle, const Winners *winners) {
    return rebuild(context, bundle, winners, NULL, false);
}
