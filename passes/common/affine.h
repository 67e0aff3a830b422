/* Integers and pointers of a tile-level kernel as sums of products of scalars, each times at most one coordinate. Equal
 * sums have equal terms, however the source grouped them. Arithmetic is that of i64. */
#ifndef TILEC_PASSES_COMMON_AFFINE_H
#define TILEC_PASSES_COMMON_AFFINE_H

#include "ir/rewrite.h"
#include "passes/common/facts.h"

enum { MOST_FACTORS = 5, NO_AXIS = -1 };

typedef struct {
    int64_t coefficient;
    int axis; /* whose coordinate it is multiplied by, or NO_AXIS */
    int count;
    Value *factors[MOST_FACTORS]; /* scalar integers, in order of id */
} Term;

/* Of a pointer, the terms count bytes from the scalar `pointer`. Every scalar is known, if only as itself. */
typedef struct {
    bool known;
    Value *pointer;
    VEC(Term) terms;
} Affine;

/* The answers so far. Only values that have facts may be asked about. */
typedef struct {
    Context *context;
    const Fact *facts;
    Map found;
    int depth;
} Affines;

Affine affine_of(Affines *affines, Value *value);

Affine affine_constant(Affines *affines, int64_t number);
/* a + scale * b, with a's pointer. */
Affine affine_add(Affines *affines, Affine a, int64_t scale, Affine b);
Affine affine_multiply(Affines *affines, Affine a, Affine b);
/* What one step along the axis adds; with NO_AXIS, the value at the origin. */
Affine affine_along(Affines *affines, Affine a, int axis);
/* The one axis along which it changes, and by exactly 1; or NO_AXIS. */
int affine_counting_axis(Affine a);
bool affine_is_constant(Affine a, int64_t *number);
/* A term, or a sum with its pointer, is a multiple of 2 to this power. */
int term_zeros(const Affines *affines, const Term *term);
int affine_zeros(const Affines *affines, Affine a);
/* A sum with no coordinates, as an i64 or a ptr. */
Value *affine_build(Builder *builder, Affine a);

/* The elements whose coordinate along the axis is below `remaining`. */
typedef struct {
    int axis;
    Affine remaining;
    Affine origin; /* known only if `remaining` may overflow: what was subtracted to make it */
} Bound;

/* For a count that starts at `origin`. */
Bound bound_from(const Affines *affines, int axis, Affine origin, Affine remaining);
/* What it is computed from; nothing for NULL. */
Values bound_scalars(Context *context, const Bound *bound);
/* The same bound in the rewriter's new function, for bound_build alone. */
Bound bound_rewritten(Rewriter *rewriter, Bound bound);
/* Its `remaining` as an i64 that saturates. */
Value *bound_build(Builder *builder, Bound bound);

/* A mask is false outside any of its bounds, and if any of its scalar conditions is. If `exact`, it is true otherwise.
 */
typedef struct {
    VEC(Bound) bounds;
    Values conditions;
    bool exact;
} MaskBounds;

MaskBounds mask_bounds(Affines *affines, Value *mask);

#endif
