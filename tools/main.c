/* The tilec command. It exits with 0, with 1 for a fault in its input, or with 2 for a wrong command line. */
#include "compiler/call.h"
#include "tools/commands.h"
#include "tools/terminal.h"

#include <signal.h>
#include <stdio.h>

typedef struct {
    int count;
    char **words;
    CommandLine line;
    double start; /* by call_clock */
} Invocation;

static void show_progress(void *data, int done, int count) {
    const double quiet_seconds = 0.3;
    if (call_clock() < ((const Invocation *)data)->start + quiet_seconds)
        return;
    if (done < count)
        terminal_show_progress((double)done / count, "compiling variant %d of %d", done + 1, count);
    else
        terminal_clear_progress();
}

static void carry_out(Context *context, void *data) {
    static void (*const commands[COMMAND_COUNT])(Context *, CommandLine *) = {
        [COMMAND_COMPILE] = command_compile, [COMMAND_RUN] = command_run,     [COMMAND_VERIFY] = command_verify,
        [COMMAND_PROFILE] = command_profile, [COMMAND_TUNE] = command_tune,   [COMMAND_CHECK] = command_check,
        [COMMAND_DEVICES] = command_devices, [COMMAND_MERGE] = command_merge, [COMMAND_LIST] = command_list,
    };
    Invocation *invocation = data;
    CommandLine *line = &invocation->line;
    command_line_read(context, line, invocation->count, invocation->words);
    if (line->command == COMMAND_COMPILE && !line->options.passes.print) {
        line->options.emit.progress = show_progress;
        line->options.emit.progress_data = invocation;
    }
    if (line->help)
        (void)fputs(command_line_help(context, line->command), stdout);
    else if (line->version)
        puts("tilec " TILEC_VERSION);
    else
        commands[line->command](context, line);
    if (fflush(stdout) != 0 || ferror(stdout))
        context_fail(context, NOWHERE, "cannot write to standard output");
}

int main(int count, char **words) {
    /* A file that outgrows its limit is then an error like a full disk, and is removed. */
    (void)signal(SIGXFSZ, SIG_IGN);
    Context *context = context_create();
    if (!context) {
        (void)fputs("tilec: error: out of memory\n", stderr);
        return STATUS_FAULT;
    }
    Invocation invocation = {.count = count, .words = words, .start = call_clock()};
    int status = 0;
    if (!context_protect(context, carry_out, &invocation)) {
        terminal_clear_progress();
        terminal_report(stderr, context_error(context));
        status = invocation.line.is_wrong ? STATUS_USAGE : STATUS_FAULT;
    }
    context_destroy(context);
    return status;
}
