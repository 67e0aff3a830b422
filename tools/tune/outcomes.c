#include "tools/tune/outcomes.h"

#include "tools/commands.h"
#include "tools/fields.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TIMED_ROWS = 20 };

static const char *reason_of(const Candidate *original) {
    if (original->fate == FATE_RULED_OUT)
        return "the cost model rules it out; --exhaustive tries it";
    return original->fate == FATE_DROPPED ? original->reason : "the budget ran out";
}

static json_t *candidate_json(Context *context, const Candidate *candidate, const json_t *kernel) {
    static const char *const statuses[] = {
        [FATE_UNTRIED] = "untried", [FATE_TIMED] = "timed", [FATE_RULED_OUT] = "ruled out", [FATE_DROPPED] = "dropped"};
    const Candidate *original = search_original(candidate);
    const bool is_timed = original->fate == FATE_TIMED;
    json_t *json =
        json_pack("{s:O, s:O, s:O, s:b, s:s}", "kernel", kernel, "config", candidate->pick.config, "knobs",
                  winners_knobs_json(context, candidate->pick.knobs), "ok", is_timed, "status",
                  is_timed && candidate->twin && original->pick.config ? "duplicate" : statuses[original->fate]);
    json_object_set_new(json, is_timed ? "seconds" : "reason",
                        is_timed ? json_real(original->seconds) : scope_json_string(context, reason_of(original)));
    return json;
}

json_t *outcomes_describe(Context *context, const SearchResult *result, json_t *record, json_t *best) {
    json_t *candidates = scope_json(context, json_array());
    for (int i = 0; i < result->candidates.count; i++) {
        const Candidate *candidate = result->candidates.items[i];
        const bool is_news = candidate->fate == FATE_TIMED || candidate->fate == FATE_DROPPED;
        if (candidate->pick.config && (candidate->is_listed || is_news))
            json_array_append_new(candidates, candidate_json(context, candidate, json_object_get(record, "kernel")));
    }
    return scope_json(context, json_pack("{s:O, s:O, s:b, s:b, s:O}", "winner", record, "best", best, "keeps_default",
                                         result->winner == result->by_default, "complete", result->is_complete,
                                         "candidates", candidates));
}

/* As in "BLOCK=64 num_warps=4". */
static const char *settings_text(Context *context, json_t *settings) {
    Text text = {0};
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at))
        text_printf(context, &text, "%s%s=%s", text.length ? " " : "", json_object_iter_key(at),
                    scope_json_text(context, json_object_iter_value(at), JSON_ENCODE_ANY));
    return text.length ? text.bytes : "";
}

static const char *pick_text(Context *context, const json_t *pick) {
    const char *config = settings_text(context, json_object_get(pick, "config"));
    const char *knobs = settings_text(context, json_object_get(pick, "knobs"));
    return context_format(context, "%s%s%s%s", *config ? config : "as written", *knobs ? "  [" : "", knobs,
                          *knobs ? "]" : "");
}

static double number_of(const json_t *object, const char *name) {
    return json_object_get(object, name) ? json_number_value(json_object_get(object, name)) : INFINITY;
}

typedef struct {
    const json_t *candidate;
    double seconds;
    size_t order;
} Row;

static int compare_rows(const void *first, const void *second) {
    const Row *a = first, *b = second;
    return a->seconds != b->seconds ? (a->seconds > b->seconds) - (a->seconds < b->seconds)
                                    : (a->order > b->order) - (a->order < b->order);
}

static void print_ranking(Context *context, const json_t *candidates) {
    const size_t count = json_array_size(candidates);
    Row *rows = NEW_ARRAY(context, Row, count + 1);
    size_t timed = 0;
    for (size_t i = 0; i < count; i++) {
        rows[i] = (Row){json_array_get(candidates, i), number_of(json_array_get(candidates, i), "seconds"), i};
        timed += isfinite(rows[i].seconds) != 0;
    }
    qsort(rows, count, sizeof *rows, compare_rows);
    for (size_t i = 0; i < count; i++) {
        const char *pick = pick_text(context, rows[i].candidate), *status = field_text(rows[i].candidate, "status");
        if (i >= timed)
            printf("%15s  %s: %s\n", status, pick, field_text(rows[i].candidate, "reason"));
        else if (i < MOST_TIMED_ROWS)
            printf("%4zu %10s  %s%s\n", i + 1, command_format_seconds(context, rows[i].seconds), pick,
                   strcmp(status, "timed") ? "  (the same code as another)" : "");
        else if (i == MOST_TIMED_ROWS)
            printf("%15s  %zu slower ones\n", "and", timed - i);
    }
}

void outcomes_print(Context *context, const json_t *outcome) {
    const json_t *winner = json_object_get(outcome, "winner");
    printf("%s (%s) %s\n", field_text(winner, "kernel"), field_text(winner, "types"),
           settings_text(context, json_object_get(winner, "key")));
    print_ranking(context, json_object_get(outcome, "candidates"));
    const double seconds = number_of(winner, "seconds"), by_default = number_of(winner, "default_seconds");
    if (json_is_true(json_object_get(outcome, "keeps_default")))
        printf("best: the default, at %s; nothing beats it by more than the noise\n",
               command_format_seconds(context, seconds));
    else if (isfinite(by_default) && seconds > 0)
        printf("best: %s, %.2f times as fast as the default\n", pick_text(context, winner), by_default / seconds);
    else
        printf("best: %s\n", pick_text(context, winner));
    (void)fflush(stdout);
}

static bool has_several_kernels(json_t *outcomes) {
    const json_t *first = json_object_get(json_array_get(outcomes, 0), "winner");
    for (size_t i = 1; i < json_array_size(outcomes); i++)
        if (strcmp(field_text(json_object_get(json_array_get(outcomes, i), "winner"), "kernel"),
                   field_text(first, "kernel")) != 0)
            return true;
    return false;
}

/* With several kernels, the names in "best" have their kernel's before them, as in a sweep. */
json_t *outcomes_summarise(Context *context, json_t *outcomes) {
    json_t *best = scope_json(context, json_object()), *candidates = scope_json(context, json_array());
    json_t *results = scope_json(context, json_array()), *seconds = NULL;
    const bool has_prefixes = has_several_kernels(outcomes);
    for (size_t i = 0; i < json_array_size(outcomes); i++) {
        json_t *outcome = json_array_get(outcomes, i), *config = json_object_get(outcome, "best");
        const json_t *winner = json_object_get(outcome, "winner");
        const char *prefix = has_prefixes ? context_format(context, "%s.", field_text(winner, "kernel")) : "";
        for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at))
            json_object_set(best, context_format(context, "%s%s", prefix, json_object_iter_key(at)),
                            json_object_iter_value(at));
        seconds = json_object_get(winner, "seconds");
        json_t *own = json_object_get(outcome, "candidates"), *result = json_copy(outcome);
        for (size_t j = 0; j < json_array_size(own); j++)
            json_object_set_new(json_array_get(own, j), "result", json_integer((json_int_t)i));
        json_array_extend(candidates, own);
        json_object_del(result, "candidates");
        json_array_append_new(results, result);
    }
    return scope_json(context, json_pack("{s:O, s:O*, s:O, s:O}", "best", best, "seconds", seconds, "candidates",
                                         candidates, "results", results));
}
