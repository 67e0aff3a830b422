/* The tilec command. It exits with 0, with 1 for a fault in its input, or with 2 for a wrong command line. */
#include "compiler/call.h"
#include "tools/commands.h"
#include "tools/terminal.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { STATUS_FAULT = 1, STATUS_USAGE = 2 };

void command_print_json(Context *context, const json_t *json) {
    puts(scope_json_text(context, json, 0));
}

json_t *command_value_json(Context *context, tile_value value) {
    switch (value.kind) {
    case TILE_BOOL: return json_boolean(value.integer);
    case TILE_INT: return json_integer(value.integer);
    case TILE_FLOAT: return isfinite(value.real) ? json_real(value.real) : json_null();
    case TILE_STRING: return scope_json_string(context, value.string);
    case TILE_DTYPE: return json_string(tile_dtype_name(value.dtype));
    default: return json_null();
    }
}

const char *command_format_seconds(Context *context, double seconds) {
    if (seconds < 1e-3)
        return context_format(context, "%.1f us", seconds * 1e6);
    return seconds < 1 ? context_format(context, "%.2f ms", seconds * 1e3) : context_format(context, "%.2f s", seconds);
}

static void report_memory_fault(int signal_number) {
    static const char message[] = "tilec: error: memory fault, most likely from a kernel that reaches outside its "
                                  "arguments; `tilec run --device interp` shows where\n";
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    (void)signal_number;
    while (atomic_flag_test_and_set(&reported))
        pause(); /* another thread has faulted too, and is ending the process */
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(STATUS_FAULT);
}

void command_expect_kernels(void) {
    (void)signal(SIGSEGV, report_memory_fault);
    (void)signal(SIGBUS, report_memory_fault);
}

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
