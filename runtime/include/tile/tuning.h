/* What a tuner asks of libtile. A program that only makes calls needs none of it, but may want tile_prepare. */
#ifndef TILE_TUNING_H
#define TILE_TUNING_H

#include "tile/driver.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Loads the kernels that this call needs, so that the call itself does not. */
TILE_API tile_status tile_prepare(const tile_entry *entry, const tile_value *arguments, int argument_count);

typedef struct {
    /* A choice among configs, with the number of its dispatch table and the sizes that are looked up there. */
    void (*lookup)(void *data, int table, const int64_t *sizes, int count);
    /* `values` are the grid and the arguments, in a form that does not depend on where the memory lies. */
    void (*dispatch)(void *data, const tile_kernel *kernel, const void *code, size_t code_bytes, const void *values,
                     size_t value_bytes);
    void *data;
} tile_tracer;

/* Shows the tracer what the call would do, and launches nothing. */
TILE_API tile_status tile_trace(const tile_entry *entry, const tile_value *arguments, int argument_count,
                                const tile_tracer *tracer);

#ifdef __cplusplus
}
#endif

#endif
