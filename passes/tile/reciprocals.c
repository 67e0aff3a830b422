/* A GPU's loose division multiplies by a reciprocal, after scaling both operands if the divisor is at either end of
 * its range. Where a whole row has one divisor, this takes the same steps with the divisor's part done once.
 *
 * A thread that computes on vectors divides exactly, but slowly. It takes these steps only for a divisor that comes
 * from a sum, whose own last digits depend on the order of adding. */
#include "ir/rewrite.h"
#include "passes/common/combine.h"
#include "passes/pass.h"

enum { MOST_STEPS = 16 };

static bool comes_from_sum(const Value *value, int *steps) {
    const Op *op = value->op;
    Opcode opcode;
    if (!op || !element_is_float(value->type.element) || --*steps < 0)
        return false;
    if (op->opcode == OP_REDUCE)
        return combines_by(op->regions[0], &opcode) && opcode == OP_ADD;
    if (op->opcode == OP_FOR)
        return comes_from_sum(op->regions[0]->last->operands[value->index], steps);
    bool found = false;
    for (int i = op->operand_count - 1; !found && i >= 0; i--)
        found = (op->opcode == OP_ADD || op->opcode == OP_SQRT || op->opcode == OP_BROADCAST) &&
                comes_from_sum(op->operands[i], steps);
    return found;
}

static bool share_reciprocal(Rewriter *rewriter, Op *op) {
    if (op->opcode != OP_DIV || op->attributes[DIVISION_EXACT] || op->results[0]->type.element != ELEMENT_F32)
        return false;
    const Target *target = rewriter->data;
    if (target->vector_arithmetic && !comes_from_sum(op->operands[1], &(int){MOST_STEPS}))
        return false;
    Builder *builder = &rewriter->builder;
    Value **x = rewrite_operands(rewriter, op);
    const Op *spread = ir_made_by(x[1], OP_BROADCAST);
    if (!spread || type_count(spread->operands[0]->type) == type_count(x[1]->type))
        return false;
    Value *divisor = spread->operands[0];
    Value *size = ir_unary(builder, OP_ABS, divisor);
    Value *scale =
        ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_LT, size, ir_float(builder, ELEMENT_F32, 0x1p-126)),
                   ir_float(builder, ELEMENT_F32, 0x1p24), ir_float(builder, ELEMENT_F32, 1));
    scale = ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_LT, ir_float(builder, ELEMENT_F32, 0x1p126), size),
                       ir_float(builder, ELEMENT_F32, 0.25), scale);
    Value *factors[] = {scale, ir_binary(builder, OP_DIV, ir_float(builder, ELEMENT_F32, 1),
                                         ir_binary(builder, OP_MUL, divisor, scale))};
    for (int i = 0; i < COUNT_OF(factors); i++)
        x[0] = ir_binary(builder, OP_MUL, x[0],
                         ir_value(builder, OP_BROADCAST, x[1]->type, 1, &factors[i], spread->attributes));
    rewrite_set(rewriter, op->results[0], x[0]);
    return true;
}

Function *share_reciprocals(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES)
        return function;
    Rewriter rewriter = rewrite_function(job->context, function, true);
    rewriter.hook = share_reciprocal;
    rewriter.data = (void *)job->target;
    return rewrite_finish(&rewriter, function);
}
