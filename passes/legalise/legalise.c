/* The order of legalisation. Each step may use operations that a later one expands, and none sees its own output. */
#include "passes/legalise/legalise.h"

#include "passes/legalise/internal.h"

typedef struct {
    const Target *target;
    Expansion *first, *second;
} Step;

static bool expand_operation(Rewriter *rewriter, Op *op) {
    const Step *step = rewriter->data;
    if (op->result_count != 1 || op->region_count || !op->operand_count || op->results[0]->type.matrix)
        return false;
    Value **operands = rewrite_operands(rewriter, op);
    Value *result = step->first(&rewriter->builder, step->target, op, operands);
    if (!result)
        result = step->second(&rewriter->builder, step->target, op, operands);
    if (result)
        rewrite_set(rewriter, op->results[0], ir_splat(&rewriter->builder, result, op->results[0]->type));
    return result != NULL;
}

static Function *expand(Context *context, const Function *kernel, Step step) {
    Rewriter rewriter = rewrite_function(context, kernel, false);
    rewriter.hook = expand_operation;
    rewriter.data = &step;
    return rewrite_finish(&rewriter, kernel);
}

Function *legalise(Context *context, Function *kernel, const Target *target) {
    kernel = expand(context, kernel, (Step){target, legalise_cooperation, legalise_remainder});
    kernel = legalise_narrow_floats(context, kernel, target);
    if (!target->vector_arithmetic)
        kernel = legalise_vectors(context, kernel, target);
    return expand(context, kernel, (Step){target, legalise_integer, legalise_float});
}
