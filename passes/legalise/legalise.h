/* The last pass: lane IR to lane IR that an emitter translates operation for operation. In its result:
 *
 * - bf16 and f8 values are unsigned integers, and so are f16 values without native_half. Only a parameter, a matrix
 *   and the narrow side of a conversion that the target has keep such a type. Native f16 has add, sub, mul, min, max,
 *   neg, abs, comparisons, and casts to nearest even from f32 and to wider floats. No cast rounds toward zero.
 * - With paired_halves, add, sub and mul remain on bf16, bf16x2 and f16x2.
 * - An i1 meets only and, or, xor, eq, ne, select and cast. There is no rem or mulhi, and clz takes a u32.
 * - No divisor is 0 or -1, every shift count is below the width, and a float that is cast to an integer fits it.
 * - Exact division and square root, fma, exp2 and rsqrt remain only where the target has them. No trunc or
 *   round is of an f64.
 * - A shuffle moves a u32 or an sptr. A lane_fold spans the device's subgroup, on integers of 32 bits or as a sum of
 *   f32. An update is on an integer of 32 or 64 bits, or is an add of a float for which the target has one.
 * - Without vector_arithmetic the only vectors are u32x2, u32x4 and f16x2. They are read, written, built, bitcast and
 *   extracted from at constant indices, and are never carried by a region or kept in an array. The
 *   exceptions are a word's worth of bf16 or f8 in a conversion, fragments, and the items of a crew's accumulator. */
#ifndef TILEC_PASSES_LEGALISE_LEGALISE_H
#define TILEC_PASSES_LEGALISE_LEGALISE_H

#include "ir/ir.h"
#include "passes/target.h"

/* Returns a new function with the same meaning and parameters, which simplify should tidy. */
Function *legalise(Context *context, Function *kernel, const Target *target);
/* Returns a copy in which the loops marked `unroll` are written out, for an emitter that would be slower to do so. */
Function *legalise_loops(Context *context, const Function *kernel);

#endif
