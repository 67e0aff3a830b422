#include "passes/common/combine.h"

#include "ir/lift.h"

Value **combine(Rewriter *rewriter, const Region *region, Value *const *left, Value *const *right) {
    const int count = region->last->operand_count;
    Value **arguments = NEW_ARRAY(rewriter->builder.context, Value *, 2 * count);
    for (int i = 0; i < count; i++) {
        arguments[i] = left[i];
        arguments[count + i] = right[i];
    }
    return ir_lift(rewriter, region, arguments);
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
