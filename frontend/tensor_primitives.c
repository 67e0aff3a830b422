/* What `tl` is written over. `build` makes any operation, so the library checks shapes and types itself. */
#include "frontend/tensor.h"

#include "ir/lift.h"

#include <assert.h>
#include <string.h>

static Object *is_tensor(Evaluator *evaluator, Object **arguments) {
    return object_bool(evaluator, arguments[0]->kind == OBJECT_TENSOR);
}

static Object *to_tensor(Evaluator *evaluator, Object **arguments) {
    return tensor_from(evaluator, arguments[0]);
}

static Object *dtype_of(Evaluator *evaluator, Object **arguments) {
    (void)evaluator;
    return arguments[0]->dtype;
}

static Object *shape_of(Evaluator *evaluator, Object **arguments) {
    const Type type = arguments[0]->value->type;
    Object *extents[IR_MAX_RANK];
    for (int axis = 0; axis < type.rank; axis++)
        extents[axis] = object_int(evaluator, type.shape[axis]);
    return object_sequence(evaluator, OBJECT_TUPLE, type.rank, extents);
}

/* cast(operand, dtype, toward_zero) */
static Object *cast(Evaluator *evaluator, Object **arguments) {
    return tensor_cast(evaluator, arguments[0], arguments[1], arguments[2]->integer);
}

/* promote(a, b, adopting) -> (a, b) */
static Object *promote(Evaluator *evaluator, Object **arguments) {
    tensor_promote(evaluator, &arguments[0], &arguments[1], arguments[2]->integer ? PROMOTE_ADOPTING : PROMOTE_EXACTLY);
    return object_sequence(evaluator, OBJECT_TUPLE, 2, arguments);
}

/* broadcast(operands) -> tensors of one shape */
static Object *broadcast(Evaluator *evaluator, Object **arguments) {
    Object *tuple = object_sequence(evaluator, OBJECT_TUPLE, arguments[0]->items.count, arguments[0]->items.items);
    Object **tensors = tuple->items.items;
    Type shape = type_scalar(ELEMENT_I1);
    for (int i = 0; i < tuple->items.count; i++) {
        tensors[i] = tensor_from(evaluator, tensors[i]);
        shape = i ? tensor_common_shape(evaluator, shape, tensors[i]->value->type) : tensors[i]->value->type;
    }
    for (int i = 0; i < tuple->items.count; i++)
        tensors[i] = tensor_broadcast(evaluator, tensors[i], shape);
    return tuple;
}

static Value **values_of(Evaluator *evaluator, const Objects *operands) {
    Value **values = NEW_ARRAY(evaluator->context, Value *, operands->count);
    for (int i = 0; i < operands->count; i++)
        values[i] = tensor_from(evaluator, operands->items[i])->value;
    return values;
}

static Opcode opcode_named(const char *name) {
    int opcode = 0;
    while (strcmp(ir_ops[opcode].name, name) != 0) {
        opcode++;
        assert(opcode < OP_COUNT);
    }
    return (Opcode)opcode;
}

static _Noreturn void refuse_combiner(Evaluator *evaluator) {
    evaluator_refuse(evaluator,
                     "a function that combines elements can only compute with scalars, and cannot reach memory");
}

/* build(operation's name, dtype or None for no result, shape, operands, attributes). An operation that has a text
 * takes it after its attributes. */
static Object *build(Evaluator *evaluator, Object **arguments) {
    const Opcode opcode = opcode_named(arguments[0]->text);
    const Objects *shape = &arguments[2]->items;
    const Objects *operands = &arguments[3]->items;
    int64_t *extents = NEW_ARRAY(evaluator->context, int64_t, shape->count);
    for (int axis = 0; axis < shape->count; axis++)
        extents[axis] = collection_integer(evaluator, shape->items[axis], "a tile's extent");
    Object *dtype = arguments[1]->kind == OBJECT_DTYPE ? arguments[1] : NULL;
    const Type type = tensor_shape(evaluator, dtype ? dtype->element : ELEMENT_I1, shape->count, extents);
    int64_t attributes[IR_MAX_ATTRIBUTES] = {0};
    const bool has_text = opcode == OP_PRINT || opcode == OP_ASSEMBLY;
    const Objects *options = &arguments[4]->items;
    for (int i = 0; i < options->count - has_text; i++)
        attributes[i] = collection_integer(evaluator, options->items[i], "this option");

    Value **values = values_of(evaluator, operands);
    Builder *builder = tensor_builder(evaluator);
    if (evaluator->combining && ir_ops[opcode].effect != EFFECT_PURE)
        refuse_combiner(evaluator);
    Object *kept = dtype && (dtype->pointee || dtype->own_fp8) ? dtype : NULL;
    if (dtype && !has_text)
        return object_tensor(evaluator, ir_value(builder, opcode, type, operands->count, values, attributes), kept);
    Op *op = ir_op(builder, opcode, operands->count, values);
    memcpy(op->attributes, attributes, sizeof attributes);
    op->text = has_text ? options->items[options->count - 1]->text : NULL;
    return dtype ? object_tensor(evaluator, ir_result(builder, op, type), NULL) : evaluator->none;
}

/* Code that is generic over types makes tiles only to ask for their dtype. The region must not hold them. */
static void drop_unused(Evaluator *evaluator, Region *region, uint32_t first_id) {
    bool *used = NEW_ARRAY(evaluator->context, bool, evaluator->kernel->function->value_count - first_id);
    IR_EACH_OP_BACKWARD (op, region) {
        if (op->result_count && !used[op->results[0]->id - first_id]) {
            ir_remove(op);
            continue;
        }
        for (int i = 0; i < op->operand_count; i++) {
            if (op->operands[i]->type.rank)
                refuse_combiner(evaluator);
            if (op->operands[i]->id >= first_id)
                used[op->operands[i]->id - first_id] = true;
        }
    }
}

/* Runs the function in the region, on a scalar of each tile, `sides` times over. Returns what the region yields. */
static Objects run_on_scalars(Evaluator *evaluator, Region *region, const Objects *tiles, int sides, Object *function) {
    Builder *builder = tensor_builder(evaluator);
    ir_build_in(builder, region);
    Object **scalars = NEW_ARRAY(evaluator->context, Object *, sides * tiles->count);
    for (int i = 0; i < sides * tiles->count; i++) {
        Object *dtype = tiles->items[i % tiles->count]->dtype;
        scalars[i] = object_tensor(
            evaluator, ir_add_parameter(evaluator->context, builder->function, region, type_scalar(dtype->element)),
            dtype);
    }
    const bool was_combining = evaluator->combining;
    evaluator->combining = true;
    Object *result = call_with(evaluator, function, sides * tiles->count, scalars);
    evaluator->combining = was_combining;

    if (result->kind == OBJECT_POISON)
        evaluator_refuse(evaluator, "the result of this call cannot be used: %s", result->text);
    Object *results = object_is_sequence(result) ? result : object_sequence(evaluator, OBJECT_TUPLE, 1, &result);
    results = tensor_materialise(evaluator, results);
    ir_yield(builder, results->items.count, values_of(evaluator, &results->items));
    return results->items;
}

static void fill_combiner(Evaluator *evaluator, Region *region, const Objects *tiles, Object *function) {
    const Objects results = run_on_scalars(evaluator, region, tiles, 2, function);
    if (results.count != tiles->count)
        evaluator_raise(evaluator, "TypeError", "the combining function must return %d values, not %d", tiles->count,
                        results.count);
    for (int i = 0; i < results.count; i++)
        if (!type_equal(results.items[i]->value->type, region->parameters.items[i]->type))
            evaluator_raise(evaluator, "TypeError", "the combining function takes %s, so it cannot return %s",
                            object_dtype_name(evaluator, tiles->items[i]->dtype),
                            object_describe(evaluator, results.items[i]));
    drop_unused(evaluator, region, region->parameters.items[0]->id);
}

/* map(tensors of one shape, function) -> tuple. The function runs on scalars, and its operations are then built again
 * on tiles. */
static Object *map(Evaluator *evaluator, Object **arguments) {
    const Objects *inputs = &arguments[0]->items;
    Builder *builder = tensor_builder(evaluator);
    Op *holder = ir_op(builder, OP_REDUCE, 0, NULL);
    Region *region = ir_add_region(evaluator->context, holder);
    const Objects results = run_on_scalars(evaluator, region, inputs, 1, arguments[1]);
    drop_unused(evaluator, region, region->parameters.items[0]->id);
    ir_build_after(builder, holder);
    Rewriter rewriter = rewrite_into(*builder, builder->function);
    Value **tiles = ir_lift(&rewriter, region, values_of(evaluator, inputs));
    Object *mapped = object_new(evaluator, OBJECT_TUPLE);
    for (int i = 0; i < results.count; i++)
        object_append(evaluator, mapped, object_tensor(evaluator, tiles[i], results.items[i]->dtype));
    ir_remove(holder);
    return mapped;
}

static Object *checks_claims(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    return object_bool(evaluator, evaluator->request->checks_claims);
}

/* Whether the library was called by code that is written in the kernel language. */
static Object *in_kernel(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    const Frame *frame = evaluator->frame;
    while (frame->in_library && frame->caller)
        frame = frame->caller;
    return object_bool(evaluator, evaluator->kernel && frame->jit);
}

/* note(text): shows it while compiling */
static Object *note(Evaluator *evaluator, Object **arguments) {
    if (evaluator->options.notes)
        (void)fputs(object_plain_text(evaluator, arguments[0]), evaluator->options.notes);
    return evaluator->none;
}

/* check(tensor, message) */
static Object *check(Evaluator *evaluator, Object **arguments) {
    tensor_claim(evaluator, arguments[0], arguments[1]);
    return evaluator->none;
}

/* combine("reduce" or "scan", tensors of one shape, axis, reverse, function) -> tuple */
static Object *combine(Evaluator *evaluator, Object **arguments) {
    const Opcode opcode = opcode_named(arguments[0]->text);
    const Objects *tiles = &arguments[1]->items;
    const int axis = (int)arguments[2]->integer;
    if (evaluator->combining)
        evaluator_refuse(evaluator, "a function that combines elements cannot itself reduce or scan");
    Value **values = values_of(evaluator, tiles);
    Builder *builder = tensor_builder(evaluator);
    Op *op = ir_op(builder, opcode, tiles->count, values);
    op->attributes[0] = axis;
    op->attributes[1] = arguments[3]->integer != 0;
    fill_combiner(evaluator, ir_add_region(evaluator->context, op), tiles, arguments[4]);
    ir_build_after(builder, op);
    Object *results = object_new(evaluator, OBJECT_TUPLE);
    for (int i = 0; i < tiles->count; i++) {
        const Type type = opcode == OP_REDUCE ? type_without_axis(values[i]->type, axis) : values[i]->type;
        object_append(evaluator, results,
                      object_tensor(evaluator, ir_result(builder, op, type), tiles->items[i]->dtype));
    }
    return results;
}

/* dtype(its number as a tile_dtype, from_torch) */
static Object *dtype(Evaluator *evaluator, Object **arguments) {
    _Static_assert((int)TILE_I1 == ELEMENT_I1 && (int)TILE_FP8E4NV == ELEMENT_F8E4 && (int)TILE_FP64 == ELEMENT_F64,
                   "dtypes and elements are numbered alike");
    Object *object = object_new(evaluator, OBJECT_DTYPE);
    object->element = (Element)arguments[0]->integer;
    object->from_torch = arguments[1]->integer;
    return object;
}

/* own_fp8(name) */
static Object *own_fp8(Evaluator *evaluator, Object **arguments) {
    Object *object = object_new(evaluator, OBJECT_DTYPE);
    object->element = ELEMENT_F8E5;
    object->own_fp8 = evaluator_name(evaluator, arguments[0]->text);
    return object;
}

static Object *pointer_to(Evaluator *evaluator, Object **arguments) {
    Object *object = object_new(evaluator, OBJECT_DTYPE);
    object->element = ELEMENT_PTR;
    object->pointee = arguments[0]->from_torch ? object_dtype(evaluator, arguments[0]->element) : arguments[0];
    return object;
}

static Object *pointee(Evaluator *evaluator, Object **arguments) {
    return arguments[0]->pointee ? arguments[0]->pointee : evaluator->none;
}

static Object *dtype_number(Evaluator *evaluator, Object **arguments) {
    if (arguments[0]->own_fp8)
        evaluator_refuse(evaluator, "no array holds %s; pass one of uint8, and cast its pointer in the kernel",
                         arguments[0]->own_fp8);
    return object_int(evaluator, arguments[0]->element);
}

static Object *dtype_class(Evaluator *evaluator, Object **arguments) {
    static const char *const names[] = {[CLASS_BOOL] = "bool",
                                        [CLASS_SIGNED] = "signed",
                                        [CLASS_UNSIGNED] = "unsigned",
                                        [CLASS_FLOAT] = "float",
                                        [CLASS_POINTER] = "pointer"};
    return object_string(evaluator, names[ir_elements[arguments[0]->element].class]);
}

static Object *dtype_bits(Evaluator *evaluator, Object **arguments) {
    return object_int(evaluator, ir_elements[arguments[0]->element].bits);
}

static Object *mantissa_bits(Evaluator *evaluator, Object **arguments) {
    return object_int(evaluator, ir_elements[arguments[0]->element].mantissa_bits);
}

const Primitive tensor_primitives[] = {
    {"is_tensor", ".", is_tensor},
    {"to_tensor", "K.", to_tensor},
    {"dtype_of", "t", dtype_of},
    {"shape_of", "t", shape_of},
    {"cast", "K.di", cast},
    {"promote", "K..i", promote},
    {"broadcast", "Kq", broadcast},
    {"build", "Ks.qqq", build},
    {"combine", "Ksqii.", combine},
    {"map", "Kq.", map},
    {"checks_claims", "", checks_claims},
    {"in_kernel", "", in_kernel},
    {"note", "m", note},
    {"check", "Ktm", check},
    {"dtype", "ii", dtype},
    {"own_fp8", "s", own_fp8},
    {"pointer_to", "d", pointer_to},
    {"pointee", "d", pointee},
    {"dtype_number", "d", dtype_number},
    {"dtype_class", "d", dtype_class},
    {"dtype_bits", "d", dtype_bits},
    {"mantissa_bits", "d", mantissa_bits},
    {0},
};
