/* Reads a call's log after a launch. A faulty kernel can write anything there, so no word of it is trusted. */
#include "runtime/device.h"
#include "runtime/log_format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 16 };

void tile_device_use_printer(tile_device *device, tile_printer printer) {
    device->printer = printer;
}

static void add_text(Message *line, const uint64_t *record, const char *texts) {
    const uint64_t start = smaller(record[RECORD_TEXT_START], strlen(texts));
    tile_message_add(line, "%.*s", (int)smaller(record[RECORD_TEXT_LENGTH], MESSAGE_BYTES), texts + start);
}

static void add_program(Message *line, const uint64_t *record) {
    const uint64_t *id = record + RECORD_PROGRAM;
    tile_message_add(line, "(%" PRIu64 ", %" PRIu64 ", %" PRIu64 ")", id[0], id[1], id[2]);
}

static void add_element(Message *line, uint64_t format, uint64_t bits) {
    const union {
        uint64_t bits;
        float narrow;
        double wide;
    } element = {bits};
    switch (format) {
    case FORMAT_SIGNED: tile_message_add(line, "%" PRId64, (int64_t)bits); break;
    case FORMAT_UNSIGNED: tile_message_add(line, "%" PRIu64, bits); break;
    case FORMAT_FLOAT: tile_message_add(line, "%.9g", element.narrow); break;
    case FORMAT_DOUBLE: tile_message_add(line, "%.17g", element.wide); break;
    default: tile_message_add(line, "0x%0*" PRIx64, (int)smaller(format - FORMAT_HEX, MOST_DIGITS), bits); break;
    }
}

/* The record has `count` elements, which is not zero. */
static void add_coordinates(Message *line, const uint64_t *record, uint64_t index, uint64_t count) {
    const uint64_t rank = record[RECORD_RANK];
    for (uint64_t axis = 0; axis < rank; axis++) {
        count /= record[RECORD_EXTENTS + axis];
        tile_message_add(line, "%s%" PRIu64 "%s", axis ? ", " : " idx [", index / count, axis == rank - 1 ? "]" : "");
        index %= count;
    }
}

/* Prints as much of a record as lies before `end`, and returns where the next one starts. */
static const uint64_t *print_record(tile_printer printer, const char *texts, const uint64_t *record,
                                    const uint64_t *end) {
    if (end - record < RECORD_EXTENTS || record[RECORD_RANK] > (uint64_t)(end - record - RECORD_EXTENTS))
        return end;
    const uint64_t *next = record + RECORD_EXTENTS + record[RECORD_RANK];
    const bool has_elements = record[RECORD_FORMAT] != FORMAT_NONE;
    uint64_t count = 1;
    for (uint64_t axis = 0; axis < record[RECORD_RANK]; axis++)
        if (__builtin_mul_overflow(count, record[RECORD_EXTENTS + axis], &count))
            return end;
    for (uint64_t i = 0; i < count && (has_elements ? next < end : i == 0); i++) {
        Message line;
        line.length = 0;
        tile_message_add(&line, "pid ");
        add_program(&line, record);
        add_coordinates(&line, record, i, count);
        tile_message_add(&line, " ");
        add_text(&line, record, texts);
        if (has_elements)
            add_element(&line, record[RECORD_FORMAT], *next++);
        printer.print(printer.data, line.text);
    }
    return next;
}

static tile_status print_records(tile_stream *stream, const uint64_t *log, uint64_t asked) {
    const tile_printer printer = stream->device->printer;
    const size_t count = smaller(asked, LOG_WORDS - LOG_HEAD_WORDS);
    uint64_t *words = malloc(count * sizeof *words);
    if (!words)
        return OUT_OF_MEMORY();
    const tile_status status =
        tile_stream_copy(stream, TILE_DOWNLOAD, words, log + LOG_HEAD_WORDS, count * sizeof *words);
    for (const uint64_t *record = words; status == TILE_OK && record < words + count;)
        record = print_record(printer, stream->run.log_texts, record, words + count);
    if (status == TILE_OK && asked > count)
        printer.print(printer.data, "the rest of this launch's output is lost; print fewer or smaller tiles");
    free(words);
    return status;
}

static uint64_t *log_of(const PlanRun *run) {
    return pointer_to(((const Storage *)run->storages.bytes)[run->log].address);
}

tile_status tile_log_clear(tile_stream *stream) {
    if (stream->only_records)
        return FAIL(TILE_UNSUPPORTED, "%s prints or checks assertions, so it must be waited for and cannot be recorded",
                    stream->run.entry->info.name);
    return tile_stream_fill(stream, log_of(&stream->run), 0, LOG_HEAD_WORDS * sizeof(uint64_t));
}

tile_status tile_log_read(tile_stream *stream, const tile_kernel *kernel) {
    const uint64_t *log = log_of(&stream->run);
    uint64_t head[LOG_HEAD_WORDS];
    TRY(tile_stream_copy(stream, TILE_DOWNLOAD, head, log, sizeof head));
    if (head[LOG_ASKED] && stream->device->printer.print)
        TRY(print_records(stream, log, head[LOG_ASKED]));
    if (!head[LOG_FAILURES])
        return TILE_OK;
    Message message = {0};
    add_text(&message, head + LOG_FAILURE, stream->run.log_texts);
    tile_message_add(&message, " (in %s, program ", kernel->name);
    add_program(&message, head + LOG_FAILURE);
    return FAIL(TILE_INVALID, "%s)", message.text);
}
