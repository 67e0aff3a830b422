/* tilec profile */
#include "compiler/files.h"
#include "compiler/inspect/profile.h"
#include "tools/arguments.h"
#include "tools/commands.h"
#include "tools/fields.h"
#include "tools/profile_page.h"
#include "tools/terminal.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LINES_SHOWN = 6, ACCESSES_SHOWN = 12, KERNELS_SHOWN = 8, SOURCE_COLUMNS = 90 };

static OtherRun read_run(Context *context, const char *path) {
    const Bytes bytes = file_map_text(context, path);
    json_error_t error;
    json_t *report = json_loadb(bytes.length ? bytes.bytes : "", bytes.length, 0, &error);
    if (!report)
        context_fail(context, NOWHERE, "%s is not JSON: %s, on line %d", path, error.text, error.line);
    scope_json(context, report);
    if (!json_is_array(json_object_get(report, "lines")) && !json_is_array(json_object_get(report, "candidates")))
        context_fail(context, NOWHERE, "%s is not what `tilec profile --json` or `tilec tune --json` prints", path);
    return (OtherRun){file_name(path), report};
}

static void print_more(const json_t *report, const char *name, size_t shown) {
    if (field_count(report, name) > shown)
        printf("  and %zu more\n", field_count(report, name) - shown);
}

static void print_lines(const json_t *report) {
    printf("\ncost by line (%s):\n",
           json_is_true(json_object_get(report, "lines_measured")) ? "measured" : "estimated");
    EACH_ITEM (line, report, "lines") {
        const char *source = field_text(line, "source");
        source += strspn(source, " \t");
        if (line_at < LINES_SHOWN && field_number(line, "share") >= 0.005)
            printf("  %3.0f%%  %s:%-4.0f %.*s\n", 100 * field_number(line, "share"),
                   file_name(field_text(line, "file")), field_number(line, "line"),
                   terminal_fit(source, SOURCE_COLUMNS), source);
    }
}

static void print_schedule(Context *context, const json_t *report) {
    puts("\nloads and stores:");
    EACH_ITEM (access, report, "accesses") {
        const char *guard = field_text(access, "failed_guard");
        if (access_at < ACCESSES_SHOWN)
            printf("  line %.0f, %s %s: %s%s%s\n", field_number(access, "line"), field_text(access, "kind"),
                   field_text(access, "buffer"), profile_mechanism(context, access), *guard ? ", since " : "", guard);
    }
    print_more(report, "accesses", ACCESSES_SHOWN);
    puts("\nkernels:");
    EACH_ITEM (kernel, report, "kernels")
        if (kernel_at < KERNELS_SHOWN)
            printf("  %s: %s\n", field_text(kernel, "name"), profile_resources(context, kernel));
    print_more(report, "kernels", KERNELS_SHOWN);
}

static void print_report(Context *context, const json_t *report, const OtherRun *others, int other_count) {
    printf("%s on %s: %s\n%s\n", field_text(report, "name"), field_text(report, "device"),
           profile_verdict(context, report), profile_totals(context, report));
    for (int i = 0; i < other_count; i++) {
        const double before = field_number(others[i].report, "seconds"), now = field_number(report, "seconds");
        if (before > 0 && now > 0 && json_object_get(others[i].report, "lines"))
            printf("%.2f times as fast as %s (%s)\n", before / now, others[i].name,
                   command_format_seconds(context, before));
    }
    print_lines(report);
    print_schedule(context, report);
    if (json_object_get(report, "fault"))
        terminal_report(stderr, field_text(json_object_get(report, "fault"), "text"));
    EACH_ITEM (advice, report, "advice") {
        puts("");
        terminal_report(stdout, field_text(advice, "text"));
    }
}

void command_profile(Context *context, CommandLine *line) {
    Words inputs = {0};
    const Subject subject = arguments_subject(context, line, &inputs);
    VEC_PUSH(context, &inputs, line->options.path);
    VEC_PUSH(context, &inputs, winners_default_path(context, line->options.path));
    for (int i = 0; i < line->tuned_files.count; i++)
        VEC_PUSH(context, &inputs, line->tuned_files.items[i]);
    OtherRun *others = NEW_ARRAY(context, OtherRun, line->compared.count);
    for (int i = 0; i < line->compared.count; i++) {
        others[i] = read_run(context, line->compared.items[i]);
        VEC_PUSH(context, &inputs, line->compared.items[i]);
    }
    for (int i = 0; line->html && i < inputs.count; i++)
        if (file_same(line->html, inputs.items[i]))
            context_fail(context, NOWHERE, "--html would replace the input %s; name another file", line->html);

    const Device *device = device_open(context, line->device);
    Text symbols = {0};
    command_expect_kernels();
    device_silence(device);
    const int saved = command_divert_output(line);
    const json_t *report = profile_run(context, &subject, device, line->options.emit.keeps_lines ? &symbols : NULL);
    command_restore_output(saved);
    VEC(OutputFile) files = {0};
    if (line->html) {
        const Text page = profile_page(context, report, others, line->compared.count);
        VEC_PUSH(context, &files, (OutputFile){.path = line->html, .body = {page.bytes, page.length}});
    }
    if (symbols.length) /* where `perf` looks */
        VEC_PUSH(context, &files,
                 (OutputFile){.path = context_format(context, "/tmp/perf-%d.map", (int)getpid()),
                              .body = {symbols.bytes, symbols.length}});
    file_write_all(context, files.items, files.count);
    if (line->json)
        command_print_json(context, report);
    else
        print_report(context, report, others, line->compared.count);
}
