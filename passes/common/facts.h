/* What is known of every element of each integer and pointer in a tile-level or mapped kernel. */
#ifndef TILEC_PASSES_COMMON_FACTS_H
#define TILEC_PASSES_COMMON_FACTS_H

#include "ir/ir.h"

enum { BASE_UNKNOWN = -1, MOST_ZEROS = 62 };

typedef struct {
    int64_t low, high; /* say nothing of a u64 */
    bool wraps;        /* its own operation may overflow */
    bool from_memory;  /* it depends on a load or a reduction, and not on indices and arguments alone */
    int zeros;         /* it is a multiple of 2^zeros; a pointer, in bytes */
    int base;          /* the parameter that a pointer derives from */
} Fact;

/* By id. */
const Fact *find_facts(Context *context, Function *function);

/* Whether pointers with these bases may reach the same byte, one of them writing it. */
static inline bool may_alias(const Function *function, int base, int other) {
    return !function->disjoint || base == other || base == BASE_UNKNOWN || other == BASE_UNKNOWN;
}

static inline bool is_small_division(const Op *op) {
    return (op->opcode == OP_DIV || op->opcode == OP_REM) && op->attributes[DIVISION_SMALL];
}

static inline int trailing_zeros(uint64_t value) {
    return value ? MIN(__builtin_ctzll(value), MOST_ZEROS) : MOST_ZEROS;
}

/* The values that flow into a result or a carried parameter of `for`, `while` or `if`; two at most. Returns how many.
 */
int flowing_into(const Value *value, Value *sources[2]);

#endif
