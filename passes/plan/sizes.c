#include "passes/plan/sizes.h"

#include "ir/scalar.h"

#include <math.h>

enum { MOST_OPERATIONS = 512 };

Sizes sizes_of(Builder *host, Function *kernel, Value *const *operands) {
    return (Sizes){host,
                   kernel,
                   operands,
                   {.context = host->context, .facts = find_facts(host->context, kernel)},
                   ir_bool(host, true)};
}

Value *size_number(Builder *host, double number) {
    return ir_float(host, ELEMENT_F64, number);
}

Value *size_times(Builder *host, Value *size, double factor) {
    return factor == 1 ? size : ir_binary(host, OP_MUL, size, size_number(host, factor));
}

Value *size_divide_up(Builder *host, Value *size, Value *divisor) {
    return ir_unary(host, OP_CEIL, ir_binary(host, OP_DIV, size, divisor));
}

Value *size_or_never(Builder *host, Value *possible, Value *time) {
    return ir_ternary(host, OP_SELECT, possible, time, size_number(host, INFINITY));
}

double size_example(const Value *size) {
    return scalar_to_double(ELEMENT_F64, size->example);
}

Value *grid_size(Sizes *sizes, int axis) {
    return ir_cast(sizes->host, sizes->operands[axis], ELEMENT_F64);
}

Value *program_total(Sizes *sizes) {
    Value *programs = grid_size(sizes, 0);
    for (int axis = 1; axis < GRID_AXES; axis++)
        if (!ir_is_integer(sizes->operands[axis], 1))
            programs = ir_binary(sizes->host, OP_MUL, programs, grid_size(sizes, axis));
    return programs;
}

/* With `typical`, it may depend on the program and on loops' indices. */
static bool can_evaluate(const Value *value, bool typical, int *budget) {
    const Op *op = value->op ? value->op : value->region->owner;
    const Element element = value->type.element;
    if (!element_is_integer(element) || element == ELEMENT_U64 || value->type.rank || --*budget < 0)
        return false;
    if (!value->op)
        return !op ||
               (typical && op->opcode == OP_FOR && value->index == 0 && can_evaluate(op->operands[0], true, budget));
    switch (op->opcode) {
    case OP_PROGRAM_ID: return typical;
    case OP_ADD:
    case OP_SUB:
    case OP_CAST:
        if (element == ELEMENT_I1)
            return false;
        break;
    case OP_CONSTANT:
    case OP_PROGRAM_COUNT:
    case OP_ASSUME:
    case OP_SELECT:
    case OP_DIV:
    case OP_REM:
    case OP_MUL:
    case OP_MIN:
    case OP_MAX:
    case OP_LT:
    case OP_LE: break;
    default: return false;
    }
    bool all = true;
    for (int i = 0; all && i < op->operand_count; i++)
        all = can_evaluate(op->operands[i], typical, budget);
    return all;
}

bool is_fixed(const Value *scalar) {
    return can_evaluate(scalar, false, &(int){MOST_OPERATIONS});
}

static Value *half_of(Builder *host, Value *count) {
    return ir_unary(host, OP_FLOOR, size_times(host, count, 0.5));
}

static Value *apply(Sizes *sizes, const Op *op, Value *const *x) {
    Builder *host = sizes->host;
    switch (op->opcode) {
    case OP_CONSTANT: return ir_integer(host, ELEMENT_F64, op->attributes[0]);
    case OP_PROGRAM_COUNT: return grid_size(sizes, (int)op->attributes[0]);
    case OP_PROGRAM_ID: return half_of(host, grid_size(sizes, (int)op->attributes[0]));
    case OP_ASSUME:
    case OP_CAST: return x[0];
    case OP_SELECT: return ir_ternary(host, OP_SELECT, ir_binary_with(host, OP_NE, x[0], 0), x[1], x[2]);
    case OP_DIV: return ir_unary(host, OP_TRUNC, ir_binary(host, OP_DIV, x[0], x[1]));
    default: return ir_cast(host, ir_binary(host, op->opcode, x[0], x[1]), ELEMENT_F64);
    }
}

static Value *evaluate(Sizes *sizes, const Value *value, bool exactly) {
    Builder *host = sizes->host;
    const Op *op = value->op;
    if (!op && value->region->owner)
        return half_of(host, evaluate(sizes, value->region->owner->operands[0], exactly));
    if (!op)
        return ir_cast(host, sizes->operands[GRID_AXES + value->index], ELEMENT_F64);
    Value *x[3] = {0};
    for (int i = 0; i < op->operand_count; i++)
        x[i] = evaluate(sizes, op->operands[i], exactly);
    Value *number = apply(sizes, op, x);
    const Fact fact = sizes->affines.facts[value->id];
    if (exactly && (fact.wraps || op->opcode == OP_DIV || op->opcode == OP_REM)) {
        Value *fits = ir_binary(host, OP_AND, ir_binary(host, OP_LE, size_number(host, (double)fact.low), number),
                                ir_binary(host, OP_LE, number, size_number(host, (double)fact.high)));
        sizes->exact = ir_binary(host, OP_AND, sizes->exact, fits);
    }
    return number;
}

Value *fixed_size(Sizes *sizes, const Value *scalar) {
    return evaluate(sizes, scalar, true);
}

Value *typical_size(Sizes *sizes, const Value *scalar) {
    return can_evaluate(scalar, true, &(int){MOST_OPERATIONS}) ? evaluate(sizes, scalar, false) : NULL;
}

static bool term_is_fixed(const Term *term) {
    bool all = true;
    for (int i = 0; i < term->count; i++)
        all &= is_fixed(term->factors[i]);
    return all;
}

Affine terms_where(Sizes *sizes, Affine sum, bool fixed) {
    Affine part = {.known = sum.known};
    for (int i = 0; i < sum.terms.count; i++)
        if (term_is_fixed(&sum.terms.items[i]) == fixed)
            VEC_PUSH(sizes->affines.context, &part.terms, sum.terms.items[i]);
    return part;
}

Value *fixed_sum(Sizes *sizes, Affine sum) {
    Builder *host = sizes->host;
    Value *total = NULL;
    for (int t = 0; t < sum.terms.count; t++) {
        const Term *term = &sum.terms.items[t];
        Value *product = term->count ? fixed_size(sizes, term->factors[0]) : size_number(host, 1);
        for (int i = 1; i < term->count; i++)
            product = ir_binary(host, OP_MUL, product, fixed_size(sizes, term->factors[i]));
        product = size_times(host, product, (double)term->coefficient);
        total = total ? ir_binary(host, OP_ADD, total, product) : product;
    }
    return total ? total : size_number(host, 0);
}

static Value *rebuilt(Builder *builder, Value *scalar) {
    const Op *op = scalar->op;
    Value *operands[3];
    for (int i = 0; op && i < op->operand_count; i++)
        operands[i] = rebuilt(builder, op->operands[i]);
    return op ? ir_value(builder, op->opcode, scalar->type, op->operand_count, operands, op->attributes) : scalar;
}

Value *build_fixed(Builder *builder, Affine sum) {
    sum.terms.items = context_copy(builder->context, sum.terms.count ? sum.terms.items : &(Term){0},
                                   (size_t)sum.terms.count * sizeof(Term));
    for (int t = 0; t < sum.terms.count; t++)
        for (int i = 0; i < sum.terms.items[t].count; i++)
            sum.terms.items[t].factors[i] = rebuilt(builder, sum.terms.items[t].factors[i]);
    return affine_build(builder, sum);
}

int parameter_behind(const Value *scalar) {
    while (ir_made_by(scalar, OP_ASSUME) ||
           (ir_made_by(scalar, OP_CAST) && element_is_integer(scalar->op->operands[0]->type.element)))
        scalar = scalar->op->operands[0];
    return !scalar->op && !scalar->region->owner ? scalar->index : -1;
}

static bool is_never_negative(const Sizes *sizes, Affine sum) {
    bool all = true;
    for (int t = 0; t < sum.terms.count; t++) {
        const Term *term = &sum.terms.items[t];
        all &= term->coefficient > 0;
        for (int i = 0; i < term->count; i++)
            all &= sizes->affines.facts[term->factors[i]->id].low >= 0;
    }
    return all;
}

bool find_edge(Sizes *sizes, Value *mask, int axis, Edge *edge) {
    Affines *affines = &sizes->affines;
    const MaskBounds found = mask_bounds(affines, mask);
    for (int i = 0; i < found.bounds.count; i++) {
        const Bound bound = found.bounds.items[i];
        if (bound.axis != axis)
            continue;
        edge->limit = terms_where(sizes, bound.remaining, true);
        edge->origin = affine_add(affines, edge->limit, -1, bound.remaining);
        if (is_never_negative(sizes, edge->origin))
            return true;
    }
    return false;
}
