/* The guard demands that every value on the way to a division lies in [0, 2^31). That makes each operation monotonic
 * and rules out wrapping, so an interval costs the plan two operations. They are in f64, which cannot overflow and is
 * exact as long as the guard holds. */
#include "passes/plan/intervals.h"

typedef struct {
    Value *low, *high;
} Interval;

typedef struct {
    Context *context;
    bool *bounded; /* by id: it follows from arguments, the grid, coordinates and loop indices by known operations */
    bool *needed;
    VEC(Op *) divisions;
} Survey;

static bool is_index(const Value *value) {
    return value->type.element == ELEMENT_I32 || value->type.element == ELEMENT_I64;
}

static bool is_bounded(const Survey *survey, const Op *op) {
    bool all = is_index(op->results[0]);
    Scalar constant;
    for (int i = 0; i < op->operand_count; i++) {
        const bool negative = ir_constant_of(op->operands[i], &constant) && (int64_t)constant < 0;
        all &=
            survey->bounded[op->operands[i]->id] && !(negative && op->opcode != OP_ADD && op->opcode != OP_BROADCAST);
    }
    switch (op->opcode) {
    case OP_CONSTANT:
    case OP_IOTA:
    case OP_PROGRAM_ID:
    case OP_PROGRAM_COUNT:
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_ASSUME:
    case OP_CAST:
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_REM:
    case OP_MIN:
    case OP_MAX: return all;
    default: return false;
    }
}

static void survey_op(Op *op, void *data) {
    Survey *survey = data;
    if (op->opcode == OP_FOR)
        survey->bounded[op->regions[0]->parameters.items[0]->id] = survey->bounded[op->operands[0]->id];
    if (op->result_count != 1 || !is_bounded(survey, op))
        return;
    survey->bounded[op->results[0]->id] = true;
    /* A scalar's division by a constant is cheap as it is. */
    const bool matters =
        op->operand_count == 2 && (op->results[0]->type.rank || !ir_made_by(op->operands[1], OP_CONSTANT));
    if ((op->opcode == OP_DIV || op->opcode == OP_REM) && matters)
        VEC_PUSH(survey->context, &survey->divisions, op);
}

static void need_sources(Survey *survey, const Region *region) {
    IR_EACH_OP_BACKWARD (op, region) {
        for (int r = 0; r < op->region_count; r++)
            need_sources(survey, op->regions[r]);
        if (op->opcode == OP_FOR)
            survey->needed[op->operands[0]->id] |= survey->needed[op->regions[0]->parameters.items[0]->id];
        for (int i = 0; op->result_count == 1 && survey->needed[op->results[0]->id] && i < op->operand_count; i++)
            survey->needed[op->operands[i]->id] = true;
    }
}

static Survey survey_kernel(Context *context, Function *kernel) {
    Survey survey = {context, NEW_ARRAY(context, bool, kernel->value_count),
                     .needed = NEW_ARRAY(context, bool, kernel->value_count)};
    for (int i = 0; i < kernel->body->parameters.count; i++)
        survey.bounded[kernel->body->parameters.items[i]->id] = is_index(kernel->body->parameters.items[i]);
    ir_walk(kernel->body, survey_op, &survey);
    for (int i = 0; i < survey.divisions.count; i++)
        survey.needed[survey.divisions.items[i]->results[0]->id] = true;
    need_sources(&survey, kernel->body);
    return survey;
}

static void mark(Op *op, void *data) {
    const Survey *survey = data;
    if ((op->opcode == OP_DIV || op->opcode == OP_REM) && survey->needed[op->results[0]->id])
        op->attributes[DIVISION_SMALL] = 1;
}

void mark_small_divisions(Context *context, Function *kernel) {
    Survey survey = survey_kernel(context, kernel);
    ir_walk(kernel->body, mark, &survey);
}

typedef struct {
    Builder *host;
    Value *const *operands;
    const bool *needed;
    Interval *intervals;
    Interval all; /* takes in every interval that might leave [0, 2^31) */
} Testing;

static Interval up_to(const Testing *testing, Value *count) {
    Builder *host = testing->host;
    return (Interval){ir_float(host, ELEMENT_F64, 0),
                      ir_binary_with(host, OP_MAX, ir_binary_with(host, OP_SUB, count, 1), 0)};
}

static Interval exactly(const Testing *testing, Value *integer) {
    Value *number = ir_cast(testing->host, integer, ELEMENT_F64);
    return (Interval){number, number};
}

static Interval checked(Testing *testing, Interval interval) {
    testing->all.low = ir_binary(testing->host, OP_MIN, testing->all.low, interval.low);
    testing->all.high = ir_binary(testing->host, OP_MAX, testing->all.high, interval.high);
    return interval;
}

static Interval of_pair(Testing *testing, Opcode opcode, Interval a, Interval b) {
    Builder *host = testing->host;
    if (opcode == OP_DIV || opcode == OP_REM)
        testing->all.low = ir_binary(host, OP_MIN, testing->all.low, ir_binary_with(host, OP_SUB, b.low, 1));
    if (opcode == OP_REM)
        return up_to(testing, ir_binary(host, OP_MIN, ir_binary_with(host, OP_ADD, a.high, 1), b.high));
    const bool falls = opcode == OP_SUB || opcode == OP_DIV;
    const Interval ends = {ir_binary(host, opcode, a.low, falls ? b.high : b.low),
                           ir_binary(host, opcode, a.high, falls ? b.low : b.high)};
    if (opcode == OP_DIV)
        return (Interval){ir_unary(host, OP_FLOOR, ends.low), ir_unary(host, OP_FLOOR, ends.high)};
    return opcode == OP_MIN || opcode == OP_MAX ? ends : checked(testing, ends);
}

static Interval of_op(Testing *testing, const Op *op) {
    Builder *host = testing->host;
    const Interval *intervals = testing->intervals;
    switch (op->opcode) {
    case OP_CONSTANT: {
        const Interval constant = exactly(testing, ir_integer(host, ELEMENT_I64, op->attributes[0]));
        return op->attributes[0] > INT32_MAX ? checked(testing, constant) : constant;
    }
    case OP_IOTA: return up_to(testing, ir_float(host, ELEMENT_F64, op->results[0]->type.shape[0]));
    case OP_PROGRAM_ID: return up_to(testing, exactly(testing, testing->operands[op->attributes[0]]).high);
    case OP_PROGRAM_COUNT: return exactly(testing, testing->operands[op->attributes[0]]);
    default: break;
    }
    if (op->operand_count == 1)
        return intervals[op->operands[0]->id];
    return of_pair(testing, op->opcode, intervals[op->operands[0]->id], intervals[op->operands[1]->id]);
}

static void test_op(Op *op, void *data) {
    Testing *testing = data;
    if (op->opcode == OP_FOR && testing->needed[op->regions[0]->parameters.items[0]->id])
        testing->intervals[op->regions[0]->parameters.items[0]->id] =
            up_to(testing, testing->intervals[op->operands[0]->id].high);
    else if (op->result_count == 1 && testing->needed[op->results[0]->id])
        testing->intervals[op->results[0]->id] = of_op(testing, op);
}

Value *test_small_divisions(Builder *host, Function *kernel, Value *const *operands) {
    const Survey survey = survey_kernel(host->context, kernel);
    if (!survey.divisions.count)
        return NULL;
    Value *zero = ir_float(host, ELEMENT_F64, 0);
    Testing testing = {
        host, operands, survey.needed, NEW_ARRAY(host->context, Interval, kernel->value_count), {zero, zero}};
    for (int i = 0; i < kernel->body->parameters.count; i++) {
        const uint32_t id = kernel->body->parameters.items[i]->id;
        if (survey.needed[id])
            testing.intervals[id] = checked(&testing, exactly(&testing, operands[GRID_AXES + i]));
    }
    ir_walk(kernel->body, test_op, &testing);
    return ir_binary(host, OP_AND, ir_binary(host, OP_LE, zero, testing.all.low),
                     ir_binary_with(host, OP_LE, testing.all.high, INT32_MAX));
}
