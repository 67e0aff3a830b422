/* Joins the interpreter to libtile. A kernel's image is its IR as text, with the source lines that reports quote. */
#include "compiler/interp_driver.h"

#include "ir/parse.h"
#include "ir/print.h"
#include "ir/scalar.h"
#include "ir/verify.h"
#include "runtime/kernel_abi.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Context *context; /* which holds this too */
    Function *function;
} LoadedKernel;

typedef struct {
    const tile_kernel *kernel;
    Source image;
    LoadedKernel *loaded;
} Loading;

typedef struct {
    const tile_launch *launch;
    const InterpOptions *options;
} Running;

Code emit_interp(Context *context, Function *kernel) {
    const char *text = ir_print_with(context, kernel, PRINT_LOCATIONS | PRINT_WITHOUT_LATE_VALUES);
    return (Code){.bytes = text, .length = strlen(text)};
}

static tile_status out_of_memory(void) {
    return tile_fail(TILE_NO_MEMORY, "out of memory");
}

static tile_status open_device(const void *options, int index, tile_device_info *info, void **device) {
    if (index != 0)
        return tile_fail(TILE_NO_DEVICE, "there is no device interp:%d, only interp:0", index);
    (void)snprintf(info->name, sizeof info->name, "tilec's interpreter");
    info->chips[0] = ((const InterpOptions *)options)->chip;
    info->chip_count = 1;
    info->flush_bytes = 1; /* its times say nothing about caches */
    if (!device)
        return TILE_OK;
    *device = malloc(sizeof(InterpOptions));
    if (!*device)
        return out_of_memory();
    memcpy(*device, options, sizeof(InterpOptions));
    return TILE_OK;
}

static void read_image(Context *context, void *data) {
    Loading *loading = data;
    Source *source = NEW(context, Source);
    *source = loading->image;
    source->text = context_copy(context, source->text, source->length);
    Function *function = ir_parse(context, source);
    ir_verify(context, function, "loading");
    const Values *parameters = &function->body->parameters;
    bool matches = function->level != LEVEL_HOST && parameters->count == loading->kernel->parameter_count;
    for (int i = 0; matches && i < parameters->count; i++)
        matches = element_bytes(parameters->items[i]->type.element) == loading->kernel->parameters[i].bytes;
    if (!matches)
        context_fail(context, NOWHERE, "the code of %s does not take its parameters", loading->kernel->name);
    loading->loaded = NEW(context, LoadedKernel);
    *loading->loaded = (LoadedKernel){context, function};
}

static tile_status load(void *device, const tile_kernel *kernel, const void *image, size_t bytes, void **loaded) {
    (void)device;
    Context *context = context_create();
    if (!context)
        return out_of_memory();
    Loading loading = {kernel, {"<kernel>", image, bytes}, NULL};
    if (!context_protect(context, read_image, &loading)) {
        const tile_status status = tile_fail(TILE_BAD_BUNDLE, "%s", context_error(context));
        context_destroy(context);
        return status;
    }
    *loaded = loading.loaded;
    return TILE_OK;
}

static void unload(void *device, void *loaded) {
    (void)device;
    context_destroy(((LoadedKernel *)loaded)->context);
}

/* The device's console, as a GPU's driver has one for printf. */
static void print_line(bool is_warning, const char *line) {
    FILE *stream = is_warning ? stderr : stdout;
    (void)fprintf(stream, "%s\n", line);
    (void)fflush(stream);
}

static void run(Context *context, void *data) {
    const Running *running = data;
    const tile_launch *launch = running->launch;
    Function *kernel = ((const LoadedKernel *)launch->loaded)->function;

    const Values *parameters = &kernel->body->parameters;
    Scalar *arguments = NEW_ARRAY(context, Scalar, parameters->count);
    for (int i = 0; i < parameters->count; i++)
        arguments[i] = scalar_read(parameters->items[i]->type.element,
                                   (const char *)launch->block + launch->kernel->parameters[i].offset);
    InterpBuffer *buffers = NEW_ARRAY(context, InterpBuffer, launch->span_count);
    for (int i = 0; i < launch->span_count; i++)
        buffers[i] = (InterpBuffer){launch->spans[i].begin, launch->spans[i].end};

    InterpLaunch call = {.arguments = arguments,
                         .buffers = buffers,
                         .buffer_count = launch->span_count,
                         .seed = running->options->seed,
                         .print = print_line};
    KernelHeader header;
    memcpy(&header, launch->block, sizeof header);
    memcpy(call.grid, header.grid, sizeof call.grid);
    memcpy(call.first, header.origin, sizeof call.first);
    memcpy(call.count, launch->count, sizeof call.count);
    const InterpRecorder *recorder = running->options->recorder;
    if (recorder && recorder->record)
        recorder->record(context, kernel, &call, recorder->data);
    else
        interp_run(context, kernel, &call);
}

static tile_status launch_kernel(void *device, const tile_launch *launch) {
    Context *context = context_create();
    if (!context)
        return out_of_memory();
    Running running = {launch, device};
    const tile_status status =
        context_protect(context, run, &running) ? TILE_OK : tile_fail(TILE_DEVICE_ERROR, "%s", context_error(context));
    context_destroy(context);
    return status;
}

const tile_driver interp_driver = {
    .name = "interp", .open = open_device, .close = free, .load = load, .unload = unload, .launch = launch_kernel};
