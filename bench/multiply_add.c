/* A loop of fused multiply-adds that stays in registers: the limit of one core's fp32 arithmetic.
 * The benchmark compiles it for the machine that it runs on. */
#include <stdint.h>

#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif

/* Enough to hide the latency of two pipelines, and few enough for 16 registers. */
enum { CHAINS = 12 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

int64_t multiply_add(int64_t steps, float *seed);

/* Returns how many operations it did. Reading and writing `seed` keeps the compiler from doing them itself. */
int64_t multiply_add(int64_t steps, float *seed) {
    const Vector factor = (Vector){0} + *seed;
    Vector chains[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        chains[i] = factor + (float)i;
    for (int64_t step = 0; step < steps; step++)
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            chains[i] = chains[i] * factor + factor;
    for (int i = 0; i < CHAINS; i++)
        for (int lane = 0; lane < LANES; lane++)
            *seed += chains[i][lane];
    return 2 * steps * CHAINS * LANES;
}
