/* The commands. Each reports on standard output and fails the context on a fault. */
#ifndef TILEC_TOOLS_COMMANDS_H
#define TILEC_TOOLS_COMMANDS_H

#include "compiler/scope.h"
#include "tools/command_line.h"

enum { STATUS_FAULT = 1, STATUS_USAGE = 2 };

void command_compile(Context *context, CommandLine *line);
void command_run(Context *context, CommandLine *line);
void command_verify(Context *context, CommandLine *line);
void command_profile(Context *context, CommandLine *line);
void command_tune(Context *context, CommandLine *line);
void command_merge(Context *context, CommandLine *line);
void command_check(Context *context, CommandLine *line);
void command_list(Context *context, CommandLine *line);
void command_devices(Context *context, CommandLine *line);

/* Prints the value on a line of its own. */
void command_print_json(Context *context, const json_t *json);
/* A new value, as a config's label has it. A tensor, and a float that is not finite, are null. */
json_t *command_value_json(Context *context, tile_value value);
/* From here on, a fault in memory ends the command with an error that blames a kernel. */
void command_expect_kernels(void);
/* With --json, what kernels print between these two goes to standard error. The second takes the first's result. */
int command_divert_output(const CommandLine *line);
void command_restore_output(int saved);
/* As in "1.25 ms". */
const char *command_format_seconds(Context *context, double seconds);

#endif
