/* f32 has all the digits of a product of two 16-bit floats, so rounding it gives what their own multiplication would.
 * Where a target multiplies two of them at once, this uses that. Small integers count too, as quantised weights have
 * them. */
#include "ir/rewrite.h"
#include "passes/common/facts.h"
#include "passes/pass.h"

static const Value *before_broadcasts(const Value *value) {
    while (ir_made_by(value, OP_BROADCAST))
        value = value->op->operands[0];
    return value;
}

/* Whether the f32 comes from a number that the element holds exactly. */
static bool fits(const Fact *facts, const Value *value, Element element) {
    const Op *cast = ir_made_by(before_broadcasts(value), OP_CAST);
    if (!cast)
        return false;
    const Value *source = cast->operands[0];
    const int64_t most = (int64_t)2 << ir_elements[element].mantissa_bits;
    if (!element_is_integer(source->type.element) || source->type.element == ELEMENT_U64)
        return source->type.element == element;
    return facts[source->id].low >= -most && facts[source->id].high <= most;
}

static Value *narrowed(Rewriter *rewriter, const Value *value, Element element) {
    const Op *op = value->op;
    if (op->opcode == OP_CAST)
        return ir_cast(&rewriter->builder, rewrite_get(rewriter, op->operands[0]), element);
    return ir_value(&rewriter->builder, OP_BROADCAST, type_with_element(value->type, element),
                    OPERANDS(narrowed(rewriter, op->operands[0], element)), op->attributes);
}

static bool narrow_product(Rewriter *rewriter, Op *op) {
    if (op->opcode != OP_CAST || op->attributes[0] || op->operands[0]->type.element != ELEMENT_F32)
        return false;
    const Op *product = ir_made_by(op->operands[0], OP_MUL);
    const Element element = op->results[0]->type.element;
    if (!product || (element != ELEMENT_F16 && element != ELEMENT_BF16) ||
        !fits(rewriter->data, product->operands[0], element) || !fits(rewriter->data, product->operands[1], element))
        return false;
    Value *left = narrowed(rewriter, product->operands[0], element);
    Value *right = narrowed(rewriter, product->operands[1], element);
    rewrite_set(rewriter, op->results[0], ir_binary(&rewriter->builder, OP_MUL, left, right));
    return true;
}

Function *narrow_products(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES || !job->target->paired_halves)
        return function;
    Rewriter rewriter = rewrite_function(job->context, function, true);
    rewriter.hook = narrow_product;
    rewriter.data = (void *)find_facts(job->context, function);
    return rewrite_finish(&rewriter, function);
}
