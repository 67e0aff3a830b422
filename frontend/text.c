/* Objects as text: `str`, `repr`, f-strings, and the words that errors use for them. */
#include "frontend/evaluator.h"
#include "frontend/modules.h"
#include "ir/scalar.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Evaluator *evaluator;
    Text text;
    Values holes;
} Writer;

static void write_bytes(Writer *writer, const char *bytes, size_t length) {
    evaluator_spend(writer->evaluator, (int64_t)length / 8);
    text_append(writer->evaluator->context, &writer->text, bytes, length);
}

static void write_string(Writer *writer, const char *text) {
    write_bytes(writer, text, strlen(text));
}

static void write_text(Writer *writer, const Object *text) {
    write_bytes(writer, text->text, text->length);
    if (text->kind == OBJECT_MESSAGE)
        for (size_t i = 0, hole = 0; i < text->length; i++)
            if (text->text[i] == MESSAGE_HOLE)
                VEC_PUSH(writer->evaluator->context, &writer->holes, text->holes[hole++]);
}

static Object *finish(Writer *writer) {
    Object *object = object_text(writer->evaluator, writer->text.bytes, writer->text.length);
    if (writer->holes.count) {
        object->kind = OBJECT_MESSAGE;
        object->holes = writer->holes.items;
    }
    return object;
}

static const char *integer_text(Context *context, Integer value) {
    char digits[48];
    char *at = digits + sizeof digits;
    Integer rest = value;
    do
        *--at = (char)('0' + abs((int)(rest % 10)));
    while ((rest /= 10));
    if (value < 0)
        *--at = '-';
    return context_copy(context, at, (size_t)(digits + sizeof digits - at));
}

static char *with_decimal_point(char *text) {
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    return text;
}

/* The fewest digits that read back as the value. */
static const char *real_text(Context *context, double value) {
    if (!isfinite(value))
        return isnan(value) ? "nan" : value < 0 ? "-inf" : "inf";
    char text[32];
    int digits = 0;
    do
        (void)snprintf(text, sizeof text, "%.*e", digits++, value);
    while (digits < 17 && strtod(text, NULL) != value);
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        return with_decimal_point(context_format(context, "%s", text));
    return with_decimal_point(context_format(context, "%.*f", MAX(digits - 1 - exponent, 1), value));
}

const char *object_dtype_name(Evaluator *evaluator, const Object *dtype) {
    static const char *const names[][2] = {
        [ELEMENT_I1] = {"int1", "torch.bool"},           [ELEMENT_I8] = {"int8", "torch.int8"},
        [ELEMENT_I16] = {"int16", "torch.int16"},        [ELEMENT_I32] = {"int32", "torch.int32"},
        [ELEMENT_I64] = {"int64", "torch.int64"},        [ELEMENT_U8] = {"uint8", "torch.uint8"},
        [ELEMENT_U16] = {"uint16", "torch.uint16"},      [ELEMENT_U32] = {"uint32", "torch.uint32"},
        [ELEMENT_U64] = {"uint64", "torch.uint64"},      [ELEMENT_F8E4] = {"fp8e4nv", "torch.float8_e4m3fn"},
        [ELEMENT_F8E5] = {"fp8e5", "torch.float8_e5m2"}, [ELEMENT_F16] = {"fp16", "torch.float16"},
        [ELEMENT_BF16] = {"bf16", "torch.bfloat16"},     [ELEMENT_F32] = {"fp32", "torch.float32"},
        [ELEMENT_F64] = {"fp64", "torch.float64"},
    };
    if (!dtype->pointee)
        return dtype->own_fp8 ? dtype->own_fp8 : names[dtype->element][dtype->from_torch];
    evaluator_descend(evaluator);
    const char *name = context_format(evaluator->context, "pointer<%s>", object_dtype_name(evaluator, dtype->pointee));
    evaluator->depth--;
    return name;
}

const char *object_shape_text(Evaluator *evaluator, Type type) {
    Text text = {0};
    for (int axis = 0; axis < type.rank; axis++)
        text_printf(evaluator->context, &text, "%s%d", axis ? ", " : "", type.shape[axis]);
    return context_format(evaluator->context, "[%s]", text.bytes ? text.bytes : "");
}

static void write_object(Writer *writer, Object *object, bool as_repr);

static void write_items(Writer *writer, const Object *object, const char *open, const char *close) {
    write_string(writer, open);
    for (int i = 0; i < object->items.count; i++) {
        write_string(writer, !i ? "" : object->kind == OBJECT_DICT && i % 2 ? ": " : ", ");
        write_object(writer, object->items.items[i], true);
    }
    write_string(writer, object->kind == OBJECT_TUPLE && object->items.count == 1 ? ",)" : close);
}

/* Of an object that holds no other. */
static const char *simple_text(Evaluator *evaluator, const Object *object) {
    switch (object->kind) {
    case OBJECT_NONE: return "None";
    case OBJECT_BOOL: return object->integer ? "True" : "False";
    case OBJECT_INT: return integer_text(evaluator->context, object->integer);
    case OBJECT_FLOAT: return real_text(evaluator->context, object->real);
    case OBJECT_DTYPE: return object_dtype_name(evaluator, object);
    case OBJECT_TENSOR:
        return context_format(evaluator->context, "%s%s", object_dtype_name(evaluator, object->dtype),
                              object->value->type.rank ? object_shape_text(evaluator, object->value->type) : "");
    case OBJECT_FUNCTION:
    case OBJECT_JIT: return context_format(evaluator->context, "<function %s>", object->closure->node->name);
    case OBJECT_CLASS: return context_format(evaluator->context, "<class '%s'>", object->class->name);
    case OBJECT_MODULE: return context_format(evaluator->context, "<module '%s'>", module_name(object->module));
    default: return context_format(evaluator->context, "<%s>", class_of(evaluator, object)->class->name);
    }
}

static void write_instance(Writer *writer, Object *object, bool as_repr) {
    Object *shown = as_repr ? NULL : call_special(writer->evaluator, object, "__str__", 0, NULL);
    if (!shown)
        shown = call_special(writer->evaluator, object, "__repr__", 0, NULL);
    if (shown)
        write_object(writer, shown, false);
    else
        write_string(writer, simple_text(writer->evaluator, object));
}

static void write_object(Writer *writer, Object *object, bool as_repr) {
    evaluator_descend(writer->evaluator);
    switch (object->kind) {
    case OBJECT_STRING:
    case OBJECT_MESSAGE:
        write_string(writer, as_repr ? "'" : "");
        write_text(writer, object);
        write_string(writer, as_repr ? "'" : "");
        break;
    case OBJECT_NUMBER:
        write_bytes(writer, &(char){MESSAGE_HOLE}, 1);
        VEC_PUSH(writer->evaluator->context, &writer->holes, object->value);
        break;
    case OBJECT_TUPLE: write_items(writer, object, "(", ")"); break;
    case OBJECT_LIST: write_items(writer, object, "[", "]"); break;
    case OBJECT_SET:
    case OBJECT_DICT: write_items(writer, object, "{", "}"); break;
    case OBJECT_RANGE: write_items(writer, object, "range(", ")"); break;
    case OBJECT_SLICE: write_items(writer, object, "slice(", ")"); break;
    case OBJECT_INSTANCE: write_instance(writer, object, as_repr); break;
    default: write_string(writer, simple_text(writer->evaluator, object)); break;
    }
    writer->evaluator->depth--;
}

Object *object_show(Evaluator *evaluator, Object *object, bool as_repr) {
    if (object_is_text(object) && !as_repr)
        return object;
    Writer writer = {.evaluator = evaluator};
    write_object(&writer, object, as_repr);
    return finish(&writer);
}

/* Width, zero padding and digits after the point are followed. Other specifications only lay out messages. */
/* Python's "[[fill]align][sign][#][0][width][,][.precision][type]". */
typedef struct {
    char fill, align, sign, separator, type;
    bool has_prefix;
    int width, precision; /* the latter is -1 if there is none */
} Specification;

static char take_one_of(const char **at, const char *letters) {
    return **at && strchr(letters, **at) ? *(*at)++ : '\0';
}

static int take_count(const char **at) {
    enum { LARGEST = 1000 };
    int count = 0;
    while (**at >= '0' && **at <= '9' && count < LARGEST / 10)
        count = count * 10 + *(*at)++ - '0';
    return count;
}

static Specification read_specification(Evaluator *evaluator, const char *text) {
    const char *at = text;
    Specification read = {.fill = ' '};
    if (*at && at[1] && strchr("<>^", at[1]))
        read.fill = *at++;
    read.align = take_one_of(&at, "<>^");
    read.sign = take_one_of(&at, "+- ");
    read.has_prefix = take_one_of(&at, "#");
    if (take_one_of(&at, "0")) {
        read.fill = read.fill == ' ' ? '0' : read.fill;
        read.align = read.align ? read.align : '=';
    }
    read.width = take_count(&at);
    read.separator = take_one_of(&at, ",_");
    read.precision = take_one_of(&at, ".") ? take_count(&at) : -1;
    read.type = take_one_of(&at, "sdboxXeEfgG%");
    if (*at)
        evaluator_refuse(evaluator, "the format '%s' is not known to tilec", text);
    return read;
}

/* Without its sign. */
static const char *format_integer(Context *context, Integer integer, Specification format) {
    const int base = format.type == 'b' ? 2 : format.type == 'o' ? 8 : !format.type || format.type == 'd' ? 10 : 16;
    char digits[sizeof integer * 16];
    char *first = digits + sizeof digits;
    for (int count = 0; integer || !count; count++, integer /= base) {
        if (format.separator && count && count % (base == 10 ? 3 : 4) == 0)
            *--first = format.separator;
        *--first = (format.type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef")[abs((int)(integer % base))];
    }
    return context_copy(context, first, (size_t)(digits + sizeof digits - first));
}

static char *format_real(Context *context, double real, Specification format) {
    const int precision = format.precision < 0 ? 6 : format.precision;
    switch (format.type) {
    case 'f': return context_format(context, "%.*f", precision, real);
    case '%': return context_format(context, "%.*f%%", precision, real * 100);
    case 'e': return context_format(context, "%.*e", precision, real);
    case 'E': return context_format(context, "%.*E", precision, real);
    case 'G': return context_format(context, "%.*G", precision, real);
    default: return context_format(context, "%.*g", precision, real);
    }
}

static Object *padded(Evaluator *evaluator, const char *sign, const char *body, Specification format, char usual) {
    const char align = format.align ? format.align : usual;
    const int room = MAX(format.width - (int)(strlen(sign) + strlen(body)), 0);
    const int before = align == '<' ? 0 : align == '^' ? room / 2 : room;
    const char *fill = memset(context_allocate(evaluator->context, (size_t)room + 1, 1), format.fill, (size_t)room);
    evaluator_spend(evaluator, (int64_t)(strlen(body) + (size_t)room) / 8);
    return object_string(evaluator, context_format(evaluator->context, "%s%.*s%s%s%.*s", align == '=' ? sign : "",
                                                   before, fill, align == '=' ? "" : sign, body, room - before, fill));
}

/* What holds a run-time number can only become an error's message, and is shown plainly. */
Object *object_format(Evaluator *evaluator, Object *object, const char *specification) {
    Context *context = evaluator->context;
    Object *plain = object_show(evaluator, object, false);
    if (!*specification || plain->kind == OBJECT_MESSAGE)
        return plain;
    const Specification format = read_specification(evaluator, specification);
    if (!object_is_number(object))
        return padded(evaluator, "", context_format(context, "%.*s", format.precision, plain->text), format, '<');
    const bool as_integer = object_is_integer(object) && (!format.type || strchr("dboxX", format.type));
    const bool has_prefix = as_integer && format.has_prefix && format.type && format.type != 'd';
    const double real = object_real(object);
    const char *sign = context_format(context, "%s%.*s%.*s",
                                      signbit(real)        ? "-"
                                      : format.sign == '+' ? "+"
                                      : format.sign == ' ' ? " "
                                                           : "",
                                      has_prefix, "0", has_prefix, &format.type);
    const char *body = as_integer ? format_integer(context, object->integer, format)
                       : format.type || format.precision >= 0
                           ? with_decimal_point(format_real(context, fabs(real), format))
                           : real_text(context, fabs(real));
    return padded(evaluator, sign, body, format, '>');
}

Object *object_concatenate(Evaluator *evaluator, int count, Object *const *texts) {
    Writer writer = {.evaluator = evaluator};
    for (int i = 0; i < count; i++)
        write_text(&writer, texts[i]);
    return finish(&writer);
}

static const char *example_text(Context *context, const Value *value) {
    if (!value->has_example)
        return "?";
    if (value->type.element == ELEMENT_F64)
        return real_text(context, scalar_to_double(ELEMENT_F64, value->example));
    if (value->type.element == ELEMENT_I1)
        return value->example ? "True" : "False";
    return integer_text(context, (int64_t)value->example);
}

const char *object_plain_text(Evaluator *evaluator, const Object *text) {
    if (text->kind != OBJECT_MESSAGE)
        return text->text;
    Text plain = {0};
    for (size_t i = 0, hole = 0; i < text->length; i++) {
        if (text->text[i] == MESSAGE_HOLE)
            text_printf(evaluator->context, &plain, "%s", example_text(evaluator->context, text->holes[hole++]));
        else
            text_append(evaluator->context, &plain, &text->text[i], 1);
    }
    return plain.bytes;
}

const char *object_describe(Evaluator *evaluator, Object *object) {
    const char *class_name = class_of(evaluator, object)->class->name;
    switch (object->kind) {
    case OBJECT_NONE: return "None";
    case OBJECT_BOOL:
    case OBJECT_INT:
    case OBJECT_FLOAT:
    case OBJECT_DTYPE:
        return context_format(evaluator->context, "the %s %s", class_name, simple_text(evaluator, object));
    case OBJECT_STRING: return context_format(evaluator->context, "the string '%s'", object->text);
    case OBJECT_TENSOR: return context_format(evaluator->context, "a run-time %s", simple_text(evaluator, object));
    case OBJECT_NUMBER: return context_format(evaluator->context, "a run-time %s", class_name);
    case OBJECT_FUNCTION:
    case OBJECT_JIT: return context_format(evaluator->context, "the function '%s'", object->closure->node->name);
    case OBJECT_CLASS: return context_format(evaluator->context, "the class '%s'", object->class->name);
    case OBJECT_MODULE: return context_format(evaluator->context, "the module '%s'", module_name(object->module));
    case OBJECT_TUPLE:
    case OBJECT_LIST: return context_format(evaluator->context, "a %s of %d", class_name, object->items.count);
    default:
        return context_format(evaluator->context, "%s %s", strchr("aeiouAEIOU", *class_name) ? "an" : "a", class_name);
    }
}
