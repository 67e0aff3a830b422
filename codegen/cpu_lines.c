/* Reads the line table of LLVM's object file: DWARF 4, section 6.2, for one function in one sequence. */
#include "codegen/cpu_image.h"

#include <string.h>

enum { EXTENDED, COPY, ADVANCE_ADDRESS, ADVANCE_LINE, SET_FILE, CONSTANT_ADVANCE = 8 };
enum { LENGTH_BYTES = 4, HEADER_START = 10, LAST_SPECIAL = 255 };

typedef struct {
    const uint8_t *at, *operand_counts;
    int line_base, line_range, first_special;
    VEC(const char *) files;
} Reader;

static int64_t read_number(Reader *reader, bool is_signed) {
    uint64_t number = 0;
    int shift = 0;
    for (bool more = true; more; shift += 7) {
        more = *reader->at & 0x80;
        number |= (uint64_t)(*reader->at++ & 0x7F) << shift;
    }
    return (int64_t)(is_signed && reader->at[-1] & 0x40 ? number | UINT64_MAX << shift : number);
}

static const char *read_string(Reader *reader) {
    const char *text = (const char *)reader->at;
    reader->at += strlen(text) + 1;
    return text;
}

static Reader read_header(Context *context, const uint8_t *table) {
    const uint8_t *fields = table + HEADER_START;
    Reader reader = {fields + 5 + fields[5], fields + 5, (int8_t)fields[3], fields[4], fields[5], {0}};
    VEC(const char *) folders = {0};
    for (const char *folder; *(folder = read_string(&reader));)
        VEC_PUSH(context, &folders, folder);
    for (const char *name; *(name = read_string(&reader));) {
        const int64_t folder = read_number(&reader, false);
        read_number(&reader, false); /* its time */
        read_number(&reader, false); /* its size */
        VEC_PUSH(context, &reader.files,
                 folder > 0 && folder <= folders.count
                     ? context_format(context, "%s/%s", folders.items[folder - 1], name)
                     : name);
    }
    return reader;
}

CodeLines cpu_lines_read(Context *context, const void *table, size_t start) {
    uint32_t length;
    memcpy(&length, table, sizeof length);
    const uint8_t *end = (const uint8_t *)table + LENGTH_BYTES + length;
    Reader reader = read_header(context, table);
    CodeLines lines = {0};
    int64_t offset = (int64_t)start, line = 1, file = 1;
    while (reader.at < end) {
        const int opcode = *reader.at++;
        const int special = (opcode == CONSTANT_ADVANCE ? LAST_SPECIAL : opcode) - reader.first_special;
        if (special >= 0) {
            offset += special / reader.line_range;
            line += opcode == CONSTANT_ADVANCE ? 0 : reader.line_base + special % reader.line_range;
        } else if (opcode == EXTENDED) {
            const int64_t bytes = read_number(&reader, false);
            reader.at += bytes;
        } else if (opcode == ADVANCE_ADDRESS) {
            offset += read_number(&reader, false);
        } else if (opcode == ADVANCE_LINE) {
            line += read_number(&reader, true);
        } else if (opcode == SET_FILE) {
            file = read_number(&reader, false);
        } else {
            for (int i = 0; i < reader.operand_counts[opcode]; i++)
                read_number(&reader, false);
        }
        /* Code that belongs to no one line is counted with the line before it. */
        if ((opcode == COPY || opcode >= reader.first_special) && line && file > 0 && file <= reader.files.count)
            VEC_PUSH(context, &lines, (CodeLine){(uint32_t)offset, (uint32_t)line, reader.files.items[file - 1]});
    }
    return lines;
}
