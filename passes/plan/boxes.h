/* In a kernel with dots, finds the loads and stores that are boxes (ir/ops.def): rows at one pitch, under a mask that
 * only cuts off the last rows and columns. A copy engine must know the pitch before the kernel starts, so this is part
 * of planning: the kernel gets parameters for such sizes, and the launch plan computes and checks them. */
#ifndef TILEC_PASSES_PLAN_BOXES_H
#define TILEC_PASSES_PLAN_BOXES_H

#include "passes/common/affine.h"
#include "passes/pass.h"

/* A parameter that has been appended to the kernel: a pitch, or a width of `base` plus the sum modulo `modulus`. */
typedef struct {
    Affine sum; /* of the kernel's other parameters */
    int64_t base, modulus;
    int64_t least, limit; /* of a pitch */
    Value *parameter;
} BoxSize;

typedef VEC(BoxSize) BoxSizes;

/* Without a copy engine they serve only the dots on matrices of a known arrangement. */
static inline bool may_have_boxes(const Target *target) {
    return target->box_copies || (target->matrices && unit_is_arranged(target->matrices->unit));
}

/* Takes a kernel that has been specialised to its guards, and changes it in place. */
BoxSizes find_boxes(const Job *job, Function *kernel);

/* Appends the sizes to a dispatch's operands, which are host values. Returns whether a box can have them. */
Value *pass_box_sizes(Builder *host, const BoxSizes *sizes, Values *operands);

static inline bool is_box(const Op *access) {
    return access->operand_count == BOXED_OPERANDS;
}

/* The load that the tile is a view of, if that is a box whose rows run along the tile's axis; or NULL. */
const Op *box_behind(const Value *tile, int axis);

#endif
