/* Reads IR text by recursive descent, straight from the bytes. An operation ends with its line, or with the line that
 * closes its last region. Nothing is folded: the function is what the text says. */
#include "ir/parse.h"

#include "ir/builder.h"
#include "ir/print.h"
#include "ir/scalar.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SOURCES = 1 << 16, MAX_SOURCE_LINE = 1 << 24 };

typedef struct {
    const char *bytes;
    size_t length;
} Word;

typedef struct {
    Context *context;
    const Source *source;
    const char *at, *end;
    const char *line_start;
    uint32_t line;
    int depth;
    bool located;          /* whether the text carries its own locations */
    VEC(Source *) sources; /* those that locations name, which are filled in at the text's end */
    Function *function;
    Map values; /* of that function, by name */
} Parser;

/* A value as it is written where it is defined, which comes before the operation that makes it. */
typedef struct {
    Word name;
    Location where;
    Value value;
} Definition;

static char peek(Parser *parser) {
    while (parser->at < parser->end && (*parser->at == ' ' || *parser->at == '\t'))
        parser->at++;
    if (parser->at < parser->end && *parser->at == '#')
        while (parser->at < parser->end && *parser->at != '\n')
            parser->at++;
    return parser->at < parser->end ? *parser->at : '\0';
}

static Location here(Parser *parser) {
    peek(parser);
    return (Location){parser->source, parser->line, (uint32_t)(parser->at - parser->line_start) + 1};
}

static _Noreturn void expected(Parser *parser, const char *what) {
    context_fail(parser->context, here(parser), "expected %s", what);
}

static bool accept(Parser *parser, char symbol) {
    if (peek(parser) != symbol)
        return false;
    parser->at++;
    return true;
}

static void expect(Parser *parser, char symbol) {
    if (!accept(parser, symbol))
        expected(parser, context_format(parser->context, "`%c`", symbol));
}

static void skip_lines(Parser *parser) {
    while (accept(parser, '\n')) {
        parser->line++;
        parser->line_start = parser->at;
    }
}

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static int hex_digit(char byte) {
    return is_digit(byte) ? byte - '0' : byte >= 'a' && byte <= 'f' ? byte - 'a' + 10 : -1;
}

static bool is_word_byte(char byte) {
    return is_digit(byte) || byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

static Word peek_word(Parser *parser) {
    peek(parser);
    Word word = {parser->at, 0};
    while (parser->at + word.length < parser->end && is_word_byte(parser->at[word.length]))
        word.length++;
    return word;
}

static bool accept_bytes(Parser *parser, const char *bytes, size_t length) {
    const Word word = peek_word(parser);
    if (word.length != length || memcmp(word.bytes, bytes, length) != 0)
        return false;
    parser->at += length;
    return true;
}

static bool accept_word(Parser *parser, const char *text) {
    return text && accept_bytes(parser, text, strlen(text));
}

static uint64_t parse_digits(Parser *parser, int base) {
    const Location where = here(parser);
    const char *start = parser->at;
    uint64_t value = 0;
    for (; parser->at < parser->end && hex_digit(*parser->at) >= 0 && hex_digit(*parser->at) < base; parser->at++)
        if (__builtin_mul_overflow(value, (uint64_t)base, &value) ||
            __builtin_add_overflow(value, (uint64_t)hex_digit(*parser->at), &value))
            context_fail(parser->context, where, "this number needs more than 64 bits");
    if (parser->at == start)
        expected(parser, "a number");
    return value;
}

static int64_t parse_integer(Parser *parser) {
    const bool negative = accept(parser, '-');
    const uint64_t magnitude = parse_digits(parser, 10);
    return (int64_t)(negative ? 0 - magnitude : magnitude);
}

static int32_t parse_bounded(Parser *parser, int32_t lowest, int32_t highest) {
    const Location where = here(parser);
    const int64_t value = parse_integer(parser);
    if (value < lowest || value > highest)
        context_fail(parser->context, where, "expected a number from %d to %d", lowest, highest);
    return (int32_t)value;
}

static int32_t parse_i32(Parser *parser) {
    return parse_bounded(parser, INT32_MIN, INT32_MAX);
}

/* The rest of a list of at most IR_MAX_RANK numbers, after its `[`. Returns how many. */
static int parse_axes(Parser *parser, int32_t *numbers) {
    int count = 0;
    if (accept(parser, ']'))
        return 0;
    do
        numbers[count++] = parse_i32(parser);
    while (count < IR_MAX_RANK && accept(parser, ','));
    expect(parser, ']');
    return count;
}

/* strtod is given digits and an exponent with no decimal point, whose spelling depends on the locale. */
static double parse_real(Parser *parser) {
    const double sign = accept(parser, '-') ? -1 : 1;
    if (accept_word(parser, "inf"))
        return sign * INFINITY;
    if (!is_digit(peek(parser)))
        expected(parser, "a number");
    Text digits = {0};
    int64_t exponent = 0;
    for (bool fraction = false; parser->at < parser->end; parser->at++) {
        if (*parser->at == '.' && !fraction) {
            fraction = true;
        } else if (is_digit(*parser->at)) {
            text_append(parser->context, &digits, parser->at, 1);
            exponent -= fraction;
        } else {
            break;
        }
    }
    if (parser->at < parser->end && *parser->at == 'e') {
        parser->at++;
        accept(parser, '+');
        exponent += parse_i32(parser);
    }
    text_printf(parser->context, &digits, "e%lld", (long long)exponent);
    return sign * strtod(digits.bytes, NULL);
}

static Scalar parse_scalar(Parser *parser, Element element) {
    const Word word = peek_word(parser);
    if (word.length > 2 && !memcmp(word.bytes, "0x", 2)) {
        parser->at += 2;
        return parse_digits(parser, 16);
    }
    return element_is_float(element) ? scalar_from_double(element, parse_real(parser)) : (Scalar)parse_integer(parser);
}

static Text parse_string(Parser *parser) {
    expect(parser, '"');
    Text text = {0};
    text_append(parser->context, &text, "", 0);
    while (parser->at < parser->end && *parser->at != '"' && *parser->at != '\n') {
        const char *at = parser->at;
        char byte = *parser->at++;
        if (byte == '\\' && parser->end - at > 3 && at[1] == 'x' && hex_digit(at[2]) >= 0 && hex_digit(at[3]) >= 0) {
            byte = (char)(hex_digit(at[2]) * 16 + hex_digit(at[3]));
            parser->at += 3;
        } else if (byte == '\\') {
            if (parser->at == parser->end || (at[1] != '"' && at[1] != '\\'))
                expected(parser, "`\"`, `\\` or `xHH` after a backslash");
            byte = *parser->at++;
        }
        text_append(parser->context, &text, &byte, 1);
    }
    expect(parser, '"');
    return text;
}

static Type parse_type(Parser *parser) {
    Type type = {0};
    if (is_digit(peek(parser))) {
        type.items = parse_i32(parser);
        expect(parser, '*');
    }
    while (!accept_word(parser, ir_elements[type.element].name))
        if (++type.element == ELEMENT_COUNT)
            expected(parser, "a type");
    if (accept(parser, '['))
        type.rank = parse_axes(parser, type.shape);
    if (accept(parser, '.'))
        while (!accept_word(parser, ir_matrix_word(type.matrix)))
            if (type.matrix++ == MATRIX_ACCUMULATOR)
                expected(parser, "a matrix's role: a, b or c");
    return type;
}

static void parse_digit_of_axis(Parser *parser, char letter, int32_t *count, int32_t *stride) {
    *count = *stride = 1;
    if (accept(parser, letter)) {
        *count = parse_i32(parser);
        expect(parser, '/');
        *stride = parse_i32(parser);
    }
}

static const Layout *parse_optional_layout(Parser *parser) {
    if (!accept(parser, '<'))
        return NULL;
    Layout *layout = NEW(parser->context, Layout);
    if (accept(parser, '>'))
        return layout;
    do {
        AxisLayout *axis = &layout->axes[layout->rank++];
        expect(parser, 'r');
        axis->repeats = parse_i32(parser);
        parse_digit_of_axis(parser, 'w', &axis->warps, &axis->warp_stride);
        axis->adjacent_bits = accept(parser, 'a') ? parse_i32(parser) : 0;
        parse_digit_of_axis(parser, 'l', &axis->lanes, &axis->lane_stride);
        axis->vector = accept(parser, 'v') ? parse_i32(parser) : 1;
    } while (layout->rank < IR_MAX_RANK && accept(parser, ','));
    expect(parser, '>');
    return layout;
}

static Word parse_name(Parser *parser) {
    expect(parser, '%');
    const Word name = peek_word(parser);
    if (!name.length)
        expected(parser, "a value's name");
    parser->at += name.length;
    return name;
}

static Definition parse_definition(Parser *parser) {
    Definition definition = {.where = here(parser)};
    Value *value = &definition.value;
    definition.name = parse_name(parser);
    expect(parser, ':');
    value->type = parse_type(parser);
    for (Home home = 0; home < HOME_COUNT; home++)
        if (accept_word(parser, ir_home_word(home)))
            value->home = home;
    value->layout = parse_optional_layout(parser);
    const bool in_scratch = accept_word(parser, "scratch");
    if (in_scratch || accept_word(parser, "at")) {
        Placement *placement = NEW(parser->context, Placement);
        placement->in_scratch = in_scratch;
        placement->offset_bytes = parse_i32(parser);
        expect(parser, '+');
        placement->bytes = parse_i32(parser);
        expect(parser, '[');
        parse_axes(parser, placement->strides);
        placement->swizzle = accept_word(parser, "swizzle") ? parse_i32(parser) : 0;
        placement->in_slabs = accept_word(parser, "slabs");
        value->placement = placement;
    }
    value->has_example = accept_word(parser, "example");
    if (value->has_example)
        value->example = parse_scalar(parser, value->type.element);
    return definition;
}

static void define(Parser *parser, const Definition *definition, Value *value) {
    value->home = definition->value.home;
    value->layout = definition->value.layout;
    value->placement = definition->value.placement;
    value->has_example = definition->value.has_example;
    value->example = definition->value.example;
    void **slot = map_slot(parser->context, &parser->values, definition->name.bytes, definition->name.length);
    if (*slot)
        context_fail(parser->context, definition->where, "%%%.*s is defined twice", (int)definition->name.length,
                     definition->name.bytes);
    *slot = value;
}

static Value *parse_operand(Parser *parser) {
    const Location where = here(parser);
    const Word name = parse_name(parser);
    Value *value = map_find(&parser->values, name.bytes, name.length);
    if (!value)
        context_fail(parser->context, where, "%%%.*s is not defined", (int)name.length, name.bytes);
    return value;
}

/* `in_text` is where the operation or function starts. */
static Location parse_location(Parser *parser, Location in_text) {
    if (!parser->located)
        return in_text;
    if (!accept(parser, '@'))
        return NOWHERE;
    const int index = parse_bounded(parser, 0, MIN(parser->sources.count, MAX_SOURCES));
    if (index == parser->sources.count)
        VEC_PUSH(parser->context, &parser->sources, NEW(parser->context, Source));
    Location where = {.source = parser->sources.items[index]};
    expect(parser, ':');
    where.line = (uint32_t)parse_bounded(parser, 0, MAX_SOURCE_LINE);
    expect(parser, ':');
    where.column = (uint32_t)parse_bounded(parser, 0, INT32_MAX);
    return where;
}

static int64_t parse_attribute_value(Parser *parser, Opcode opcode, int index) {
    for (int64_t value = 0; ir_attribute_word(opcode, index, value); value++)
        if (accept_word(parser, ir_attribute_word(opcode, index, value)))
            return value;
    return parse_integer(parser);
}

static bool parse_optional_attribute(Parser *parser, Op *op) {
    int length;
    const char *name;
    for (int i = 0; (name = ir_attribute_name(op->opcode, i, &length)); i++)
        if (accept_bytes(parser, name, (size_t)length)) {
            expect(parser, '=');
            op->attributes[i] = parse_attribute_value(parser, op->opcode, i);
            return true;
        }
    return false;
}

static void parse_attributes(Parser *parser, Op *op) {
    if (op->opcode == OP_CONSTANT && op->result_count == 1) {
        op->attributes[0] = (int64_t)parse_scalar(parser, op->results[0]->type.element);
    } else if (op->opcode == OP_BROADCAST && accept(parser, '[')) {
        int32_t axes[IR_MAX_RANK];
        const int count = parse_axes(parser, axes);
        for (int i = 0; i < count; i++)
            op->attributes[i] = axes[i];
    } else {
        while (parse_optional_attribute(parser, op))
            continue;
    }
}

static void parse_region(Parser *parser, Region *region);
static Function *parse_function(Parser *parser, Location start);

static void parse_op(Parser *parser, Region *region) {
    const Location start = here(parser);
    VEC(Definition) results = {0};
    if (peek(parser) == '%') {
        do {
            const Definition definition = parse_definition(parser);
            VEC_PUSH(parser->context, &results, definition);
        } while (accept(parser, ','));
        expect(parser, '=');
    }
    Opcode opcode = 0;
    while (!accept_word(parser, ir_ops[opcode].name))
        if (++opcode == OP_COUNT)
            expected(parser, "an operation");
    Values operands = {0};
    while (operands.count ? accept(parser, ',') : peek(parser) == '%')
        VEC_PUSH(parser->context, &operands, parse_operand(parser));

    Builder builder = {.context = parser->context, .function = parser->function, .region = region};
    Op *op = ir_op(&builder, opcode, operands.count, operands.items);
    for (int i = 0; i < results.count; i++)
        define(parser, &results.items[i], ir_result(&builder, op, results.items[i].value.type));
    parse_attributes(parser, op);
    if (peek(parser) == '"')
        op->text = parse_string(parser).bytes;
    op->layout = parse_optional_layout(parser);
    op->location = parse_location(parser, start);
    if (accept_word(parser, "function"))
        op->kernel = parse_function(parser, start);
    for (;;) {
        const char *label = accept_word(parser, "label") ? parse_string(parser).bytes : NULL;
        if (!label && peek(parser) != '(' && peek(parser) != '{')
            break;
        Region *inner = ir_add_region(parser->context, op);
        inner->label = label;
        parse_region(parser, inner);
    }
    if (peek(parser) != '\n' && peek(parser) != '}')
        expected(parser,
                 context_format(parser->context, "an attribute of `%s` or the line's end", ir_ops[opcode].name));
}

static void parse_region(Parser *parser, Region *region) {
    if (++parser->depth > IR_MAX_TEXT_DEPTH)
        context_fail(parser->context, here(parser), "regions nest more than %d deep", IR_MAX_TEXT_DEPTH);
    if (accept(parser, '(') && !accept(parser, ')')) {
        do {
            const Definition definition = parse_definition(parser);
            Value *value = ir_add_parameter(parser->context, parser->function, region, definition.value.type);
            define(parser, &definition, value);
        } while (accept(parser, ','));
        expect(parser, ')');
    }
    expect(parser, '{');
    for (skip_lines(parser); !accept(parser, '}'); skip_lines(parser))
        parse_op(parser, region);
    parser->depth--;
}

static bool accept_property(Parser *parser, const char *name) {
    if (!accept_word(parser, name))
        return false;
    expect(parser, '=');
    return true;
}

static bool parse_optional_property(Parser *parser, Function *function) {
    if (accept_property(parser, "disjoint")) {
        function->disjoint = parse_bounded(parser, 0, 1);
    } else if (accept_property(parser, "tests_alignment")) {
        function->tests_alignment = parse_bounded(parser, 0, 1);
    } else if (accept_property(parser, "threads")) {
        function->threads = parse_i32(parser);
    } else if (accept_property(parser, "subgroup_size")) {
        function->subgroup_size = parse_i32(parser);
    } else if (accept_property(parser, "shared_bytes")) {
        function->shared_bytes = parse_integer(parser);
    } else if (accept_property(parser, "scratch_bytes")) {
        function->scratch_bytes = parse_integer(parser);
    } else if (accept_property(parser, "persistent")) {
        function->persistent = parse_bounded(parser, 0, 1);
    } else if (accept_property(parser, "streams")) {
        function->streams = parse_bounded(parser, 0, 1);
    } else if (accept_property(parser, "cluster")) {
        function->cluster = parse_i32(parser);
    } else if (accept_property(parser, "spread")) {
        function->spread = parse_i32(parser);
    } else if (accept_property(parser, "doubles_registers")) {
        function->doubles_registers = parse_bounded(parser, 0, 1);
    } else if (accept_property(parser, "resident_blocks")) {
        function->resident_blocks = parse_i32(parser);
    } else if (accept_property(parser, "late")) {
        expect(parser, '[');
        do
            VEC_PUSH(parser->context, &function->late_constants, parse_i32(parser));
        while (accept(parser, ','));
        expect(parser, ']');
    } else {
        return false;
    }
    return true;
}

/* After the word `function`. */
static Function *parse_function(Parser *parser, Location start) {
    Level level = LEVEL_TILE;
    for (; !accept_word(parser, ir_level_word(level)); level *= 2)
        if (level == LEVEL_HOST)
            expected(parser, "a level: tile, mapped, lane or host");
    Function *function = ir_function(parser->context, parse_string(parser).bytes, level);
    while (parse_optional_property(parser, function))
        continue;
    function->location = parse_location(parser, start);

    Function *const outer = parser->function;
    const Map outer_values = parser->values;
    parser->function = function;
    parser->values = (Map){0};
    parse_region(parser, function->body);
    parser->function = outer;
    parser->values = outer_values;
    return function;
}

/* Only the lines that locations lie on are given. The others become empty. */
static void parse_source(Parser *parser, Source *source) {
    if (!accept_word(parser, "source"))
        expected(parser, "`source`, for each one that a location names");
    source->path = parse_string(parser).bytes;
    Text text = {0};
    text_append(parser->context, &text, "", 0);
    int32_t line = 1;
    for (skip_lines(parser); is_digit(peek(parser)); skip_lines(parser)) {
        for (const int32_t number = parse_bounded(parser, line, MAX_SOURCE_LINE); line < number; line++)
            text_append(parser->context, &text, "\n", 1);
        const Text content = parse_string(parser);
        text_append(parser->context, &text, content.bytes, content.length);
    }
    source->text = text.bytes;
    source->length = text.length;
}

Function *ir_parse(Context *context, const Source *source) {
    Parser parser = {.context = context, .source = source, .line = 1};
    parser.at = parser.line_start = source->text;
    parser.end = source->text + source->length;
    skip_lines(&parser);
    const Location start = here(&parser);
    parser.located = accept_word(&parser, "located");
    if (!accept_word(&parser, "function"))
        expected(&parser, "`function`");
    Function *function = parse_function(&parser, start);
    skip_lines(&parser);
    for (int i = 0; i < parser.sources.count; i++)
        parse_source(&parser, parser.sources.items[i]);
    if (parser.at != parser.end)
        expected(&parser, "the text's end");
    return function;
}
