/* Writes IR as text. Apart from constants and broadcasts, every operation is printed alike, from its row in ops.def:
 *
 *     %3: f32[8] = name %1, %2 attribute=4 "text" <layout> @0:12:5 (%4: i32) { ... }
 *
 * Whatever is zero or absent is left out. */
#include "ir/print.h"

#include "ir/scalar.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const Source *source;
    VEC(bool) used_lines;
} SourceUse;

typedef struct {
    Context *context;
    unsigned flags;
    Text text;
    VEC(SourceUse) sources;
    int indent;

    /* Of the function being printed. */
    uint32_t *numbers; /* by id: one more than the printed number */
    uint32_t value_count, numbered;

    const Op *wanted; /* for ir_print_op: where in the text its line lies */
    size_t wanted_start, wanted_end;
} Printer;

const char *ir_level_word(Level level) {
    switch (level) {
    case LEVEL_TILE: return "tile";
    case LEVEL_MAPPED: return "mapped";
    case LEVEL_LANE: return "lane";
    case LEVEL_HOST: return "host";
    default: return NULL;
    }
}

const char *ir_home_word(Home home) {
#define X(name, text) text,
    static const char *const words[] = {IR_HOMES(X)};
#undef X
    return (unsigned)home < HOME_COUNT ? words[home] : NULL;
}

const char *ir_matrix_word(MatrixRole role) {
    static const char *const words[] = {[MATRIX_A] = "a", [MATRIX_B] = "b", [MATRIX_ACCUMULATOR] = "c"};
    return (unsigned)role < COUNT_OF(words) ? words[role] : NULL;
}

const char *ir_attribute_word(Opcode opcode, int index, int64_t value) {
    static const char *const atomics[] = {[ATOMIC_ADD] = "add",           [ATOMIC_MIN] = "min", [ATOMIC_MAX] = "max",
                                          [ATOMIC_AND] = "and",           [ATOMIC_OR] = "or",   [ATOMIC_XOR] = "xor",
                                          [ATOMIC_EXCHANGE] = "exchange", [ATOMIC_CAS] = "cas"};
    if (value < 0)
        return NULL;
    if (opcode == OP_FRAGMENT_MULTIPLY || (opcode == OP_CREW_OPERAND && index == OPERAND_ELEMENT))
        return value < ELEMENT_COUNT ? ir_elements[value].name : NULL;
    if (index != 0)
        return NULL;
    if (opcode == OP_ATOMIC || opcode == OP_UPDATE)
        return value < COUNT_OF(atomics) ? atomics[value] : NULL;
    if (opcode == OP_FOLD || opcode == OP_LANE_FOLD)
        return value < OP_COUNT ? ir_ops[value].name : NULL;
    return NULL;
}

const char *ir_attribute_name(Opcode opcode, int index, int *length) {
    const char *name = ir_ops[opcode].attributes;
    for (; index > 0 && *name; index--) {
        name += strcspn(name, " ");
        name += *name == ' ';
    }
    *length = (int)strcspn(name, " ");
    return *name ? name : NULL;
}

const char *ir_print_type(Context *context, Type type) {
    Text text = {0};
    if (type.items)
        text_printf(context, &text, "%d*", type.items);
    text_printf(context, &text, "%s", ir_elements[type.element].name);
    for (int axis = 0; axis < MIN(type.rank, IR_MAX_RANK); axis++)
        text_printf(context, &text, "%c%d", axis ? ',' : '[', type.shape[axis]);
    if (type.rank > 0)
        text_printf(context, &text, "]");
    if (ir_matrix_word(type.matrix))
        text_printf(context, &text, ".%s", ir_matrix_word(type.matrix));
    return text.bytes;
}

static const char *print_float(Context *context, Element element, Scalar bits) {
    enum { DOUBLE_DIGITS = 17, PLAIN_LIMIT = 1000000 };
    const double value = scalar_to_double(element, bits);
    if (isnan(value) || scalar_from_double(element, value) != bits) /* an f8 infinity, which a cast saturates */
        return context_format(context, "0x%" PRIx64, bits);
    if (isinf(value))
        return value < 0 ? "-inf" : "inf";
    if (value == trunc(value) && fabs(value) < PLAIN_LIMIT)
        return context_format(context, "%.0f", value);
    char digits[48];
    for (int precision = 1; precision <= DOUBLE_DIGITS; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (scalar_from_double(element, strtod(digits, NULL)) == bits)
            break;
    }
    /* The locale of a program that embeds the compiler chooses the decimal point. */
    const int whole = (int)strspn(digits, "-+0123456789e");
    const char *fraction = digits + whole + strcspn(digits + whole, "0123456789");
    return context_format(context, "%.*s%s%s", whole, digits, *fraction ? "." : "", fraction);
}

const char *ir_print_scalar(Context *context, Element element, Scalar bits) {
    switch (ir_elements[element].class) {
    case CLASS_FLOAT: return print_float(context, element, bits);
    case CLASS_POINTER: return context_format(context, "0x%" PRIx64, bits);
    case CLASS_SIGNED: return context_format(context, "%" PRId64, (int64_t)bits);
    default: return context_format(context, "%" PRIu64, bits);
    }
}

#define PUT(printer, ...) text_printf((printer)->context, &(printer)->text, __VA_ARGS__)

static void put(Printer *printer, const char *text) {
    text_append(printer->context, &printer->text, text, strlen(text));
}

static void put_string(Printer *printer, const char *bytes, size_t length) {
    put(printer, " \"");
    for (size_t i = 0; i < length; i++) {
        const unsigned char byte = (unsigned char)bytes[i];
        if (byte == '"' || byte == '\\')
            PUT(printer, "\\%c", byte);
        else if (byte < ' ')
            PUT(printer, "\\x%02x", byte);
        else
            text_append(printer->context, &printer->text, &byte, 1);
    }
    put(printer, "\"");
}

static void put_location(Printer *printer, Location where) {
    if (!(printer->flags & PRINT_LOCATIONS) || !where.source)
        return;
    int index = 0;
    while (index < printer->sources.count && printer->sources.items[index].source != where.source)
        index++;
    if (index == printer->sources.count)
        VEC_PUSH(printer->context, &printer->sources, (SourceUse){.source = where.source});
    SourceUse *use = &printer->sources.items[index];
    while ((uint32_t)use->used_lines.count <= where.line)
        VEC_PUSH(printer->context, &use->used_lines, false);
    use->used_lines.items[where.line] = true;
    PUT(printer, " @%d:%u:%u", index, where.line, where.column);
}

static void put_source(Printer *printer, const SourceUse *use) {
    put(printer, "source");
    put_string(printer, use->source->path, strlen(use->source->path));
    put(printer, "\n");
    const char *start = use->source->text;
    const char *limit = start + use->source->length;
    for (int line = 1; line < use->used_lines.count; line++) {
        const char *end = start;
        while (end < limit && *end != '\n')
            end++;
        if (use->used_lines.items[line]) {
            PUT(printer, "  %d", line);
            put_string(printer, start, (size_t)(end - start));
            put(printer, "\n");
        }
        start = end < limit ? end + 1 : limit;
    }
}

static void put_layout(Printer *printer, const Layout *layout) {
    put(printer, " <");
    for (int i = 0; i < MIN(layout->rank, IR_MAX_RANK); i++) {
        const AxisLayout *axis = &layout->axes[i];
        PUT(printer, "%sr%d", i ? ", " : "", axis->repeats);
        if (axis->warps != 1)
            PUT(printer, " w%d/%d", axis->warps, axis->warp_stride);
        if (axis->adjacent_bits)
            PUT(printer, " a%d", axis->adjacent_bits);
        if (axis->lanes != 1)
            PUT(printer, " l%d/%d", axis->lanes, axis->lane_stride);
        if (axis->vector != 1)
            PUT(printer, " v%d", axis->vector);
    }
    put(printer, ">");
}

static void put_definitions(Printer *printer, int count, Value *const *values) {
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        if (value->id < printer->value_count)
            printer->numbers[value->id] = printer->numbered + 1;
        PUT(printer, "%s%%%u: %s", i ? ", " : "", printer->numbered++, ir_print_type(printer->context, value->type));
        if (value->home != HOME_COMPUTED && ir_home_word(value->home))
            PUT(printer, " %s", ir_home_word(value->home));
        if (value->layout)
            put_layout(printer, value->layout);
        if (value->placement) {
            PUT(printer, " %s %d+%d[", value->placement->in_scratch ? "scratch" : "at", value->placement->offset_bytes,
                value->placement->bytes);
            for (int axis = 0; axis < MIN(value->type.rank, IR_MAX_RANK); axis++)
                PUT(printer, "%s%d", axis ? "," : "", value->placement->strides[axis]);
            put(printer, "]");
            if (value->placement->swizzle)
                PUT(printer, " swizzle %d", value->placement->swizzle);
            if (value->placement->in_slabs)
                put(printer, " slabs");
        }
        if (value->has_example)
            PUT(printer, " example %s", ir_print_scalar(printer->context, value->type.element, value->example));
    }
}

static void put_operands(Printer *printer, const Op *op) {
    for (int i = 0; i < op->operand_count; i++) {
        const Value *value = op->operands[i];
        put(printer, i ? ", " : " ");
        if (!value)
            put(printer, "%?");
        else if (value->id < printer->value_count && printer->numbers[value->id])
            PUT(printer, "%%%u", printer->numbers[value->id] - 1);
        else
            PUT(printer, "%%?%u", value->id);
    }
}

static void put_attributes(Printer *printer, const Op *op) {
    if (op->opcode == OP_CONSTANT && op->result_count == 1) {
        PUT(printer, " %s", ir_print_scalar(printer->context, op->results[0]->type.element, (Scalar)op->attributes[0]));
        return;
    }
    if (op->opcode == OP_BROADCAST && op->operand_count == 1 && op->operands[0]) {
        const int rank = MIN(op->operands[0]->type.rank, IR_MAX_RANK);
        for (int axis = 0; axis < rank; axis++)
            PUT(printer, "%s%" PRId64 "%s", axis ? "," : " [", op->attributes[axis], axis == rank - 1 ? "]" : "");
        return;
    }
    int length;
    const char *name;
    for (int i = 0; (name = ir_attribute_name(op->opcode, i, &length)); i++) {
        const char *word = ir_attribute_word(op->opcode, i, op->attributes[i]);
        if (word)
            PUT(printer, " %.*s=%s", length, name, word);
        else if (op->attributes[i])
            PUT(printer, " %.*s=%" PRId64, length, name, op->attributes[i]);
    }
}

static void put_region(Printer *printer, const Region *region);
static void put_function(Printer *printer, const Function *function);

static void put_op(Printer *printer, const Op *op) {
    PUT(printer, "%*s", printer->indent, "");
    const size_t start = printer->text.length;
    put_definitions(printer, op->result_count, op->results);
    PUT(printer, "%s%s", op->result_count ? " = " : "", ir_ops[op->opcode].name);
    put_operands(printer, op);
    put_attributes(printer, op);
    if (op->text)
        put_string(printer, op->text, strlen(op->text));
    if (op->layout)
        put_layout(printer, op->layout);
    if (op == printer->wanted) {
        printer->wanted_start = start;
        printer->wanted_end = printer->text.length;
    }
    put_location(printer, op->location);
    if (op->kernel) {
        put(printer, " ");
        put_function(printer, op->kernel);
    }
    for (int i = 0; i < op->region_count; i++)
        put_region(printer, op->regions[i]);
    put(printer, "\n");
}

static void put_region(Printer *printer, const Region *region) {
    if (region->label) {
        put(printer, " label");
        put_string(printer, region->label, strlen(region->label));
    }
    if (region->parameters.count) {
        put(printer, " (");
        put_definitions(printer, region->parameters.count, region->parameters.items);
        put(printer, ")");
    }
    put(printer, " {\n");
    printer->indent += 2;
    for (const Op *op = region->first; op; op = op->next)
        put_op(printer, op);
    printer->indent -= 2;
    PUT(printer, "%*s}", printer->indent, "");
}

static void put_property(Printer *printer, const char *name, int64_t value) {
    if (value)
        PUT(printer, " %s=%" PRId64, name, value);
}

static void put_function(Printer *printer, const Function *function) {
    uint32_t *const outer_numbers = printer->numbers;
    const uint32_t outer_count = printer->value_count;
    const uint32_t outer_numbered = printer->numbered;
    printer->numbers = NEW_ARRAY(printer->context, uint32_t, function->value_count);
    printer->value_count = function->value_count;
    printer->numbered = 0;

    PUT(printer, "function %s", ir_level_word(function->level) ? ir_level_word(function->level) : "?");
    const char *name = function->name ? function->name : "";
    put_string(printer, name, strlen(name));
    put_property(printer, "disjoint", function->disjoint);
    put_property(printer, "tests_alignment", function->tests_alignment);
    put_property(printer, "threads", function->threads);
    put_property(printer, "subgroup_size", function->subgroup_size);
    put_property(printer, "shared_bytes", function->shared_bytes);
    put_property(printer, "scratch_bytes", function->scratch_bytes);
    put_property(printer, "persistent", function->persistent);
    put_property(printer, "streams", function->streams);
    put_property(printer, "cluster", function->cluster);
    put_property(printer, "spread", function->spread);
    put_property(printer, "resident_blocks", function->resident_blocks);
    put_property(printer, "doubles_registers", function->doubles_registers);
    for (int i = 0; i < function->late_constants.count; i++)
        PUT(printer, "%s%d%s", i ? "," : " late=[",
            printer->flags & PRINT_WITHOUT_LATE_VALUES ? 0 : function->late_constants.items[i],
            i == function->late_constants.count - 1 ? "]" : "");
    put_location(printer, function->location);
    put_region(printer, function->body);

    printer->numbers = outer_numbers;
    printer->value_count = outer_count;
    printer->numbered = outer_numbered;
}

const char *ir_print_with(Context *context, Function *function, unsigned flags) {
    Printer printer = {.context = context, .flags = flags};
    if (flags & PRINT_LOCATIONS)
        put(&printer, "located ");
    put_function(&printer, function);
    put(&printer, "\n");
    for (int i = 0; i < printer.sources.count; i++)
        put_source(&printer, &printer.sources.items[i]);
    return printer.text.bytes;
}

const char *ir_print(Context *context, Function *function) {
    return ir_print_with(context, function, PRINT_PLAIN);
}

const char *ir_print_op(Context *context, Function *function, const Op *op) {
    Printer printer = {.context = context, .wanted = op};
    put_function(&printer, function);
    return context_copy(context, printer.text.bytes + printer.wanted_start, printer.wanted_end - printer.wanted_start);
}
