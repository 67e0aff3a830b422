/* Profilers show a kernel by the name of its entry point, so that is the source's wherever it can be. */
#include "codegen/entry_name.h"

#include <string.h>

enum { SHORTEST_NAME = 3, LONGEST_NAME = 200 };

/* ptxas refuses the first three, as it does "_" and "A7". OpenCL's compilers know the others. */
static bool is_reserved(const char *name) {
    static const char *const reserved[] = {"WARP_SZ", "function_name", "inlined_at", "main", "printf"};
    for (int i = 0; i < COUNT_OF(reserved); i++)
        if (!strcmp(name, reserved[i]))
            return true;
    return strlen(name) < SHORTEST_NAME || !strncmp(name, "__", 2);
}

const char *entry_name(Context *context, const Function *kernel) {
    const char *name = text_identifier(context, context_format(context, "%.*s", LONGEST_NAME, kernel->name));
    return is_reserved(name) ? context_format(context, "kernel_%s", name) : name;
}
