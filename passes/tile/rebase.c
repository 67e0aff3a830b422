/* Moves what a whole tile has in common out of the arithmetic of its elements, where a GPU would do it for each of them
 * in 64 bits. A bound becomes a 32-bit comparison of a coordinate with what remains, and an address becomes a scalar
 * start plus a stride for each coordinate.
 *
 * It runs after raising, which needs the source's own form. */
#include "passes/common/affine.h"
#include "passes/common/editing.h"
#include "passes/common/runs.h"
#include "passes/pass.h"

typedef struct {
    const Job *job;
    Builder builder;
    Affines affines;
    Value **replacements;
} Rebasing;

/* So that a difference of two cannot overflow. */
static bool is_modest(Fact fact) {
    const int64_t limit = (int64_t)1 << 61;
    return fact.low > -limit && fact.high < limit;
}

static void rebase_bound(Rebasing *rebasing, Op *op) {
    Builder *builder = &rebasing->builder;
    Affines *affines = &rebasing->affines;
    const Type type = op->operands[0]->type;
    if (type.element != ELEMENT_I64 || !is_modest(affines->facts[op->operands[0]->id]) ||
        !is_modest(affines->facts[op->operands[1]->id]))
        return;
    /* a < b is coordinate < rest if the coordinate is in a, and not coordinate < rest + 1 if it is in b. */
    for (int side = 0; side < 2; side++) {
        const Affine difference =
            affine_add(affines, affine_of(affines, op->operands[side]), -1, affine_of(affines, op->operands[!side]));
        const int axis = difference.known ? affine_counting_axis(difference) : NO_AXIS;
        if (axis == NO_AXIS)
            continue;
        const Affine rest = affine_add(affines, affine_constant(affines, (op->opcode == OP_LE) != side), -1,
                                       affine_along(affines, difference, NO_AXIS));
        Value *below = ir_binary(builder, OP_LT, ir_iota(builder, type.shape[axis]),
                                 saturate(builder, affine_build(builder, rest)));
        rebasing->replacements[op->results[0]->id] =
            ir_broadcast(builder, side ? ir_not(builder, below) : below, op->results[0]->type, &axis);
    }
}

/* A loop does better to keep the addresses of its few whole vectors, unless they differ only by constants. */
static bool gains(const Rebasing *rebasing, const Op *access, Affine address) {
    const Type type = access_type(access);
    bool constant = type.rank > 1;
    for (int i = 0; i < address.terms.count; i++)
        constant &= address.terms.items[i].axis == NO_AXIS || !address.terms.items[i].count;
    return constant ||
           access->attributes[ACCESS_RUN] * element_bytes(type.element) < rebasing->job->target->vector_bytes;
}

/* The axis of the runs comes last, so that an unrolled loop along it has constant offsets. */
static void rebase_address(Rebasing *rebasing, Op *access) {
    Builder *builder = &rebasing->builder;
    Affines *affines = &rebasing->affines;
    const Type type = access_type(access);
    const Affine address = affine_of(affines, access->operands[0]);
    if (!address.known || !gains(rebasing, access, address))
        return;
    Value *pointers = ir_splat(builder, affine_build(builder, affine_along(affines, address, NO_AXIS)), type);
    for (int turn = 1; turn <= type.rank; turn++) {
        const int axis = (int)(access->attributes[ACCESS_AXIS] + turn) % type.rank;
        const Affine stride = affine_along(affines, address, axis);
        int64_t scale = 1;
        Value *steps = ir_cast(builder, ir_iota(builder, type.shape[axis]), ELEMENT_I64);
        if (!affine_is_constant(stride, &scale) || scale < 1) {
            steps = ir_binary(builder, OP_MUL, steps, affine_build(builder, stride));
            scale = 1;
        }
        pointers = ir_offset(builder, pointers, ir_broadcast(builder, steps, type, &axis), scale);
    }
    access->operands[0] = pointers;
}

static void rebase_op(Op *op, void *data) {
    Rebasing *rebasing = data;
    ir_build_before(&rebasing->builder, op);
    rebasing->builder.location = op->location;
    if ((op->opcode == OP_LT || op->opcode == OP_LE) && op->results[0]->type.rank)
        rebase_bound(rebasing, op);
    if (is_load_or_store(op) && op->operands[0]->type.rank)
        rebase_address(rebasing, op);
}

Function *rebase(const Job *job, Function *function) {
    if (job->options->level < OPTIMISE_SCHEDULES || job->target->max_threads == 1)
        return function;
    Context *context = job->context;
    const uint32_t count = function->value_count;
    Rebasing rebasing = {job,
                         ir_builder(context, function),
                         {.context = context, .facts = find_facts(context, function)},
                         NEW_ARRAY(context, Value *, count)};
    ir_walk(function->body, rebase_op, &rebasing);
    ir_substitute(function->body, rebasing.replacements, count);
    return simplify(job, function);
}
