#include "passes/knobs.h"

#include "base/containers.h"

#include <stdlib.h>
#include <string.h>

const KnobInfo knobs_table[] = {
#define X(name, greatest, meaning) {#name, meaning, greatest, offsetof(Knobs, name)},
    KNOBS(X)
#undef X
        {0}};

const KnobInfo *knobs_find(const char *name) {
    for (const KnobInfo *knob = knobs_table; knob->name; knob++)
        if (!strcmp(knob->name, name))
            return knob;
    return NULL;
}

void knobs_set(Context *context, Knobs *knobs, const char *name, const char *value) {
    const KnobInfo *knob = knobs_find(name);
    if (!knob) {
        Text known = {0};
        for (knob = knobs_table; knob->name; knob++)
            text_printf(context, &known, "%s%s", known.length ? ", " : "", knob->name);
        context_fail(context, NOWHERE, "there is no knob '%s'; the knobs are %s", name, known.bytes);
    }
    char *end;
    const long number = strtol(value, &end, 10);
    if (end == value || *end || number < 0 || number > knob->greatest)
        context_fail(context, NOWHERE, "the knob '%s' takes a number from 0 to %d, not '%s'", name, knob->greatest,
                     value);
    *knobs_value(knobs, knob) = (int)number;
}

const char *knobs_text(Context *context, Knobs knobs) {
    Text text = {0};
    for (const KnobInfo *knob = knobs_table; knob->name; knob++)
        if (*knobs_value(&knobs, knob))
            text_printf(context, &text, "%s%s=%d", text.length ? " " : "", knob->name, *knobs_value(&knobs, knob));
    return text.length ? text.bytes : "";
}

Knobs knobs_read(Context *context, const char *text) {
    Knobs knobs = {0};
    char *rest = text ? context_copy(context, text, strlen(text)) : NULL;
    while (rest && *rest) {
        char *value = strsep(&rest, " ");
        const char *name = strsep(&value, "=");
        knobs_set(context, &knobs, name, value ? value : "");
    }
    return knobs;
}

Knobs knobs_over(Knobs knobs, Knobs defaults) {
    for (const KnobInfo *knob = knobs_table; knob->name; knob++)
        if (!*knobs_value(&knobs, knob))
            *knobs_value(&knobs, knob) = *knobs_value(&defaults, knob);
    return knobs;
}
