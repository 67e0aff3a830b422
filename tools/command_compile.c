/* tilec FILE: the output's extension says whether it is a bundle, an object with its header, or one variant's code. */
#include "compiler/files.h"
#include "compiler/launcher.h"
#include "tools/c_header.h"
#include "tools/commands.h"
#include "tools/depfile.h"
#include "tools/elf_object.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    const char *extension;
    const char *drivers[2]; /* of a single variant's code: the targets that have it, the default first */
    CodeForm form;
    bool is_object;
} Format;

typedef VEC(OutputFile) OutputFiles;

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

static Text compile_one_variant(Context *context, CommandLine *line, const Compilation *compilation) {
    if (!compilation->variant_count)
        context_fail(context, NOWHERE, "%s launches no kernel, so there is no code to write", line->options.path);
    if (line->variant >= compilation->variant_count)
        command_line_fail(context, line, "--variant must be below %d", compilation->variant_count);
    const VariantTask *task = &compilation->variants[line->variant];
    variants_compile(context, task, 1, &line->options.emit);
    if (compilation->variant_count > 1 && !line->json)
        printf("%s holds variant %d of %d for %s; --variant picks another\n", line->output, line->variant,
               compilation->variant_count, destination_name(context, task->destination));
    Text code = {0};
    text_append(context, &code, task->kernel->code.bytes, task->kernel->code.length);
    return code;
}

/* An object is for x86-64, unless the only CPU that it has code for is Arm's. */
static uint16_t choose_machine(const Bundle *bundle) {
    uint16_t machine = EM_X86_64;
    for (int i = 0; i < bundle->section_count; i++) {
        if (strcmp(bundle->sections[i].target, "cpu") != 0)
            continue;
        if (strcmp(bundle->sections[i].chip, "aarch64") != 0)
            return EM_X86_64;
        machine = EM_AARCH64;
    }
    return machine;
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
        puts("; the cost model chooses their configs until you run `tilec tune`");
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

/* The source, what it imports, and the tuning results. */
static Words list_inputs(Context *context, const CommandLine *line, const Compilation *compilation) {
    Words inputs = {0};
    int count;
    const Source *const *sources = frontend_sources(compilation->frontend, &count);
    for (int i = 0; i < count; i++)
        VEC_PUSH(context, &inputs, sources[i]->path);
    for (int i = 0; i < line->tuned_files.count; i++)
        VEC_PUSH(context, &inputs, line->tuned_files.items[i]);
    const char *beside = winners_default_path(context, line->options.path);
    if (!line->tuned_files.count && file_exists(beside))
        VEC_PUSH(context, &inputs, beside);
    return inputs;
}

static void write_outputs(Context *context, const OutputFiles *files, Words inputs) {
    for (int i = 0; i < files->count; i++) {
        const char *path = files->items[i].path;
        for (int j = 0; j < inputs.count; j++)
            if (file_same(path, inputs.items[j]))
                context_fail(context, NOWHERE, "writing %s would replace the source", path);
        for (int j = 0; j < i; j++)
            if (!strcmp(path, files->items[j].path) || file_same(path, files->items[j].path))
                context_fail(context, NOWHERE, "%s would be written twice", path);
    }
    file_write_all(context, files->items, files->count);
}

static void add_output(Context *context, OutputFiles *files, const char *path, Text text) {
    VEC_PUSH(context, files, (OutputFile){.path = path, .body = {text.bytes, text.length}});
}

static void add_object(Context *context, OutputFiles *files, const CommandLine *line, const Compilation *compilation) {
    const char *stem = file_with_extension(context, file_name(line->output), "");
    const HeaderNames names = {text_identifier(context, line->out_name ? line->out_name : stem),
                               .prefix_is_function = line->out_name && line->request.name};
    const Text bundle = compiler_finish(context, &line->options, compilation);
    add_output(context, files, line->output,
               elf_object_write(context, choose_machine(&compilation->bundle), c_header_symbol(context, names.prefix),
                                bundle));
    add_output(context, files, file_with_extension(context, line->output, ".h"),
               c_header_write(context, names, compilation->entries, compilation->entry_count));
}

void command_compile(Context *context, CommandLine *line) {
    CompileOptions *options = &line->options;
    if (launcher_is_bundle(options->path))
        context_fail(context, NOWHERE, "%s is compiled already; `tilec run` calls it", options->path);
    if (!options->tuning.keeps_candidates && (options->tuning.sweep_count || line->tune.has_knobs))
        command_line_fail(context, line, "--sweep and --knobs are for `tilec tune`, or need --keep-candidates");
    if (!line->output && line->out_name)
        line->output = context_format(context, "%s.o", line->out_name);
    if (!line->output)
        line->output = file_with_extension(context, file_name(options->path), ".tilebin");
    const Format *format = choose_format(context, line);
    const Destinations destinations = choose_destinations(context, line, format);
    options->emit.form = format->form;
    compiler_read_winners(context, options, line->tuned_files.items, line->tuned_files.count);

    const Compilation compilation =
        compiler_plan(context, options, line->request.name ? &line->request : NULL, destinations);
    OutputFiles files = {0};
    if (format->is_object)
        add_object(context, &files, line, &compilation);
    else if (format->drivers[0])
        add_output(context, &files, line->output, compile_one_variant(context, line, &compilation));
    else
        add_output(context, &files, line->output, compiler_finish(context, options, &compilation));
    const Words inputs = list_inputs(context, line, &compilation);
    if (line->depfile)
        add_output(context, &files, line->depfile, depfile_write(context, line->output, inputs.items, inputs.count));
    write_outputs(context, &files, inputs);
    if (line->json)
        report(context, &compilation, files.items, files.count);
    else
        report_untuned(untuned_targets(context, &compilation));
}
