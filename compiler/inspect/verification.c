#include "compiler/inspect/verification.h"

#include "compiler/inspect/probe.h"
#include "compiler/inspect/report.h"

#include "tile/tuning.h"

#include <string.h>

/* What one of the call's tensors should end as. */
typedef struct {
    const Tensor *tensor; /* packed; NULL if there is nothing to compare it with */
    const bool *known;    /* NULL if all of it counts */
    bool is_from_file;
} Reference;

typedef struct {
    const Verification *task;
    const Audit *audit;
    Reference *references; /* by array */
    const char *device_name;
    json_t *entry; /* of the device in hand */
    bool is_supported;
} Checker;

static json_t *worst_json(const Tensor *tensor, Worst worst) {
    if (!(worst.error > 0))
        return json_pack("{s:f}", "error", 0.0);
    return json_pack("{s:o, s:o, s:o, s:o}", "error", report_number(worst.error), "index",
                     report_index(tensor->view.ndim, tensor->shape, worst.position), "actual",
                     report_number(worst.actual), "expected", report_number(worst.expected));
}

static json_t *deviation_json(Context *context, const Array *array, const Deviation *deviation, double tolerance) {
    const Tensor *tensor = array->tensor;
    return json_pack("{s:o, s:s, s:b, s:I, s:I, s:I, s:f, s:o, s:o, s:o}", "name",
                     scope_json_string(context, array->name), "type", tensor_describe(context, tensor), "ok",
                     !deviation->mismatches, "elements", (json_int_t)tensor_count(tensor), "compared",
                     (json_int_t)deviation->compared, "mismatches", (json_int_t)deviation->mismatches, "tolerance",
                     tolerance, "absolute", worst_json(tensor, deviation->absolute), "relative",
                     worst_json(tensor, deviation->relative), "ulps", worst_json(tensor, deviation->ulps));
}

/* The worst element that is out of tolerance, in the first array that has any. */
typedef struct {
    const Checker *checker;
    const Device *device;
    Tolerance tolerance;
    int array;
    Worst worst;
    Writer writer;
    Divergence divergence;
} Mismatch;

static void find_divergence(Context *context, void *data) {
    Mismatch *mismatch = data;
    const Checker *checker = mismatch->checker;
    mismatch->divergence = probe_divergence(context, &checker->task->subject, checker->audit, mismatch->device,
                                            &mismatch->writer, &mismatch->tolerance);
}

/* Names the first line that differs, or where that cannot be told, the store. */
static json_t *explain(Context *context, Mismatch *mismatch) {
    const Checker *checker = mismatch->checker;
    const Array *array = &checker->audit->trial->arrays.items[mismatch->array];
    const bool from_file = checker->references[mismatch->array].is_from_file;
    const Writer writer = mismatch->writer = audit_writer(checker->audit, array, mismatch->worst.position);
    json_t *index =
        scope_json(context, report_index(array->tensor->view.ndim, array->tensor->shape, mismatch->worst.position));
    const char *message = context_format(context, "%s gives %.9g at %s%s, where %s has %.9g", mismatch->device->name,
                                         mismatch->worst.actual, array->name, report_index_text(context, index),
                                         from_file ? "the file" : "the interpreter", mismatch->worst.expected);
    if (writer.op && mismatch->device != checker->audit->trial->device)
        (void)context_protect(context, find_divergence, mismatch); /* if it cannot be compiled so, no line is named */
    const Divergence *found = &mismatch->divergence;
    const Location where = found->location.source ? found->location : writer.op ? writer.op->location : NOWHERE;
    json_t *json = report_place(context, where);
    json_object_set_new(json, "buffer", scope_json_string(context, array->name));
    json_object_set(json, "index", index);
    json_object_set_new(json, "diverges", json_boolean(found->location.source));
    if (found->location.source) {
        json_object_set_new(json, "element", report_tile_index(found->type, found->worst.position));
        message =
            context_format(context, "%s; this is the first line to differ from the interpreter, with %.9g for %.9g%s%s",
                           message, found->worst.actual, found->worst.expected, found->type.rank ? " at element " : "",
                           found->type.rank ? report_index_text(context, json_object_get(json, "element")) : "");
    } else {
        message = context_format(context, "%s; %s", message,
                                 writer.op ? "this writes it" : "no program that the interpreter ran writes it");
    }
    if (writer.depends_on_order)
        message = context_format(
            context,
            "%s; the kernel uses what atomics or volatile loads give, so the order of its programs may be the cause",
            message);
    if (writer.op) {
        json_object_set_new(json, "program", report_triple(writer.program));
        message = context_format(context, "%s (in %s, program (%u, %u, %u))", message,
                                 checker->audit->trial->launches.items[writer.launch].kernel->name, writer.program[0],
                                 writer.program[1], writer.program[2]);
    }
    report_set_message(context, json, where, "error", message);
    return json;
}

static const Tensor *fetch_like(Context *context, const Trial *trial, const Array *model) {
    for (int i = 0; i < trial->arrays.count; i++) {
        const Array *array = &trial->arrays.items[i];
        if (!array->tensor || array->is_result != model->is_result || strcmp(array->name, model->name) != 0)
            continue;
        const char *type = tensor_describe(context, array->tensor), *wanted = tensor_describe(context, model->tensor);
        if (strcmp(type, wanted) != 0)
            context_fail(context, NOWHERE, "%s is %s, and in the interpreter %s", array->name, type, wanted);
        return tensor_fetch(context, trial->device, array->tensor, tensor_dtype(array->tensor));
    }
    context_fail(context, NOWHERE, "there is no %s, as there is in the interpreter", model->name);
}

static void compare_outputs(Context *context, const Checker *checker, const Trial *trial) {
    const Audit *audit = checker->audit;
    const bool is_audited = trial == audit->trial;
    const Target *target = is_audited ? NULL : trial->device->destination.target;
    Mismatch mismatch = {.checker = checker,
                         .device = trial->device,
                         .tolerance = tolerance_for(audit->trial, audit->longest_sum, target, checker->task->tolerance),
                         .array = -1};
    json_t *outputs = scope_json(context, json_array());
    bool has_elements = false, has_compared = false;
    for (int i = 0; i < audit->trial->arrays.count; i++) {
        const Array *array = &audit->trial->arrays.items[i];
        const Reference *reference = &checker->references[i];
        if (!reference->tensor || (is_audited && !reference->is_from_file))
            continue;
        const Element element = tensor_element(tensor_dtype(array->tensor));
        const double tolerance = tolerance_of(&mismatch.tolerance, element);
        Deviation deviation = deviation_measure(
            element, fetch_like(context, trial, array)->view.data, reference->tensor->view.data,
            is_audited ? audit_known(context, audit, array) : reference->known, tensor_count(array->tensor), tolerance);
        if (deviation.mismatches && mismatch.tolerance.given != 0 &&
            deviation_is_from_rounding(&deviation, audit_writer(audit, array, deviation.mismatch.position).op))
            deviation.mismatches = 0;
        if (array->is_result || reference->is_from_file || audit_has_written(audit, array) || deviation.mismatches) {
            json_array_append_new(outputs, deviation_json(context, array, &deviation, tolerance));
            has_elements |= tensor_count(array->tensor) > 0;
            has_compared |= deviation.compared > 0;
        }
        if (deviation.mismatches && mismatch.array < 0) {
            mismatch.array = i;
            mismatch.worst = deviation.mismatch;
        }
    }
    const bool is_inconclusive = has_elements && !has_compared;
    json_object_set_new(checker->entry, "ok", json_boolean(mismatch.array < 0 && !is_inconclusive));
    if (is_inconclusive)
        json_object_set_new(checker->entry, "reason",
                            json_string("inconclusive: the programs that the interpreter ran settle no element of the "
                                        "outputs; use smaller arrays, or --programs all"));
    json_object_set(checker->entry, "outputs", outputs);
    if (mismatch.array >= 0)
        json_object_set(checker->entry, "mismatch", explain(context, &mismatch));
}

static void check_device(Context *context, void *data) {
    Checker *checker = data;
    const Device *device = device_open(context, checker->device_name);
    json_object_set_new(checker->entry, "device", scope_json_string(context, device->name));
    json_object_set_new(checker->entry, "target", json_string(destination_name(context, &device->destination)));
    const Trial *trial = trial_prepare(context, &checker->task->subject, device);
    const tile_status status =
        tile_prepare(trial->call.entry, trial->call.arguments, trial->call.entry->parameter_count);
    checker->is_supported = status != TILE_UNSUPPORTED;
    scope_check(context, status);
    trial_run(context, trial);
    compare_outputs(context, checker, trial);
}

static json_t *start_entry(Context *context, Checker *checker, json_t *devices, const char *name) {
    checker->device_name = name;
    checker->entry = scope_json(context, json_pack("{s:o}", "device", scope_json_string(context, name)));
    json_array_append(devices, checker->entry);
    return checker->entry;
}

/* A device that nobody named is passed over if it cannot take the call. */
static void try_device(Context *context, Checker *checker, json_t *devices, const char *name) {
    json_t *entry = start_entry(context, checker, devices, name);
    checker->is_supported = false;
    const char *failure = scope_try(context, check_device, checker);
    if (!failure)
        return;
    json_object_set_new(entry, "ok", checker->is_supported || checker->task->device_count ? json_false() : json_null());
    json_object_set_new(entry, "reason", scope_json_string(context, scope_reason(failure)));
}

typedef VEC(const char *) Names;

static void note_device(Context *context, const char *name, const tile_device_info *info, void *names) {
    if (info->chip_count)
        VEC_PUSH(context, (Names *)names, name);
}

static void check_devices(Context *context, Checker *checker, json_t *devices) {
    Names names = {0};
    for (int i = 0; i < checker->task->device_count; i++)
        VEC_PUSH(context, &names, checker->task->devices[i]);
    if (!names.count)
        device_list(context, note_device, &names);
    for (int i = 0; i < names.count; i++)
        if (strcmp(names.items[i], checker->audit->trial->device->name) != 0)
            try_device(context, checker, devices, names.items[i]);
}

/* A cast to integers would drop a fraction or high bits, and with them a difference. A change of sign drops nothing. */
static void check_fit(Context *context, const Array *array, const Tensor *given) {
    const Element from = tensor_element(tensor_dtype(given)), to = tensor_element(tensor_dtype(array->tensor));
    if (element_is_float(to) || (!element_is_float(from) && ir_elements[from].bits == ir_elements[to].bits))
        return;
    const char *elements = tensor_fetch(context, NULL, given, tensor_dtype(given))->view.data;
    for (int64_t i = 0, count = tensor_count(given); i < count; i++) {
        const Scalar bits = scalar_read(from, elements + i * element_bytes(from));
        const double value = scalar_to_double(from, bits);
        if (scalar_to_double(to, scalar_apply(OP_CAST, to, from, 0, &bits)) == value)
            continue;
        const json_t *index = scope_json(context, report_index(given->view.ndim, given->shape, i));
        context_fail(context, NOWHERE, "%s is %s, which cannot hold the %.17g that --expect gives at %s", array->name,
                     tensor_describe(context, array->tensor), value, report_index_text(context, index));
    }
}

static Reference reference_for(Context *context, const Checker *checker, const Array *array) {
    const Verification *task = checker->task;
    const tile_dtype dtype = tensor_dtype(array->tensor);
    const Tensor *given = task->expected ? task->expected(context, array->name, task->expected_data) : NULL;
    if (!given)
        return (Reference){tensor_fetch(context, NULL, array->tensor, dtype),
                           audit_known(context, checker->audit, array), false};
    check_fit(context, array, given);
    given = tensor_fetch(context, NULL, given, dtype);
    const char *type = tensor_describe(context, given), *wanted = tensor_describe(context, array->tensor);
    if (strcmp(type, wanted) != 0)
        context_fail(context, NOWHERE, "%s is %s, and --expect gives %s", array->name, wanted, type);
    return (Reference){given, NULL, true};
}

static json_t *launches_json(Context *context, const Audit *audit, bool *is_sampled) {
    json_t *launches = json_array();
    for (int i = 0; i < audit->trial->launches.count; i++) {
        const Launch *launch = &audit->trial->launches.items[i];
        const uint64_t total = launch_program_count(launch);
        *is_sampled |= (uint64_t)audit->programs[i].count < total;
        json_array_append_new(launches, json_pack("{s:o, s:o, s:I, s:i}", "kernel",
                                                  scope_json_string(context, launch->kernel->name), "grid",
                                                  report_triple(launch->launch.grid), "programs", (json_int_t)total,
                                                  "checked", audit->programs[i].count));
    }
    return launches;
}

typedef struct {
    const Verification *task;
    const Trial *trial;
} Model;

static void plan_model(Context *context, void *data) {
    Model *model = data;
    const Verification *task = model->task;
    const char *name = task->device_count ? NULL : "auto";
    for (int i = 0; i < task->device_count && !name; i++)
        name = strcmp(task->devices[i], "interp") ? task->devices[i] : NULL;
    if (name)
        model->trial = trial_plan(context, &task->subject, device_open(context, name));
}

/* A kernel may be wrong with only some of its configs, so the interpreter takes those of a device that will run it.
 * Whatever stops that device is reported when its turn comes. */
static Trial *prepare_interpreter(Context *context, const Verification *task) {
    const Device *interpreter = device_open(context, "interp");
    Model model = {task, NULL};
    (void)context_protect(context, plan_model, &model);
    return model.trial ? trial_prepare_like(context, &task->subject, interpreter, model.trial, NULL, NULL)
                       : trial_prepare(context, &task->subject, interpreter);
}

json_t *verification_run(Context *context, const Verification *task) {
    Trial *trial = prepare_interpreter(context, task);
    trial_record(context, trial);
    const Audit *audit = audit_run(context, trial, task->programs);
    Checker checker = {.task = task, .audit = audit, .references = NEW_ARRAY(context, Reference, trial->arrays.count)};
    for (int i = 0; i < trial->arrays.count; i++)
        if (trial->arrays.items[i].tensor)
            checker.references[i] = reference_for(context, &checker, &trial->arrays.items[i]);

    json_t *devices = scope_json(context, json_array());
    if (task->expected && !audit->is_unsafe) {
        start_entry(context, &checker, devices, trial->device->name);
        compare_outputs(context, &checker, trial);
    }
    if (!audit->is_unsafe)
        check_devices(context, &checker, devices);
    bool ok = !audit->error_count, is_sampled = false;
    for (size_t i = 0; i < json_array_size(devices); i++)
        ok &= !json_is_false(json_object_get(json_array_get(devices, i), "ok"));
    json_t *launches = launches_json(context, audit, &is_sampled);
    return scope_json(context,
                      json_pack("{s:b, s:b, s:o, s:O, s:b, s:O}", "ok", ok, "sampled", is_sampled, "launches", launches,
                                "findings", audit->findings, "safe", !audit->is_unsafe, "devices", devices));
}
