/* What every C test includes: cmocka, with the headers it needs first, and seeded random values. */
#ifndef TESTS_SUPPORT_CHECK_H
#define TESTS_SUPPORT_CHECK_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

enum { EXIT_SKIPPED = 77 };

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
