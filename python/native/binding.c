/* Opens a function of a file on one device, with the options that tilec.load was given. */
#include "python/native/native.h"

#include "compiler/files.h"

#include <string.h>

static const char capsule_name[] = "tilec.Binding";

/* Zero-terminated strings, one after another. */
typedef struct {
    const char *bytes;
    Py_ssize_t length;
} StringList;

typedef struct {
    Binding *binding;
    StringList folders, defines, environment, tuned, knobs;
} Opening;

static const char *keep(Context *context, const char *text) {
    return text ? context_copy(context, text, strlen(text)) : NULL;
}

static const char **unpack(Context *context, StringList list, int *count) {
    VEC(const char *) strings = {0};
    for (const char *at = list.bytes; at < list.bytes + list.length; at += strlen(at) + 1)
        VEC_PUSH(context, &strings, keep(context, at));
    *count = strings.count;
    return strings.items;
}

/* Names and values alternate. */
static const Setting *unpack_settings(Context *context, StringList list, int *count) {
    const char **strings = unpack(context, list, count);
    *count /= 2;
    Setting *settings = NEW_ARRAY(context, Setting, *count);
    for (int i = 0; i < *count; i++)
        settings[i] = (Setting){strings[2 * i], strings[2 * i + 1]};
    return settings;
}

static void open_binding(Context *context, void *data) {
    const Opening *opening = data;
    Binding *binding = opening->binding;
    CompileOptions *options = &binding->options;
    options->path = keep(context, options->path);
    options->emit.cache_folder = file_cache_folder(context);
    options->unused_defines = true; /* they are the file's, and each function is compiled alone */
    binding->request.name = keep(context, binding->request.name);
    binding->request.grid = keep(context, binding->request.grid);

    FrontendOptions *frontend = &options->frontend;
    frontend->notes = options->tuning.notes = stderr;
    frontend->folders = unpack(context, opening->folders, &frontend->folder_count);
    frontend->defines = unpack_settings(context, opening->defines, &frontend->define_count);
    frontend->environment = unpack_settings(context, opening->environment, &frontend->environment_count);
    int knob_count;
    const Setting *knobs = unpack_settings(context, opening->knobs, &knob_count);
    for (int i = 0; i < knob_count; i++)
        knobs_set(context, &options->passes.knobs, knobs[i].name, knobs[i].value);
    int tuned_count;
    const char **tuned = unpack(context, opening->tuned, &tuned_count);
    compiler_read_winners(context, options, tuned, tuned_count);
    binding->launcher = launcher_open(context, options, &binding->request, binding->device->device);
}

static void close_binding(Binding *binding) {
    if (binding->context)
        context_destroy(binding->context);
    Py_DECREF(binding->device);
    PyMem_Free(binding);
}

Binding *native_binding(PyObject *capsule) {
    return PyCapsule_GetPointer(capsule, capsule_name);
}

static void destroy_capsule(PyObject *capsule) {
    close_binding(native_binding(capsule));
}

PyObject *native_bind(PyObject *module, PyObject *arguments, PyObject *keywords) {
    char *names[] = {"device", "path",    "name",    "grid", "warps", "stages", "level",
                     "verify", "include", "defines", "env",  "tuned", "knobs",  NULL};
    Binding given = {0};
    Opening opening;
    int verify;

    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O&ysziiipy#y#y#y#y#", names, native_as_device, &given.device, &given.options.path,
            &given.request.name, &given.request.grid, &given.request.warps, &given.request.stages,
            &given.options.passes.level, &verify, &opening.folders.bytes, &opening.folders.length,
            &opening.defines.bytes, &opening.defines.length, &opening.environment.bytes, &opening.environment.length,
            &opening.tuned.bytes, &opening.tuned.length, &opening.knobs.bytes, &opening.knobs.length))
        return NULL;
    given.options.passes.verify = verify;

    Binding *binding = opening.binding = PyMem_Malloc(sizeof *binding);
    if (!binding)
        return PyErr_NoMemory();
    *binding = given;
    Py_INCREF((PyObject *)binding->device);
    binding->context = context_create();
    PyObject *capsule = NULL;
    if (native_run_in(PyModule_GetState(module), binding->context, open_binding, &opening))
        capsule = PyCapsule_New(binding, capsule_name, destroy_capsule);
    if (!capsule)
        close_binding(binding);
    return capsule;
}
