/* tile_describe and tile_call, as a driver sees them. */
#include "tests/unit/runtime_harness.h"

#include <stdalign.h>
#include <string.h>

/* y = f(x) through a temporary, in two launches. Returns y, the end of y, the end of x, and the length. */
static const char two_steps[] =
    "%x: ptr = argument index=0 field=$data\n"
    "%n: i64 = argument index=0 field=$size axis=0\n"
    "%bytes: i64 = mul %n, %4\n"
    "%t: ptr = allocate %bytes\n%y: ptr = allocate %bytes\n%rest: i64 = sub %n, %1\n%m: i64 = max %rest, %0\n"
    "dispatch %n, %1, %1, %x, %t variant=0\n"
    "%k: i64 = argument index=1 field=$kind\n"
    "%none: i1 = eq %k, %0\nrequire %none \"b must be None\"\n"
    "%t1: ptr = offset %t, %1 scale=4\ndispatch %n, %1, %1, %t1, %y variant=1\n"
    "result %y, %0, %n, %1 index=0 kind=$tensor dtype=$fp32\n"
    "result %y, %1, %m, %1 index=1 kind=$tensor dtype=$fp32\n"
    "result %x, %1, %m, %1 index=2 kind=$tensor dtype=$fp32\n"
    "result %n index=3 kind=$int\n";

static const tile_entry *two_step_entry(Rig *rig) {
    BundleKernel kernels[] = {rig_kernel(rig, "first", "(%a: ptr, %b: ptr)"),
                              rig_kernel(rig, "second", "(%a: ptr, %b: ptr)")};
    return rig_entry(rig, two_steps, kernels, COUNT_OF(kernels));
}

#define OUTPUT(...) (&(tile_memory){.outputs = &(tile_output){__VA_ARGS__}, .output_count = 1})

static void results_are_described(void **state) {
    Rig *rig = *state;
    float x[10];
    tile_results results;
    assert_ok(tile_describe(two_step_entry(rig), VALUES(TENSOR(rig_vector(rig, x, 10))), &results));
    assert_int_equal(results.count, 4);
    assert_int_equal(results.workspace_bytes, 256);
    const int64_t expected[][5] = {{-1, 0, 0, 40, 10}, {-1, 0, 4, 0, 9}, {0, -1, 4, 0, 9}};
    for (int i = 0; i < COUNT_OF(expected); i++) {
        const tile_result *result = &results.items[i];
        assert_true(result->kind == TILE_TENSOR && result->dtype == TILE_FP32 && result->rank == 1);
        int64_t got[] = {result->argument, result->owner, result->offset_bytes, (int64_t)result->storage_bytes,
                         result->shape[0]};
        assert_memory_equal(got, expected[i], sizeof got);
        assert_int_equal(result->strides[0], 1);
    }
    assert_true(results.items[3].integer == 10 && results.items[3].owner == -1 && results.items[3].argument == -1);
    assert_int_equal(rig->recorder.load_count + rig->recorder.launch_count + rig->recorder.allocation_count, 0);
}

static void launches_get_addresses_and_spans(void **state) {
    Rig *rig = *state;
    alignas(64) float x[10], y[10], workspace[64];
    const tile_entry *entry = two_step_entry(rig);
    tile_memory memory = {&(tile_output){.tensor = rig_vector(rig, y, 10)}, 1, workspace, sizeof workspace};
    for (int i = 0; i < 2; i++)
        assert_ok(tile_call(rig->stream, entry, VALUES(TENSOR(rig_vector(rig, x, 10))), &memory, NULL));
    const Recorder *recorder = &rig->recorder;
    assert_true(recorder->launch_count == 4 && recorder->load_count == 2);
    assert_true(recorder->allocation_count == 0 && recorder->synchronize_count == 0);
    const RecordedLaunch *first = &recorder->launches[0], *second = &recorder->launches[1];
    assert_string_equal(second->kernel->name, "second");
    assert_uint_equal(recorded_argument(first, 0), (uintptr_t)x);
    assert_uint_equal(recorded_argument(first, 1), (uintptr_t)workspace);
    assert_uint_equal(recorded_argument(second, 0), (uintptr_t)(workspace + 1));
    assert_uint_equal(recorded_argument(second, 1), (uintptr_t)y);
    const float *reached[] = {x, workspace, y};
    int count = 0;
    for (const tile_span *span = first->spans; span < first->spans + first->span_count; span++)
        if (span->begin < span->end) {
            assert_true(count < 3 && span->begin == (uintptr_t)reached[count] && span->end == span->begin + 40);
            count++;
        }
    assert_int_equal(count, 3);
}

static void a_failing_call_launches_nothing(void **state) {
    Rig *rig = *state;
    alignas(16) float x[4], y[4];
    const tile_entry *entry = two_step_entry(rig);
    tile_value input = TENSOR(rig_vector(rig, x, 4));
    const tile_memory *memory = OUTPUT(.data = y, .bytes = sizeof y);
    assert_fails(tile_call(rig->stream, entry, VALUES(input, INT(1)), memory, NULL), TILE_INVALID, "b must be None");
    rig->recorder.fails_allocations = true;
    assert_fails(tile_call(rig->stream, entry, VALUES(input), memory, NULL), TILE_NO_MEMORY,
                 "cannot allocate 65536 bytes on test:0: it is full");
    rig->recorder.fails_allocations = false;
    rig->recorder.refused_kernel = "second";
    assert_fails(tile_call(rig->stream, entry, VALUES(input), memory, NULL), TILE_UNSUPPORTED,
                 "cannot load kernel 'second' on the recorder: it is refused");
    rig->recorder.refused_kernel = NULL;
    rig->recorder.fails_launches = true;
    assert_fails(tile_call(rig->stream, entry, VALUES(input), memory, NULL), TILE_DEVICE_ERROR, "the launch failed");
    assert_int_equal(rig->recorder.launch_count, 0);
    rig->recorder.fails_launches = false;
    assert_ok(tile_call(rig->stream, entry, VALUES(input), memory, NULL));
    assert_int_equal(rig->recorder.launch_count, 2);
}

static void an_empty_call_needs_no_memory_or_kernel(void **state) {
    Rig *rig = *state;
    tile_results results;
    assert_ok(tile_call(rig->stream, two_step_entry(rig), VALUES(TENSOR(rig_vector(rig, NULL, 0))), NULL, &results));
    assert_int_equal(results.items[0].shape[0], 0);
    assert_int_equal(rig->recorder.load_count + rig->recorder.launch_count + rig->recorder.allocation_count, 0);
}

static void the_callers_memory_is_checked(void **state) {
    Rig *rig = *state;
    alignas(64) float x[80], y[80];
    const tile_entry *entry = two_step_entry(rig);
    DLTensor *strided = rig_vector(rig, y, 8), *integers = rig_vector(rig, y, 8);
    strided->strides = (int64_t[]){2};
    integers->dtype = tile_dtype_to_dlpack(TILE_I32);
    tile_output fine = {.data = y, .bytes = 32};
    const struct {
        const tile_memory *memory;
        const char *message;
    } cases[] = {
        {NULL, "f: the memory for result 0 has 0 bytes and needs 32"},
        {OUTPUT(.data = y, .bytes = 31), "f: the memory for result 0 has 31 bytes and needs 32"},
        {OUTPUT(.data = y + 1, .bytes = 32), "f: the memory for result 0 is not aligned to 16 bytes"},
        {OUTPUT(.data = x + 4, .bytes = 32), "f: the memory for result 0 overlaps argument 'a'"},
        {OUTPUT(.tensor = rig_vector(rig, y, 9)), "f: the memory for result 0 must be fp32[8] with strides [1]"},
        {OUTPUT(.tensor = strided), "f: the memory for result 0 must be fp32[8] with strides [1]"},
        {OUTPUT(.tensor = integers), "f: the memory for result 0 must be fp32[8] with strides [1]"},
        {&(tile_memory){&fine, 1, y + 16, 255}, "f: the workspace has 255 bytes and needs 256"},
        {&(tile_memory){&fine, 1, y + 8, 256}, "f: the workspace is not aligned to 64 bytes"},
        {&(tile_memory){&fine, 1, x, 256}, "f: the workspace overlaps argument 'a'"},
        {&(tile_memory){&fine, 1, y, 256}, "f: the workspace overlaps result 0"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(tile_call(rig->stream, entry, VALUES(TENSOR(rig_vector(rig, x, 8))), cases[i].memory, NULL),
                     TILE_INVALID, cases[i].message);
    assert_int_equal(rig->recorder.launch_count, 0);
}

static void views_stay_in_their_storage(void **state) {
    Rig *rig = *state;
    alignas(16) float y[8];
    const tile_entry *entry = rig_entry(rig,
                                        "%o: i64 = argument index=0 field=$integer\n"
                                        "%n: i64 = argument index=1 field=$integer\n"
                                        "%b: i64 = mul %4, %4\n"
                                        "%p: ptr = allocate %b\n%q: ptr = allocate %b\n"
                                        "result %p, %o, %n, %1 index=0 kind=$tensor dtype=$fp32\n"
                                        "result %q, %0 index=1 kind=$tensor dtype=$fp32\n",
                                        NULL, 0);
    const int64_t outside[][2] = {{1, 4}, {-1, 2}, {0, -1}, {INT64_MAX, 1}, {0, INT64_MAX}};
    tile_results results;
    for (int i = 0; i < COUNT_OF(outside); i++)
        assert_fails(tile_describe(entry, VALUES(INT(outside[i][0]), INT(outside[i][1])), &results), TILE_INVALID,
                     "f: result 0 has a negative size or lies outside its storage");
    assert_fails(tile_call(rig->stream, entry, VALUES(INT(0), INT(3)), OUTPUT(.tensor = rig_vector(rig, y, 3)), NULL),
                 TILE_INVALID, "f: the memory for result 0 must be given as 16 bytes, of which the result is a view");
    tile_output outputs[] = {{.data = y, .bytes = 16}, {.data = y, .bytes = 16}};
    tile_memory memory = {.outputs = outputs, .output_count = 2};
    assert_fails(tile_call(rig->stream, entry, VALUES(INT(1), INT(3)), &memory, NULL), TILE_INVALID,
                 "f: the memory for result 1 overlaps result 0");
    outputs[1].data = y + 4;
    assert_ok(tile_call(rig->stream, entry, VALUES(INT(1), INT(3)), &memory, NULL));
}

static void arguments_are_checked(void **state) {
    Rig *rig = *state;
    const tile_entry *entry = rig_entry(rig, "", NULL, 0);
    float x[4];
    DLTensor tensors[8];
    for (int i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = *rig_vector(rig, x, 4);
    tensors[0].device = (DLDevice){kDLVulkan, 1};
    tensors[1].dtype.code = kDLComplex;
    tensors[2].ndim = 9;
    tensors[3].shape[0] = -1;
    tensors[4].strides = (int64_t[]){INT64_MIN};
    tensors[5].shape = NULL;
    tensors[6].data = NULL;
    tensors[7].byte_offset = 2;
    const char *bad_size = "has a size that is missing, negative or larger than any memory";
    const struct {
        tile_value value;
        const char *message;
    } cases[] = {
        {TENSOR(&tensors[0]), "is not on test:0: its DLPack device is (7, 1) and should be (1, 0)"},
        {TENSOR(&tensors[1]), "has an unsupported element type (DLPack code 5, 32 bits, 1 lanes)"},
        {TENSOR(&tensors[2]), "has 9 dimensions; at most 8 are supported"},
        {TENSOR(&tensors[3]), bad_size},
        {TENSOR(&tensors[4]), bad_size},
        {TENSOR(&tensors[5]), bad_size},
        {TENSOR(&tensors[6]), "has elements but a null address"},
        {TENSOR(&tensors[7]), "is not aligned to the 4 bytes of its elements"},
        {TENSOR(NULL), "is a null tensor; pass None as TILE_NONE"},
        {{.kind = (tile_kind)7}, "is not a valid tile_value"},
        {{.kind = TILE_STRING}, "is not a valid tile_value"},
        {{.kind = TILE_DTYPE, .dtype = TILE_DTYPE_COUNT}, "is not a valid tile_value"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_fails(tile_call(rig->stream, entry, VALUES(INT(0), cases[i].value), NULL, NULL), TILE_INVALID,
                     context_format(rig->context, "f: argument 'b' %s", cases[i].message));
    assert_fails(tile_call(rig->stream, entry, (tile_value[5]){0}, 5, NULL, NULL), TILE_INVALID,
                 "f takes 4 arguments, not 5");
    rig_reopen(rig, NULL);
    assert_fails(tile_call(rig->stream, entry, NULL, 0, NULL, NULL), TILE_INVALID,
                 "cannot call f: its bundle is not on the stream's device");
}

static void types_have_names_and_dlpack_forms(void **state) {
    (void)state;
    for (tile_dtype dtype = 0; dtype < TILE_DTYPE_COUNT; dtype++) {
        assert_int_equal(tile_dtype_from_dlpack(tile_dtype_to_dlpack(dtype)), dtype);
        assert_int_equal(tile_dtype_bytes(dtype) * 8, tile_dtype_to_dlpack(dtype).bits);
    }
    assert_string_equal(tile_dtype_name(tile_dtype_from_dlpack((DLDataType){kDLBfloat, 16, 1})), "bf16");
    assert_int_equal(tile_dtype_from_dlpack((DLDataType){kDLFloat, 32, 4}), TILE_DTYPE_COUNT);
}

static void a_short_workspace_makes_the_plan_frugal(void **state) {
    Rig *rig = *state;
    Text body = {0};
    text_printf(rig->context, &body, "%s",
                "%n: i64 = argument index=0 field=$integer\n%short: i1 = frugal\n%much: i64 = constant 4096\n"
                "%bytes: i64 = select %short, %n, %much\n%p: ptr = allocate %bytes\n");
    for (int i = 0; i < 50; i++) /* so that the plan is long enough to be remembered */
        text_printf(rig->context, &body, "dispatch %%1, %%1, %%1\n");
    BundleKernel kernel = rig_kernel(rig, "k", "");
    const tile_entry *entry = rig_entry(rig, body.bytes, &kernel, 1);
    alignas(64) char workspace[4096];
    tile_results results;
    for (int round = 0; round < 2; round++)
        for (size_t bytes = 4095; bytes <= 4096; bytes++) {
            assert_ok(
                tile_call(rig->stream, entry, VALUES(INT(9)), &(tile_memory){NULL, 0, workspace, bytes}, &results));
            assert_int_equal(results.workspace_bytes, bytes == 4096 ? 4096 : 256);
        }
    assert_fails(tile_call(rig->stream, entry, VALUES(INT(9)), &(tile_memory){NULL, 0, workspace, 0}, NULL),
                 TILE_INVALID, "f: the workspace has 0 bytes and needs 256");

    rig->recorder.fails_allocations = true;
    assert_ok(tile_call(rig->stream, entry, VALUES(INT(0)), NULL, &results));
    assert_int_equal(results.workspace_bytes, 0);
    assert_int_equal(tile_call(rig->stream, entry, VALUES(INT(9)), NULL, NULL), TILE_NO_MEMORY);
}

static void the_workspace_grows_without_waiting(void **state) {
    Rig *rig = *state;
    const tile_entry *entry = rig_entry(rig,
                                        "%n: i64 = argument index=0 field=$integer\n"
                                        "%p: ptr = allocate %n",
                                        NULL, 0);
    const int64_t sizes[] = {100000, 5, 100000, 100200, 150000, 1 << 20};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_ok(tile_call(rig->stream, entry, VALUES(INT(sizes[i])), NULL, NULL));
    const Recorder *recorder = &rig->recorder;
    assert_true(recorder->allocation_count == 3 && recorder->release_count == 0 && recorder->synchronize_count == 0);
    assert_ok(tile_synchronize(rig->stream));
    assert_int_equal(recorder->release_count, 2);
}

static void freeing_waits_for_every_stream(void **state) {
    Rig *rig = *state;
    tile_stream *other;
    void *address;
    assert_ok(tile_stream_open(rig->device, &other));
    assert_ok(tile_allocate(rig->device, 1, &address));
    tile_free(rig->device, address);
    assert_int_equal(rig->recorder.synchronize_count, 2);
    tile_stream_close(other);
}

static const char any_grid[] = "%x: i64 = argument index=0 field=$integer\n"
                               "%y: i64 = argument index=1 field=$integer\n"
                               "%z: i64 = argument index=2 field=$integer\n"
                               "dispatch %x, %y, %z";

/* The recorded launches cover a grid of 7 x 5 x 3 exactly once. */
static void expect_covered(const Recorder *recorder) {
    int runs[3][5][7] = {0};
    assert_int_in_range(recorder->launch_count, 1, RECORDED_LAUNCHES);
    for (const RecordedLaunch *launch = recorder->launches; launch < recorder->launches + recorder->launch_count;
         launch++) {
        const uint32_t *origin = launch->header.origin, *count = launch->count;
        assert_memory_equal(launch->header.grid, ((uint32_t[]){7, 5, 3}), sizeof launch->header.grid);
        for (uint32_t i = 0; i < count[0] * count[1] * count[2]; i++)
            runs[origin[2] + (i / count[0] / count[1])][origin[1] + (i / count[0] % count[1])]
                [origin[0] + (i % count[0])]++;
    }
    for (int i = 0; i < 7 * 5 * 3; i++)
        assert_int_equal(runs[i / 35][i / 7 % 5][i % 7], 1);
}

static void grids_are_cut_to_the_devices_limits(void **state) {
    Rig *rig = *state;
    memcpy(rig->recorder.max_grid, (uint32_t[]){3, 4, 2}, sizeof rig->recorder.max_grid);
    rig_reopen(rig, NULL);
    BundleKernel kernel = rig_kernel(rig, "k", "");
    const tile_entry *entry = rig_entry(rig, any_grid, &kernel, 1);
    assert_ok(tile_call(rig->stream, entry, VALUES(INT(7), INT(5), INT(0)), NULL, NULL));
    assert_fails(tile_call(rig->stream, entry, VALUES(INT(0), INT(5), INT(-1)), NULL, NULL), TILE_INVALID,
                 "f: axis 2 of the grid of 'k' is -1; it must be from 0 to 2147483647");
    assert_ok(tile_call(rig->stream, entry, VALUES(INT(7), INT(5), INT(3)), NULL, NULL));
    assert_int_equal(rig->recorder.launch_count, 3 * 2 * 2);
    expect_covered(&rig->recorder);
}

static void scratch_memory_is_bounded_by_cutting(void **state) {
    Rig *rig = *state;
    const int64_t mebibytes[][3] = {{1, 105, 1}, {3, 210, 2}, {16, 224, 9}, {100, 200, 60}};
    for (int i = 0; i < COUNT_OF(mebibytes); i++) {
        uint64_t block_bytes = (uint64_t)mebibytes[i][0] << 20;
        BundleKernel kernel = rig_kernel(rig, "k", context_format(rig->context, "scratch_bytes=%d", (int)block_bytes));
        tile_results results;
        rig->recorder.launch_count = 0;
        assert_ok(tile_call(rig->stream, rig_entry(rig, any_grid, &kernel, 1), VALUES(INT(7), INT(5), INT(3)), NULL,
                            &results));
        assert_int_equal(results.workspace_bytes, mebibytes[i][1] << 20);
        assert_int_equal(rig->recorder.launch_count, mebibytes[i][2]);
        expect_covered(&rig->recorder);
        const RecordedLaunch *launch = rig->recorder.launches;
        tile_span scratch = launch->spans[launch->span_count - 1];
        assert_true(scratch.begin != 0 && scratch.begin == launch->header.scratch);
        assert_uint_equal(scratch.end - scratch.begin,
                          block_bytes * launch->count[0] * launch->count[1] * launch->count[2]);
    }
}

static void a_plan_sees_its_allocations_true_addresses(void **state) {
    Rig *rig = *state;
    alignas(64) float y[8];
    BundleKernel kernel = rig_kernel(rig, "k", "(%address: i64)");
    const tile_entry *entry = rig_entry(rig,
                                        "%p: ptr = allocate %4\n%a: i64 = cast %p\ndispatch %1, %1, %1, %a\n"
                                        "result %p, %0 index=0 kind=$tensor dtype=$fp32\n",
                                        &kernel, 1);
    assert_ok(tile_call(rig->stream, entry, NULL, 0, OUTPUT(.data = y + 4, .bytes = 4), NULL));
    assert_int_equal(rig->recorder.launch_count, 1);
    assert_uint_equal(recorded_argument(rig->recorder.launches, 0), (uintptr_t)(y + 4));

    /* Each workspace of the recorder lies higher than the last, and this plan then wants a larger one. */
    entry = rig_entry(rig,
                      "%p: ptr = allocate %4\n%a: i64 = cast %p\n%shift: i64 = constant 52\n%k: i64 = shr %a, %shift\n"
                      "%mib: i64 = constant 1048576\n%n: i64 = shl %mib, %k\n%q: ptr = allocate %n",
                      NULL, 0);
    assert_fails(tile_call(rig->stream, entry, NULL, 0, NULL, NULL), TILE_INVALID,
                 "f: what it allocates must not depend on where");
}

/* The plan is long enough to be remembered. It passes its kernel what it has seen of an address. */
static void expect_fresh_answers(Rig *rig, int64_t mask) {
    Text body = {0};
    text_printf(rig->context, &body,
                "%%x: ptr = argument index=0 field=$data\n%%y: ptr = argument index=1 field=$data\n"
                "%%n0: i64 = argument index=0 field=$size axis=0\n%%k: i64 = argument index=2 field=$integer\n");
    for (int i = 0; i < 100; i++)
        text_printf(rig->context, &body, "%%n%d: i64 = add %%n%d, %%k\n", i + 1, i);
    text_printf(rig->context, &body,
                "%%address: i64 = cast %%x\n%%mask: i64 = constant %lld\n%%bits: i64 = and %%address, %%mask\n"
                "%%shared: i1 = overlap %%x, %%y\n%%t: ptr = allocate %%n100\n"
                "dispatch %%1, %%1, %%1, %%x, %%bits, %%shared, %%t\nresult %%n100 index=0 kind=$int\n",
                (long long)mask);
    const BundleKernel kernel = rig_kernel(rig, "k", "(%a: ptr, %b: i64, %c: i1, %d: ptr)");
    const tile_entry *entry = rig_entry(rig, body.bytes, &kernel, 1);
    static float memory[512];
    for (int i = 0; i < 64; i++) {
        const int first = (i / 2 % 2 * 256) + (i / 4 % 2), length = 4 + (i / 8 % 2), apart = i / 16 % 2 * 100,
                  k = i / 32;
        tile_results results;
        rig->recorder.launch_count = 0;
        assert_ok(tile_call(rig->stream, entry,
                            VALUES(TENSOR(rig_vector(rig, memory + first, length)),
                                   TENSOR(rig_vector(rig, memory + first + apart, 4)), {TILE_INT, {.integer = k}}),
                            NULL, &results));
        const RecordedLaunch *launch = &rig->recorder.launches[0];
        assert_int_equal(results.items[0].integer, length + (100 * k));
        assert_int_equal(recorded_argument(launch, 0), (uintptr_t)(memory + first));
        assert_int_equal(recorded_argument(launch, 1), (uintptr_t)(memory + first) & (uint64_t)mask);
        assert_int_equal(recorded_argument(launch, 2), apart == 0);
        assert_true(recorded_argument(launch, 3) != 0 && results.workspace_bytes == 256);
    }
}

static void a_remembered_run_is_not_stale(void **state) {
    expect_fresh_answers(*state, 15);
    expect_fresh_answers(*state, 4095);
}

static void marks_and_copies_are_checked(void **state) {
    Rig *rig = *state;
    char bytes[8] = {0};
    double seconds[2];
    assert_fails(tile_copy(rig->stream, bytes, bytes + 3, 4), TILE_INVALID, "the two ranges of a copy overlap");
    assert_fails(tile_upload(rig->stream, NULL, bytes, 4), TILE_INVALID, "a copy of 4 bytes has a null address");
    assert_fails(tile_fill(rig->stream, NULL, 0, 4), TILE_INVALID, "a fill of 4 bytes has a null address");
    assert_ok(tile_download(rig->stream, NULL, NULL, 0));
    assert_fails(tile_read_marks(rig->stream, seconds, 1), TILE_INVALID, "cannot read 1 marks: the stream has 0");
    for (int i = 0; i < TILE_MAX_MARKS; i++)
        assert_ok(tile_mark(rig->stream));
    assert_fails(tile_mark(rig->stream), TILE_INVALID, "4096 marks are unread, which is the most that a stream holds");
    assert_ok(tile_read_marks(rig->stream, seconds, 2));
    assert_ok(tile_mark(rig->stream));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(results_are_described),
        RIG_TEST(launches_get_addresses_and_spans),
        RIG_TEST(a_failing_call_launches_nothing),
        RIG_TEST(an_empty_call_needs_no_memory_or_kernel),
        RIG_TEST(the_callers_memory_is_checked),
        RIG_TEST(views_stay_in_their_storage),
        RIG_TEST(arguments_are_checked),
        RIG_TEST(types_have_names_and_dlpack_forms),
        RIG_TEST(a_short_workspace_makes_the_plan_frugal),
        RIG_TEST(the_workspace_grows_without_waiting),
        RIG_TEST(freeing_waits_for_every_stream),
        RIG_TEST(grids_are_cut_to_the_devices_limits),
        RIG_TEST(scratch_memory_is_bounded_by_cutting),
        RIG_TEST(a_plan_sees_its_allocations_true_addresses),
        RIG_TEST(a_remembered_run_is_not_stale),
        RIG_TEST(marks_and_copies_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
