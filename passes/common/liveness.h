/* When the values of a mapped kernel are in use. A computed tile does its work where it is read, so it keeps its own
 * operands alive until then. */
#ifndef TILEC_PASSES_COMMON_LIVENESS_H
#define TILEC_PASSES_COMMON_LIVENESS_H

#include "passes/common/facts.h"

/* Positions number the operations in the order of ir_walk. Both ends are included. */
typedef struct {
    int first, last;
} Span;

typedef struct {
    Op *op;
    int parent; /* the position of the operation that owns its region, or -1 */
    int end;    /* the position of the last operation beneath it */
} Position;

typedef struct {
    VEC(Position) positions;
    Span *spans; /* by id; a value used in a loop that it is not made in lives to that loop's end */
} Liveness;

Liveness find_liveness(Context *context, Function *function);

/* Whether the load might read something else at one end of the span than at the other. */
bool load_may_change(const Function *function, const Fact *facts, const Liveness *liveness, const Op *load, Span span);

/* Whether the operation does nothing where it stands, since its result is a computed tile. */
bool is_deferred(const Op *op);

/* Whether it takes its first operand's elements to other coordinates. */
static inline bool is_view(const Op *op) {
    return op->opcode == OP_BROADCAST || op->opcode == OP_RESHAPE || op->opcode == OP_SLICE || op->opcode == OP_GATHER;
}

static inline bool writes_memory(const Op *op) {
    return op->opcode == OP_STORE || op->opcode == OP_ATOMIC;
}

#endif
