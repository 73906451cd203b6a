/* What every C test includes: cmocka, with the headers it needs first, and seeded random values. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

enum { EXIT_SKIPPED = 77 };

/* Zeroed. */
static inline void *must_allocate(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes);
    if (!memory) abort();
    return memory;
}

/* Fails on NaN too. */
#define assert_at_most(value, bound)                                                               \
    do {                                                                                           \
        double measured = (value);                                                                 \
        if (!(measured <= (bound))) fail_msg("%s is %.3g, above %.3g", #value, measured, bound);   \
    } while (0)

/* The L2 distance between the two, over the length of `wanted`. */
static inline double relative_error(const float *got, const double *wanted, size_t count) {
    double distance = 0, length = 0;
    for (size_t i = 0; i < count; i++) {
        distance += (got[i] - wanted[i]) * (got[i] - wanted[i]);
        length += wanted[i] * wanted[i];
    }
    return distance == 0 ? 0 : sqrt(distance / length);
}

/* SplitMix64: the same values on every machine. */
static inline uint64_t random_bits(uint64_t *seed) {
    uint64_t z = *seed += 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

static inline uint64_t random_below(uint64_t *seed, uint64_t limit) {
    return random_bits(seed) % limit;
}

static inline float random_between(uint64_t *seed, float low, float high) {
    return low + (high - low) * (float)(random_bits(seed) >> 40) * 0x1p-24f;
}

static inline float random_normal(uint64_t *seed) {
    float radius = sqrtf(-2 * logf(1 - random_between(seed, 0, 1)));
    return radius * cosf(random_between(seed, 0, 2 * (float)M_PI));
}

#endif
