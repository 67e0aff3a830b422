/* Loop counts are copied into the plan as f64 arithmetic, which cannot overflow. Only a choice of config depends on it.
 */
#include "passes/estimate.h"

#include "passes/dots.h"

typedef struct {
    Builder *host;
    Value *const *operands;
    int budget; /* of operations to copy */
    Value *products;
} Estimating;

static Value *number(const Estimating *estimating, Value *value) {
    return ir_cast(estimating->host, value, ELEMENT_F64);
}

static Value *half_of(const Estimating *estimating, Value *count) {
    return count ? ir_unary(estimating->host, OP_FLOOR, ir_binary_with(estimating->host, OP_DIV, count, 2)) : NULL;
}

/* An integer scalar of the kernel as an f64 of the plan, or NULL. */
static Value *evaluate(Estimating *estimating, const Value *value) {
    Builder *host = estimating->host;
    const Op *op = value->op ? value->op : value->region->owner;
    if (!element_is_integer(value->type.element) || value->type.rank || --estimating->budget < 0)
        return NULL;
    if (!op)
        return number(estimating, estimating->operands[GRID_AXES + value->index]);
    if (!value->op)
        return op->opcode == OP_FOR && value->index == 0 ? half_of(estimating, evaluate(estimating, op->operands[0]))
                                                         : NULL;
    Value *x[3] = {0};
    for (int i = 0; ir_is_elementwise(op->opcode) && i < op->operand_count; i++) {
        x[i] = evaluate(estimating, op->operands[i]);
        if (!x[i])
            return NULL;
    }
    switch (op->opcode) {
    case OP_CONSTANT: return ir_integer(host, ELEMENT_F64, op->attributes[0]);
    case OP_PROGRAM_COUNT: return number(estimating, estimating->operands[op->attributes[0]]);
    case OP_PROGRAM_ID: return half_of(estimating, number(estimating, estimating->operands[op->attributes[0]]));
    case OP_ASSUME:
    case OP_CAST: return x[0];
    case OP_SELECT: return ir_ternary(host, OP_SELECT, ir_binary_with(host, OP_NE, x[0], 0), x[1], x[2]);
    case OP_DIV: return ir_unary(host, OP_TRUNC, ir_binary(host, OP_DIV, x[0], x[1]));
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_MIN:
    case OP_MAX:
    case OP_LT:
    case OP_LE: return number(estimating, ir_binary(host, op->opcode, x[0], x[1]));
    default: return NULL;
    }
}

static void count_products(Op *op, void *data) {
    Estimating *estimating = data;
    Builder *host = estimating->host;
    if (op->opcode != OP_DOT || !estimating->products)
        return;
    const DotSizes sizes = dot_sizes(op);
    Value *products = ir_integer(host, ELEMENT_F64, sizes.batch * sizes.m * sizes.n * sizes.k);
    for (const Op *owner = op->parent->owner; owner && products; owner = owner->parent->owner) {
        if (owner->opcode == OP_IF)
            continue;
        Value *count = owner->opcode == OP_FOR ? evaluate(estimating, owner->operands[0]) : NULL;
        products = count ? ir_binary(host, OP_MUL, products, ir_binary_with(host, OP_MAX, count, 0)) : NULL;
    }
    estimating->products = products ? ir_binary(host, OP_ADD, estimating->products, products) : NULL;
}

Value *estimate_products(Builder *host, Function *kernel, Value *const *operands) {
    enum { MOST_OPERATIONS = 512 };
    Estimating estimating = {host, operands, MOST_OPERATIONS, ir_float(host, ELEMENT_F64, 0)};
    ir_walk(kernel->body, count_products, &estimating);
    return estimating.products;
}
