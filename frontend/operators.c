/* Python's operators on constants, and the choice of who handles other operands. */
#include "frontend/host.h"
#include "frontend/tensor.h"

#include <math.h>
#include <string.h>

Opcode operator_opcode(Operator operation) {
    static const Opcode opcodes[] = {
        [OPERATOR_OR] = OP_OR,
        [OPERATOR_XOR] = OP_XOR,
        [OPERATOR_AND] = OP_AND,
        [OPERATOR_SHIFT_LEFT] = OP_SHL,
        [OPERATOR_SHIFT_RIGHT] = OP_SHR,
        [OPERATOR_ADD] = OP_ADD,
        [OPERATOR_SUBTRACT] = OP_SUB,
        [OPERATOR_MULTIPLY] = OP_MUL,
        [OPERATOR_DIVIDE] = OP_DIV,
        [OPERATOR_FLOOR_DIVIDE] = OP_DIV,
        [OPERATOR_REMAINDER] = OP_REM,
        [OPERATOR_EQUAL] = OP_EQ,
        [OPERATOR_NOT_EQUAL] = OP_NE,
        [OPERATOR_LESS] = OP_LT,
        [OPERATOR_LESS_EQUAL] = OP_LE,
        [OPERATOR_GREATER] = OP_LT,
        [OPERATOR_GREATER_EQUAL] = OP_LE,
    };
    return opcodes[operation];
}

static _Noreturn void refuse_operands(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    evaluator_raise(evaluator, "TypeError", "'%s' cannot combine %s and %s", syntax_operators[operation].text,
                    object_describe(evaluator, a), object_describe(evaluator, b));
}

/* `order` is negative, zero or positive, or NaN for none of these. */
static Object *ordered(Evaluator *evaluator, Operator operation, double order) {
    switch (operation) {
    case OPERATOR_EQUAL: return object_bool(evaluator, order == 0);
    case OPERATOR_NOT_EQUAL: return object_bool(evaluator, order != 0);
    case OPERATOR_LESS: return object_bool(evaluator, order < 0);
    case OPERATOR_LESS_EQUAL: return object_bool(evaluator, order <= 0);
    case OPERATOR_GREATER: return object_bool(evaluator, order > 0);
    default: return object_bool(evaluator, order >= 0);
    }
}

static bool power_overflows(Integer base, Integer exponent, Integer *result) {
    for (*result = 1; exponent; exponent >>= 1)
        if (((exponent & 1) && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static Object *operate_on_integers(Evaluator *evaluator, Operator operation, Integer a, Integer b) {
    if ((operation == OPERATOR_SHIFT_LEFT || operation == OPERATOR_SHIFT_RIGHT) && b < 0)
        evaluator_raise(evaluator, "ValueError", "a shift count cannot be negative");
    Integer result = 0;
    bool overflows = false;
    switch (operation) {
    case OPERATOR_OR: result = a | b; break;
    case OPERATOR_XOR: result = a ^ b; break;
    case OPERATOR_AND: result = a & b; break;
    case OPERATOR_SHIFT_LEFT:
        overflows = a && (power_overflows(2, b, &result) || __builtin_mul_overflow(a, result, &result));
        break;
    case OPERATOR_SHIFT_RIGHT: result = a >> MIN(b, 127); break;
    case OPERATOR_ADD: overflows = __builtin_add_overflow(a, b, &result); break;
    case OPERATOR_SUBTRACT: overflows = __builtin_sub_overflow(a, b, &result); break;
    case OPERATOR_MULTIPLY: overflows = __builtin_mul_overflow(a, b, &result); break;
    case OPERATOR_POWER: overflows = power_overflows(a, b, &result); break;
    case OPERATOR_FLOOR_DIVIDE:
        if (b == -1)
            return operate_on_integers(evaluator, OPERATOR_SUBTRACT, 0, a);
        result = a / b - (a % b && (a < 0) != (b < 0));
        break;
    case OPERATOR_REMAINDER:
        result = b == -1 ? 0 : a % b;
        result += result && (result < 0) != (b < 0) ? b : 0;
        break;
    default: return ordered(evaluator, operation, (a > b) - (a < b));
    }
    if (overflows)
        evaluator_refuse(evaluator, "this constant passes the limit of 127 bits for an integer");
    return object_int(evaluator, result);
}

static Object *operate_on_reals(Evaluator *evaluator, Operator operation, double a, double b) {
    switch (operation) {
    case OPERATOR_ADD: return object_float(evaluator, a + b);
    case OPERATOR_SUBTRACT: return object_float(evaluator, a - b);
    case OPERATOR_MULTIPLY: return object_float(evaluator, a * b);
    case OPERATOR_DIVIDE: return object_float(evaluator, a / b);
    case OPERATOR_POWER: return object_float(evaluator, pow(a, b));
    case OPERATOR_FLOOR_DIVIDE:
    case OPERATOR_REMAINDER: {
        double rest = fmod(a, b);
        rest += rest != 0 && (rest < 0) != (b < 0) ? b : 0;
        return object_float(evaluator, operation == OPERATOR_REMAINDER ? rest : round((a - rest) / b));
    }
    default: return operator_compares(operation) ? ordered(evaluator, operation, a == b ? 0 : a - b) : NULL;
    }
}

static Object *operate_on_numbers(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    const bool divides = operation >= OPERATOR_DIVIDE && operation <= OPERATOR_REMAINDER;
    const bool inverts = operation == OPERATOR_POWER && object_real(b) < 0;
    if ((divides && object_real(b) == 0) || (inverts && object_real(a) == 0))
        evaluator_raise(evaluator, "ZeroDivisionError", "this divides by zero");
    if (!object_is_integer(a) || !object_is_integer(b) || operation == OPERATOR_DIVIDE || inverts)
        return operate_on_reals(evaluator, operation, object_real(a), object_real(b));
    Object *result = operate_on_integers(evaluator, operation, a->integer, b->integer);
    const bool stays_bool = operation <= OPERATOR_AND && a->kind == OBJECT_BOOL && b->kind == OBJECT_BOOL;
    return stays_bool ? object_bool(evaluator, result->integer) : result;
}

static Object *repeat(Evaluator *evaluator, Object *sequence, Object *times) {
    const int64_t count = collection_integer(evaluator, times, "a count of repeats");
    evaluator_spend(evaluator, MAX(count, 0));
    Object *result = object_new(evaluator, object_is_text(sequence) ? OBJECT_LIST : sequence->kind);
    const Objects items = object_is_text(sequence) ? (Objects){&sequence, 1, 1} : sequence->items;
    for (int64_t i = 0; i < count * items.count; i++)
        object_append(evaluator, result, items.items[i % items.count]);
    return object_is_text(sequence) ? object_concatenate(evaluator, result->items.count, result->items.items) : result;
}

/* Equality of run-time sizes stays a run-time value. */
static Object *compare_sequences(Evaluator *evaluator, Operator operation, Objects a, Objects b) {
    if (operation == OPERATOR_NOT_EQUAL)
        return operate_not(evaluator, compare_sequences(evaluator, OPERATOR_EQUAL, a, b));
    Object *all = object_bool(evaluator, a.count == b.count);
    for (int i = 0; i < MIN(a.count, b.count) && (operation != OPERATOR_EQUAL || !object_is_bool(all, false)); i++) {
        Object *equal = operate(evaluator, OPERATOR_EQUAL, a.items[i], b.items[i]);
        if (operation == OPERATOR_EQUAL)
            all = operate(evaluator, OPERATOR_AND, all, equal);
        else if (!operate_truth(evaluator, equal))
            return operate(evaluator, operation, a.items[i], b.items[i]);
    }
    return operation == OPERATOR_EQUAL ? all : ordered(evaluator, operation, a.count - b.count);
}

static Object *operate_on_sequences(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    if (operation == OPERATOR_ADD) {
        Object *sum = object_sequence(evaluator, a->kind, a->items.count, a->items.items);
        for (int i = 0; i < b->items.count; i++)
            object_append(evaluator, sum, b->items.items[i]);
        return sum;
    }
    /* In a kernel lists and tuples are one kind. */
    if (!operator_compares(operation) || (a->kind != b->kind && !evaluator->kernel))
        return NULL;
    evaluator_descend(evaluator);
    Object *result = compare_sequences(evaluator, operation, a->items, b->items);
    evaluator->depth--;
    return result;
}

static Object *operate_on_texts(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    if (operation == OPERATOR_ADD)
        return object_concatenate(evaluator, OBJECTS(a, b));
    if (!operator_compares(operation))
        return NULL;
    a = host_settle(evaluator, a, "a number in this string");
    b = host_settle(evaluator, b, "a number in this string");
    const int order = memcmp(a->text, b->text, MIN(a->length, b->length));
    return ordered(evaluator, operation, order ? order : (double)a->length - (double)b->length);
}

static bool has_special_operators(const Object *object) {
    return object->kind == OBJECT_INSTANCE || object->kind == OBJECT_DICT || object->kind == OBJECT_SET ||
           object->kind == OBJECT_CLASS;
}

static Object *operate_specially(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    if (operation == OPERATOR_NOT_EQUAL) {
        Object *equal = operate_specially(evaluator, OPERATOR_EQUAL, a, b);
        return equal ? operate_not(evaluator, equal) : NULL;
    }
    const char *method = syntax_operators[operation].method;
    Object *result = NULL;
    if (has_special_operators(a) || (operation == OPERATOR_REMAINDER && object_is_text(a)))
        result = call_special(evaluator, a, context_format(evaluator->context, "__%s__", method), OBJECTS(b));
    if (result || !has_special_operators(b))
        return result;
    if (operation >= OPERATOR_LESS) /* the mirrored comparison is two rows away */
        method = syntax_operators[operation + (operation < OPERATOR_GREATER ? 2 : -2)].method;
    return call_special(evaluator, b,
                        context_format(evaluator->context, "__%s%s__", operator_compares(operation) ? "" : "r", method),
                        OBJECTS(a));
}

static bool is_numeric(const Object *object) {
    return object_is_number(object) || object->kind == OBJECT_NUMBER || object->kind == OBJECT_TENSOR;
}

/* NULL if the operator does not apply. */
static Object *operate_on_values(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    if (is_numeric(a) && is_numeric(b) && operation != OPERATOR_MATRIX) {
        if (a->kind == OBJECT_TENSOR || b->kind == OBJECT_TENSOR)
            return tensor_operate(evaluator, operation, a, b);
        if (a->kind == OBJECT_NUMBER || b->kind == OBJECT_NUMBER)
            return host_operate(evaluator, operation, a, b);
        return operate_on_numbers(evaluator, operation, a, b);
    }
    if (object_is_sequence(a) && object_is_sequence(b))
        return operate_on_sequences(evaluator, operation, a, b);
    if (object_is_text(a) && object_is_text(b) && operation != OPERATOR_REMAINDER)
        return operate_on_texts(evaluator, operation, a, b);
    if (operation == OPERATOR_MULTIPLY && is_numeric(b) && (object_is_sequence(a) || object_is_text(a)))
        return repeat(evaluator, a, b);
    if (operation == OPERATOR_MULTIPLY && is_numeric(a) && (object_is_sequence(b) || object_is_text(b)))
        return repeat(evaluator, b, a);
    return operate_specially(evaluator, operation, a, b);
}

static bool is_identical(Evaluator *evaluator, Object *a, Object *b) {
    if (a->kind == OBJECT_BOOL && b->kind == OBJECT_NUMBER)
        return is_identical(evaluator, b, a);
    if (a->kind == OBJECT_NUMBER && a->value->type.element == ELEMENT_I1 && b->kind == OBJECT_BOOL)
        return host_decide(evaluator, a) == b->integer;
    return object_identical(a, b);
}

Object *operate(Evaluator *evaluator, Operator operation, Object *a, Object *b) {
    if (operation == OPERATOR_IS || operation == OPERATOR_IS_NOT)
        return object_bool(evaluator, is_identical(evaluator, a, b) == (operation == OPERATOR_IS));
    if (operation == OPERATOR_IN || operation == OPERATOR_NOT_IN)
        return object_bool(evaluator, collection_contains(evaluator, b, a) == (operation == OPERATOR_IN));
    Object *result = operate_on_values(evaluator, operation, a, b);
    if (result)
        return result;
    if (operation != OPERATOR_EQUAL && operation != OPERATOR_NOT_EQUAL)
        refuse_operands(evaluator, operation, a, b);
    return object_bool(evaluator, object_identical(a, b) == (operation == OPERATOR_EQUAL));
}

Object *operate_unary(Evaluator *evaluator, int sign, Object *a) {
    if (a->kind == OBJECT_TENSOR)
        return tensor_operate_unary(evaluator, sign, a);
    Object *result = NULL;
    if (!is_numeric(a))
        result = call_special(evaluator, a, sign == '-' ? "__neg__" : sign == '+' ? "__pos__" : "__invert__", 0, NULL);
    else if (sign == '~')
        result = operate(evaluator, OPERATOR_XOR, a, object_int(evaluator, -1));
    else
        result = operate(evaluator, OPERATOR_MULTIPLY, a, object_int(evaluator, sign == '-' ? -1 : 1));
    if (!result)
        evaluator_raise(evaluator, "TypeError", "'%c' does not apply to %s", sign, object_describe(evaluator, a));
    return result;
}

Object *operate_not(Evaluator *evaluator, Object *a) {
    if (a->kind == OBJECT_NUMBER)
        return host_operate(evaluator, OPERATOR_EQUAL, a, object_bool(evaluator, false));
    if (a->kind != OBJECT_TENSOR)
        return object_bool(evaluator, !operate_truth(evaluator, a));
    tensor_check_logical(evaluator, a, "not");
    return tensor_operate_unary(evaluator, '~', a);
}

bool operate_truth(Evaluator *evaluator, Object *object) {
    switch (object->kind) {
    case OBJECT_NONE: return false;
    case OBJECT_BOOL:
    case OBJECT_INT: return object->integer != 0;
    case OBJECT_FLOAT: return object->real != 0;
    case OBJECT_NUMBER: return host_decide(evaluator, object);
    case OBJECT_STRING: return object->length != 0;
    case OBJECT_TUPLE:
    case OBJECT_LIST:
    case OBJECT_SET:
    case OBJECT_DICT:
    case OBJECT_RANGE: return collection_length(evaluator, object) != 0;
    case OBJECT_TENSOR:
        evaluator_refuse(evaluator, "a constant is needed here, not %s; mark what it comes from as tl.constexpr",
                         object_describe(evaluator, object));
    case OBJECT_INSTANCE: {
        Object *answer = call_special(evaluator, object, "__bool__", 0, NULL);
        if (!answer)
            answer = call_special(evaluator, object, "__len__", 0, NULL);
        return !answer || (is_numeric(answer) && operate_truth(evaluator, answer));
    }
    default: return true;
    }
}
