#include "compiler/destination.h"

#include "base/spelling.h"
#include "codegen/targets.h"
#include "ir/print.h"

#include <string.h>

static const char interpreter[] = "interp";

static bool is_interpreter(const char *name) {
    return !strcmp(name, interpreter);
}

bool destination_is_interpreted(const Destination *destination) {
    return is_interpreter(destination->driver);
}

const char *destination_name(Context *context, const Destination *destination) {
    return context_format(context, "%s:%s", destination->driver, destination->chip);
}

static void add(Context *context, Destinations *destinations, Destination destination) {
    for (int i = 0; i < destinations->count; i++)
        if (!strcmp(destinations->items[i].driver, destination.driver) &&
            !strcmp(destinations->items[i].chip, destination.chip))
            return;
    VEC_PUSH(context, destinations, destination);
}

static void add_native(Context *context, Destinations *destinations, const Target *target, bool is_fallback) {
    add(context, destinations, (Destination){target->name, target->chip, target, LEVEL_LANE, is_fallback});
}

void destination_add_all(Context *context, Destinations *destinations) {
    for (int i = 0; i < target_count; i++)
        if (!is_interpreter(targets[i].name) && !targets[i].only_by_name)
            add_native(context, destinations, &targets[i], i > 0 && !strcmp(targets[i].name, targets[i - 1].name));
}

/* As target_find, but it is an error if there is none. */
static const Target *find(Context *context, const char *name, const char *chip) {
    const Target *found = target_find(name, chip);
    if (found)
        return found;
    Text chips = {0};
    Spelling of_name = {.typed = name}, of_chip = {.typed = chip};
    for (int i = 0; i < target_count; i++) {
        spelling_offer(&of_name, targets[i].name);
        if (strcmp(targets[i].name, name) != 0)
            continue;
        spelling_offer(&of_chip, targets[i].chip);
        text_printf(context, &chips, "%s%s", chips.length ? ", " : "", targets[i].chip);
    }
    if (!chips.length)
        context_fail(context, NOWHERE,
                     "'%s' is no target or device; there are cpu, cuda, vulkan, level-zero and interp%s", name,
                     spelling_hint(context, &of_name));
    context_fail(context, NOWHERE, "%s has no chip '%s'; it has %s%s", name, chip, chips.bytes,
                 spelling_hint(context, &of_chip));
}

/* Ends the text at its first colon and returns what followed, or NULL. */
static char *split(char *text) {
    char *colon = strchr(text, ':');
    if (colon)
        *colon++ = '\0';
    return colon;
}

/* Removes a final level from the text, and returns it or LEVEL_LANE. */
static Level take_level(char *text) {
    char *colon = strrchr(text, ':');
    for (Level level = LEVEL_TILE; colon && level <= LEVEL_LANE; level *= 2)
        if (!strcmp(colon + 1, ir_level_word(level))) {
            *colon = '\0';
            return level;
        }
    return LEVEL_LANE;
}

static Destination interpreted(Context *context, char *name) {
    const Level level = strchr(name, ':') ? take_level(name) : LEVEL_TILE;
    char *schedule = split(name);
    const char *chip = schedule ? split(schedule) : NULL;
    const Target *target = chip ? find(context, schedule, chip) : find(context, interpreter, schedule);
    const char *section = context_format(context, "%s:%s", target->chip, ir_level_word(level));
    if (!is_interpreter(target->name))
        section = context_format(context, "%s:%s", target->name, section);
    return (Destination){interpreter, section, target, level, false};
}

void destination_add(Context *context, Destinations *destinations, const char *name) {
    char *driver = context_copy(context, name, strlen(name));
    const char *chip = split(driver);
    if (is_interpreter(driver)) {
        add(context, destinations, interpreted(context, context_copy(context, name, strlen(name))));
        return;
    }
    add_native(context, destinations, find(context, driver, chip), false);
    for (int i = 0; !chip && i < target_count; i++)
        if (!strcmp(targets[i].name, driver) && !targets[i].only_by_name)
            add_native(context, destinations, &targets[i], false);
}
