/* What a launcher's integers and bools can be on one path through it, as intervals. This is what makes the variants of
 * a constexpr few enough to list, and it spares the checks that cannot fail. Arithmetic is taken not to overflow. */
#ifndef TILEC_FRONTEND_BOUNDS_H
#define TILEC_FRONTEND_BOUNDS_H

#include "frontend/syntax.h"
#include "ir/ir.h"

typedef struct {
    int64_t low, high;
} Interval;

typedef struct {
    Interval assumed, derived;
    int epoch; /* in which `derived` holds */
} Known;

typedef struct {
    uint32_t id;
    Interval assumed;
} Retraction;

/* Empty when zeroed, but for its context. */
typedef struct {
    Context *context;
    VEC(Known) known; /* by id */
    VEC(Retraction) trail;
    int epoch, depth;
} Bounds;

Interval bounds_of(Bounds *bounds, const Value *value);
/* Notes that the i1 has this value, and what follows for its operands. */
void bounds_assume(Bounds *bounds, const Value *condition, bool outcome);
/* Forgets the assumptions made since trail.count was `mark`. */
void bounds_rewind(Bounds *bounds, int mark);

#endif
