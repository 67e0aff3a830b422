/* Writes out the loops that are marked for it. The copies fold as they are made, which leaves constant indices into
 * the arrays that are meant to be registers. Nothing is merged or hoisted: that would lengthen the lives of values. */
#include "passes/legalise/legalise.h"

#include "ir/rewrite.h"
#include "passes/pass.h"

static bool unroll(Rewriter *rewriter, Op *loop) {
    if (loop->opcode != OP_FOR || !loop->attributes[FOR_UNROLL])
        return false;
    Value **arguments = rewrite_operands(rewriter, loop);
    const Element element = arguments[0]->type.element;
    Scalar count;
    if (!ir_constant_of(arguments[0], &count))
        return false;
    for (int64_t index = 0; index < (int64_t)count; index++) {
        arguments[0] = ir_integer(&rewriter->builder, element, index);
        Value **carried = rewrite_inline(rewriter, loop->regions[0], arguments);
        for (int i = 0; i < loop->result_count; i++)
            arguments[1 + i] = carried[i];
    }
    for (int i = 0; i < loop->result_count; i++)
        rewrite_set(rewriter, loop->results[i], arguments[1 + i]);
    return true;
}

Function *legalise_loops(Context *context, const Function *kernel) {
    Rewriter rewriter = rewrite_function(context, kernel, false);
    rewriter.hook = unroll;
    Function *unrolled = rewrite_finish(&rewriter, kernel);
    remove_dead_code(context, unrolled);
    return unrolled;
}
