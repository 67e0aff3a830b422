#include "ir/ir.h"

#include <string.h>

const OpInfo ir_ops[OP_COUNT] = {
#define OP(name, text, operands, results, regions, rule, effect, levels, attributes)                                   \
    {text, operands, results, regions, RULE_##rule, EFFECT_##effect, LEVEL_##levels, attributes},
#include "ir/ops.def"
#undef OP
};

Function *ir_function(Context *context, const char *name, Level level) {
    Function *function = NEW(context, Function);
    function->name = name;
    function->level = level;
    function->body = NEW(context, Region);
    return function;
}

static Value *new_value(Context *context, Function *function, Region *region, Type type, int index) {
    Value *value = NEW(context, Value);
    *value = (Value){.id = function->value_count++, .type = type, .region = region, .index = index};
    return value;
}

/* Returns an array of `count` pointers with room for one more. */
static void *with_room(Context *context, const void *items, int count) {
    void **larger = NEW_ARRAY(context, void *, count + 1);
    if (count)
        memcpy((void *)larger, items, (size_t)count * sizeof *larger);
    return (void *)larger;
}

Value *ir_add_parameter(Context *context, Function *function, Region *region, Type type) {
    Value *value = new_value(context, function, region, type, region->parameters.count);
    VEC_PUSH(context, &region->parameters, value);
    return value;
}

Value *ir_add_result(Context *context, Function *function, Op *op, Type type) {
    Value *value = new_value(context, function, op->parent, type, op->result_count);
    value->op = op;
    op->results = (Value **)with_room(context, (const void *)op->results, op->result_count);
    op->results[op->result_count++] = value;
    return value;
}

void ir_add_operand(Context *context, Op *op, Value *operand) {
    op->operands = (Value **)with_room(context, (const void *)op->operands, op->operand_count);
    op->operands[op->operand_count++] = operand;
}

Region *ir_add_region(Context *context, Op *op) {
    Region *region = NEW(context, Region);
    region->owner = op;
    region->depth = op->parent->depth + 1;
    op->regions = (Region **)with_room(context, (const void *)op->regions, op->region_count);
    op->regions[op->region_count++] = region;
    return region;
}

void ir_insert(Region *region, Op *before, Op *op) {
    op->parent = region;
    op->next = before;
    op->previous = before ? before->previous : region->last;
    *(op->previous ? &op->previous->next : &region->first) = op;
    *(before ? &before->previous : &region->last) = op;
    for (int i = 0; i < op->result_count; i++)
        op->results[i]->region = region;
}

void ir_remove(Op *op) {
    *(op->previous ? &op->previous->next : &op->parent->first) = op->next;
    *(op->next ? &op->next->previous : &op->parent->last) = op->previous;
    op->previous = op->next = NULL;
}

void ir_walk(Region *region, void (*visit)(Op *, void *), void *data) {
    IR_EACH_OP (op, region) {
        visit(op, data);
        for (int i = 0; i < op->region_count; i++)
            ir_walk(op->regions[i], visit, data);
    }
}

void ir_substitute(Region *region, Value *const *replacements, uint32_t count) {
    IR_EACH_OP (op, region) {
        for (int i = 0; i < op->operand_count; i++)
            if (op->operands[i]->id < count && replacements[op->operands[i]->id])
                op->operands[i] = replacements[op->operands[i]->id];
        for (int i = 0; i < op->region_count; i++)
            ir_substitute(op->regions[i], replacements, count);
    }
}

void ir_replace_uses(Region *region, const Value *old, Value *replacement) {
    IR_EACH_OP (op, region) {
        for (int i = 0; i < op->operand_count; i++)
            if (op->operands[i] == old)
                op->operands[i] = replacement;
        for (int i = 0; i < op->region_count; i++)
            ir_replace_uses(op->regions[i], old, replacement);
    }
}

static void count_operands(Op *op, void *uses) {
    for (int i = 0; i < op->operand_count; i++)
        ((int *)uses)[op->operands[i]->id]++;
}

int *ir_count_uses(Context *context, Function *function) {
    int *uses = NEW_ARRAY(context, int, function->value_count);
    ir_walk(function->body, count_operands, uses);
    return uses;
}

bool ir_encloses(const Region *outer, const Region *inner) {
    while (inner->depth > outer->depth)
        inner = inner->owner->parent;
    return inner == outer;
}

Value *ir_splat_of(Value *value) {
    if (value->type.rank == 0)
        return value;
    const Op *op = ir_made_by(value, OP_BROADCAST);
    return op && op->operands[0]->type.rank == 0 ? op->operands[0] : NULL;
}

bool ir_constant_of(const Value *value, Scalar *bits) {
    if (ir_made_by(value, OP_BROADCAST))
        value = value->op->operands[0];
    if (!ir_made_by(value, OP_CONSTANT))
        return false;
    *bits = (Scalar)value->op->attributes[0];
    return true;
}

bool ir_is_integer(const Value *value, int64_t integer) {
    Scalar bits;
    return element_is_integer(value->type.element) && ir_constant_of(value, &bits) && bits == (Scalar)integer;
}
