#include "tools/seeded.h"

#include "compiler/parallel.h"

#include <math.h>

static const uint64_t state_step = 0x9E3779B97F4A7C15;

/* SplitMix64, of Steele, Lea and Flood. */
static uint64_t next_bits(uint64_t *state) {
    uint64_t bits = *state += state_step;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

/* A multiple of 2^-digits in [0, 1), which a float with that many digits holds exactly. */
static double next_fraction(uint64_t *state, int digits) {
    return (double)(next_bits(state) >> (64 - digits)) / (double)((uint64_t)1 << digits);
}

/* Marsaglia's polar method, which gives two at a time. */
static void next_normals(uint64_t *state, double pair[2]) {
    double square;
    do {
        pair[0] = 2 * next_fraction(state, 53) - 1;
        pair[1] = 2 * next_fraction(state, 53) - 1;
        square = pair[0] * pair[0] + pair[1] * pair[1];
    } while (square >= 1 || square == 0);
    const double scale = sqrt(-2 * log(square) / square);
    pair[0] *= scale;
    pair[1] *= scale;
}

static void put_double(void *data, Element element, int64_t index, double value) {
    if (element == ELEMENT_F32)
        ((float *)data)[index] = (float)value;
    else
        scalar_write(element, (char *)data + index * element_bytes(element), scalar_from_double(element, value));
}

static void fill_normal(void *data, Element element, int64_t count, uint64_t *state) {
    double pair[2] = {0};
    for (int64_t i = 0; i < count; i++) {
        if (i % 2 == 0)
            next_normals(state, pair);
        put_double(data, element, i, pair[i % 2]);
    }
}

enum { POOL_BITS = 17, POOL = 1 << POOL_BITS, DRAWS = 64 / POOL_BITS, PIECE_STEPS = 1 << 19 };

typedef struct {
    const uint16_t *pool;
    uint16_t *data;
    int64_t count;
    uint64_t seed;
} Drawing;

/* The generator's state only counts, so a piece can start anywhere. */
static void draw_piece(void *data, int piece) {
    const Drawing drawing = *(const Drawing *)data;
    const int64_t first = (int64_t)piece * PIECE_STEPS * DRAWS,
                  end = MIN(first + (int64_t)PIECE_STEPS * DRAWS, drawing.count);
    uint64_t state = drawing.seed + (uint64_t)piece * PIECE_STEPS * state_step;
    for (int64_t i = first; i < end;) {
        uint64_t bits = next_bits(&state);
        for (int draw = 0; draw < DRAWS && i < end; draw++, bits >>= POOL_BITS)
            drawing.data[i++] = drawing.pool[bits % POOL];
    }
}

void seeded_normal(Context *context, const Tensor *tensor, uint64_t seed) {
    enum { SIGN = 0x8000 };
    const Element element = tensor_element(tensor_dtype(tensor));
    const int64_t count = tensor_count(tensor);
    if (element_bytes(element) != 2 || !element_is_float(element) || count <= POOL) {
        fill_normal(tensor->view.data, element, count, &seed);
        return;
    }
    /* A 16-bit float has so few values that drawing from a pool of them is as good, and many times as fast. The pool
     * holds each value with both signs, so its mean is zero. */
    uint16_t *pool = NEW_ARRAY(context, uint16_t, POOL);
    fill_normal(pool, element, POOL / 2, &seed);
    for (int i = 0; i < POOL / 2; i++)
        pool[POOL / 2 + i] = pool[i] ^ SIGN;
    parallel_run(parallel_cores(), (int)divide_up(count, (int64_t)PIECE_STEPS * DRAWS), draw_piece,
                 &(Drawing){pool, tensor->view.data, count, seed});
}

void seeded_uniform(const Tensor *tensor, uint64_t seed) {
    const Element element = tensor_element(tensor_dtype(tensor));
    const int64_t count = tensor_count(tensor);
    for (int64_t i = 0; i < count; i++)
        put_double(tensor->view.data, element, i, next_fraction(&seed, ir_elements[element].mantissa_bits + 1));
}

void seeded_integers(const Tensor *tensor, uint64_t seed, int64_t low, int64_t high) {
    const Element element = tensor_element(tensor_dtype(tensor));
    const int64_t count = tensor_count(tensor);
    const uint64_t range = (uint64_t)high - (uint64_t)low;
    for (int64_t i = 0; i < count; i++) {
        const int64_t value = (int64_t)((uint64_t)low + (range > 1 ? next_bits(&seed) % range : 0));
        scalar_write(element, (char *)tensor->view.data + i * element_bytes(element),
                     scalar_from_integer(element, value));
    }
}
