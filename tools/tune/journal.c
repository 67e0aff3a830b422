#include "tools/tune/journal.h"

#include "compiler/files.h"
#include "compiler/scope.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct Journal {
    const char *path;
    json_t *entries;
};

Journal *journal_open(Context *context, const char *path) {
    Journal *journal = NEW(context, Journal);
    *journal = (Journal){path, scope_json(context, json_object())};
    const Bytes file = file_exists(path) ? file_map(context, path) : (Bytes){"", 0};
    for (const char *at = file.bytes, *end = at + file.length; at < end;) {
        const char *line_end = memchr(at + 1, '\n', (size_t)(end - at - 1));
        line_end = line_end ? line_end : end;
        json_t *line = json_loadb(at, (size_t)(line_end - at), 0, NULL);
        json_object_update(journal->entries, line);
        json_decref(line);
        at = line_end;
    }
    return journal;
}

json_t *journal_find(const Journal *journal, const char *name) {
    return json_object_get(journal->entries, name);
}

/* Each entry starts a line, so that it never joins one that was cut short. */
void journal_add(Context *context, Journal *journal, const char *name, json_t *value) {
    const json_t *entry = scope_json(context, json_pack("{s:o}", name, value));
    const char *line = context_format(context, "\n%s", scope_json_text(context, entry, JSON_COMPACT));
    const int descriptor = open(journal->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return;
    (void)!write(descriptor, line, strlen(line));
    close(descriptor);
}

void journal_remove(const Journal *journal) {
    (void)unlink(journal->path);
}
