/* tilec._native, the extension beneath the Python package. It uses only the stable ABI, and holds what a call must do
 * quickly; python/tilec/ holds the rest. A function that fails returns NULL or false with an exception set. */
#ifndef TILEC_PYTHON_NATIVE_H
#define TILEC_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030C0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "compiler/launcher.h"

/* Python's tables keep functions as void *, which POSIX allows and ISO C does not. */
#define SLOT(function) (__extension__(void *)(function))
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

typedef enum {
    STATE_DEVICE_TYPE,
    STATE_ARRAY_TYPE,
    STATE_LAUNCHER_TYPE,
    STATE_ERROR,
    STATE_DLPACK_NAME,
    /* The package provides these through `connect`. */
    STATE_DTYPE_TYPE,
    STATE_KINDS,
    STATE_TO_NUMPY,
    STATE_CUDA_DEVICES,
    STATE_COUNT,
} StateItem;

typedef struct {
    PyObject *items[STATE_COUNT];
} State;

/* Runs the body in a new context and without the interpreter's lock. A failure raises tilec.Error. */
bool native_run(const State *state, void (*body)(Context *, void *), void *data);
/* The same in a context that the caller keeps, which may be NULL for want of memory. */
bool native_run_in(const State *state, Context *context, void (*body)(Context *, void *), void *data);
/* Frees an instance of one of the module's types. */
void native_free(PyObject *self);
PyObject *native_dtype(const State *state, tile_dtype dtype);

typedef struct {
    PyObject base;
    const State *state;
    Context *context;
    const Device *device;
} DeviceObject;

/* For the "O&" of PyArg_Parse: stores a borrowed DeviceObject. */
int native_as_device(PyObject *object, void *device);

typedef struct {
    PyObject base;
    Tensor tensor;
    DeviceObject *device;
    PyObject *owner;                /* what keeps the memory alive, or NULL... */
    tile_output storage;            /* ...if it is this, from device_allocate... */
    DLManagedTensorVersioned *loan; /* ...or this, from another library's allocator */
} ArrayObject;

extern const PyType_Spec native_array_spec;
/* The caller sets the tensor, and the owner or the storage. */
ArrayObject *native_array_new(DeviceObject *device);
PyObject *native_copy(PyObject *module, PyObject *arguments);
/* An Array with an address but no memory, which only Launcher._describe may be given. */
PyObject *native_outline(PyObject *module, PyObject *arguments);

/* The library that a tensor came from, to which results go. */
typedef struct {
    const DLPackExchangeAPI *exchange; /* if it has DLPack's C interface */
    PyObject *from_dlpack;             /* otherwise its function, or NULL to leave results as they are */
    bool is_numpy;
} Family;

/* An argument's tensor, borrowed from the object for as long as that and `capsule` live. */
typedef struct {
    Tensor tensor;
    PyObject *capsule;    /* a new reference, or NULL */
    DeviceObject *device; /* NULL if it is in the host's memory */
    Family family;
    bool is_foreign; /* another library's, on a GPU... */
    void *stream;    /* ...and the CUDA stream after whose work it is ready */
} Borrowed;

/* Sets `stream`. */
bool native_find_stream(Borrowed *borrowed);
/* Waits until a foreign tensor is ready for any stream. */
void native_await(Context *context, const Borrowed *borrowed);

/* What a call has from the library of its foreign tensors. Start with no `count` and no `workspace`. */
typedef struct {
    const DLPackExchangeAPI *lender;
    Device device; /* with that library's stream */
    DLManagedTensorVersioned *outputs[TILE_MAX_RESULTS], *workspace;
    int count;
} Loans;

/* In place of call_allocate, for a lender that has DLPack's C interface. It moves the call to the lender's stream. */
void native_take_loans(Context *context, Loans *loans, const Borrowed *lender, Call *call);
/* Gives back those that have not been set to NULL. */
void native_end_loans(Loans *loans);
void native_repay(DLManagedTensorVersioned *managed);

/* Reads any argument. `borrowed->capsule` is set even on failure, and the rest only for a tensor. */
bool native_import(const State *state, PyObject *object, tile_value *value, Borrowed *borrowed);
bool native_numpy_family(const State *state, Family *family);
/* The array as one of the family's, sharing its memory. One that the family cannot hold stays an Array. */
PyObject *native_export(ArrayObject *array, Family family);
/* Array.__dlpack__ */
PyObject *native_dlpack(PyObject *self, PyObject *arguments, PyObject *keywords);

/* A function of a file on one device. Python holds it in a capsule. */
typedef struct {
    Context *context;
    DeviceObject *device;
    CompileOptions options;
    EntryRequest request;
    Launcher *launcher;
} Binding;

PyObject *native_bind(PyObject *module, PyObject *arguments, PyObject *keywords);
Binding *native_binding(PyObject *capsule);

extern const PyType_Spec native_launcher_spec;

#endif
