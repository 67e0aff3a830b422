#include "tools/arguments.h"

#include "compiler/code_cache.h"
#include "tools/array_files.h"
#include "tools/seeded.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Context *context;
    const char *word; /* name=VALUE */
    uint64_t seed;
    Words *files;
} Reader;

static _Noreturn void refuse(const Reader *reader, const char *reason) {
    context_fail(reader->context, NOWHERE, "in %s, %s", reader->word, reason);
}

static char *without_underscores(Context *context, const char *text) {
    char *plain = context_copy(context, text, strlen(text)), *end = plain;
    for (; *text; text++)
        if (*text != '_')
            *end++ = *text;
    *end = '\0';
    return plain;
}

static bool read_integer(const Reader *reader, const char *text, int64_t *integer) {
    const bool negative = *text == '-';
    text += negative || *text == '+';
    if (*text < '0' || *text > '9')
        return false;
    const char *digits = without_underscores(reader->context, text);
    const int letter = digits[0] == '0' ? digits[1] | ('a' - 'A') : 0;
    const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    digits += base == 10 ? 0 : 2;
    if (!*digits || digits[strspn(digits, "0123456789abcdefABCDEF")])
        return false;
    char *end;
    errno = 0;
    const uint64_t size = strtoull(digits, &end, base);
    if (*end)
        return false;
    if (errno || size > (uint64_t)INT64_MAX + negative)
        refuse(reader, "the integer does not fit a signed 64-bit one");
    *integer = (int64_t)(negative ? -size : size);
    return true;
}

static bool read_float(const Reader *reader, const char *text, double *real) {
    const char *plain = *text == '_' ? text : without_underscores(reader->context, text);
    char *end;
    *real = strtod(plain, &end);
    return end != plain && !*end && !strpbrk(plain, "xX");
}

static const char *read_string(const Reader *reader, const char *text) {
    static const char escapes[] = "nt\\'\"", meanings[] = "\n\t\\'\"";
    char *string = context_allocate(reader->context, strlen(text), 1), *end = string;
    const char quote = *text++;
    for (; *text && *text != quote; text++) {
        const char *escape = *text == '\\' && text[1] ? strchr(escapes, *++text) : "";
        if (!escape)
            refuse(reader, "a string's escapes are \\n, \\t, \\\\, \\' and \\\"");
        *end++ = *escape ? meanings[escape - escapes] : *text;
    }
    if (!*text || text[1])
        refuse(reader, "the string does not end with its closing quote");
    return string;
}

static tile_dtype read_dtype(const Reader *reader, const char *text) {
    const tile_dtype dtype = tensor_dtype_named(text);
    if (dtype == TILE_DTYPE_COUNT)
        refuse(reader, context_format(reader->context, "'%s' is not one of the types %s", text,
                                      tensor_dtype_names(reader->context)));
    return dtype;
}

/* A shape is sizes joined by "x", and an empty one is a scalar's. */
static Tensor *create_array(const Reader *reader, const char *type, const char *shape_text) {
    const Words sizes = *shape_text ? command_line_split(reader->context, shape_text, 'x') : (Words){0};
    int64_t shape[TILE_MAX_RANK];
    for (int axis = 0; axis < sizes.count; axis++)
        if (axis == TILE_MAX_RANK || !read_integer(reader, sizes.items[axis], &shape[axis]) || shape[axis] < 0)
            refuse(reader,
                   context_format(reader->context, "the shape is not up to %d sizes, as in 64x4096", TILE_MAX_RANK));
    return tensor_create(reader->context, read_dtype(reader, type), sizes.count, shape);
}

static bool holds(tile_dtype dtype, int64_t value) {
    const Element element = tensor_element(dtype);
    return element_is_float(element) ||
           ((int64_t)scalar_from_integer(element, value) == value && (value >= 0 || element_is_signed(element)));
}

static Tensor *read_seeded(const Reader *reader, const char *text) {
    const Words parts = command_line_split(reader->context, text, ':');
    const char *kind = parts.items[0];
    const bool is_normal = !strcmp(kind, "randn"), is_uniform = !strcmp(kind, "rand"), is_ones = !strcmp(kind, "ones");
    const bool is_integers = !strcmp(kind, "randint");
    if (!(is_normal || is_uniform || is_ones || is_integers || !strcmp(kind, "zeros")) ||
        parts.count != (is_integers ? 5 : 3))
        refuse(reader, "a seeded array is randn:TYPE:SHAPE, the same with rand, zeros or ones, or "
                       "randint:TYPE:SHAPE:LOW:HIGH");

    Tensor *tensor = create_array(reader, parts.items[1], parts.items[2]);
    const tile_dtype dtype = tensor_dtype(tensor);
    if ((is_normal || is_uniform) && !element_is_float(tensor_element(dtype)))
        refuse(reader, "the type must be a float; randint makes integers");
    int64_t low = 1, high = 2;
    if (is_integers && (!read_integer(reader, parts.items[3], &low) || !read_integer(reader, parts.items[4], &high) ||
                        low >= high || !holds(dtype, low) || !holds(dtype, high - 1)))
        refuse(reader, "LOW must be below HIGH, and the type must hold the integers from LOW to HIGH - 1");

    if (is_normal)
        seeded_normal(reader->context, tensor, reader->seed);
    else if (is_uniform)
        seeded_uniform(tensor, reader->seed);
    else if (is_integers || is_ones)
        seeded_integers(tensor, reader->seed, low, high);
    return tensor;
}

/* If the text is PATH or PATH:REST, where PATH has this extension, returns PATH and sets `rest`, or NULL for none. */
static const char *match_file(const Reader *reader, const char *text, const char *extension, const char **rest) {
    for (const char *at = strstr(text, extension); at; at = strstr(at + 1, extension)) {
        const char *end = at + strlen(extension);
        if (*end && *end != ':')
            continue;
        *rest = *end ? end + 1 : NULL;
        const char *path = context_copy(reader->context, text, (size_t)(end - text));
        VEC_PUSH(reader->context, reader->files, path);
        return path;
    }
    return NULL;
}

/* NULL if the text is no array. */
static const Tensor *read_array(const Reader *reader, const char *text) {
    const char *rest, *path = match_file(reader, text, ".safetensors", &rest);
    if (path && !rest)
        refuse(reader, "name one of the file's arrays, as in weights.safetensors:KEY");
    if (path)
        return safetensors_read(reader->context, path, rest);
    path = match_file(reader, text, ".npy", &rest);
    if (!path)
        return strchr(text, ':') ? read_seeded(reader, text) : NULL;
    const Tensor *tensor = npy_read(reader->context, path);
    return rest ? tensor_fetch(reader->context, NULL, tensor, read_dtype(reader, rest)) : tensor;
}

static bool is_word(const char *text) {
    return *text && (*text < '0' || *text > '9') &&
           !text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")];
}

static tile_value read_value(const Reader *reader, const char *text) {
    tile_value value = {TILE_NONE, {0}};
    if (!strcmp(text, "None"))
        return value;
    if (!strcmp(text, "True") || !strcmp(text, "False"))
        return (tile_value){TILE_BOOL, {.integer = *text == 'T'}};
    if (*text == '\'' || *text == '"')
        return (tile_value){TILE_STRING, {.string = read_string(reader, text)}};
    if (read_integer(reader, text, &value.integer))
        return (tile_value){TILE_INT, {.integer = value.integer}};
    if (read_float(reader, text, &value.real))
        return (tile_value){TILE_FLOAT, {.real = value.real}};
    if (tensor_dtype_named(text) != TILE_DTYPE_COUNT)
        return (tile_value){TILE_DTYPE, {.dtype = tensor_dtype_named(text)}};
    if (!strcmp(text, "true") || !strcmp(text, "false") || !strcmp(text, "none"))
        refuse(reader, "write True, False or None with a capital, or quote the word to mean a string");
    /* The shell takes the quotes off mode='mean'. */
    if (is_word(text))
        return (tile_value){TILE_STRING, {.string = text}};
    const Tensor *tensor = read_array(reader, text);
    if (!tensor)
        refuse(reader, "the value is not a number, a string, True, False, None, a dtype, x.npy, x.safetensors:KEY or a "
                       "seeded array such as randn:fp32:64x64");
    return (tile_value){TILE_TENSOR, {.tensor = &tensor->view}};
}

Arguments *arguments_read(Context *context, const CommandLine *line, Words *files) {
    if (line->arguments.count > LAUNCHER_MAX_ARGUMENTS)
        context_fail(context, NOWHERE, "a call has at most %d arguments", LAUNCHER_MAX_ARGUMENTS);
    Arguments *arguments = NEW(context, Arguments);
    for (; arguments->count < line->arguments.count; arguments->count++) {
        const char *word = line->arguments.items[arguments->count];
        const size_t name_length = strcspn(word, "=");
        const char *name = context_copy(context, word, name_length);
        const char *seed = context_format(context, "%d %s", line->seed, name);
        const Reader reader = {context, word, digest_of(seed, strlen(seed)).low, files};
        arguments->names[arguments->count] = name;
        arguments->values[arguments->count] = read_value(&reader, word + name_length + 1);
    }
    return arguments;
}

Subject arguments_subject(Context *context, const CommandLine *line, Words *files) {
    Subject subject = {.options = line->options, .request = line->request};
    if (launcher_is_bundle(line->options.path))
        context_fail(context, NOWHERE, "%s is a bundle, which has no source lines; name its source",
                     line->options.path);
    compiler_read_winners(context, &subject.options, line->tuned_files.items, line->tuned_files.count);
    subject.arguments = arguments_read(context, line, files);
    return subject;
}
