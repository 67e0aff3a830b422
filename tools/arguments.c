#include "tools/arguments.h"

#include "base/spelling.h"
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
    const ArgumentText *text;
    Words *files;
    const Map *storages; /* a Tensor for each name that starts with @ */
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
    if (dtype != TILE_DTYPE_COUNT)
        return dtype;
    Spelling spelling = {.typed = text};
    Text names = {0};
    for (tile_dtype other = 0; other < TILE_DTYPE_COUNT; other++) {
        spelling_offer(&spelling, tile_dtype_name(other));
        text_printf(reader->context, &names, "%s%s", other ? ", " : "", tile_dtype_name(other));
    }
    refuse(reader, context_format(reader->context, "'%s' is not one of the types %s%s", text, names.bytes,
                                  spelling_hint(reader->context, &spelling)));
}

/* A shape is sizes joined by "x", and an empty one is a scalar's. Returns the rank. */
static int read_shape(const Reader *reader, const char *shape_text, int64_t *shape, bool may_be_negative) {
    const Words sizes = *shape_text ? command_line_split(reader->context, shape_text, 'x') : (Words){0};
    for (int axis = 0; axis < sizes.count; axis++)
        if (axis == TILE_MAX_RANK || !read_integer(reader, sizes.items[axis], &shape[axis]) ||
            (shape[axis] < 0 && !may_be_negative))
            refuse(reader,
                   context_format(reader->context, "the shape is not up to %d sizes, as in 64x4096", TILE_MAX_RANK));
    return sizes.count;
}

static Tensor *create_array(const Reader *reader, const char *type, const char *shape_text) {
    int64_t shape[TILE_MAX_RANK];
    const int rank = read_shape(reader, shape_text, shape, false);
    return tensor_create(reader->context, read_dtype(reader, type), rank, shape);
}

/* Whether all of the view's elements lie in so many bytes, if its first lies at `offset`. */
static bool lies_within(const Tensor *view, int64_t offset, int64_t bytes) {
    const int size = tile_dtype_bytes(tensor_dtype(view));
    int64_t ends[2] = {offset, offset};
    bool fits = tensor_packed_bytes(tensor_dtype(view), view->view.ndim, view->shape) >= 0;
    if (fits && !tensor_count(view))
        return offset >= 0 && offset <= bytes;
    for (int axis = 0; fits && axis < view->view.ndim; axis++) {
        int64_t span, *end = &ends[view->strides[axis] > 0];
        fits = !__builtin_mul_overflow((view->shape[axis] - 1) * size, view->strides[axis], &span) &&
               !__builtin_add_overflow(*end, span, end);
    }
    return fits && ends[0] >= 0 && ends[1] <= bytes - size && offset % size == 0;
}

static const Tensor *read_view(const Reader *reader, const char *text) {
    const Words parts = command_line_split(reader->context, text, ':');
    const Tensor *storage = map_find(reader->storages, parts.items[0], strlen(parts.items[0]));
    int64_t shape[TILE_MAX_RANK], strides[TILE_MAX_RANK], offset;
    const int rank = parts.count == 5 ? read_shape(reader, parts.items[2], shape, false) : -1;
    if (!storage || rank < 0 || read_shape(reader, parts.items[3], strides, true) != rank ||
        !read_integer(reader, parts.items[4], &offset))
        refuse(reader, "a view is @NAME:TYPE:SHAPE:STRIDES:OFFSET, after an array @NAME=...");
    const Extent extent = tensor_extent(storage);
    Tensor *view = NEW(reader->context, Tensor);
    const DLDataType type = tile_dtype_to_dlpack(read_dtype(reader, parts.items[1]));
    tensor_set(view, &(DLTensor){NULL, storage->view.device, rank, type, shape, strides, 0});
    if (!lies_within(view, offset, (int64_t)extent.bytes))
        refuse(reader, "the view reaches outside its array, or its offset in bytes is no whole element");
    view->view.data = (void *)((uintptr_t)extent.begin + (uintptr_t)offset);
    return view;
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

    if (reader->text->is_outline)
        return tensor;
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
        if (reader->text->folder && *path != '/')
            path = context_format(reader->context, "%s/%s", reader->text->folder, path);
        VEC_PUSH(reader->context, reader->files, path);
        return path;
    }
    return NULL;
}

/* A file's bytes as they are. */
static const Tensor *read_raw(const Reader *reader, const char *path) {
    const Bytes file = file_map(reader->context, path);
    const Tensor *tensor = tensor_create(reader->context, TILE_U8, 1, &(int64_t){(int64_t)file.length});
    if (!reader->text->is_outline)
        memcpy(tensor->view.data, file.bytes, file.length);
    return tensor;
}

/* NULL if the text is no array. */
static const Tensor *read_array(const Reader *reader, const char *text) {
    if (*text == '@')
        return read_view(reader, text);
    const char *rest, *path = match_file(reader, text, ".safetensors", &rest);
    if (path && !rest)
        refuse(reader, "name one of the file's arrays, as in weights.safetensors:KEY");
    if (path)
        return safetensors_read(reader->context, path, rest);
    path = match_file(reader, text, ".raw", &rest);
    if (path && !rest)
        return read_raw(reader, path);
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

Arguments *arguments_read(Context *context, const ArgumentText *text, Words *files) {
    Arguments *arguments = NEW(context, Arguments);
    Map storages = {0};
    for (int i = 0; i < text->words.count; i++) {
        const char *word = text->words.items[i];
        const size_t name_length = strcspn(word, "=");
        const char *name = context_copy(context, word, name_length);
        const char *seed = context_format(context, "%d %s", text->seed, name);
        const Reader reader = {context, word, digest_of(seed, strlen(seed)).low, text, files, &storages};
        if (arguments->count == LAUNCHER_MAX_ARGUMENTS && *name != '@')
            context_fail(context, NOWHERE, "a call has at most %d arguments", LAUNCHER_MAX_ARGUMENTS);
        const tile_value value = read_value(&reader, word + name_length + 1);
        if (*name != '@') {
            arguments->names[arguments->count] = name;
            arguments->values[arguments->count++] = value;
        } else if (value.kind == TILE_TENSOR) {
            *map_slot(context, &storages, name, name_length) = (void *)value.tensor;
        } else {
            refuse(&reader, "a name that starts with @ is for an array");
        }
    }
    return arguments;
}

Subject arguments_subject(Context *context, const CommandLine *line, Words *files) {
    Subject subject = {.options = line->options, .request = line->request};
    if (launcher_is_bundle(line->options.path))
        context_fail(context, NOWHERE, "%s is a bundle, which has no source lines; name its source",
                     line->options.path);
    compiler_read_winners(context, &subject.options, line->tuned_files.items, line->tuned_files.count);
    subject.arguments = arguments_read(context, &(ArgumentText){line->arguments, .seed = line->seed}, files);
    return subject;
}
