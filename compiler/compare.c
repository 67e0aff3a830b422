#include "compiler/compare.h"

#include "compiler/parallel.h"
#include "ir/print.h"

#include <math.h>
#include <string.h>

/* A few units in the last place of the narrow types, and room for long sums in the wide ones. */
static const double tolerances[TILE_DTYPE_COUNT] = {
    [TILE_FP8E4NV] = 0.125, [TILE_FP8E5] = 0.25, [TILE_FP16] = 4e-3,
    [TILE_BF16] = 3e-2,     [TILE_FP32] = 1e-3,  [TILE_FP64] = 1e-9,
};

enum { BLOCK_ELEMENTS = 1024, PIECE_ELEMENTS = 1 << 19, MEAN_SAMPLES = 1 << 16 };

/* Reads a tensor's floats, or 8-bit integers, quickly. */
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

/* A large array's is that of a sample, whose step is odd so that it does not keep to a few columns. */
double compare_mean_size(Element element, const void *elements, const bool *known, int64_t count) {
    int64_t available = known ? 0 : count, seen = 0, taken = 0;
    for (int64_t i = 0; known && i < count; i++)
        available += known[i];
    const int64_t step = available / MEAN_SAMPLES | 1;
    double mean = 0;
    for (int64_t i = 0; i < count; i += known ? 1 : step) {
        if (known && (!known[i] || seen++ % step))
            continue;
        const Scalar bits = scalar_read(element, (const char *)elements + i * element_bytes(element));
        const double size = fabs(scalar_to_double(element, bits));
        if (isfinite(size))
            mean += (size - mean) / (double)++taken;
    }
    return mean;
}

typedef struct {
    Element element;
    const char *actual, *reference;
    int64_t count;
    bool is_rounded; /* otherwise the bytes must be equal */
    double tolerance, mean;
    double least_error;   /* that is always allowed: one step between subnormal numbers */
    Decoder decoder;      /* if it is rounded */
    int64_t *differences; /* the index of each piece's first, or the count */
} Comparison;

static bool elements_agree(const Comparison *comparison, int64_t index) {
    const int size = element_bytes(comparison->element);
    if (!comparison->is_rounded)
        return !memcmp(comparison->actual + index * size, comparison->reference + index * size, (size_t)size);
    const double actual = decode(comparison->decoder, comparison->actual, index);
    const double reference = decode(comparison->decoder, comparison->reference, index);
    if (!isfinite(actual) || !isfinite(reference))
        return actual == reference || (isnan(actual) && isnan(reference));
    const double allowed = comparison->tolerance * (fabs(reference) + comparison->mean);
    return fabs(actual - reference) <= MAX(allowed, comparison->least_error);
}

static void compare_piece(void *data, int piece) {
    const Comparison comparison = *(const Comparison *)data;
    const int size = element_bytes(comparison.element);
    const int64_t last = MIN(((int64_t)piece + 1) * PIECE_ELEMENTS, comparison.count);
    comparison.differences[piece] = comparison.count;
    for (int64_t first = (int64_t)piece * PIECE_ELEMENTS; first < last; first += BLOCK_ELEMENTS) {
        const int64_t end = MIN(first + BLOCK_ELEMENTS, last);
        if (!memcmp(comparison.actual + first * size, comparison.reference + first * size,
                    (size_t)(end - first) * size))
            continue;
        for (int64_t i = first; i < end; i++)
            if (!elements_agree(&comparison, i)) {
                comparison.differences[piece] = i;
                return;
            }
    }
}

/* Returns the index of the first difference, or the count. */
static int64_t find_difference(Context *context, Comparison *comparison) {
    const int pieces = (int)divide_up(comparison->count, PIECE_ELEMENTS);
    comparison->differences = NEW_ARRAY(context, int64_t, pieces);
    parallel_run(parallel_cores(), pieces, compare_piece, comparison);
    int64_t first = comparison->count;
    for (int i = 0; i < pieces; i++)
        first = MIN(first, comparison->differences[i]);
    return first;
}

bool compare_bytes(Context *context, const void *a, const void *b, size_t bytes) {
    return find_difference(context, &(Comparison){ELEMENT_U8, a, b, .count = (int64_t)bytes}) == (int64_t)bytes;
}

static const char *show_element(Context *context, Element element, const char *data, int64_t index) {
    const Scalar bits = scalar_read(element, data + index * element_bytes(element));
    return isnan(scalar_to_double(element, bits)) ? "nan" : ir_print_scalar(context, element, bits);
}

static bool may_be_quantised(Element element) {
    return element == ELEMENT_I8 || element == ELEMENT_U8;
}

struct Reference {
    Context *context;
    Comparison whole; /* with no `actual` */
};

Reference *compare_open(Context *context, tile_dtype dtype, const void *elements, int64_t count, double tolerance) {
    Reference *reference = NEW(context, Reference);
    *reference = (Reference){context,
                             {tensor_element(dtype), .reference = elements, .count = count,
                              .tolerance = tolerance >= 0 ? tolerance : tolerances[dtype]}};
    Comparison *whole = &reference->whole;
    whole->is_rounded = element_is_float(whole->element) || (tolerance > 0 && may_be_quantised(whole->element));
    if (element_is_float(whole->element) && whole->tolerance > 0)
        whole->least_error = scalar_to_double(whole->element, 1);
    if (whole->is_rounded) {
        whole->decoder = decoder_for(context, whole->element);
        whole->mean = compare_mean_size(whole->element, elements, NULL, count);
    }
    return reference;
}

const char *compare_stretch(const Reference *reference, const void *actual, int64_t first, int64_t count) {
    Context *context = reference->context;
    Comparison stretch = reference->whole;
    stretch.actual = actual;
    stretch.reference += first * element_bytes(stretch.element);
    stretch.count = count;
    const int64_t index = find_difference(context, &stretch);
    if (index == count)
        return NULL;
    return context_format(context, " has %s at element %lld " COMPARE_MISMATCH " %s%s",
                          show_element(context, stretch.element, actual, index), (long long)first + index,
                          show_element(context, stretch.element, stretch.reference, index),
                          may_be_quantised(stretch.element) && !stretch.is_rounded
                              ? " (if these are rounded floats, give a --tolerance)"
                              : "");
}
