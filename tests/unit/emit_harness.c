/* Hands code straight to a driver, with no bundle or launch plan in between. */
#include "tests/unit/emit_harness.h"

#include "codegen/arguments.h"
#include "codegen/targets.h"
#include "ir/interp.h"
#include "ir/scalar.h"
#include "ir/verify.h"
#include "passes/pass.h"
#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

#define SUCCEED(call)                                                                                                  \
    do {                                                                                                               \
        if ((call) != TILE_OK)                                                                                         \
            fail_msg("%s", tile_error());                                                                              \
    } while (0)

static bool runs_chip(const tile_device *device, const char *chip) {
    const tile_device_info *info = tile_device_get_info(device);
    for (int i = 0; i < info->chip_count; i++)
        if (!strcmp(info->chips[i], chip))
            return true;
    return false;
}

/* Most chips share their code generation with a sibling. */
static bool is_sampled(const Target *target) {
#ifdef __SANITIZE_ADDRESS__
    for (const Target *later = target + 1; later < targets + target_count; later++)
        if (!later->only_by_name && !strcmp(later->name, target->name))
            return false;
#endif
    return !target->only_by_name;
}

int bench_open(void **state) {
    Bench *bench = *state = calloc(1, sizeof *bench);
    assert_non_null(bench);
    bench->context = context_create();
    const char *chosen = getenv("TILEC_TEST_DEVICES");
    for (const Target *target = targets; target < targets + target_count; target++) {
        if (!strcmp(target->name, "interp") || (chosen && !strstr(chosen, target->name)) ||
            !(is_sampled(target) || getenv("TILEC_TEST_ALL_CHIPS")))
            continue;
        Platform *platform = &bench->platforms[bench->platform_count++];
        platform->target = target;
        /* There is no software device for CUDA, so it alone may be missing. */
        tile_device *device = NULL;
        const tile_status status = tile_device_open(target->name, &device);
        if (status != TILE_NO_DEVICE || strcmp(target->name, "cuda") != 0) {
            SUCCEED(status);
            assert_true(tile_device_get_info(device)->chip_count > 0);
        }
        if (device && runs_chip(device, target->chip))
            SUCCEED(tile_stream_open(device, &platform->stream));
        else
            print_message("No device runs %s:%s. Its code is emitted, and its legal IR interpreted.\n", target->name,
                          target->chip);
        tile_device_close(device);
    }
    return bench->platform_count == 0;
}

int bench_close(void **state) {
    Bench *bench = *state;
    EACH_PLATFORM(platform, bench) {
        tile_stream_close(platform->stream);
    }
    context_destroy(bench->context);
    free(bench);
    return 0;
}

int bench_renew(void **state) {
    Bench *bench = *state;
    context_destroy(bench->context);
    bench->context = context_create();
    return !bench->context;
}

typedef struct {
    Function *kernel;
    const Target *target;
    Run run;
    Code code;
} Work;

static void perform(Context *context, void (*step)(Context *, void *), Work *work) {
    if (!context_protect(context, step, work))
        fail_msg("%s: %s", work->target ? work->target->chip : "interp", context_error(context));
}

static void legalise_step(Context *context, void *data) {
    Work *work = data;
    const Job job = {.context = context, .target = work->target, .options = &(PassOptions){.level = 3}};
    ir_verify(context, work->kernel, "building");
    work->kernel = legalise(context, work->kernel, work->target);
    ir_verify(context, work->kernel, "legalise");
    work->kernel = simplify(&job, work->kernel);
}

Function *bench_legalise(Context *context, Function *kernel, const Target *target) {
    Work work = {.kernel = kernel, .target = target};
    perform(context, legalise_step, &work);
    return work.kernel;
}

static Scalar *list_arguments(Context *context, const Function *kernel, const Run *run, void *in, void *out) {
    Scalar *arguments = NEW_ARRAY(context, Scalar, kernel->body->parameters.count);
    arguments[0] = (uintptr_t)in;
    arguments[1] = (uintptr_t)out;
    for (int i = 2; i < kernel->body->parameters.count; i++)
        arguments[i] = run->scalars[i - 2];
    return arguments;
}

static void interpret_step(Context *context, void *data) {
    const Work *work = data;
    const Run *run = &work->run;
    const Scalar *arguments = list_arguments(context, work->kernel, run, run->in.data, run->out.data);
    const InterpBuffer buffers[] = {{arguments[0], arguments[0] + run->in.bytes},
                                    {arguments[1], arguments[1] + run->out.bytes}};
    InterpLaunch launch = {.arguments = arguments, .buffers = buffers, .buffer_count = COUNT_OF(buffers)};
    for (int axis = 0; axis < GRID_AXES; axis++)
        launch.grid[axis] = launch.count[axis] = MAX(run->grid[axis], 1);
    interp_run(context, work->kernel, &launch);
}

void bench_interpret(Context *context, Function *kernel, Run run) {
    perform(context, interpret_step, &(Work){.kernel = kernel, .run = run});
}

Code bench_emit(Context *context, Function *legal, const Target *target, int level) {
    if (!strcmp(target->name, "cpu"))
        return emit_cpu(context, legal, target, level, CODE_IMAGE);
    if (!strcmp(target->name, "cuda"))
        return emit_ptx(context, legal, target, CODE_IMAGE, emit_find_assembler(context));
    return emit_spirv(context, legal, target, strcmp(target->name, "vulkan") ? SPIRV_KERNEL : SPIRV_SHADER, true);
}

static void emit_step(Context *context, void *data) {
    Work *work = data;
    work->code = bench_emit(context, work->kernel, work->target, work->run.level);
}

static tile_kernel describe(Context *context, const Work *work) {
    const Function *kernel = work->kernel;
    const int count = kernel->body->parameters.count;
    const uint32_t *offsets = argument_offsets(context, kernel);
    tile_kernel_parameter *parameters = NEW_ARRAY(context, tile_kernel_parameter, count);
    for (int i = 0; i < count; i++) {
        const Element element = kernel->body->parameters.items[i]->type.element;
        parameters[i] = (tile_kernel_parameter){element == ELEMENT_PTR ? TILE_POINTER : (uint8_t)element,
                                                (uint8_t)element_bytes(element), (uint16_t)offsets[i]};
    }
    return (tile_kernel){.name = kernel->name,
                         .threads = (uint32_t)kernel->threads,
                         .subgroup_size = (uint32_t)kernel->subgroup_size,
                         .shared_bytes = (uint64_t)kernel->shared_bytes,
                         .scratch_bytes = (uint64_t)kernel->scratch_bytes,
                         .cluster = (uint32_t)MAX(kernel->cluster, 1),
                         .persistent = kernel->persistent,
                         .entry = work->code.entry,
                         .parameters = parameters,
                         .parameter_count = count,
                         .block_bytes = (size_t)round_up(offsets[count], sizeof(uint64_t))};
}

static void *upload(tile_stream *stream, Memory memory) {
    void *address;
    SUCCEED(tile_allocate(stream->device, memory.bytes, &address));
    SUCCEED(tile_upload(stream, address, memory.data, memory.bytes));
    return address;
}

static void dispatch(Context *context, tile_stream *stream, const Work *work) {
    tile_device *device = stream->device;
    const tile_kernel kernel = describe(context, work);
    KernelHeader *block = context_allocate(context, kernel.block_bytes, 1);
    tile_launch launch = {.kernel = &kernel, .block = block};
    size_t scratch_bytes = kernel.scratch_bytes;
    for (int axis = 0; axis < GRID_AXES; axis++) {
        block->grid[axis] = launch.count[axis] = MAX(work->run.grid[axis], 1);
        scratch_bytes *= launch.count[axis];
    }
    void *memory[] = {upload(stream, work->run.in), upload(stream, work->run.out), NULL};
    SUCCEED(tile_allocate(device, scratch_bytes, &memory[2]));
    block->scratch = (uintptr_t)memory[2];
    const Scalar *arguments = list_arguments(context, work->kernel, &work->run, memory[0], memory[1]);
    for (int i = 0; i < kernel.parameter_count; i++)
        scalar_write(work->kernel->body->parameters.items[i]->type.element, (char *)block + kernel.parameters[i].offset,
                     arguments[i]);

    const void *image = context_copy(context, work->code.bytes, work->code.length);
    SUCCEED(device->driver->load(device->state, &kernel, image, work->code.length, &launch.loaded));
    SUCCEED(device->driver->launch(stream->state, &launch));
    SUCCEED(tile_download(stream, work->run.out.data, memory[1], work->run.out.bytes));
    SUCCEED(tile_synchronize(stream));
    device->driver->unload(device->state, launch.loaded);
    for (int i = 0; i < COUNT_OF(memory); i++)
        tile_free(device, memory[i]);
}

void bench_run(Context *context, const Platform *platform, Function *kernel, Run run) {
    Work work = {.kernel = bench_legalise(context, kernel, platform->target), .target = platform->target, .run = run};
    perform(context, emit_step, &work);
    if (platform->stream)
        dispatch(context, platform->stream, &work);
    else
        perform(context, interpret_step, &work);
}

/* SplitMix64. */
uint64_t bench_random(uint64_t *state) {
    uint64_t mixed = *state += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
}
