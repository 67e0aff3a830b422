/* How the results of a loop follow from those of its parts, when each part runs some consecutive iterations. */
#ifndef TILEC_PASSES_RETILE_CARRIED_H
#define TILEC_PASSES_RETILE_CARRIED_H

#include "ir/ir.h"

typedef enum {
    CARRY_SUM,
    CARRY_EXTREME,  /* the max or the min, by `opcode` */
    CARRY_FOLLOWER, /* what it was set to where the extreme `leader` first reached its value: an arg-max */
    CARRY_FADING,   /* a sum of multiples of exp2(rate * (x - leader)), rescaled as the max `leader` grows: a softmax */
} CarryKind;

typedef struct {
    CarryKind kind;
    Opcode opcode;
    int leader;
    double rate;
    int axes[IR_MAX_RANK]; /* of a fading sum: the axis along which each of the leader's runs */
} Carry;

/* One for each result of the `for`, or NULL if some value has no such rule. */
const Carry *find_carries(Context *context, const Function *kernel, const Op *loop);

/* Whether the value is the running max of some fading sum. */
bool leads_fading(const Carry *carries, int count, int carried);

#endif
