/* Writes a bundle. Strings, images and each section's kernels are tables of distinct records, numbered in the order in
 * which they are first needed, so the bytes depend on nothing but the input. */
#include "codegen/bundle.h"

#include "codegen/plan.h"
#include "runtime/bundle_format.h"
#include "runtime/plan_code.h"
#include "tile/driver.h"

#include <lzma.h>
#include <string.h>

/* Loading a kernel decodes its pack up to the image's end, at 8 to 20 ms for each MiB. A GPU's driver takes longer
 * than that to start, but a CPU's first result is due within milliseconds. */
enum { GPU_PACK_BYTES = 2 << 20, CPU_PACK_BYTES = 64 << 10, COMPRESSION_PRESET = 1, SMALLEST_COMPRESSED = 1024 };

typedef struct {
    Map numbers;
    Text records;
    uint32_t count;
} Table;

typedef struct {
    Context *context;
    Table strings, packs, images;
    Text open_pack;
    size_t pack_bytes;  /* of the section that is being written */
    bool compresses;    /* likewise */
    Table kernels;      /* likewise */
    Map kernel_numbers; /* likewise: by a BundleKernel's address, to spare encoding its image again */
} Writer;

/* Seven bits to a byte, lowest first; the top bit says that more follow. */
static void put_number(Context *context, Text *text, uint64_t number) {
    uint8_t bytes[10];
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[length++] = (uint8_t)(number | 0x80);
    bytes[length++] = (uint8_t)number;
    text_append(context, text, bytes, length);
}

static void put_text(Context *context, Text *text, Text more) {
    if (more.length > 0)
        text_append(context, text, more.bytes, more.length);
}

/* The number of the record, which is added if it is new. */
static uint32_t intern(Context *context, Table *table, Text record) {
    void **slot = map_slot(context, &table->numbers, record.bytes, record.length);
    if (!*slot) {
        *slot = context_copy(context, &table->count, sizeof table->count);
        put_text(context, &table->records, record);
        table->count++;
    }
    return *(const uint32_t *)*slot;
}

static void put_table(Context *context, Text *text, const Table *table) {
    put_number(context, text, table->count);
    put_text(context, text, table->records);
}

static uint32_t intern_string(void *data, const char *text, size_t length) {
    Writer *writer = data;
    Text record = {.bytes = context_copy(writer->context, text, length), .length = length + 1};
    return intern(writer->context, &writer->strings, record);
}

static void put_string(Writer *writer, Text *text, const char *string) {
    string = string ? string : "";
    put_number(writer->context, text, intern_string(writer, string, strlen(string)));
}

static Text compress(Context *context, Text plain) {
    lzma_options_lzma options;
    lzma_lzma_preset(&options, COMPRESSION_PRESET);
    options.dict_size = (uint32_t)MAX(MIN(plain.length, GPU_PACK_BYTES), LZMA_DICT_SIZE_MIN);
    const size_t capacity = 2 * plain.length;
    char *packed = context_allocate(context, capacity, 1);
    lzma_stream stream = {.next_in = (const uint8_t *)plain.bytes,
                          .avail_in = plain.length,
                          .next_out = (uint8_t *)packed,
                          .avail_out = capacity};
    const bool is_done =
        lzma_alone_encoder(&stream, &options) == LZMA_OK && lzma_code(&stream, LZMA_FINISH) == LZMA_STREAM_END;
    lzma_end(&stream);
    if (!is_done)
        context_fail(context, NOWHERE, "out of memory");
    return (Text){packed, capacity - stream.avail_out, capacity};
}

/* Images are stored in packs, because a kernel's variants have much in common that shows only side by side. */
static void close_pack(Writer *writer) {
    Context *context = writer->context;
    Text pack = writer->open_pack, *records = &writer->packs.records;
    if (!pack.length)
        return;
    const bool compresses =
        writer->compresses && pack.length >= SMALLEST_COMPRESSED && pack.length <= BUNDLE_MAX_PACK_BYTES;
    put_number(context, records, compresses ? pack.length : 0);
    if (compresses)
        pack = compress(context, pack);
    put_number(context, records, pack.length);
    put_text(context, records, pack);
    writer->packs.count++;
    writer->open_pack.length = 0;
}

static uint32_t intern_image(Writer *writer, Code code) {
    Context *context = writer->context;
    void **slot = map_slot(context, &writer->images.numbers, code.bytes, code.length);
    if (*slot)
        return *(const uint32_t *)*slot;
    *slot = context_copy(context, &writer->images.count, sizeof writer->images.count);
    if (writer->open_pack.length + code.length > writer->pack_bytes)
        close_pack(writer);
    put_number(context, &writer->images.records, writer->packs.count);
    put_number(context, &writer->images.records, writer->open_pack.length);
    put_number(context, &writer->images.records, code.length);
    uint32_t *stored = context_copy(context, code.bytes, code.length);
    bundle_difference(stored, context_copy(context, code.bytes, code.length), code.length, -1U);
    text_append(context, &writer->open_pack, stored, code.length);
    return writer->images.count++;
}

static uint64_t parameter_type(Context *context, const Function *kernel, Element element) {
    switch (element) {
    case ELEMENT_I1: return TILE_I1;
    case ELEMENT_I8: return TILE_I8;
    case ELEMENT_I16: return TILE_I16;
    case ELEMENT_I32: return TILE_I32;
    case ELEMENT_I64: return TILE_I64;
    case ELEMENT_U8: return TILE_U8;
    case ELEMENT_U16: return TILE_U16;
    case ELEMENT_U32: return TILE_U32;
    case ELEMENT_U64: return TILE_U64;
    case ELEMENT_F16: return TILE_FP16;
    case ELEMENT_BF16: return TILE_BF16;
    case ELEMENT_F32: return TILE_FP32;
    case ELEMENT_F64: return TILE_FP64;
    case ELEMENT_PTR: return TILE_POINTER;
    default:
        context_fail(context, kernel->location, "kernel '%s' cannot take a scalar of type %s; pass it as fp32",
                     kernel->name, ir_elements[element].name);
    }
}

static Text encode_kernel(Writer *writer, const BundleKernel *kernel) {
    Context *context = writer->context;
    const Function *function = kernel->function;
    const Values *parameters = &function->body->parameters;
    if (parameters->count > TILE_MAX_KERNEL_PARAMETERS)
        context_fail(context, function->location, "kernel '%s' has %d run-time parameters; at most %d are supported",
                     function->name, parameters->count, TILE_MAX_KERNEL_PARAMETERS);
    if (MAX(function->shared_bytes, function->scratch_bytes) > BUNDLE_MAX_BLOCK_MEMORY)
        context_fail(context, function->location, "one program of kernel '%s' needs more than %d MiB of memory",
                     function->name, BUNDLE_MAX_BLOCK_MEMORY >> 20);
    Text record = {0};
    put_string(writer, &record, function->name);
    put_number(context, &record, intern_image(writer, kernel->code));
    put_number(context, &record, kernel->code.entry);
    /* A kernel at the tile level has no block yet. */
    put_number(context, &record, (uint64_t)MAX(function->threads, 1));
    put_number(context, &record, (uint64_t)MAX(function->subgroup_size, 1));
    put_number(context, &record, (uint64_t)function->shared_bytes);
    put_number(context, &record, (uint64_t)function->scratch_bytes);
    put_number(context, &record, (uint64_t)MAX(function->cluster, 1));
    put_number(context, &record, function->persistent);
    put_number(context, &record, (uint64_t)parameters->count);
    for (int i = 0; i < parameters->count; i++)
        put_number(context, &record, parameter_type(context, function, parameters->items[i]->type.element));
    return record;
}

static uint32_t intern_kernel(void *data, const BundleKernel *kernel) {
    Writer *writer = data;
    uintptr_t address = (uintptr_t)kernel;
    void **slot = map_slot(writer->context, &writer->kernel_numbers, &address, sizeof address);
    if (!*slot) {
        uint32_t number = intern(writer->context, &writer->kernels, encode_kernel(writer, kernel));
        *slot = context_copy(writer->context, &number, sizeof number);
    }
    return *(const uint32_t *)*slot;
}

static void put_default(Writer *writer, Text *text, tile_value value) {
    put_number(writer->context, text, value.kind);
    if (value.kind == TILE_STRING)
        put_string(writer, text, value.string);
    else if (value.kind == TILE_DTYPE)
        put_number(writer->context, text, value.dtype);
    else if (value.kind != TILE_NONE)
        put_number(writer->context, text, (uint64_t)value.integer); /* or a double's bits */
}

static void put_entry(Writer *writer, Text *text, const tile_entry *entry) {
    if (entry->parameter_count > PLAN_MAX_PARAMETERS)
        context_fail(writer->context, NOWHERE, "'%s' has %d parameters; at most %d are supported", entry->name,
                     entry->parameter_count, PLAN_MAX_PARAMETERS);
    put_string(writer, text, entry->name);
    put_string(writer, text, entry->notes);
    put_number(writer->context, text, (uint64_t)entry->parameter_count);
    for (int i = 0; i < entry->parameter_count; i++) {
        const tile_parameter *parameter = &entry->parameters[i];
        put_string(writer, text, parameter->name);
        put_number(writer->context, text, parameter->has_default);
        if (parameter->has_default)
            put_default(writer, text, parameter->default_value);
    }
}

static void put_plan(Writer *writer, Text *text, const BundlePlan *plan) {
    Context *context = writer->context;
    PlanTables tables = {intern_string, intern_kernel, writer};
    PlanCode code = plan->host ? plan_encode(context, plan, &tables) : (PlanCode){0};
    put_number(context, text, code.register_count);
    put_number(context, text, (uint64_t)code.constants.count);
    for (int i = 0; i < code.constants.count; i++)
        put_number(context, text, code.constants.items[i]);
    put_number(context, text, (uint64_t)code.words.count);
    for (int i = 0; i < code.words.count; i++)
        put_number(context, text, code.words.items[i]);
}

static void put_section(Writer *writer, Text *text, const BundleSection *section, int entry_count) {
    writer->pack_bytes = strcmp(section->target, "cpu") ? GPU_PACK_BYTES : CPU_PACK_BYTES;
    writer->compresses = strcmp(section->chip, "aarch64") != 0; /* which is tested without the decoder */
    writer->kernels = (Table){0};
    writer->kernel_numbers = (Map){0};
    Text plans = {0};
    for (int i = 0; i < entry_count; i++)
        put_plan(writer, &plans, &section->plans[i]);
    close_pack(writer);
    put_string(writer, text, section->target);
    put_string(writer, text, section->chip);
    put_table(writer->context, text, &writer->kernels);
    put_text(writer->context, text, plans);
}

static void put_chunk(Context *context, Text *text, ChunkTag tag, Text chunk) {
    put_number(context, text, tag);
    put_number(context, text, chunk.length);
    put_text(context, text, chunk);
}

static void put_dispatch_table(Context *context, Text *text, const DispatchTable *table) {
    text_append(context, text, table->note, strlen(table->note) + 1);
    put_number(context, text, table->row_count);
    for (uint32_t r = 0; r < table->row_count; r++) {
        const TableRow *row = &table->rows[r];
        put_number(context, text, row->choice);
        put_number(context, text, row->reach);
        put_number(context, text, row->count);
        for (uint32_t i = 0; i < row->count; i++) {
            put_number(context, text, (uint64_t)row->sizes[i]);
            put_number(context, text, (uint64_t)table_limit(row, i));
        }
    }
}

/* Appends the last chunk, and fills in the header. */
static Text seal(Context *context, Text bytes, const DispatchTable *tables, int count) {
    Text chunk = {0};
    put_number(context, &chunk, (uint64_t)count);
    for (int i = 0; i < count; i++)
        put_dispatch_table(context, &chunk, &tables[i]);
    if (count)
        put_chunk(context, &bytes, CHUNK_TABLES, chunk);
    if (bytes.length > BUNDLE_MAX_BYTES)
        context_fail(context, NOWHERE, "the bundle would be larger than %d MiB", BUNDLE_MAX_BYTES >> 20);
    BundleHeader header = {.version = BUNDLE_VERSION,
                           .length = (uint32_t)bytes.length,
                           .checksum = bundle_checksum(bytes.bytes, bytes.length)};
    memcpy(header.magic, BUNDLE_MAGIC, sizeof header.magic);
    memcpy(bytes.bytes, &header, sizeof header);
    return bytes;
}

Text bundle_replace_tables(Context *context, const void *bytes, size_t length, const DispatchTable *tables, int count) {
    Text copy = {0};
    text_append(context, &copy, bytes, length);
    return seal(context, copy, tables, count);
}

Text bundle_write(Context *context, const Bundle *bundle) {
    Writer writer = {.context = context};
    Text chunks[CHUNK_SECTIONS + 1] = {0};
    put_number(context, &chunks[CHUNK_ENTRIES], (uint64_t)bundle->entry_count);
    for (int i = 0; i < bundle->entry_count; i++)
        put_entry(&writer, &chunks[CHUNK_ENTRIES], &bundle->entries[i]);
    put_number(context, &chunks[CHUNK_SECTIONS], (uint64_t)bundle->section_count);
    for (int i = 0; i < bundle->section_count; i++)
        put_section(&writer, &chunks[CHUNK_SECTIONS], &bundle->sections[i], bundle->entry_count);
    put_table(context, &chunks[CHUNK_STRINGS], &writer.strings);
    put_table(context, &chunks[CHUNK_IMAGES], &writer.packs);
    put_table(context, &chunks[CHUNK_IMAGES], &writer.images);

    Text bytes = {0};
    text_append(context, &bytes, &(BundleHeader){0}, sizeof(BundleHeader));
    for (ChunkTag tag = 0; tag <= CHUNK_SECTIONS; tag++)
        put_chunk(context, &bytes, tag, chunks[tag]);
    return seal(context, bytes, bundle->tables, bundle->table_count);
}
