/* Wishes come from the same analysis that raises accesses: where it would stop at a parameter, the fact that it lacks
 * becomes a wish. A wish is only ever a suggestion for a guard, and raising proves everything again. */
#include "passes/plan/guards.h"

#include "ir/rewrite.h"
#include "passes/common/dots.h"
#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"
#include "passes/plan/sizes.h"

#include <string.h>

enum { DEEPEST_WISH = 64, FEW_ELEMENTS = 32 };

Function *assume_guards(const Job *job, const Function *kernel, const Guard *guards, bool disjoint) {
    Rewriter rewriter = rewrite_function(job->context, kernel, true);
    Builder *builder = &rewriter.builder;
    builder->function->disjoint = disjoint;
    builder->location = kernel->location;
    for (int i = 0; i < kernel->body->parameters.count; i++) {
        Value *value = builder->function->body->parameters.items[i];
        if (guards[i].is_one)
            value = ir_integer(builder, value->type.element, 1);
        else if (guards[i].zeros)
            value = ir_value(builder, OP_ASSUME, value->type, 1, &value, ATTRIBUTES((int64_t)1 << guards[i].zeros));
        rewrite_set(&rewriter, kernel->body->parameters.items[i], value);
    }
    return rewrite_finish(&rewriter, kernel);
}

typedef struct {
    const Job *job;
    Builder builder;
    const Fact *facts;
    Guard *guards;
    const bool *never_one;
    bool masks;

    /* Of the access in hand. */
    Runs runs;
    Guard *trial;
    Map asked;
} Wishing;

/* Starts on an access, and returns whether its addresses are consecutive along the axis if `runs.units` are 1. */
static bool consecutive_along(Wishing *wishing, const Op *access, int axis) {
    const Type type = access_type(access);
    wishing->runs = (Runs){&wishing->builder, wishing->facts, .length = longest_run(wishing->job->target, type, axis)};
    if (type.shape[axis] == 1)
        return false;
    const Step step = runs_step(&wishing->runs, access->operands[0], axis);
    return step.known && step.step == element_bytes(type.element);
}

/* The last axis that is consecutive as things are, or -1. */
static int settled_axis(Wishing *wishing, Op *op) {
    ir_build_before(&wishing->builder, op);
    for (int axis = access_type(op).rank - 1; axis >= 0; axis--)
        if (consecutive_along(wishing, op, axis) && wishing->runs.units.count == 0)
            return axis;
    return -1;
}

static void wish_units(Op *op, void *data) {
    Wishing *wishing = data;
    if (!is_load_or_store(op) || settled_axis(wishing, op) >= 0)
        return;
    for (int axis = access_type(op).rank - 1; axis >= 0; axis--) {
        bool possible = consecutive_along(wishing, op, axis);
        const Values units = wishing->runs.units;
        for (int i = 0; i < units.count && possible; i++)
            possible = parameter_behind(units.items[i]) >= 0 && !wishing->never_one[parameter_behind(units.items[i])];
        for (int i = 0; i < units.count && possible; i++)
            wishing->guards[parameter_behind(units.items[i])].is_one = true;
        if (possible)
            return;
    }
}

/* Whether the value follows from the kernel's arguments alone. */
static bool is_size(const Value *value, int depth) {
    if (!value->op)
        return !value->region->owner;
    if (value->op->opcode == OP_CONSTANT)
        return true;
    bool all = depth > 0 && (ir_is_elementwise(value->op->opcode) || value->op->opcode == OP_BROADCAST);
    for (int i = 0; all && i < value->op->operand_count; i++)
        all = is_size(value->op->operands[i], depth - 1);
    return all;
}

static bool wish_zeros(Wishing *wishing, Value *value, int axis, int zeros, int depth);

static bool wish_zeros_of_op(Wishing *wishing, const Op *op, int axis, int zeros, int depth) {
    Value *const *x = op->operands;
    switch (op->opcode) {
    case OP_BROADCAST: return wish_zeros(wishing, x[0], source_axis(op, axis), zeros, depth);
    case OP_ASSUME:
    case OP_NEG:
    case OP_CAST: return wish_zeros(wishing, x[0], axis, zeros, depth);
    case OP_OFFSET:
        return wish_zeros(wishing, x[0], axis, zeros, depth) &&
               wish_zeros(wishing, x[1], axis, zeros - trailing_zeros((uint64_t)op->attributes[0]), depth);
    case OP_MUL: {
        /* Of an index and a size, the size is the likely multiple; of two sizes, the later one is the inner. */
        const int chosen = is_size(x[1], 4) || !is_size(x[0], 4);
        const int pick = ir_constant_of(x[chosen], &(Scalar){0}) ? !chosen : chosen;
        return wish_zeros(wishing, x[pick], axis, zeros - runs_zeros(&wishing->runs, x[!pick], axis), depth);
    }
    case OP_ADD:
    case OP_SUB:
    case OP_REM:
    case OP_MIN:
    case OP_MAX:
    case OP_SELECT:
        return wish_zeros(wishing, x[op->operand_count - 2], axis, zeros, depth) &&
               wish_zeros(wishing, x[op->operand_count - 1], axis, zeros, depth);
    default: return false;
    }
}

/* Adds to the trial guards what would make each run start at a multiple of 2^zeros. Returns whether anything would. */
static bool wish_zeros(Wishing *wishing, Value *value, int axis, int zeros, int depth) {
    if (runs_zeros(&wishing->runs, value, axis) >= zeros)
        return true;
    if (depth > DEEPEST_WISH || element_is_float(value->type.element) || value->type.element == ELEMENT_I1)
        return false;
    if (!value->op && !value->region->owner) {
        wishing->trial[value->index].zeros = MAX(wishing->trial[value->index].zeros, zeros);
        return true;
    }
    /* A second asking adds nothing: if the first fails, so does the whole trial. */
    const int key[] = {(int)value->id, axis, zeros};
    void **asked = map_slot(wishing->job->context, &wishing->asked, key, sizeof key);
    if (*asked)
        return true;
    *asked = value;
    Value *sources[2];
    if (flowing_into(value, sources))
        return !value->type.rank && wish_zeros(wishing, sources[0], -1, zeros, depth + 1) &&
               wish_zeros(wishing, sources[1], -1, zeros, depth + 1);
    return value->op && wish_zeros_of_op(wishing, value->op, axis, zeros, depth + 1);
}

/* Keeps the wishes for the values only if all of them can be had. */
static bool try_wish(Wishing *wishing, int count, Value *const *values, int axis, int zeros) {
    const size_t size = (size_t)wishing->builder.function->body->parameters.count * sizeof(Guard);
    wishing->trial = context_copy(wishing->job->context, wishing->guards, size);
    wishing->asked = (Map){0};
    for (int i = 0; i < count; i++)
        if (!wish_zeros(wishing, values[i], axis, zeros, 0))
            return false;
    memcpy(wishing->guards, wishing->trial, size);
    return true;
}

static void wish_mask(Wishing *wishing, Value *mask, int axis, int depth) {
    const Op *op = mask->op;
    if (axis < 0 || !op || depth > 8)
        return;
    if (op->opcode == OP_BROADCAST)
        wish_mask(wishing, op->operands[0], source_axis(op, axis), depth + 1);
    for (int i = 0; (op->opcode == OP_AND || op->opcode == OP_OR) && i < 2; i++)
        wish_mask(wishing, op->operands[i], axis, depth + 1);
    if (op->opcode == OP_LT && runs_step(&wishing->runs, op->operands[0], axis).step == 1)
        try_wish(wishing, 2, op->operands, axis, trailing_zeros((uint64_t)wishing->runs.length));
}

static void wish_aligned(Op *op, void *data) {
    Wishing *wishing = data;
    const int axis = is_load_or_store(op) ? settled_axis(wishing, op) : -1;
    if (axis < 0 || wishing->runs.length == 1)
        return;
    const int bytes = wishing->runs.length * element_bytes(access_type(op).element);
    int zeros = trailing_zeros((uint64_t)bytes);
    while (zeros > 0 && !try_wish(wishing, 1, op->operands, axis, zeros))
        zeros--;
    if ((int64_t)1 << zeros == bytes && wishing->masks)
        wish_mask(wishing, access_mask(op), axis, 0);
}

/* The analysis builds conditions, so it works on a copy. */
static void wish(Wishing *wishing, Function *kernel, void (*visit)(Op *, void *)) {
    Function *copy = assume_guards(wishing->job, kernel, wishing->guards, false);
    wishing->facts = find_facts(wishing->job->context, copy);
    wishing->builder = ir_builder(wishing->job->context, copy);
    ir_walk(copy->body, visit, wishing);
}

void wish_unit_strides(const Job *job, Function *kernel, const bool *never_one, Guard *guards) {
    wish(&(Wishing){.job = job, .guards = guards, .never_one = never_one}, kernel, wish_units);
}

void wish_alignment(const Job *job, Function *kernel, bool masks, Guard *guards) {
    if (job->target->aligned_vectors)
        wish(&(Wishing){.job = job, .guards = guards, .masks = masks}, kernel, wish_aligned);
}

static void note_store_in_loop(Op *op, void *found) {
    *(bool *)found |= writes_memory(op) && is_in_loop(op);
}

bool wishes_disjoint(const Job *job, Function *kernel) {
    /* Otherwise overlap costs one barrier. */
    bool stores_in_loop = false;
    ir_walk(kernel->body, note_store_in_loop, &stores_in_loop);
    return stores_in_loop || kernel_sizes(job, kernel).largest_tile > (int64_t)job->target->max_threads * FEW_ELEMENTS;
}

/* A pointer of unknown origin may turn out to be any parameter, once a guard has settled a choice between them. */
void find_accessed(const Job *job, Function *kernel, bool *accessed, bool *written) {
    const Fact *facts = find_facts(job->context, kernel);
    const Ops accesses = find_ops(job->context, kernel->body, is_access);
    const Values *parameters = &kernel->body->parameters;
    for (int at = 0; at < accesses.count; at++) {
        const int base = facts[accesses.items[at]->operands[0]->id].base;
        for (int i = 0; i < parameters->count; i++) {
            const bool reached = base == BASE_UNKNOWN ? parameters->items[i]->type.element == ELEMENT_PTR : base == i;
            accessed[i] |= reached;
            written[i] |= reached && writes_memory(accesses.items[at]);
        }
    }
}
