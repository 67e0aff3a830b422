/* The three drivers, on small kernels written at the lane level. Vulkan and Level Zero run on their software devices,
 * with validation; a test fails if its device is not there. */
#include "codegen/targets.h"
#include "runtime/device.h"
#include "runtime/level_zero.h"
#include "runtime/vulkan.h"
#include "tests/unit/runtime_harness.h"
#include "tile/level_zero.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_DEVICES = 32 };

static const char *software_device(Context *context, const char *driver) {
    tile_device_info devices[MAX_DEVICES];
    int count = tile_device_list(devices, MAX_DEVICES);
    for (int i = 0; i < count; i++)
        if (!strcmp(devices[i].driver, driver) && !devices[i].is_gpu)
            return context_format(context, "%s:%d", driver, devices[i].index);
    fail_msg("there is no software %s device; run the tests with ./dev test", driver);
    return NULL;
}

/* *state starts as the driver's name. */
static int open_on_driver(void **state) {
    const char *driver = *state;
    if (rig_open(state) != 0)
        return -1;
    Rig *rig = *state;
    rig_reopen(rig, software_device(rig->context, driver));
    return 0;
}

static bool is_on(const Rig *rig, const char *driver) {
    return !strcmp(tile_device_get_info(rig->device)->driver, driver);
}

/* Compiles a kernel for the rig's device. Only the first thread of each block runs `body`. */
static BundleKernel compile(Rig *rig, const char *signature, const char *body) {
    const tile_device_info *device = tile_device_get_info(rig->device);
    const Target *target = target_find(device->driver, device->chips[device->chip_count - 1]);
    Function *kernel = rig_parse(
        rig, context_format(
                 rig->context,
                 "function lane \"k\" threads=%d subgroup_size=%d %s {\n%%t: i32 = thread\n"
                 "%%zero: i32 = constant 0\n%%first: i1 = eq %%t, %%zero\nif %%first {\n%s\nyield } { yield }\nyield }",
                 target->subgroup_size, target->subgroup_size, signature, body));
    if (is_on(rig, "cpu"))
        return (BundleKernel){kernel, emit_cpu(rig->context, kernel, target, 1, CODE_IMAGE)};
    SpirvFlavour flavour = is_on(rig, "vulkan") ? SPIRV_SHADER : SPIRV_KERNEL;
    return (BundleKernel){kernel, emit_spirv(rig->context, kernel, target, flavour, true)};
}

static void *allocate_zeros(Rig *rig, size_t bytes) {
    void *address;
    assert_ok(tile_allocate(rig->device, bytes, &address));
    assert_int_equal((uintptr_t)address % 64, 0);
    assert_ok(tile_fill(rig->stream, address, 0, bytes));
    return address;
}

static void *download_and_free(Rig *rig, void *address, size_t bytes) {
    void *copy = context_allocate(rig->context, bytes, 1);
    assert_ok(tile_download(rig->stream, copy, address, bytes));
    tile_free(rig->device, address);
    return copy;
}

static bool has_chip(const tile_device_info *info, const char *chip) {
    for (int i = 0; i < info->chip_count; i++)
        if (!strcmp(info->chips[i], chip))
            return true;
    return false;
}

static void a_device_describes_itself(void **state) {
    const Rig *rig = *state;
    const tile_device_info *info = tile_device_get_info(rig->device);
    assert_true(info->name[0] && info->cores >= 1 && info->memory_bytes > 0 && info->chip_count >= 1);
    /* Its chips are the compiler's, in the compiler's order unless it is a processor, whose maker has a say. */
    const Target *previous = NULL;
    for (int i = 0; i < info->chip_count; i++) {
        const Target *target = target_find(info->driver, info->chips[i]);
        assert_true(target && (!previous || target > previous || is_on(rig, "cpu")));
        previous = target;
    }
    if (is_on(rig, "vulkan"))
        assert_string_equal(info->chips[0], "matrix8");
    if (is_on(rig, "cpu")) {
        assert_true(has_chip(info, "x86-64-v2"));
        assert_int_equal(has_chip(info, "x86-64-v3"), !!__builtin_cpu_supports("avx2"));
        assert_int_equal(has_chip(info, "x86-64-v4"), !!__builtin_cpu_supports("avx512vl"));
        assert_int_equal(has_chip(info, "x86-64-v4-bf16"), !!__builtin_cpu_supports("avx512bf16"));
    }
}

static void copies_and_fills_touch_only_their_bytes(void **state) {
    Rig *rig = *state;
    enum { BYTES = (17 << 20) + 3, HALF = BYTES / 2 }; /* more than one staging buffer */
    uint8_t *expected = NEW_ARRAY(rig->context, uint8_t, BYTES);
    for (size_t i = 1; i < BYTES; i++)
        expected[i] = (uint8_t)(i % 251);
    char *memory = allocate_zeros(rig, BYTES);
    assert_ok(tile_upload(rig->stream, memory + 1, expected + 1, BYTES - 1));
    for (size_t start = 0; start < 5; start++)
        for (size_t length = 0; length < 12; length++) {
            size_t at = (((start * 12) + length) * 32) + start;
            assert_ok(tile_fill(rig->stream, memory + at, (uint8_t)(200 + length), length));
            memset(expected + at, (int)(200 + length), length);
        }
    assert_ok(tile_fill(rig->stream, memory + 5001, 9, 5 << 20));
    memset(expected + 5001, 9, 5 << 20);
    assert_ok(tile_copy(rig->stream, memory + HALF + 1, memory + 2, HALF - 7));
    memcpy(expected + HALF + 1, expected + 2, HALF - 7);
    assert_int_equal(memcmp(download_and_free(rig, memory, BYTES), expected, BYTES), 0);
}

static void too_much_memory_is_an_error(void **state) {
    Rig *rig = *state;
    void *address;
    assert_int_equal(tile_allocate(rig->device, is_on(rig, "cpu") ? SIZE_MAX : (size_t)1 << 45, &address),
                     TILE_NO_MEMORY);
    assert_non_null(strstr(tile_error(), is_on(rig, "cpu") ? "no device has that much" : "largest allocation is"));
    assert_null(address);
}

/* f(out, x, y, z) adds its number, counted from 1, to the element of each program of that grid. */
static const tile_entry *numbering_entry(Rig *rig, const char *memory_size, const char *memory) {
    const char *body = context_format(
        rig->context, "%s%s%s",
        "%x: i32 = program_id axis=0\n%y: i32 = program_id axis=1\n%z: i32 = program_id axis=2\n"
        "%nx: i32 = program_count axis=0\n%ny: i32 = program_count axis=1\n%one: i32 = constant 1\n"
        "%a: i32 = mul %z, %ny\n%b: i32 = add %a, %y\n%c: i32 = mul %b, %nx\n%i: i32 = add %c, %x\n"
        "%n: i32 = add %i, %one\n",
        memory,
        "\nwrite %own, %n align=4\n%back: i32 = read %own align=4 volatile=1\n%p: ptr = offset %out, %i scale=4\n"
        "%old: i32 = read %p align=4\n%new: i32 = add %old, %back\nwrite %p, %new align=4");
    BundleKernel kernel = compile(rig, context_format(rig->context, "%s (%%out: ptr)", memory_size), body);
    return rig_entry(rig,
                     "%out: ptr = argument index=0 field=$data\n"
                     "%x: i64 = argument index=1 field=$integer\n"
                     "%y: i64 = argument index=2 field=$integer\n"
                     "%z: i64 = argument index=3 field=$integer\n"
                     "dispatch %x, %y, %z, %out",
                     &kernel, 1);
}

static const tile_entry *shared_numbering_entry(Rig *rig) {
    return numbering_entry(rig, "shared_bytes=64", "%own: sptr = shared");
}

static void expect_numbering(Rig *rig, const tile_entry *entry, int x, int y, int z, int calls) {
    int count = x * y * z;
    size_t bytes = (size_t)(count + 1) * sizeof(int32_t);
    void *out = allocate_zeros(rig, bytes);
    for (int i = 0; i < calls; i++)
        assert_ok(tile_call(rig->stream, entry, VALUES(TENSOR(rig_vector(rig, out, count)), INT(x), INT(y), INT(z)),
                            NULL, NULL));
    const int32_t *got = download_and_free(rig, out, bytes);
    for (int i = 0; i <= count; i++)
        assert_int_equal(got[i], i < count ? calls * (i + 1) : 0);
}

static void every_program_runs_once(void **state) {
    const tile_entry *entry = shared_numbering_entry(*state);
    const int grids[][3] = {{0, 3, 1}, {1, 1, 1}, {2, 1, 1}, {7, 5, 3}, {70001, 1, 1}, {2, 65537, 1}, {1, 1, 65539}};
    for (int i = 0; i < COUNT_OF(grids); i++)
        expect_numbering(*state, entry, grids[i][0], grids[i][1], grids[i][2], 2);
}

static void each_block_has_scratch_memory(void **state) {
    expect_numbering(*state, numbering_entry(*state, "scratch_bytes=16777216", "%own: ptr = scratch"), 7, 5, 3, 1);
}

/* More calls than Vulkan's ring of batches holds. */
static void each_launch_sees_the_last(void **state) {
    expect_numbering(*state, shared_numbering_entry(*state), 3, 1, 1, 8500);
}

static void long_argument_blocks_arrive(void **state) {
    Rig *rig = *state;
    Context *context = rig->context;
    const char *const types[] = {"i8", "i64", "u16", "f32", "i1", "f64", "i32"};
    enum { COUNT = 40, CALLS = 3 };
    Text signature = {0}, body = {0}, plan = {0};
    text_printf(context, &signature, "(%%out: ptr");
    text_printf(context, &plan, "%s",
                "%out: ptr = argument index=0 field=$data\n"
                "%n: i64 = argument index=1 field=$integer\n"
                "dispatch %1, %1, %1, %out");
    for (int i = 0; i < COUNT; i++) {
        text_printf(context, &signature, ", %%a%d: %s%s", i, types[i % COUNT_OF(types)], i == COUNT - 1 ? ")" : "");
        text_printf(context, &plan, ", %s", i % 3 ? "%n" : "%4");
        text_printf(context, &body,
                    "%%v%d: i32 = cast %%a%d\n%%i%d: i32 = constant %d\n%%p%d: ptr = offset %%out, %%i%d scale=4\n"
                    "write %%p%d, %%v%d align=4\n",
                    i, i, i, i, i, i, i, i);
    }
    BundleKernel kernel = compile(rig, signature.bytes, body.bytes);
    const tile_entry *entry = rig_entry(rig, plan.bytes, &kernel, 1);
    int32_t *out = allocate_zeros(rig, sizeof *out * COUNT * CALLS);
    for (int call = 0; call < CALLS; call++)
        assert_ok(tile_call(rig->stream, entry,
                            VALUES(TENSOR(rig_vector(rig, out + (call * COUNT), COUNT)), INT(100 + call)), NULL, NULL));
    const int32_t *got = download_and_free(rig, out, sizeof *out * COUNT * CALLS);
    for (int i = 0; i < COUNT * CALLS; i++) {
        int passed = i % COUNT % 3 ? 100 + (i / COUNT) : 4;
        assert_int_equal(got[i], strcmp(types[i % COUNT % COUNT_OF(types)], "i1") ? passed : 1);
    }
}

static void marks_time_the_work_between_them(void **state) {
    Rig *rig = *state;
    for (int round = 0; round < 2; round++) {
        double seconds[3], before = tile_host_seconds();
        assert_ok(tile_mark(rig->stream));
        assert_ok(tile_flush_cache(rig->stream));
        assert_ok(tile_mark(rig->stream));
        assert_ok(tile_submit(rig->stream));
        assert_ok(tile_mark(rig->stream));
        assert_ok(tile_read_marks(rig->stream, seconds, 3));
        assert_true(seconds[0] == 0 && seconds[1] > 1e-6 && seconds[2] >= seconds[1]);
        assert_true(seconds[2] <= tile_host_seconds() - before);
    }
}

enum { CALLERS = 4, CALLER_CALLS = 20, CALLER_PROGRAMS = 3000 };

typedef struct {
    tile_device *device;
    const tile_entry *entry;
    DLTensor *out;
    tile_status status;
} Caller;

static void *call_on_own_stream(void *data) {
    Caller *caller = data;
    tile_stream *stream;
    caller->status = tile_stream_open(caller->device, &stream);
    for (int i = 0; i < CALLER_CALLS && caller->status == TILE_OK; i++) {
        void *other = NULL;
        caller->status = tile_call(stream, caller->entry,
                                   VALUES(TENSOR(caller->out), INT(CALLER_PROGRAMS), INT(1), INT(1)), NULL, NULL);
        if (caller->status == TILE_OK)
            caller->status = tile_allocate(caller->device, 100, &other);
        tile_free(caller->device, other);
    }
    tile_stream_close(stream);
    return NULL;
}

static void threads_share_a_bundle(void **state) {
    Rig *rig = *state;
    const tile_entry *entry = shared_numbering_entry(rig);
    int32_t *out = allocate_zeros(rig, sizeof *out * CALLERS * CALLER_PROGRAMS);
    assert_ok(tile_synchronize(rig->stream));
    Caller callers[CALLERS];
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (Caller){rig->device, entry, rig_vector(rig, out + (i * CALLER_PROGRAMS), CALLER_PROGRAMS), 0};
        assert_int_equal(pthread_create(&threads[i], NULL, call_on_own_stream, &callers[i]), 0);
    }
    for (int i = 0; i < CALLERS; i++)
        pthread_join(threads[i], NULL);
    const int32_t *got = download_and_free(rig, out, sizeof *out * CALLERS * CALLER_PROGRAMS);
    for (int i = 0; i < CALLERS * CALLER_PROGRAMS; i++) {
        assert_int_equal(callers[i / CALLER_PROGRAMS].status, TILE_OK);
        assert_int_equal(got[i], CALLER_CALLS * ((i % CALLER_PROGRAMS) + 1));
    }
}

static void expect_refused(Rig *rig, const char *signature, Code code, tile_status status, const char *reason) {
    BundleKernel kernel = {rig_kernel(rig, "k", signature).function, code};
    assert_fails(tile_call(rig->stream, rig_entry(rig, "dispatch %1, %1, %1", &kernel, 1), NULL, 0, NULL, NULL), status,
                 context_format(rig->context, "cannot load kernel 'k' on %s: %s",
                                tile_device_get_info(rig->device)->name, reason));
}

static void what_a_device_cannot_run_is_refused(void **state) {
    Rig *rig = *state;
    const uint32_t capability = (2 << SpvWordCountShift) | SpvOpCapability;
    const uint32_t words[] = {
        SpvMagicNumber, 0x10400, 0, 9, 0, capability, SpvCapabilityInt8, capability, SpvCapabilityAtomicFloat64AddEXT};
    Code plain = {.bytes = words, .length = 7 * sizeof *words};
    if (is_on(rig, "cpu")) {
        expect_refused(rig, "scratch_bytes=64", plain, TILE_UNSUPPORTED,
                       "it needs scratch memory, which a CPU kernel cannot have");
        return;
    }
    expect_refused(rig, "", (Code){.bytes = "text", .length = 4}, TILE_BAD_BUNDLE, "its code is not SPIR-V");
    expect_refused(rig, "", (Code){.bytes = words, .length = 8 * sizeof *words}, TILE_BAD_BUNDLE,
                   "its SPIR-V is malformed");
    expect_refused(rig, "threads=2048 subgroup_size=8", plain, TILE_UNSUPPORTED,
                   "it needs 2048 threads in a block, and the device allows 1024");
    expect_refused(rig, "threads=64 subgroup_size=64", plain, TILE_UNSUPPORTED,
                   "it needs subgroups of 64, which the device lacks");
    expect_refused(rig, "shared_bytes=70000", plain, TILE_UNSUPPORTED,
                   is_on(rig, "vulkan") ? "it needs 70000 bytes of shared memory, and the device has 32768"
                                        : "it needs 70000 bytes of shared memory, and the device has 65536");
    if (is_on(rig, "vulkan"))
        expect_refused(rig, "", (Code){.bytes = words, .length = sizeof words}, TILE_UNSUPPORTED,
                       "it needs shaderBufferFloat64AtomicAdd, which the device lacks");
}

static void vulkan_copies_stay_in_one_allocation(void **state) {
    Rig *rig = *state;
    char *memory = allocate_zeros(rig, 64), bytes[65] = {0};
    assert_fails(tile_upload(rig->stream, memory + 1, bytes, 64), TILE_INVALID,
                 context_format(rig->context, "the 64 bytes at %p are not within one allocation on the device",
                                (void *)(memory + 1)));
    assert_int_equal(tile_fill(rig->stream, bytes, 0, 1), TILE_INVALID);
    tile_free(rig->device, memory);
}

/* Without this test, a layer that failed to load would leave all the others unchecked. */
static void a_vulkan_validation_error_ends_the_process(void **state) {
    Rig *rig = *state;
    const char *name = software_device(rig->context, "vulkan");
    pid_t child = fork();
    if (child == 0) {
        tile_device *device;
        VulkanBuffer buffer;
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        if (freopen("/dev/null", "w", stdout) && tile_device_open(name, &device) == TILE_OK)
            tile_vulkan_buffer_create(device->state, 0, false, &buffer); /* a buffer must not be empty */
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGTRAP);
}

static void level_zero_is_validated(void **state) {
    (void)state;
    void *library;
    ZeFunctions ze;
    ZeDriver *driver;
    ZeContext *context;
    assert_ok(tile_library_open("libze_loader.so.1", &library));
    assert_ok(tile_library_find(library, "zeDriverGet", &ze.DriverGet));
    assert_ok(tile_library_find(library, "zeContextCreate", &ze.ContextCreate));
    assert_int_equal(ze.DriverGet(&(uint32_t){1}, &driver), ZE_SUCCESS);
    /* The test driver itself never looks at this description. */
    assert_int_not_equal(ze.ContextCreate(driver, NULL, &context), ZE_SUCCESS);
}

static void devices_are_found_by_name(void **state) {
    Rig *rig = *state;
    tile_device *device;
    const char *const wrong[] = {"", "gpu", "cpu:", "cpu:x", "cpu:-1", "cpu:0:0", "cpu:99999999999", "vulk"};
    for (int i = 0; i < COUNT_OF(wrong); i++)
        assert_fails(tile_device_open(wrong[i], &device), TILE_NO_DEVICE,
                     context_format(rig->context,
                                    "there is no device '%s'; expected auto, cpu, cuda, vulkan or level-zero, with an "
                                    "optional :INDEX",
                                    wrong[i]));
    assert_fails(tile_device_open("cpu:1", &device), TILE_NO_DEVICE, "cannot open device cpu:1: there is only one CPU");
    assert_int_equal(tile_device_open("vulkan:99", &device), TILE_NO_DEVICE);
    assert_non_null(strstr(tile_error(), "cannot open device vulkan:99: Vulkan has "));
    assert_int_equal(tile_device_open("level-zero:99", &device), TILE_NO_DEVICE);
    assert_non_null(strstr(tile_error(), "cannot open device level-zero:99: Level Zero has "));
    assert_null(device);

    rig_reopen(rig, "auto");
    assert_true(is_on(rig, "cpu") || tile_device_get_info(rig->device)->is_gpu);
}

static void a_missing_driver_is_a_missing_device(void **state) {
    (void)state;
    setenv("VK_LOADER_DRIVERS_DISABLE", "*", 1);
    tile_device_info devices[MAX_DEVICES];
    int count = tile_device_list(devices, MAX_DEVICES);
    tile_device *device;
    tile_status status = tile_device_open("vulkan", &device);
    unsetenv("VK_LOADER_DRIVERS_DISABLE");
    assert_fails(status, TILE_NO_DEVICE, "cannot open device vulkan:0: no Vulkan driver is installed");
    assert_string_equal(devices[0].driver, "cpu");
    assert_string_equal(devices[count - 1].driver, "level-zero");
    assert_int_equal(tile_library_open("libtile-has-no-such-loader.so", &(void *){NULL}), TILE_NO_DEVICE);
}

static void a_matrix_is_probed(void **state) {
    const Rig *rig = *state;
    enum { SIDE = 8 };
    const VkComponentTypeKHR types[] = {VK_COMPONENT_TYPE_FLOAT32_KHR, VK_COMPONENT_TYPE_SINT32_KHR,
                                        VK_COMPONENT_TYPE_FLOAT16_KHR};
    for (int t = 0; t < COUNT_OF(types); t++) {
        uint16_t holders[SIDE * SIDE];
        assert_ok(tile_vulkan_probe(rig->device->state, types[t], SIDE, holders));
        for (int i = 0; i < SIDE * SIDE; i++) /* lavapipe gives each lane a column */
            assert_int_equal(holders[i], i % SIDE * PROBED_ELEMENTS + i / SIDE);
    }
}

static void close_device(void *device) {
    tile_device_close(device);
}

/* Moves the rig to a device that wraps its own, which stays open until the rig's bundles have been closed. */
static void use_wrapped(Rig *rig, tile_device *wrapped) {
    context_defer(rig->context, close_device, rig->device);
    tile_stream_close(rig->stream);
    rig->device = wrapped;
    assert_ok(tile_stream_open(wrapped, &rig->stream));
}

static void vulkan_records_for_the_caller(void **state) {
    Rig *rig = *state;
    const VulkanDevice *own = rig->device->state;
    tile_vulkan_handles handles;
    tile_device *wrapped;
    assert_ok(tile_vulkan_get_handles(rig->device, &handles));
    assert_fails(
        tile_vulkan_wrap_device(&handles, NULL, &wrapped), TILE_UNSUPPORTED,
        context_format(rig->context, "cannot open device vulkan:0: %s lacks shaderInt64", rig->device->info.name));
    assert_ok(tile_vulkan_wrap_device(&handles, &own->adapter.enabled.core, &wrapped));
    use_wrapped(rig, wrapped);

    VkCommandPoolCreateInfo pool_info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                         .queueFamilyIndex = handles.queue_family};
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandBufferCount = 1};
    VkCommandBuffer commands;
    assert_ok(VULKAN_CALL(own, CreateCommandPool, own->handle, &pool_info, NULL, &info.commandPool));
    assert_ok(VULKAN_CALL(own, AllocateCommandBuffers, own->handle, &info, &commands));
    assert_ok(VULKAN_CALL(own, BeginCommandBuffer, commands,
                          &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                                      .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT}));
    tile_stream *recorder;
    void *out = allocate_zeros(rig, 3 * sizeof(int32_t));
    assert_ok(tile_synchronize(rig->stream));
    assert_ok(tile_vulkan_wrap_commands(wrapped, commands, &recorder));
    assert_ok(tile_call(recorder, shared_numbering_entry(rig),
                        VALUES(TENSOR(rig_vector(rig, out, 3)), INT(3), INT(1), INT(1)), NULL, NULL));
    assert_fails(tile_upload(recorder, out, "", 1), TILE_UNSUPPORTED,
                 "a stream that only records cannot upload or download");
    assert_fails(tile_mark(recorder), TILE_UNSUPPORTED, "a stream that only records has no clock");
    assert_ok(VULKAN_CALL(own, EndCommandBuffer, commands));
    VkSubmitInfo twice = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                          .commandBufferCount = 2,
                          .pCommandBuffers = (VkCommandBuffer[]){commands, commands}};
    assert_ok(VULKAN_CALL(own, QueueSubmit, own->queue, 1, &twice, VK_NULL_HANDLE));
    assert_memory_equal(download_and_free(rig, out, 3 * sizeof(int32_t)), ((int32_t[]){2, 4, 6}), 3 * sizeof(int32_t));
    own->vk.DestroyCommandPool(own->handle, info.commandPool, NULL);
    tile_stream_close(recorder);
}

static void level_zero_appends_for_the_caller(void **state) {
    Rig *rig = *state;
    const LevelZeroDevice *own = rig->device->state;
    tile_level_zero_handles handles;
    tile_device *wrapped;
    assert_fails(tile_vulkan_get_handles(rig->device, &(tile_vulkan_handles){0}), TILE_UNSUPPORTED,
                 "only a vulkan device can give Vulkan's handles, and this is level-zero:0");
    assert_ok(tile_level_zero_get_handles(rig->device, &handles));
    assert_ok(tile_level_zero_wrap_context(&handles, &wrapped));
    assert_string_equal(tile_device_get_info(wrapped)->chips[0], "bmg");
    use_wrapped(rig, wrapped);

    ZeCommandList *list;
    tile_stream *usual = rig->stream;
    assert_ok(ZE_CALL(own, CommandListCreateImmediate, own->context, own->handle,
                      &(ZeQueueDescription){.type = ZE_TYPE_QUEUE}, &list));
    assert_ok(tile_level_zero_wrap_list(wrapped, list, &rig->stream));
    expect_numbering(rig, shared_numbering_entry(rig), 3, 2, 1, 2);
    tile_stream_close(rig->stream);
    rig->stream = usual;
    assert_ok(ZE_CALL(own, CommandListDestroy, list));
}

#define ON(driver, test) {#test " on " driver, test, open_on_driver, rig_close, driver}
#define ON_GPUS(test) ON("vulkan", test), ON("level-zero", test)
#define ON_ALL(test) ON("cpu", test), ON_GPUS(test)

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_vulkan_validation_error_ends_the_process),
        ON("level-zero", level_zero_is_validated),
        RIG_TEST(devices_are_found_by_name),
        RIG_TEST(a_missing_driver_is_a_missing_device),
        ON_ALL(a_device_describes_itself),
        ON_ALL(copies_and_fills_touch_only_their_bytes),
        ON_ALL(too_much_memory_is_an_error),
        ON_ALL(every_program_runs_once),
        ON_GPUS(each_block_has_scratch_memory),
        ON_ALL(each_launch_sees_the_last),
        ON_ALL(long_argument_blocks_arrive),
        ON_ALL(marks_time_the_work_between_them),
        ON_ALL(threads_share_a_bundle),
        ON_ALL(what_a_device_cannot_run_is_refused),
        ON("vulkan", vulkan_copies_stay_in_one_allocation),
        ON("vulkan", a_matrix_is_probed),
        ON("vulkan", vulkan_records_for_the_caller),
        ON("level-zero", level_zero_appends_for_the_caller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
