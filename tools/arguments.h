/* The arguments of a call on the command line: literals, dtypes, arrays in files and seeded arrays. */
#ifndef TILEC_TOOLS_ARGUMENTS_H
#define TILEC_TOOLS_ARGUMENTS_H

#include "compiler/inspect/trial.h"
#include "tools/command_line.h"

typedef struct {
    Words words;        /* each name=VALUE */
    const char *folder; /* that files' paths start from, or NULL */
    int seed;
    bool is_outline; /* seeded arrays are left as zeros, which costs nothing */
} ArgumentText;

/* Arrays lie on the host. A seeded one depends on the seed and its own name, and not on its position. Each file that is
 * read is appended to `files`. A word whose name starts with @ is no argument, but memory for later views. */
Arguments *arguments_read(Context *context, const ArgumentText *text, Words *files);
/* The call that the command line names, with its stored winners. It must be of a source. */
Subject arguments_subject(Context *context, const CommandLine *line, Words *files);

#endif
