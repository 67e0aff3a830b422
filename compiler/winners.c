#include "compiler/winners.h"

#include "compiler/files.h"
#include "compiler/scope.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1 };

const char *winners_default_path(Context *context, const char *source_path) {
    return file_with_extension(context, source_path, ".tuned.json");
}

json_t *winners_knobs_json(Context *context, Knobs knobs) {
    json_t *json = scope_json(context, json_object());
    for (const KnobInfo *knob = knobs_table; knob->name; knob++)
        if (*knobs_value(&knobs, knob))
            json_object_set_new(json, knob->name, json_integer(*knobs_value(&knobs, knob)));
    return json;
}

typedef struct {
    json_t *json;
    Knobs *knobs;
} KnobReading;

static void read_knobs(Context *context, void *data) {
    const KnobReading *reading = data;
    for (void *at = json_object_iter(reading->json); at; at = json_object_iter_next(reading->json, at))
        knobs_set(context, reading->knobs, json_object_iter_key(at),
                  scope_json_text(context, json_object_iter_value(at), JSON_ENCODE_ANY));
}

Winner winners_parse(Context *context, json_t *record, const char *origin) {
    Winner winner = {.json = record, .device = "", .meaning = "", .types = ""};
    json_t *knobs = NULL;
    json_error_t error;
    if (json_unpack_ex(record, &error, 0, "{s:s, s:s, s:o, s?s, s?s, s?s, s?o, s?o, s?o, s?F, s?F}", "target",
                       &winner.target, "kernel", &winner.kernel, "config", &winner.config, "device", &winner.device,
                       "meaning", &winner.meaning, "types", &winner.types, "key", &winner.key, "only", &winner.only,
                       "knobs", &knobs, "seconds", &winner.seconds, "default_seconds", &winner.default_seconds) != 0)
        context_fail(context, NOWHERE, "%s: %s", origin, error.text);
    winner.config = json_is_null(winner.config) ? NULL : winner.config;
    const json_t *const objects[] = {winner.config, winner.key, winner.only, knobs};
    for (int i = 0; i < COUNT_OF(objects); i++)
        if (objects[i] && !json_is_object(objects[i]))
            context_fail(context, NOWHERE, "%s: \"key\", \"only\", \"config\" and \"knobs\" must be objects", origin);
    if (!context_protect(context, read_knobs, &(KnobReading){knobs, &winner.knobs}))
        context_fail(context, NOWHERE, "%s: %s", origin, scope_reason(context_error(context)));
    return winner;
}

static int compare_values(Context *context, const json_t *a, const json_t *b) {
    if (json_is_integer(a) != json_is_integer(b))
        return json_is_integer(a) ? -1 : 1;
    if (json_is_integer(a))
        return (json_integer_value(a) > json_integer_value(b)) - (json_integer_value(a) < json_integer_value(b));
    if (json_equal(a, b))
        return 0;
    return strcmp(scope_json_text(context, a, JSON_ENCODE_ANY), scope_json_text(context, b, JSON_ENCODE_ANY));
}

static int compare_keys(Context *context, json_t *a, json_t *b) {
    void *x = json_object_iter(a), *y = json_object_iter(b);
    for (; x && y; x = json_object_iter_next(a, x), y = json_object_iter_next(b, y)) {
        int order = strcmp(json_object_iter_key(x), json_object_iter_key(y));
        order = order ? order : compare_values(context, json_object_iter_value(x), json_object_iter_value(y));
        if (order)
            return order;
    }
    return (y != NULL) - (x != NULL); /* the one that says less comes later, and so loses a tie in a table */
}

static int compare_kernels(const Winner *a, const Winner *b) {
    int order = strcmp(a->target, b->target);
    order = order ? order : strcmp(a->kernel, b->kernel);
    return order ? order : strcmp(a->types, b->types);
}

static int compare_places(Context *context, const Winner *a, const Winner *b) {
    int order = compare_kernels(a, b);
    order = order ? order : compare_keys(context, a->key, b->key);
    return order ? order : strcmp(a->device, b->device);
}

/* Times from two machines are compared through their defaults, if both have one. */
static bool is_better(const Winner *a, const Winner *b) {
    if (a->default_seconds > 0 && b->default_seconds > 0)
        return a->seconds / a->default_seconds < b->seconds / b->default_seconds;
    return a->seconds < b->seconds;
}

static bool have_same_names(json_t *a, const json_t *b) {
    for (void *at = json_object_iter(a); at; at = json_object_iter_next(a, at))
        if (!json_object_get(b, json_object_iter_key(at)))
            return false;
    return json_object_size(a) == json_object_size(b);
}

/* Keys compare name by name, and an editor may have reordered those. So a key takes the order of its kernel's others.
 */
static json_t *ordered_key(Context *context, const Winners *winners, const Winner *winner) {
    int low = 0;
    for (int high = winners->count; low < high;) {
        const int middle = (low + high) / 2;
        if (compare_kernels(&winners->items[middle], winner) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; json_object_size(winner->key) > 1 && low < winners->count && !compare_kernels(&winners->items[low], winner);
         low++)
        if (have_same_names(winner->key, winners->items[low].key)) {
            json_t *key = scope_json(context, json_copy(winners->items[low].key));
            return json_object_update(key, winner->key) == 0 ? key : winner->key;
        }
    return winner->key;
}

void winners_put(Context *context, Winners *winners, Winner winner, Preference preference) {
    winner.key = ordered_key(context, winners, &winner);
    int low = 0, high = winners->count;
    while (low < high) {
        const int middle = (low + high) / 2;
        Winner *old = &winners->items[middle];
        const int order = compare_places(context, &winner, old);
        if (order == 0) {
            if (preference == KEEP_LATER || strcmp(old->meaning, winner.meaning) != 0 || is_better(&winner, old))
                *old = winner;
            return;
        }
        low = order > 0 ? middle + 1 : low;
        high = order < 0 ? middle : high;
    }
    VEC_PUSH(context, winners, winner);
    memmove(&winners->items[low + 1], &winners->items[low], (size_t)(winners->count - 1 - low) * sizeof winner);
    winners->items[low] = winner;
}

void winners_put_all(Context *context, Winners *winners, json_t *records, const char *origin, Preference preference) {
    for (size_t i = 0; i < json_array_size(records); i++) {
        const char *place = context_format(context, "%s: winner %zu", origin, i + 1);
        winners_put(context, winners, winners_parse(context, json_array_get(records, i), place), preference);
    }
}

void winners_read(Context *context, Winners *winners, const char *path, Preference preference) {
    const Bytes text = file_map_text(context, path);
    json_error_t error;
    json_t *root = json_loadb(text.bytes, text.length, 0, &error);
    if (!root) {
        const Source source = {path, text.bytes, text.length};
        context_fail(context, (Location){&source, MAX(error.line, 1), MAX(error.column, 1)},
                     "%s; this file should hold tuning results, so mend it or name another", error.text);
    }
    scope_json(context, root);
    json_t *list = json_object_get(root, "winners");
    if (json_integer_value(json_object_get(root, "version")) != FORMAT_VERSION || !json_is_array(list))
        context_fail(context, NOWHERE,
                     "%s does not hold tuning results of version %d; use the tilec that wrote it, or move it away and "
                     "tune again",
                     path, FORMAT_VERSION);
    winners_put_all(context, winners, list, path, preference);
}

static void close_descriptor(void *descriptor) {
    if (*(int *)descriptor >= 0)
        close(*(int *)descriptor);
}

/* Holds the lock while the context lives. It is the folder's, because the file itself is replaced. */
static void lock_folder(Context *context, const char *path) {
    int *folder = NEW(context, int);
    *folder = open(file_folder(context, path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*folder < 0)
        context_fail(context, NOWHERE, "cannot write %s: %s", path, strerror(errno));
    context_defer(context, close_descriptor, folder);
    (void)flock(*folder, LOCK_EX); /* some network file systems have no locks */
}

typedef struct {
    const Winners *winners;
    const char *path;
    Preference preference;
} Update;

/* One line for each winner, so that files compare and merge well. */
static void store(Context *context, void *data) {
    const Update *update = data;
    lock_folder(context, update->path);
    Winners all = {0};
    if (file_exists(update->path))
        winners_read(context, &all, update->path, KEEP_LATER);
    for (int i = 0; i < update->winners->count; i++)
        winners_put(context, &all, update->winners->items[i], update->preference);

    Text text = {0};
    text_printf(context, &text, "{\n  \"version\": %d,\n  \"winners\": [", FORMAT_VERSION);
    for (int i = 0; i < all.count; i++)
        text_printf(context, &text, "%s\n    %s", i ? "," : "", scope_json_text(context, all.items[i].json, 0));
    text_printf(context, &text, "\n  ]\n}\n");
    file_write_all(context, &(OutputFile){.path = update->path, .body = {text.bytes, text.length}}, 1);
}

void winners_store(Context *context, const Winners *winners, const char *path, Preference preference) {
    scope_run(context, store, &(Update){winners, path, preference});
}
