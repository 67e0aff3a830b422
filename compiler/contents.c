#include "compiler/contents.h"

#include "runtime/bundle.h"

static json_t *section_json(Context *context, const Section *section) {
    const tile_section *info = &section->info;
    json_t *variants = scope_json(context, json_array());
    for (const Kernel *kernel = section->kernels; kernel < section->kernels + info->kernel_count; kernel++)
        json_array_append_new(
            variants, json_pack("{s:o, s:I, s:I, s:I}", "kernel", scope_json_string(context, kernel->info.name),
                                "threads", (json_int_t)kernel->info.threads, "shared_bytes",
                                (json_int_t)kernel->info.shared_bytes, "code_bytes", (json_int_t)kernel->image->bytes));
    const char *name = context_format(context, "%s:%s", info->target, info->chip);
    return json_pack("{s:o, s:O}", "target", scope_json_string(context, name), "variants", variants);
}

json_t *contents_sections(Context *context, const tile_bundle *bundle) {
    json_t *sections = scope_json(context, json_array());
    for (uint32_t i = 0; i < bundle->section_count; i++)
        json_array_append_new(sections, section_json(context, &bundle->sections[i]));
    return sections;
}

bool contents_has_winners(const tile_bundle *bundle) {
    for (uint32_t i = 0; i < bundle->table_count; i++)
        if (bundle->tables[i].row_count)
            return true;
    return false;
}
