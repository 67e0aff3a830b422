#include "tools/tune/calls.h"

#include "base/text_file.h"
#include "compiler/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FILE_BYTES = 64 << 20 };

const char *calls_text(Context *context, const TunedCall *call) {
    Text text = {0};
    text_printf(context, &text, "%s", call->name);
    for (int i = 0; i < call->arguments.words.count; i++)
        text_printf(context, &text, " %s", call->arguments.words.items[i]);
    return text.bytes;
}

/* The length of the word at the start, in which a quoted string may hold spaces. */
static size_t word_length(const char *text) {
    size_t length = 0;
    for (char quote = 0; text[length] && (quote || !strchr(" \t", text[length])); length++) {
        if (quote && text[length] == '\\' && text[length + 1])
            length++;
        else if (quote ? text[length] == quote : strchr("'\"", text[length]) && length && text[length - 1] == '=')
            quote = quote ? 0 : text[length];
    }
    return length;
}

/* The line's words follow the command line's. Returns whether it has any. */
static bool read_line(Context *context, const char *text, Location where, TunedCall *call) {
    const char *start = text;
    const Words common = call->arguments.words;
    call->arguments.words = (Words){0};
    for (int i = 0; i < common.count; i++)
        VEC_PUSH(context, &call->arguments.words, common.items[i]);
    bool has_words = false;
    for (; *(text += strspn(text, " \t")) && *text != '#'; text += word_length(text), has_words = true) {
        const char *word = context_copy(context, text, word_length(text));
        where.column = (uint32_t)(text - start) + 1;
        if (*word == '=' || (!strchr(word, '=') && has_words))
            context_fail(context, where, "an argument is name=VALUE, not '%s'", word);
        if (strchr(word, '='))
            VEC_PUSH(context, &call->arguments.words, word);
        else
            call->name = word;
        if (!call->name)
            context_fail(context, where, "start the line with the name of a launcher, or give one after FILE");
    }
    return has_words;
}

/* With a name on the command line, the lines that have another are left out. */
static TunedCalls read_file(Context *context, const char *path, TunedCall model) {
    const Source *source = text_file_read(context, path, MOST_FILE_BYTES, NOWHERE);
    const Words lines = command_line_split(context, source->text, '\n');
    TunedCalls calls = {0};
    model.arguments.folder = context_copy(context, path, (size_t)(file_name(path) - path));
    model.arguments.folder = *model.arguments.folder ? model.arguments.folder : NULL;
    for (int i = 0; i < lines.count; i++) {
        TunedCall call = model;
        if (read_line(context, lines.items[i], (Location){source, (uint32_t)i + 1, 1}, &call) &&
            (!model.name || !strcmp(model.name, call.name)))
            VEC_PUSH(context, &calls, call);
    }
    if (!calls.count)
        context_fail(context, NOWHERE, "%s has no call%s%s", path, model.name ? " of " : "",
                     model.name ? model.name : "");
    return calls;
}

static void check_count(Context *context, CommandLine *line, int64_t count) {
    if (count > MOST_CALLS)
        command_line_fail(context, line, "that is more than the limit of %d calls", MOST_CALLS);
}

/* FIRST..LAST doubles, FIRST..LAST*FACTOR multiplies, and FIRST..LAST+STEP adds. */
static void add_range(Context *context, CommandLine *line, Words *values, const char *text) {
    char *end;
    errno = 0;
    const long long first = strtoll(text, &end, 10);
    const bool has_first = end != text && !strncmp(end, "..", 2);
    const long long last = has_first ? strtoll(end + 2, &end, 10) : -1;
    const char sign = *end ? *end : '*';
    const long long step = *end ? strtoll(end + 1, &end, 10) : 2;
    if (errno || *end || first < 0 || last < first || !(sign == '+' ? step > 0 : sign == '*' && step > 1 && first > 0))
        command_line_fail(context, line,
                          "a range is like 64..4096, which doubles, 64..4096*4 or 100..900+100, not '%s'", text);
    for (long long value = first; value <= last;) {
        check_count(context, line, values->count + 1);
        VEC_PUSH(context, values, context_format(context, "%lld", value));
        if (sign == '+' ? __builtin_add_overflow(value, step, &value) : __builtin_mul_overflow(value, step, &value))
            break;
    }
}

static const char *substitute(Context *context, const char *word, const char *name, const char *value, bool *is_used) {
    const char *hole = context_format(context, "{%s}", name);
    Text text = {0};
    for (const char *at; (at = strstr(word, hole)); word = at + strlen(hole)) {
        text_printf(context, &text, "%.*s%s", (int)(at - word), word, value);
        *is_used = true;
    }
    text_printf(context, &text, "%s", word);
    return text.bytes;
}

static TunedCall with_values(Context *context, TunedCall call, Words names, Words values, bool *are_used) {
    const Words words = call.arguments.words;
    call.arguments.words = (Words){0};
    for (int i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        for (int j = 0; j < names.count; j++)
            word = substitute(context, word, names.items[j], values.items[j], &are_used[j]);
        VEC_PUSH(context, &call.arguments.words, word);
    }
    return call;
}

/* `size` is NAME=VALUES, or for sizes that vary together NAME,NAME=AxB,CxD. */
static TunedCalls expand(Context *context, CommandLine *line, TunedCalls calls, const char *size) {
    const char *equals = strchr(size, '=');
    if (!equals || equals == size || !equals[1])
        command_line_fail(context, line, "--size takes NAME=VALUES, as in n=100,1024..8192, not '%s'", size);
    const Words names = command_line_split(context, context_copy(context, size, (size_t)(equals - size)), ',');
    const Words items = command_line_split(context, equals + 1, ',');
    Words values = {0};
    for (int i = 0; i < items.count; i++) {
        if (strstr(items.items[i], ".."))
            add_range(context, line, &values, items.items[i]);
        else
            VEC_PUSH(context, &values, items.items[i]);
    }
    check_count(context, line, (int64_t)calls.count * values.count);

    TunedCalls expanded = {0};
    bool *are_used = NEW_ARRAY(context, bool, names.count);
    for (int i = 0; i < calls.count; i++)
        for (int j = 0; j < values.count; j++) {
            const Words parts =
                names.count > 1 ? command_line_split(context, values.items[j], 'x') : (Words){&values.items[j], 1, 1};
            if (parts.count != names.count)
                command_line_fail(context, line, "in --size %s, '%s' is not %d values joined by x", size,
                                  values.items[j], names.count);
            VEC_PUSH(context, &expanded, with_values(context, calls.items[i], names, parts, are_used));
        }
    for (int i = 0; i < names.count; i++)
        if (!are_used[i])
            command_line_fail(context, line, "no argument has {%s}, for --size %s", names.items[i], size);
    return expanded;
}

TunedCalls calls_gather(Context *context, CommandLine *line) {
    const TunedCall own = {line->request.name, {line->arguments, .seed = line->seed}};
    const char *path = line->tune.calls;
    if (!path && !own.name) {
        path = file_with_extension(context, line->options.path, ".calls");
        if (!file_exists(path))
            command_line_fail(context, line, "expected FILE NAME ARG..., or a file of calls such as %s", path);
    }
    TunedCalls calls = {0};
    if (path)
        calls = read_file(context, path, own);
    else
        VEC_PUSH(context, &calls, own);
    check_count(context, line, calls.count);
    for (int i = 0; i < line->tune.sizes.count; i++)
        calls = expand(context, line, calls, line->tune.sizes.items[i]);
    return calls;
}
