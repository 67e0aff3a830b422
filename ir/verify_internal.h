/* What the verifier's files share: verify.c checks structure and homes, verify_ops.c and verify_engines.c each
 * operation's own rule. */
#ifndef TILEC_IR_VERIFY_INTERNAL_H
#define TILEC_IR_VERIFY_INTERNAL_H

#include "ir/ir.h"

typedef struct {
    Context *context;
    Function *function;
    const char *after_pass;
    const Op *op;          /* the one being checked, or NULL for the function itself */
    const Value **defined; /* by id: every value met so far */
    bool *in_scope;        /* by id */
} Verifier;

_Noreturn void verify_fail(const Verifier *verifier, const char *format, ...) PRINTF_LIKE(2, 3);

/* Uses the variable `verifier`, and evaluates the message's arguments only on failure. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : verify_fail(verifier, __VA_ARGS__))

static inline bool is_power_of_two(int64_t n) {
    return n > 0 && (n & (n - 1)) == 0;
}

static inline Type operand(const Op *op, int index) {
    return op->operands[index]->type;
}

static inline Type result(const Op *op) {
    return op->results[0]->type;
}

void expect_operand(const Verifier *verifier, const Op *op, int index, Type wanted);
void expect_scalar(const Verifier *verifier, const Op *op, int index, Element element);
void expect_result(const Verifier *verifier, const Op *op, Type wanted);
void expect_operand_count(const Verifier *verifier, const Op *op, int fewest, int most);

/* The operation has the counts that ops.def gives, its values' types are valid, and its regions end with yields. */
void verify_rule(const Verifier *verifier, const Op *op);
/* The part of that for barriers, fragments, crews, signals and boxes. It accepts any other operation. */
void verify_engine_rule(const Verifier *verifier, const Op *op);

#endif
