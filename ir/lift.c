#include "ir/lift.h"

static void lift_region(Rewriter *rewriter, const Region *region, Type shape);

static Value *spread(Rewriter *rewriter, Value *old, Type shape) {
    return ir_splat(&rewriter->builder, rewrite_get(rewriter, old), shape);
}

/* Both arms are pure, so a branch is a select. */
static void lift_branch(Rewriter *rewriter, const Op *op, Type shape) {
    lift_region(rewriter, op->regions[0], shape);
    lift_region(rewriter, op->regions[1], shape);
    for (int i = 0; i < op->result_count; i++)
        rewrite_set(rewriter, op->results[i],
                    ir_ternary(&rewriter->builder, OP_SELECT, spread(rewriter, op->operands[0], shape),
                               spread(rewriter, op->regions[0]->last->operands[i], shape),
                               spread(rewriter, op->regions[1]->last->operands[i], shape)));
}

static void lift_region(Rewriter *rewriter, const Region *region, Type shape) {
    Builder *builder = &rewriter->builder;
    for (Op *op = region->first; op != region->last; op = op->next) {
        if (op->opcode == OP_IF) {
            lift_branch(rewriter, op, shape);
        } else if (op->operand_count == 0 && op->result_count == 1 && op->results[0]->type.rank == 0) {
            rewrite_copy(rewriter, op);
        } else if (op->opcode == OP_ASSUME || op->opcode == OP_BROADCAST || op->opcode == OP_RESHAPE) {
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

Value **ir_lift(Rewriter *rewriter, const Region *region, Value *const *arguments) {
    for (int i = 0; i < region->parameters.count; i++)
        rewrite_set(rewriter, region->parameters.items[i], arguments[i]);
    lift_region(rewriter, region, arguments[0]->type);
    Value **results = NEW_ARRAY(rewriter->builder.context, Value *, region->last->operand_count);
    for (int i = 0; i < region->last->operand_count; i++)
        results[i] = spread(rewriter, region->last->operands[i], arguments[0]->type);
    return results;
}
