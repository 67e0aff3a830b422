/* The element types of tensors, and DLPack's names for them. */
#include "tile/tile.h"

static const struct {
    char name[8];
    uint8_t code, bits;
} dtypes[TILE_DTYPE_COUNT] = {
    [TILE_I1] = {"i1", kDLBool, 8},
    [TILE_I8] = {"i8", kDLInt, 8},
    [TILE_I16] = {"i16", kDLInt, 16},
    [TILE_I32] = {"i32", kDLInt, 32},
    [TILE_I64] = {"i64", kDLInt, 64},
    [TILE_U8] = {"u8", kDLUInt, 8},
    [TILE_U16] = {"u16", kDLUInt, 16},
    [TILE_U32] = {"u32", kDLUInt, 32},
    [TILE_U64] = {"u64", kDLUInt, 64},
    [TILE_FP8E4NV] = {"fp8e4nv", kDLFloat8_e4m3fn, 8},
    [TILE_FP8E5] = {"fp8e5", kDLFloat8_e5m2, 8},
    [TILE_FP16] = {"fp16", kDLFloat, 16},
    [TILE_BF16] = {"bf16", kDLBfloat, 16},
    [TILE_FP32] = {"fp32", kDLFloat, 32},
    [TILE_FP64] = {"fp64", kDLFloat, 64},
};

const char *tile_dtype_name(tile_dtype dtype) {
    return dtypes[dtype].name;
}

int tile_dtype_bytes(tile_dtype dtype) {
    return dtypes[dtype].bits / 8;
}

DLDataType tile_dtype_to_dlpack(tile_dtype dtype) {
    return (DLDataType){dtypes[dtype].code, dtypes[dtype].bits, 1};
}

tile_dtype tile_dtype_from_dlpack(DLDataType type) {
    /* Backward, to meet the floats first. */
    for (int i = TILE_DTYPE_COUNT - 1; i >= 0 && type.lanes == 1; i--)
        if (dtypes[i].code == type.code && dtypes[i].bits == type.bits)
            return (tile_dtype)i;
    return TILE_DTYPE_COUNT;
}
