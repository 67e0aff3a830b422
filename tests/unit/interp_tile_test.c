/* The interpreter at the tile and mapped levels: results against plain C, and the faults that it reports. */
#include "tests/unit/ir_harness.h"

#include "ir/print.h"
#include "ir/scalar.h"

#include <math.h>
#include <stdalign.h>
#include <string.h>

enum { COUNT = 12, PROLOGUE_LINES = 12 };

static const int32_t input[COUNT] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8};

/* %x is the input, and %m the same as 3 rows of 4. */
static const char prologue[] =
    "function mapped \"k\" threads=4 subgroup_size=2 (%in: ptr, %out: ptr) {\n"
    "%0: i32 = constant 0\n %1: i32 = constant 1\n %3: i32 = constant 3\n %true: i1 = constant 1\n"
    "%i: i32[12] = iota\n %all: i1[12] = broadcast %true\n %ins: ptr[12] = broadcast %in\n"
    "%p: ptr[12] = offset %ins, %i scale=4\n %x: i32[12] = load %p, %all, %i\n %m: i32[3,4] = reshape %x\n"
    "%ones: i32[12] = broadcast %1\n";

typedef struct {
    alignas(16) int32_t in[COUNT];
    int32_t out[COUNT];
} Memory;

static const char *attempt(Context *context, const char *body, Memory *memory) {
    *memory = (Memory){0};
    memcpy(memory->in, input, sizeof input);
    return harness_try_run(context, context_format(context, "%s%s\n yield }", prologue, body),
                           (Call){.buffers = {BUFFER(memory->in), BUFFER(memory->out)}});
}

/* The body leaves an i32 tile %y. */
static void expect_tile(Context *context, const char *body, int count, const int32_t *expected) {
    const char *ending =
        context_format(context,
                       "%%flat: i32[%d] = reshape %%y\n %%index: i32[%d] = iota\n"
                       "%%outs: ptr[%d] = broadcast %%out\n %%to: ptr[%d] = offset %%outs, %%index scale=4\n"
                       "%%mask: i1[%d] = broadcast %%true\n store %%to, %%flat, %%mask",
                       count, count, count, count, count);
    Memory memory;
    const char *error = attempt(context, context_format(context, "%s\n%s", body, ending), &memory);
    if (error)
        fail_msg("%s", error);
    assert_memory_equal(memory.out, expected, (size_t)count * sizeof(int32_t));
}

#define EXPECT(body, ...) expect_tile(*state, body, COUNT_OF(((int32_t[]){__VA_ARGS__})), (int32_t[]){__VA_ARGS__})

static void expect_fault(Context *context, const char *body, int line, const char *fragment) {
    Memory memory;
    harness_expect_error(attempt(context, body, &memory), PROLOGUE_LINES + line, fragment);
}

static void views(void **state) {
    EXPECT("%y: i32[4,3] = broadcast %m [1,0]", 3, 5, 5, 1, 9, 3, 4, 2, 5, 1, 6, 8);
    EXPECT("%r: i32[1,4] = slice %m, %1\n %y: i32[4,2] = broadcast %r [-1,0]", 5, 5, 9, 9, 2, 2, 6, 6);
    EXPECT("%y: i32[3,2] = slice %m, %1 axis=1", 1, 4, 9, 2, 3, 5);
    EXPECT("%y: i32[3,4] = gather %m, %m axis=1", 1, 1, 1, 1, 6, 6, 2, 6, 8, 8, 8, 8);
    expect_fault(*state, "%y: i32[3,2] = slice %m, %3 axis=1", 1, "this `slice` takes 2 from index 3 of 4");
}

#define SUM " (%a: i32, %b: i32) { %s: i32 = add %a, %b\n yield %s }"

static void reductions_and_scans(void **state) {
    EXPECT("%y: i32[4] = reduce %m" SUM, 13, 13, 11, 15);
    EXPECT("%y: i32[3] = reduce %m axis=1" SUM, 9, 22, 21);
    EXPECT("%y: i32[2] = reduce %x partial=1 <r3 w2/1 l2/1>" SUM, 3 + 1 + 5 + 9 + 5 + 3, 4 + 1 + 2 + 6 + 5 + 8);
    EXPECT("%v: i32, %y: i32 = reduce %x, %i (%a: i32, %ai: i32, %b: i32, %bi: i32) {\n"
           "%c: i1 = lt %a, %b\n %s: i32 = max %a, %b\n %si: i32 = select %c, %bi, %ai\n yield %s, %si }",
           5);
    EXPECT("%y: i32[3,4] = scan %m" SUM, 3, 1, 4, 1, 8, 10, 6, 7, 13, 13, 11, 15);
    EXPECT("%y: i32[3,4] = scan %m axis=1 reverse=1 (%a: i32, %b: i32) { yield %a }", 1, 1, 1, 1, 6, 6, 6, 6, 8, 8, 8,
           8);
}

static void dots(void **state) {
    EXPECT("%t: i32[4,3] = broadcast %m [1,0]\n %c: i32[3,3] = broadcast %1\n %y: i32[3,3] = dot %m, %t, %c", 28, 39,
           47, 39, 147, 111, 47, 111, 124);
    EXPECT("%h: f16[3,4] = cast %m\n %a: f16[3,1,4] = reshape %h\n %b: f16[3,4,1] = reshape %h\n"
           "%z: f32 = constant 1\n %c: f32[3,1,1] = broadcast %z\n %d: f32[3,1,1] = dot %a, %b, %c\n"
           "%y: i32[3,1,1] = cast %d",
           28, 147, 124);
}

static void control_flow(void **state) {
    EXPECT("%u: i32, %v: i32, %y: i32 = for %3, %0, %1, %0 (%k: i32, %a: i32, %b: i32, %c: i32) {\n"
           "%s: i32 = add %c, %b\n %d: i32 = add %s, %k\n yield %b, %a, %d }",
           2 + 3);
    EXPECT("%n: i32 = neg %3\n %y: i32 = for %n, %1 (%k: i32, %a: i32) { yield %0 }", 1);
    EXPECT(
        "%limit: i32 = constant 50\n %y: i32 = while %1 (%a: i32) { %c: i1 = lt %a, %limit\n yield %c } (%b: i32) {\n"
        "%d: i32 = mul %b, %3\n yield %d }",
        81);
    EXPECT("%c: i1 = lt %3, %1\n %y: i32 = if %c { yield %1 } { yield %3 }", 3);
    expect_fault(*state, "while { yield %true } { yield }", 1, "deadlock: this loop goes on");
}

static void atomics(void **state) {
    EXPECT("%y: i32[12] = atomic %ins, %ones, %all kind=add", 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14);
    EXPECT("%o: i32[12] = atomic %p, %i, %all, %ones kind=cas\n %y: i32[12] = load %p, %all, %i", 3, 1, 4, 3, 5, 9, 2,
           6, 5, 3, 5, 8);
    EXPECT("%c: i1[12] = lt %x, %i\n %y: i32[12] = atomic %p, %i, %c kind=max", 0, 0, 0, 1, 0, 0, 2, 6, 5, 3, 5, 8);
}

static void accesses_stay_in_their_own_buffer(void **state) {
    /* The output lies right after the input. */
    expect_fault(
        *state,
        "%q: ptr[12] = for %1, %p (%k: i32, %a: ptr[12]) { %b: ptr[12] = offset %a, %ones scale=4\n yield %b }\n"
        "store %q, %x, %all",
        3,
        "out of bounds: element [11] of this `store` takes 4 bytes at byte 48 of the 48 of argument 1 "
        "(in k, program (0, 0, 0))");
    expect_fault(*state, "%q: ptr = offset %out, %1 scale=-4\n %y: i32 = load %q, %true, %0", 2,
                 "this `load` takes 4 bytes at byte -4 of the 48 of argument 2");
    expect_fault(*state, "%q: ptr = offset %in, %1 scale=2\n %y: i32 = load %q, %true, %0", 2,
                 "not aligned to 4 bytes");
    expect_fault(*state, "%q: ptr = constant 0x10\n %y: i32 = load %q, %true, %0", 2,
                 "an address that is in no buffer");
    EXPECT("%q: ptr = constant 0x10\n %no: i1 = constant 0\n %y: i32 = load %q, %no, %3", 3);
    EXPECT("%n: i64 = cast %in\n %q: ptr = cast %n\n %y: i32 = load %q, %true, %0", 3);
}

static void claims_are_checked(void **state) {
    EXPECT("%n: i32 = neg %3\n %q: ptr = assume %in multiple=16\n %y: i32 = assume %n multiple=3", -3);
    expect_fault(*state, "%y: i32 = assume %3 multiple=2", 1, "3 is assumed to be a multiple of 2, and is not");
    expect_fault(*state, "%q: ptr = offset %in, %1 scale=4\n %y: ptr = assume %q multiple=16", 2, "and is 4 past one");
    EXPECT("%y: i32[12] = load %p, %all, %i, %all run=4 align=16 uniform=1", 3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8);
    expect_fault(*state, "%y: i32[12] = load %p, %all, %i, %all run=2 align=16", 1,
                 "claims runs of 2 elements aligned to 16 bytes, which is false from element [2]");
    expect_fault(*state, "%y: i32[12] = load %ins, %all, %i, %all run=4 align=4", 1, "at consecutive addresses");
    expect_fault(*state, "%c: i1[12] = lt %x, %i\n store %p, %x, %c, %all run=4 uniform=1", 2, "with one mask value");
}

#define RING "%r: i32[12] shared = ring slots=2\n %t: i32[12] flight = copy_async %x, %r, %0\n"

static void rings(void **state) {
    EXPECT(RING "%last: i32[12] flight, %y: i32[12] = for %3, %t, %i (%k: i32, %token: i32[12] flight, %a: i32[12]) {\n"
                "%slot: i32 = and %k, %1\n %other: i32 = xor %slot, %1\n"
                "%next: i32[12] flight = copy_async %ones, %r, %other\n"
                "%w: i32[12] shared = await %token, %r, %slot pending=1\n %b: i32[12] = add %a, %w\n yield %next, %b }",
           5, 4, 8, 6, 11, 16, 10, 15, 15, 14, 17, 21);
    expect_fault(*state, RING "%u: i32[12] flight = copy_async %x, %r, %0", 3, "slot 0 is filled while a copy to it");
    expect_fault(*state, RING "%u: i32[12] flight = copy_async %x, %r, %3", 3, "takes slot 3 of 2");
    expect_fault(*state, RING "%w: i32[12] shared = await %t, %r, %1", 3, "in slot 1, and its copy went to another");
    expect_fault(*state, RING "%w: i32[12] shared = await %t, %r, %0 pending=1", 3, "only 0 started after its own");
    expect_fault(*state, RING "%v: i32[12] shared = await %t, %r, %0\n %w: i32[12] shared = await %t, %r, %0", 4,
                 "a token is awaited twice");
    expect_fault(*state,
                 RING "%w: i32[12] shared = await %t, %r, %0\n %view: i32[12] = neg %w\n"
                      "%u: i32[12] flight = copy_async %x, %r, %0\n store %p, %view, %all",
                 6, "this `store` uses an awaited tile whose slot has been filled again");
}

static void programs_cover_the_grid(void **state) {
    int32_t out[6] = {0};
    harness_run(*state,
                "function tile \"k\" (%out: ptr, %base: i32) {\n %x: i32 = program_id\n %z: i32 = program_id axis=2\n"
                "%n: i32 = program_count\n %r: i32 = mul %z, %n\n %i: i32 = add %r, %x\n %v: i32 = add %i, %base\n"
                "%p: ptr = offset %out, %i scale=4\n %true: i1 = constant 1\n store %p, %v, %true\n yield }",
                (Call){{BUFFER(out)}, {10}, .grid = {3, 1, 2}});
    assert_memory_equal(out, ((int32_t[]){10, 11, 12, 13, 14, 15}), sizeof out);
}

/* Stores the result's bits, widened to 64, and compares them with scalar_apply's. */
static void compare_with_scalar_apply(Context *context, Opcode opcode, Element source, Element result, Scalar *x) {
    const char *from = ir_elements[source].name, *to = ir_elements[result].name;
    const char *bits = ir_elements[element_integer(ir_elements[result].bits, !element_is_float(result))].name;
    Scalar expected = scalar_apply(opcode, result, source, 0, x), got = 0;
    harness_run(context,
                context_format(context,
                               "function tile \"k\" (%%out: ptr, %%a: %s, %%b: %s, %%c: %s) {\n %%r: %s = %s %.*s\n"
                               "%%bits: %s = bitcast %%r\n %%wide: i64 = cast %%bits\n %%true: i1 = constant 1\n"
                               "store %%out, %%wide, %%true\n yield }",
                               from, from, from, to, ir_ops[opcode].name, 4 * ir_ops[opcode].operands - 2, "%a, %b, %c",
                               element_is_float(result) || result == ELEMENT_I1 ? bits : to),
                (Call){{{&got, sizeof got}}, {x[0], x[1], x[2]}, .seed = 0});
    if (got != expected && !(isnan(scalar_to_double(result, got)) && isnan(scalar_to_double(result, expected))))
        fail_msg("%s of %s and %s as %s", ir_ops[opcode].name, ir_print_scalar(context, source, x[0]),
                 ir_print_scalar(context, source, x[1]), from);
}

static void quick_loops_agree_with_scalar_apply(void **state) {
    (void)state;
    static const Element elements[] = {ELEMENT_I32, ELEMENT_I64, ELEMENT_U32, ELEMENT_F32};
    static const double numbers[] = {-0.0, 1, -1, 31, 32, 64, 0.1, -7.3e8, 2147483647, 1e-40, 1e19, -INFINITY, NAN};
    enum { N = COUNT_OF(numbers) };
    for (Opcode opcode = 0; opcode < OP_COUNT; opcode++)
        for (int e = 0; e < COUNT_OF(elements); e++) {
            const Element source = elements[e];
            const TypeRule rule = ir_ops[opcode].rule;
            if (!(ir_ops[opcode].levels & LEVEL_TILE) || opcode == OP_ASSUME || rule == RULE_SELECT ||
                rule > RULE_CAST || rule == (element_is_float(source) ? RULE_INTEGER : RULE_FLOAT))
                continue;
            Context *context = context_create();
            for (int i = 0; i < N * N; i++) {
                Scalar x[] = {scalar_from_double(source, numbers[i / N]), scalar_from_double(source, numbers[i % N]),
                              scalar_from_double(source, numbers[i % 7])};
                const Element cast_to = elements[i % COUNT_OF(elements)];
                compare_with_scalar_apply(context, opcode, source,
                                          rule == RULE_COMPARE ? ELEMENT_I1
                                          : rule == RULE_CAST  ? cast_to
                                                               : source,
                                          x);
            }
            context_destroy(context);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views),
        cmocka_unit_test(reductions_and_scans),
        cmocka_unit_test(dots),
        cmocka_unit_test(control_flow),
        cmocka_unit_test(atomics),
        cmocka_unit_test(accesses_stay_in_their_own_buffer),
        cmocka_unit_test(claims_are_checked),
        cmocka_unit_test(rings),
        cmocka_unit_test(programs_cover_the_grid),
        cmocka_unit_test(quick_loops_agree_with_scalar_apply),
    };
    return cmocka_run_group_tests(tests, harness_open, harness_close);
}
