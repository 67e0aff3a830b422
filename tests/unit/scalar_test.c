/* The arithmetic that every device is compared with, against values known from the formats' definitions. */
#include "ir/scalar.h"

#include <math.h>
#include <setjmp.h>

#include <cmocka.h>

static Scalar apply(Opcode opcode, Element element, int64_t a, int64_t b) {
    const Scalar operands[] = {scalar_from_integer(element, a), scalar_from_integer(element, b)};
    return scalar_apply(opcode, element, element, 0, operands);
}

static Scalar cast(Element to, Element from, Scalar bits, bool toward_zero) {
    return scalar_apply(OP_CAST, to, from, toward_zero, &bits);
}

static void every_narrow_float_survives_a_round_trip(void **state) {
    (void)state;
    const Element formats[] = {ELEMENT_F8E4, ELEMENT_F8E5, ELEMENT_F16, ELEMENT_BF16};
    for (int f = 0; f < COUNT_OF(formats); f++) {
        for (Scalar bits = 0; bits >> ir_elements[formats[f]].bits == 0; bits++) {
            const double value = scalar_to_double(formats[f], bits);
            if (isfinite(value))
                assert_int_equal(scalar_from_double(formats[f], value), bits);
        }
    }
}

static void narrowing_rounds_once_to_even(void **state) {
    (void)state;
    assert_int_equal(scalar_from_double(ELEMENT_F16, 1), 0x3C00);
    assert_int_equal(scalar_from_double(ELEMENT_F16, 1 + 0x1p-11), 0x3C00);
    assert_int_equal(scalar_from_double(ELEMENT_F16, 1 + 0x1p-11 + 0x1p-40), 0x3C01);
    assert_int_equal(scalar_from_double(ELEMENT_F16, 1 + 0x3p-11), 0x3C02);
    assert_int_equal(scalar_from_double(ELEMENT_F16, 0x1p-24), 0x0001);
    assert_int_equal(scalar_from_double(ELEMENT_F16, 0x1p-25), 0x0000);
    assert_int_equal(scalar_from_double(ELEMENT_F16, 65519), 0x7BFF);
    assert_int_equal(scalar_from_double(ELEMENT_F16, -65520), 0xFC00);
    assert_int_equal(cast(ELEMENT_F16, ELEMENT_F64, scalar_from_double(ELEMENT_F64, 1e9), true), 0x7BFF);
    assert_int_equal(scalar_from_integer(ELEMENT_F32, ((int64_t)1 << 60) + ((int64_t)1 << 36) + 1), 0x5D800001);
}

static void fp8_and_integers_saturate(void **state) {
    (void)state;
    assert_true(scalar_to_double(ELEMENT_F8E4, scalar_from_double(ELEMENT_F8E4, INFINITY)) == 448);
    assert_true(scalar_to_double(ELEMENT_F8E5, scalar_from_double(ELEMENT_F8E5, -1e9)) == -57344);
    assert_true(isnan(scalar_to_double(ELEMENT_F8E4, 0x7F)));
    assert_int_equal(scalar_from_double(ELEMENT_I8, 1e3), 127);
    assert_int_equal(scalar_from_double(ELEMENT_I64, -1e30), INT64_MIN);
    assert_int_equal(scalar_from_double(ELEMENT_U32, -5), 0);
    assert_int_equal(scalar_from_double(ELEMENT_I32, NAN), 0);
    assert_int_equal(scalar_from_double(ELEMENT_I32, -2.9), -2);
}

static void integers_wrap_and_never_trap(void **state) {
    (void)state;
    assert_int_equal(apply(OP_ADD, ELEMENT_I8, 127, 1), -128);
    assert_int_equal(apply(OP_ADD, ELEMENT_I1, 1, 1), 0);
    assert_int_equal(apply(OP_DIV, ELEMENT_I32, -7, 2), -3);
    assert_int_equal(apply(OP_REM, ELEMENT_I32, -7, 2), -1);
    assert_int_equal(apply(OP_DIV, ELEMENT_I64, INT64_MIN, -1), INT64_MIN);
    assert_int_equal(apply(OP_SHL, ELEMENT_U32, 1, 32), 0);
    assert_int_equal(apply(OP_SHR, ELEMENT_I32, -8, 100), -1);
    assert_int_equal(apply(OP_MULHI, ELEMENT_I32, -1, 2), 1);
    assert_int_equal(apply(OP_CLZ, ELEMENT_U16, 1, 0), 15);
    assert_int_equal(cast(ELEMENT_I64, ELEMENT_U32, UINT32_MAX, false), UINT32_MAX);
}

static void identities_leave_every_value_alone(void **state) {
    (void)state;
    const Opcode opcodes[] = {OP_ADD, OP_MUL, OP_MIN, OP_MAX};
    const Element elements[] = {ELEMENT_I1, ELEMENT_I8, ELEMENT_U8, ELEMENT_F8E4};
    for (int o = 0; o < COUNT_OF(opcodes); o++) {
        for (int e = 0; e < COUNT_OF(elements); e++) {
            for (uint8_t byte = 0; byte < UINT8_MAX; byte++) {
                const Scalar operands[] = {scalar_identity(opcodes[o], elements[e]), scalar_read(elements[e], &byte)};
                assert_int_equal(scalar_apply(opcodes[o], elements[e], elements[e], 0, operands), operands[1]);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_narrow_float_survives_a_round_trip),
        cmocka_unit_test(narrowing_rounds_once_to_even),
        cmocka_unit_test(fp8_and_integers_saturate),
        cmocka_unit_test(integers_wrap_and_never_trap),
        cmocka_unit_test(identities_leave_every_value_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
