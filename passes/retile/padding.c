/* A tile's padding is the tile computed again without that axis, with each mask that has an edge there false. */
#include "passes/retile/padding.h"

#include "passes/common/combine.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"

enum { DEEPEST = 200 };

typedef struct {
    Padding *padding;
    Builder builder;
    Map found; /* for the use in hand, by a tile's id and axis */
    int depth;
} Search;

static bool cuts_off(Search *search, Value *mask, int axis) {
    Padding *padding = search->padding;
    Edge edge;
    if (!find_edge(padding->sizes, mask, axis, &edge))
        return false;
    for (int i = 0; i < padding->limits.count; i++)
        if (!affine_add(&padding->sizes->affines, edge.limit, -1, padding->limits.items[i]).terms.count)
            return true;
    VEC_PUSH(search->builder.context, &padding->limits, edge.limit);
    return true;
}

static Value *padding_of(Search *search, Value *tile, int axis);

static Value *padding_of_broadcast(Search *search, const Op *op, int axis) {
    const int source = source_axis(op, axis);
    Value *operand = source == NO_AXIS ? op->operands[0] : padding_of(search, op->operands[0], source);
    int axes[IR_MAX_RANK] = {0};
    for (int i = 0, kept = 0; i < op->operands[0]->type.rank; i++)
        if (i != source)
            axes[kept++] = (int)op->attributes[i] - (op->attributes[i] > axis);
    return operand ? ir_broadcast(&search->builder, operand, type_without_axis(op->results[0]->type, axis), axes)
                   : NULL;
}

static Value *find_value(Search *search, const Op *op, int axis) {
    Builder *builder = &search->builder;
    Value *tile = op->results[0];
    const Type type = type_without_axis(tile->type, axis);
    if (type.element == ELEMENT_I1 && cuts_off(search, tile, axis))
        return ir_splat(builder, ir_bool(builder, false), type);
    if (op->opcode == OP_LOAD)
        return cuts_off(search, op->operands[LOAD_MASK], axis) ? padding_of(search, op->operands[LOAD_OTHER], axis)
                                                               : NULL;
    if (op->opcode == OP_BROADCAST)
        return padding_of_broadcast(search, op, axis);
    if (!ir_is_elementwise(op->opcode))
        return NULL;
    Value *operands[3];
    for (int i = 0; i < op->operand_count; i++) {
        operands[i] = padding_of(search, op->operands[i], axis);
        if (!operands[i])
            return NULL;
        if (op->opcode == OP_SELECT && i == 0 && ir_is_integer(operands[0], 0))
            return padding_of(search, op->operands[2], axis);
    }
    return ir_value(builder, op->opcode, type, op->operand_count, operands, op->attributes);
}

/* NULL if the elements may differ. */
static Value *padding_of(Search *search, Value *tile, int axis) {
    const uint32_t key[] = {tile->id, (uint32_t)axis};
    Value *value = map_find(&search->found, key, sizeof key);
    if (value || !tile->op || search->depth > DEEPEST)
        return value;
    search->depth++;
    value = find_value(search, tile->op, axis);
    search->depth--;
    return *map_slot(search->builder.context, &search->found, key, sizeof key) = value;
}

static bool settle_use(Search *search, Use use, Value **value) {
    Op *op = use.op;
    Value *operand = op->operands[use.operand];
    ir_build_before(&search->builder, op);
    search->builder.location = op->location;
    search->found = (Map){0};
    if (writes_memory(op))
        return use.operand != STORE_MASK || cuts_off(search, operand, use.axis);
    if (op->opcode == OP_DOT && use.operand != DOT_C && use.axis == operand->type.rank - 1 - use.operand) {
        const Value *factor = padding_of(search, operand, use.axis);
        return factor && is_zero(factor);
    }
    Opcode opcode;
    if (reduces_along(use) && combines_by(op->regions[0], &opcode) && opcode != OP_XOR)
        *value = padding_of(search, operand, use.axis);
    return !reduces_along(use) || *value;
}

bool find_padding(Sizes *sizes, const Dimension *dimension, Padding *padding) {
    Context *context = sizes->affines.context;
    *padding = (Padding){sizes, .values = NEW_ARRAY(context, Value *, dimension->uses.count)};
    Search search = {padding, .builder = ir_builder(context, dimension->kernel)};
    bool known = dimension->regular;
    for (int i = 0; known && i < dimension->uses.count; i++)
        known = settle_use(&search, dimension->uses.items[i], &padding->values[i]);
    return known && padding->limits.count;
}

Value *padding_start(const Padding *padding) {
    Value *start = fixed_sum(padding->sizes, padding->limits.items[0]);
    for (int i = 1; i < padding->limits.count; i++)
        start = ir_binary(padding->sizes->host, OP_MAX, start, fixed_sum(padding->sizes, padding->limits.items[i]));
    return start;
}

Value *build_padding_start(Builder *builder, const Padding *padding) {
    Value *start = build_fixed(builder, padding->limits.items[0]);
    for (int i = 1; i < padding->limits.count; i++)
        start = ir_binary(builder, OP_MAX, start, build_fixed(builder, padding->limits.items[i]));
    return start;
}

Value *with_padding(Builder *builder, Opcode opcode, Value *result, Value *value, Value *count) {
    if (opcode == OP_ADD && is_zero(value))
        return result;
    if (opcode == OP_ADD)
        value = ir_binary(builder, OP_MUL, value, ir_cast(builder, count, value->type.element));
    return ir_ternary(builder, OP_SELECT, ir_binary_with(builder, OP_LE, count, 0), result,
                      ir_binary(builder, opcode, result, value));
}
