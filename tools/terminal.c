#include "tools/terminal.h"

#include "base/containers.h"
#include "compiler/scope.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BOLD "\033[1m"
#define PLAIN "\033[0m"
#define ERASE_REST "\033[K"

static bool is_terminal(FILE *file) {
    const char *kind = getenv("TERM");
    return isatty(fileno(file)) && !(kind && !strcmp(kind, "dumb"));
}

static bool takes_colour(FILE *file) {
    const char *refusal = getenv("NO_COLOR");
    return is_terminal(file) && !(refusal && *refusal);
}

/* A line with a severity has its place in bold; a line that is only a caret has the severity's colour. */
static void print_coloured(FILE *file, const char *line, int length, const char **colour) {
    static const char *const severities[][2] = {
        {"error: ", "\033[1;31m"}, {"warning: ", "\033[1;35m"}, {"advice: ", "\033[1;32m"}, {"note: ", "\033[1;36m"}};
    const int indent = (int)strspn(line, " \t");
    for (int i = 0; !indent && i < COUNT_OF(severities); i++) {
        const int width = (int)strlen(severities[i][0]);
        const char *found = memmem(line, (size_t)length, severities[i][0], (size_t)width);
        if (!found)
            continue;
        const int place = (int)(found - line);
        *colour = severities[i][1];
        (void)fprintf(file, BOLD "%.*s%s%s" PLAIN "%.*s\n", place, line, *colour, severities[i][0],
                      length - place - width, found + width);
        return;
    }
    const bool is_caret = indent + 1 == length && line[indent] == '^';
    (void)fprintf(file, "%s%.*s%s\n", is_caret ? *colour : "", length, line, is_caret ? PLAIN : "");
}

void terminal_report(FILE *file, const char *message) {
    (void)fflush(stdout);
    const bool has_place = scope_reason(message) == message && strncmp(message, "warning: ", strlen("warning: ")) != 0;
    (void)fputs(has_place ? "" : "tilec: ", file);
    if (!takes_colour(file)) {
        (void)fprintf(file, "%s\n", message);
        return;
    }
    const char *colour = BOLD;
    for (const char *line = message; *line;) {
        const size_t length = strcspn(line, "\n");
        print_coloured(file, line, (int)length, &colour);
        line += length + (line[length] == '\n');
    }
}

int terminal_fit(const char *text, int most_bytes) {
    int length = (int)strnlen(text, (size_t)most_bytes);
    while (length > 0 && (text[length] & 0xC0) == 0x80)
        length--;
    return length;
}

void terminal_show_progress(double share, const char *format, ...) {
    static const char marks[] = "########################";
    const int width = (int)strlen(marks);
    if (!is_terminal(stderr))
        return;
    char label[52]; /* so that the line fits 80 columns */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(label, sizeof label, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "\r[%-*.*s] %s" ERASE_REST, width, (int)(share * width), marks, label);
}

void terminal_clear_progress(void) {
    if (is_terminal(stderr))
        (void)fputs("\r" ERASE_REST, stderr);
}
