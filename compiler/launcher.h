/* A launcher or kernel that is ready to be called on one device. From a source it is compiled on demand: with the first
 * call as its example, and again whenever all that has been compiled misses. Any thread may use it. */
#ifndef TILEC_COMPILER_LAUNCHER_H
#define TILEC_COMPILER_LAUNCHER_H

#include "compiler/call.h"
#include "compiler/compiler.h"

enum { LAUNCHER_MAX_ARGUMENTS = 256 };

/* A call as it was written: those by position first, whose names are NULL. */
typedef struct {
    tile_value values[LAUNCHER_MAX_ARGUMENTS];
    const char *names[LAUNCHER_MAX_ARGUMENTS];
    int count;
} Arguments;

typedef struct Launcher Launcher;

bool launcher_is_bundle(const char *path);
/* Fails if the bundle has no such entry. */
const tile_entry *launcher_find_entry(Context *context, const tile_bundle *bundle, const char *name);

/* options->path is a source or a bundle. The request gives the name and, for a bare kernel, the grid and the hints. The
 * launcher lives as long as the context, and the options, the request's strings and the device must too. */
Launcher *launcher_open(Context *context, const CompileOptions *options, const EntryRequest *request,
                        const Device *device);

/* Its name and parameters. This entry cannot be called. */
const tile_entry *launcher_signature(const Launcher *launcher);

/* Puts the arguments in the order of the parameters, with defaults filled in. For each parameter, `origins` receives
 * the argument's index or -1, unless it is NULL. */
void launcher_bind(Context *context, const tile_entry *signature, const Arguments *arguments, tile_value *values,
                   int *origins);

/* Starts a call with these bound values, which must lie on the device, compiling it first if need be. */
void launcher_prepare(Context *context, Launcher *launcher, const tile_value *values, Call *call);

/* Makes these arguments, which all have names, the request's example. */
void launcher_set_example(Context *context, EntryRequest *request, const Arguments *arguments);
/* Names the values that launcher_bind gave. */
Arguments *launcher_name_values(Context *context, const tile_entry *signature, const tile_value *values);

/* compiler_plan for this device, and with the winners that were measured on its model if there are any. */
Compilation launcher_plan(Context *context, const CompileOptions *options, const EntryRequest *request,
                          const Device *device);
/* Compiles the request, which has an example, and opens the bundle on the device. The caller closes it. */
tile_bundle *launcher_compile(Context *context, const CompileOptions *options, const EntryRequest *request,
                              const Device *device, Compilation *compilation);

#endif
