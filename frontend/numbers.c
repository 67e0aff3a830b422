/* Python's arithmetic on a launcher's run-time numbers, in 64 bits, and the primitives that make and read them. */
#include "frontend/host.h"
#include "ir/scalar.h"
#include "runtime/plan_fields.h"

#include <assert.h>
#include <math.h>
#include <string.h>

Object *host_number(Evaluator *evaluator, Value *value) {
    const Element element = value->type.element;
    Scalar bits;
    if (element == ELEMENT_PTR || !ir_constant_of(value, &bits)) {
        Object *number = object_new(evaluator, OBJECT_NUMBER);
        number->value = value;
        return number;
    }
    if (element == ELEMENT_F64)
        return object_float(evaluator, scalar_to_double(element, bits));
    return element == ELEMENT_I1 ? object_bool(evaluator, bits) : object_int(evaluator, (int64_t)bits);
}

Element host_element(Evaluator *evaluator, Object *number) {
    if (number->kind == OBJECT_NUMBER)
        return number->value->type.element;
    if (!object_is_number(number))
        evaluator_raise(evaluator, "TypeError", "a number is needed here, not %s", object_describe(evaluator, number));
    return number->kind == OBJECT_FLOAT ? ELEMENT_F64 : number->kind == OBJECT_INT ? ELEMENT_I64 : ELEMENT_I1;
}

Value *host_value(Evaluator *evaluator, Object *number, Element element) {
    Builder *builder = host_builder(evaluator);
    const Element own = host_element(evaluator, number);
    if (number->kind == OBJECT_NUMBER)
        return own == ELEMENT_PTR && element != ELEMENT_I64 ? number->value : ir_cast(builder, number->value, element);
    if (own == ELEMENT_F64 || element != ELEMENT_I64)
        return ir_float(builder, element, object_real(number));
    if (number->integer != (int64_t)number->integer)
        evaluator_raise(evaluator, "OverflowError", "%s does not fit the 64 bits of a launcher's run-time integers",
                        object_describe(evaluator, number));
    return ir_integer(builder, element, (int64_t)number->integer);
}

/* The type in which two numbers meet. */
static Element common_element(Evaluator *evaluator, Object *a, Object *b) {
    const Element left = host_element(evaluator, a);
    const Element right = host_element(evaluator, b);
    return left == ELEMENT_F64 || right == ELEMENT_F64 ? ELEMENT_F64
           : left == ELEMENT_I1 && right == ELEMENT_I1 ? ELEMENT_I1
                                                       : ELEMENT_I64;
}

static void require(Evaluator *evaluator, Value *condition, const char *message) {
    host_require(evaluator, host_number(evaluator, condition), object_string(evaluator, message));
}

static Value *libm(Evaluator *evaluator, LibmFunction function, int count, Value *const *operands) {
    return ir_value(host_builder(evaluator), OP_LIBM, type_scalar(ELEMENT_F64), count, operands, ATTRIBUTES(function));
}

/* The signs are read from the remainder, since a / b may have been rounded to a whole number, as 1 / 0.1 is. */
static Value *divide_reals_down(Builder *builder, Value *a, Value *b, bool wants_remainder) {
    Value *zero = ir_float(builder, ELEMENT_F64, 0);
    Value *quotient = ir_unary(builder, OP_TRUNC, ir_binary(builder, OP_DIV, a, b));
    Value *remainder = ir_ternary(builder, OP_SELECT, ir_binary(builder, OP_EQ, quotient, zero), a,
                                  ir_binary(builder, OP_REM, a, b)); /* which is NaN for an infinite b */
    Value *against =
        ir_binary(builder, OP_NE, ir_binary(builder, OP_LT, remainder, zero), ir_binary(builder, OP_LT, b, zero));
    Value *wrong = ir_binary(builder, OP_AND, against, ir_binary(builder, OP_NE, remainder, zero));
    if (wants_remainder)
        return ir_ternary(builder, OP_SELECT, wrong, ir_binary(builder, OP_ADD, remainder, b), remainder);
    return ir_binary(builder, OP_SUB, quotient, ir_cast(builder, wrong, ELEMENT_F64));
}

/* Python rounds a quotient down, and gives a remainder the divisor's sign. */
static Value *divide_down(Evaluator *evaluator, Value *a, Value *b, bool wants_remainder) {
    Builder *builder = host_builder(evaluator);
    if (element_is_float(a->type.element))
        return divide_reals_down(builder, a, b, wants_remainder);
    Value *quotient = ir_binary(builder, OP_DIV, a, b);
    Value *remainder = ir_binary(builder, OP_REM, a, b);
    if (bounds_of(&evaluator->host->bounds, a).low < 0 || bounds_of(&evaluator->host->bounds, b).low < 0) {
        Value *against =
            ir_binary(builder, OP_NE, ir_binary_with(builder, OP_LT, a, 0), ir_binary_with(builder, OP_LT, b, 0));
        Value *wrong = ir_cast(
            builder, ir_binary(builder, OP_AND, against, ir_binary_with(builder, OP_NE, remainder, 0)), ELEMENT_I64);
        quotient = ir_binary(builder, OP_SUB, quotient, wrong);
        remainder = ir_binary(builder, OP_ADD, remainder, ir_binary(builder, OP_MUL, wrong, b));
    }
    return wants_remainder ? remainder : quotient;
}

static Object *power(Evaluator *evaluator, Object *a, Object *b) {
    if (common_element(evaluator, a, b) != ELEMENT_F64) {
        if (a->kind == OBJECT_INT && a->integer == 2 &&
            operate_truth(evaluator, operate(evaluator, OPERATOR_GREATER_EQUAL, b, object_int(evaluator, 0))))
            return operate(evaluator, OPERATOR_SHIFT_LEFT, object_int(evaluator, 1), b);
        const int64_t exponent = collection_integer(evaluator, b, "this exponent");
        Object *product = object_int(evaluator, 1);
        for (int64_t i = 0; i < exponent; i++, evaluator_spend(evaluator, 1))
            product = operate(evaluator, OPERATOR_MULTIPLY, product, a);
        if (exponent >= 0)
            return product;
    }
    return host_number(evaluator,
                       libm(evaluator, LIBM_POW,
                            OPERANDS(host_value(evaluator, a, ELEMENT_F64), host_value(evaluator, b, ELEMENT_F64))));
}

Object *host_operate(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    if (operation == OPERATOR_POWER)
        return power(evaluator, a, b);
    Element element = operation == OPERATOR_DIVIDE ? ELEMENT_F64 : common_element(evaluator, a, b);
    if (element == ELEMENT_F64 && operation <= OPERATOR_SHIFT_RIGHT)
        return NULL;
    if (element == ELEMENT_I1 && operation > OPERATOR_AND && !operator_compares(operation))
        element = ELEMENT_I64;
    Builder *builder = host_builder(evaluator);
    Value *left = host_value(evaluator, a, element);
    Value *right = host_value(evaluator, b, element);
    if (operation >= OPERATOR_DIVIDE && operation <= OPERATOR_REMAINDER)
        host_require(evaluator, b, object_string(evaluator, "the launcher divides by zero"));
    if (operation == OPERATOR_FLOOR_DIVIDE || operation == OPERATOR_REMAINDER)
        return host_number(evaluator, divide_down(evaluator, left, right, operation == OPERATOR_REMAINDER));
    if (operation == OPERATOR_SHIFT_LEFT || operation == OPERATOR_SHIFT_RIGHT)
        require(evaluator, ir_binary(builder, OP_LE, ir_integer(builder, element, 0), right),
                "a shift count cannot be negative");
    if (operation == OPERATOR_SHIFT_LEFT)
        require(evaluator, ir_binary_with(builder, OP_LT, right, 63), "a shift in the launcher passes 64 bits");
    const bool swapped = operation >= OPERATOR_GREATER;
    return host_number(evaluator,
                       ir_binary(builder, operator_opcode(operation), swapped ? right : left, swapped ? left : right));
}

Values host_sources(Evaluator *evaluator, int count, Value *const *values) {
    Values found = {0};
    Map seen = {0};
    for (int next = 0;; next++) {
        for (int i = 0; i < count; i++) {
            void **slot = map_slot(evaluator->context, &seen, &values[i]->id, sizeof values[i]->id);
            if (!*slot)
                VEC_PUSH(evaluator->context, &found, values[i]);
            *slot = values[i];
        }
        if (next == found.count)
            return found;
        evaluator_spend(evaluator, 1);
        const Op *op = found.items[next]->op;
        count = ir_is_elementwise(op->opcode) ? op->operand_count : 0;
        values = op->operands;
    }
}

static Object *is_run_time(Evaluator *evaluator, Object **arguments) {
    return object_bool(evaluator, arguments[0]->kind == OBJECT_NUMBER);
}

static Object *has_example(Evaluator *evaluator, Object **arguments) {
    return object_bool(evaluator, arguments[0]->kind != OBJECT_NUMBER || arguments[0]->value->has_example);
}

static Object *is_settled(Evaluator *evaluator, Object **arguments) {
    const Interval range = bounds_of(&evaluator->host->bounds, host_value(evaluator, arguments[0], ELEMENT_I64));
    return object_bool(evaluator, range.low == range.high);
}

/* settle(object, what to call it) */
static Object *settle(Evaluator *evaluator, Object **arguments) {
    return host_settle(evaluator, arguments[0], arguments[1]->text);
}

/* require(condition, message) */
static Object *require_primitive(Evaluator *evaluator, Object **arguments) {
    if (arguments[0]->kind == OBJECT_NUMBER)
        host_require(evaluator, arguments[0], arguments[1]);
    else if (!operate_truth(evaluator, arguments[0]))
        evaluator_reject(evaluator, arguments[1]);
    return evaluator->none;
}

/* select(condition, a, b): `a if condition else b`, without a fork */
static Object *select_primitive(Evaluator *evaluator, Object **arguments) {
    if (arguments[0]->kind != OBJECT_NUMBER)
        return arguments[operate_truth(evaluator, arguments[0]) ? 1 : 2];
    const Element element = common_element(evaluator, arguments[1], arguments[2]);
    return host_number(evaluator,
                       ir_ternary(host_builder(evaluator), OP_SELECT, host_value(evaluator, arguments[0], ELEMENT_I1),
                                  host_value(evaluator, arguments[1], element),
                                  host_value(evaluator, arguments[2], element)));
}

/* extreme(a, b, whether the larger is wanted), where one is a run-time number */
static Object *extreme(Evaluator *evaluator, Object **arguments) {
    const Element element = common_element(evaluator, arguments[0], arguments[1]);
    const bool swapped = arguments[0]->kind != OBJECT_NUMBER; /* a constant goes last */
    return host_number(evaluator, ir_binary(host_builder(evaluator), arguments[2]->integer ? OP_MAX : OP_MIN,
                                            host_value(evaluator, arguments[swapped], element),
                                            host_value(evaluator, arguments[!swapped], element)));
}

static Object *to_int(Evaluator *evaluator, Object **arguments) {
    Object *number = arguments[0];
    const Element element = host_element(evaluator, number);
    if (number->kind == OBJECT_NUMBER && element == ELEMENT_F64) {
        Builder *builder = host_builder(evaluator);
        Value *magnitude = ir_unary(builder, OP_ABS, number->value);
        require(evaluator, ir_binary(builder, OP_LT, magnitude, ir_float(builder, ELEMENT_F64, 0x1p63)),
                "a float in the launcher cannot become a 64-bit integer");
    }
    if (number->kind == OBJECT_NUMBER)
        return host_number(evaluator, host_value(evaluator, number, ELEMENT_I64));
    if (element == ELEMENT_F64 && !(fabs(number->real) < 0x1p127))
        evaluator_raise(evaluator, "OverflowError", "%s cannot become an integer", object_describe(evaluator, number));
    return object_int(evaluator, element == ELEMENT_F64 ? (Integer)number->real : number->integer);
}

static Object *to_float(Evaluator *evaluator, Object **arguments) {
    if (object_is_number(arguments[0]))
        return object_float(evaluator, object_real(arguments[0]));
    host_element(evaluator, arguments[0]);
    return host_number(evaluator, host_value(evaluator, arguments[0], ELEMENT_F64));
}

/* Of an integer that is not negative. */
static Object *bit_length(Evaluator *evaluator, Object **arguments) {
    if (arguments[0]->kind == OBJECT_NUMBER) {
        Value *zeros = ir_unary(host_builder(evaluator), OP_CLZ, host_value(evaluator, arguments[0], ELEMENT_I64));
        return operate(evaluator, OPERATOR_SUBTRACT, object_int(evaluator, 64), host_number(evaluator, zeros));
    }
    int length = 0;
    for (Integer rest = to_int(evaluator, arguments)->integer; rest > 0; rest >>= 1)
        length++;
    return object_int(evaluator, length);
}

/* real(the name of a function of libm, x) */
static Object *real(Evaluator *evaluator, Object **arguments) {
    static const struct {
        const char *name;
        double (*apply)(double);
        Opcode opcode; /* OP_CONSTANT if a plan cannot compute it */
        int attribute;
    } functions[] = {
        {"floor", floor, OP_FLOOR, 0},      {"ceil", ceil, OP_CEIL, 0},       {"rint", rint, OP_ROUND, 0},
        {"sqrt", sqrt, OP_SQRT, 1},         {"exp", exp, OP_LIBM, LIBM_EXP},  {"log", log, OP_LIBM, LIBM_LOG},
        {"log2", log2, OP_LIBM, LIBM_LOG2}, {"log10", log10, OP_CONSTANT, 0}, {"sin", sin, OP_CONSTANT, 0},
        {"cos", cos, OP_CONSTANT, 0},       {"tan", tan, OP_CONSTANT, 0},     {"tanh", tanh, OP_CONSTANT, 0},
        {"atan", atan, OP_CONSTANT, 0},     {"erf", erf, OP_CONSTANT, 0},
    };
    int i = 0;
    while (strcmp(functions[i].name, arguments[0]->text) != 0) {
        i++;
        assert(i < COUNT_OF(functions));
    }
    Object *x = to_float(evaluator, &arguments[1]);
    if (functions[i].opcode == OP_CONSTANT)
        x = host_settle(evaluator, x, "this function's argument");
    if (x->kind == OBJECT_FLOAT)
        return object_float(evaluator, functions[i].apply(x->real));
    return host_number(evaluator, ir_value(host_builder(evaluator), functions[i].opcode, x->value->type, 1, &x->value,
                                           ATTRIBUTES(functions[i].attribute)));
}

static Object *cores(Evaluator *evaluator, Object **arguments) {
    (void)arguments;
    return host_number(evaluator, ir_value(host_builder(evaluator), OP_CORES, type_scalar(ELEMENT_I64), 0, NULL, NULL));
}

static Object *depends_on_cores(Evaluator *evaluator, Object **arguments) {
    const Values sources = host_sources(evaluator, arguments[0]->kind == OBJECT_NUMBER, &arguments[0]->value);
    for (int i = 0; i < sources.count; i++)
        if (ir_made_by(sources.items[i], OP_CORES))
            return object_bool(evaluator, true);
    return object_bool(evaluator, false);
}

/* offset(address, elements, bytes in each) */
static Object *offset(Evaluator *evaluator, Object **arguments) {
    return host_number(evaluator,
                       ir_offset(host_builder(evaluator), host_value(evaluator, arguments[0], ELEMENT_PTR),
                                 host_value(evaluator, arguments[1], ELEMENT_I64), (int64_t)arguments[2]->integer));
}

/* allocate(bytes) -> address */
static Object *allocate(Evaluator *evaluator, Object **arguments) {
    Value *bytes = host_value(evaluator, arguments[0], ELEMENT_I64);
    Value *address = NULL;
    if (!host_is_replaying(evaluator)) {
        address = ir_value(host_builder(evaluator), OP_ALLOCATE, type_scalar(ELEMENT_PTR), 1, &bytes, NULL);
        address->has_example = evaluator->request->by_example;
    }
    return host_number(evaluator, host_logged(evaluator, address));
}

/* overlap(an argument's address, another's) -> whether the two arrays' spans of memory do */
static Object *overlap(Evaluator *evaluator, Object **arguments) {
    Value *a = host_value(evaluator, arguments[0], ELEMENT_PTR);
    Value *b = host_value(evaluator, arguments[1], ELEMENT_PTR);
    Value *answer = host_is_replaying(evaluator)
                        ? NULL
                        : ir_value(host_builder(evaluator), OP_OVERLAP, type_scalar(ELEMENT_I1), OPERANDS(a, b), NULL);
    return host_number(evaluator, host_logged(evaluator, answer));
}

const Primitive host_primitives[] = {
    {"is_run_time", ".", is_run_time},
    {"has_example", ".", has_example},
    {"is_settled", "H.", is_settled},
    {"settle", ".s", settle},
    {"require", ".m", require_primitive},
    {"select", "...", select_primitive},
    {"extreme", "..i", extreme},
    {"to_int", ".", to_int},
    {"to_float", ".", to_float},
    {"bit_length", ".", bit_length},
    {"real", "s.", real},
    {"cores", "H", cores},
    {"depends_on_cores", ".", depends_on_cores},
    {"offset", "H..i", offset},
    {"allocate", "H.", allocate},
    {"overlap", "H..", overlap},
    {0},
};
