#include "compiler/inspect/trial.h"

#include "compiler/interp_driver.h"
#include "compiler/scope.h"
#include "compiler/staging.h"
#include "passes/common/runs.h"

#include <string.h>

static void add_array(Context *context, Trial *trial, const char *name, const Tensor *tensor, bool is_argument) {
    const Extent extent = tensor_extent(tensor);
    const InterpBuffer span = {(uintptr_t)extent.begin, (uintptr_t)extent.begin + extent.bytes};
    VEC_PUSH(context, &trial->arrays, (Array){name, span, tensor, is_argument, !is_argument});
}

static void list_arrays(Context *context, Trial *trial) {
    const Call *call = &trial->call;
    for (int i = 0; i < call->entry->parameter_count; i++)
        if (call->arguments[i].kind == TILE_TENSOR)
            add_array(context, trial, call->entry->parameters[i].name, (const Tensor *)call->arguments[i].tensor, true);
    for (int i = 0; i < call->results.count; i++) {
        if (call->results.items[i].kind != TILE_TENSOR)
            continue;
        Tensor *tensor = NEW(context, Tensor);
        call_result(call, i, tensor);
        add_array(context, trial, context_format(context, "result%d", i), tensor, false);
    }
}

Trial *trial_prepare(Context *context, const Subject *subject, const Device *device) {
    Arguments *arguments = context_copy(context, subject->arguments, sizeof(Arguments));
    const CompileOptions *options = context_copy(context, &subject->options, sizeof(CompileOptions));
    EntryRequest request = subject->request;
    staging_create(context, device, arguments->values, arguments->count, STAGE_ALL);
    launcher_set_example(context, &request, arguments);

    Trial *trial = NEW(context, Trial);
    trial->device = device;
    trial->winners = options->tuning.winners;
    const tile_bundle *bundle =
        scope_bundle(context, launcher_compile(context, options, &request, device, &trial->compilation));
    context_defer(context, call_release, &trial->call);
    const tile_entry *entry = tile_bundle_entry(bundle, 0);
    scope_check(context, call_describe(&trial->call, device, entry, trial->compilation.entries[0].example));
    call_allocate(context, &trial->call);
    list_arrays(context, trial);
    return trial;
}

Trial *trial_plan(Context *context, const Subject *subject, const Device *device) {
    CompileOptions options = subject->options;
    options.passes.print = NULL;
    options.frontend.notes = options.tuning.notes = NULL;
    EntryRequest request = subject->request;
    launcher_set_example(context, &request, subject->arguments);
    Trial *trial = NEW(context, Trial);
    *trial = (Trial){device, options.tuning.winners, .compilation = launcher_plan(context, &options, &request, device)};
    return trial;
}

typedef struct {
    const Compilation *model;
    void (*adjust)(Context *, Function *, void *);
    void *data;
} Pinning;

static bool has_config(const Compilation *compilation, const char *kernel, const char *label) {
    for (int i = 0; i < compilation->variant_count; i++) {
        const Variant *variant = compilation->variants[i].variant;
        if (variant->config && !strcmp(variant->config, label) && !strcmp(variant->kernel->name, kernel))
            return true;
    }
    return false;
}

static void pin_choice(Op *op, void *data) {
    const Pinning *pinning = data;
    int kept = 0;
    for (int i = 0; op->opcode == OP_CHOICE && i < op->region_count; i++)
        if (has_config(pinning->model, op->text, op->regions[i]->label))
            op->regions[kept++] = op->regions[i];
    op->region_count = kept ? kept : op->region_count;
}

static void pin_and_adjust(Context *context, Function *host, void *data) {
    const Pinning *pinning = data;
    ir_walk(host->body, pin_choice, data);
    if (pinning->adjust)
        pinning->adjust(context, host, pinning->data);
}

/* A swept config exists only through its winner, so the model's winners are lent to this device. */
static Winners lend_winners(Context *context, const Winners *all, const Device *from, const Device *to) {
    Winners lent = {0};
    for (int i = 0; i < all->count; i++) {
        Winner winner = all->items[i];
        if (strcmp(winner.target, destination_name(context, &from->destination)) != 0 ||
            (*winner.device && strcmp(winner.device, from->info->name) != 0))
            continue;
        winner.device = "";
        winner.target = destination_name(context, &to->destination);
        VEC_PUSH(context, &lent, winner);
    }
    return lent;
}

Trial *trial_prepare_like(Context *context, const Subject *subject, const Device *device, const Trial *model,
                          void (*adjust)(Context *, Function *, void *), void *data) {
    Subject pinned = *subject;
    pinned.options.adjust = pin_and_adjust;
    pinned.options.adjust_data = &(Pinning){&model->compilation, adjust, data};
    pinned.options.tuning.winners = lend_winners(context, &model->winners, model->device, device);
    pinned.options.passes.print = NULL;
    return trial_prepare(context, &pinned, device);
}

void trial_run(Context *context, const Trial *trial) {
    call_run(context, &trial->call);
    scope_check(context, tile_synchronize(trial->device->stream));
}

/* The interpreter's code is a kernel's text, which reads back as it was written. */
static int variant_of(Context *context, const Trial *trial, Function *kernel) {
    const Code code = emit_interp(context, kernel);
    int variant = trial->compilation.variant_count - 1;
    for (; variant > 0; variant--) {
        const Code *other = &trial->compilation.variants[variant].kernel->code;
        if (other->length == code.length && !memcmp(other->bytes, code.bytes, code.length))
            break;
    }
    return variant;
}

typedef struct {
    Context *context;
    Trial *trial;
    Launch seen;
} Recording;

static void keep_launch(Context *context, void *data) {
    const Recording *recording = data;
    Launch kept = recording->seen;
    InterpLaunch *launch = &kept.launch;
    launch->arguments =
        context_copy(context, launch->arguments, (size_t)kept.kernel->body->parameters.count * sizeof(Scalar));
    launch->buffers = context_copy(context, launch->buffers, (size_t)launch->buffer_count * sizeof(InterpBuffer));
    launch->print = NULL;
    VEC_PUSH(context, &recording->trial->launches, kept);
}

static void record_launch(Context *own, Function *kernel, const InterpLaunch *launch, void *data) {
    Recording *recording = data;
    if (launch->first[0] || launch->first[1] || launch->first[2]) /* a later part of a grid that has been cut */
        return;
    const int variant = variant_of(own, recording->trial, kernel);
    recording->seen = (Launch){kernel, recording->trial->compilation.variants[variant].variant, variant, *launch};
    memcpy(recording->seen.launch.count, launch->grid, sizeof launch->grid);
    if (!context_protect(recording->context, keep_launch, recording))
        context_fail_again(own, context_error(recording->context));
}

/* The first of the launch's parameters that points into the span, or -1. */
static int parameter_into(const Launch *launch, InterpBuffer span) {
    const Values *parameters = &launch->kernel->body->parameters;
    for (int i = 0; i < parameters->count; i++) {
        const Scalar address = launch->launch.arguments[i];
        if (parameters->items[i]->type.element == ELEMENT_PTR && span.begin <= address && address < span.end)
            return i;
    }
    return -1;
}

static void list_temporaries(Context *context, Trial *trial, const Launch *launch) {
    for (int i = 0; i < launch->launch.buffer_count; i++) {
        const InterpBuffer span = launch->launch.buffers[i];
        const int parameter = parameter_into(launch, span), known = trial_array_at(trial, span.begin);
        if (parameter >= 0 && (known < 0 || trial->arrays.items[known].span.end < span.end))
            VEC_PUSH(context, &trial->arrays, (Array){.name = launch_parameter_name(launch, parameter), .span = span});
    }
}

void trial_record(Context *context, Trial *trial) {
    Recording *recording = NEW(context, Recording);
    *recording = (Recording){.context = context, .trial = trial};
    *trial->device->recorder = (InterpRecorder){record_launch, recording};
    /* The stream's own workspace would move if another call needed more. */
    const size_t workspace_bytes = trial->call.results.workspace_bytes;
    trial->call.workspace = device_borrow(context, trial->device, workspace_bytes);
    call_run(context, &trial->call);
    trial->device->recorder->record = NULL;
    for (int i = 0; i < trial->launches.count; i++)
        list_temporaries(context, trial, &trial->launches.items[i]);
    for (int i = 0; i < trial->arrays.count; i++) {
        const InterpBuffer span = trial->arrays.items[i].span;
        const int first = trial_array_at(trial, span.begin);
        if (first >= 0 && !trial->arrays.items[first].is_argument)
            memset(host_memory(span.begin), 0, span.end - span.begin);
    }
}

static void run_launch(Context *context, void *data) {
    const Launch *launch = data;
    interp_run(context, launch->kernel, &launch->launch);
}

void trial_observe(Context *context, const Launch *launch, const InterpObserver *observer) {
    Launch observed = *launch;
    observed.launch.observer = observer;
    scope_run(context, run_launch, &observed);
}

int trial_array_at(const Trial *trial, uint64_t address) {
    for (int i = 0; i < trial->arrays.count; i++)
        if (trial->arrays.items[i].span.begin <= address && address < trial->arrays.items[i].span.end)
            return i;
    return -1;
}

const char *launch_array_name(const Launch *launch, const Array *array) {
    const int parameter = array->tensor ? -1 : parameter_into(launch, array->span);
    return parameter < 0 ? array->name : launch_parameter_name(launch, parameter);
}

const char *launch_parameter_name(const Launch *launch, int parameter) {
    const Function *source = launch->variant->kernel;
    return parameter < source->parameter_names.count ? source->parameter_names.items[parameter] : "";
}

uint64_t launch_program_count(const Launch *launch) {
    uint64_t count = 1;
    for (int axis = 0; axis < GRID_AXES; axis++)
        if (__builtin_mul_overflow(count, launch->launch.grid[axis], &count) || count > INT64_MAX)
            return INT64_MAX;
    return count;
}

TileAccess tile_access(const Machine *machine, const Op *op) {
    const bool loads = op->opcode == OP_LOAD;
    const Type type = access_type(op);
    return (TileAccess){interp_elements(machine, op->operands[0]),
                        interp_elements(machine, access_mask(op)),
                        loads ? NULL : interp_elements(machine, op->operands[STORE_VALUE]),
                        type_count(type),
                        type.element,
                        element_bytes(type.element)};
}
