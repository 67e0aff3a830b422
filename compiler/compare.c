#include "compiler/compare.h"

#include "ir/print.h"

#include <math.h>
#include <string.h>

/* A few units in the last place of the narrow types, and room for long sums in the wide ones. */
static const double tolerances[TILE_DTYPE_COUNT] = {
    [TILE_FP8E4NV] = 0.125, [TILE_FP8E5] = 0.25, [TILE_FP16] = 4e-3,
    [TILE_BF16] = 3e-2,     [TILE_FP32] = 1e-3,  [TILE_FP64] = 1e-9,
};

static Scalar element_at(const Tensor *tensor, Element element, int64_t index) {
    return scalar_read(element, (const char *)tensor->view.data + index * element_bytes(element));
}

static double mean_size(const Tensor *tensor, Element element) {
    const int64_t count = tensor_count(tensor);
    double mean = 0;
    for (int64_t i = 0; i < count; i++) {
        const double size = fabs(scalar_to_double(element, element_at(tensor, element, i)));
        mean += isfinite(size) ? size / (double)count : 0;
    }
    return mean;
}

static bool floats_agree(double actual, double reference, double tolerance, double mean) {
    if (!isfinite(actual) || !isfinite(reference))
        return actual == reference || (isnan(actual) && isnan(reference));
    return fabs(actual - reference) <= tolerance * (fabs(reference) + mean);
}

const char *compare_tensors(Context *context, const Tensor *actual, const Tensor *reference) {
    const char *type = tensor_describe(context, actual), *reference_type = tensor_describe(context, reference);
    if (strcmp(type, reference_type) != 0)
        return context_format(context, " is %s where the reference has %s", type, reference_type);
    const int64_t count = tensor_count(actual);
    if (!count || memcmp(actual->view.data, reference->view.data, tensor_extent(actual).bytes) == 0)
        return NULL;

    const Element element = tensor_element(tensor_dtype(actual));
    const double tolerance = tolerances[tensor_dtype(actual)];
    const double mean = element_is_float(element) ? mean_size(reference, element) : 0;
    for (int64_t i = 0; i < count; i++) {
        const Scalar a = element_at(actual, element, i), b = element_at(reference, element, i);
        if (a == b || (element_is_float(element) &&
                       floats_agree(scalar_to_double(element, a), scalar_to_double(element, b), tolerance, mean)))
            continue;
        return context_format(context, " has %s at element %lld where the reference has %s",
                              ir_print_scalar(context, element, a), (long long)i, ir_print_scalar(context, element, b));
    }
    return NULL;
}
