/* The values that a call takes and returns. Bundles store these numbers, so they never change. */
#ifndef TILE_VALUE_H
#define TILE_VALUE_H

/* In quotes, to find the copy that is installed beside this file. */
#include "dlpack/dlpack.h"

#include <stdint.h>

enum { TILE_MAX_RANK = 8 };

typedef enum { TILE_NONE, TILE_BOOL, TILE_INT, TILE_FLOAT, TILE_STRING, TILE_DTYPE, TILE_TENSOR } tile_kind;

typedef enum {
    TILE_I1,
    TILE_I8,
    TILE_I16,
    TILE_I32,
    TILE_I64,
    TILE_U8,
    TILE_U16,
    TILE_U32,
    TILE_U64,
    TILE_FP8E4NV,
    TILE_FP8E5,
    TILE_FP16,
    TILE_BF16,
    TILE_FP32,
    TILE_FP64,
    TILE_DTYPE_COUNT
} tile_dtype;

typedef struct {
    tile_kind kind;
    union {
        int64_t integer; /* TILE_BOOL and TILE_INT */
        double real;
        const char *string;
        tile_dtype dtype;
        const DLTensor *tensor; /* `data` is an address on the device; NULL strides mean packed rows */
    };
} tile_value;

#endif
