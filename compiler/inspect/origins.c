/* A value that has held a NaN or an infinity gets an origin for each element. Elementwise operations pass them on
 * element by element, so the -inf that pads a row is never blamed for an overflow beside it. The others pass on the
 * first that fits. */
#include "compiler/inspect/origins.h"

#include "compiler/inspect/report.h"
#include "ir/scalar.h"
#include "passes/common/runs.h"

#include <math.h>
#include <string.h>

enum { SEARCH_STEPS = 64 };

typedef struct {
    Origin *elements;
    uint64_t made_at; /* when it last had any that are not finite */
} Record;

struct Origins {
    Context *context;
    Record *records; /* by id */
    uint64_t now;
    Map intended; /* by operation: the answer of is_intended, as "y" or "n" */
};

static Scalar exponent_mask(Element element) {
    const Scalar magnitude = UINT64_MAX >> (65 - ir_elements[element].bits);
    const int mantissa_bits = element == ELEMENT_F8E4 ? 0 : ir_elements[element].mantissa_bits; /* it has only a NaN */
    return magnitude >> mantissa_bits << mantissa_bits;
}

bool origins_is_finite(Element element, Scalar bits) {
    return !element_is_float(element) || (~bits & exponent_mask(element));
}

static bool is_nan(Element element, Scalar bits) {
    return !origins_is_finite(element, bits) && isnan(scalar_to_double(element, bits));
}

Origins *origins_create(Context *context, const Function *kernel) {
    Origins *origins = NEW(context, Origins);
    *origins = (Origins){.context = context, .records = NEW_ARRAY(context, Record, kernel->value_count)};
    return origins;
}

/* Of a value that control carries, the latest record among those that flow into it. */
static const Record *latest_record(const Origins *origins, const Value *value, int *steps) {
    const Record *latest = &origins->records[value->id];
    Value *sources[2];
    const int count = --*steps > 0 ? flowing_into(value, sources) : 0;
    for (int i = 0; i < count; i++) {
        const Record *record = sources[i] == value ? latest : latest_record(origins, sources[i], steps);
        latest = record->made_at > latest->made_at ? record : latest;
    }
    return latest;
}

Origin origins_of(const Origins *origins, const Value *value, int64_t element) {
    const Record *record = latest_record(origins, value, &(int){SEARCH_STEPS});
    return record->elements ? record->elements[element] : (Origin){0};
}

static bool depends_on_floats(const Value *value, int *steps) {
    if (element_is_float(value->type.element))
        return true;
    for (int i = 0; value->op && value->op->opcode != OP_LOAD && i < value->op->operand_count && --*steps > 0; i++)
        if (depends_on_floats(value->op->operands[i], steps))
            return true;
    return false;
}

/* Whether a `select` of a constant is the source's own. Library functions such as log give their special results in
 * that way too, but by looking at floats, and on a line that need not speak of them. */
static bool is_intended(Origins *origins, const Op *select) {
    void **answer = map_slot(origins->context, &origins->intended, (const void *)&select, sizeof(const Op *));
    if (!*answer) {
        const char *line = report_source_line(origins->context, select->location);
        line = context_copy(origins->context, line, strcspn(line, "#"));
        const bool is_spoken_of = strcasestr(line, "inf") || strcasestr(line, "nan");
        *answer = is_spoken_of || !depends_on_floats(select->operands[0], &(int){SEARCH_STEPS}) ? "y" : "n";
    }
    return *(const char *)*answer == 'y';
}

/* The best explanation of a result among the operands' elements. */
typedef struct {
    Origin origin;
    int merit; /* 0 until one is found */
    bool is_nan;
} Blame;

static void consider(const Origins *origins, Blame *blame, const Value *operand, int64_t element, Scalar bits) {
    if (origins_is_finite(operand->type.element, bits))
        return;
    const Origin origin = origins_of(origins, operand, element);
    const bool nan = is_nan(operand->type.element, bits);
    const int merit = 1 + 2 * nan + (origin.op != NULL);
    if (merit > blame->merit)
        *blame = (Blame){origin, merit, nan};
}

static Blame blame_any(const Origins *origins, const Machine *machine, const Op *op) {
    Blame blame = {0};
    for (int k = 0; k < op->operand_count; k++) {
        const Value *operand = op->operands[k];
        const Scalar *elements = interp_elements(machine, operand);
        const int64_t count = element_is_float(operand->type.element) ? type_count(operand->type) : 0;
        for (int64_t i = 0; i < count; i++)
            consider(origins, &blame, operand, i, elements[i]);
    }
    return blame;
}

static Blame blame_element(Origins *origins, const Machine *machine, const Op *op, int64_t i) {
    Blame blame = {0};
    const bool selects = op->opcode == OP_SELECT;
    const int first = !selects ? 0 : interp_elements(machine, op->operands[0])[i] ? 1 : 2;
    Scalar constant;
    if (selects && ir_constant_of(op->operands[first], &constant) && !is_intended(origins, op))
        return blame;
    for (int k = first; k < (selects ? first + 1 : op->operand_count); k++)
        consider(origins, &blame, op->operands[k], i, interp_elements(machine, op->operands[k])[i]);
    return blame;
}

static void follow_result(Origins *origins, const Machine *machine, const Op *op, const Value *result, uint32_t program,
                          Origin (*loaded)(void *, uint64_t), void *data) {
    const Element element = result->type.element;
    const Scalar *elements = interp_elements(machine, result), mask = exponent_mask(element);
    const int64_t count = type_count(result->type);
    int64_t i = 0;
    while (i < count && ~elements[i] & mask)
        i++;
    if (i == count)
        return;
    Record *record = &origins->records[result->id];
    record->elements = record->elements ? record->elements : NEW_ARRAY(origins->context, Origin, count);
    const bool reads = op->opcode == OP_LOAD || op->opcode == OP_ATOMIC, is_each = ir_is_elementwise(op->opcode);
    const Blame common = is_each || reads ? (Blame){0} : blame_any(origins, machine, op);
    for (; i < count && op->opcode != OP_CONSTANT; i++) {
        Origin *origin = &record->elements[i];
        if (~elements[i] & mask)
            continue;
        if (reads) {
            const bool is_active = interp_elements(machine, access_mask(op))[i];
            *origin = is_active ? loaded(data, interp_elements(machine, op->operands[0])[i]) : (Origin){0};
            continue;
        }
        const Blame blame = is_each ? blame_element(origins, machine, op, i) : common;
        const bool is_new_nan = !blame.is_nan && is_nan(element, elements[i]);
        *origin =
            !blame.merit || (is_new_nan && !blame.origin.op) ? (Origin){op, NULL, (int32_t)i, program} : blame.origin;
        origin->made_nan = is_new_nan ? op : origin->made_nan;
    }
    record->made_at = ++origins->now;
}

void origins_follow(Origins *origins, const Machine *machine, const Op *op, uint32_t program,
                    Origin (*loaded)(void *, uint64_t), void *data) {
    for (int r = 0; r < op->result_count; r++)
        if (element_is_float(op->results[r]->type.element))
            follow_result(origins, machine, op, op->results[r], program, loaded, data);
}
