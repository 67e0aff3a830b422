/* A tile of pointers is a lattice with a step for each axis, and one more for the loops around it. Its places are
 * distinct if of any two steps, one clears all that the other spans. */
#include "passes/retile/distinct.h"

#include "passes/common/editing.h"
#include "passes/common/liveness.h"
#include "passes/common/runs.h"

#include <math.h>

typedef struct {
    Value *step, *span; /* in bytes, as f64 of the plan */
} Direction;

static bool may_change(const Value *scalar) {
    for (const Op *owner = scalar->region->owner; owner; owner = owner->parent->owner)
        if (is_loop(owner))
            return !is_fixed(scalar);
    return false;
}

static Value *magnitude(Sizes *sizes, Affine sum) {
    Value *size = fixed_sum(sizes, sum);
    return ir_binary(sizes->host, OP_MAX, size, size_times(sizes->host, size, -1));
}

/* Returns how many of the address's terms change as loops go round. The last is a multiple of `*step`. */
static int find_moving_terms(Sizes *sizes, Affine address, Term *step) {
    const Affine origin = affine_along(&sizes->affines, address, NO_AXIS);
    int count = 0;
    for (int t = 0; t < origin.terms.count; t++) {
        const Term *term = &origin.terms.items[t];
        Term fixed = {term->coefficient, .axis = NO_AXIS};
        bool moves = false;
        for (int i = 0; i < term->count; i++) {
            moves |= may_change(term->factors[i]);
            if (is_fixed(term->factors[i]))
                fixed.factors[fixed.count++] = term->factors[i];
        }
        count += moves;
        *step = moves ? fixed : *step;
    }
    return count;
}

/* How many elements along the axis the mask may leave. */
static Value *live_extent(Sizes *sizes, const Op *access, int axis) {
    Value *extent = size_number(sizes->host, access_type(access).shape[axis]);
    Edge edge;
    return find_edge(sizes, access_mask(access), axis, &edge)
               ? ir_binary(sizes->host, OP_MIN, extent, fixed_sum(sizes, edge.limit))
               : extent;
}

/* Of two accesses through the same pointers, or one with itself. */
static Value *meet_only_in_step(Sizes *sizes, const Op *write, const Op *other) {
    Builder *host = sizes->host;
    const Type type = access_type(write);
    const Affine address = affine_of(&sizes->affines, write->operands[0]);
    Term step = {0};
    const int moving = address.known ? find_moving_terms(sizes, address, &step) : 0;
    if (!address.known || may_change(address.pointer) || moving > 1)
        return ir_bool(host, false);

    const int bytes = MAX(element_bytes(type.element), element_bytes(access_type(other).element));
    Direction directions[IR_MAX_RANK + 1];
    int count = 0;
    if (moving)
        directions[count++] = (Direction){magnitude(sizes, (Affine){.known = true, .terms = {&step, .count = 1}}),
                                          size_number(host, INFINITY)};
    for (int axis = 0; axis < type.rank; axis++) {
        const Affine stride = affine_along(&sizes->affines, address, axis);
        if (type.shape[axis] == 1)
            continue;
        if (terms_where(sizes, stride, false).terms.count)
            return ir_bool(host, false);
        /* A lone direction has nothing to clear. */
        Value *extent = type.rank + moving == 1
                            ? size_number(host, 1)
                            : ir_binary(host, OP_MAX, live_extent(sizes, write, axis), live_extent(sizes, other, axis));
        Value *length = magnitude(sizes, stride);
        directions[count++] = (Direction){length, ir_binary(host, OP_MUL, length, extent)};
    }
    Value *all = ir_bool(host, true);
    for (const Direction *a = directions; a < directions + count; a++) {
        all = ir_binary(host, OP_AND, all, ir_binary(host, OP_LE, size_number(host, bytes), a->step));
        for (const Direction *b = directions; b < a; b++)
            all = ir_binary(host, OP_AND, all,
                            ir_binary(host, OP_OR, ir_binary(host, OP_LE, a->span, b->step),
                                      ir_binary(host, OP_LE, b->span, a->step)));
    }
    return all;
}

Value *writes_are_distinct(Builder *host, Function *kernel, Value *const *operands) {
    Sizes sizes = sizes_of(host, kernel, operands);
    const Ops accesses = find_ops(host->context, kernel->body, is_access);
    Value *all = ir_bool(host, true);
    for (int w = 0; w < accesses.count; w++) {
        const Op *write = accesses.items[w];
        for (int i = 0; writes_memory(write) && write->operands[0]->type.rank && i < accesses.count; i++)
            if (i == w ? is_in_loop(write) : accesses.items[i]->operands[0] == write->operands[0])
                all = ir_binary(host, OP_AND, all, meet_only_in_step(&sizes, write, accesses.items[i]));
    }
    return ir_binary(host, OP_AND, all, sizes.exact);
}
