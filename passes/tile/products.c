/* Rewrites dots whose types a matrix unit lacks as dots that it has.
 *
 * Sums in f16 are made in f32 and rounded at the end of the dot.
 *
 * An f32 operand is exactly the sum of three bf16 parts. Of the nine products of parts, the six largest give a result
 * as accurate as f32's own. The five small ones are summed first, and dropped if that is not finite: an infinite or NaN
 * operand has no meaningful lower parts, and the product of the leading ones is right by itself. A matrix unit
 * truncates its sums, so the dot starts from zero and is added to C by the threads. */
#include "ir/rewrite.h"
#include "passes/common/dots.h"

#include <math.h>

enum { PARTS = 3, FEWEST_PRODUCTS = 32 * 32 * 32 };

/* The matrix shape that the dot would get with operands and sums of these types, or NULL. */
static const MatrixShape *matrix_with(const Job *job, const Op *dot, Element operands, Element sums) {
    Value values[3];
    Value *pointers[3];
    for (int i = 0; i < 3; i++) {
        values[i] = (Value){.type = type_with_element(dot->operands[i]->type, i == DOT_C ? sums : operands)};
        pointers[i] = &values[i];
    }
    return dot_matrix(job, &(Op){.opcode = OP_DOT, .operands = pointers, .results = &pointers[DOT_C]});
}

static Value *dot_of(Builder *builder, Value *a, Value *b, Value *c) {
    return ir_value(builder, OP_DOT, c->type, OPERANDS(a, b, c), NULL);
}

static void split_operand(Builder *builder, Value *rest, Value **parts) {
    for (int i = 0; i < PARTS; i++) {
        /* Rounding the leading part up could make it infinite. */
        parts[i] =
            ir_value(builder, OP_CAST, type_with_element(rest->type, ELEMENT_BF16), 1, &rest, ATTRIBUTES(i == 0));
        rest = ir_binary(builder, OP_SUB, rest, ir_cast(builder, parts[i], ELEMENT_F32));
    }
}

static Value *product_of_parts(Builder *builder, Value *const *operands) {
    Value *a[PARTS];
    Value *b[PARTS];
    split_operand(builder, operands[DOT_A], a);
    split_operand(builder, operands[DOT_B], b);
    Value *zero = ir_splat(builder, ir_float(builder, ELEMENT_F32, 0), operands[DOT_C]->type);
    Value *sum = zero;
    for (int order = PARTS - 1; order > 0; order--)
        for (int i = 0; i <= order; i++)
            sum = dot_of(builder, a[i], b[order - i], sum);
    Value *finite = ir_binary(builder, OP_LT, ir_unary(builder, OP_ABS, sum), ir_float(builder, ELEMENT_F32, INFINITY));
    sum = dot_of(builder, a[0], b[0], ir_ternary(builder, OP_SELECT, finite, sum, zero));
    return operands[DOT_C] == zero ? sum : ir_binary(builder, OP_ADD, operands[DOT_C], sum);
}

static bool splits_well(const Job *job, const Op *dot) {
    const MatrixShape *shape = matrix_with(job, dot, ELEMENT_BF16, ELEMENT_F32);
    const DotSizes sizes = dot_sizes(dot);
    /* A thread holds the dot's own sums and C. */
    return shape && shape->unit != UNIT_MATRICES && !unit_is_arranged(shape->unit) &&
           sizes.m * sizes.n * sizes.k >= FEWEST_PRODUCTS &&
           2 * fragment_share(shape, dot->results[0]->type, MOST_FRAGMENT_WARPS) <= MOST_FRAGMENT_SHARE;
}

static bool adapt_product(Rewriter *rewriter, Op *op) {
    const Job *job = rewriter->data;
    Builder *builder = &rewriter->builder;
    if (op->opcode != OP_DOT || dot_matrix(job, op))
        return false;
    const Element element = op->operands[DOT_A]->type.element;
    const Element sums = op->results[0]->type.element;
    Value **x = rewrite_operands(rewriter, op);
    Value *result;
    if (element != x[DOT_B]->type.element)
        return false;
    if (sums == ELEMENT_F16 && matrix_with(job, op, element, ELEMENT_F32))
        result = ir_cast(builder, dot_of(builder, x[DOT_A], x[DOT_B], ir_cast(builder, x[DOT_C], ELEMENT_F32)), sums);
    else if (element == ELEMENT_F32 && sums == ELEMENT_F32 && splits_well(job, op))
        result = product_of_parts(builder, x);
    else
        return false;
    rewrite_set(rewriter, op->results[0], result);
    return true;
}

Function *adapt_products(const Job *job, Function *function) {
    if (!job->target->matrix_count || !kernel_sizes(job, function).count)
        return function;
    Job copy = *job;
    Rewriter rewriter = rewrite_function(job->context, function, true);
    rewriter.hook = adapt_product;
    rewriter.data = &copy;
    return simplify(job, rewrite_finish(&rewriter, function));
}
