/* A kernel's scalars as its launch plan sees them. The plan computes them as f64, which cannot overflow. */
#ifndef TILEC_PASSES_PLAN_SIZES_H
#define TILEC_PASSES_PLAN_SIZES_H

#include "passes/common/affine.h"

typedef struct {
    Builder *host;
    Function *kernel;
    Value *const *operands; /* of the launch */
    Affines affines;
    Value *exact; /* an i1 of the plan: nothing that the fixed sizes so far are made from overflows in the kernel */
} Sizes;

Sizes sizes_of(Builder *host, Function *kernel, Value *const *operands);

/* Whether an integer scalar is the same throughout a launch, and the plan can compute it. */
bool is_fixed(const Value *scalar);
/* The terms that are fixed, or those that are not; without the pointer. */
Affine terms_where(Sizes *sizes, Affine sum, bool fixed);

Value *fixed_size(Sizes *sizes, const Value *scalar);
Value *fixed_sum(Sizes *sizes, Affine sum);
/* The same sum as an i64 of the kernel, which may be built anywhere in it. */
Value *build_fixed(Builder *builder, Affine sum);
/* The integer in a program in the middle of the grid, halfway through its loops; or NULL if it depends on memory. */
Value *typical_size(Sizes *sizes, const Value *scalar);

Value *grid_size(Sizes *sizes, int axis);
Value *program_total(Sizes *sizes);

/* The kernel's parameter that the scalar is, but for assumptions and casts between integers; or -1. */
int parameter_behind(const Value *scalar);

/* A mask is false unless origin + coordinate < limit. The origin is not negative, and the limit is fixed. */
typedef struct {
    Affine origin, limit;
} Edge;

bool find_edge(Sizes *sizes, Value *mask, int axis, Edge *edge);

/* Arithmetic of the plan's f64. */
Value *size_number(Builder *host, double number);
Value *size_times(Builder *host, Value *size, double factor);
Value *size_divide_up(Builder *host, Value *size, Value *divisor);
/* The time if the i1 holds, and else infinity. */
Value *size_or_never(Builder *host, Value *possible, Value *time);
double size_example(const Value *size);

#endif
