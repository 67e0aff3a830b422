/* The type Array: a tensor in a device's memory. */
#include "python/native/native.h"

#include "compiler/scope.h"

ArrayObject *native_array_new(DeviceObject *device) {
    ArrayObject *self = (ArrayObject *)PyType_GenericAlloc((PyTypeObject *)device->state->items[STATE_ARRAY_TYPE], 0);
    if (self)
        self->device = (DeviceObject *)Py_NewRef((PyObject *)device);
    return self;
}

static void array_dealloc(PyObject *object) {
    ArrayObject *self = (ArrayObject *)object;
    device_release(self->device->device, self->storage.data, self->storage.bytes);
    native_repay(self->loan);
    Py_XDECREF(self->owner);
    Py_DECREF(self->device);
    native_free(object);
}

typedef struct {
    const Borrowed *from;
    ArrayObject *to;
    tile_dtype dtype;
} Copy;

static void copy_elements(Context *context, void *data) {
    const Copy *copy = data;
    const Device *from = copy->from->device ? copy->from->device->device : NULL, *to = copy->to->device->device;
    native_await(context, copy->from);
    const Tensor *packed = tensor_fetch(context, from, &copy->from->tensor, copy->dtype);
    const size_t bytes = tensor_extent(packed).bytes;
    void *memory = device_allocate(context, to, bytes);
    copy->to->storage = (tile_output){NULL, memory, bytes};
    tensor_set(&copy->to->tensor, &(DLTensor){memory, to->info->dlpack, packed->view.ndim, packed->view.dtype,
                                              packed->view.shape, NULL, 0});
    scope_check(context, tile_upload(to->stream, memory, packed->view.data, bytes));
}

/* copy(source, device, dtype or None) */
PyObject *native_copy(PyObject *module, PyObject *arguments) {
    const State *state = PyModule_GetState(module);
    PyObject *source;
    DeviceObject *device;
    const char *type_name;
    if (!PyArg_ParseTuple(arguments, "OO&z", &source, native_as_device, &device, &type_name))
        return NULL;
    tile_value value;
    Borrowed from;
    ArrayObject *array = NULL;
    if (native_import(state, source, &value, &from)) {
        if (value.kind != TILE_TENSOR || (type_name && tensor_dtype_named(type_name) == TILE_DTYPE_COUNT))
            PyErr_SetString(PyExc_TypeError, "expected an array and a tilec.dtype");
        else
            array = native_array_new(device);
    }
    if (array) {
        Copy copy = {&from, array, type_name ? tensor_dtype_named(type_name) : tensor_dtype(&from.tensor)};
        if (!native_run(state, copy_elements, &copy))
            Py_CLEAR(array);
    }
    Py_XDECREF(from.capsule);
    return (PyObject *)array;
}

static bool read_axes(PyObject *tuple, int64_t *items, int count) {
    for (int i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        items[i] = item ? PyLong_AsLongLong(item) : 0;
    }
    return !PyErr_Occurred();
}

/* outline(device, dtype, shape, strides, address) */
PyObject *native_outline(PyObject *module, PyObject *arguments) {
    DeviceObject *device;
    const char *type_name;
    PyObject *shape, *strides;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "O&sO!O!K", native_as_device, &device, &type_name, &PyTuple_Type, &shape,
                          &PyTuple_Type, &strides, &address))
        return NULL;
    const tile_dtype dtype = tensor_dtype_named(type_name);
    const Py_ssize_t rank = PyTuple_Size(shape);
    if (dtype == TILE_DTYPE_COUNT || rank > TILE_MAX_RANK)
        return PyErr_Format(((State *)PyModule_GetState(module))->items[STATE_ERROR],
                            "a tensor has more than %d axes, or a type that tilec lacks", TILE_MAX_RANK);
    Tensor tensor;
    if (!read_axes(shape, tensor.shape, (int)rank) || !read_axes(strides, tensor.strides, (int)rank))
        return NULL;
    ArrayObject *array = native_array_new(device);
    if (array)
        tensor_set(&array->tensor, &(DLTensor){(void *)(uintptr_t)address, device->device->info->dlpack, (int32_t)rank,
                                               tile_dtype_to_dlpack(dtype), tensor.shape, tensor.strides, 0});
    return (PyObject *)array;
}

static PyObject *tuple_of(const int64_t *items, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(items[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static const Tensor *tensor_of(PyObject *self) {
    return &((ArrayObject *)self)->tensor;
}

static const State *state_of(PyObject *self) {
    return ((ArrayObject *)self)->device->state;
}

static PyObject *array_shape(PyObject *self, void *unused) {
    (void)unused;
    return tuple_of(tensor_of(self)->shape, tensor_of(self)->view.ndim);
}

static PyObject *array_strides(PyObject *self, void *unused) {
    (void)unused;
    return tuple_of(tensor_of(self)->strides, tensor_of(self)->view.ndim);
}

static PyObject *array_dtype(PyObject *self, void *unused) {
    (void)unused;
    return native_dtype(state_of(self), tensor_dtype(tensor_of(self)));
}

static PyObject *array_device(PyObject *self, void *unused) {
    (void)unused;
    return Py_NewRef((PyObject *)((ArrayObject *)self)->device);
}

static PyObject *array_repr(PyObject *self) {
    PyObject *shape = array_shape(self, NULL);
    if (!shape)
        return NULL;
    PyObject *text =
        PyUnicode_FromFormat("<tilec.Array of %s, shape %S, on %s>", tile_dtype_name(tensor_dtype(tensor_of(self))),
                             shape, ((ArrayObject *)self)->device->device->name);
    Py_DECREF(shape);
    return text;
}

static PyObject *array_numpy(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *dtype = Py_None, *copy = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|OO", (char *[]){"dtype", "copy", NULL}, &dtype, &copy))
        return NULL;
    const char *held_as = tile_dtype_name(tensor_numpy_dtype(tensor_dtype(tensor_of(self))));
    return PyObject_CallFunction(state_of(self)->items[STATE_TO_NUMPY], "OsOO", self, held_as, dtype, copy);
}

static PyObject *array_dlpack_device(PyObject *self, PyObject *unused) {
    (void)unused;
    const DLDevice device = tensor_of(self)->view.device;
    return Py_BuildValue("ii", (int)device.device_type, device.device_id);
}

static const PyGetSetDef array_properties[] = {
    {.name = "shape", .get = array_shape},
    {.name = "strides", .get = array_strides, .doc = "In elements."},
    {.name = "dtype", .get = array_dtype},
    {.name = "device", .get = array_device},
    {0},
};

static const PyMethodDef array_methods[] = {
    {"numpy", METHOD(array_numpy), METH_VARARGS | METH_KEYWORDS,
     "The values as a numpy array, which shares host memory where it can. bf16 and fp8 are widened to fp32."},
    {"__array__", METHOD(array_numpy), METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack__", METHOD(native_dlpack), METH_VARARGS | METH_KEYWORDS, NULL},
    {"__dlpack_device__", array_dlpack_device, METH_NOARGS, NULL},
    {0},
};

static const PyType_Slot array_slots[] = {
    {Py_tp_dealloc, SLOT(array_dealloc)},
    {Py_tp_repr, SLOT(array_repr)},
    {Py_tp_getset, (void *)array_properties},
    {Py_tp_methods, (void *)array_methods},
    {Py_tp_doc, "A tensor in a device's memory. tilec.array() makes one."},
    {0},
};

const PyType_Spec native_array_spec = {"tilec.Array", sizeof(ArrayObject), 0,
                                       Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                       (PyType_Slot *)array_slots};
