/* Reads a bundle's bytes into tables, and checks every count, index and instruction on the way.
 *
 * The first fault is kept and ends the input, after which every number reads as zero and every count as empty. So the
 * code reads straight on, and needs a test only before it follows an index. No count can exceed the bytes that are
 * left, which keeps memory and time in proportion to the input. */
#include "runtime/bundle.h"
#include "runtime/bundle_format.h"
#include "runtime/kernel_abi.h"
#include "runtime/plan.h"

#include <stdlib.h>
#include <string.h>

enum { VARINT_MORE = 0x80, VARINT_BITS = 7 };

struct BundlePiece {
    struct BundlePiece *next;
    max_align_t contents[];
};

typedef struct {
    tile_bundle *bundle;
    const char *target; /* the one whose plans are wanted, or NULL for all */
    const uint8_t *at, *end;
    tile_status status;
} Reader;

static void refuse(Reader *reader, const char *what) {
    if (reader->status == TILE_OK)
        reader->status = FAIL(TILE_BAD_BUNDLE, "the bundle is malformed near byte %td: %s",
                              reader->at - reader->bundle->bytes, what);
    reader->at = reader->end;
}

static uint64_t read_number(Reader *reader) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && reader->at < reader->end; shift += VARINT_BITS) {
        uint8_t byte = *reader->at++;
        number |= (uint64_t)(byte & ~VARINT_MORE) << shift;
        if (!(byte & VARINT_MORE))
            return number;
    }
    refuse(reader, "a number is cut off");
    return 0;
}

static uint32_t read_below(Reader *reader, uint64_t limit, const char *fault) {
    uint64_t number = read_number(reader);
    if (number < limit)
        return (uint32_t)number;
    refuse(reader, fault);
    return 0;
}

/* Of things that each take a byte at least. */
static uint32_t read_count(Reader *reader) {
    uint64_t count = read_number(reader);
    if (count <= (uint64_t)(reader->end - reader->at))
        return (uint32_t)count;
    refuse(reader, "a count reaches past the end");
    return 0;
}

/* Zeroed. On failure it makes the count zero. */
static void *allocate(Reader *reader, uint32_t *count, size_t size) {
    struct BundlePiece *piece = calloc(1, sizeof *piece + (*count * size));
    if (!piece) {
        reader->status = OUT_OF_MEMORY();
        reader->at = reader->end;
        *count = 0;
        return NULL;
    }
    piece->next = reader->bundle->pieces;
    reader->bundle->pieces = piece;
    return piece->contents;
}

static void *read_array(Reader *reader, uint32_t *count, size_t size) {
    *count = read_count(reader);
    return allocate(reader, count, size);
}

static const char *read_string(Reader *reader) {
    uint32_t index = read_below(reader, reader->bundle->string_count, "there is no such string");
    return reader->status == TILE_OK ? reader->bundle->strings[index] : "";
}

static const char *read_text(Reader *reader) {
    const uint8_t *text = reader->at, *zero = memchr(text, 0, (size_t)(reader->end - text));
    if (!zero) {
        refuse(reader, "a string is cut off");
        return "";
    }
    reader->at = zero + 1;
    return (const char *)text;
}

static void read_strings(Reader *reader) {
    tile_bundle *bundle = reader->bundle;
    bundle->strings = (const char **)read_array(reader, &bundle->string_count, sizeof *bundle->strings);
    for (uint32_t i = 0; i < bundle->string_count; i++)
        bundle->strings[i] = read_text(reader);
}

static void read_pack(Reader *reader, Pack *pack) {
    const size_t decoded_bytes = read_below(reader, BUNDLE_MAX_PACK_BYTES + 1, "a pack is too large");
    pack->is_compressed = decoded_bytes > 0;
    pack->stored_bytes = read_count(reader);
    pack->bytes = pack->is_compressed ? decoded_bytes : pack->stored_bytes;
    pack->stored = reader->at;
    reader->at += pack->stored_bytes;
}

static void read_images(Reader *reader) {
    tile_bundle *bundle = reader->bundle;
    uint32_t pack_count;
    Pack *packs = read_array(reader, &pack_count, sizeof *packs);
    for (uint32_t i = 0; i < pack_count; i++)
        read_pack(reader, &packs[i]);
    bundle->images = read_array(reader, &bundle->image_count, sizeof *bundle->images);
    for (uint32_t i = 0; i < bundle->image_count; i++) {
        const uint32_t pack = read_below(reader, pack_count, "there is no such pack");
        if (reader->status != TILE_OK)
            return;
        Image *image = &bundle->images[i];
        image->pack = &packs[pack];
        image->offset = read_below(reader, image->pack->bytes, "an image starts outside its pack");
        image->bytes = read_below(reader, image->pack->bytes - image->offset + 1, "an image is cut off");
        if (image->bytes == 0)
            refuse(reader, "an image is empty");
    }
}

static tile_value read_default(Reader *reader) {
    tile_value value = {.kind = (tile_kind)read_below(reader, TILE_TENSOR, "a default is of an unknown kind")};
    if (value.kind == TILE_STRING)
        value.string = read_string(reader);
    else if (value.kind == TILE_DTYPE)
        value.dtype = (tile_dtype)read_below(reader, TILE_DTYPE_COUNT, "there is no such type");
    else if (value.kind != TILE_NONE)
        value.integer = (int64_t)read_number(reader); /* or a double's bits */
    return value;
}

static void read_entries(Reader *reader) {
    tile_bundle *bundle = reader->bundle;
    bundle->entries = read_array(reader, &bundle->entry_count, sizeof *bundle->entries);
    for (uint32_t i = 0; i < bundle->entry_count && reader->status == TILE_OK; i++) {
        Entry *entry = &bundle->entries[i];
        entry->bundle = bundle;
        entry->info.name = read_string(reader);
        entry->info.notes = read_string(reader);
        uint32_t count;
        tile_parameter *parameters = read_array(reader, &count, sizeof *parameters);
        if (count > PLAN_MAX_PARAMETERS)
            refuse(reader, "an entry has too many parameters");
        for (uint32_t j = 0; j < count; j++) {
            parameters[j].name = read_string(reader);
            parameters[j].has_default = read_below(reader, 2, "a flag is neither 0 nor 1");
            if (parameters[j].has_default)
                parameters[j].default_value = read_default(reader);
        }
        entry->info.parameters = parameters;
        entry->info.parameter_count = (int)count;
    }
}

static void read_kernel_parameters(Reader *reader, tile_kernel *kernel) {
    uint32_t count;
    tile_kernel_parameter *parameters = read_array(reader, &count, sizeof *parameters);
    if (count > TILE_MAX_KERNEL_PARAMETERS)
        refuse(reader, "a kernel has too many parameters");
    size_t offset = sizeof(KernelHeader);
    for (uint32_t i = 0; i < count && reader->status == TILE_OK; i++) {
        uint32_t type = read_below(reader, TILE_POINTER + 1, "there is no such type");
        if (type != TILE_POINTER && (type >= TILE_DTYPE_COUNT || type == TILE_FP8E4NV || type == TILE_FP8E5)) {
            refuse(reader, "a kernel's parameter cannot have this type");
            return;
        }
        size_t bytes = type == TILE_POINTER ? sizeof(uint64_t) : (size_t)tile_dtype_bytes((tile_dtype)type);
        offset = align_up(offset, bytes);
        parameters[i] = (tile_kernel_parameter){(uint8_t)type, (uint8_t)bytes, (uint16_t)offset};
        offset += bytes;
    }
    kernel->parameters = parameters;
    kernel->parameter_count = (int)count;
    kernel->block_bytes = align_up(offset, sizeof(uint64_t));
}

static void read_kernel(Reader *reader, Kernel *kernel) {
    tile_kernel *info = &kernel->info;
    info->name = read_string(reader);
    uint32_t image = read_below(reader, reader->bundle->image_count, "there is no such image");
    if (reader->status != TILE_OK)
        return;
    kernel->image = &reader->bundle->images[image];
    info->entry = read_below(reader, kernel->image->bytes, "a kernel starts outside its image");
    info->threads = read_below(reader, BUNDLE_MAX_THREADS + 1, "a block has too many threads");
    info->subgroup_size = read_below(reader, info->threads + 1, "a subgroup is larger than its block");
    if (info->subgroup_size == 0 || info->threads % info->subgroup_size)
        refuse(reader, "a block is not made of whole subgroups");
    info->shared_bytes = read_below(reader, BUNDLE_MAX_BLOCK_MEMORY + 1, "a block has too much shared memory");
    info->scratch_bytes = read_below(reader, BUNDLE_MAX_BLOCK_MEMORY + 1, "a block has too much scratch memory");
    info->cluster = read_below(reader, TILE_MAX_CLUSTER + 1, "a cluster has too many blocks");
    if (info->cluster == 0)
        refuse(reader, "a cluster has no blocks");
    info->persistent = read_below(reader, 2, "a flag is neither 0 nor 1");
    read_kernel_parameters(reader, info);
}

static void read_plan(Reader *reader, const Section *section, const Entry *entry, Plan *plan) {
    plan->register_count = read_below(reader, PLAN_MAX_REGISTERS + 1, "a plan has too many registers");
    uint64_t *constants = read_array(reader, &plan->constant_count, sizeof *constants);
    for (uint32_t i = 0; i < plan->constant_count; i++)
        constants[i] = read_number(reader);
    uint32_t *code = read_array(reader, &plan->length, sizeof *code);
    for (uint32_t i = 0; i < plan->length; i++)
        code[i] = read_below(reader, UINT32_MAX, "an instruction's word is too large");
    plan->constants = constants;
    plan->code = code;
    if (reader->status == TILE_OK)
        reader->status = tile_plan_check(plan, section, entry);
    if (reader->status != TILE_OK)
        reader->at = reader->end;
}

static void skip_numbers(Reader *reader) {
    uint32_t left = read_count(reader);
    const uint8_t *at = reader->at;
    while (left > 0 && at < reader->end)
        left -= !(*at++ & VARINT_MORE);
    reader->at = at;
    if (left > 0)
        refuse(reader, "a number is cut off");
}

/* Reading plans is most of the time that opening takes, so those that cannot run here are left empty. */
static void read_plans(Reader *reader, Section *section) {
    const bool is_wanted = !reader->target || !strcmp(reader->target, section->info.target);
    uint32_t count = reader->bundle->entry_count;
    section->plans = allocate(reader, &count, sizeof *section->plans);
    for (uint32_t i = 0; i < count && reader->status == TILE_OK; i++)
        if (is_wanted) {
            read_plan(reader, section, &reader->bundle->entries[i], &section->plans[i]);
        } else {
            read_number(reader);
            skip_numbers(reader);
            skip_numbers(reader);
        }
}

static void read_sections(Reader *reader) {
    tile_bundle *bundle = reader->bundle;
    bundle->sections = read_array(reader, &bundle->section_count, sizeof *bundle->sections);
    for (uint32_t i = 0; i < bundle->section_count && reader->status == TILE_OK; i++) {
        Section *section = &bundle->sections[i];
        section->info.target = read_string(reader);
        section->info.chip = read_string(reader);
        uint32_t count;
        section->kernels = read_array(reader, &count, sizeof *section->kernels);
        section->info.kernel_count = (int)count;
        for (uint32_t j = 0; j < count && reader->status == TILE_OK; j++)
            read_kernel(reader, &section->kernels[j]);
        read_plans(reader, section);
    }
}

static void read_table(Reader *reader, DispatchTable *table) {
    table->note = read_text(reader);
    TableRow *rows = read_array(reader, &table->row_count, sizeof *rows);
    for (uint32_t i = 0; i < table->row_count && reader->status == TILE_OK; i++) {
        rows[i].choice = read_below(reader, INT32_MAX, "there is no such choice");
        rows[i].reach = (RowReach)read_below(reader, REACH_NEAR + 1, "there is no such reach");
        int64_t *sizes = read_array(reader, &rows[i].count, sizeof *sizes);
        int64_t *limits = allocate(reader, &rows[i].count, sizeof *limits);
        for (uint32_t j = 0; j < rows[i].count; j++) {
            sizes[j] = (int64_t)read_number(reader);
            limits[j] = (int64_t)read_number(reader);
        }
        rows[i].sizes = sizes;
        rows[i].limits = limits;
    }
    table->rows = rows;
}

static void read_tables(Reader *reader) {
    tile_bundle *bundle = reader->bundle;
    bundle->tables = read_array(reader, &bundle->table_count, sizeof *bundle->tables);
    for (uint32_t i = 0; i < bundle->table_count && reader->status == TILE_OK; i++)
        read_table(reader, &bundle->tables[i]);
}

static tile_status read_chunks(Reader *reader) {
    static void (*const read_chunk[])(Reader *) = {[CHUNK_STRINGS] = read_strings,
                                                   [CHUNK_IMAGES] = read_images,
                                                   [CHUNK_ENTRIES] = read_entries,
                                                   [CHUNK_SECTIONS] = read_sections,
                                                   [CHUNK_TABLES] = read_tables};
    for (size_t i = 0; i < CHUNK_TABLES || reader->at < reader->end; i++) {
        uint64_t tag = read_number(reader);
        uint32_t length = read_count(reader);
        const bool is_last = reader->at + length == reader->end;
        if (i < CHUNK_TABLES ? tag != i : tag < CHUNK_OPTIONAL && !(tag == CHUNK_TABLES && is_last))
            refuse(reader, "a chunk is unknown or out of order");
        TRY(reader->status);
        Reader chunk = {reader->bundle, reader->target, reader->at, reader->at + length, TILE_OK};
        reader->at += length;
        if (tag != CHUNK_TABLES)
            reader->bundle->tables_offset = (size_t)(reader->at - reader->bundle->bytes);
        if (tag >= CHUNK_OPTIONAL)
            continue;
        read_chunk[tag](&chunk);
        if (chunk.at != chunk.end)
            refuse(&chunk, "a chunk has bytes left over");
        TRY(chunk.status);
    }
    return TILE_OK;
}

tile_status tile_bundle_read(tile_bundle *bundle, size_t length, const char *target) {
    BundleHeader header;
    if (length == 0)
        return FAIL(TILE_BAD_BUNDLE, "the bundle is empty");
    if (memcmp(bundle->bytes, BUNDLE_MAGIC, smaller(length, sizeof header.magic)) != 0)
        return FAIL(TILE_BAD_BUNDLE, "this is not a tilec bundle");
    if (length < sizeof header)
        return FAIL(TILE_BAD_BUNDLE, "the bundle is truncated: it ends in its header");
    memcpy(&header, bundle->bytes, sizeof header);
    if (header.version != BUNDLE_VERSION)
        return FAIL(
            TILE_BAD_BUNDLE,
            "the bundle is of version %u, and this libtile reads version %d; update libtile, or compile it again",
            header.version, BUNDLE_VERSION);
    if (length > header.length)
        return FAIL(TILE_BAD_BUNDLE, "the bundle is too long: it should have %u bytes", header.length);
    if (length < header.length)
        return FAIL(TILE_BAD_BUNDLE, "the bundle is truncated: it has %zu bytes and should have %u", length,
                    header.length);
    if (header.checksum != bundle_checksum(bundle->bytes, length))
        return FAIL(TILE_BAD_BUNDLE, "the bundle is damaged: its checksum is wrong");
    return read_chunks(&(Reader){bundle, target, bundle->bytes + sizeof header, bundle->bytes + length, TILE_OK});
}

void tile_bundle_free_tables(tile_bundle *bundle) {
    for (struct BundlePiece *piece = bundle->pieces, *next; piece; piece = next) {
        next = piece->next;
        free(piece);
    }
}
