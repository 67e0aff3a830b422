/* The arguments of a call on the command line: literals, dtypes, arrays in files and seeded arrays. */
#ifndef TILEC_TOOLS_ARGUMENTS_H
#define TILEC_TOOLS_ARGUMENTS_H

#include "compiler/inspect/trial.h"
#include "tools/command_line.h"

/* Arrays lie on the host. A seeded one depends on the command's seed and its own name, and not on its position. Each
 * file that is read is appended to `files`. */
Arguments *arguments_read(Context *context, const CommandLine *line, Words *files);
/* The call that the command line names, with its stored winners. It must be of a source. */
Subject arguments_subject(Context *context, const CommandLine *line, Words *files);

#endif
