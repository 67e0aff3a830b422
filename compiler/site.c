#include "compiler/site.h"

#include "compiler/scope.h"

#include <string.h>

static const struct {
    const char *hint, *knob;
} hints[] = {{"num_warps", "warps"}, {"num_stages", "stages"}};

int site_find_pick(const Picks *picks, Pick pick) {
    for (int i = 0; i < picks->count; i++)
        if (!memcmp(&picks->items[i].knobs, &pick.knobs, sizeof pick.knobs) &&
            json_equal(picks->items[i].config, pick.config))
            return i;
    return -1;
}

int site_add_pick(Context *context, Picks *picks, Pick pick) {
    const int index = site_find_pick(picks, pick);
    if (index >= 0)
        return index;
    VEC_PUSH(context, picks, pick);
    return picks->count - 1;
}

static bool holds_only(const json_t *array, json_type type) {
    bool all = json_is_array(array);
    for (size_t i = 0; all && i < json_array_size(array); i++)
        all = json_typeof(json_array_get(array, i)) == type;
    return all;
}

TuningSite site_parse(Context *context, json_t *json) {
    TuningSite site = {.json = json};
    int is_autotuned = 0;
    const bool is_whole = json_unpack(json, "{s:s, s:s, s:s, s:s, s:o, s:i, s:o, s:o, s:o, s:o, s:o, s:b}", "target",
                                      &site.target, "kernel", &site.kernel, "meaning", &site.meaning, "types",
                                      &site.types, "sizes", &site.sizes, "key_count", &site.key_count, "constants",
                                      &site.constants, "other_constants", &site.other_constants, "own", &site.own,
                                      "field", &site.field, "swept", &site.swept, "is_autotuned", &is_autotuned) == 0;
    if (!is_whole || !holds_only(site.sizes, JSON_STRING) || !holds_only(site.swept, JSON_STRING) ||
        !holds_only(site.own, JSON_OBJECT) || !holds_only(site.field, JSON_OBJECT) ||
        (size_t)site.key_count > json_array_size(site.sizes))
        context_fail(context, NOWHERE, "the description of a kernel's candidates is damaged; compile it again");
    site.is_autotuned = is_autotuned;
    return site;
}

static bool is_hint(const char *name) {
    for (int i = 0; i < COUNT_OF(hints); i++)
        if (!strcmp(name, hints[i].hint))
            return true;
    return false;
}

/* Whether `whole` has each of the part's members, with the same value. */
static bool includes(const json_t *whole, json_t *part, bool skips_hints) {
    for (void *at = json_object_iter(part); at; at = json_object_iter_next(part, at)) {
        const char *name = json_object_iter_key(at);
        if (!(skips_hints && is_hint(name)) && !json_equal(json_object_get(whole, name), json_object_iter_value(at)))
            return false;
    }
    return true;
}

bool site_owns(const TuningSite *site, json_t *config) {
    for (size_t i = 0; i < json_array_size(site->own); i++) {
        json_t *own = json_array_get(site->own, i);
        if (includes(own, config, true) && includes(config, own, true))
            return true;
    }
    return false;
}

bool site_is_swept(const TuningSite *site, const char *name) {
    for (size_t i = 0; i < json_array_size(site->swept); i++)
        if (!strcmp(json_string_value(json_array_get(site->swept, i)), name))
            return true;
    return false;
}

Knobs site_hints(const TuningSite *site, json_t *config, bool only_swept) {
    Knobs knobs = {0};
    for (int i = 0; i < COUNT_OF(hints); i++) {
        const KnobInfo *knob = knobs_find(hints[i].knob);
        const json_int_t value = json_integer_value(json_object_get(config, hints[i].hint));
        if (value > 0 && value <= knob->greatest && (!only_swept || site_is_swept(site, hints[i].hint)))
            *knobs_value(&knobs, knob) = (int)value;
    }
    return knobs;
}

static const char *size_name(const TuningSite *site, size_t index) {
    return json_string_value(json_array_get(site->sizes, index));
}

static json_t *name_values(Context *context, const TuningSite *site, const int64_t *sizes, size_t first, size_t end,
                           json_t *constants) {
    json_t *values = scope_json(context, json_object());
    for (size_t i = first; sizes && i < end; i++)
        json_object_set_new(values, size_name(site, i), json_integer(sizes[i]));
    json_object_update(values, constants);
    return values;
}

json_t *site_key(Context *context, const TuningSite *site, const int64_t *sizes) {
    return name_values(context, site, sizes, 0, (size_t)site->key_count, site->constants);
}

json_t *site_only(Context *context, const TuningSite *site, const int64_t *sizes) {
    return name_values(context, site, sizes, (size_t)site->key_count, json_array_size(site->sizes),
                       site->other_constants);
}

json_t *site_record(Context *context, const TuningSite *site, const int64_t *sizes, const char *model, Pick pick,
                    bool is_exact) {
    json_t *only = NULL;
    if (sizes && (is_exact || (pick.config && !site_owns(site, pick.config))))
        only = site_only(context, site, sizes);
    return scope_json(context,
                      json_pack("{s:s, s:s, s:s, s:O, s:O?, s:O, s:O*, s:s, s:o}", "target", site->target, "kernel",
                                site->kernel, "types", site->types, "key", site_key(context, site, sizes), "config",
                                pick.config, "knobs", winners_knobs_json(context, pick.knobs), "only", only, "meaning",
                                site->meaning, "device", scope_json_string(context, model)));
}

bool site_is_named_by(const TuningSite *site, const Winner *winner) {
    return !strcmp(winner->kernel, site->kernel) && !strcmp(winner->target, site->target);
}

bool site_is_meant_by(const TuningSite *site, const Winner *winner) {
    return site_is_named_by(site, winner) && (!*winner->meaning || !strcmp(winner->meaning, site->meaning));
}

bool site_allows(const TuningSite *site, const Winner *winner) {
    return winner->only || !winner->key || !winner->config || site_owns(site, winner->config);
}

/* The least of the config's values that covers the size. The kernel may rely on that, as one does that takes a whole
 * row in one block, and then is wrong past it. */
static int64_t covering_value(json_t *config, int64_t size) {
    int64_t least = INT64_MAX;
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
        const json_t *value = json_object_iter_value(at);
        if (json_is_integer(value) && json_integer_value(value) >= size && !is_hint(json_object_iter_key(at)))
            least = MIN(least, json_integer_value(value));
    }
    return least;
}

/* Returns whether the winner holds at this site. */
static bool fill_row(Context *context, const TuningSite *site, const Winner *winner, TableRow *row) {
    if (!site_is_meant_by(site, winner) || (*winner->types && strcmp(winner->types, site->types) != 0) ||
        (winner->key && !includes(winner->key, site->constants, false)))
        return false;
    const bool is_exact = winner->only;
    if (!site_allows(site, winner) || (is_exact && !includes(winner->only, site->other_constants, false)))
        return false;
    const size_t wanted = is_exact ? json_array_size(site->sizes) : (size_t)site->key_count;
    int64_t *sizes = NEW_ARRAY(context, int64_t, wanted), *limits = NEW_ARRAY(context, int64_t, wanted);
    uint32_t count = 0;
    for (; count < wanted; count++) {
        const json_t *values = count < (uint32_t)site->key_count ? winner->key : winner->only;
        const json_t *size = json_object_get(values, size_name(site, count));
        if (!json_is_integer(size))
            break;
        sizes[count] = json_integer_value(size);
        limits[count] = covering_value(winner->config, sizes[count]);
    }
    *row = (TableRow){TABLE_NO_WINNER, is_exact ? REACH_EXACT : REACH_NEAR, count, sizes, is_exact ? NULL : limits};
    return count == wanted || !is_exact;
}

typedef struct {
    Context *context;
    Picks *picks;
    bool may_add;
    VEC(TableRow) rows;
} Table;

static void add_row(Table *table, TableRow row, Pick pick) {
    if (pick.config) {
        const int index =
            table->may_add ? site_add_pick(table->context, table->picks, pick) : site_find_pick(table->picks, pick);
        if (index < 0)
            return;
        row.choice = (uint32_t)index + 1;
    }
    VEC_PUSH(table->context, &table->rows, row);
}

/* Leaves to the cost model what follows from a call's sizes. */
static Knobs without_size_bound(Knobs knobs) {
    knobs.split = knobs.slice = knobs.tail = knobs.repack = knobs.stream = 0;
    return knobs;
}

/* Of rows at one distance the first holds, so these go from the narrowest to the widest.
 *
 * Smaller sizes keep the tile. Larger ones might need another round of programs with it, and so do not. */
static void add_rows(Table *table, TableRow row, Pick pick) {
    const bool has_neighbours = row.reach == REACH_NEAR && row.count;
    const Knobs portable = without_size_bound(pick.knobs);
    if (has_neighbours && memcmp(&portable, &pick.knobs, sizeof portable) != 0) {
        add_row(table, (TableRow){row.choice, REACH_EXACT, row.count, row.sizes, NULL}, pick);
        pick.knobs = portable;
    }
    if (has_neighbours && pick.knobs.grow) {
        add_row(table, (TableRow){row.choice, REACH_NEAR, row.count, row.sizes, .limits = row.sizes}, pick);
        pick.knobs.grow = 0;
    }
    add_row(table, row, pick);
}

DispatchTable site_table(Context *context, const TuningSite *site, const Winners *winners, const char *model,
                         Picks *picks, bool may_add) {
    bool has_model = false;
    for (int i = 0; model && i < winners->count; i++)
        has_model |= site_is_meant_by(site, &winners->items[i]) && !strcmp(winners->items[i].device, model);
    Table table = {context, picks, may_add, {0}};
    for (int i = 0; i < winners->count; i++) {
        const Winner *winner = &winners->items[i];
        const bool is_displaced = has_model && *winner->device && strcmp(winner->device, model) != 0;
        TableRow row;
        if (!is_displaced && fill_row(context, site, winner, &row))
            add_rows(&table, row, (Pick){winner->config, winner->knobs});
    }
    return (DispatchTable){"", table.rows.items, (uint32_t)table.rows.count};
}
