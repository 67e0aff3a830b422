#include "compiler/compare.h"

#include "ir/print.h"

#include <math.h>
#include <string.h>

/* A few units in the last place of the narrow types, and room for long sums in the wide ones. */
static const double tolerances[TILE_DTYPE_COUNT] = {
    [TILE_FP8E4NV] = 0.125, [TILE_FP8E5] = 0.25, [TILE_FP16] = 4e-3,
    [TILE_BF16] = 3e-2,     [TILE_FP32] = 1e-3,  [TILE_FP64] = 1e-9,
};

enum { BLOCK_ELEMENTS = 1024, MEAN_SAMPLES = 1 << 16 };

/* Reads a tensor's floats quickly. */
typedef struct {
    Element element;
    const float *narrow; /* the value of each pattern of bits, for a type of up to 16 bits */
} Decoder;

static Decoder decoder_for(Context *context, Element element) {
    if (element == ELEMENT_F32 || element == ELEMENT_F64)
        return (Decoder){element, NULL};
    const int count = 1 << ir_elements[element].bits;
    float *values = NEW_ARRAY(context, float, count);
    for (int bits = 0; bits < count; bits++)
        values[bits] = (float)scalar_to_double(element, (Scalar)bits);
    return (Decoder){element, values};
}

static inline double decode(Decoder decoder, const void *data, int64_t index) {
    switch (decoder.element) {
    case ELEMENT_F64: return ((const double *)data)[index];
    case ELEMENT_F32: return ((const float *)data)[index];
    case ELEMENT_F16:
    case ELEMENT_BF16: return decoder.narrow[((const uint16_t *)data)[index]];
    default: return decoder.narrow[((const uint8_t *)data)[index]];
    }
}

/* Of a large array, from a sample whose step is odd, so that it does not keep to a few columns. */
static double mean_size(Decoder decoder, const void *data, int64_t count) {
    const int64_t step = count / MEAN_SAMPLES | 1;
    const double weight = 1 / (double)divide_up(count, step);
    double mean = 0;
    for (int64_t i = 0; i < count; i += step) {
        const double size = fabs(decode(decoder, data, i));
        mean += isfinite(size) ? size * weight : 0;
    }
    return mean;
}

static bool floats_agree(double actual, double reference, double tolerance, double mean) {
    if (!isfinite(actual) || !isfinite(reference))
        return actual == reference || (isnan(actual) && isnan(reference));
    return fabs(actual - reference) <= tolerance * (fabs(reference) + mean);
}

/* These two return the index of the first difference, or the count. */
static int64_t compare_floats(Context *context, const Tensor *actual, const Tensor *reference, int64_t count) {
    const Decoder decoder = decoder_for(context, tensor_element(tensor_dtype(actual)));
    const char *a = actual->view.data, *b = reference->view.data;
    const double tolerance = tolerances[tensor_dtype(actual)], mean = mean_size(decoder, b, count);
    const int size = element_bytes(decoder.element);
    for (int64_t first = 0; first < count; first += BLOCK_ELEMENTS) {
        const int64_t end = MIN(first + BLOCK_ELEMENTS, count);
        if (memcmp(a + first * size, b + first * size, (size_t)(end - first) * size) == 0)
            continue;
        for (int64_t i = first; i < end; i++)
            if (!floats_agree(decode(decoder, a, i), decode(decoder, b, i), tolerance, mean))
                return i;
    }
    return count;
}

static int64_t compare_integers(const Tensor *actual, const Tensor *reference, int64_t count) {
    const char *a = actual->view.data, *b = reference->view.data;
    const int size = tile_dtype_bytes(tensor_dtype(actual));
    int64_t at = 0;
    while (at < count * size && a[at] == b[at])
        at++;
    return at / size;
}

static const char *show_element(Context *context, const Tensor *tensor, int64_t index) {
    const Element element = tensor_element(tensor_dtype(tensor));
    const Scalar bits = scalar_read(element, (const char *)tensor->view.data + index * element_bytes(element));
    return isnan(scalar_to_double(element, bits)) ? "nan" : ir_print_scalar(context, element, bits);
}

const char *compare_tensors(Context *context, const Tensor *actual, const Tensor *reference) {
    const char *type = tensor_describe(context, actual), *reference_type = tensor_describe(context, reference);
    if (strcmp(type, reference_type) != 0)
        return context_format(context, " is %s where the reference has %s", type, reference_type);
    const int64_t count = tensor_count(actual);
    if (!count || memcmp(actual->view.data, reference->view.data, tensor_extent(actual).bytes) == 0)
        return NULL;
    const int64_t index = element_is_float(tensor_element(tensor_dtype(actual)))
                              ? compare_floats(context, actual, reference, count)
                              : compare_integers(actual, reference, count);
    if (index == count)
        return NULL;
    return context_format(context, " has %s at element %lld where the reference has %s",
                          show_element(context, actual, index), (long long)index,
                          show_element(context, reference, index));
}
