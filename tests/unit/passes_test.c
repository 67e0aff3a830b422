/* Single passes, on IR written as text. Whole kernels are tested by running them, in tests/end_to_end and tests/fuzz.
 */
#include "codegen/targets.h"
#include "ir/print.h"
#include "passes/pass.h"
#include "tests/unit/ir_harness.h"

#include <string.h>

typedef Function *Pass(const Job *, Function *);

static const PassOptions options = {.level = 3, .verify = true, .last_level = LEVEL_LANE};

static const char *after_on(Context *context, const Target *target, const char *text, Pass *const *passes) {
    const Job job = {context, target, &options, {0}};
    Function *function = harness_parse(context, text);
    for (; *passes; passes++)
        function = pass_done(&job, "the pass under test", (*passes)(&job, function));
    return ir_print(context, function);
}

#define AFTER(text, ...) after_on(*state, target_find("vulkan", "matrix16"), text, (Pass *[]){__VA_ARGS__, NULL})

static int occurrences(const char *text, const char *fragment) {
    int count = 0;
    for (text = strstr(text, fragment); text; text = strstr(text + 1, fragment))
        count++;
    return count;
}

#define assert_occurs(text, fragment, count)                                                                           \
    do {                                                                                                               \
        if (occurrences(text, fragment) != (count))                                                                    \
            fail_msg("expected %d of \"%s\" in\n%s", count, fragment, text);                                           \
    } while (0)

/* A kernel that stores zeros at %p + %index, where `index` defines that i32[64] from %i, %n and %lanes. */
static const char *storing_at(Context *context, const char *index) {
    return context_format(context,
                          "function tile \"k\" (%%base: ptr, %%size: i32) {\n"
                          "%%p: ptr = assume %%base multiple=16\n"
                          "%%i: i32 = program_id\n"
                          "%%lanes: i32[64] = iota\n"
                          "%%n: i32[64] = broadcast %%size\n"
                          "%s\n"
                          "%%ps: ptr[64] = broadcast %%p\n"
                          "%%at: ptr[64] = offset %%ps, %%index scale=4\n"
                          "%%zero: f32 = constant 0\n"
                          "%%zeros: f32[64] = broadcast %%zero\n"
                          "%%yes: i1 = constant 1\n"
                          "%%all: i1[64] = broadcast %%yes\n"
                          "store %%at, %%zeros, %%all\n"
                          "yield }",
                          index);
}

static void offsets_widen_only_if_they_might_overflow(void **state) {
    assert_occurs(AFTER(storing_at(*state, "%index: i32[64] = add %lanes, %lanes"), widen), "i64", 0);
    assert_occurs(AFTER(storing_at(*state, "%index: i32[64] = mul %lanes, %n"), widen), "i64[64] = mul", 1);
    const char *hashed = storing_at(*state, "%big: i32[64] = mul %lanes, %n\n%index: i32[64] = xor %big, %lanes");
    assert_occurs(AFTER(hashed, widen), "i64", 0);
}

static void runs_are_as_long_as_alignment_is_proved(void **state) {
    const char *shifted = "%%c: i32 = constant %d\n%%s: i32 = mul %%size, %%c\n%%ss: i32[64] = broadcast %%s\n"
                          "%%index: i32[64] = add %%ss, %%lanes";
    for (int multiple = 1; multiple <= 4; multiple *= 2) {
        const char *text = storing_at(*state, context_format(*state, shifted, multiple));
        const char *expected = context_format(*state, "run=%d align=%d", multiple, 4 * multiple);
        assert_occurs(AFTER(text, widen, raise_accesses), expected, 1);
    }
    assert_occurs(AFTER(storing_at(*state, "%index: i32[64] = add %lanes, %lanes"), raise_accesses), "run=", 0);
}

static const char *const advancing = "function tile \"k\" (%p: ptr, %n: i32, %step: i32) {\n"
                                     "%ps: ptr[64] = broadcast %p\n"
                                     "%steps: i32[64] = broadcast %step\n"
                                     "%zero: f32 = constant 0\n"
                                     "%zeros: f32[64] = broadcast %zero\n"
                                     "%yes: i1 = constant 1\n"
                                     "%all: i1[64] = broadcast %yes\n"
                                     "%end: ptr[64] = for %n, %ps (%i: i32, %at: ptr[64]) {\n"
                                     "  %x: f32[64] = load %at, %all, %zeros\n"
                                     "  %next: ptr[64] = offset %at, %steps scale=4\n"
                                     "  store %next, %x, %all\n"
                                     "  yield %next\n"
                                     "}\n"
                                     "yield }";

static void a_pointer_that_only_advances_is_not_carried(void **state) {
    assert_occurs(AFTER(advancing, simplify), "ptr[64] = for", 1);
    assert_occurs(AFTER(advancing, close_inductions), " = for", 0);
}

static void accesses_that_may_meet_get_barriers(void **state) {
    assert_occurs(AFTER(advancing, close_inductions, lay_out, allocate, synchronise), "barrier global", 2);
    assert_occurs(AFTER(storing_at(*state, "%index: i32[64] = add %lanes, %n"), lay_out, synchronise), "barrier", 0);
}

/* A loop that multiplies size x 32 tiles by 32 x size ones. */
static const char *multiplying(Context *context, int size) {
    const char *a = context_format(context, "[%d,32]", size);
    const char *b = context_format(context, "[32,%d]", size);
    const char *c = context_format(context, "[%d,%d]", size, size);
    Text text = {0};
    text_printf(context, &text,
                "function tile \"k\" (%%in: ptr, %%out: ptr, %%n: i32) {\n"
                "%%p: ptr = assume %%in multiple=16\n"
                "%%yes: i1 = constant 1\n%%half: f16 = constant 0\n%%zero: f32 = constant 0\n"
                "%%zeros: f32%s = broadcast %%zero\n"
                "%%sum: f32%s = for %%n, %%zeros (%%i: i32, %%c: f32%s) {\n"
                "%%q: ptr = offset %%p, %%i scale=64\n",
                c, c, c);
    for (int operand = 0; operand < 2; operand++) {
        const char *shape = operand ? b : a;
        const char x = operand ? 'b' : 'a';
        text_printf(context, &text, "%%%c1: i32[%d] = iota\n", x, operand ? size : 32);
        text_printf(context, &text, "%%%c2: i32%s = broadcast %%%c1 [1]\n", x, shape, x);
        text_printf(context, &text, "%%%c3: ptr%s = broadcast %%q\n", x, shape);
        text_printf(context, &text, "%%%c4: ptr%s = offset %%%c3, %%%c2 scale=2\n", x, shape, x, x);
        text_printf(context, &text, "%%%c5: i1%s = broadcast %%yes\n", x, shape);
        text_printf(context, &text, "%%%c6: f16%s = broadcast %%half\n", x, shape);
        text_printf(context, &text, "%%%c: f16%s = load %%%c4, %%%c5, %%%c6\n", x, shape, x, x, x);
    }
    text_printf(context, &text,
                "%%d: f32%s = dot %%a, %%b, %%c\nyield %%d }\n"
                "%%to: ptr%s = broadcast %%out\n%%all: i1%s = broadcast %%yes\nstore %%to, %%sum, %%all\nyield }",
                c, c, c);
    return text.bytes;
}

static void a_pipelined_loop_has_one_barrier_and_keeps_its_sums_in_matrices(void **state) {
    Target roomy = *target_find("vulkan", "matrix16");
    roomy.shared_bytes = 48 << 10;
    const char *text = after_on(*state, &roomy, multiplying(*state, 128),
                                (Pass *[]){raise_accesses, lay_out, pipeline, allocate, synchronise, NULL});
    assert_occurs(text, "ring slots=2", 2);
    assert_occurs(text, "copy_async", 4);
    const char *loop = strstr(text, " = for ");
    const char *after_loop = strstr(loop, "yield");
    assert_int_equal(occurrences(loop, "barrier") - occurrences(after_loop, "barrier"), 1);
    assert_int_equal(occurrences(loop, "move"), occurrences(after_loop, "move"));
}

static void asynchronous_copies_run_further_ahead(void **state) {
    Pass *const passes[] = {raise_accesses, lay_out, pipeline, allocate, synchronise, vectorise, NULL};
    const char *text = after_on(*state, target_find("cuda", "sm_80"), multiplying(*state, 128), passes);
    assert_occurs(text, "copy_commit", 6);
    assert_occurs(text, "copy_wait pending=2", 1);
}

static void dots_are_cut_to_fit_shared_memory(void **state) {
    assert_occurs(AFTER(multiplying(*state, 128), split_dots), "slice", 0);
    assert_occurs(AFTER(multiplying(*state, 512), split_dots), "slice", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(offsets_widen_only_if_they_might_overflow),
        cmocka_unit_test(runs_are_as_long_as_alignment_is_proved),
        cmocka_unit_test(a_pointer_that_only_advances_is_not_carried),
        cmocka_unit_test(accesses_that_may_meet_get_barriers),
        cmocka_unit_test(a_pipelined_loop_has_one_barrier_and_keeps_its_sums_in_matrices),
        cmocka_unit_test(asynchronous_copies_run_further_ahead),
        cmocka_unit_test(dots_are_cut_to_fit_shared_memory),
    };
    return cmocka_run_group_tests(tests, harness_open, harness_close);
}
