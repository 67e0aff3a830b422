/* The type Launcher: what happens on each call. It reads the arguments, lets the tensors choose the device, runs the
 * call without the interpreter's lock, and hands the results to the library that the first tensor came from.
 *
 * The package's subclass supplies `_bind(device)`, which is called once for each device. */
#include "python/native/native.h"

#include "compiler/saved_call.h"
#include "compiler/scope.h"
#include "compiler/staging.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static const double timing_seconds = 0.1;

typedef struct {
    PyObject base;
    vectorcallfunc vectorcall;
    DeviceObject *host;   /* the CPU */
    DeviceObject *chosen; /* NULL lets the tensors choose */
    PyObject *bindings;   /* by device */
} LauncherObject;

/* One call. It is large and lives on the stack, so only what is used is written. */
typedef struct {
    const LauncherObject *self;
    PyObject *const *objects;
    Arguments arguments;
    Borrowed borrowed[LAUNCHER_MAX_ARGUMENTS];
    PyObject *binding_capsule;
    const Binding *binding;
    bool has_device_tensor;
    const Borrowed *foreign; /* the first tensor that another library has on a GPU, or NULL */
    bool is_mixed;           /* some tensor is not ordered by that one's stream */

    /* By parameter. */
    tile_value values[LAUNCHER_MAX_ARGUMENTS], staged[LAUNCHER_MAX_ARGUMENTS];
    int origins[LAUNCHER_MAX_ARGUMENTS];

    Call call;
    Loans loans;
    DeviceObject *results_device; /* of call.outputs */
    double seconds;
    const char *stem, *shown_stem; /* for _save */
    Py_ssize_t most_float_bytes;
    char *answer; /* JSON, from malloc */
} Invocation;

static const State *state_of(const Invocation *invocation) {
    return invocation->self->host->state;
}

static bool read_arguments(Invocation *invocation, Py_ssize_t positional, PyObject *names) {
    const State *state = state_of(invocation);
    const Py_ssize_t count = positional + (names ? PyTuple_Size(names) : 0);
    if (count > LAUNCHER_MAX_ARGUMENTS) {
        PyErr_Format(state->items[STATE_ERROR], "a call has at most %d arguments", LAUNCHER_MAX_ARGUMENTS);
        return false;
    }
    Arguments *arguments = &invocation->arguments;
    for (int i = 0; i < count; i++) {
        arguments->names[i] =
            i < positional ? NULL : PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, i - positional), NULL);
        if (i >= positional && !arguments->names[i])
            return false;
        arguments->count++;
        if (!native_import(state, invocation->objects[i], &arguments->values[i], &invocation->borrowed[i]))
            return false;
    }
    return true;
}

/* A foreign tensor suits any Device of its GPU, whatever chip that compiles for. */
static bool is_on(const Borrowed *tensor, const DeviceObject *device) {
    return tensor->is_foreign ? !strcmp(tensor->device->device->name, device->device->name) : tensor->device == device;
}

/* Sets `foreign` and `is_mixed`, and returns the device of the first array, or else of the first foreign tensor. */
static DeviceObject *survey_tensors(Invocation *invocation) {
    DeviceObject *device = NULL;
    for (int i = 0; i < invocation->arguments.count; i++) {
        const Borrowed *tensor = &invocation->borrowed[i];
        if (invocation->arguments.values[i].kind != TILE_TENSOR)
            continue;
        if (tensor->is_foreign && !invocation->foreign)
            invocation->foreign = tensor;
        if (!tensor->is_foreign && !device)
            device = tensor->device;
        invocation->is_mixed |=
            !tensor->is_foreign || !tensor->family.exchange || tensor->stream != invocation->foreign->stream;
    }
    return device || !invocation->foreign ? device : invocation->foreign->device;
}

static DeviceObject *choose_device(Invocation *invocation) {
    DeviceObject *found = survey_tensors(invocation),
                 *device = invocation->self->chosen ? invocation->self->chosen : found;
    invocation->has_device_tensor = found != NULL;
    for (int i = 0; found && i < invocation->arguments.count; i++) {
        const DeviceObject *own =
            invocation->arguments.values[i].kind == TILE_TENSOR ? invocation->borrowed[i].device : NULL;
        if (own && !is_on(&invocation->borrowed[i], device)) {
            PyErr_Format(state_of(invocation)->items[STATE_ERROR],
                         "the call is on %s (%s), but an array is on %s (%s); tilec.array copies it",
                         device->device->name, device->device->destination.chip, own->device->name,
                         own->device->destination.chip);
            return NULL;
        }
    }
    return device ? device : invocation->self->host;
}

static bool find_binding(Invocation *invocation) {
    PyObject *device = (PyObject *)choose_device(invocation), *bindings = invocation->self->bindings;
    if (!device)
        return false;
    invocation->binding_capsule = Py_XNewRef(PyDict_GetItemWithError(bindings, device));
    if (!invocation->binding_capsule) {
        invocation->binding_capsule = PyObject_CallMethod((PyObject *)invocation->self, "_bind", "O", device);
        if (!invocation->binding_capsule || PyDict_SetItem(bindings, device, invocation->binding_capsule) != 0)
            return false;
    }
    invocation->binding = native_binding(invocation->binding_capsule);
    return invocation->binding;
}

/* Runs `body` on the call. Whatever happens, `finish` must follow. */
static bool invoke(Invocation *invocation, PyObject *self, PyObject *const *objects, Py_ssize_t positional,
                   PyObject *names, void (*body)(Context *, void *)) {
    invocation->self = (LauncherObject *)self;
    invocation->objects = objects;
    invocation->arguments.count = invocation->call.output_count = 0;
    invocation->binding_capsule = NULL;
    invocation->has_device_tensor = invocation->is_mixed = false;
    invocation->foreign = NULL;
    invocation->loans.count = 0;
    invocation->loans.workspace = NULL;
    if (!invocation->self->bindings) {
        PyErr_SetString(PyExc_TypeError, "launchers come from tilec.load");
        return false;
    }
    return read_arguments(invocation, positional, names) && find_binding(invocation) &&
           native_run(state_of(invocation), body, invocation);
}

static PyObject *finish(Invocation *invocation, PyObject *result) {
    call_release(&invocation->call);
    native_end_loans(&invocation->loans);
    for (int i = 0; i < invocation->arguments.count; i++)
        Py_XDECREF(invocation->borrowed[i].capsule);
    Py_XDECREF(invocation->binding_capsule);
    return result;
}

static const tile_entry *bind_values(Context *context, Invocation *invocation) {
    const tile_entry *signature = launcher_signature(invocation->binding->launcher);
    launcher_bind(context, signature, &invocation->arguments, invocation->values, invocation->origins);
    return signature;
}

static void await_arguments(Context *context, const Invocation *invocation) {
    for (int i = 0; i < invocation->arguments.count; i++)
        native_await(context, &invocation->borrowed[i]);
}

static const Staging *prepare(Context *context, Invocation *invocation, StagingMode mode) {
    const int count = bind_values(context, invocation)->parameter_count;
    invocation->results_device = invocation->binding->device;
    memcpy(invocation->staged, invocation->values, (size_t)count * sizeof(tile_value));
    if (invocation->foreign && (invocation->is_mixed || mode == STAGE_ALL)) {
        await_arguments(context, invocation);
        scope_check(context, tile_synchronize(invocation->results_device->device->stream));
    }
    const Staging *staging =
        staging_create(context, invocation->results_device->device, invocation->staged, count, mode);
    launcher_prepare(context, invocation->binding->launcher, invocation->staged, &invocation->call);
    if (invocation->foreign && invocation->foreign->family.exchange && mode != STAGE_ALL)
        native_take_loans(context, &invocation->loans, invocation->foreign, &invocation->call);
    else
        call_allocate(context, &invocation->call);
    return staging;
}

static void run_call(Context *context, void *data) {
    Invocation *invocation = data;
    const Staging *staging = prepare(context, invocation, STAGE_FOREIGN);
    Call *call = &invocation->call;
    call_run(context, call);
    if (invocation->foreign && invocation->is_mixed)
        scope_check(context, tile_synchronize(call->device->stream));
    staging_write_back(context, staging);
    call->arguments = invocation->values;
    if (!call->device->uses_host_memory && !invocation->has_device_tensor) {
        invocation->results_device = invocation->self->host;
        call_move_results(context, call, invocation->results_device->device);
    }
}

static bool is_same_view(const Tensor *a, const Tensor *b) {
    const size_t bytes = (size_t)a->view.ndim * sizeof(int64_t);
    return a->view.data == b->view.data && a->view.ndim == b->view.ndim && tensor_dtype(a) == tensor_dtype(b) &&
           memcmp(a->shape, b->shape, bytes) == 0 && memcmp(a->strides, b->strides, bytes) == 0;
}

/* `owners` receives, by result, the arrays that hold storage of their own. */
static PyObject *tensor_result(Invocation *invocation, int index, Family family, PyObject **owners) {
    const tile_result *result = &invocation->call.results.items[index];
    Tensor tensor;
    call_result(&invocation->call, index, &tensor);
    DeviceObject *device = invocation->results_device;
    PyObject *owner;
    if (result->argument >= 0) {
        const int origin = invocation->origins[result->argument];
        const Borrowed *argument = &invocation->borrowed[origin];
        if (is_same_view(&tensor, &argument->tensor))
            return Py_NewRef(invocation->objects[origin]);
        owner = argument->capsule ? argument->capsule : invocation->objects[origin];
        device = argument->device ? argument->device : invocation->self->host;
    } else {
        owner = owners[result->owner];
    }

    ArrayObject *array = native_array_new(device);
    if (!array)
        return NULL;
    tensor.view.device = device->device->info->dlpack;
    tensor_set(&array->tensor, &tensor.view);
    array->owner = Py_XNewRef(owner);
    PyObject *exported = native_export(array, family);
    if (owner)
        Py_DECREF(array);
    else
        owners[index] = (PyObject *)array;
    return exported;
}

static PyObject *one_result(Invocation *invocation, int index, Family family, PyObject **owners) {
    const tile_result *result = &invocation->call.results.items[index];
    switch (result->kind) {
    case TILE_BOOL: return PyBool_FromLong(result->integer != 0);
    case TILE_INT: return PyLong_FromLongLong(result->integer);
    case TILE_FLOAT: return PyFloat_FromDouble(result->real);
    case TILE_DTYPE: return native_dtype(state_of(invocation), result->dtype);
    case TILE_TENSOR: return tensor_result(invocation, index, family, owners);
    default: return Py_NewRef(Py_None);
    }
}

static bool choose_family(const Invocation *invocation, Family *family) {
    if (invocation->foreign) {
        *family = invocation->foreign->family;
        return true;
    }
    for (int i = 0; i < invocation->arguments.count; i++)
        if (invocation->arguments.values[i].kind == TILE_TENSOR) {
            *family = invocation->has_device_tensor ? (Family){0} : invocation->borrowed[i].family;
            return true;
        }
    return native_numpy_family(state_of(invocation), family);
}

static void hand_over_storage(Invocation *invocation, int index, ArrayObject *array) {
    if (invocation->call.is_lent) {
        array->loan = invocation->loans.outputs[index];
        invocation->loans.outputs[index] = NULL;
    } else {
        array->storage = invocation->call.outputs[index];
        invocation->call.outputs[index].data = NULL;
    }
}

static bool returns_tuple(const Call *call) {
    return call->results.count > 1 || compiler_returns_tuple(call->entry);
}

static PyObject *all_results(Invocation *invocation) {
    Call *call = &invocation->call;
    const bool is_tuple = returns_tuple(call);
    if (!is_tuple && !call->results.count)
        return Py_NewRef(Py_None);
    Family family;
    if (!choose_family(invocation, &family))
        return NULL;

    PyObject *owners[TILE_MAX_RESULTS] = {0};
    PyObject *results = is_tuple ? PyTuple_New(call->results.count) : one_result(invocation, 0, family, owners);
    for (int i = 0; is_tuple && results && i < call->results.count; i++) {
        PyObject *result = one_result(invocation, i, family, owners);
        if (!result || PyTuple_SetItem(results, i, result) != 0)
            Py_CLEAR(results);
    }
    /* Only now does the storage change hands, since later results are found through the call's. */
    for (int i = 0; i < call->results.count; i++)
        if (owners[i]) {
            hand_over_storage(invocation, i, (ArrayObject *)owners[i]);
            Py_DECREF(owners[i]);
        }
    return results;
}

static PyObject *launcher_call(PyObject *self, PyObject *const *objects, size_t flagged_count, PyObject *names) {
    Invocation invocation;
    const bool done = invoke(&invocation, self, objects, PyVectorcall_NARGS(flagged_count), names, run_call);
    return finish(&invocation, done ? all_results(&invocation) : NULL);
}

static void time_call(Context *context, void *data) {
    Invocation *invocation = data;
    (void)prepare(context, invocation, STAGE_ALL);
    call_warm_up(context, &invocation->call);
    invocation->seconds = call_time(context, &invocation->call, timing_seconds);
}

static PyObject *launcher_time(PyObject *self, PyObject *const *objects, Py_ssize_t count, PyObject *names) {
    Invocation invocation;
    const bool done = invoke(&invocation, self, objects, count, names, time_call);
    return finish(&invocation, done ? PyFloat_FromDouble(invocation.seconds) : NULL);
}

static void set_answer(Context *context, Invocation *invocation, json_t *json) {
    invocation->answer = strdup(scope_json_text(context, scope_json(context, json), 0));
    if (!invocation->answer)
        context_fail(context, NOWHERE, "out of memory");
}

/* Runs a body that sets an answer, and returns that. */
static PyObject *ask(Invocation *invocation, PyObject *self, PyObject *const *objects, Py_ssize_t count,
                     PyObject *names, void (*body)(Context *, void *)) {
    invocation->answer = NULL;
    const bool done = invoke(invocation, self, objects, count, names, body);
    PyObject *result = done ? PyUnicode_FromString(invocation->answer) : NULL;
    free(invocation->answer);
    return finish(invocation, result);
}

static void save_call(Context *context, void *data) {
    Invocation *invocation = data;
    const Device *device = invocation->binding->device->device;
    const tile_entry *signature = bind_values(context, invocation);
    await_arguments(context, invocation);
    json_t *names = scope_json(context, json_array());
    for (int i = 0; i < signature->parameter_count; i++)
        json_array_append_new(names,
                              invocation->origins[i] < 0 ? json_null() : json_string(signature->parameters[i].name));
    json_t *words = saved_call_write(context, device, invocation->values, signature->parameter_count, invocation->stem,
                                     invocation->shown_stem, (size_t)invocation->most_float_bytes);
    const char *name = destination_is_interpreted(&device->destination)
                           ? device->name
                           : context_format(context, "%s:%s", device->name, device->destination.chip);
    set_answer(context, invocation, json_pack("[s, O, O]", name, names, words));
}

static PyObject *launcher_save(PyObject *self, PyObject *const *objects, Py_ssize_t count, PyObject *names) {
    Invocation invocation;
    if (count < 1 || !PyTuple_Check(objects[0]))
        return PyErr_Format(PyExc_TypeError, "expected a tuple first");
    if (!PyArg_ParseTuple(objects[0], "ysn", &invocation.stem, &invocation.shown_stem, &invocation.most_float_bytes))
        return NULL;
    return ask(&invocation, self, objects + 1, count - 1, names, save_call);
}

static json_t *result_json(const tile_result *result) {
    switch (result->kind) {
    case TILE_BOOL: return json_boolean(result->integer);
    case TILE_INT: return json_integer(result->integer);
    case TILE_FLOAT: return json_real(result->real);
    case TILE_TENSOR: break;
    default: return json_null();
    }
    json_t *shape = json_array(), *strides = json_array();
    for (int axis = 0; axis < result->rank; axis++) {
        json_array_append_new(shape, json_integer(result->shape[axis]));
        json_array_append_new(strides, json_integer(result->strides[axis]));
    }
    return json_pack("[s, o, o]", tile_dtype_name(result->dtype), shape, strides);
}

static void describe_call(Context *context, void *data) {
    Invocation *invocation = data;
    Call *call = &invocation->call;
    (void)bind_values(context, invocation);
    launcher_prepare(context, invocation->binding->launcher, invocation->values, call);
    json_t *results = scope_json(context, json_array());
    for (int i = 0; i < call->results.count; i++)
        json_array_append(results, scope_json(context, result_json(&call->results.items[i])));
    set_answer(context, invocation, json_pack("[b, O]", returns_tuple(call), results));
}

static PyObject *launcher_describe(PyObject *self, PyObject *const *objects, Py_ssize_t count, PyObject *names) {
    Invocation invocation;
    return ask(&invocation, self, objects, count, names, describe_call);
}

static PyObject *launcher_forget(PyObject *self, PyObject *unused) {
    (void)unused;
    if (((LauncherObject *)self)->bindings)
        PyDict_Clear(((LauncherObject *)self)->bindings);
    return Py_NewRef(Py_None);
}

static void note_knobs(Op *op, void *knobs) {
    if (op->opcode == OP_LAUNCH && op->text)
        *(const char **)knobs = op->text;
}

static void choose_config(Context *context, void *data) {
    Invocation *invocation = data;
    const Binding *binding = invocation->binding;
    EntryRequest request = binding->request;
    const tile_entry *signature = bind_values(context, invocation);
    launcher_set_example(context, &request, launcher_name_values(context, signature, invocation->values));
    const Compilation plan = launcher_plan(context, &binding->options, &request, binding->device->device);
    const char *knobs = "";
    ir_walk(plan.entries[0].host->body, note_knobs, (void *)&knobs);
    set_answer(context, invocation,
               json_pack("[s?, s]", plan.variant_count ? plan.variants[0].variant->config : NULL, knobs));
}

static PyObject *launcher_choose(PyObject *self, PyObject *const *objects, Py_ssize_t count, PyObject *names) {
    Invocation invocation;
    return ask(&invocation, self, objects, count, names, choose_config);
}

static int launcher_init(PyObject *object, PyObject *arguments, PyObject *keywords) {
    LauncherObject *self = (LauncherObject *)object;
    DeviceObject *host, *chosen = NULL;
    PyObject *device;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O&O", (char *[]){"host", "device", NULL}, native_as_device,
                                     &host, &device) ||
        (device != Py_None && !native_as_device(device, &chosen)))
        return -1;
    if (self->host) {
        PyErr_SetString(PyExc_TypeError, "a launcher is made once");
        return -1;
    }
    self->host = (DeviceObject *)Py_NewRef((PyObject *)host);
    self->chosen = (DeviceObject *)Py_XNewRef((PyObject *)chosen);
    self->bindings = PyDict_New();
    return self->bindings ? 0 : -1;
}

static PyObject *launcher_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    LauncherObject *self = (LauncherObject *)PyType_GenericNew(type, arguments, keywords);
    if (self)
        self->vectorcall = launcher_call;
    return (PyObject *)self;
}

static void launcher_dealloc(PyObject *object) {
    LauncherObject *self = (LauncherObject *)object;
    Py_XDECREF(self->bindings);
    Py_XDECREF((PyObject *)self->chosen);
    Py_XDECREF((PyObject *)self->host);
    native_free(object);
}

static const PyMethodDef launcher_methods[] = {
    {"time", METHOD(launcher_time), METH_FASTCALL | METH_KEYWORDS,
     "The call's median time in seconds, by the device's clock and with its caches flushed. It runs on copies."},
    {"_save", METHOD(launcher_save), METH_FASTCALL | METH_KEYWORDS,
     "Takes the stems and the limit of saved_call_write as a tuple, and then a call. Returns JSON: the device, each "
     "parameter's name or null if it is left out, and the words."},
    {"_describe", METHOD(launcher_describe), METH_FASTCALL | METH_KEYWORDS,
     "Runs nothing. Returns JSON: whether the call returns a tuple, and its results, a tensor as its dtype, shape and "
     "strides."},
    {"_forget", launcher_forget, METH_NOARGS, "Makes the next call read the winners and compile anew."},
    {"_choose", METHOD(launcher_choose), METH_FASTCALL | METH_KEYWORDS,
     "Only plans the call. Returns JSON: the label of its first launch's config or null, and a winner's knobs."},
    {0},
};

static const PyMemberDef launcher_members[] = {
    {"__vectorcalloffset__", Py_T_PYSSIZET, offsetof(LauncherObject, vectorcall), Py_READONLY, NULL},
    {0},
};

static const PyType_Slot launcher_slots[] = {
    {Py_tp_new, SLOT(launcher_new)},
    {Py_tp_init, SLOT(launcher_init)},
    {Py_tp_dealloc, SLOT(launcher_dealloc)},
    {Py_tp_call, SLOT(PyVectorcall_Call)},
    {Py_tp_methods, (void *)launcher_methods},
    {Py_tp_members, (void *)launcher_members},
    {0},
};

const PyType_Spec native_launcher_spec = {"tilec._native.Launcher", sizeof(LauncherObject), 0,
                                          Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_VECTORCALL,
                                          (PyType_Slot *)launcher_slots};
