/* tilec FILE: the output's extension says whether it is a bundle, an object with its header, or one variant's code. */
#include "compiler/files.h"
#include "compiler/launcher.h"
#include "tools/c_header.h"
#include "tools/commands.h"
#include "tools/elf_object.h"

#include <stdio.h>
#include <string.h>

typedef struct {
    const char *extension;
    const char *drivers[2]; /* of a single variant's code: the targets that have it, the default first */
    CodeForm form;
    bool is_object;
} Format;

static const Format formats[] = {
    {.extension = ".tilebin"},
    {.extension = ""},
    {.extension = ".o", .is_object = true},
    {.extension = ".spv", .drivers = {"level-zero", "vulkan"}},
    {.extension = ".ll", .drivers = {"cpu", "cuda"}, .form = CODE_LLVM_TEXT},
    {.extension = ".s", .drivers = {"cpu"}, .form = CODE_ASSEMBLY},
    {.extension = ".ptx", .drivers = {"cuda"}, .form = CODE_ASSEMBLY},
};

static const Format *choose_format(Context *context, CommandLine *line) {
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (!strcmp(file_extension(line->output), formats[i].extension))
            return &formats[i];
    command_line_fail(context, line, "the output's name must end in .tilebin, .o, .ptx, .spv, .ll or .s, unlike %s",
                      line->output);
}

static Destinations choose_destinations(Context *context, CommandLine *line, const Format *format) {
    Destinations destinations = {0};
    for (int i = 0; i < line->targets.count; i++)
        destination_add(context, &destinations, line->targets.items[i]);
    if (!format->drivers[0]) {
        if (!destinations.count)
            destination_add_all(context, &destinations);
        return destinations;
    }

    if (!destinations.count)
        destination_add(context, &destinations, format->drivers[0]);
    const char *driver = destinations.items[0].driver;
    if (line->targets.count > 1)
        command_line_fail(context, line, "a %s file holds code for one target", format->extension);
    if (strcmp(driver, format->drivers[0]) != 0 && (!format->drivers[1] || strcmp(driver, format->drivers[1]) != 0))
        command_line_fail(context, line, "the %s target has no %s form", driver, format->extension);
    destinations.count = 1;
    return destinations;
}

static Bytes compile_one_variant(Context *context, CommandLine *line, const Compilation *compilation) {
    if (!compilation->variant_count)
        context_fail(context, NOWHERE, "%s launches no kernel, so there is no code to write", line->options.path);
    if (line->variant >= compilation->variant_count)
        command_line_fail(context, line, "--variant must be below %d", compilation->variant_count);
    const VariantTask *task = &compilation->variants[line->variant];
    variants_compile(context, task, 1, &line->options.emit);
    if (compilation->variant_count > 1 && !line->json)
        printf("%s holds variant %d of %d for %s; --variant picks another\n", line->output, line->variant,
               compilation->variant_count, destination_name(context, task->destination));
    return (Bytes){task->kernel->code.bytes, task->kernel->code.length};
}

static Bytes bytes_of(Text text) {
    return (Bytes){text.bytes, text.length};
}

static json_t *untuned_targets(Context *context, const Compilation *compilation) {
    json_t *names = scope_json(context, json_array());
    for (int i = 0; i < compilation->bundle.section_count; i++) {
        const BundleSection *section = &compilation->bundle.sections[i];
        const char *name = context_format(context, "%s:%s", section->target, section->chip);
        if (advice_is_untuned(compilation->advisory, name))
            json_array_append_new(names, json_string(name));
    }
    return names;
}

static void report_untuned(const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        printf("%s%s", i ? ", " : "untuned: ", json_string_value(json_array_get(names, i)));
    if (json_array_size(names))
        puts("; the cost model chooses their configs until `tilec tune` has");
}

static void report(Context *context, const Compilation *compilation, const OutputFile *files, int file_count) {
    json_t *outputs = scope_json(context, json_array()), *entries = scope_json(context, json_array());
    json_t *targets = scope_json(context, json_array()), *sources = scope_json(context, json_array());
    for (int i = 0; i < file_count; i++)
        json_array_append_new(outputs, scope_json_string(context, files[i].path));
    for (int i = 0; i < compilation->entry_count; i++)
        json_array_append_new(entries, scope_json_string(context, compilation->entries[i].name));
    for (int i = 0; i < compilation->bundle.section_count; i++)
        json_array_append_new(targets, json_sprintf("%s:%s", compilation->bundle.sections[i].target,
                                                    compilation->bundle.sections[i].chip));
    int source_count;
    const Source *const *read = frontend_sources(compilation->frontend, &source_count);
    for (int i = 0; i < source_count; i++)
        json_array_append_new(sources, scope_json_string(context, read[i]->path));
    json_t *json =
        json_pack("{s:O, s:I, s:O, s:O, s:i, s:O, s:O}", "outputs", outputs, "bytes", (json_int_t)files[0].body.length,
                  "entries", entries, "targets", targets, "variants", compilation->variant_count, "sources", sources,
                  "untuned", untuned_targets(context, compilation));
    command_print_json(context, scope_json(context, json));
}

void command_compile(Context *context, CommandLine *line) {
    CompileOptions *options = &line->options;
    if (launcher_is_bundle(options->path))
        context_fail(context, NOWHERE, "%s is compiled already; `tilec run` calls it", options->path);
    if (!options->tuning.keeps_candidates && (options->tuning.sweep_count || line->tune.has_knobs))
        command_line_fail(context, line, "--sweep and --knobs are for `tilec tune`, or need --keep-candidates");
    if (!line->output)
        line->output = file_with_extension(context, file_name(options->path), ".tilebin");
    const Format *format = choose_format(context, line);
    const Destinations destinations = choose_destinations(context, line, format);
    const char *stem = file_with_extension(context, file_name(line->output), "");
    const char *prefix = c_header_identifier(context, line->out_name ? line->out_name : stem);
    options->emit.form = format->form;
    compiler_read_winners(context, options, line->tuned_files.items, line->tuned_files.count);

    const Compilation compilation =
        compiler_plan(context, options, line->request.name ? &line->request : NULL, destinations);
    OutputFile files[2] = {{.path = line->output}, {.path = file_with_extension(context, line->output, ".h")}};
    files[0].body = format->drivers[0] ? compile_one_variant(context, line, &compilation)
                                       : bytes_of(compiler_finish(context, options, &compilation));
    if (format->is_object) {
        files[0].body = bytes_of(elf_object_write(context, c_header_symbol(context, prefix), files[0].body));
        files[1].body = bytes_of(c_header_write(context, prefix, compilation.entries, compilation.entry_count));
    }
    const int file_count = format->is_object ? 2 : 1;
    for (int i = 0; i < file_count; i++)
        if (file_same(files[i].path, options->path))
            context_fail(context, NOWHERE, "writing %s would replace the source", files[i].path);
    file_write_all(context, files, file_count);
    if (line->json)
        report(context, &compilation, files, file_count);
    else
        report_untuned(untuned_targets(context, &compilation));
}
