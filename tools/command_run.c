/* tilec run: one call, whose outcome is saved before any timing repeats it. */
#include "compiler/staging.h"
#include "tools/arguments.h"
#include "tools/array_files.h"
#include "tools/commands.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { ELEMENTS_SHOWN = 6 };

static const double timing_seconds = 0.25;

/* An array argument or a result, as the call left it. */
typedef struct {
    const char *name;
    tile_value value;
} Outcome;

typedef VEC(Outcome) Outcomes;

static const Tensor *tensor_of(const Outcome *outcome) {
    return (const Tensor *)outcome->value.tensor;
}

static void add_results(Context *context, Outcomes *outcomes, const Call *call) {
    for (int i = 0; i < call->results.count; i++) {
        const tile_result *result = &call->results.items[i];
        tile_value value = {result->kind, {.integer = result->integer}};
        if (result->kind == TILE_FLOAT) {
            value.real = result->real;
        } else if (result->kind == TILE_DTYPE) {
            value.dtype = result->dtype;
        } else if (result->kind == TILE_TENSOR) {
            Tensor *tensor = NEW(context, Tensor);
            call_result(call, i, tensor);
            value.tensor = &tensor->view;
        }
        VEC_PUSH(context, outcomes, (Outcome){context_format(context, "result%d", i), value});
    }
}

/* A number is saved as an array of no axes. NULL for what is neither. */
static const Tensor *as_array(Context *context, const Device *device, const Outcome *outcome) {
    const tile_value *value = &outcome->value;
    if (value->kind == TILE_TENSOR)
        return tensor_fetch(context, device, tensor_of(outcome), tensor_numpy_dtype(tensor_dtype(tensor_of(outcome))));
    if (value->kind != TILE_BOOL && value->kind != TILE_INT && value->kind != TILE_FLOAT)
        return NULL;
    const tile_dtype dtype = value->kind == TILE_BOOL ? TILE_I1 : value->kind == TILE_INT ? TILE_I64 : TILE_FP64;
    const Tensor *scalar = tensor_create(context, dtype, 0, NULL);
    memcpy(scalar->view.data, &value->integer, (size_t)tile_dtype_bytes(dtype));
    return scalar;
}

static void save(Context *context, const Device *device, const char *folder, Outcomes outcomes, Words inputs) {
    VEC(OutputFile) files = {0};
    for (int i = 0; i < outcomes.count; i++) {
        const Tensor *array = as_array(context, device, &outcomes.items[i]);
        if (!array)
            continue;
        const char *path = context_format(context, "%s/%s.npy", folder, outcomes.items[i].name);
        if (strchr(outcomes.items[i].name, '/'))
            context_fail(context, NOWHERE, "the name '%s' cannot be that of a file", outcomes.items[i].name);
        for (int j = 0; j < inputs.count; j++)
            if (file_same(path, inputs.items[j]))
                context_fail(context, NOWHERE, "--save would replace the input %s; name another folder", path);
        for (int j = 0; j < files.count; j++)
            if (!strcmp(path, files.items[j].path))
                context_fail(context, NOWHERE, "an argument and a result would both be saved as %s", path);
        VEC_PUSH(context, &files, npy_file(context, path, array));
    }
    file_make_folder(context, folder, 0777);
    file_write_all(context, files.items, files.count);
}

/* The start of the first row, which is all that has to come from the device. */
static const char *show_tensor(Context *context, const Device *device, const Tensor *tensor) {
    Text text = {0};
    text_printf(context, &text, "%s", tensor_describe(context, tensor));
    Tensor start;
    tensor_set(&start, &tensor->view);
    for (int axis = 0; axis < start.view.ndim; axis++)
        start.shape[axis] = MIN(start.shape[axis], axis == start.view.ndim - 1 ? ELEMENTS_SHOWN : 1);
    const bool is_float = element_is_float(tensor_element(tensor_dtype(tensor)));
    const void *values = tensor_fetch(context, device, &start, is_float ? TILE_FP64 : TILE_I64)->view.data;
    for (int64_t i = 0; i < tensor_count(&start); i++) {
        text_printf(context, &text, "%s", i ? ", " : " ");
        if (is_float)
            text_printf(context, &text, "%.6g", ((const double *)values)[i]);
        else
            text_printf(context, &text, tensor_dtype(tensor) == TILE_U64 ? "%llu" : "%lld",
                        ((const long long *)values)[i]);
    }
    text_printf(context, &text, "%s", tensor_count(&start) < tensor_count(tensor) ? ", ..." : "");
    return text.bytes;
}

static const char *show(Context *context, const Device *device, const Outcome *outcome) {
    const tile_value *value = &outcome->value;
    switch (value->kind) {
    case TILE_BOOL: return value->integer ? "True" : "False";
    case TILE_INT: return context_format(context, "%lld", (long long)value->integer);
    case TILE_FLOAT: return context_format(context, "%.15g", value->real);
    case TILE_DTYPE: return tile_dtype_name(value->dtype);
    case TILE_TENSOR: return show_tensor(context, device, tensor_of(outcome));
    default: return "None";
    }
}

static json_t *to_json(Context *context, const Device *device, const Outcome *outcome) {
    const tile_value *value = &outcome->value;
    if (value->kind == TILE_TENSOR) {
        json_t *shape = scope_json(context, json_array());
        for (int axis = 0; axis < value->tensor->ndim; axis++)
            json_array_append_new(shape, json_integer(value->tensor->shape[axis]));
        return json_pack("{s:s, s:O}", "dtype", tile_dtype_name(tensor_dtype(tensor_of(outcome))), "shape", shape);
    }
    if (value->kind == TILE_FLOAT && isfinite(value->real))
        return json_real(value->real);
    switch (value->kind) {
    case TILE_NONE: return json_null();
    case TILE_BOOL: return json_boolean(value->integer);
    case TILE_INT: return json_integer(value->integer);
    default: return json_string(show(context, device, outcome));
    }
}

static double time_call(Context *context, const Call *call) {
    call_warm_up(context, call);
    return call_time(context, call, timing_seconds);
}

static void report_json(Context *context, const Call *call, const Outcome *results, bool timed) {
    const Device *device = call->device;
    json_t *list = scope_json(context, json_array());
    for (int i = 0; i < call->results.count; i++)
        json_array_append_new(list, to_json(context, device, &results[i]));
    json_t *report = scope_json(context, json_pack("{s:s, s:s, s:O}", "device", device->name, "target",
                                                   destination_name(context, &device->destination), "results", list));
    if (timed)
        json_object_set_new(report, "seconds", json_real(time_call(context, call)));
    command_print_json(context, report);
}

static void report_text(Context *context, const Call *call, const Outcome *shown, int count, bool timed) {
    for (int i = 0; i < count; i++)
        printf("%s = %s\n", shown[i].name, show(context, call->device, &shown[i]));
    if (timed)
        printf("%s on %s (%s)\n", command_format_seconds(context, time_call(context, call)), call->device->name,
               call->device->info->name);
}

void command_run(Context *context, CommandLine *line) {
    const Device *device = device_open(context, line->device);
    compiler_read_winners(context, &line->options, line->tuned_files.items, line->tuned_files.count);
    Launcher *launcher = launcher_open(context, &line->options, &line->request, device);
    const tile_entry *signature = launcher_signature(launcher);

    Words inputs = {0};
    tile_value *values = NEW_ARRAY(context, tile_value, signature->parameter_count);
    launcher_bind(context, signature,
                  arguments_read(context, &(ArgumentText){line->arguments, .seed = line->seed}, &inputs), values, NULL);
    staging_create(context, device, values, signature->parameter_count, STAGE_FOREIGN);
    Call *call = NEW(context, Call);
    context_defer(context, call_release, call);
    launcher_prepare(context, launcher, values, call);
    call_allocate(context, call);
    command_expect_kernels();
    const int saved = command_divert_output(line);
    call_run(context, call);
    scope_check(context, tile_synchronize(device->stream));
    command_restore_output(saved);
    device_silence(device);

    Outcomes outcomes = {0};
    for (int i = 0; i < signature->parameter_count; i++)
        if (values[i].kind == TILE_TENSOR)
            VEC_PUSH(context, &outcomes, (Outcome){signature->parameters[i].name, values[i]});
    const int array_count = outcomes.count;
    add_results(context, &outcomes, call);
    if (line->save_folder)
        save(context, device, line->save_folder, outcomes, inputs);

    /* A call that returns nothing is known by what it does to its arguments. */
    const bool has_results = call->results.count > 0;
    const Outcome *shown = has_results ? outcomes.items + array_count : outcomes.items;
    if (line->json)
        report_json(context, call, shown, line->time);
    else
        report_text(context, call, shown, has_results ? call->results.count : array_count, line->time);
}
