/* Paths are quoted as GCC quotes them for -M, which is what make, ninja and CMake all read. */
#include "tools/depfile.h"

#include <string.h>

static void append_path(Context *context, Text *text, const char *path) {
    if (strpbrk(path, "\n\r\t\\"))
        context_fail(context, NOWHERE, "a depfile cannot name %s, for its line break, tab or backslash", path);
    for (; *path; path++)
        text_printf(context, text, "%s%c", *path == '$' ? "$" : strchr(" #:", *path) ? "\\" : "", *path);
}

Text depfile_write(Context *context, const char *output, const char *const *inputs, int count) {
    Text text = {0};
    append_path(context, &text, output);
    text_printf(context, &text, ":");
    for (int i = 0; i < count; i++) {
        text_printf(context, &text, " \\\n  ");
        append_path(context, &text, inputs[i]);
    }
    text_printf(context, &text, "\n");
    for (int i = 1; i < count; i++) {
        append_path(context, &text, inputs[i]);
        text_printf(context, &text, ":\n");
    }
    return text;
}
