/* The printer, the parser and the verifier. */
#include "tests/unit/ir_harness.h"

#include "ir/builder.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/scalar.h"
#include "ir/verify.h"

#include <string.h>

static const char mapped[] = "function mapped \"k\" disjoint=1 threads=64 subgroup_size=32 shared_bytes=4096 "
                             "scratch_bytes=2048 (%0: ptr, %1: i32) {\n"
                             "  %2: f32 = constant -0.1\n"
                             "  %3: f32[4,100] = broadcast %2\n"
                             "  %4: f32[4,100] registers <r2 w2/1, r1 l32/1 v4> = move %3\n"
                             "  %5: f32[4,100] shared <r2 w2/1, r4 l32/1> at 64+1664[104,1] = move %4\n"
                             "  %6: f32[100,4] shared scratch 0+1600[4,1] = broadcast %5 [1,0]\n"
                             "  %7: f32[2,100] = reduce %4 partial=1 <r2 w2/1, r1 l32/1 v4> (%8: f32, %9: f32) {\n"
                             "    yield %8\n"
                             "  }\n"
                             "  %10: i1 = constant 1\n"
                             "  %11: f32 = atomic %0, %2, %10 kind=exchange relaxed=1\n"
                             "  yield\n"
                             "}\n";

static const char lane[] = "function lane \"k\" threads=8 subgroup_size=8 late=[7,-3] (%0: i32, %1: i32) {\n"
                           "  %2: 3*f16[16,8].c = array\n"
                           "  %3: i32 = for %0, %1 rolled=1 (%4: i32, %5: i32) {\n"
                           "    %6: i32 = lane_fold %5 opcode=max lanes=4\n"
                           "    yield %6\n"
                           "  }\n"
                           "  yield\n"
                           "}\n";

static const char host[] = "located function host \"go\" @0:1:1 {\n"
                           "  %0: i64 example -5 = argument index=1 field=1 @0:3:5\n"
                           "  %1: i1 = lt %0, %0\n"
                           "  require %1, %0 \"a \\\"{}\\\" \\\\ \\x0a\" @1:1:2\n"
                           "  choice label \"{}\" {\n"
                           "    launch %0, %0, %0, %0 function tile \"k\" @0:3:1 (%0: u8) {\n"
                           "      yield\n"
                           "    }\n"
                           "    yield\n"
                           "  } label \"\" {\n"
                           "    yield\n"
                           "  }\n"
                           "  %2: i64 = neg %0\n"
                           "  yield\n"
                           "}\n"
                           "source \"a.tile\"\n"
                           "  1 \"def go(n):\"\n"
                           "  3 \"    \xC3\xA9(n)\"\n"
                           "source \"b.tile\"\n"
                           "  1 \"x\"\n";

static void text_survives_parsing(void **state) {
    assert_string_equal(ir_print(*state, harness_parse(*state, mapped)), mapped);
    assert_string_equal(ir_print(*state, harness_parse(*state, lane)), lane);
    assert_string_equal(ir_print_with(*state, harness_parse(*state, host), PRINT_LOCATIONS), host);
    assert_null(strchr(ir_print(*state, harness_parse(*state, host)), '@'));
    assert_non_null(
        strstr(ir_print_with(*state, harness_parse(*state, lane), PRINT_WITHOUT_LATE_VALUES), "late=[0,0]"));
}

static void numbers_follow_appearance(void **state) {
    Function *function = harness_parse(*state, "function tile \"k\" (%n: i32) { %a: i32 = neg %n # comment\n yield }");
    Builder builder = ir_builder(*state, function);
    ir_build_before(&builder, function->body->first);
    ir_i32(&builder, 7);
    assert_string_equal(ir_print(*state, function),
                        "function tile \"k\" (%0: i32) {\n  %1: i32 = constant 7\n  %2: i32 = neg %0\n  yield\n}\n");
}

static void constants_keep_their_bits(void **state) {
    (void)state;
    for (Element element = 0; element < ELEMENT_SPTR; element++) {
        Context *context = context_create();
        for (uint64_t i = 0; i < 1000; i++) {
            const uint64_t pattern = i < 256 ? i << (element_bytes(element) * 8 - 8) : i * UINT64_C(0x9E3779B97F4A7C15);
            const Scalar bits = scalar_read(element, &pattern);
            const char *text = context_format(context, "function tile \"k\" { %%c: %s = constant %s\n yield }",
                                              ir_elements[element].name, ir_print_scalar(context, element, bits));
            assert_int_equal(harness_parse(context, text)->body->first->attributes[0], bits);
        }
        context_destroy(context);
    }
}

static void cut_or_damaged_text_is_refused_or_valid(void **state) {
    (void)state;
    const char *const texts[] = {mapped, lane, host};
    int refused = 0, tried = 0;
    for (int t = 0; t < COUNT_OF(texts); t++)
        for (size_t at = 0; texts[t][at]; at++) {
            Context *context = context_create();
            for (const char *byte = "\0"
                                    "09-%} ",
                            *end = byte + 7;
                 byte < end; byte++, tried++) {
                char *text = context_copy(context, texts[t], strlen(texts[t]));
                text[at] = *byte;
                Function *function;
                refused += harness_try_parse(context, text, &function) != NULL;
            }
            context_destroy(context);
        }
    assert_true(refused > tried / 2);
}

typedef struct {
    const char *level, *body;
    int line; /* of the body */
    const char *message;
} Refusal;

static void expect_refusals(Context *context, const Refusal *refusals, int count) {
    for (const Refusal *refusal = refusals; refusal < refusals + count; refusal++) {
        const char *text = context_format(context,
                                          "function %s \"k\" threads=64 subgroup_size=32 shared_bytes=64 "
                                          "(%%p: ptr, %%n: i32, %%f: f32, %%b: i1) {\n%s\n yield }",
                                          refusal->level, refusal->body);
        Function *function;
        harness_expect_error(harness_try_parse(context, text, &function), 1 + refusal->line, refusal->message);
    }
}

static void syntax_errors_are_located(void **state) {
    static const Refusal refusals[] = {
        {"tyle", "", 0, "1:10: error: expected a level"},
        {"tile", "%a: i33 = neg %n", 1, "2:5: error: expected a type"},
        {"tile", "%a: i32 = negate %n", 1, "2:11: error: expected an operation"},
        {"tile", "%a: i32 = neg %m", 1, "2:15: error: %m is not defined"},
        {"tile", "%n: i32 = neg %n", 1, "2:1: error: %n is defined twice"},
        {"tile", "%a: i32 = neg %n fast=1", 1, "2:18: error: expected an attribute of `neg`"},
        {"tile", "%a: i64 = constant 18446744073709551616", 1, "needs more than 64 bits"},
        {"tile", "%a: i32[4294967296] = iota", 1, "expected a number from"},
        {"tile", "%a: i32[1,1,1,1,1,1,1] = iota", 1, "expected `]`"},
        {"tile", "barrier \"\\q\"", 1, "after a backslash"},
        {"tile", "yield } more", 1, "expected the text's end"},
    };
    expect_refusals(*state, refusals, COUNT_OF(refusals));
    Text deep = {0};
    for (int i = 0; i < IR_MAX_TEXT_DEPTH; i++)
        text_printf(*state, &deep, "if %%b {");
    expect_refusals(*state, &(Refusal){"tile", deep.bytes, 1, "regions nest more than 1000 deep"}, 1);
}

#define TILE "%t: f32[4,8] = broadcast %f\n"

static void broken_rules_are_found(void **state) {
    static const Refusal refusals[] = {
        {"tile", "%a: i32 = add %n, %f", 1,
         "invalid IR in k after parsing: operand 1 is f32 and should be i32\n  in: %4: i32 = add %1, %2\n  of: i32, "
         "f32"},
        {"tile", "%a: i32 = add %n", 1, "it has 1 operands and needs 2"},
        {"tile", "%a: f32 = and %f, %f", 1, "it takes only integers"},
        {"tile", "%a: i32 = sqrt %n", 1, "it takes only floats"},
        {"tile", "%a: ptr = add %p, %p", 1, "it takes no pointers"},
        {"tile", "%a: i32 = lt %n, %n", 1, "result 0 is i32 and should be i1"},
        {"tile", "%a: i32 = cast %p", 1, "only to and from 64-bit integers"},
        {"tile", "%a: i64 = bitcast %f", 1, "a bitcast keeps the width"},
        {"tile", "%a: i8 = constant 200", 1, "not extended as its type says"},
        {"tile", "%a: i32 = thread", 1, "`thread` does not exist at the tile level"},
        {"tile", "%a: i32[0] = iota", 1, "extents must be positive"},
        {"tile", "%a: i32 = program_id axis=3", 1, "axis 3 does not exist"},
        {"tile", "if %b { %a: i32 = neg %n\n yield } { yield }\n %c: i32 = neg %a", 3, "operand 0 is not in scope"},
        {"tile", "%a: i32 = if %b { yield %a } { yield %n }", 1, "operand 0 is not in scope"},
        {"tile", "%a: i32 = if %b { yield %f } { yield %n }", 1, "yielded value 0 is f32 and should be i32"},
        {"tile", "if %b { barrier } { yield }", 1, "a region ends with its one yield"},
        {"tile", "%a: i32 = for %n, %n (%i: i32) { yield %i }", 1, "it has 1 of parameter and needs 2"},
        {"tile", "while { yield %n } { yield }", 1, "its first region yields one i1"},
        {"tile", TILE "%a: f32[8,4] = broadcast %t [0,1]", 2, "axis 0 changes its extent"},
        {"tile", TILE "%a: f32[31] = reshape %t", 2, "keeps the number of elements"},
        {"tile", TILE "%a: f32[4,8] = dot %t, %t, %t", 2, "shapes do not multiply"},
        {"tile", TILE "%a: f32[4] = reduce %t (%x: f32, %y: f32) { yield %x }", 2, "is f32[4] and should be f32[8]"},
        {"tile", TILE "%a: f32[8] = reduce %t (%x: f32, %y: f32) { barrier\n yield %x }", 2, "only pure operations"},
        {"tile", "%a: i1 = load %p, %b, %b", 1, "memory holds no i1 or pointer"},
        {"tile", "store %p, %f, %b run=4", 1, "not raised has no run"},
        {"tile", "%a: f32 = atomic %p, %f, %b kind=max", 1, "on floats there are only"},
        {"tile", "%a: i32[4] shared = iota", 1, "homes exist only at the mapped level"},
        {"mapped", "%a: i32[4] registers = iota", 1, "a tile in registers needs a layout"},
        {"mapped", "%a: i32[65] registers <r1 w2/1 l32/1> = iota", 1, "a layout does not cover axis 0"},
        {"mapped", "%a: i32[4] registers <r1 l4/16> = iota", 1, "needs more lanes than there are"},
        {"mapped", "%a: i32[4] registers <r1 l6/1> = iota", 1, "lanes must be a power of two"},
        {"mapped", "%a: f32[4,4] registers <r1 l4/1, r1 l4/2> = broadcast %f", 1, "use the same lanes"},
        {"mapped", "%a: f32[4,4] registers <r1 v4, r1 v4> = broadcast %f", 1, "vectors along two axes"},
        {"mapped", "%a: i32[4] shared at 52+16[1] = iota", 1, "ends past the block's shared memory"},
        {"mapped", "%a: i32[4] shared at 0+16[2] = iota", 1, "larger than its placement"},
        {"mapped", "%r: f32[4] shared = ring slots=2\n %a: f32[4] = neg %r", 2, "only `copy_async` and `await` use"},
        {"mapped",
         TILE "%r: f32[4,8] = ring slots=2\n %k: f32[4,8] flight = copy_async %t, %r, %n\n %a: f32[4,8] = neg %k", 4,
         "a token may only be carried or awaited"},
        {"lane", "%a: ptr[2] = broadcast %p", 1, "pointers are never vectors"},
        {"lane", "%a: f32[3] = vector %f, %f", 1, "too few operands"},
        {"lane", "if %b { %a: 4*f32 = array\n yield } { yield }", 1, "in the outermost region"},
        {"lane", "%a: f32 = read %p", 1, "an alignment is a power of two"},
        {"lane", "%a: f32 = shuffle %f xor=32", 1, "reaches outside the subgroup"},
        {"lane", "%a: f32 = lane_fold %f opcode=xor lanes=2", 1, "it folds with add, min or max"},
        {"lane", "%a: f16[8,8].a = matrix_read %p pitch=24", 1, "a pitch is a multiple of 16"},
        {"host", "", 0, "a host function has no parameters"},
    };
    expect_refusals(*state, refusals, COUNT_OF(refusals));
}

static void verify_after_a_pass(Context *context, void *function) {
    ir_verify(context, function, "a pass");
}

static void a_removed_definition_is_found(void **state) {
    Function *function =
        harness_parse(*state, "function tile \"k\" { %a: i32 = constant 1\n %b: i32 = neg %a\n yield }");
    ir_remove(function->body->first);
    assert_false(context_protect(*state, verify_after_a_pass, function));
    harness_expect_error(context_error(*state), 2, "after a pass: operand 0 is not in scope\n  in: %0: i32 = neg %?0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_survives_parsing),         cmocka_unit_test(numbers_follow_appearance),
        cmocka_unit_test(constants_keep_their_bits),     cmocka_unit_test(cut_or_damaged_text_is_refused_or_valid),
        cmocka_unit_test(syntax_errors_are_located),     cmocka_unit_test(broken_rules_are_found),
        cmocka_unit_test(a_removed_definition_is_found),
    };
    return cmocka_run_group_tests(tests, harness_open, harness_close);
}
