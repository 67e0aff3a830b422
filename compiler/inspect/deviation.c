#include "compiler/inspect/deviation.h"

#include "compiler/compare.h"

#include <math.h>
#include <string.h>

enum { SHORT_SUM = 64, ELEMENTS_FOR_EACH_TIE = 100, STEPS_AFTER_ROUNDING = 8 };

/* Two units in the last place of the narrow types. tf32 has the digits of f16, and drops the rest unrounded. */
static const double tolerances[ELEMENT_COUNT] = {
    [ELEMENT_F8E4] = 0.25,   [ELEMENT_F8E5] = 0.5, [ELEMENT_F16] = 2e-3,
    [ELEMENT_BF16] = 1.6e-2, [ELEMENT_F32] = 1e-5, [ELEMENT_F64] = 1e-12,
};
static const double tf32_tolerance = 8e-3;

typedef struct {
    const Target *target;
    bool is_last;
    double narrowest;
} Survey;

static bool multiplies_tf32(const Target *target) {
    for (int i = 0; target && i < target->matrix_count; i++)
        if (target->matrices[i].operands == ELEMENT_F32)
            return true;
    return false;
}

/* Whether the value has been rounded here, where a slightly different input could have gone the other way. */
static bool is_rounded(const Value *value) {
    const Op *op = value->op;
    if (op && (op->opcode == OP_BROADCAST || op->opcode == OP_RESHAPE))
        return is_rounded(op->operands[0]);
    if (op && op->opcode == OP_CAST)
        return element_bytes(op->operands[0]->type.element) > element_bytes(value->type.element);
    return op && (op->opcode == OP_DOT || op->region_count || ir_ops[op->opcode].rule == RULE_SAME ||
                  ir_ops[op->opcode].rule == RULE_FLOAT);
}

static void survey_op(Op *op, void *data) {
    Survey *survey = data;
    for (int i = 0; i < op->operand_count && !(op->opcode == OP_STORE && survey->is_last); i++)
        if (is_rounded(op->operands[i]))
            survey->narrowest = MAX(survey->narrowest, tolerances[op->operands[i]->type.element]);
    if (op->opcode == OP_DOT && op->attributes[DOT_ALLOW_TF32] && op->operands[0]->type.element == ELEMENT_F32 &&
        multiplies_tf32(survey->target))
        survey->narrowest = MAX(survey->narrowest, tf32_tolerance);
}

Tolerance tolerance_for(const Trial *recorded, double longest_sum, const Target *target, double given) {
    Survey survey = {.target = target};
    for (int i = 0; i < recorded->launches.count; i++) {
        survey.is_last = i == recorded->launches.count - 1;
        ir_walk(recorded->launches.items[i].kernel->body, survey_op, &survey);
    }
    return (Tolerance){given, survey.narrowest, sqrt(MAX(longest_sum / SHORT_SUM, 1))};
}

/* Sums are kept in f32 at least, so only the wide types' tolerances grow with them. */
double tolerance_of(const Tolerance *tolerance, Element element) {
    if (!element_is_float(element))
        return 0;
    if (tolerance->given >= 0)
        return tolerance->given;
    const double summed = tolerances[element == ELEMENT_F64 ? ELEMENT_F64 : ELEMENT_F32] * tolerance->sum_factor;
    return MAX(MAX(tolerances[element], summed), tolerance->narrowest);
}

/* Looks through what follows the rounding in a quantisation: casts, views, a clamp and a zero point. */
static bool comes_from_float(const Value *value, int depth) {
    const Op *op = value->op;
    if (element_is_float(value->type.element))
        return true;
    const Opcode opcode = op ? op->opcode : OP_CONSTANT;
    const bool passes_on = opcode == OP_CAST || opcode == OP_BROADCAST || opcode == OP_RESHAPE || opcode == OP_MIN ||
                           opcode == OP_MAX || opcode == OP_ADD || opcode == OP_SUB || opcode == OP_SELECT;
    for (int i = opcode == OP_SELECT; passes_on && depth > 0 && i < op->operand_count; i++)
        if (value->type.element != ELEMENT_I1 && comes_from_float(op->operands[i], depth - 1))
            return true;
    return false;
}

bool deviation_is_from_rounding(const Deviation *deviation, const Op *store) {
    const Value *stored = store && store->opcode == OP_STORE ? store->operands[STORE_VALUE] : NULL;
    return stored && !element_is_float(stored->type.element) && deviation->ulps.error <= 1 &&
           deviation->mismatches <= divide_up(deviation->compared, ELEMENTS_FOR_EACH_TIE) &&
           comes_from_float(stored, STEPS_AFTER_ROUNDING);
}

/* How many of the type's values lie from one to the other. */
static double steps_between(Element element, Scalar a, Scalar b) {
    if (!element_is_float(element))
        return (double)((element_is_signed(element) ? (int64_t)a > (int64_t)b : a > b) ? a - b : b - a);
    const Scalar sign = (Scalar)1 << (ir_elements[element].bits - 1), x = a & ~sign, y = b & ~sign;
    return (a ^ b) & sign ? (double)x + (double)y : (double)(MAX(x, y) - MIN(x, y));
}

static void raise_worst(Worst *worst, double error, Worst here) {
    here.error = error;
    if (error > worst->error)
        *worst = here;
}

Deviation deviation_measure(Element element, const void *actual, const void *expected, const bool *known, int64_t count,
                            double tolerance) {
    const int64_t size = element_bytes(element);
    const bool is_float = element_is_float(element);
    double mean = -1;
    Deviation deviation = {0};
    for (int64_t i = 0; i < count; i++) {
        if (known && !known[i])
            continue;
        deviation.compared++;
        const Scalar a = scalar_read(element, (const char *)actual + i * size);
        const Scalar b = scalar_read(element, (const char *)expected + i * size);
        if (a == b)
            continue;
        const Worst here = {0, scalar_to_double(element, a), scalar_to_double(element, b), i};
        if (is_float && (here.actual == here.expected || (isnan(here.actual) && isnan(here.expected))))
            continue;
        mean = mean < 0 ? compare_mean_size(element, expected, known, count) : mean;
        const bool is_finite = isfinite(here.actual) && isfinite(here.expected);
        const double steps = is_finite ? steps_between(element, a, b) : INFINITY;
        const double error = is_float && is_finite ? fabs(here.actual - here.expected) : steps;
        const double allowed = is_finite ? tolerance * (fabs(here.expected) + mean) : 0;
        raise_worst(&deviation.absolute, error, here);
        raise_worst(&deviation.relative, is_finite ? error / fabs(here.expected) : INFINITY, here);
        raise_worst(&deviation.ulps, steps, here);
        if (error <= allowed || (tolerance > 0 && steps <= 1))
            continue;
        deviation.mismatches++;
        raise_worst(&deviation.mismatch, allowed > 0 ? error / allowed : error, here);
    }
    return deviation;
}
