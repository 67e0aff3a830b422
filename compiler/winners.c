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

static int compare_places(const TunedChoice *a, const TunedChoice *b) {
    const int order = strcmp(a->kernel, b->kernel);
    if (order || a->key_count != b->key_count)
        return order ? order : a->key_count - b->key_count;
    for (int i = 0; i < a->key_count; i++)
        if (a->keys[i] != b->keys[i])
            return a->keys[i] < b->keys[i] ? -1 : 1;
    return 0;
}

static int compare_winners(const void *first, const void *second) {
    const Winner *a = first, *b = second;
    const int order = strcmp(a->target, b->target);
    return order ? order : compare_places(&a->choice, &b->choice);
}

bool winners_same_place(const TunedChoice *a, const TunedChoice *b) {
    return compare_places(a, b) == 0;
}

void winners_put(Context *context, Winners *winners, Winner winner) {
    for (int i = 0; i < winners->count; i++)
        if (compare_winners(&winners->items[i], &winner) == 0) {
            winners->items[i] = winner;
            return;
        }
    VEC_PUSH(context, winners, winner);
}

TunedChoices winners_for(Context *context, const Winners *winners, const Destination *destination) {
    const char *name = destination_name(context, destination);
    TunedChoices choices = {0};
    for (int i = 0; i < winners->count; i++)
        if (!strcmp(winners->items[i].target, name))
            VEC_PUSH(context, &choices, winners->items[i].choice);
    return choices;
}

static Winner read_winner(Context *context, json_t *json, const char *path, size_t index) {
    Winner winner = {.device = ""};
    json_t *key, *config;
    json_error_t error;
    if (json_unpack_ex(json, &error, 0, "{s:s, s:s, s:o, s:o, s?s, s?F}", "target", &winner.target, "kernel",
                       &winner.choice.kernel, "key", &key, "config", &config, "device", &winner.device, "seconds",
                       &winner.seconds) != 0)
        context_fail(context, NOWHERE, "%s: winner %zu: %s", path, index + 1, error.text);

    int64_t *keys = NEW_ARRAY(context, int64_t, json_array_size(key));
    bool valid = json_is_array(key) && json_is_object(config);
    for (size_t i = 0; i < json_array_size(key); i++) {
        valid &= json_is_integer(json_array_get(key, i));
        keys[i] = json_integer_value(json_array_get(key, i));
    }
    if (!valid)
        context_fail(context, NOWHERE, "%s: winner %zu: \"key\" must be a list of integers and \"config\" an object",
                     path, index + 1);
    winner.choice.keys = keys;
    winner.choice.key_count = (int)json_array_size(key);
    winner.choice.label = scope_json_text(context, config, 0);
    return winner;
}

void winners_read(Context *context, Winners *winners, const char *path) {
    const Bytes text = file_map(context, path);
    json_error_t error;
    json_t *root = json_loadb(text.bytes, text.length, 0, &error);
    if (!root) {
        const Source source = {path, text.bytes, text.length};
        context_fail(context, (Location){&source, MAX(error.line, 1), MAX(error.column, 1)},
                     "%s; mend this file of tuning results or delete it", error.text);
    }
    scope_json(context, root);
    const json_t *list = json_object_get(root, "winners");
    if (json_integer_value(json_object_get(root, "version")) != FORMAT_VERSION || !json_is_array(list))
        context_fail(context, NOWHERE, "%s does not hold tuning results of version %d; delete it and tune again", path,
                     FORMAT_VERSION);
    for (size_t i = 0; i < json_array_size(list); i++)
        winners_put(context, winners, read_winner(context, json_array_get(list, i), path, i));
}

/* One line for each winner, so that files compare and merge well. The label goes in as it is, with all its digits. */
static void write_winner(Context *context, Text *text, const Winner *winner) {
    const char *names[] = {winner->target, winner->choice.kernel, winner->device};
    for (int i = 0; i < COUNT_OF(names); i++)
        names[i] = scope_json_text(context, scope_json(context, scope_json_string(context, names[i])), JSON_ENCODE_ANY);
    text_printf(context, text, "    {\"target\": %s, \"kernel\": %s, \"key\": [", names[0], names[1]);
    for (int i = 0; i < winner->choice.key_count; i++)
        text_printf(context, text, "%s%lld", i ? ", " : "", (long long)winner->choice.keys[i]);
    const json_t *seconds = scope_json(context, json_real(winner->seconds));
    text_printf(context, text, "], \"config\": %s, \"device\": %s, \"seconds\": %s}", winner->choice.label, names[2],
                scope_json_text(context, seconds, JSON_ENCODE_ANY | JSON_REAL_PRECISION(3)));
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
} Update;

static void store(Context *context, void *data) {
    const Update *update = data;
    lock_folder(context, update->path);
    Winners all = {0};
    if (file_exists(update->path))
        winners_read(context, &all, update->path);
    for (int i = 0; i < update->winners->count; i++)
        winners_put(context, &all, update->winners->items[i]);
    if (all.count)
        qsort(all.items, (size_t)all.count, sizeof *all.items, compare_winners);

    Text text = {0};
    text_printf(context, &text, "{\n  \"version\": %d,\n  \"winners\": [", FORMAT_VERSION);
    for (int i = 0; i < all.count; i++) {
        text_printf(context, &text, "%s\n", i ? "," : "");
        write_winner(context, &text, &all.items[i]);
    }
    text_printf(context, &text, "\n  ]\n}\n");
    file_write_all(context, &(OutputFile){.path = update->path, .body = {text.bytes, text.length}}, 1);
}

void winners_store(Context *context, const Winners *winners, const char *path) {
    scope_run(context, store, &(Update){winners, path});
}
