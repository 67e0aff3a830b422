/* Checks of the tensors that callers pass, and the memory that a view reaches. */
#include "runtime/tensor.h"

#include "runtime/plan.h"

bool tile_view_bounds(int rank, const int64_t *shape, const int64_t *strides, int element_bytes, ViewBounds *bounds) {
    int64_t low = 0, high = 1, packed = 1;
    bool empty = false, overflow = false;
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (shape[axis] < 0)
            return false;
        empty |= shape[axis] == 0;
        int64_t size = shape[axis] ? shape[axis] : 1, distance;
        overflow |= __builtin_mul_overflow(size - 1, strides ? strides[axis] : packed, &distance);
        int64_t *side = distance < 0 ? &low : &high;
        overflow |= __builtin_add_overflow(*side, distance, side);
        overflow |= __builtin_mul_overflow(packed, size, &packed);
    }
    int64_t most = PLAN_MAX_BYTES / sizeof(uint64_t);
    if (overflow || low < -most || high > most)
        return false;
    *bounds = empty ? (ViewBounds){0, 0} : (ViewBounds){low * element_bytes, high * element_bytes};
    return true;
}

tile_status tile_tensor_check(const DLTensor *tensor, const tile_device_info *device, tile_dtype *dtype,
                              tile_span *span) {
    if (!tensor)
        return FAIL(TILE_INVALID, "is a null tensor; pass None as TILE_NONE");
    DLDevice is = tensor->device, wanted = device->dlpack;
    if (is.device_type != wanted.device_type || (is.device_type != kDLCPU && is.device_id != wanted.device_id))
        return FAIL(TILE_INVALID, "is not on %s:%d: its DLPack device is (%d, %d) and should be (%d, %d)",
                    device->driver, device->index, is.device_type, is.device_id, wanted.device_type, wanted.device_id);
    *dtype = tile_dtype_from_dlpack(tensor->dtype);
    if (*dtype == TILE_DTYPE_COUNT)
        return FAIL(TILE_INVALID, "has an unsupported element type (DLPack code %d, %d bits, %d lanes)",
                    tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes);
    if (tensor->ndim < 0 || tensor->ndim > TILE_MAX_RANK)
        return FAIL(TILE_INVALID, "has %d dimensions; at most %d are supported", tensor->ndim, TILE_MAX_RANK);
    int element_bytes = tensor->dtype.bits / 8;
    ViewBounds bounds;
    if ((tensor->ndim > 0 && !tensor->shape) ||
        !tile_view_bounds(tensor->ndim, tensor->shape, tensor->strides, element_bytes, &bounds))
        return FAIL(TILE_INVALID, "has a size that is missing, negative or larger than any memory");
    uint64_t address = tensor_address(tensor);
    if (bounds.high > 0 && !tensor->data)
        return FAIL(TILE_INVALID, "has elements but a null address");
    if (bounds.high > 0 && address & (uint64_t)(element_bytes - 1))
        return FAIL(TILE_INVALID, "is not aligned to the %d bytes of its elements", element_bytes);
    *span = (tile_span){address + (uint64_t)bounds.low, address + (uint64_t)bounds.high};
    return TILE_OK;
}

int64_t tile_tensor_stride(const DLTensor *tensor, int axis) {
    if (tensor->strides)
        return tensor->strides[axis];
    int64_t stride = 1;
    for (int inner = axis + 1; inner < tensor->ndim; inner++)
        stride *= tensor->shape[inner] ? tensor->shape[inner] : 1;
    return stride;
}
