#include "passes/common/affine.h"

#include <math.h>
#include <string.h>

enum { MOST_TERMS = 24, DEEPEST = 200, DEEPEST_MASK = 16 };

static const Affine unknown;

static void add_term(Affines *affines, Affine *sum, Term term) {
    for (int i = 0; i < sum->terms.count; i++) {
        Term *like = &sum->terms.items[i];
        if (like->axis != term.axis || memcmp((void *)like->factors, (void *)term.factors, sizeof term.factors) != 0)
            continue;
        like->coefficient = (int64_t)((uint64_t)like->coefficient + (uint64_t)term.coefficient);
        if (!like->coefficient)
            *like = sum->terms.items[--sum->terms.count];
        return;
    }
    if (term.coefficient)
        VEC_PUSH(affines->context, &sum->terms, term);
}

static Affine of_term(Affines *affines, Term term) {
    Affine sum = {.known = true};
    add_term(affines, &sum, term);
    return sum;
}

Affine affine_constant(Affines *affines, int64_t number) {
    return of_term(affines, (Term){.coefficient = number, .axis = NO_AXIS});
}

Affine affine_add(Affines *affines, Affine a, int64_t scale, Affine b) {
    Affine sum = {.known = a.known && b.known, .pointer = a.pointer};
    for (int i = 0; i < a.terms.count; i++)
        add_term(affines, &sum, a.terms.items[i]);
    for (int i = 0; i < b.terms.count; i++) {
        Term term = b.terms.items[i];
        term.coefficient = (int64_t)((uint64_t)term.coefficient * (uint64_t)scale);
        add_term(affines, &sum, term);
    }
    return sum;
}

Affine affine_multiply(Affines *affines, Affine a, Affine b) {
    Affine product = {.known = a.known && b.known};
    for (int i = 0; i < a.terms.count * b.terms.count; i++) {
        Term term = a.terms.items[i / b.terms.count];
        const Term *other = &b.terms.items[i % b.terms.count];
        if (term.count + other->count > MOST_FACTORS || (term.axis != NO_AXIS && other->axis != NO_AXIS))
            return unknown;
        term.coefficient = (int64_t)((uint64_t)term.coefficient * (uint64_t)other->coefficient);
        term.axis = MAX(term.axis, other->axis);
        for (int f = 0; f < other->count; f++) {
            int at = term.count++;
            for (; at > 0 && term.factors[at - 1]->id > other->factors[f]->id; at--)
                term.factors[at] = term.factors[at - 1];
            term.factors[at] = other->factors[f];
        }
        add_term(affines, &product, term);
    }
    return product;
}

/* The same sum, with its axis i along axes[i]. */
static Affine turned(Affines *affines, Affine a, const int64_t *axes) {
    Affine copy = affine_add(affines, a, 0, affine_constant(affines, 0));
    for (int i = 0; i < copy.terms.count; i++)
        if (copy.terms.items[i].axis != NO_AXIS)
            copy.terms.items[i].axis = (int)axes[copy.terms.items[i].axis];
    return copy;
}

static bool is_number(Element element) {
    return element_is_integer(element) && element != ELEMENT_I1 && element != ELEMENT_U64;
}

static Affine of_operation(Affines *affines, const Op *op) {
    Value *const *x = op->operands;
    const Value *result = op->results[0];
    const Element element = result->type.element;
    if (element != ELEMENT_PTR && (!is_number(element) || (element != ELEMENT_I64 && affines->facts[result->id].wraps)))
        return unknown;
    Scalar bits;
    switch (op->opcode) {
    case OP_CONSTANT: return element == ELEMENT_PTR ? unknown : affine_constant(affines, op->attributes[0]);
    case OP_IOTA: return of_term(affines, (Term){.coefficient = 1, .axis = 0});
    case OP_BROADCAST: return turned(affines, affine_of(affines, x[0]), op->attributes);
    case OP_CAST: return element != ELEMENT_PTR && is_number(x[0]->type.element) ? affine_of(affines, x[0]) : unknown;
    case OP_ADD: return affine_add(affines, affine_of(affines, x[0]), 1, affine_of(affines, x[1]));
    case OP_SUB: return affine_add(affines, affine_of(affines, x[0]), -1, affine_of(affines, x[1]));
    case OP_NEG: return affine_add(affines, affine_constant(affines, 0), -1, affine_of(affines, x[0]));
    case OP_OFFSET: return affine_add(affines, affine_of(affines, x[0]), op->attributes[0], affine_of(affines, x[1]));
    case OP_MUL: return affine_multiply(affines, affine_of(affines, x[0]), affine_of(affines, x[1]));
    case OP_SHL:
        if (!ir_constant_of(x[1], &bits) || bits >= MOST_ZEROS)
            return unknown;
        return affine_add(affines, affine_constant(affines, 0), (int64_t)1 << bits, affine_of(affines, x[0]));
    default: return unknown;
    }
}

static Affine as_itself(Affines *affines, Value *scalar) {
    if (scalar->type.element == ELEMENT_PTR)
        return (Affine){.known = true, .pointer = scalar};
    return of_term(affines, (Term){1, NO_AXIS, 1, {scalar}});
}

Affine affine_of(Affines *affines, Value *value) {
    Affine *found = map_find(&affines->found, &value->id, sizeof value->id);
    if (found)
        return *found;
    Affine sum = unknown;
    if (value->op && value->op->result_count == 1 && affines->depth < DEEPEST) {
        affines->depth++;
        sum = of_operation(affines, value->op);
        affines->depth--;
    }
    if (!sum.known || sum.terms.count > MOST_TERMS)
        sum = value->type.rank ? unknown : as_itself(affines, value);
    *map_slot(affines->context, &affines->found, &value->id, sizeof value->id) =
        context_copy(affines->context, &sum, sizeof sum);
    return sum;
}

Affine affine_along(Affines *affines, Affine a, int axis) {
    Affine part = {.known = a.known, .pointer = axis == NO_AXIS ? a.pointer : NULL};
    for (int i = 0; i < a.terms.count; i++) {
        Term term = a.terms.items[i];
        term.axis = NO_AXIS;
        if (a.terms.items[i].axis == axis)
            add_term(affines, &part, term);
    }
    return part;
}

int affine_counting_axis(Affine a) {
    int axis = NO_AXIS;
    for (int i = 0; a.known && i < a.terms.count; i++) {
        const Term *term = &a.terms.items[i];
        if (term->axis != NO_AXIS && (axis != NO_AXIS || term->count || term->coefficient != 1))
            return NO_AXIS;
        axis = MAX(axis, term->axis);
    }
    return axis;
}

bool affine_is_constant(Affine a, int64_t *number) {
    const Term *first = a.terms.count ? a.terms.items : &(Term){.axis = NO_AXIS};
    *number = first->coefficient;
    return a.known && !a.pointer && a.terms.count <= 1 && !first->count && first->axis == NO_AXIS;
}

int term_zeros(const Affines *affines, const Term *term) {
    int zeros = trailing_zeros((uint64_t)term->coefficient);
    for (int i = 0; i < term->count; i++)
        zeros += affines->facts[term->factors[i]->id].zeros;
    return MIN(zeros, MOST_ZEROS);
}

int affine_zeros(const Affines *affines, Affine a) {
    int zeros = a.pointer ? affines->facts[a.pointer->id].zeros : MOST_ZEROS;
    for (int i = 0; i < a.terms.count; i++)
        zeros = MIN(zeros, term_zeros(affines, &a.terms.items[i]));
    return zeros;
}

static int term_depth(const Term *term) {
    return term->count ? term->factors[term->count - 1]->region->depth : 0;
}

Value *affine_build(Builder *builder, Affine a) {
    /* The terms of the outer regions come first, so that their sum can leave a loop. */
    Value *sum = ir_integer(builder, ELEMENT_I64, 0);
    for (int depth = 0, left = a.terms.count; left > 0; depth++) {
        for (const Term *term = a.terms.items; term < a.terms.items + a.terms.count; term++) {
            if (term_depth(term) != depth)
                continue;
            Value *product = ir_integer(builder, ELEMENT_I64, term->coefficient);
            for (int i = 0; i < term->count; i++)
                product = ir_binary(builder, OP_MUL, product, ir_cast(builder, term->factors[i], ELEMENT_I64));
            sum = ir_binary(builder, OP_ADD, sum, product);
            left--;
        }
    }
    return a.pointer ? ir_offset(builder, a.pointer, sum, 1) : sum;
}

static bool may_overflow(const Affines *affines, Affine sum) {
    double most = 0;
    for (int t = 0; t < sum.terms.count; t++) {
        const Term *term = &sum.terms.items[t];
        double product = fabs((double)term->coefficient);
        for (int i = 0; i < term->count; i++) {
            const Fact fact = affines->facts[term->factors[i]->id];
            product *= MAX(-(double)fact.low, (double)fact.high);
        }
        most += product;
    }
    return most >= 0x1p63;
}

Bound bound_from(const Affines *affines, int axis, Affine origin, Affine remaining) {
    return (Bound){axis, remaining, origin.terms.count && may_overflow(affines, remaining) ? origin : unknown};
}

static void add_scalars(Context *context, Values *scalars, Affine sum) {
    for (int t = 0; t < sum.terms.count; t++)
        for (int i = 0; i < sum.terms.items[t].count; i++)
            VEC_PUSH(context, scalars, sum.terms.items[t].factors[i]);
}

Values bound_scalars(Context *context, const Bound *bound) {
    Values scalars = {0};
    if (bound) {
        add_scalars(context, &scalars, bound->remaining);
        add_scalars(context, &scalars, bound->origin);
    }
    return scalars;
}

static Affine rewritten(Rewriter *rewriter, Affine sum) {
    Affine copy = {.known = sum.known};
    for (int t = 0; t < sum.terms.count; t++) {
        Term term = sum.terms.items[t];
        for (int i = 0; i < term.count; i++)
            term.factors[i] = rewrite_get(rewriter, term.factors[i]);
        VEC_PUSH(rewriter->builder.context, &copy.terms, term);
    }
    return copy;
}

Bound bound_rewritten(Rewriter *rewriter, Bound bound) {
    return (Bound){bound.axis, rewritten(rewriter, bound.remaining), rewritten(rewriter, bound.origin)};
}

Value *bound_build(Builder *builder, Bound bound) {
    Value *remaining = affine_build(builder, bound.remaining);
    if (!bound.origin.known)
        return remaining;
    Value *origin = affine_build(builder, bound.origin);
    Value *is_negative = ir_binary(builder, OP_LT, ir_binary(builder, OP_ADD, origin, remaining), origin);
    Value *wrapped = ir_binary(builder, OP_XOR, is_negative, ir_binary_with(builder, OP_LT, remaining, 0));
    Value *extreme = ir_ternary(builder, OP_SELECT, is_negative, ir_integer(builder, ELEMENT_I64, INT64_MIN),
                                ir_integer(builder, ELEMENT_I64, INT64_MAX));
    return ir_ternary(builder, OP_SELECT, wrapped, extreme, remaining);
}

/* Returns whether the comparison is always true, or is now one of the bounds. */
static bool add_bound(Affines *affines, MaskBounds *found, const Op *comparison, const int64_t *axes) {
    Value *const *x = comparison->operands;
    const bool inclusive = comparison->opcode == OP_LE;
    const Fact left = affines->facts[x[0]->id];
    const Fact right = affines->facts[x[1]->id];
    if (!is_number(x[0]->type.element))
        return false;
    if (inclusive ? left.high <= right.low : left.high < right.low)
        return true;
    const Affine counted = turned(affines, affine_of(affines, x[0]), axes);
    const Affine excess = affine_add(affines, counted, -1, turned(affines, affine_of(affines, x[1]), axes));
    const int axis = affine_counting_axis(excess);
    if (axis == NO_AXIS || (inclusive && right.high == INT64_MAX))
        return false;
    const Affine remaining =
        affine_add(affines, affine_constant(affines, inclusive), -1, affine_along(affines, excess, NO_AXIS));
    VEC_PUSH(affines->context, &found->bounds,
             bound_from(affines, axis, affine_along(affines, counted, NO_AXIS), remaining));
    return true;
}

/* The part's axis i is the whole mask's axes[i]. */
static void find_bounds(Affines *affines, MaskBounds *found, Value *part, const int64_t *axes, int depth) {
    const Op *op = depth < DEEPEST_MASK ? part->op : NULL;
    if (ir_is_integer(part, 1))
        return;
    if (!part->type.rank) {
        VEC_PUSH(affines->context, &found->conditions, part);
    } else if (op && op->opcode == OP_AND) {
        find_bounds(affines, found, op->operands[0], axes, depth + 1);
        find_bounds(affines, found, op->operands[1], axes, depth + 1);
    } else if (op && op->opcode == OP_BROADCAST) {
        int64_t inner[IR_MAX_RANK] = {0};
        for (int i = 0; i < op->operands[0]->type.rank; i++)
            inner[i] = op->attributes[i] < 0 ? NO_AXIS : axes[op->attributes[i]];
        find_bounds(affines, found, op->operands[0], inner, depth + 1);
    } else {
        found->exact &= op && (op->opcode == OP_LT || op->opcode == OP_LE) && add_bound(affines, found, op, axes);
    }
}

MaskBounds mask_bounds(Affines *affines, Value *mask) {
    MaskBounds found = {.exact = true};
    find_bounds(affines, &found, mask, ATTRIBUTES(0, 1, 2, 3, 4, 5), 0);
    return found;
}
