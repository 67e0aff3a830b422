/* Each entry gets two inline functions over libtile's general call. The source's parameter names get an underscore at
 * the end, which keeps them apart from keywords, macros and the functions' own names. Nothing else of the source's
 * text reaches the header but in comments. */
#include "tools/c_header.h"

#include <string.h>

typedef struct {
    const char *c_type, *kind, *field;
} Representation;

static const Representation representations[] = {
    [TILE_BOOL] = {"bool ", "TILE_BOOL", "integer"},
    [TILE_INT] = {"int64_t ", "TILE_INT", "integer"},
    [TILE_FLOAT] = {"double ", "TILE_FLOAT", "real"},
    [TILE_STRING] = {"const char *", "TILE_STRING", "string"},
    [TILE_DTYPE] = {"tile_dtype ", "TILE_DTYPE", "dtype"},
    [TILE_TENSOR] = {"const DLTensor *", "TILE_TENSOR", "tensor"},
};

const char *c_header_symbol(Context *context, const char *prefix) {
    return context_format(context, "%s_tilebin", prefix);
}

/* Without what could end a comment, start another, or splice a line. */
static const char *comment_text(Context *context, const char *text) {
    char *safe = context_copy(context, text, strlen(text));
    for (char *at = safe; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '/' || *at == '\\' || (at[0] == '?' && at[1] == '?'))
            *at = '_';
    return safe;
}

/* The one kind that stands for all of a set but None, or TILE_NONE if there is none. A float holds any number. */
static tile_kind common_kind(unsigned kinds) {
    const unsigned numbers = 1U << TILE_BOOL | 1U << TILE_INT | 1U << TILE_FLOAT;
    kinds &= ~(1U << TILE_NONE);
    for (tile_kind kind = TILE_TENSOR; kind > TILE_NONE; kind--)
        if (kinds == 1U << kind || (kinds & 1U << kind && !(kinds & ~numbers)))
            return kind;
    return TILE_NONE;
}

typedef struct {
    Context *context;
    Text parameters; /* each with a comma before it */
    Text packing;    /* statements that fill `arguments` */
    Text results, outputs, unpacking;
    Text notes;
} Pieces;

static const char *parameter_name(Context *context, const char *name, int index) {
    const bool is_plain = name[0] != '_' && !strcmp(text_identifier(context, name), name);
    return is_plain ? context_format(context, "%s_", name) : context_format(context, "argument%d", index);
}

static void add_parameter(Pieces *pieces, const EntryParameter *parameter, int index) {
    Context *context = pieces->context;
    const char *name = parameter_name(context, parameter->name, index);
    const unsigned by_default = parameter->has_default ? 1U << parameter->default_value.kind : 0;
    const unsigned kinds = parameter->kinds ? parameter->kinds : by_default;
    const tile_kind kind = common_kind(kinds);
    if (parameter->annotation)
        text_printf(context, &pieces->notes, " *   %s: %s\n", name, comment_text(context, parameter->annotation));
    if (kind == TILE_NONE) {
        text_printf(context, &pieces->parameters, ", tile_value %s", name);
        text_printf(context, &pieces->packing, "    arguments[%d] = %s;\n", index, name);
        return;
    }

    const Representation *as = &representations[kind];
    const bool is_pointer = kind == TILE_STRING || kind == TILE_TENSOR;
    const bool by_address = !is_pointer && kinds & 1U << TILE_NONE;
    text_printf(context, &pieces->parameters, by_address ? ", const %s*%s" : ", %s%s", as->c_type, name);
    const char *kind_text =
        is_pointer || by_address ? context_format(context, "%s ? %s : TILE_NONE", name, as->kind) : as->kind;
    text_printf(context, &pieces->packing, "    arguments[%d].kind = %s;\n", index, kind_text);
    if (by_address)
        text_printf(context, &pieces->packing, "    if (%s)\n        arguments[%d].%s = *%s;\n", name, index, as->field,
                    name);
    else
        text_printf(context, &pieces->packing, "    arguments[%d].%s = %s;\n", index, as->field, name);
}

static void add_result(Pieces *pieces, unsigned kinds, int index) {
    Context *context = pieces->context;
    if (kinds & 1U << TILE_TENSOR) {
        text_printf(context, &pieces->results, ", const DLTensor *result%d", index);
        text_printf(context, &pieces->outputs, "{result%d, NULL, 0}, ", index);
        return;
    }
    text_printf(context, &pieces->outputs, "{NULL, NULL, 0}, ");
    const tile_kind kind = common_kind(kinds);
    if (kind == TILE_NONE || kind == TILE_STRING)
        return;
    const char *item = context_format(context, "results.items[%d]", index);
    const char *value = context_format(context, "%s.%s", item, representations[kind].field);
    if (kind == TILE_FLOAT)
        value = context_format(context, "%s.kind == TILE_FLOAT ? %s : (double)%s.integer", item, value, item);
    text_printf(context, &pieces->results, ", %s*result%d", representations[kind].c_type, index);
    text_printf(context, &pieces->unpacking,
                "    if (status == TILE_OK && result%d && %s.kind != TILE_NONE)\n        *result%d = %s;\n", index,
                item, index, value);
}

static const char *or_empty(Text text) {
    return text.length ? text.bytes : "";
}

static void write_opening(Context *context, Text *text, const char *prefix, const Entry *entry, int index,
                          const Pieces *pieces) {
    text_printf(context, text,
                "    tile_bundle *bundle;\n"
                "    tile_status status = %s_open_tilebin(stream, &bundle);\n"
                "    if (status != TILE_OK)\n"
                "        return status;\n"
                "    const tile_entry *entry = tile_bundle_entry(bundle, %d);\n",
                prefix, index);
    if (entry->parameter_count)
        text_printf(context, text, "    tile_value arguments[%d];\n%s", entry->parameter_count, pieces->packing.bytes);
    else
        text_printf(context, text, "    const tile_value *arguments = NULL;\n");
}

static void write_entry(Context *context, Text *text, const char *prefix, const char *name, const Entry *entry,
                        int index) {
    Pieces pieces = {.context = context};
    for (int i = 0; i < entry->parameter_count; i++)
        add_parameter(&pieces, &entry->parameters[i], i);
    for (int i = 0; i < entry->result_count; i++)
        add_result(&pieces, entry->result_kinds[i], i);

    text_printf(context, text,
                "/* Calls %s. With a NULL workspace the stream's own is used.\n%s */\n"
                "static inline tile_status %s(\n"
                "    tile_stream *stream%s%s, void *workspace, size_t workspace_bytes) {\n",
                comment_text(context, entry->name), or_empty(pieces.notes), name, or_empty(pieces.parameters),
                or_empty(pieces.results));
    write_opening(context, text, prefix, entry, index, &pieces);
    if (entry->result_count)
        text_printf(context, text, "    const tile_output outputs[] = {%.*s};\n", (int)pieces.outputs.length - 2,
                    pieces.outputs.bytes);
    text_printf(context, text,
                "    const tile_memory memory = {%s, %d, workspace, workspace_bytes};\n"
                "    tile_results results;\n"
                "    status = tile_call(stream, entry, arguments, %d, &memory, &results);\n"
                "%s    return status;\n}\n\n",
                entry->result_count ? "outputs" : "NULL", entry->result_count, entry->parameter_count,
                or_empty(pieces.unpacking));

    text_printf(context, text,
                "/* Checks the same call, and tells its results' types and shapes and its workspace's size. */\n"
                "static inline tile_status %s_describe(\n    tile_stream *stream%s, tile_results *results) {\n",
                name, or_empty(pieces.parameters));
    write_opening(context, text, prefix, entry, index, &pieces);
    text_printf(context, text, "    return tile_describe(entry, arguments, %d, results);\n}\n\n",
                entry->parameter_count);
}

static void claim_name(Context *context, Map *taken, const char *name, const char *claimant) {
    void **slot = map_slot(context, taken, name, strlen(name));
    if (*slot)
        context_fail(context, NOWHERE, "%s and %s would both be named %s in C; rename one", (const char *)*slot,
                     claimant, name);
    *slot = (void *)claimant;
}

Text c_header_write(Context *context, HeaderNames names, const Entry *entries, int count) {
    const char *prefix = names.prefix, *symbol = c_header_symbol(context, prefix);
    Map taken = {0};
    claim_name(context, &taken, symbol, "the bundle");
    claim_name(context, &taken, context_format(context, "%s_open_tilebin", prefix), "the bundle's opener");

    Text text = {0};
    text_printf(context, &text,
                "/* Generated by tilec. Link with the object file of the same name, and with libtile. */\n"
                "#ifndef TILEC_GENERATED_%s\n#define TILEC_GENERATED_%s\n\n"
                "#include <tile/tile.h>\n\n"
                "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
                "/* The bundle's length in bytes, and then the bundle. */\n"
                "extern const uint64_t %s[];\n\n"
                "static inline tile_status %s_open_tilebin(tile_stream *stream, tile_bundle **bundle) {\n"
                "    return tile_bundle_embedded(tile_stream_device(stream), &%s[1], (size_t)%s[0], bundle);\n}\n\n",
                prefix, prefix, symbol, prefix, symbol, symbol);
    for (int i = 0; i < count; i++) {
        const char *joined = context_format(context, "%s_%s", prefix, entries[i].name);
        const char *name = names.prefix_is_function ? prefix : text_identifier(context, joined);
        claim_name(context, &taken, name, entries[i].name);
        claim_name(context, &taken, context_format(context, "%s_describe", name), entries[i].name);
        write_entry(context, &text, prefix, name, &entries[i], i);
    }
    text_printf(context, &text, "#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    return text;
}
