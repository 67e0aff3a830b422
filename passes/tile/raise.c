/* Raises each load and store from a tile of pointers to runs of consecutive addresses along one axis.
 *
 * Nothing is assumed. Alignment is proved, with the help of what the launch guards have checked, or the runs are made
 * shorter. Whatever else a run needs is tested in the kernel, through the access's `whole` operand, and where that
 * fails the elements are moved one by one as the source wrote them. */
#include "passes/common/editing.h"
#include "passes/common/runs.h"
#include "passes/plan/boxes.h"

#include <stdlib.h>

typedef struct {
    const Job *job;
    Builder builder;
    const Fact *facts;
    Affines affines;
    Opcode opcode; /* of the accesses in hand: stores go first */
    Ops cramped;   /* the stores whose runs are cut short */
} Raising;

/* The axis along which addresses are consecutive, or -1. One that needs no stride to be 1 beats a later one that does.
 */
static int consecutive_axis(Raising *raising, const Op *access) {
    const Type type = access_type(access);
    int best = -1;
    for (int axis = type.rank - 1; axis >= 0; axis--) {
        Runs runs = {.builder = &raising->builder, .facts = raising->facts, .length = 1};
        if (type.shape[axis] == 1)
            continue;
        runs.length = longest_run(raising->job->target, type, axis);
        const Step step = runs_step(&runs, access->operands[0], axis);
        if (!step.known || step.step != element_bytes(type.element))
            continue;
        if (runs.units.count == 0)
            return axis;
        best = MAX(best, axis);
    }
    return best;
}

/* Of an access with no consecutive elements, the axis whose stride is likely to be the shortest: the product of the
 * fewest sizes. Neighbouring threads then share the most cache lines. Or -1. */
static int nearest_axis(Raising *raising, const Op *access) {
    const Type type = access_type(access);
    const Affine address = affine_of(&raising->affines, access->operands[0]);
    int best = -1;
    Term shortest = {0};
    for (int axis = type.rank - 1; axis >= 0 && address.known && type.rank > 1; axis--) {
        const Affine stride = affine_along(&raising->affines, address, axis);
        if (type.shape[axis] == 1 || stride.terms.count != 1)
            continue;
        const Term *term = stride.terms.items;
        if (best < 0 || term->count < shortest.count ||
            (term->count == shortest.count && llabs(term->coefficient) < llabs(shortest.coefficient))) {
            best = axis;
            shortest = *term;
        }
    }
    return best;
}

static Value *units_are_one(Builder *builder, const Values *units) {
    Value *all = ir_bool(builder, true);
    for (int i = 0; i < units->count; i++)
        all = ir_binary(builder, OP_AND, all, ir_binary_with(builder, OP_EQ, units->items[i], 1));
    return all;
}

/* Returns whether the access has runs of this length, and if so marks them. */
static bool raise_to(Raising *raising, Op *access, int axis, int length) {
    Builder *builder = &raising->builder;
    const Type type = access_type(access);
    const int bytes = element_bytes(type.element);
    Value *whole = ir_bool(builder, true);
    int64_t align = bytes;
    bool uniform = true;
    if (length > 1) {
        Runs runs = {.builder = builder, .facts = raising->facts, .length = length};
        const Step address = runs_step(&runs, access->operands[0], axis);
        if (raising->job->target->aligned_vectors)
            align *= length;
        const bool aligned =
            align == bytes || runs_zeros(&runs, access->operands[0], axis) >= trailing_zeros((uint64_t)align);
        if (!address.known || address.step != bytes || (!aligned && !builder->function->tests_alignment))
            return false;
        const int address_units = runs.units.count;
        const Step mask = runs_step(&runs, access_mask(access), axis);
        /* A target that can mask a vector needs no test of where the mask changes. */
        uniform = mask.known && runs.units.count == address_units &&
                  (ir_is_integer(mask.when, 1) || !raising->job->target->masked_vectors);
        runs.units.count = address_units;
        whole = ir_binary(builder, OP_AND, units_are_one(builder, &runs.units), address.when);
        if (!aligned) {
            Value *low_bits =
                ir_binary_with(builder, OP_AND, ir_cast(builder, access->operands[0], ELEMENT_I64), align - 1);
            whole = ir_binary(builder, OP_AND, whole, ir_binary_with(builder, OP_EQ, low_bits, 0));
        }
        if (uniform)
            whole = ir_binary(builder, OP_AND, whole, mask.when);
    }
    access->attributes[ACCESS_AXIS] = axis;
    access->attributes[ACCESS_RUN] = length;
    access->attributes[ACCESS_ALIGN] = align;
    access->attributes[ACCESS_UNIFORM] = uniform;
    if (access->operand_count == ACCESS_WHOLE)
        ir_add_operand(builder->context, access, whole);
    access->operands[ACCESS_WHOLE] = ir_splat(builder, whole, type);
    return true;
}

/* Whether the mask ends at another place along the axis in each row, as a triangle's does. */
static bool is_slanted(Affines *affines, const Value *mask, int axis, int depth) {
    const Op *op = mask->op;
    if (!op || !depth)
        return false;
    if (op->opcode == OP_AND)
        return is_slanted(affines, op->operands[0], axis, depth - 1) ||
               is_slanted(affines, op->operands[1], axis, depth - 1);
    if ((op->opcode != OP_LT && op->opcode != OP_LE) || !element_is_integer(op->operands[0]->type.element))
        return false;
    const Affine gap =
        affine_add(affines, affine_of(affines, op->operands[0]), -1, affine_of(affines, op->operands[1]));
    int slopes = 0;
    for (int i = 0; gap.known && i < gap.terms.count; i++)
        if (gap.terms.items[i].axis != NO_AXIS && !gap.terms.items[i].count &&
            llabs(gap.terms.items[i].coefficient) == 1)
            slopes |= 1 << gap.terms.items[i].axis;
    return slopes >> axis & 1 && slopes != 1 << axis;
}

/* A row is laid out for its store's runs. Longer ones in its loads would only add tests of where they break. */
static int useful_run(Raising *raising, const Op *access, int axis) {
    enum { DEEPEST_MASK = 4 };
    const Type type = access_type(access);
    /* Every row would have a broken run, and a thread waits for those one by one. */
    if (access->opcode == OP_LOAD && !is_box(access) && !raising->job->target->masked_vectors &&
        is_slanted(&raising->affines, access_mask(access), axis, DEEPEST_MASK))
        return 1;
    int length = longest_run(raising->job->target, type, axis);
    for (int i = 0; access->opcode == OP_LOAD && type.rank == 1 && i < raising->cramped.count; i++) {
        const Op *store = raising->cramped.items[i];
        if (store->parent == access->parent && type_count(access_type(store)) == type_count(type))
            length = MIN(length, (int)store->attributes[ACCESS_RUN]);
    }
    return length;
}

static void raise_access(Op *op, void *data) {
    Raising *raising = data;
    if (op->opcode != raising->opcode || op->attributes[ACCESS_VOLATILE] || op->operand_count == ACCESS_WHOLE + 1)
        return;
    ir_build_before(&raising->builder, op);
    raising->builder.location = op->location;
    const int axis = is_box(op) ? (int)op->attributes[ACCESS_AXIS] : consecutive_axis(raising, op);
    if (axis < 0) {
        const int nearest = raising->job->target->max_threads > 1 ? nearest_axis(raising, op) : -1;
        if (nearest >= 0)
            raise_to(raising, op, nearest, 1);
        return;
    }
    const int longest = useful_run(raising, op, axis);
    int length = longest;
    while (!raise_to(raising, op, axis, length))
        length /= 2;
    if (op->opcode == OP_STORE && length < longest)
        VEC_PUSH(raising->job->context, &raising->cramped, op);
}

typedef struct {
    Builder builder;
    const Fact *facts;
    Value **replacements;
} Deciding;

/* A mask such as arange(0, 1024) < 1024 is known from the ranges. */
static void decide_comparison(Op *op, void *data) {
    Deciding *deciding = data;
    if ((op->opcode != OP_LT && op->opcode != OP_LE) || !element_is_signed(op->operands[0]->type.element))
        return;
    const Fact a = deciding->facts[op->operands[0]->id];
    const Fact b = deciding->facts[op->operands[1]->id];
    const bool always = op->opcode == OP_LT ? a.high < b.low : a.high <= b.low;
    const bool never = op->opcode == OP_LT ? a.low >= b.high : a.low > b.high;
    ir_build_before(&deciding->builder, op);
    if (always || never)
        deciding->replacements[op->results[0]->id] =
            ir_splat(&deciding->builder, ir_bool(&deciding->builder, always), op->results[0]->type);
}

Function *raise_accesses(const Job *job, Function *function) {
    Context *context = job->context;
    if (job->options->level < OPTIMISE_VECTORS)
        return function;
    const uint32_t count = function->value_count;
    Deciding deciding = {ir_builder(context, function), find_facts(context, function),
                         NEW_ARRAY(context, Value *, count)};
    ir_walk(function->body, decide_comparison, &deciding);
    ir_substitute(function->body, deciding.replacements, count);

    const Fact *facts = find_facts(context, function);
    Raising raising = {
        job, ir_builder(context, function), facts, {.context = context, .facts = facts}, .opcode = OP_STORE};
    ir_walk(function->body, raise_access, &raising);
    raising.opcode = OP_LOAD;
    ir_walk(function->body, raise_access, &raising);
    return simplify(job, function);
}
