/* tilec check: a verdict on each kernel of some files and folders, for each target, and the causes totalled. */
#include "compiler/files.h"
#include "tools/commands.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char scope_note[] = "names, calls and constructs on every branch; no types, shapes or constexpr values";
static const char *const verdict_names[VERDICT_COUNT] = {"accepted", "needs_change", "cannot"};

typedef struct {
    const char *reason;
    int count, order;
} Cause;

typedef struct {
    const char *name;
    const Target *target;
    int counts[VERDICT_COUNT], noted;
    VEC(Cause) causes;
} Tally;

typedef struct {
    Context *context;
    const CommandLine *line;
    VEC(Tally) tallies;
    json_t *kernels, *errors;
    const char *path;
} Scan;

static void count_cause(Context *context, Tally *tally, const char *reason) {
    for (int i = 0; i < tally->causes.count; i++) {
        if (!strcmp(tally->causes.items[i].reason, reason)) {
            tally->causes.items[i].count++;
            return;
        }
    }
    const Cause cause = {context_copy(context, reason, strlen(reason)), 1, tally->causes.count};
    VEC_PUSH(context, &tally->causes, cause);
}

static json_t *optional_text(Context *context, const char *text) {
    return text ? scope_json_string(context, text) : json_null();
}

static void record(Scan *scan, Tally *tally, const KernelCheck *check) {
    Context *context = scan->context;
    tally->counts[check->verdict]++;
    tally->noted += check->note != NULL;
    if (check->reason)
        count_cause(context, tally, check->reason);
    json_t *kernel = json_pack("{s:o, s:s, s:i, s:s, s:b, s:s, s:o, s:o, s:o}", "file",
                               scope_json_string(context, scan->path), "name", check->name, "line", check->line,
                               "target", tally->name, "ok", check->verdict == VERDICT_ACCEPTED, "verdict",
                               verdict_names[check->verdict], "reason", optional_text(context, check->reason), "where",
                               optional_text(context, check->place), "note", optional_text(context, check->note));
    json_array_append(scan->kernels, scope_json(context, kernel));
    if (scan->line->json)
        return;
    static const char *const words[VERDICT_COUNT] = {"accepted", "needs a change", "cannot compile"};
    printf("%s:%d: %s: %s for %s\n", scan->path, check->line, check->name, words[check->verdict], tally->name);
    if (check->reason)
        printf("    %s: %s\n", check->place, check->reason);
    if (check->note)
        printf("    %s\n", check->note);
}

static void check_file(Context *context, void *data) {
    Scan *scan = data;
    Frontend *frontend = frontend_open(context, scan->path, &scan->line->options.frontend);
    for (Tally *tally = scan->tallies.items; tally < scan->tallies.items + scan->tallies.count; tally++) {
        int count;
        const KernelCheck *checks = frontend_check(frontend, tally->target, &count);
        for (int i = 0; i < count; i++)
            record(scan, tally, &checks[i]);
    }
}

static void note_error(Scan *scan, const char *message) {
    json_t *error = json_pack("{s:o, s:o}", "file", scope_json_string(scan->context, scan->path), "reason",
                              scope_json_string(scan->context, scope_reason(message)));
    json_array_append(scan->errors, scope_json(scan->context, error));
    (void)fprintf(stderr, "%s%s\n", scope_reason(message) == message ? "" : "tilec: ", message);
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void close_tree(void *tree) {
    fts_close(tree);
}

/* Inside a folder, hidden names and links to folders are passed by. */
static void check_tree(Scan *scan, const char *root) {
    FTS *tree = fts_open((char *[]){(char *)root, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
    if (!tree)
        context_fail(scan->context, NOWHERE, "cannot read %s: %s", root, strerror(errno));
    context_defer(scan->context, close_tree, tree);
    for (FTSENT *entry; (entry = fts_read(tree));) {
        const char *extension = file_extension(entry->fts_name);
        const bool is_source = (entry->fts_info == FTS_F || entry->fts_info == FTS_SL) &&
                               (!strcmp(extension, ".py") || !strcmp(extension, ".tile"));
        const char *error = NULL;
        scan->path = entry->fts_path;
        if (entry->fts_level && *entry->fts_name == '.')
            fts_set(tree, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR)
            error = context_format(scan->context, "error: cannot read %s: %s", scan->path, strerror(entry->fts_errno));
        else if (is_source || (!entry->fts_level && entry->fts_info != FTS_D && entry->fts_info != FTS_DP))
            error = scope_try(scan->context, check_file, scan);
        if (error)
            note_error(scan, error);
    }
}

static int by_count(const void *a, const void *b) {
    const Cause *first = a;
    const Cause *second = b;
    return first->count != second->count ? second->count - first->count : first->order - second->order;
}

static void print_tally(const Tally *tally) {
    printf("\n%s: %d accepted, %d need a change, %d cannot compile\n", tally->name, tally->counts[VERDICT_ACCEPTED],
           tally->counts[VERDICT_NEEDS_CHANGE], tally->counts[VERDICT_CANNOT]);
    for (int i = 0; i < tally->causes.count; i++)
        printf("%6d  %s\n", tally->causes.items[i].count, tally->causes.items[i].reason);
    if (tally->noted)
        printf("%6d  of the accepted need their constants given in a --signature\n", tally->noted);
}

static json_t *tally_json(Context *context, const Tally *tally) {
    json_t *causes = scope_json(context, json_array());
    for (int i = 0; i < tally->causes.count; i++)
        json_array_append_new(causes, json_pack("{s:o, s:i}", "reason",
                                                scope_json_string(context, tally->causes.items[i].reason), "count",
                                                tally->causes.items[i].count));
    json_t *json = scope_json(context, json_pack("{s:s, s:O}", "target", tally->name, "causes", causes));
    for (int i = 0; i < VERDICT_COUNT; i++)
        json_object_set_new(json, verdict_names[i], json_integer(tally->counts[i]));
    return json;
}

void command_check(Context *context, CommandLine *line) {
    Scan scan = {context, line, .kernels = scope_json(context, json_array()),
                 .errors = scope_json(context, json_array())};
    if (!line->targets.count)
        VEC_PUSH(context, &line->targets, "cpu");
    for (int i = 0; i < line->targets.count; i++) {
        Destinations chips = {0};
        destination_add(context, &chips, line->targets.items[i]);
        VEC_PUSH(context, &scan.tallies, (Tally){line->targets.items[i], .target = chips.items[0].target});
    }
    for (int i = 0; i < line->arguments.count; i++)
        check_tree(&scan, line->arguments.items[i]);

    json_t *totals = scope_json(context, json_array());
    int refused = 0;
    for (Tally *tally = scan.tallies.items; tally < scan.tallies.items + scan.tallies.count; tally++) {
        if (tally->causes.count)
            qsort(tally->causes.items, (size_t)tally->causes.count, sizeof(Cause), by_count);
        refused += tally->counts[VERDICT_NEEDS_CHANGE] + tally->counts[VERDICT_CANNOT];
        json_array_append(totals, tally_json(context, tally));
        if (!line->json)
            print_tally(tally);
    }
    if (line->json)
        command_print_json(context,
                           scope_json(context, json_pack("{s:O, s:O, s:O, s:s}", "kernels", scan.kernels, "totals",
                                                         totals, "errors", scan.errors, "checked", scope_note)));
    else
        printf("\nChecked only %s.\n", scope_note);
    (void)fflush(stdout);
    if (json_array_size(scan.errors))
        context_fail(context, NOWHERE, "some files could not be read");
    if (refused)
        context_fail(context, NOWHERE, "some kernels are not accepted");
}
