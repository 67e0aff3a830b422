/* Checks a plan's bytecode when its bundle is opened, so that running it needs no check of an operand. */
#include "runtime/plan.h"

#include <stdlib.h>

static const char operand_letters[PLAN_OP_COUNT][5] = {
#define X(name, operands) operands,
    PLAN_OPS(X)
#undef X
};

enum { STARTS_INSTRUCTION = 1, IS_JUMPED_TO = 2 };

typedef struct {
    const Plan *plan;
    const Section *section;
    const Entry *entry;
    uint8_t *marks; /* by position */
    uint32_t at;
} Checker;

/* An operand of this letter must be below the result. */
static uint32_t operand_limit(const Checker *checker, char letter) {
    switch (letter) {
    case 'r': return checker->plan->register_count;
    case 'p': return (uint32_t)checker->entry->info.parameter_count;
    case 's': return checker->entry->bundle->string_count;
    case 'k': return (uint32_t)checker->section->info.kernel_count;
    case 'b': return INT32_MAX; /* the tables are read last, so the instruction checks this itself */
    case 'a': return TILE_MAX_RANK;
    case 't': return TILE_DTYPE_COUNT;
    case 'n': return TILE_MAX_RESULTS;
    default: return checker->plan->length;
    }
}

static bool take_operand(Checker *checker, char letter) {
    if (checker->at == checker->plan->length)
        return false;
    uint32_t operand = checker->plan->code[checker->at++];
    if (operand >= operand_limit(checker, letter) || (letter == 'j' && operand < checker->at))
        return false;
    if (letter == 'j' || letter == 'l')
        checker->marks[operand] |= IS_JUMPED_TO;
    return true;
}

static bool take_instruction(Checker *checker) {
    const uint32_t *words = &checker->plan->code[checker->at];
    checker->marks[checker->at++] |= STARTS_INSTRUCTION;
    if (words[0] >= PLAN_OP_COUNT)
        return false;
    uint32_t count = 0;
    for (const char *letter = operand_letters[words[0]]; *letter; letter++) {
        if (!take_operand(checker, *letter))
            return false;
        if (*letter == '*')
            count = checker->plan->code[checker->at - 1];
    }
    for (uint32_t i = 0; i < count; i++)
        if (!take_operand(checker, 'r'))
            return false;
    if (words[0] == PLAN_DISPATCH)
        return count == 3 + (uint32_t)checker->section->kernels[words[1]].info.parameter_count;
    if (words[0] == PLAN_LOOKUP)
        return count <= PLAN_MAX_LOOKUP_SIZES;
    if (words[0] == PLAN_RETURN_TENSOR)
        return count >= 2 && count % 2 == 0 && count <= 2 + (2 * TILE_MAX_RANK);
    return true;
}

/* What is wrong with the code, or NULL. */
static const char *find_fault(Checker *checker) {
    const Plan *plan = checker->plan;
    if (plan->constant_count > plan->register_count)
        return "more constants than registers";
    uint32_t last = 0;
    while (checker->at < plan->length) {
        last = checker->at;
        if (!take_instruction(checker))
            return "an invalid instruction";
    }
    if (plan->code[last] != PLAN_END)
        return "no end";
    for (uint32_t i = 0; i < plan->length; i++)
        if (checker->marks[i] == IS_JUMPED_TO)
            return "a jump into an instruction";
    return NULL;
}

tile_status tile_plan_check(const Plan *plan, const Section *section, const Entry *entry) {
    if (plan->length == 0)
        return TILE_OK;
    uint8_t *marks = calloc(plan->length, 1);
    if (!marks)
        return OUT_OF_MEMORY();
    const char *fault = find_fault(&(Checker){plan, section, entry, marks, 0});
    free(marks);
    if (fault)
        return FAIL(TILE_BAD_BUNDLE, "the bundle is malformed: the plan of '%s' has %s", entry->info.name, fault);
    return TILE_OK;
}

tile_status tile_plan_malformed(const char *what) {
    return FAIL(TILE_BAD_BUNDLE, "the bundle is malformed: a plan %s", what);
}
