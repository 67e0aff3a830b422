/* Copies a function through a merging builder, which does the folding and hoisting. The rules here are those that need
 * to see a value's uses or an operation's regions. */
#include "ir/rewrite.h"
#include "passes/common/editing.h"
#include "passes/pass.h"

/* x + dot(a, b, 0) becomes dot(a, b, x). */
static bool accumulate_in_dot(Rewriter *rewriter, const Op *add) {
    const int *uses = rewriter->data;
    for (int i = 0; i < 2; i++) {
        const Op *dot = ir_made_by(add->operands[i], OP_DOT);
        if (!dot || dot->parent != add->parent || uses[add->operands[i]->id] != 1 || !is_zero(dot->operands[2]))
            continue;
        Value **operands = rewrite_operands(rewriter, dot);
        operands[2] = rewrite_get(rewriter, add->operands[1 - i]);
        rewrite_set(rewriter, add->results[0],
                    ir_value(&rewriter->builder, OP_DOT, add->results[0]->type, 3, operands, dot->attributes));
        return true;
    }
    return false;
}

static bool inline_short_loop(Rewriter *rewriter, const Op *loop) {
    Value **operands = rewrite_operands(rewriter, loop);
    Scalar count;
    if (!ir_constant_of(operands[0], &count) || (int64_t)count > 1)
        return false;
    operands[0] = ir_integer(&rewriter->builder, operands[0]->type.element, 0);
    Value **results = count == 1 ? rewrite_inline(rewriter, loop->regions[0], operands) : operands + 1;
    for (int i = 0; i < loop->result_count; i++)
        rewrite_set(rewriter, loop->results[i], results[i]);
    return true;
}

static bool simplify_op(Rewriter *rewriter, Op *op) {
    if (op->opcode == OP_ADD)
        return accumulate_in_dot(rewriter, op);
    return op->opcode == OP_FOR && inline_short_loop(rewriter, op);
}

/* Notes the stand-in for each value that a loop carries unchanged, or that both arms of an `if` yield. */
static void find_unchanged(Op *op, void *data) {
    Value **replacements = (Value **)data;
    for (int i = 0; i < op->result_count && (op->opcode == OP_FOR || op->opcode == OP_IF); i++) {
        Value *yielded = op->regions[0]->last->operands[i];
        Value *same = NULL;
        if (op->opcode == OP_IF && yielded == op->regions[1]->last->operands[i])
            same = yielded;
        if (op->opcode == OP_FOR && yielded == op->regions[0]->parameters.items[i + 1])
            same = replacements[yielded->id] = op->operands[i + 1];
        replacements[op->results[i]->id] = same;
    }
}

Function *simplify(const Job *job, Function *function) {
    Rewriter rewriter = rewrite_function(job->context, function, true);
    rewriter.hook = simplify_op;
    rewriter.data = ir_count_uses(job->context, function);
    Function *copy = rewrite_finish(&rewriter, function);

    Value **replacements = NEW_ARRAY(job->context, Value *, copy->value_count);
    ir_walk(copy->body, find_unchanged, (void *)replacements);
    ir_substitute(copy->body, replacements, copy->value_count);
    remove_dead_code(job->context, copy);
    return copy;
}
