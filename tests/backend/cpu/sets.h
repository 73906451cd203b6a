/* Runs a test once for each instruction set. A set that this CPU lacks is reported as skipped. */
#ifndef TESTS_BACKEND_CPU_SETS_H
#define TESTS_BACKEND_CPU_SETS_H

#include "base/simd_sets.h"
#include "support/check.h"

#include <stdlib.h>

#define FOR_SET(test, set)                                                                         \
    {                                                                                              \
#test ": " #set, test, NULL, NULL, &(sl_simd_set) {                                        \
            set                                                                                    \
        }                                                                                          \
    }
#define FOR_EACH_SET(test)                                                                         \
    FOR_SET(test, SL_PORTABLE_C), FOR_SET(test, SL_AVX2), FOR_SET(test, SL_AVX512)

static inline sl_simd_set set_under_test(void **state) {
    sl_simd_set set = *(const sl_simd_set *)*state;
    if (!sl_simd_supported(set)) skip();
    return set;
}

/* Exactly sized, so that a sanitizer sees any overrun. */
static inline float *random_floats(uint64_t *seed, size_t count) {
    float *values = malloc(count * sizeof *values);
    assert_non_null(values);
    for (size_t i = 0; i < count; i++) values[i] = random_normal(seed);
    return values;
}

/* Unlike assert_float_equal, it fails on NaN. */
#define assert_near(value, expected, bound)                                                        \
    do {                                                                                           \
        double got = (value), wanted = (expected), allowed = (bound);                              \
        if (!(fabs(got - wanted) <= allowed))                                                      \
            fail_msg("%.9g is not within %.3g of %.9g", got, allowed, wanted);                     \
    } while (0)

#endif
