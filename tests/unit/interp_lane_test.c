/* The interpreter at the lane level: results, and planted faults that it must find under every seed. */
#include "tests/unit/ir_harness.h"

#include "ir/scalar.h"

#include <stdalign.h>
#include <string.h>

enum { THREADS = 16, SEEDS = 8, WORDS = 64, PROLOGUE_LINES = 19 };

/* Thread %t has the shared word %mine. %near is that of a neighbour in its subgroup, %far one in the other subgroup. */
static const char prologue[] =
    "function lane \"k\" threads=16 subgroup_size=8 shared_bytes=256 scratch_bytes=64 (%in: ptr, %out: ptr) {\n"
    "%t: i32 = thread\n %s: sptr = shared\n %0: i32 = constant 0\n %1: i32 = constant 1\n %8: i32 = constant 8\n"
    "%true: i1 = constant 1\n %first: i1 = eq %t, %0\n %low: i1 = lt %t, %8\n"
    "%t1: i32 = xor %t, %1\n %t8: i32 = xor %t, %8\n"
    "%mine: sptr = offset %s, %t scale=4\n %near: sptr = offset %s, %t1 scale=4\n %far: sptr = offset %s, %t8 scale=4\n"
    "%from: ptr = offset %in, %t scale=4\n %to: ptr = offset %out, %t scale=4\n"
    "%far_to: ptr = offset %out, %t8 scale=4\n %scratch: ptr = scratch\n %x: i32 = read %from align=4\n";

typedef struct {
    alignas(16) int32_t in[WORDS];
    alignas(16) int32_t out[WORDS];
} Memory;

static const char *attempt(Context *context, const char *body, Memory *memory, uint64_t seed) {
    for (int i = 0; i < WORDS; i++) {
        memory->in[i] = 100 + i;
        memory->out[i] = 0;
    }
    return harness_try_run(context, context_format(context, "%s%s\n yield }", prologue, body),
                           (Call){{BUFFER(memory->in), BUFFER(memory->out)}, .grid = {2}, .seed = seed});
}

/* The body leaves %y, which is checked for each thread. */
static void expect_results(Context *context, const char *body, int32_t (*expected)(int thread)) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        Memory memory;
        const char *error =
            attempt(context, context_format(context, "%s\n write %%to, %%y align=4", body), &memory, seed);
        if (error)
            fail_msg("%s", error);
        for (int t = 0; t < THREADS; t++)
            assert_int_equal(memory.out[t], expected(t));
    }
}

/* Which of two racing lines is blamed depends on the order. Lines count from the body's first. */
static void expect_fault(Context *context, const char *body, int line, int other_line, const char *fragment) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        Memory memory;
        const char *error = attempt(context, body, &memory, seed);
        const char *other = context_format(context, "test.ir:%d:", PROLOGUE_LINES + other_line);
        const bool at_other = error && !strncmp(error, other, strlen(other));
        harness_expect_error(error, PROLOGUE_LINES + (at_other ? other_line : line), fragment);
    }
}

static int32_t own_input(int t) {
    return 100 + t;
}

static int32_t near_input(int t) {
    return 100 + (t ^ 1);
}

static int32_t far_input(int t) {
    return 100 + (t ^ 8);
}

static int32_t sum_of_four(int t) {
    return 4 * (100 + t / 4 * 4) + 6;
}

static int32_t eight(int t) {
    (void)t;
    return 8;
}

static void barriers_order_accesses(void **state) {
    expect_results(*state, "write %mine, %x align=4\n barrier\n %y: i32 = read %far align=4", far_input);
    expect_results(*state, "write %mine, %x align=4\n barrier subgroup=1\n %y: i32 = read %near align=4", near_input);
    expect_results(*state,
                   "write %to, %x align=4 coherent=1\n barrier global=1\n"
                   "%y: i32 = read %far_to align=4 coherent=1\n barrier global=1",
                   far_input);
}

static void equal_writes_do_not_race(void **state) {
    expect_results(*state, "write %s, %8 align=4\n %y: i32 = read %s align=4", eight);
    expect_results(*state, "write %s, %8 align=4\n %z: i32 = shuffle %x xor=1\n %y: i32 = read %s align=4", eight);
}

static void missing_barriers_are_races(void **state) {
    const char *shared = "of shared memory: this";
    expect_fault(*state, "write %mine, %x align=4\n %y: i32 = read %near align=4", 1, 2, "with no barrier between");
    expect_fault(*state, "write %s, %x align=4", 1, 1, "race at byte 0 of the 256 of shared memory: this `write`");
    expect_fault(*state, "write %mine, %x align=4\n barrier subgroup=1\n %y: i32 = read %far align=4", 1, 3, shared);
    expect_fault(*state, "write %mine, %x align=4\n %z: i32 = shuffle %x xor=1\n %y: i32 = read %near align=4", 3, 3,
                 "follows the `write` of line 20");
    expect_fault(*state, "write %mine, %x align=4\n barrier\n %y: i32 = read %far align=4\n write %mine, %t align=4", 3,
                 4, shared);
    expect_fault(
        *state, "%y: i32 = read %s align=4\n barrier subgroup=1\n if %first { write %s, %x align=4\n yield } { yield }",
        1, 3, shared);
    expect_fault(*state, "write %to, %x align=4 coherent=1\n barrier\n %y: i32 = read %far_to align=4 coherent=1", 3, 3,
                 "of the 256 of argument 2: this `read` follows the `write` of line 20");
    expect_fault(*state, "write %scratch, %x align=4", 1, 1, "race at byte 0 of the 64 of scratch memory");
    expect_fault(*state, "write %to, %x align=4\n barrier global=1\n %y: i32 = read %far_to align=4 coherent=1", 3, 3,
                 "they are not both coherent");
}

static void atomics_race_only_with_plain_accesses(void **state) {
    Memory memory;
    assert_null(attempt(*state, "%y: i32 = update %out, %t kind=add", &memory, 1));
    assert_int_equal(memory.out[0], 2 * (THREADS * (THREADS - 1) / 2));
    expect_fault(*state, "%y: i32 = update %out, %1 kind=add\n %z: i32 = read %out align=4 coherent=1", 1, 2,
                 "with no global barrier between");
}

static void the_seed_chooses_the_order(void **state) {
    const char *tickets = "%y: i32 = update %in, %1 kind=add\n write %to, %y align=4";
    const char *body = context_format(*state, "barrier global=1\n %s", tickets);
    Memory first, again, other;
    assert_null(attempt(*state, body, &first, 1));
    assert_null(attempt(*state, body, &again, 1));
    assert_null(attempt(*state, body, &other, 2));
    assert_memory_equal(first.out, again.out, sizeof first.out);
    assert_memory_not_equal(first.out, other.out, sizeof first.out);
}

static void deadlocks_and_divergence_are_found(void **state) {
    expect_fault(*state, "if %low { barrier\n yield } { yield }", 1, 1,
                 "deadlock: this `barrier` needs thread 8, which has finished (in k, program (0, 0, 0), thread 0)");
    expect_fault(*state, "if %low { barrier\n yield } { barrier\n yield }", 1, 2, "threads diverge: this `barrier`");
    expect_fault(*state, "if %first { %y: i32 = shuffle %x xor=1\n yield } { yield }\n barrier", 1, 1,
                 "this `shuffle` needs thread 1, which waits at the `barrier` of line 22");
    expect_fault(*state,
                 "while { %v: i32 = read %out align=4 volatile=1\n %c: i1 = eq %v, %0\n yield %c } { barrier\n yield }",
                 1, 1, "deadlock: this loop goes on");
}

static void a_spinning_thread_lets_others_run(void **state) {
    expect_results(*state,
                   "%flag: ptr = offset %out, %8 scale=16\n"
                   "if %first { %old: i32 = update %flag, %8 kind=exchange\n yield } { yield }\n"
                   "%y: i32 = while %0 (%a: i32) { %c: i1 = eq %a, %0\n yield %c } (%b: i32) {\n"
                   "%v: i32 = read %flag align=4 volatile=1\n yield %v }",
                   eight);
}

static void subgroups_exchange_values(void **state) {
    expect_results(*state, "%y: i32 = shuffle %x xor=1", near_input);
    expect_results(*state, "%y: i32 = lane_fold %x opcode=add lanes=4", sum_of_four);
}

static void vectors_and_arrays(void **state) {
    expect_results(*state,
                   "%3: i32 = constant -4\n %q: i32 = and %t, %3\n %p: ptr = offset %in, %q scale=4\n"
                   "%v: i32[4] = read %p align=16\n %y: i32 = fold %v opcode=add",
                   sum_of_four);
    expect_results(
        *state,
        "%a: 2*i32[2] = array\n %v: i32[2] = vector %8, %t\n %w: i32[2] = insert %v, %1, %x\n set %a, %1, %w\n"
        "%g: i32[2] = get %a, %1\n %b: u8[8] = bitcast %g\n %l: i64 = bitcast %b\n"
        "%h: i32[2] = bitcast %l\n %y: i32 = extract %h, %1",
        own_input);
}

static void out_of_range_accesses_are_found(void **state) {
    expect_fault(*state, "%p: sptr = offset %s, %8 scale=32\n %y: i32 = read %p align=4", 2, 2,
                 "out of bounds: this `read` takes 4 bytes at byte 256 of the 256 of shared memory");
    expect_fault(*state, "%p: ptr = offset %in, %1 scale=4\n %y: i32[2] = read %p align=8", 2, 2,
                 "not aligned to 8 bytes: this `read` takes 8 bytes at byte 4 of the 256 of argument 1");
    expect_fault(*state, "%a: 8*i32 = array\n set %a, %8, %x", 2, 2, "out of range: this `set` takes index 8 of 8");
    expect_fault(*state, "%v: i32[2] = broadcast %x\n %y: i32 = extract %v, %8", 2, 2, "takes index 8 of 2");
}

static void unwritten_memory_is_junk(void **state) {
    static const char *const reads[] = {"%y: i32 = read %mine align=4", "%a: 8*i32 = array\n %y: i32 = get %a, %1"};
    for (int i = 0; i < COUNT_OF(reads); i++) {
        Memory memory;
        assert_null(attempt(*state, context_format(*state, "%s\n write %%to, %%y align=4", reads[i]), &memory, 0));
        for (int t = 0; t < THREADS; t++)
            assert_int_not_equal(memory.out[t], 0);
    }
}

#define COPY "copy_start %mine, %from, %true bytes=4\n copy_commit\n"

static int32_t low_input(int t) {
    return t < 8 ? 100 + t : 0;
}

static void copies_land_at_their_wait(void **state) {
    expect_results(*state, COPY "copy_wait\n barrier\n %y: i32 = read %far align=4", far_input);
    expect_results(*state, COPY "copy_commit\n copy_wait pending=1\n %y: i32 = read %mine align=4", own_input);
    expect_results(*state,
                   "copy_start %mine, %from, %low bytes=4\n copy_commit\n copy_wait\n %y: i32 = read %mine align=4",
                   low_input);
    expect_results(*state, "write %mine, %x align=4\n %y: i32 = read %mine align=4\n" COPY, own_input);
}

static void early_use_of_a_copy_is_found(void **state) {
    const char *early = "which has not been waited for";
    expect_fault(*state, COPY "%y: i32 = read %mine align=4", 3, 3, early);
    expect_fault(*state, COPY "copy_wait pending=1\n barrier\n %y: i32 = read %far align=4", 5, 5, early);
    expect_fault(*state, "copy_start %mine, %from, %true bytes=4\n copy_wait\n write %mine, %x align=4", 3, 3, early);
    expect_fault(*state, COPY "barrier\n copy_wait\n %y: i32 = read %far align=4", 5, 5, "follows the `copy_start`");
    expect_fault(*state, "%y: i32 = read %far align=4\n" COPY, 1, 2, "race at");
    expect_fault(*state, COPY "write %from, %t align=4\n copy_wait", 3, 3, early);
}

static void matrices_multiply(void **state) {
    enum { N = 8 };
    alignas(16) uint16_t a[N * N], b[N * N];
    alignas(16) float c[N * N];
    for (int i = 0; i < N * N; i++) {
        a[i] = (uint16_t)scalar_from_integer(ELEMENT_F16, i % 7 - 3);
        b[i] = (uint16_t)scalar_from_integer(ELEMENT_F16, i % 5);
    }
    harness_run(*state,
                "function lane \"k\" threads=8 subgroup_size=8 (%p: ptr, %q: ptr, %r: ptr) {\n"
                "%a: f16[8,8].a = matrix_read %p pitch=16\n %b: f16[8,8].b = matrix_read %q pitch=16 transposed=1\n"
                "%h: f32 = constant 0.5\n %c: f32[8,8].c = broadcast %h\n %d: f32[8,8].c = matrix_multiply %a, %b, %c\n"
                "%e: f32[8,8].c = add %d, %d\n matrix_write %r, %e pitch=32\n yield }",
                (Call){.buffers = {BUFFER(a), BUFFER(b), BUFFER(c)}});
    for (int i = 0; i < N * N; i++) {
        int sum = 1;
        for (int k = 0; k < N; k++)
            sum += 2 * ((i / N * N + k) % 7 - 3) * ((i % N * N + k) % 5);
        assert_true(c[i] == (float)sum);
    }
    expect_fault(*state, "%p: sptr = offset %s, %t scale=16\n %m: f16[8,8].a = matrix_read %p pitch=16", 2, 2,
                 "give this `matrix_read` different pointers");
    expect_fault(*state, "write %mine, %x align=4\n barrier subgroup=1\n %m: f16[8,8].a = matrix_read %s pitch=16", 1,
                 3, "with no barrier between");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(barriers_order_accesses),
        cmocka_unit_test(equal_writes_do_not_race),
        cmocka_unit_test(missing_barriers_are_races),
        cmocka_unit_test(atomics_race_only_with_plain_accesses),
        cmocka_unit_test(the_seed_chooses_the_order),
        cmocka_unit_test(deadlocks_and_divergence_are_found),
        cmocka_unit_test(a_spinning_thread_lets_others_run),
        cmocka_unit_test(subgroups_exchange_values),
        cmocka_unit_test(vectors_and_arrays),
        cmocka_unit_test(out_of_range_accesses_are_found),
        cmocka_unit_test(unwritten_memory_is_junk),
        cmocka_unit_test(copies_land_at_their_wait),
        cmocka_unit_test(early_use_of_a_copy_is_found),
        cmocka_unit_test(matrices_multiply),
    };
    return cmocka_run_group_tests(tests, harness_open, harness_close);
}
