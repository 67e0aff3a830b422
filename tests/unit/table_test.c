/* Dispatch tables, from the bundle writer to a running plan. */
#include "tests/unit/runtime_harness.h"
#include "tile/tuning.h"

static const char lookup[] = "%a: i64 = argument index=0 field=$integer\n%b: i64 = argument index=1 field=$integer\n"
                             "%r: i64 = lookup %a, %b table=0\nresult %r kind=$int";

#define SIZES(...) ((int64_t[]){__VA_ARGS__})
#define ROW(choice, reach, ...) ((TableRow){choice, reach, COUNT_OF(SIZES(__VA_ARGS__)), SIZES(__VA_ARGS__), NULL})

static tile_bundle *bundle_with(Rig *rig, const TableRow *rows, int count) {
    const Text plain = rig_write(rig, lookup, NULL, 0);
    const DispatchTable table = {"note", rows, (uint32_t)count};
    return rig_open_bundle(rig, bundle_replace_tables(rig->context, plain.bytes, plain.length, &table, 1));
}

static int64_t choice_for(const tile_bundle *bundle, int64_t a, int64_t b) {
    tile_results results;
    assert_ok(tile_describe(tile_bundle_entry(bundle, 0), VALUES(INT(a), INT(b)), &results));
    return results.items[0].integer;
}

static void a_call_takes_the_nearest_row_within_reach(void **state) {
    const TableRow rows[] = {ROW(1, REACH_NEAR, 256, 256), ROW(2, REACH_NEAR, 4096, 4096),
                             ROW(3, REACH_NEAR, 4095, 4097), ROW(4, REACH_EXACT, 512, 512)};
    const tile_bundle *bundle = bundle_with(*state, rows, COUNT_OF(rows));
    assert_int_equal(choice_for(bundle, 256, 256), 1);
    assert_int_equal(choice_for(bundle, 512, 512), 4);
    assert_int_equal(choice_for(bundle, 512, 520), 1);
    assert_int_equal(choice_for(bundle, 4000, 4000), 2);
    assert_int_equal(choice_for(bundle, 4099, 4101), 3);
    assert_int_equal(choice_for(bundle, 16, 4096), TABLE_NO_WINNER);
    assert_int_equal(choice_for(bundle, INT64_MIN, INT64_MAX), TABLE_NO_WINNER);
}

static void a_row_may_leave_sizes_out(void **state) {
    const TableRow rows[] = {ROW(1, REACH_NEAR, 8), ROW(2, REACH_NEAR, 1024), ROW(3, REACH_NEAR, 4, 1, 1)};
    const tile_bundle *bundle = bundle_with(*state, rows, COUNT_OF(rows));
    assert_int_equal(choice_for(bundle, 4, 1), 1);
    assert_int_equal(choice_for(bundle, 2000, 1 << 30), 2);
}

static void note_lookup(void *data, int table, const int64_t *sizes, int count) {
    *(int64_t *)data = table + count + sizes[0] * sizes[1];
}

static void tables_can_be_traced_and_replaced(void **state) {
    Rig *rig = *state;
    const tile_bundle *first = bundle_with(rig, (TableRow[]){ROW(1, REACH_NEAR, 8)}, 1);
    int64_t seen = 0;
    assert_ok(
        tile_trace(tile_bundle_entry(first, 0), VALUES(INT(5), INT(8)), &(tile_tracer){note_lookup, NULL, &seen}));
    assert_int_equal(seen, 42);
    const BundleTables old = tile_bundle_tables(first);
    assert_string_equal(old.items[0].note, "note");

    const DispatchTable table = {"", (TableRow[]){ROW(7, REACH_NEAR, 8)}, 1};
    const Text bytes = bundle_replace_tables(rig->context, old.front, old.front_bytes, &table, 1);
    assert_int_equal(choice_for(rig_open_bundle(rig, bytes), 5, 8), 7);
    assert_fails(tile_describe(rig_entry(rig, lookup, NULL, 0), VALUES(INT(5), INT(8)), &(tile_results){0}),
                 TILE_BAD_BUNDLE, "the bundle is malformed: a plan uses a dispatch table that is not there");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_call_takes_the_nearest_row_within_reach),
        RIG_TEST(a_row_may_leave_sizes_out),
        RIG_TEST(tables_can_be_traced_and_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
