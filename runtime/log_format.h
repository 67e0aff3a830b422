/* A call's log: device memory in which kernels leave what they print, and the first assertion that fails. Kernels write
 * it with ordinary atomics and stores, so no driver knows of it. Bundles hold code that depends on these numbers.
 *
 * It is an array of 64-bit words, whose head is zero when a kernel starts. */
#ifndef TILE_LOG_FORMAT_H
#define TILE_LOG_FORMAT_H

/* A record is these words, then its tile's extents, then the elements in row-major order. */
enum {
    RECORD_TEXT_START, /* its text is a part of the string of the plan's OPEN_LOG instruction */
    RECORD_TEXT_LENGTH,
    RECORD_PROGRAM,                     /* three ids */
    RECORD_FORMAT = RECORD_PROGRAM + 3, /* a RecordFormat */
    RECORD_RANK,
    RECORD_EXTENTS,
};

typedef enum {
    FORMAT_NONE, /* it has no elements */
    FORMAT_SIGNED,
    FORMAT_UNSIGNED,
    FORMAT_FLOAT, /* in the low half of the word */
    FORMAT_DOUBLE,
    FORMAT_HEX, /* plus the number of digits */
} RecordFormat;

enum {
    LOG_ASKED,    /* how many words the printed records take; those past the log's end are lost */
    LOG_FAILURES, /* of assertions */
    LOG_FAILURE,  /* the first one's record */
    LOG_HEAD_WORDS = LOG_FAILURE + RECORD_EXTENTS,
    LOG_WORDS = 1 << 19,
};

#endif
