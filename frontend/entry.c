/* The primitives with which library/entries.tile reads a call's arguments and gives its results. */
#include "frontend/annotations.h"
#include "frontend/host.h"
#include "frontend/modules.h"
#include "ir/scalar.h"
#include "runtime/plan_fields.h"
#include "tile/tile.h"

#include <string.h>

/* parameters(function) -> a (name, ParameterKind, annotation, has_default, default) for each */
static Object *parameters(Evaluator *evaluator, Object **arguments) {
    const Closure *closure = arguments[0]->closure;
    Object *all = object_new(evaluator, OBJECT_TUPLE);
    for (int i = 0; i < closure->node->items.count; i++) {
        const Node *parameter = closure->node->items.items[i];
        Object *fallback = closure->defaults[i];
        object_append(evaluator, all,
                      object_sequence(
                          evaluator, OBJECT_TUPLE,
                          OBJECTS(object_string(evaluator, parameter->name), object_int(evaluator, parameter->variant),
                                  annotation_read(evaluator, closure, parameter->a),
                                  object_bool(evaluator, fallback != NULL), fallback ? fallback : evaluator->none)));
    }
    return all;
}

/* blame(function, name, action): calls the action, whose errors point at the parameter of that name or at the function
 */
static Object *blame(Evaluator *evaluator, Object **arguments) {
    const Node *node = arguments[0]->closure->node;
    Location where = node->where;
    for (int i = 0; i < node->items.count; i++)
        if (!strcmp(node->items.items[i]->name, arguments[1]->text))
            where = node->items.items[i]->where;
    if (!module_in_library(arguments[0]->closure->module))
        evaluator->where = where;
    return call_with(evaluator, arguments[2], 0, NULL);
}

static Object *optional_string(Evaluator *evaluator, const char *text) {
    return text ? object_string(evaluator, text) : evaluator->none;
}

/* target() -> (driver, chip, device type, subgroup size, shared bytes) */
static Object *target(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    const Target *facts = evaluator->request->target;
    return object_sequence(evaluator, OBJECT_TUPLE,
                           OBJECTS(object_string(evaluator, facts->name), object_string(evaluator, facts->chip),
                                   object_string(evaluator, facts->device_type),
                                   object_int(evaluator, facts->subgroup_size),
                                   object_int(evaluator, facts->shared_bytes)));
}

/* request() -> (name, by_example, grid, signature, warps, stages) */
static Object *request(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    const EntryRequest *asked = evaluator->request;
    return object_sequence(evaluator, OBJECT_TUPLE,
                           OBJECTS(object_string(evaluator, asked->name), object_bool(evaluator, asked->by_example),
                                   optional_string(evaluator, asked->grid),
                                   optional_string(evaluator, asked->signature), object_int(evaluator, asked->warps),
                                   object_int(evaluator, asked->stages)));
}

static Scalar example_stride(const DLTensor *tensor, int axis) {
    if (tensor->strides)
        return (Scalar)tensor->strides[axis];
    Scalar stride = 1;
    for (int inner = axis + 1; inner < tensor->ndim; inner++)
        stride *= (Scalar)tensor->shape[inner];
    return stride;
}

static Scalar example_field(const tile_value *value, ArgumentField field, int axis, const char *text) {
    switch (field) {
    case FIELD_KIND: return value->kind;
    case FIELD_INTEGER: return (Scalar)value->integer;
    case FIELD_FLOAT:
        return scalar_from_double(ELEMENT_F64, value->kind == TILE_FLOAT ? value->real : (double)value->integer);
    case FIELD_STRING: return !strcmp(value->string, text);
    case FIELD_DTYPE: return value->kind == TILE_DTYPE ? value->dtype : tile_dtype_from_dlpack(value->tensor->dtype);
    case FIELD_RANK: return (Scalar)value->tensor->ndim;
    case FIELD_SIZE: return (Scalar)value->tensor->shape[axis];
    case FIELD_STRIDE: return example_stride(value->tensor, axis);
    default: return (uintptr_t)value->tensor->data + value->tensor->byte_offset;
    }
}

static Value *read_field(Evaluator *evaluator, int index, ArgumentField field, int axis, const char *text) {
    const Element element = field == FIELD_FLOAT    ? ELEMENT_F64
                            : field == FIELD_STRING ? ELEMENT_I1
                            : field == FIELD_DATA   ? ELEMENT_PTR
                                                    : ELEMENT_I64;
    Value *value =
        ir_value(host_builder(evaluator), OP_ARGUMENT, type_scalar(element), 0, NULL, ATTRIBUTES(index, field, axis));
    value->op->text = field == FIELD_STRING ? text : NULL;
    value->has_example = evaluator->request->by_example;
    if (value->has_example)
        value->example = example_field(&evaluator->host->entry->example[index], field, axis, text);
    return value;
}

/* argument(index, field, axis, text, present). The text is what a string is compared with, or else how the user would
 * write the field. Where `present` is false at run time the field is not read, and gives 1. */
static Object *argument(Evaluator *evaluator, Object **arguments) {
    static const char *const fields[] = {
        [FIELD_KIND] = "kind",     [FIELD_INTEGER] = "integer", [FIELD_FLOAT] = "float",
        [FIELD_STRING] = "string", [FIELD_DTYPE] = "dtype",     [FIELD_RANK] = "rank",
        [FIELD_SIZE] = "size",     [FIELD_STRIDE] = "stride",   [FIELD_DATA] = "data"};
    if (host_is_replaying(evaluator))
        return host_number(evaluator, host_logged(evaluator, NULL));
    int field = 0;
    while (field < FIELD_DATA && strcmp(fields[field], arguments[1]->text) != 0)
        field++;
    Builder *builder = host_builder(evaluator);
    Op *guard = arguments[4]->kind == OBJECT_NUMBER ? ir_if(builder, arguments[4]->value) : NULL;
    Value *value = read_field(evaluator, (int)arguments[0]->integer, (ArgumentField)field, (int)arguments[2]->integer,
                              arguments[3]->text);
    if (guard) {
        ir_else(builder, guard, OPERANDS(value));
        ir_end(builder, guard, OPERANDS(ir_integer(builder, ELEMENT_I64, 1)));
        value = guard->results[0];
    }
    *map_slot(evaluator->context, &evaluator->host->labels, &value->id, sizeof value->id) = (void *)arguments[3]->text;
    return host_number(evaluator, host_logged(evaluator, value));
}

static Object *example_string(Evaluator *evaluator, Object **arguments) {
    const char *text = evaluator->host->entry->example[arguments[0]->integer].string;
    return object_string(evaluator, context_copy(evaluator->context, text, strlen(text)));
}

/* Notes the form of what one path returns. A bare None agrees with any single value. */
static unsigned *agree_on_results(Evaluator *evaluator, int count, bool is_tuple) {
    Host *host = evaluator->host;
    Entry *entry = host->entry;
    if (host->result_kinds && (entry->returns_tuple != is_tuple || entry->result_count != count))
        evaluator_refuse(
            evaluator,
            "%s returns %d values on one path and %d on another; all must return one value, or tuples of one length",
            entry->name, entry->result_count, count);
    if (!host->result_kinds)
        entry->result_kinds = host->result_kinds = NEW_ARRAY(evaluator->context, unsigned, count);
    entry->result_count = count;
    entry->returns_tuple = is_tuple;
    return host->result_kinds;
}

/* finish(a (tile_kind, tile_dtype, operands) for each result, whether they are a tuple) */
static Object *finish(Evaluator *evaluator, Object **arguments) {
    const Objects results = arguments[0]->items;
    unsigned *kinds = agree_on_results(evaluator, results.count, arguments[1]->integer);
    for (int i = 0; i < results.count; i++) {
        Object *const *result = results.items[i]->items.items;
        const tile_kind kind = (tile_kind)result[0]->integer;
        kinds[i] |= 1u << kind;
        if (kind == TILE_NONE && !arguments[1]->integer)
            continue;
        const Objects operands = result[2]->items;
        Value **values = NEW_ARRAY(evaluator->context, Value *, operands.count);
        for (int j = 0; j < operands.count; j++) {
            const Element element = host_element(evaluator, operands.items[j]);
            values[j] = host_value(evaluator, operands.items[j], kind == TILE_TENSOR && j ? ELEMENT_I64 : element);
        }
        Op *op = ir_op(host_builder(evaluator), OP_RESULT, operands.count, values);
        memcpy(op->attributes, ATTRIBUTES(i, kind, (int64_t)result[1]->integer), sizeof op->attributes);
    }
    return evaluator->none;
}

const Primitive entry_primitives[] = {
    {"parameters", "f", parameters},  {"blame", "fs.", blame},
    {"target", "", target},           {"request", "", request},

    {"argument", "Hisis.", argument}, {"example_string", "Hi", example_string},
    {"finish", "Hqi", finish},        {0},
};
