/* The interpreter as a device of libtile. It works in the host's memory, and a launch is done when it returns. */
#ifndef TILEC_COMPILER_INTERP_DRIVER_H
#define TILEC_COMPILER_INTERP_DRIVER_H

#include "codegen/emit.h"
#include "ir/interp.h"
#include "tile/driver.h"

/* While `record` is set, launches are given to it and not run. It may fail the context, which ends with the launch. The
 * kernel lives as long as its bundle. */
typedef struct InterpRecorder {
    void (*record)(Context *context, Function *kernel, const InterpLaunch *launch, void *data);
    void *data;
} InterpRecorder;

typedef struct {
    const char *chip;               /* of the bundle sections that the device runs; it must outlive the device */
    uint64_t seed;                  /* see InterpLaunch */
    const InterpRecorder *recorder; /* may be NULL; it must outlive the device */
} InterpOptions;

/* For tile_device_open_driver, with InterpOptions. A fault in a kernel fails the call with TILE_DEVICE_ERROR, and
 * tile_error gives it as the compiler would: file:line:column, the message, the source line and a caret. */
extern const tile_driver interp_driver;

/* The code that the driver loads, from a kernel at any of its levels. */
Code emit_interp(Context *context, Function *kernel);

#endif
