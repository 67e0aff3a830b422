/* The parts of `verify` and `profile` that no source can steer: the choice of programs, errors, and bank conflicts. */
#include "compiler/inspect/deviation.h"
#include "compiler/inspect/sampler.h"
#include "compiler/inspect/schedule.h"
#include "ir/parse.h"

#include <math.h>
#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static int open_context(void **state) {
    *state = context_create();
    return !*state;
}

static int close_context(void **state) {
    context_destroy(*state);
    return 0;
}

static void a_sample_never_repeats_a_program(void **state) {
    static const uint32_t grids[][GRID_AXES] = {{1, 1, 1}, {2, 1, 1}, {97, 1, 1}, {12, 10, 1}, {1, 6, 5}, {7, 8, 9}};
    for (int g = 0; g < COUNT_OF(grids); g++)
        for (int edges_first = 0; edges_first < 2; edges_first++) {
            const Launch launch = {.launch.grid = {grids[g][0], grids[g][1], grids[g][2]}};
            const uint64_t total = launch_program_count(&launch), limit = MAX(total - 1, 1);
            bool *seen = NEW_ARRAY(*state, bool, total);
            Sampler sampler = sampler_create(&launch, 0, limit, edges_first);
            for (uint32_t id[GRID_AXES]; sampler_next(&sampler, id);) {
                const uint64_t position = sampler_position(grids[g], id);
                assert_true(position < total && !seen[position]);
                seen[position] = true;
                assert_true(!edges_first || sampler.taken < 8 || seen[total - 1]);
            }
            assert_int_equal(sampler.taken, limit);
        }
}

static void errors_are_measured(void **state) {
    (void)state;
    const float expected[] = {1, 0, NAN, INFINITY, -0x1p-149F, 100},
                actual[] = {1.5F, -0.0F, NAN, INFINITY, 0x1p-149F, 101};
    Deviation deviation = deviation_measure(ELEMENT_F32, actual, expected, NULL, COUNT_OF(actual), 0.01);
    assert_true(deviation.compared == 6 && deviation.mismatches == 1 && deviation.mismatch.position == 0);
    assert_true(deviation.absolute.position == 5 && deviation.absolute.error == 1);
    assert_true(deviation.relative.position == 4 && deviation.relative.error == 2);
    assert_true(deviation.ulps.position == 0 && deviation.ulps.error == 1 << 22);

    deviation = deviation_measure(ELEMENT_F32, (float[]){NAN, NAN}, (float[]){1, 1}, (bool[]){false, true}, 2, 1);
    assert_true(deviation.compared == 1 && deviation.mismatches == 1 && isinf(deviation.absolute.error));
    deviation = deviation_measure(ELEMENT_I64, (int64_t[]){INT64_MAX}, (int64_t[]){INT64_MAX - 1}, NULL, 1, 0);
    assert_true(deviation.mismatches == 1 && deviation.absolute.error == 1);
}

static void bank_conflicts_are_counted(void **state) {
    static const struct {
        const char *type;
        int stride, ways;
    } cases[] = {{"f32", 4, 1},   {"f32", 0, 1},    {"f16", 2, 1},     {"f32", 8, 2},      {"f32", 128, 32},
                 {"f32", 132, 1}, {"f32[2]", 8, 1}, {"f32[4]", 16, 1}, {"f32[4]", 128, 8}, {"f32[4]", 144, 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *text =
            context_format(*state,
                           "function lane \"k\" threads=32 subgroup_size=32 shared_bytes=8192 {\n"
                           "%%t: i32 = thread\n %%s: sptr = shared\n %%p: sptr = offset %%s, %%t scale=%d\n"
                           "%%x: %s = read %%p align=2\n yield }",
                           cases[i].stride, cases[i].type);
        const Source source = {"test.ir", text, strlen(text)};
        const Launch launch = {.kernel = ir_parse(*state, &source), .launch.grid = {1, 1, 1}};
        const Movements movements = schedule_movements(*state, &launch, 1);
        assert_int_equal(movements.count, 1);
        assert_int_equal(movements.items[0].conflict_ways, cases[i].ways);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_never_repeats_a_program),
        cmocka_unit_test(errors_are_measured),
        cmocka_unit_test(bank_conflicts_are_counted),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
