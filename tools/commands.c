/* What several commands share. */
#include "tools/commands.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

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

int command_divert_output(const CommandLine *line) {
    const int saved = line->json ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
    if (saved >= 0)
        (void)dup2(STDERR_FILENO, STDOUT_FILENO);
    return saved;
}

void command_restore_output(int saved) {
    if (saved < 0)
        return;
    (void)fflush(stdout);
    (void)dup2(saved, STDOUT_FILENO);
    close(saved);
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
