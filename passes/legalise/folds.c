/* The order in which a thread that computes on scalars combines a vector's elements. */
#include "passes/legalise/internal.h"

/* The steps of a tree do not all wait for each other. */
static Value *in_tree(Builder *builder, Opcode opcode, int count, Value **elements) {
    if (count == 1)
        return elements[0];
    Value *left = in_tree(builder, opcode, count / 2, elements);
    return ir_binary(builder, opcode, left, in_tree(builder, opcode, count - count / 2, elements + count / 2));
}

/* In a chain each product is fused with an addition, and in a tree only every other one. */
static Value *in_chain(Builder *builder, int count, Value **elements) {
    Value *total = elements[0];
    for (int i = 1; i < count; i++)
        total = ir_binary(builder, OP_ADD, total, elements[i]);
    return total;
}

Value *legalise_fold(Builder *builder, Opcode opcode, int count, Value **elements) {
    bool sums_products = opcode == OP_ADD && elements[0]->type.element == ELEMENT_F32 && count > 2;
    for (int i = 0; sums_products && i < count; i++)
        sums_products = ir_made_by(elements[i], OP_MUL) != NULL;
    if (!sums_products)
        return in_tree(builder, opcode, count, elements);
    Value *left = in_chain(builder, count / 2, elements);
    return ir_binary(builder, OP_ADD, left, in_chain(builder, count - count / 2, elements + count / 2));
}
