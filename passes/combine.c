#include "passes/combine.h"

static void combine_region(Rewriter *rewriter, const Region *region, Type shape);

static Value *spread(Rewriter *rewriter, Value *old, Type shape) {
    return ir_splat(&rewriter->builder, rewrite_get(rewriter, old), shape);
}

/* Both arms are pure, so a branch is a select. */
static void combine_branch(Rewriter *rewriter, const Op *op, Type shape) {
    combine_region(rewriter, op->regions[0], shape);
    combine_region(rewriter, op->regions[1], shape);
    for (int i = 0; i < op->result_count; i++)
        rewrite_set(rewriter, op->results[i],
                    ir_ternary(&rewriter->builder, OP_SELECT, spread(rewriter, op->operands[0], shape),
                               spread(rewriter, op->regions[0]->last->operands[i], shape),
                               spread(rewriter, op->regions[1]->last->operands[i], shape)));
}

static void combine_region(Rewriter *rewriter, const Region *region, Type shape) {
    Builder *builder = &rewriter->builder;
    for (Op *op = region->first; op != region->last; op = op->next) {
        if (op->opcode == OP_IF) {
            combine_branch(rewriter, op, shape);
        } else if (op->operand_count == 0 && op->result_count == 1 && op->results[0]->type.rank == 0) {
            rewrite_copy(rewriter, op);
        } else if (op->opcode == OP_ASSUME) {
            rewrite_set(rewriter, op->results[0], rewrite_get(rewriter, op->operands[0]));
        } else if (ir_is_elementwise(op->opcode)) {
            Value *operands[3];
            for (int i = 0; i < op->operand_count; i++)
                operands[i] = spread(rewriter, op->operands[i], shape);
            const Type type = type_with_element(shape, op->results[0]->type.element);
            rewrite_set(rewriter, op->results[0],
                        ir_value(builder, op->opcode, type, op->operand_count, operands, op->attributes));
        } else {
            context_fail(builder->context, op->location,
                         "a combining function may hold only scalar arithmetic and `if`, and this is a `%s`",
                         ir_ops[op->opcode].name);
        }
    }
}

Value **combine(Rewriter *rewriter, const Region *region, Value *const *left, Value *const *right) {
    const int count = region->last->operand_count;
    for (int i = 0; i < count; i++) {
        rewrite_set(rewriter, region->parameters.items[i], left[i]);
        rewrite_set(rewriter, region->parameters.items[count + i], right[i]);
    }
    combine_region(rewriter, region, left[0]->type);
    Value **results = NEW_ARRAY(rewriter->builder.context, Value *, count);
    for (int i = 0; i < count; i++)
        results[i] = spread(rewriter, region->last->operands[i], left[0]->type);
    return results;
}

bool combines_by(const Region *region, Opcode *opcode) {
    const Op *op = region->last->operands[0]->op;
    if (region->parameters.count != 2 || !op || op->operand_count != 2 || op->operands[0] == op->operands[1])
        return false;
    for (int i = 0; i < 2; i++)
        if (op->operands[i]->op || op->operands[i]->region != region)
            return false;
    *opcode = op->opcode;
    return *opcode == OP_ADD || *opcode == OP_MIN || *opcode == OP_MAX || *opcode == OP_AND || *opcode == OP_OR ||
           *opcode == OP_XOR;
}
