/* The bytecode of launch plans, shared by its writer and its reader. Bundles store these numbers.
 *
 * An instruction is a word for its opcode and a word for each operand. Registers hold 64 bits: an integer (an i1 is 0
 * or 1), a double, or a pointer. The first registers start as the plan's constants. */
#ifndef TILE_PLAN_CODE_H
#define TILE_PLAN_CODE_H

enum {
    PLAN_MAX_REGISTERS = 1 << 20,
    PLAN_MAX_PARAMETERS = 500,
    PLAN_MAX_ALLOCATIONS = 3500,
    PLAN_LOW_ADDRESS_MASK = 127,
    PLAN_MAX_LOOKUP_SIZES = 500,
    PLAN_MAX_DISPATCHES = 1 << 18,
    PLAN_MAX_ITERATIONS = 1 << 22, /* of all loops in one call */
};

/* X(name, operands), with a letter for each operand. A result register comes first.
 *
 *   r  a register        j  the position of a later instruction    l  the position of any instruction
 *   p  a parameter       s  a string                               k  a kernel
 *   a  an axis           t  a tile_dtype                           n  a result's number
 *   b  a dispatch table  *  a count, and that many registers */
#define PLAN_OPS(X)                                                                                                    \
    X(END, "")                                                                                                         \
    X(JUMP, "j")                                                                                                       \
    X(JUMP_IF, "rj")                                                                                                   \
    X(JUMP_UNLESS, "rj")                                                                                               \
    X(LOOP, "rrl") /* index, count: adds one to the index, and jumps if it is then below the count */                  \
    X(MOVE, "rr")                                                                                                      \
    X(SELECT, "rrrr")                                                                                                  \
    /* Integers. Overflow ends the call; division by zero gives zero. */                                               \
    X(ADD, "rrr")                                                                                                      \
    X(SUB, "rrr")                                                                                                      \
    X(MUL, "rrr")                                                                                                      \
    X(DIV, "rrr")                                                                                                      \
    X(REM, "rrr")                                                                                                      \
    X(MIN, "rrr")                                                                                                      \
    X(MAX, "rrr")                                                                                                      \
    X(NEG, "rr")                                                                                                       \
    X(ABS, "rr")                                                                                                       \
    X(AND, "rrr")                                                                                                      \
    X(OR, "rrr")                                                                                                       \
    X(XOR, "rrr")                                                                                                      \
    X(SHL, "rrr")                                                                                                      \
    X(SHR, "rrr")                                                                                                      \
    X(CLZ, "rr")                                                                                                       \
    X(EQ, "rrr")                                                                                                       \
    X(NE, "rrr")                                                                                                       \
    X(LT, "rrr")                                                                                                       \
    X(LE, "rrr")                                                                                                       \
    /* Doubles. */                                                                                                     \
    X(FLOAT_ADD, "rrr")                                                                                                \
    X(FLOAT_SUB, "rrr")                                                                                                \
    X(FLOAT_MUL, "rrr")                                                                                                \
    X(FLOAT_DIV, "rrr")                                                                                                \
    X(FLOAT_REM, "rrr")                                                                                                \
    X(FLOAT_MIN, "rrr")                                                                                                \
    X(FLOAT_MAX, "rrr")                                                                                                \
    X(FLOAT_NEG, "rr")                                                                                                 \
    X(FLOAT_ABS, "rr")                                                                                                 \
    X(FLOAT_EQ, "rrr")                                                                                                 \
    X(FLOAT_NE, "rrr")                                                                                                 \
    X(FLOAT_LT, "rrr")                                                                                                 \
    X(FLOAT_LE, "rrr")                                                                                                 \
    X(SQRT, "rr")                                                                                                      \
    X(FLOOR, "rr")                                                                                                     \
    X(CEIL, "rr")                                                                                                      \
    X(TRUNC, "rr")                                                                                                     \
    X(ROUND, "rr")                                                                                                     \
    X(POW, "rrr")                                                                                                      \
    X(EXP, "rr")                                                                                                       \
    X(LOG, "rr")                                                                                                       \
    X(LOG2, "rr")                                                                                                      \
    X(TO_FLOAT, "rr")                                                                                                  \
    X(TO_INTEGER, "rr")                                                                                                \
    /* The call. */                                                                                                    \
    X(KIND, "rp")                                                                                                      \
    X(INTEGER, "rp")                                                                                                   \
    X(FLOAT, "rp")                                                                                                     \
    X(STRING, "rps")                                                                                                   \
    X(DTYPE, "rp")                                                                                                     \
    X(RANK, "rp")                                                                                                      \
    X(SIZE, "rpa")                                                                                                     \
    X(STRIDE, "rpa")                                                                                                   \
    X(DATA, "rp")                                                                                                      \
    X(LOOKUP, "rb*") /* the choice that a dispatch table makes for these sizes */                                      \
    X(CORES, "r")                                                                                                      \
    /* Pointers. */                                                                                                    \
    X(ALLOCATE, "rr")                                                                                                  \
    X(OFFSET, "rrrr") /* pointer, index, scale in bytes */                                                             \
    X(OVERLAP, "rrr")                                                                                                  \
    X(ROOM, "rrr")       /* pointer, before: the bytes of its storage that lie from it on, or before it */             \
    X(LOW_ADDRESS, "rr") /* its bits in PLAN_LOW_ADDRESS_MASK */                                                       \
    X(ADDRESS, "rr")                                                                                                   \
    X(TO_POINTER, "rr")                                                                                                \
    /* A failure builds its message piece by piece, and then ends the call. */                                         \
    X(SAY, "s")                                                                                                        \
    X(SAY_BOOL, "r")                                                                                                   \
    X(SAY_INTEGER, "r")                                                                                                \
    X(SAY_FLOAT, "r")                                                                                                  \
    X(SAY_DTYPE, "r")                                                                                                  \
    X(FAIL, "")                                                                                                        \
    X(MISS, "")                                                                                                        \
    /* What the call does. */                                                                                          \
    X(RETURN_NONE, "n")                                                                                                \
    X(RETURN_BOOL, "nr")                                                                                               \
    X(RETURN_INTEGER, "nr")                                                                                            \
    X(RETURN_FLOAT, "nr")                                                                                              \
    X(RETURN_DTYPE, "nt")                                                                                              \
    X(RETURN_TENSOR, "nt*") /* storage, offset in elements, sizes, strides */                                          \
    X(DISPATCH, "k*")       /* three grid sizes, then a value for each parameter */                                    \
    X(OPEN_LOG, "rs")       /* the call's one log (log_format.h), and the texts of its records */                      \
    X(FRUGAL, "r")          /* whether to do without memory that only saves time */

typedef enum {
#define X(name, operands) PLAN_##name,
    PLAN_OPS(X)
#undef X
        PLAN_OP_COUNT
} PlanOp;

#endif
