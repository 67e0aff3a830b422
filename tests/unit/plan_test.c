/* Launch plans, from host IR through bytecode to what they compute. The folder's arithmetic is the reference. */
#include "ir/scalar.h"
#include "runtime/plan_code.h"
#include "tests/unit/runtime_harness.h"

#include <math.h>
#include <string.h>

static const int64_t integers[] = {0,  1, -1, 2, -7, 13, 62, 63, 64, 3037000500, INT64_MAX, INT64_MIN, INT64_MIN + 1,
                                   -64};
static const double reals[] = {0,    1,     -1,     0.5,     2.5,      -3.5,      1e-310,
                               7.25, 1e300, 0x1p63, -0x1p63, INFINITY, -INFINITY, NAN};

static Scalar bits_of(double value) {
    return scalar_from_double(ELEMENT_F64, value);
}

/* An entry that returns the operation on its first arguments. */
static const tile_entry *entry_for(Rig *rig, Opcode opcode, Element element, Element result) {
    const char *type = ir_elements[element].name;
    int field = element == ELEMENT_F64 ? 2 : 1, kind = result == ELEMENT_F64 ? TILE_FLOAT : TILE_INT;
    return rig_entry(rig,
                     context_format(rig->context,
                                    "%%a: %s = argument index=0 field=%d\n%%b: %s = argument index=1 field=%d\n"
                                    "%%r: %s = %s %s\nresult %%r kind=%d",
                                    type, field, type, field, ir_elements[result].name, ir_ops[opcode].name,
                                    ir_ops[opcode].operands == 2 ? "%a, %b" : "%a", kind),
                     NULL, 0);
}

static bool overflows(Opcode opcode, int64_t a, int64_t b) {
    long double x = (long double)a, exact = 0;
    if (opcode == OP_ADD || opcode == OP_SUB)
        exact = opcode == OP_ADD ? x + b : x - b;
    else if (opcode == OP_MUL)
        exact = x * b;
    else if (opcode == OP_NEG || opcode == OP_ABS || (opcode == OP_DIV && b == -1))
        exact = -x;
    else if (opcode == OP_SHL && b >= 0)
        exact = ldexpl(x, (int)MIN(b, 100));
    return exact >= 0x1p63L || exact < -0x1p63L;
}

static void integers_match_the_folder_or_overflow(void **state) {
    const Opcode opcodes[] = {OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_REM, OP_MIN, OP_MAX, OP_NEG, OP_ABS, OP_AND,
                              OP_OR,  OP_XOR, OP_SHL, OP_SHR, OP_CLZ, OP_EQ,  OP_NE,  OP_LT,  OP_LE};
    for (const Opcode *opcode = opcodes; opcode < opcodes + COUNT_OF(opcodes); opcode++) {
        Element result = ir_ops[*opcode].rule == RULE_COMPARE ? ELEMENT_I1 : ELEMENT_I64;
        const tile_entry *entry = entry_for(*state, *opcode, ELEMENT_I64, result);
        for (int i = 0; i < COUNT_OF(integers) * COUNT_OF(integers); i++) {
            int64_t a = integers[i / COUNT_OF(integers)], b = integers[i % COUNT_OF(integers)];
            tile_results results;
            tile_status status = tile_describe(entry, VALUES(INT(a), INT(b)), &results);
            assert_int_equal(status, overflows(*opcode, a, b) ? TILE_INVALID : TILE_OK);
            Scalar expected = scalar_apply(*opcode, result, ELEMENT_I64, 0, (Scalar[]){(Scalar)a, (Scalar)b});
            if (status == TILE_OK && (b != 0 || (*opcode != OP_DIV && *opcode != OP_REM)))
                assert_int_equal(results.items[0].integer, (int64_t)expected);
        }
    }
    tile_results results;
    assert_fails(
        tile_describe(entry_for(*state, OP_MUL, ELEMENT_I64, ELEMENT_I64), VALUES(INT(INT64_MAX), INT(2)), &results),
        TILE_INVALID, "f: 9223372036854775807 * 2 overflows the launcher's 64-bit integers");
}

static void expect_reals(Rig *rig, Opcode opcode, Element result) {
    const tile_entry *entry = entry_for(rig, opcode, ELEMENT_F64, result);
    for (int i = 0; i < COUNT_OF(reals) * COUNT_OF(reals); i++) {
        double a = reals[i / COUNT_OF(reals)], b = reals[i % COUNT_OF(reals)];
        tile_results results;
        assert_ok(tile_describe(entry, VALUES(REAL(a), REAL(b)), &results));
        Scalar expected = scalar_apply(opcode, result, ELEMENT_F64, 0, (Scalar[]){bits_of(a), bits_of(b)});
        if (result != ELEMENT_F64)
            assert_int_equal(results.items[0].integer, (int64_t)expected);
        else if (isnan(scalar_to_double(ELEMENT_F64, expected)))
            assert_true(isnan(results.items[0].real));
        else
            assert_uint_equal(bits_of(results.items[0].real), expected);
    }
}

static void floats_match_the_folder(void **state) {
    const Opcode opcodes[] = {OP_ADD,  OP_SUB,   OP_MUL,  OP_DIV,   OP_REM,   OP_MIN, OP_MAX, OP_NEG, OP_ABS,
                              OP_SQRT, OP_FLOOR, OP_CEIL, OP_TRUNC, OP_ROUND, OP_EQ,  OP_NE,  OP_LT,  OP_LE};
    for (int i = 0; i < COUNT_OF(opcodes); i++)
        expect_reals(*state, opcodes[i], ir_ops[opcodes[i]].rule == RULE_COMPARE ? ELEMENT_I1 : ELEMENT_F64);
    expect_reals(*state, OP_CAST, ELEMENT_I64);
    expect_reals(*state, OP_CAST, ELEMENT_I1);
}

static void library_functions_and_cores(void **state) {
    const tile_entry *entry = rig_entry(*state,
                                        "%c: i64 = cores\n%x: f64 = cast %c\n%y: f64 = argument index=0 field=$float\n"
                                        "%p: f64 = libm %x, %y function=0\n%e: f64 = libm %x function=1\n"
                                        "%l: f64 = libm %x function=2\n%t: f64 = libm %y function=3\n"
                                        "result %p index=0 kind=$real\n"
                                        "result %e index=1 kind=$real\n"
                                        "result %l index=2 kind=$real\n"
                                        "result %t index=3 kind=$real\n",
                                        NULL, 0);
    tile_results results;
    assert_ok(tile_describe(entry, VALUES(INT(2)), &results));
    const double expected[] = {49, exp(7), log(7), 1};
    for (int i = 0; i < COUNT_OF(expected); i++)
        assert_double_equal(results.items[i].real, expected[i], 1e-12);
}

static void loops_carry_values_and_branches_yield_them(void **state) {
    const tile_entry *entry = rig_entry(*state,
                                        "%n: i64 = argument index=0 field=$integer\n"
                                        "%a: i64, %b: i64, %odd: i64 = for %n, %0, %1, %0 (%i: i64, %x: i64, %y: i64, "
                                        "%sum: i64) {\n"
                                        "  %z: i64 = add %x, %y\n %bit: i64 = and %i, %1\n %is: i1 = cast %bit\n"
                                        "  %more: i64 = if %is { %s: i64 = add %sum, %i\n yield %s } { yield %sum }\n"
                                        "  yield %z, %x, %more\n"
                                        "}\n%big: i1 = lt %4, %n\n%pick: i64 = select %big, %a, %b\n"
                                        "result %a index=0 kind=$int\n"
                                        "result %b index=1 kind=$int\n"
                                        "result %odd index=2 kind=$int\n"
                                        "result %pick index=3 kind=$int\n"
                                        "result %big index=5 kind=$bool\n",
                                        NULL, 0);
    const int64_t cases[][5] = {{-3, 0, 1, 0, 1}, {0, 0, 1, 0, 1}, {1, 1, 0, 0, 0}, {10, 55, 34, 25, 55}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tile_results results;
        assert_ok(tile_describe(entry, VALUES(INT(cases[i][0])), &results));
        assert_int_equal(results.count, 6);
        for (int j = 0; j < 4; j++)
            assert_int_equal(results.items[j].integer, cases[i][1 + j]);
        assert_int_equal(results.items[4].kind, TILE_NONE);
        assert_int_equal(results.items[5].kind, TILE_BOOL);
        assert_int_equal(results.items[5].integer, cases[i][0] > 4);
    }
}

static void what_is_unused_cannot_overflow(void **state) {
    const tile_entry *entry = rig_entry(*state,
                                        "%n: i64 = argument index=0 field=$integer\n"
                                        "%a: i64 = mul %n, %n\n%b: i64 = add %a, %1",
                                        NULL, 0);
    assert_ok(tile_describe(entry, VALUES(INT(INT64_MAX)), &(tile_results){0}));
}

static void messages_quote_values(void **state) {
    const tile_entry *entry = rig_entry(*state,
                                        "%n: i64 = argument index=0 field=$integer\n"
                                        "%x: f64 = argument index=1 field=$float\n"
                                        "%t: i64 = argument index=2 field=$dtype\n"
                                        "%ok: i1 = lt %n, %4\n%known: i1 = ne %n, %1\n%named: i1 = ne %n, %0\n"
                                        "require %ok, %n, %x, %t, %ok \"100%s {x} {} {} {dtype} {} {}\"\n"
                                        "require %known, %n miss=1 \"no variant for {}\"\nrequire %named miss=1 \"\"",
                                        NULL, 0);
    tile_value half = {.kind = TILE_DTYPE, .dtype = TILE_BF16};
    tile_results results;
    assert_ok(tile_describe(entry, VALUES(INT(2), REAL(0), half), &results));
    assert_fails(tile_describe(entry, VALUES(INT(5), REAL(0.1), half), &results), TILE_INVALID,
                 "100%s {x} 5 0.1 bf16 False {}");
    assert_fails(tile_describe(entry, VALUES(INT(5), INT(-3), half), &results), TILE_INVALID,
                 "100%s {x} 5 -3.0 bf16 False {}");
    assert_fails(tile_describe(entry, VALUES(INT(1), INT(0), half), &results), TILE_MISS, "no variant for 1");
    assert_fails(tile_describe(entry, VALUES(INT(0), INT(0), half), &results), TILE_MISS,
                 "f was not compiled for these arguments");
}

static void plans_read_their_arguments(void **state) {
    Rig *rig = *state;
    const tile_entry *entry = rig_entry(rig,
                                        "%k: i64 = argument index=3 field=$kind\n"
                                        "%s: i1 = argument index=1 field=$string \"relu\"\n"
                                        "%t: i64 = argument index=0 field=$dtype\n"
                                        "%r: i64 = argument index=0 field=$rank\n"
                                        "%n: i64 = argument index=0 field=$size axis=1\n"
                                        "%d: i64 = argument index=0 field=$stride axis=0\n"
                                        "%p: ptr = argument index=0 field=$data\n"
                                        "%q: ptr = offset %p, %4 scale=-2\n%a: i64 = cast %q\n"
                                        "result %k index=0 kind=$int\n"
                                        "result %s index=1 kind=$int\n"
                                        "result %t index=2 kind=$int\n"
                                        "result %r index=3 kind=$int\n"
                                        "result %n index=4 kind=$int\n"
                                        "result %d index=5 kind=$int\n"
                                        "result %a index=6 kind=$int\n",
                                        NULL, 0);
    DLTensor *tensor = rig_vector(rig, (void *)4096, 1);
    tile_value relu = {.kind = TILE_STRING, .string = "relu"};
    tile_results results;
    assert_fails(tile_describe(entry, VALUES(TENSOR(tensor), relu), &results), TILE_INVALID,
                 "f: argument 'a' is of the wrong kind or rank");
    tensor->ndim = 3;
    tensor->shape = (int64_t[]){2, 3, 5};
    tensor->byte_offset = 20;
    assert_ok(tile_describe(entry, VALUES(TENSOR(tensor), relu), &results));
    const int64_t expected[] = {TILE_NONE, true, TILE_FP32, 3, 3, 15, 4096 + 20 - 8};
    for (int i = 0; i < COUNT_OF(expected); i++)
        assert_int_equal(results.items[i].integer, expected[i]);
    tensor->strides = (int64_t[]){-1, 2, 6};
    relu.string = "gelu";
    assert_ok(tile_describe(entry, VALUES(TENSOR(tensor), relu), &results));
    assert_int_equal(results.items[1].integer, false);
    assert_int_equal(results.items[5].integer, -1);
}

static void overlap_compares_whole_storages(void **state) {
    Rig *rig = *state;
    const tile_entry *entry = rig_entry(rig,
                                        "%a: ptr = argument index=0 field=$data\n"
                                        "%b: ptr = argument index=1 field=$data\n"
                                        "%new: ptr = allocate %4\n"
                                        "%x: i1 = overlap %a, %b\n%y: i1 = overlap %a, %new\n"
                                        "%z: i1 = overlap %new, %new\n%same: i1 = eq %a, %b\n"
                                        "result %x index=0 kind=$bool\n"
                                        "result %y index=1 kind=$bool\n"
                                        "result %z index=2 kind=$bool\n"
                                        "result %same index=3 kind=$bool\n",
                                        NULL, 0);
    float memory[32];
    const struct {
        int start, length, stride;
        bool overlaps;
    } cases[] = {{8, 8, 1, true},  {15, 1, 1, true},  {16, 8, 1, false},  {0, 8, 1, false}, {0, 9, 1, true},
                 {9, 0, 1, false}, {20, 6, -1, true}, {20, 5, -1, false}, {0, 2, 8, true}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        DLTensor *other = rig_vector(rig, memory + cases[i].start, cases[i].length);
        other->strides = (int64_t[]){cases[i].stride};
        tile_results results;
        assert_ok(tile_describe(entry, VALUES(TENSOR(rig_vector(rig, memory + 8, 8)), TENSOR(other)), &results));
        assert_int_equal(results.items[0].integer, cases[i].overlaps);
        assert_false(results.items[1].integer);
        assert_true(results.items[2].integer);
        assert_int_equal(results.items[3].integer, cases[i].start == 8);
    }
}

static void floats_are_rounded_once_for_their_parameters(void **state) {
    Rig *rig = *state;
    BundleKernel kernel = rig_kernel(rig, "k", "(%a: f16, %b: bf16, %c: f32, %d: f64, %e: i1)");
    const Element elements[] = {ELEMENT_F16, ELEMENT_BF16, ELEMENT_F32, ELEMENT_F64, ELEMENT_I1};
    const tile_entry *entry = rig_entry(rig,
                                        "%x: f64 = argument index=0 field=$float\n"
                                        "dispatch %1, %1, %1, %x, %x, %x, %x, %x",
                                        &kernel, 1);
    const double fractions[] = {0,          1,           -1.5,        1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-11 + 0x1p-40,
                                1 + 0x1p-8, 2 - 0x1p-11, 2 - 0x1p-10, -1.1,        INFINITY};
    for (int i = 0; i < COUNT_OF(fractions); i++)
        for (int exponent = -150; exponent <= 150; exponent++) {
            double value = ldexp(fractions[i], exponent);
            rig->recorder.launch_count = 0;
            assert_ok(tile_call(rig->stream, entry, VALUES(REAL(value)), NULL, NULL));
            for (int j = 0; j < COUNT_OF(elements); j++)
                assert_uint_equal(recorded_argument(rig->recorder.launches, j), scalar_from_double(elements[j], value));
        }
    assert_ok(tile_call(rig->stream, entry, VALUES(REAL(NAN)), NULL, NULL));
    for (int j = 0; j < 4; j++)
        assert_true(isnan(scalar_to_double(elements[j], recorded_argument(&rig->recorder.launches[1], j))));
}

static void integers_must_fit_their_parameters(void **state) {
    Rig *rig = *state;
    const struct {
        const char *type;
        int64_t least, most;
    } types[] = {{"i8", INT8_MIN, INT8_MAX}, {"i16", INT16_MIN, INT16_MAX}, {"i32", INT32_MIN, INT32_MAX},
                 {"u8", 0, UINT8_MAX},       {"u16", 0, UINT16_MAX},        {"u32", 0, UINT32_MAX}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        BundleKernel kernel = rig_kernel(rig, "k", context_format(rig->context, "(%%a: %s)", types[i].type));
        const tile_entry *entry = rig_entry(rig,
                                            "%n: i64 = argument index=0 field=$integer\n"
                                            "dispatch %1, %1, %1, %n",
                                            &kernel, 1);
        assert_ok(tile_call(rig->stream, entry, VALUES(INT(types[i].least)), NULL, NULL));
        assert_ok(tile_call(rig->stream, entry, VALUES(INT(types[i].most)), NULL, NULL));
        assert_uint_equal(recorded_argument(&rig->recorder.launches[(2 * i) + 1], 0), types[i].most);
        assert_int_equal(tile_call(rig->stream, entry, VALUES(INT(types[i].least - 1)), NULL, NULL), TILE_INVALID);
        assert_fails(tile_call(rig->stream, entry, VALUES(INT(types[i].most + 1)), NULL, NULL), TILE_INVALID,
                     context_format(rig->context, "f: kernel 'k' is passed %lld, which its %s parameter cannot hold",
                                    (long long)types[i].most + 1, types[i].type));
    }
}

static void parameters_are_aligned_and_late_constants_follow(void **state) {
    Rig *rig = *state;
    BundleKernel kernel =
        rig_kernel(rig, "k", "late=[-2,9] (%a: i1, %b: i16, %c: ptr, %d: u8, %e: f32, %f: i32, %g: i32)");
    const tile_entry *entry =
        rig_entry(rig, "%p: ptr = constant 0\ndispatch %1, %1, %1, %4, %4, %p, %1, %4", &kernel, 1);
    assert_ok(tile_call(rig->stream, entry, NULL, 0, NULL, NULL));
    const RecordedLaunch *launch = rig->recorder.launches;
    const uint64_t offsets[] = {32, 34, 40, 48, 52, 56, 60}, values[] = {1, 4, 0, 1, 0x40800000, 0xfffffffe, 9};
    assert_int_equal(launch->kernel->block_bytes, 64);
    for (int i = 0; i < COUNT_OF(offsets); i++) {
        assert_uint_equal(launch->kernel->parameters[i].offset, offsets[i]);
        assert_uint_equal(recorded_argument(launch, i), values[i]);
    }
}

static void a_call_has_limits(void **state) {
    Rig *rig = *state;
    BundleKernel kernel = rig_kernel(rig, "k", "");
    const struct {
        const char *body;
        int64_t most;
        const char *message;
    } cases[] = {
        {"for %n (%i: i64) { yield }", PLAN_MAX_ITERATIONS, "f: a launcher's loops may run at most 4194304 times"},
        {"for %n (%i: i64) { %p: ptr = allocate %1\n yield }", PLAN_MAX_ALLOCATIONS,
         "f: a call may allocate at most 3500 tensors"},
        {"for %n (%i: i64) { dispatch %1, %1, %1\n yield }", PLAN_MAX_DISPATCHES,
         "f: a call may launch at most 262144 kernels"},
        {"dispatch %1, %n, %1", INT32_MAX,
         "f: axis 1 of the grid of 'k' is 2147483648; it must be from 0 to 2147483647"},
        {"%p: ptr = allocate %n", (int64_t)1 << 50, "f: cannot allocate 1125899906842625 bytes"},
        {"%p: ptr = allocate %1\n%q: ptr = offset %p, %n scale=1\n%x: i1 = overlap %p, %q\nresult %x kind=$bool",
         (int64_t)1 << 50, "f: an offset of 1125899906842625 elements lies outside any memory"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *body =
            context_format(rig->context, "%s%s", "%n: i64 = argument index=0 field=$integer\n", cases[i].body);
        const tile_entry *entry = rig_entry(rig, body, &kernel, 1);
        tile_results results;
        assert_ok(tile_describe(entry, VALUES(INT(cases[i].most)), &results));
        assert_fails(tile_describe(entry, VALUES(INT(cases[i].most + 1)), &results), TILE_INVALID, cases[i].message);
    }
}

typedef struct {
    const char *body, *signature, *message;
} Refusal;

typedef struct {
    Rig *rig;
    const Refusal *refusal;
} Writing;

static void write_refused(Context *context, void *data) {
    (void)context;
    const Writing *writing = data;
    BundleKernel kernel = rig_kernel(writing->rig, "k", writing->refusal->signature);
    rig_write(writing->rig, writing->refusal->body, &kernel, 1);
}

static void the_writer_refuses_what_a_plan_cannot_hold(void **state) {
    Rig *rig = *state;
    Text many = {0}, passed = {0};
    text_printf(rig->context, &passed, "dispatch %%1, %%1, %%1");
    for (int i = 0; i <= TILE_MAX_KERNEL_PARAMETERS; i++) {
        text_printf(rig->context, &many, "%s%%p%d: i32%s", i ? ", " : "(", i,
                    i < TILE_MAX_KERNEL_PARAMETERS ? "" : ")");
        text_printf(rig->context, &passed, ", %%1");
    }
    const Refusal refusals[] = {
        {"result %1 index=32 kind=$int", "", "test.ir:5:1: error: a launcher can return at most 32 values"},
        {"result kind=$text", "", "test.ir:5:1: error: a launcher cannot return a string"},
        {"result %0, %0, %1,%1,%1,%1,%1,%1,%1,%1,%1, %1,%1,%1,%1,%1,%1,%1,%1,%1 kind=$tensor", "",
         "test.ir:5:1: error: a returned tensor can have at most 8 dimensions"},
        {"%n: i32 = cast %1\nresult %n kind=$int", "", "test.ir:5:1: error: a launch plan cannot hold 'cast' on i32"},
        {"%n: i64 = mulhi %1, %1\nresult %n kind=$int", "",
         "test.ir:5:1: error: a launch plan cannot hold 'mulhi' on i64"},
        {"dispatch %1, %1, %1 variant=1", "", "test.ir:5:1: error: a plan dispatches variant 1, which has no kernel"},
        {"dispatch %1, %1, %1", "(%a: i32)", "test.ir:5:1: error: a plan passes the wrong number of values to 'k'"},
        {"dispatch %1, %1, %1, %1", "(%a: f8e5)",
         "test.ir:1:1: error: kernel 'k' cannot take a scalar of type f8e5; pass it as fp32"},
        {"dispatch %1, %1, %1", "scratch_bytes=2000000000",
         "test.ir:1:1: error: one program of kernel 'k' needs more than 1024 MiB of memory"},
        {passed.bytes, many.bytes,
         "test.ir:1:1: error: kernel 'k' has 501 run-time parameters; at most 500 are supported"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        assert_false(context_protect(rig->context, write_refused, &(Writing){rig, &refusals[i]}));
        const char *error = context_error(rig->context);
        assert_string_equal(context_copy(rig->context, error, strcspn(error, "\n")), refusals[i].message);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(integers_match_the_folder_or_overflow),
        RIG_TEST(floats_match_the_folder),
        RIG_TEST(library_functions_and_cores),
        RIG_TEST(loops_carry_values_and_branches_yield_them),
        RIG_TEST(what_is_unused_cannot_overflow),
        RIG_TEST(messages_quote_values),
        RIG_TEST(plans_read_their_arguments),
        RIG_TEST(overlap_compares_whole_storages),
        RIG_TEST(floats_are_rounded_once_for_their_parameters),
        RIG_TEST(integers_must_fit_their_parameters),
        RIG_TEST(parameters_are_aligned_and_late_constants_follow),
        RIG_TEST(a_call_has_limits),
        RIG_TEST(the_writer_refuses_what_a_plan_cannot_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
