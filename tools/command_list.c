/* tilec list: what a bundle holds. It needs no device. */
#include "compiler/contents.h"
#include "compiler/launcher.h"
#include "tools/commands.h"
#include "tools/fields.h"

#include <stdio.h>

static json_t *entry_json(Context *context, const tile_entry *entry) {
    json_t *parameters = scope_json(context, json_array());
    for (const tile_parameter *one = entry->parameters; one < entry->parameters + entry->parameter_count; one++)
        json_array_append_new(parameters,
                              json_pack("{s:o, s:o*}", "name", scope_json_string(context, one->name), "default",
                                        one->has_default ? command_value_json(context, one->default_value) : NULL));
    return json_pack("{s:o, s:O}", "name", scope_json_string(context, entry->name), "parameters", parameters);
}

static json_t *bundle_json(Context *context, const tile_bundle *bundle) {
    json_t *entries = scope_json(context, json_array());
    for (int i = 0; tile_bundle_entry(bundle, i); i++)
        json_array_append_new(entries, entry_json(context, tile_bundle_entry(bundle, i)));
    return scope_json(context, json_pack("{s:O, s:O, s:b, s:b}", "entries", entries, "targets",
                                         contents_sections(context, bundle), "tuned", contents_has_winners(bundle),
                                         "keeps_candidates", advice_keeps_candidates(bundle)));
}

static const char *literal_text(Context *context, const json_t *value) {
    if (json_is_boolean(value))
        return json_is_true(value) ? "True" : "False";
    return json_is_null(value) ? "None" : scope_json_text(context, value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

static void print_entry(Context *context, const json_t *entry) {
    printf("  %s(", field_text(entry, "name"));
    EACH_ITEM (parameter, entry, "parameters") {
        const json_t *value = json_object_get(parameter, "default");
        printf("%s%s%s%s", parameter_at ? ", " : "", field_text(parameter, "name"), value ? "=" : "",
               value ? literal_text(context, value) : "");
    }
    puts(")");
}

/* As in "cuda:sm_80  8 of add_kernel, 2 of copy". */
static void print_target(Context *context, const json_t *target) {
    json_t *counts = scope_json(context, json_object());
    EACH_ITEM (variant, target, "variants") {
        const char *kernel = field_text(variant, "kernel");
        json_object_set_new(counts, kernel, json_integer((json_int_t)field_number(counts, kernel) + 1));
    }
    printf("  %-22s", field_text(target, "target"));
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at))
        printf("%s %.0f of %s", at == json_object_iter(counts) ? "" : ",",
               json_number_value(json_object_iter_value(at)), json_object_iter_key(at));
    puts(json_object_size(counts) ? "" : " none");
}

void command_list(Context *context, CommandLine *line) {
    if (!launcher_is_bundle(line->options.path))
        command_line_fail(context, line, "%s is no .tilebin; `tilec check` lists a source's kernels",
                          line->options.path);
    const json_t *report = bundle_json(context, advice_list_bundle(context, line->options.path));
    if (line->json) {
        command_print_json(context, report);
        return;
    }
    puts("entries:");
    EACH_ITEM (entry, report, "entries")
        print_entry(context, entry);
    puts("variants:");
    EACH_ITEM (target, report, "targets")
        print_target(context, target);
    printf("it holds %s winners of tuning%s\n", json_is_true(json_object_get(report, "tuned")) ? "the" : "no",
           json_is_true(json_object_get(report, "keeps_candidates")) ? ", and can be tuned where it runs" : "");
}
