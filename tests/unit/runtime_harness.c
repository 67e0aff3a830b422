/* The recording driver, and bundles from IR text. */
#include "tests/unit/runtime_harness.h"

#include "ir/parse.h"
#include "runtime/plan_fields.h"

#include <stdlib.h>
#include <string.h>

static tile_status recorder_open(const void *options, int index, tile_device_info *info, void **device) {
    (void)index;
    const Rig *rig = options;
    strcpy(info->name, "the recorder");
    info->cores = 7;
    info->chips[info->chip_count++] = "new";
    info->chips[info->chip_count++] = "old";
    if (rig->recorder.max_grid[0])
        memcpy(info->max_grid, rig->recorder.max_grid, sizeof info->max_grid);
    *device = (void *)rig;
    return TILE_OK;
}

static void recorder_close(void *device) {
    (void)device;
}

static tile_status recorder_load(void *device, const tile_kernel *kernel, const void *image, size_t bytes,
                                 void **loaded) {
    Rig *rig = device;
    if (rig->recorder.refused_kernel && !strcmp(kernel->name, rig->recorder.refused_kernel))
        return tile_fail(TILE_UNSUPPORTED, "it is refused");
    assert_int_equal(((const char *)image)[bytes], 0);
    rig->recorder.last_image.length = 0;
    text_append(rig->context, &rig->recorder.last_image, image, bytes);
    rig->recorder.load_count++;
    *loaded = (void *)kernel;
    return TILE_OK;
}

static void recorder_unload(void *device, void *loaded) {
    (void)loaded;
    ((Rig *)device)->recorder.unload_count++;
}

static tile_status recorder_launch(void *stream, const tile_launch *launch) {
    Recorder *recorder = &((Rig *)stream)->recorder;
    assert_ptr_equal(launch->loaded, launch->kernel);
    if (recorder->fails_launches)
        return tile_fail(TILE_DEVICE_ERROR, "the launch failed");
    if (recorder->launch_count++ >= RECORDED_LAUNCHES)
        return TILE_OK;
    RecordedLaunch *recorded = &recorder->launches[recorder->launch_count - 1];
    recorded->kernel = launch->kernel;
    recorded->span_count = launch->span_count;
    memcpy(recorded->block, launch->block, MIN(launch->kernel->block_bytes, sizeof recorded->block));
    memcpy(recorded->count, launch->count, sizeof recorded->count);
    memcpy(recorded->spans, launch->spans, (size_t)MIN(launch->span_count, RECORDED_SPANS) * sizeof(tile_span));
    return TILE_OK;
}

static tile_status recorder_synchronize(void *stream) {
    ((Rig *)stream)->recorder.synchronize_count++;
    return TILE_OK;
}

/* No kernel runs, so an allocation is only an address. */
static tile_status recorder_allocate(void *device, size_t bytes, void **address) {
    (void)bytes;
    Recorder *recorder = &((Rig *)device)->recorder;
    if (recorder->fails_allocations)
        return tile_fail(TILE_NO_MEMORY, "it is full");
    *address = (void *)((uintptr_t)++recorder->allocation_count << 52);
    return TILE_OK;
}

static void recorder_release(void *device, void *address) {
    (void)address;
    ((Rig *)device)->recorder.release_count++;
}

static const tile_driver recorder_driver = {
    .name = "test",
    .open = recorder_open,
    .close = recorder_close,
    .load = recorder_load,
    .unload = recorder_unload,
    .launch = recorder_launch,
    .synchronize = recorder_synchronize,
    .allocate = recorder_allocate,
    .release = recorder_release,
};

void rig_reopen(Rig *rig, const char *name) {
    tile_device_close(rig->device);
    tile_stream_close(rig->stream);
    rig->stream = NULL;
    assert_ok(name ? tile_device_open(name, &rig->device)
                   : tile_device_open_driver(&recorder_driver, rig, 0, &rig->device));
    assert_ok(tile_stream_open(rig->device, &rig->stream));
}

int rig_open(void **state) {
    Rig *rig = *state = calloc(1, sizeof *rig);
    if (!rig)
        return -1;
    rig->context = context_create();
    rig_reopen(rig, NULL);
    return 0;
}

int rig_close(void **state) {
    Rig *rig = *state;
    tile_device_close(rig->device);
    tile_stream_close(rig->stream);
    context_destroy(rig->context);
    bool is_balanced = rig->recorder.load_count == rig->recorder.unload_count &&
                       rig->recorder.allocation_count == rig->recorder.release_count;
    free(rig);
    return is_balanced ? 0 : -1;
}

typedef struct {
    const Source *source;
    Function *function;
} Parsing;

static void parse(Context *context, void *data) {
    Parsing *parsing = data;
    parsing->function = ir_parse(context, parsing->source);
}

Function *rig_parse(Rig *rig, const char *text) {
    Source *source = NEW(rig->context, Source);
    *source = (Source){"test.ir", text, strlen(text)};
    Parsing parsing = {source, NULL};
    if (!context_protect(rig->context, parse, &parsing))
        fail_msg("%s", context_error(rig->context));
    return parsing.function;
}

static const char *with_numbers(Context *context, const char *text) {
    static const struct {
        const char *name;
        int number;
    } words[] = {{"$kind", FIELD_KIND},     {"$integer", FIELD_INTEGER}, {"$float", FIELD_FLOAT},
                 {"$string", FIELD_STRING}, {"$dtype", FIELD_DTYPE},     {"$rank", FIELD_RANK},
                 {"$size", FIELD_SIZE},     {"$stride", FIELD_STRIDE},   {"$data", FIELD_DATA},
                 {"$bool", TILE_BOOL},      {"$int", TILE_INT},          {"$real", TILE_FLOAT},
                 {"$text", TILE_STRING},    {"$tensor", TILE_TENSOR},    {"$fp32", TILE_FP32}};
    for (int i = 0; i < COUNT_OF(words); i++)
        for (const char *at; (at = strstr(text, words[i].name));)
            text = context_format(context, "%.*s%d%s", (int)(at - text), text, words[i].number,
                                  at + strlen(words[i].name));
    return text;
}

Function *rig_host(Rig *rig, const char *body) {
    const char *constants = "%0: i64 = constant 0\n%1: i64 = constant 1\n%4: i64 = constant 4";
    return rig_parse(rig, context_format(rig->context, "function host \"f\" {\n%s\n%s\nyield }", constants,
                                         with_numbers(rig->context, body)));
}

BundleKernel rig_kernel(Rig *rig, const char *name, const char *signature) {
    const char *text = context_format(rig->context, "function lane \"%s\" %s { yield }", name, signature);
    return (BundleKernel){rig_parse(rig, text), {.bytes = name, .length = strlen(name)}};
}

Text rig_write(Rig *rig, const char *body, const BundleKernel *kernels, int kernel_count) {
    static const tile_parameter parameters[] = {
        {.name = "a", .has_default = true},
        {.name = "b", .has_default = true},
        {.name = "c", .has_default = true},
        {.name = "d", .has_default = true},
    };
    const tile_device_info *device = tile_device_get_info(rig->device);
    BundlePlan plan = {rig_host(rig, body), kernels, kernel_count};
    BundleSection section = {device->driver, device->chips[device->chip_count - 1], &plan};
    tile_entry entry = {"f", parameters, COUNT_OF(parameters), NULL};
    return bundle_write(rig->context, &(Bundle){&entry, 1, &section, 1, NULL, 0});
}

static void close_bundle(void *bundle) {
    tile_bundle_close(bundle);
}

tile_bundle *rig_open_bundle(Rig *rig, Text bytes) {
    tile_bundle *bundle;
    assert_ok(tile_bundle_open(rig->device, bytes.bytes, bytes.length, &bundle));
    context_defer(rig->context, close_bundle, bundle);
    return bundle;
}

const tile_entry *rig_entry(Rig *rig, const char *body, const BundleKernel *kernels, int kernel_count) {
    return tile_bundle_entry(rig_open_bundle(rig, rig_write(rig, body, kernels, kernel_count)), 0);
}

DLTensor *rig_vector(Rig *rig, void *data, int64_t length) {
    DLTensor *tensor = NEW(rig->context, DLTensor);
    *tensor = (DLTensor){.data = data,
                         .device = tile_device_get_info(rig->device)->dlpack,
                         .ndim = 1,
                         .dtype = tile_dtype_to_dlpack(TILE_FP32),
                         .shape = context_copy(rig->context, &length, sizeof length)};
    return tensor;
}

uint64_t recorded_argument(const RecordedLaunch *launch, int index) {
    uint64_t value = 0;
    tile_kernel_parameter parameter = launch->kernel->parameters[index];
    memcpy(&value, launch->block + parameter.offset, parameter.bytes);
    return value;
}
