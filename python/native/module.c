/* The module itself, and the type Device. */
#include "python/native/native.h"

#include "compiler/scope.h"

#include <string.h>

bool native_run_in(const State *state, Context *context, void (*body)(Context *, void *), void *data) {
    if (!context) {
        PyErr_NoMemory();
        return false;
    }
    PyThreadState *thread = PyEval_SaveThread();
    const bool finished = context_protect(context, body, data);
    PyEval_RestoreThread(thread);
    if (finished)
        return true;
    const char *message = scope_reason(context_error(context));
    PyObject *text = PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "replace");
    if (text)
        PyErr_SetObject(state->items[STATE_ERROR], text);
    Py_XDECREF(text);
    return false;
}

bool native_run(const State *state, void (*body)(Context *, void *), void *data) {
    Context *context = context_create();
    const bool finished = native_run_in(state, context, body, data);
    if (context)
        context_destroy(context);
    return finished;
}

void native_free(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    (__extension__(freefunc) PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

PyObject *native_dtype(const State *state, tile_dtype dtype) {
    return PyObject_CallFunction(state->items[STATE_DTYPE_TYPE], "s", tile_dtype_name(dtype));
}

typedef struct {
    DeviceObject *self;
    const char *name;
} Opening;

static void open_device(Context *context, void *data) {
    const Opening *opening = data;
    opening->self->device = device_open(context, opening->name);
}

static PyObject *device_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    const char *name;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s", (char *[]){"name", NULL}, &name))
        return NULL;
    DeviceObject *self = (DeviceObject *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->state = PyType_GetModuleState(type);
    self->context = context_create();
    if (!native_run_in(self->state, self->context, open_device, &(Opening){self, name}))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void device_dealloc(PyObject *object) {
    const DeviceObject *self = (DeviceObject *)object;
    if (self->context)
        context_destroy(self->context);
    native_free(object);
}

int native_as_device(PyObject *object, void *device) {
    if (PyType_GetSlot(Py_TYPE(object), Py_tp_dealloc) != SLOT(device_dealloc)) {
        PyErr_SetString(PyExc_TypeError, "expected a tilec.Device");
        return 0;
    }
    *(DeviceObject **)device = (DeviceObject *)object;
    return 1;
}

static const Device *device_of(PyObject *self) {
    return ((DeviceObject *)self)->device;
}

static PyObject *device_name(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(device_of(self)->name);
}

static PyObject *device_model(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromFormat("%s", device_of(self)->info->name);
}

static PyObject *device_target(PyObject *self, void *unused) {
    (void)unused;
    return PyUnicode_FromFormat("%s:%s", device_of(self)->destination.driver, device_of(self)->destination.chip);
}

static PyObject *device_cores(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(device_of(self)->info->cores);
}

static PyObject *device_is_gpu(PyObject *self, void *unused) {
    (void)unused;
    return PyBool_FromLong(device_of(self)->info->is_gpu);
}

static PyObject *device_repr(PyObject *self) {
    return PyUnicode_FromFormat("<tilec.Device %s: %s>", device_of(self)->name, device_of(self)->info->name);
}

static void synchronize(Context *context, void *self) {
    tile_device_drain(device_of(self)->handle);
    scope_check(context, tile_synchronize(device_of(self)->stream));
}

static PyObject *device_synchronize(PyObject *self, PyObject *unused) {
    (void)unused;
    return native_run(((DeviceObject *)self)->state, synchronize, self) ? Py_NewRef(Py_None) : NULL;
}

static const PyGetSetDef device_properties[] = {
    {.name = "name", .get = device_name},     {.name = "model", .get = device_model},
    {.name = "target", .get = device_target}, {.name = "cores", .get = device_cores},
    {.name = "is_gpu", .get = device_is_gpu}, {0},
};

static const PyMethodDef device_methods[] = {
    {"synchronize", device_synchronize, METH_NOARGS, "Waits for all calls on the device to finish."},
    {0},
};

static const PyType_Slot device_slots[] = {
    {Py_tp_new, SLOT(device_new)},
    {Py_tp_dealloc, SLOT(device_dealloc)},
    {Py_tp_repr, SLOT(device_repr)},
    {Py_tp_getset, (void *)device_properties},
    {Py_tp_methods, (void *)device_methods},
    {Py_tp_doc, "An open device. tilec.device() gives one."},
    {0},
};

static const PyType_Spec device_spec = {"tilec.Device", sizeof(DeviceObject), 0, Py_TPFLAGS_IMMUTABLETYPE,
                                        (PyType_Slot *)device_slots};

static PyObject *dtype_name(PyObject *module, PyObject *name) {
    (void)module;
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text)
        return NULL;
    const tile_dtype dtype = tensor_dtype_named(text);
    return dtype == TILE_DTYPE_COUNT ? Py_NewRef(Py_None) : PyUnicode_FromString(tile_dtype_name(dtype));
}

static PyObject *connect_package(PyObject *module, PyObject *arguments) {
    State *state = PyModule_GetState(module);
    PyObject *given[STATE_COUNT - STATE_DTYPE_TYPE];
    if (!PyArg_ParseTuple(arguments, "OOOO", &given[0], &given[1], &given[2], &given[3]))
        return NULL;
    for (int i = 0; i < COUNT_OF(given); i++) {
        Py_XDECREF(state->items[STATE_DTYPE_TYPE + i]);
        state->items[STATE_DTYPE_TYPE + i] = Py_NewRef(given[i]);
    }
    return Py_NewRef(Py_None);
}

static PyObject *add_type(PyObject *module, const PyType_Spec *spec) {
    PyObject *type = PyType_FromModuleAndSpec(module, (PyType_Spec *)spec, NULL);
    if (type && PyModule_AddType(module, (PyTypeObject *)type) != 0)
        Py_CLEAR(type);
    return type;
}

static int execute_module(PyObject *module) {
    PyObject **items = ((State *)PyModule_GetState(module))->items;
    items[STATE_DEVICE_TYPE] = add_type(module, &device_spec);
    items[STATE_ARRAY_TYPE] = add_type(module, &native_array_spec);
    items[STATE_LAUNCHER_TYPE] = add_type(module, &native_launcher_spec);
    items[STATE_ERROR] =
        PyErr_NewExceptionWithDoc("tilec.Error", "A fault in a source, a call or a device.", NULL, NULL);
    items[STATE_DLPACK_NAME] = PyUnicode_InternFromString("__dlpack__");
    if (PyErr_Occurred() || PyModule_AddObjectRef(module, "Error", items[STATE_ERROR]) != 0)
        return -1;
    return PyModule_AddStringConstant(module, "version", TILEC_VERSION);
}

static int traverse_module(PyObject *module, visitproc visit, void *arg) {
    const State *state = PyModule_GetState(module);
    for (int i = 0; i < STATE_COUNT; i++)
        Py_VISIT(state->items[i]);
    return 0;
}

static int clear_module(PyObject *module) {
    State *state = PyModule_GetState(module);
    for (int i = 0; i < STATE_COUNT; i++)
        Py_CLEAR(state->items[i]);
    return 0;
}

static const PyMethodDef module_methods[] = {
    {"connect", connect_package, METH_VARARGS, NULL},
    {"dtype_name", dtype_name, METH_O, NULL},
    {"copy", native_copy, METH_VARARGS, NULL},
    {"outline", native_outline, METH_VARARGS, NULL},
    {"bind", METHOD(native_bind), METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static const PyModuleDef_Slot module_slots[] = {{Py_mod_exec, SLOT(execute_module)}, {0}};

PyMODINIT_FUNC PyInit__native(void); // NOLINT(bugprone-reserved-identifier): Python chooses the name

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(bugprone-reserved-identifier)
    /* Python writes to this once, to number it. */
    static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                     .m_name = "tilec._native",
                                     .m_size = sizeof(State),
                                     .m_methods = (PyMethodDef *)module_methods,
                                     .m_slots = (PyModuleDef_Slot *)module_slots,
                                     .m_traverse = traverse_module,
                                     .m_clear = clear_module};
    return PyModuleDef_Init(&definition);
}
