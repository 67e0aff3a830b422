/* Python's values in, and tensors out. Tensors cross by DLPack and are never copied.
 *
 * What a type is to us is looked up in the package's table of kinds; see _Kinds in tilec/_values.py. */
#include "python/native/native.h"

#include "compiler/scope.h"

#include <stdlib.h>
#include <string.h>

enum { KIND_CONVERT, KIND_EXCHANGE, KIND_FROM_DLPACK, KIND_IS_NUMPY };

static const char plain_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

/* The table keeps its entries, so they are borrowed. Sets `convert` to None for a tensor's type. */
static bool read_kind(const State *state, PyObject *type, Family *family, PyObject **convert) {
    PyObject *kind = PyObject_GetItem(state->items[STATE_KINDS], type);
    if (!kind)
        return false;
    PyObject *exchange = PyTuple_GetItem(kind, KIND_EXCHANGE), *from_dlpack = PyTuple_GetItem(kind, KIND_FROM_DLPACK);
    *convert = PyTuple_GetItem(kind, KIND_CONVERT);
    *family =
        (Family){NULL, from_dlpack == Py_None ? NULL : from_dlpack, PyTuple_GetItem(kind, KIND_IS_NUMPY) == Py_True};
    Py_DECREF(kind);
    if (PyCapsule_IsValid(exchange, "dlpack_exchange_api")) {
        const DLPackExchangeAPI *api = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
        if (api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync)
            family->exchange = api;
    }
    return true;
}

/* The table takes None for numpy's arrays, so that numpy is imported only when it is needed. */
bool native_numpy_family(const State *state, Family *family) {
    PyObject *convert;
    return read_kind(state, Py_None, family, &convert);
}

/* The plain call is the quicker, but a read-only array needs the versioned one. */
static PyObject *ask_for_capsule(const State *state, PyObject *object) {
    PyObject *capsule = PyObject_VectorcallMethod(state->items[STATE_DLPACK_NAME], &object, 1, NULL);
    if (capsule || !PyErr_ExceptionMatches(PyExc_BufferError))
        return capsule;
    PyErr_Clear();
    PyObject *version = Py_BuildValue("ii", DLPACK_MAJOR_VERSION, 0), *names = Py_BuildValue("(s)", "max_version");
    if (version && names)
        capsule = PyObject_VectorcallMethod(state->items[STATE_DLPACK_NAME], (PyObject *[]){object, version}, 1, names);
    Py_XDECREF(version);
    Py_XDECREF(names);
    return capsule;
}

static bool view_tensor(const State *state, PyObject *object, Borrowed *borrowed, DLTensor *view) {
    if (borrowed->family.exchange)
        return borrowed->family.exchange->dltensor_from_py_object_no_sync(object, view) == 0;
    borrowed->capsule = ask_for_capsule(state, object);
    if (!borrowed->capsule)
        return false;
    if (PyCapsule_IsValid(borrowed->capsule, plain_name)) {
        *view = ((DLManagedTensor *)PyCapsule_GetPointer(borrowed->capsule, plain_name))->dl_tensor;
        return true;
    }
    const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(borrowed->capsule, versioned_name);
    if (managed)
        *view = managed->dl_tensor;
    return managed;
}

static bool refuse(const State *state, const char *message) {
    PyErr_SetString(state->items[STATE_ERROR], message);
    return false;
}

/* The package's table keeps its devices, so this one is borrowed. */
static bool find_cuda_device(const State *state, Borrowed *borrowed) {
    PyObject *index = PyLong_FromLong(borrowed->tensor.view.device.device_id);
    PyObject *device = index ? PyObject_GetItem(state->items[STATE_CUDA_DEVICES], index) : NULL;
    borrowed->is_foreign = device && native_as_device(device, &borrowed->device);
    Py_XDECREF(index);
    Py_XDECREF(device);
    return borrowed->is_foreign && native_find_stream(borrowed);
}

static bool borrow_tensor(const State *state, PyObject *object, Borrowed *borrowed) {
    DLTensor view;
    if (!view_tensor(state, object, borrowed, &view))
        return false;
    if (view.device.device_type == kDLCUDAHost)
        view.device = (DLDevice){kDLCPU, 0}; /* pinned memory */
    if (view.device.device_type == kDLCUDAManaged)
        view.device.device_type = kDLCUDA;
    if (view.device.device_type != kDLCPU && view.device.device_type != kDLCUDA)
        return refuse(state, "a tensor is on another library's device, and of those tilec reaches only CUDA's; move it "
                             "to the CPU, and from there to a GPU with tilec.array");
    if (view.ndim > TILE_MAX_RANK)
        return refuse(state, "a tensor has more than 8 axes");
    if (tile_dtype_from_dlpack(view.dtype) == TILE_DTYPE_COUNT)
        return refuse(state, "a tensor's elements are not booleans, integers or floats of a type that tilec has");
    tensor_set(&borrowed->tensor, &view);
    borrowed->device = NULL;
    return view.device.device_type == kDLCPU || find_cuda_device(state, borrowed);
}

/* Returns whether the object is None, a number, a string or a dtype. It may have set an exception even so. */
static bool read_plain(const State *state, PyObject *object, tile_value *value) {
    if (object == Py_None) {
        value->kind = TILE_NONE;
    } else if (PyLong_Check(object)) {
        *value = (tile_value){PyBool_Check(object) ? TILE_BOOL : TILE_INT, {.integer = PyLong_AsLongLong(object)}};
    } else if (PyFloat_Check(object)) {
        *value = (tile_value){TILE_FLOAT, {.real = PyFloat_AsDouble(object)}};
    } else if (PyUnicode_Check(object)) {
        Py_ssize_t length;
        const char *text = PyUnicode_AsUTF8AndSize(object, &length);
        if (text && strlen(text) != (size_t)length)
            refuse(state, "a string argument holds a zero character");
        *value = (tile_value){TILE_STRING, {.string = text}};
        if (text && (PyObject *)Py_TYPE(object) == state->items[STATE_DTYPE_TYPE])
            *value = (tile_value){TILE_DTYPE, {.dtype = tensor_dtype_named(text)}};
    } else {
        return false;
    }
    return true;
}

bool native_import(const State *state, PyObject *object, tile_value *value, Borrowed *borrowed) {
    borrowed->capsule = NULL;
    borrowed->is_foreign = false;
    if (read_plain(state, object, value))
        return !PyErr_Occurred();

    *value = (tile_value){TILE_TENSOR, {.tensor = &borrowed->tensor.view}};
    if ((PyObject *)Py_TYPE(object) == state->items[STATE_ARRAY_TYPE]) {
        const ArrayObject *array = (ArrayObject *)object;
        tensor_set(&borrowed->tensor, &array->tensor.view);
        borrowed->device = array->device->device->uses_host_memory ? NULL : array->device;
        borrowed->family = (Family){0};
        return true;
    }
    PyObject *convert;
    if (!read_kind(state, (PyObject *)Py_TYPE(object), &borrowed->family, &convert))
        return false;
    if (convert == Py_None)
        return borrow_tensor(state, object, borrowed);
    borrowed->capsule = PyObject_Vectorcall(convert, &object, 1, NULL);
    return borrowed->capsule && read_plain(state, borrowed->capsule, value) && !PyErr_Occurred();
}

/* A consumer may let go of a tensor on any thread, and after Python has ended. */
static void release_array(PyObject *array) {
    if (!Py_IsInitialized())
        return;
    const PyGILState_STATE lock = PyGILState_Ensure();
    Py_DECREF(array);
    PyGILState_Release(lock);
}

static void delete_plain(DLManagedTensor *managed) {
    release_array(managed->manager_ctx);
    free(managed);
}

static void delete_versioned(DLManagedTensorVersioned *managed) {
    release_array(managed->manager_ctx);
    free(managed);
}

/* A consumer renames the capsule, and then the tensor is its own. */
static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, plain_name))
        delete_plain(PyCapsule_GetPointer(capsule, plain_name));
    else if (PyCapsule_IsValid(capsule, versioned_name))
        delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
}

static DLManagedTensorVersioned *manage(ArrayObject *array) {
    DLManagedTensorVersioned *managed = malloc(sizeof *managed);
    if (managed)
        *managed = (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                              Py_NewRef((PyObject *)array),
                                              delete_versioned,
                                              0,
                                              array->tensor.view};
    return managed;
}

static PyObject *plain_capsule(ArrayObject *array) {
    DLManagedTensor *managed = malloc(sizeof *managed);
    if (!managed)
        return PyErr_NoMemory();
    *managed = (DLManagedTensor){array->tensor.view, Py_NewRef((PyObject *)array), delete_plain};
    PyObject *capsule = PyCapsule_New(managed, plain_name, destroy_capsule);
    if (!capsule)
        delete_plain(managed);
    return capsule;
}

static PyObject *versioned_capsule(ArrayObject *array) {
    DLManagedTensorVersioned *managed = manage(array);
    if (!managed)
        return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(managed, versioned_name, destroy_capsule);
    if (!capsule)
        delete_versioned(managed);
    return capsule;
}

/* An address on another GPU means nothing outside the driver's context, which DLPack has no way to pass. */
static bool is_shareable(const ArrayObject *array) {
    return array->device->device->uses_host_memory || array->tensor.view.device.device_type == kDLCUDA;
}

static void await_array(Context *context, void *array) {
    scope_check(context, tile_synchronize(((ArrayObject *)array)->device->device->stream));
}

PyObject *native_dlpack(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *stream = Py_None, *version = Py_None, *device = Py_None, *copy = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "|$OOOO",
                                     (char *[]){"stream", "max_version", "dl_device", "copy", NULL}, &stream, &version,
                                     &device, &copy))
        return NULL;
    int major = 0, minor = 0, device_type = kDLCPU, device_index = 0;
    if ((version != Py_None && !PyArg_Parse(version, "(ii)", &major, &minor)) ||
        (device != Py_None && !PyArg_Parse(device, "(ii)", &device_type, &device_index)))
        return NULL;
    ArrayObject *array = (ArrayObject *)self;
    const DLDevice own = array->tensor.view.device;
    const bool moves = device != Py_None && (device_type != (int)own.device_type || device_index != own.device_id);
    if (!is_shareable(array) || moves || copy == Py_True) {
        PyErr_SetString(PyExc_BufferError,
                        "a tilec.Array only shares the host's memory or CUDA's, in place; tilec.array(x) copies it");
        return NULL;
    }
    /* The default stream waits for ours by itself. */
    if (own.device_type == kDLCUDA && stream != Py_None && !native_run(array->device->state, await_array, array))
        return NULL;
    return major >= DLPACK_MAJOR_VERSION ? versioned_capsule(array) : plain_capsule(array);
}

PyObject *native_export(ArrayObject *array, Family family) {
    PyObject *object = (PyObject *)array;
    if (!is_shareable(array))
        return Py_NewRef(object);
    if (family.exchange) {
        DLManagedTensorVersioned *managed = manage(array);
        if (!managed)
            return PyErr_NoMemory();
        void *exported;
        return family.exchange->managed_tensor_to_py_object_no_sync(managed, &exported) == 0 ? exported : NULL;
    }
    const tile_dtype dtype = tensor_dtype(&array->tensor);
    if (!family.from_dlpack || (family.is_numpy && tensor_numpy_dtype(dtype) != dtype))
        return Py_NewRef(object);
    return PyObject_Vectorcall(family.from_dlpack, &object, 1, NULL);
}
