/* A loop that gathers rows works out an address and a mask for every row in every iteration. Usually each is
 * a tile that the loop does not change, plus one scalar that it does. This regroups them so, which leaves an addition
 * for an address and a 32-bit comparison for a bound. All the regrouped arithmetic is in 64 bits, where it is exact. */
#include "ir/builder.h"
#include "passes/common/editing.h"
#include "passes/common/facts.h"
#include "passes/pass.h"

enum { MOST_STEPS = 200, MOST_CONJUNCTS = 16 };

/* fixed + moving. `moving` is an i64 scalar, in bytes for a pointer, and lies between `low` and `high`. */
typedef struct {
    Value *fixed, *moving;
    double low, high;
} Sum;

typedef struct {
    Builder builder;
    const Fact *facts;
    uint32_t count;     /* of the values that have facts */
    const Region *body; /* of the loop in hand */
    int steps;
} Separating;

static bool is_fixed(const Separating *separating, const Value *value) {
    return !ir_encloses(separating->body, value->region);
}

static Value *wide(Builder *builder, Value *value) {
    return value->type.element == ELEMENT_PTR ? value : ir_cast(builder, value, ELEMENT_I64);
}

static Sum scaled(Separating *separating, Sum sum, Value *factor) {
    Builder *builder = &separating->builder;
    const Fact range = separating->facts[ir_splat_of(factor)->id];
    const double most = MAX(-sum.low, sum.high) * MAX(-(double)range.low, (double)range.high);
    Value *scalar = wide(builder, ir_splat_of(factor));
    return (Sum){ir_binary(builder, OP_MUL, sum.fixed, scalar), ir_binary(builder, OP_MUL, sum.moving, scalar),
                 sum.low >= 0 && range.low >= 0 ? 0 : -most, most};
}

/* Its `fixed` is NULL if the value is no such sum. */
static Sum separated(Separating *separating, Value *value);

static Sum of_pair(Separating *separating, const Op *op) {
    Builder *builder = &separating->builder;
    const Sum a = separated(separating, op->operands[0]);
    const Sum b = separated(separating, op->operands[1]);
    if (!a.fixed || !b.fixed)
        return (Sum){0};
    if (op->opcode == OP_OFFSET)
        return (Sum){ir_offset(builder, a.fixed, b.fixed, op->attributes[0]),
                     .moving = ir_binary(builder, OP_ADD, a.moving,
                                         ir_binary_with(builder, OP_MUL, b.moving, op->attributes[0]))};
    const bool adds = op->opcode == OP_ADD;
    return (Sum){ir_binary(builder, op->opcode, a.fixed, b.fixed), ir_binary(builder, op->opcode, a.moving, b.moving),
                 a.low + (adds ? b.low : -b.high), a.high + (adds ? b.high : -b.low)};
}

static Sum separated(Separating *separating, Value *value) {
    Builder *builder = &separating->builder;
    const Element element = value->type.element;
    const Fact fact = separating->facts[value->id];
    const Op *op = value->op;
    if ((element != ELEMENT_PTR && !element_is_signed(element)) || --separating->steps < 0)
        return (Sum){0};
    Value *zero = ir_integer(builder, ELEMENT_I64, 0);
    if (is_fixed(separating, value))
        return (Sum){wide(builder, value), .moving = zero};
    if (!value->type.rank && element != ELEMENT_PTR)
        return (Sum){zero, wide(builder, value), (double)fact.low, (double)fact.high};
    if (!op || (element != ELEMENT_PTR && element != ELEMENT_I64 && fact.wraps))
        return (Sum){0};
    Sum sum = {0};
    if (op->opcode == OP_ADD || op->opcode == OP_SUB || op->opcode == OP_OFFSET)
        return of_pair(separating, op);
    if (op->opcode == OP_BROADCAST ||
        (op->opcode == OP_CAST && element != ELEMENT_PTR && op->operands[0]->type.element != ELEMENT_PTR))
        sum = separated(separating, op->operands[0]);
    if (op->opcode == OP_BROADCAST && sum.fixed)
        sum.fixed = ir_value(builder, OP_BROADCAST, type_with_element(value->type, sum.fixed->type.element), 1,
                             &sum.fixed, op->attributes);
    for (int i = 0; op->opcode == OP_MUL && i < 2; i++) {
        if (!ir_splat_of(op->operands[i]) || !is_fixed(separating, ir_splat_of(op->operands[i])))
            continue;
        sum = separated(separating, op->operands[1 - i]);
        return sum.fixed ? scaled(separating, sum, op->operands[i]) : sum;
    }
    return sum;
}

/* 0 <= x, x < limit and a fixed mask as one unsigned comparison, or NULL. If the moving part is small, it holds of the
 * saturated parts exactly when it does of x.
 */
static Value *range_test(Separating *separating, Value *x, Value *limit, Value *also) {
    Builder *builder = &separating->builder;
    Sum sum = separated(separating, x);
    if (!sum.fixed || !is_fixed(separating, limit))
        return NULL;
    sum.fixed = ir_ternary(builder, OP_SELECT, also, sum.fixed, ir_integer(builder, ELEMENT_I64, INT64_MIN / 2));
    if (sum.low < 0 || sum.high > INT32_MAX || separating->facts[limit->id].high > INT32_MAX)
        return ir_binary(builder, OP_LT,
                         ir_cast(builder, ir_binary(builder, OP_ADD, sum.fixed, sum.moving), ELEMENT_U64),
                         ir_cast(builder, ir_binary_with(builder, OP_MAX, wide(builder, limit), 0), ELEMENT_U64));
    Value *narrow = ir_binary(builder, OP_ADD, ir_cast(builder, saturate(builder, sum.fixed), ELEMENT_U32),
                              ir_cast(builder, sum.moving, ELEMENT_U32));
    return ir_binary(
        builder, OP_LT, narrow,
        ir_cast(builder, ir_binary_with(builder, OP_MAX, saturate(builder, wide(builder, limit)), 0), ELEMENT_U32));
}

static void collect_conjuncts(Value *mask, Value **conjuncts, int *count, int *room) {
    if (ir_made_by(mask, OP_AND) && *room > 0) {
        --*room;
        collect_conjuncts(mask->op->operands[0], conjuncts, count, room);
        collect_conjuncts(mask->op->operands[1], conjuncts, count, room);
    } else {
        conjuncts[(*count)++] = mask;
    }
}

static void merge_bounds(Separating *separating, Value **conjuncts, int count) {
    Builder *builder = &separating->builder;
    for (int i = 0; i < count * count; i++) {
        const Op *lower = ir_made_by(conjuncts[i / count], OP_LE);
        const Op *upper = ir_made_by(conjuncts[i % count], OP_LT);
        if (!lower || !upper || !ir_is_integer(lower->operands[0], 0) || lower->operands[1] != upper->operands[0] ||
            upper->results[0]->id >= separating->count || is_fixed(separating, upper->results[0]))
            continue;
        Value *fixed = ir_splat(builder, ir_bool(builder, true), upper->results[0]->type);
        for (int other = 0; other < count; other++)
            if (is_fixed(separating, conjuncts[other]))
                fixed = ir_binary(builder, OP_AND, fixed, conjuncts[other]);
        Value *test = range_test(separating, upper->operands[0], upper->operands[1], fixed);
        for (int other = 0; test && other < count; other++)
            if (other == i / count || other == i % count || is_fixed(separating, conjuncts[other]))
                conjuncts[other] = test;
    }
}

static Value *separated_mask(Separating *separating, Value *mask) {
    Builder *builder = &separating->builder;
    const Op *op = mask->op;
    if (is_fixed(separating, mask) || !op || mask->id >= separating->count || --separating->steps < 0)
        return mask;
    if (op->opcode == OP_BROADCAST)
        return ir_value(builder, OP_BROADCAST, mask->type, OPERANDS(separated_mask(separating, op->operands[0])),
                        op->attributes);
    if (op->opcode != OP_AND)
        return mask;
    Value *conjuncts[MOST_CONJUNCTS];
    int count = 0;
    collect_conjuncts(mask, conjuncts, &count, &(int){MOST_CONJUNCTS - 1});
    merge_bounds(separating, conjuncts, count);
    Value *all = separated_mask(separating, conjuncts[0]);
    for (int i = 1; i < count; i++)
        if (conjuncts[i] != conjuncts[i - 1])
            all = ir_binary(builder, OP_AND, all, separated_mask(separating, conjuncts[i]));
    return all;
}

static void separate_load(Op *load, void *data) {
    Separating *separating = data;
    Builder *builder = &separating->builder;
    const Op *loop = load->parent->owner;
    if (load->opcode != OP_LOAD || load->results[0]->type.rank < 2 || !loop || loop->opcode != OP_FOR)
        return;
    separating->body = load->parent;
    separating->steps = MOST_STEPS;
    ir_build_before(builder, load);
    builder->location = load->location;
    const Sum address = separated(separating, load->operands[LOAD_POINTER]);
    if (address.fixed)
        load->operands[LOAD_POINTER] = ir_offset(builder, address.fixed, address.moving, 1);
    load->operands[LOAD_MASK] = separated_mask(separating, load->operands[LOAD_MASK]);
}

Function *separate(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES || job->target->max_threads == 1)
        return function;
    Separating separating = {ir_builder(job->context, function), find_facts(job->context, function),
                             .count = function->value_count};
    ir_walk(function->body, separate_load, &separating);
    return simplify(job, function);
}
