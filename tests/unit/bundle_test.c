/* Bundles: what the writer keeps, what the reader gives back, and what it does with damaged ones. */
#include "runtime/bundle_format.h"
#include "tests/unit/runtime_harness.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const uint32_t words[] = {7, 0, 1, 127, 128, 0x3fff, 0x4000, 0x0fffffff, 0x10000000, UINT32_MAX};

static const tile_parameter parameters[] = {
    {.name = "x"},
    {"n", true, {.kind = TILE_INT, .integer = -3}},
    {"eps", true, {.kind = TILE_FLOAT, .real = 1e-5}},
    {"mode", true, {.kind = TILE_STRING, .string = "relu"}},
    {"type", true, {.kind = TILE_DTYPE, .dtype = TILE_FP16}},
    {"flag", true, {.kind = TILE_BOOL, .integer = 1}},
    {"bias", true, {.kind = TILE_NONE}},
};

/* It has every form of operand, so that altering its bytes reaches every check. */
static const char rich_plan[] =
    "%x: ptr = argument index=0 field=$data\n"
    "%len: i64 = argument index=0 field=$size axis=0\n"
    "%n: i64 = argument index=1 field=$integer\n"
    "%eps: f64 = argument index=2 field=$float\n"
    "%relu: i1 = argument index=3 field=$string \"relu\"\n"
    "%type: i64 = argument index=4 field=$dtype\n"
    "require %relu, %n, %eps, %type, %relu \"{} {} {dtype} {}\"\n"
    "%bytes: i64 = mul %len, %4\n%y: ptr = allocate %bytes\n%t: ptr = allocate %bytes\n%apart: i1 = overlap %x, %y\n"
    "%sum: i64 = for %4, %n (%i: i64, %s: i64) {\n"
    "  %p: ptr = offset %t, %i scale=4\n %a: i64 = cast %p\n"
    "  if %apart { yield } { dispatch %1, %len, %1, %x, %p, %eps, %a\n yield }\n"
    "  %next: i64 = add %s, %i\n yield %next\n"
    "}\ndispatch %len, %1, %1, %y variant=1\n"
    "result %y, %0, %len, %1 index=0 kind=$tensor dtype=$fp32\n"
    "result %sum index=1 kind=$int\n"
    "result %x, %0, %len, %1 index=2 kind=$tensor dtype=$fp32\n";

/* Two entries in three sections, of which the last lacks the second entry. */
static Text write_rich(Rig *rig) {
    BundleKernel kernels[] = {rig_kernel(rig, "k",
                                         "threads=64 subgroup_size=32 late=[5] (%a: ptr, %b: ptr, %c: f16, "
                                         "%d: i64, %e: i32)"),
                              rig_kernel(rig, "s", "shared_bytes=128 scratch_bytes=64 (%a: ptr)")};
    kernels[1].code = (Code){.bytes = words, .length = sizeof words, .entry = 4};
    BundlePlan rich = {rig_host(rig, rich_plan), kernels, 2};
    BundlePlan both[] = {rich, {.host = rig_host(rig, "result %4 kind=$int")}}, one[] = {rich, {0}};
    BundleSection sections[] = {{"other", "new", both}, {"test", "old", both}, {"test", "new", one}};
    tile_entry entries[] = {{"rich", parameters, COUNT_OF(parameters), "{\"tuple\": true}"}, {.name = "four"}};
    return bundle_write(rig->context, &(Bundle){entries, 2, sections, 3, NULL, 0});
}

static tile_status call_rich(Rig *rig, const tile_entry *entry, tile_results *results) {
    alignas(16) float x[4], y[4];
    DLTensor tensor = {x, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){4}, NULL, 0};
    tile_memory memory = {.outputs = &(tile_output){.data = y, .bytes = sizeof y}, .output_count = 1};
    return tile_call(rig->stream, entry, VALUES(TENSOR(&tensor)), &memory, results);
}

static void seal(char *bytes, size_t length) {
    BundleHeader header;
    memcpy(&header, bytes, sizeof header);
    header.length = (uint32_t)length;
    header.checksum = bundle_checksum(bytes, length);
    memcpy(bytes, &header, sizeof header);
}

static void a_bundle_lists_what_was_written(void **state) {
    Rig *rig = *state;
    Text bytes = write_rich(rig);
    tile_bundle *bundle;
    assert_ok(tile_bundle_open(NULL, bytes.bytes, bytes.length, &bundle));
    const tile_entry *entry;
    assert_fails(tile_bundle_find(bundle, "poor", &entry), TILE_INVALID,
                 "the bundle has no entry 'poor'; it has rich, four");
    assert_ok(tile_bundle_find(bundle, "rich", &entry));
    assert_string_equal(entry->notes, "{\"tuple\": true}");
    assert_int_equal(entry->parameter_count, COUNT_OF(parameters));
    for (int i = 0; i < COUNT_OF(parameters); i++) {
        tile_value got = entry->parameters[i].default_value, written = parameters[i].default_value;
        assert_string_equal(entry->parameters[i].name, parameters[i].name);
        assert_true(entry->parameters[i].has_default == parameters[i].has_default && got.kind == written.kind);
        if (got.kind == TILE_STRING)
            assert_string_equal(got.string, written.string);
        else
            assert_true(got.kind == TILE_DTYPE ? got.dtype == written.dtype : got.integer == written.integer);
    }
    assert_string_equal(tile_bundle_entry(bundle, 1)->notes, "");
    assert_string_equal(tile_bundle_section(bundle, 1)->chip, "old");
    assert_int_equal(tile_bundle_section(bundle, 1)->kernel_count, 2);
    assert_true(!tile_bundle_entry(bundle, 2) && !tile_bundle_entry(bundle, -1) && !tile_bundle_section(bundle, 3));
    assert_null(tile_bundle_chosen_section(bundle));
    assert_fails(call_rich(rig, entry, NULL), TILE_INVALID, "cannot call rich: its bundle was opened without a device");
    tile_bundle_close(bundle);
}

static void the_best_section_runs(void **state) {
    Rig *rig = *state;
    tile_bundle *bundle = rig_open_bundle(rig, write_rich(rig));
    assert_ptr_equal(tile_bundle_chosen_section(bundle), tile_bundle_section(bundle, 2));
    assert_int_equal(rig->recorder.load_count, 0);
    tile_results results;
    assert_ok(call_rich(rig, tile_bundle_entry(bundle, 0), &results));
    assert_int_equal(results.items[1].integer, -3 + 6);
    assert_int_equal(rig->recorder.launch_count, 5);
    const tile_kernel *first = rig->recorder.launches[0].kernel, *last = rig->recorder.launches[4].kernel;
    assert_true(first->threads == 64 && first->subgroup_size == 32);
    assert_true(last->shared_bytes == 128 && last->scratch_bytes == 64 && last->entry == 4);
    assert_int_equal(rig->recorder.last_image.length, sizeof words);
    assert_memory_equal(rig->recorder.last_image.bytes, words, sizeof words);
    assert_fails(tile_describe(tile_bundle_entry(bundle, 0), NULL, 0, &results), TILE_INVALID,
                 "rich: argument 'x' is missing");
    assert_fails(tile_describe(tile_bundle_entry(bundle, 1), NULL, 0, &results), TILE_MISS,
                 "four was not compiled for test:new");
}

static void a_bundle_for_other_devices_misses(void **state) {
    Rig *rig = *state;
    BundleSection sections[] = {{"test", "newer", NULL}, {"other", "new", NULL}};
    Text bytes = bundle_write(rig->context, &(Bundle){NULL, 0, sections, 2, NULL, 0});
    tile_bundle *bundle;
    assert_fails(tile_bundle_open(rig->device, bytes.bytes, bytes.length, &bundle), TILE_MISS,
                 "the bundle has no code for device test:0, which runs test:new, test:old; it was compiled for "
                 "test:newer, other:new");
    assert_null(bundle);
}

static void the_same_input_gives_the_same_bytes(void **state) {
    Text a = write_rich(*state), b = write_rich(*state);
    assert_int_equal(a.length, b.length);
    assert_memory_equal(a.bytes, b.bytes, a.length);
}

static void equal_code_is_stored_once_and_packed(void **state) {
    Rig *rig = *state;
    enum { WORD_COUNT = 10000 };
    BundleKernel kernels[] = {rig_kernel(rig, "k", "late=[1] (%a: i32)"), rig_kernel(rig, "k", "late=[2] (%a: i32)"),
                              rig_kernel(rig, "other", ""), rig_kernel(rig, "unused", "")};
    for (int i = 0; i < COUNT_OF(kernels); i++) {
        uint32_t *module = NEW_ARRAY(rig->context, uint32_t, WORD_COUNT);
        for (uint32_t j = 0, bits = i < 3; j < WORD_COUNT; j++)
            module[j] = (bits = bits * 1664525 + 1013904223) >> 26;
        kernels[i].code = (Code){.bytes = module, .length = WORD_COUNT * sizeof *module};
    }
    Text bytes = rig_write(rig, "dispatch %1, %1, %1\ndispatch %1, %1, %1 variant=1\ndispatch %1, %1, %1 variant=2",
                           kernels, COUNT_OF(kernels));
    assert_int_in_range(bytes.length, WORD_COUNT / 2, 2 * WORD_COUNT);
    assert_ok(tile_call(rig->stream, tile_bundle_entry(rig_open_bundle(rig, bytes), 0), NULL, 0, NULL, NULL));
    assert_int_equal(rig->recorder.load_count, 2);
    assert_memory_equal(rig->recorder.last_image.bytes, kernels[0].code.bytes, kernels[0].code.length);
    assert_int_equal(recorded_argument(&rig->recorder.launches[0], 0), 1);
    assert_int_equal(recorded_argument(&rig->recorder.launches[1], 0), 2);
}

static void every_truncation_is_refused(void **state) {
    Rig *rig = *state;
    Text bytes = write_rich(rig);
    char *copy = context_copy(rig->context, bytes.bytes, bytes.length);
    tile_bundle *bundle;
    assert_fails(tile_bundle_open(NULL, NULL, 0, &bundle), TILE_BAD_BUNDLE, "the bundle is empty");
    for (size_t length = 1; length < bytes.length; length++) {
        assert_fails(tile_bundle_open(NULL, bytes.bytes, length, &bundle), TILE_BAD_BUNDLE,
                     length < sizeof(BundleHeader)
                         ? "the bundle is truncated: it ends in its header"
                         : context_format(rig->context, "the bundle is truncated: it has %zu bytes and should have %zu",
                                          length, bytes.length));
        if (length < sizeof(BundleHeader))
            continue;
        seal(copy, length);
        assert_int_equal(tile_bundle_open(NULL, copy, length, &bundle), TILE_BAD_BUNDLE);
        assert_non_null(strstr(tile_error(), "the bundle is malformed near byte "));
    }
    assert_int_equal(tile_bundle_open(NULL, bytes.bytes, bytes.length + 1, &bundle), TILE_BAD_BUNDLE);
    assert_non_null(strstr(tile_error(), "the bundle is too long"));
}

static void every_flipped_bit_is_refused(void **state) {
    Text bytes = write_rich(*state);
    for (size_t at = 0; at < bytes.length; at++)
        for (int bit = 1; bit < 256; bit *= 2) {
            tile_bundle *bundle;
            ((uint8_t *)bytes.bytes)[at] ^= (uint8_t)bit;
            assert_int_equal(tile_bundle_open(NULL, bytes.bytes, bytes.length, &bundle), TILE_BAD_BUNDLE);
            ((uint8_t *)bytes.bytes)[at] ^= (uint8_t)bit;
            if (at < offsetof(BundleHeader, version))
                assert_string_equal(tile_error(), "this is not a tilec bundle");
            else if (at == offsetof(BundleHeader, version) && bit == 2)
                assert_string_equal(tile_error(), "the bundle is of version 3, and this libtile reads version 1; "
                                                  "update libtile, or compile it again");
            else if (at >= offsetof(BundleHeader, checksum))
                assert_string_equal(tile_error(), "the bundle is damaged: its checksum is wrong");
        }
}

/* Such a bundle may well be valid. Opening and calling it must end in a status, and leave the sanitizers silent. */
static void altered_bytes_with_a_right_checksum_do_no_harm(void **state) {
    Rig *rig = *state;
    Text bytes = write_rich(rig);
    int refused = 0, ran = 0, failed = 0;
    for (size_t at = sizeof(BundleHeader); at < bytes.length; at++) {
        const uint8_t was = (uint8_t)bytes.bytes[at];
        const int changes[] = {0, 1, 2, 7, 20, 45, 60, 64, 72, 127, 128, 255, was + 1, was - 1, was + 4, was ^ 128};
        for (int i = 0; i < COUNT_OF(changes); i++) {
            bytes.bytes[at] = (char)changes[i];
            seal(bytes.bytes, bytes.length);
            tile_bundle *bundle;
            tile_status status = tile_bundle_open(rig->device, bytes.bytes, bytes.length, &bundle);
            if (status != TILE_OK) {
                assert_true(status == TILE_BAD_BUNDLE || status == TILE_MISS);
                assert_non_null(strstr(tile_error(), "the bundle "));
                refused++;
                continue;
            }
            if (tile_bundle_entry(bundle, 0))
                ++*(call_rich(rig, tile_bundle_entry(bundle, 0), NULL) == TILE_OK ? &ran : &failed);
            tile_bundle_close(bundle);
        }
        bytes.bytes[at] = (char)was;
    }
    assert_true(refused > 1000 && ran > 1000 && failed > 100);
}

static void later_chunks_are_skipped_only_if_optional(void **state) {
    Rig *rig = *state;
    Text bytes = write_rich(rig);
    size_t end = bytes.length;
    text_append(rig->context, &bytes, (const char[]){CHUNK_OPTIONAL, 2, 'h', 'i'}, 4);
    seal(bytes.bytes, bytes.length);
    assert_ok(call_rich(rig, tile_bundle_entry(rig_open_bundle(rig, bytes), 0), NULL));
    bytes.bytes[end] = CHUNK_OPTIONAL - 1;
    seal(bytes.bytes, bytes.length);
    tile_bundle *bundle;
    assert_fails(tile_bundle_open(NULL, bytes.bytes, bytes.length, &bundle), TILE_BAD_BUNDLE,
                 context_format(rig->context,
                                "the bundle is malformed near byte %zu: a chunk is unknown or out of order", end + 2));
}

static void bad_bytecode_names_its_entry(void **state) {
    Rig *rig = *state;
    /* The bundle ends with this plan's words: JUMP_UNLESS, register, 5, JUMP, 5, END. */
    Text bytes = rig_write(rig, "%c: i1 = constant 1\nif %c { yield } { yield }", NULL, 0);
    const struct {
        size_t from_end;
        char value;
        const char *fault;
    } cases[] = {{1, 127, "an invalid instruction"},
                 {2, 3, "an invalid instruction"},
                 {5, 1, "an invalid instruction"},
                 {4, 4, "a jump into an instruction"},
                 {10, 0, "more constants than registers"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *copy = context_copy(rig->context, bytes.bytes, bytes.length);
        copy[bytes.length - cases[i].from_end] = cases[i].value;
        seal(copy, bytes.length);
        tile_bundle *bundle;
        assert_fails(tile_bundle_open(NULL, copy, bytes.length, &bundle), TILE_BAD_BUNDLE,
                     context_format(rig->context, "the bundle is malformed: the plan of 'f' has %s", cases[i].fault));
    }
}

static void files_are_named_in_their_errors(void **state) {
    Rig *rig = *state;
    Text bytes = write_rich(rig);
    char *path = context_format(rig->context, "%s/bundle-XXXXXX", P_tmpdir);
    int file = mkstemp(path);
    assert_int_equal(write(file, bytes.bytes, bytes.length), bytes.length);
    tile_bundle *bundle;
    assert_ok(tile_bundle_open_file(rig->device, path, &bundle));
    assert_ok(call_rich(rig, tile_bundle_entry(bundle, 0), NULL));
    tile_bundle_close(bundle);
    assert_int_equal(ftruncate(file, 3), 0);
    assert_fails(tile_bundle_open_file(NULL, path, &bundle), TILE_BAD_BUNDLE,
                 context_format(rig->context, "%s: the bundle is truncated: it ends in its header", path));
    close(file);
    unlink(path);
    assert_fails(tile_bundle_open_file(NULL, path, &bundle), TILE_BAD_BUNDLE,
                 context_format(rig->context, "%s: No such file or directory", path));
    assert_fails(tile_bundle_open_file(NULL, ".", &bundle), TILE_BAD_BUNDLE, ".: Is a directory");
    assert_fails(tile_bundle_open_file(NULL, "/dev/zero", &bundle), TILE_BAD_BUNDLE,
                 "/dev/zero: this is not a tilec bundle");
}

static void an_embedded_bundle_opens_once_and_closes_with_its_device(void **state) {
    Rig *rig = *state;
    Text bytes = write_rich(rig);
    tile_bundle *first, *second;
    assert_ok(tile_bundle_embedded(rig->device, bytes.bytes, bytes.length, &first));
    tile_bundle_close(first);
    assert_ok(tile_bundle_embedded(rig->device, bytes.bytes, bytes.length, &second));
    assert_ptr_equal(first, second);
    assert_ok(call_rich(rig, tile_bundle_entry(second, 0), NULL));
    rig_reopen(rig, NULL);
    assert_int_equal(rig->recorder.unload_count, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_bundle_lists_what_was_written),
        RIG_TEST(the_best_section_runs),
        RIG_TEST(a_bundle_for_other_devices_misses),
        RIG_TEST(the_same_input_gives_the_same_bytes),
        RIG_TEST(equal_code_is_stored_once_and_packed),
        RIG_TEST(every_truncation_is_refused),
        RIG_TEST(every_flipped_bit_is_refused),
        RIG_TEST(altered_bytes_with_a_right_checksum_do_no_harm),
        RIG_TEST(later_chunks_are_skipped_only_if_optional),
        RIG_TEST(bad_bytecode_names_its_entry),
        RIG_TEST(files_are_named_in_their_errors),
        RIG_TEST(an_embedded_bundle_opens_once_and_closes_with_its_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
