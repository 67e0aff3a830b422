/* The far end of a dimension, which masks cut off from all memory. Its elements are all alike, so a reduction can leave
 * them out and account for them at once. */
#ifndef TILEC_PASSES_RETILE_PADDING_H
#define TILEC_PASSES_RETILE_PADDING_H

#include "passes/plan/sizes.h"
#include "passes/retile/dimension.h"

typedef struct {
    Sizes *sizes;
    VEC(Affine) limits; /* the padding starts at the greatest */
    Value **values;     /* for each of the dimension's uses that is a reduce: what the padding holds */
} Padding;

/* Whether nothing of the padding is stored, and all of it that is reduced is known. It builds the values in the
 * dimension's kernel, before their reduces. */
bool find_padding(Sizes *sizes, const Dimension *dimension, Padding *padding);

/* Where it starts, in the plan and in the kernel (an i64). */
Value *padding_start(const Padding *padding);
Value *build_padding_start(Builder *builder, const Padding *padding);

/* A reduction's result with `count` (an i32) elements more, which all have this value. */
Value *with_padding(Builder *builder, Opcode opcode, Value *result, Value *value, Value *count);

/* Whether the use is a reduce along the dimension. */
static inline bool reduces_along(Use use) {
    return use.op->opcode == OP_REDUCE && use.op->attributes[REDUCE_AXIS] == use.axis;
}

#endif
