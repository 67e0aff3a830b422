/* The tilec command's options, read into what the compiler takes. */
#ifndef TILEC_TOOLS_COMMAND_LINE_H
#define TILEC_TOOLS_COMMAND_LINE_H

#include "compiler/compiler.h"

typedef enum {
    COMMAND_COMPILE,
    COMMAND_RUN,
    COMMAND_VERIFY,
    COMMAND_PROFILE,
    COMMAND_TUNE,
    COMMAND_MERGE,
    COMMAND_CHECK,
    COMMAND_LIST,
    COMMAND_DEVICES,
    COMMAND_COUNT
} Command;

typedef VEC(const char *) Words;

typedef struct {
    Words sizes;       /* each NAMES=VALUES */
    const char *calls; /* a file of them */
    bool has_knobs, is_exhaustive, only_missing;
    unsigned knobs;         /* a bit for each in knobs_table */
    double budget, timeout; /* zero if not given */
    int shard, shard_count; /* the shard counts from 0 */
} TuneOptions;

typedef struct {
    Command command;
    bool help, version, json;
    bool is_wrong; /* set when the failure is the command line's own, which has an exit status to itself */

    CompileOptions options; /* without winners */
    EntryRequest request;   /* without an example; the name is NULL if every annotated launcher is meant */
    Words targets, tuned_files;
    const char *output, *out_name, *depfile;
    int variant;

    Words arguments;    /* each NAME=VALUE; for `check` and `merge`, files */
    const char *device; /* for `verify`, a list, or NULL for all */
    const char *save_folder;
    bool time;
    int seed;

    Words expected;
    double tolerance;  /* negative unless it is given */
    uint64_t programs; /* zero unless it is given */
    TuneOptions tune;

    const char *html;
    Words compared;
} CommandLine;

/* Fills a zeroed CommandLine, and may reorder `words`. */
void command_line_read(Context *context, CommandLine *line, int count, char **words);

/* Fails the context for a fault in the command line. */
_Noreturn void command_line_fail(Context *context, CommandLine *line, const char *format, ...) PRINTF_LIKE(3, 4);

/* The parts of the text between separators: always at least one. */
Words command_line_split(Context *context, const char *text, char separator);

const char *command_line_help(Context *context, Command command);

#endif
