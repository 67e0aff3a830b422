/* tilec verify: findings and mismatches go to standard error as any other fault does, and the summary to
 * standard output. */
#include "compiler/inspect/verification.h"
#include "tools/arguments.h"
#include "tools/array_files.h"
#include "tools/commands.h"
#include "tools/fields.h"
#include "tools/terminal.h"

#include <stdio.h>
#include <string.h>

/* Each is NAME=FILE, a .npy file for the first result, or a folder as `run --save` writes. */
typedef struct {
    Words given;
    bool *was_used;
} Expectations;

static const Tensor *find_expected(Context *context, const char *name, void *data) {
    const Expectations *expectations = data;
    for (int i = 0; i < expectations->given.count; i++) {
        const char *word = expectations->given.items[i], *path = context_format(context, "%s/%s.npy", word, name);
        const size_t length = strlen(name);
        if (!strncmp(word, name, length) && word[length] == '=')
            path = word + length + 1;
        else if (!strcmp(name, "result0") && !strcmp(file_extension(word), ".npy") && file_exists(word))
            path = word;
        else if (!file_exists(path))
            continue;
        expectations->was_used[i] = true;
        return npy_read(context, path);
    }
    return NULL;
}

static const char *show_worst(Context *context, const json_t *output, const char *measure) {
    const json_t *worst = json_object_get(output, measure), *index = json_object_get(worst, "index");
    Text text = {0};
    text_printf(context, &text, "%.3g", field_number(worst, "error"));
    for (size_t i = 0; i < json_array_size(index); i++)
        text_printf(context, &text, "%s%.0f%s", i ? ", " : " at [", json_number_value(json_array_get(index, i)),
                    i + 1 == json_array_size(index) ? "]" : "");
    return text.bytes;
}

static void print_output(Context *context, const json_t *output) {
    const double elements = field_number(output, "elements"), compared = field_number(output, "compared");
    printf("  %s %s: ", field_text(output, "name"), field_text(output, "type"));
    if (compared < elements)
        printf("%.0f elements compared, ", compared);
    if (field_number(output, "mismatches") > 0)
        printf("%.0f out of tolerance, ", field_number(output, "mismatches"));
    printf("tolerance %.2g\n", field_number(output, "tolerance"));
    if (compared > 0)
        printf("    largest error: absolute %s, relative %s, ULPs %s\n", show_worst(context, output, "absolute"),
               show_worst(context, output, "relative"), show_worst(context, output, "ulps"));
}

static void print_device(Context *context, const json_t *device) {
    const json_t *ok = json_object_get(device, "ok"), *mismatch = json_object_get(device, "mismatch");
    const char *name = field_text(device, "device"), *reason = field_text(device, "reason");
    double compared = 0;
    EACH_ITEM (output, device, "outputs")
        compared += field_number(output, "compared");
    printf("%s: %s\n", name,
           json_is_null(ok) ? context_format(context, "not run: %s", reason)
           : *reason        ? (json_object_get(device, "outputs") ? "inconclusive" : "failed")
           : mismatch       ? "differs"
           : compared > 0   ? "agrees"
                            : "ran, with nothing to compare");
    EACH_ITEM (output, device, "outputs")
        print_output(context, output);
    if (mismatch)
        terminal_report(stderr, field_text(mismatch, "text"));
    else if (json_is_false(ok))
        terminal_report(stderr, reason);
}

static void print_report(Context *context, const json_t *report) {
    EACH_ITEM (launch, report, "launches") {
        const double programs = field_number(launch, "programs"), checked = field_number(launch, "checked");
        if (checked < programs)
            printf("%s: checked a sample of %.0f of its %.0f programs, edges first; --programs all checks every one\n",
                   field_text(launch, "kernel"), checked, programs);
        else
            printf("%s: checked %.0f program%s\n", field_text(launch, "kernel"), programs, programs == 1 ? "" : "s");
    }
    EACH_ITEM (finding, report, "findings")
        terminal_report(stderr, field_text(finding, "text"));
    if (!json_is_true(json_object_get(report, "safe")))
        puts("no device was run, since the kernel could crash it or give other results each time");
    EACH_ITEM (device, report, "devices")
        print_device(context, device);
}

void command_verify(Context *context, CommandLine *line) {
    Expectations expectations = {line->expected, NEW_ARRAY(context, bool, line->expected.count)};
    const Words devices = line->device ? command_line_split(context, line->device, ',') : (Words){0};
    const Verification task = {arguments_subject(context, line, &(Words){0}),
                               devices.items,
                               devices.count,
                               line->expected.count ? find_expected : NULL,
                               &expectations,
                               line->tolerance,
                               line->programs};
    command_expect_kernels();
    const int saved = command_divert_output(line);
    const json_t *report = verification_run(context, &task);
    command_restore_output(saved);
    for (int i = 0; i < line->expected.count; i++)
        if (!expectations.was_used[i])
            context_fail(context, NOWHERE,
                         "--expect %s is for none of the call's arrays; give NAME=FILE.npy, where NAME is an argument "
                         "or result0, result1..., or a folder of such files",
                         line->expected.items[i]);
    if (line->json)
        command_print_json(context, report);
    else
        print_report(context, report);
    if (!json_is_true(json_object_get(report, "ok")))
        context_fail(context, NOWHERE, "%s did not pass", line->request.name);
}
