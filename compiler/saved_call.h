/* A call's arguments as the command's words, with their data in files, so that another process can make the same call.
 */
#ifndef TILEC_COMPILER_SAVED_CALL_H
#define TILEC_COMPILER_SAVED_CALL_H

#include "compiler/device.h"

#include <jansson.h>

/* Returns a JSON array of two: the words for the memory, each @N=..., and a word for each value, without its name.
 * Tensors keep their strides, their alignment and their overlaps. Memory goes to files whose names start with `stem`,
 * and which the words give with `shown_stem`; but floats of more than `most_float_bytes` become random ones. */
json_t *saved_call_write(Context *context, const Device *device, const tile_value *values, int count, const char *stem,
                         const char *shown_stem, size_t most_float_bytes);

#endif
