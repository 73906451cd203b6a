/* Vectors for CPU kernels, which are written once and compiled for each instruction set by
 * cmake/simd.cmake. The types are the compiler's own, so C's operators work on them; the portable
 * set becomes SSE2 or NEON. */
#ifndef SL_BASE_SIMD_H
#define SL_BASE_SIMD_H

#include <stdint.h>
#include <string.h>

#if defined(SL_SIMD_AVX512)
#include <immintrin.h>
#define LANES 16
#define SL_SIMD_NAME(name) name##_avx512
#elif defined(SL_SIMD_AVX2)
#include <immintrin.h>
#define LANES 8
#define SL_SIMD_NAME(name) name##_avx2
#else
#define LANES 4
#define SL_SIMD_NAME(name) name##_portable
#endif

/* Inlined functions with constant arguments and unrolled loops keep their arrays in registers.
 * A file that would take minutes to compile with a sanitizer's checks gets SL_SIMD_ROLLED: loops
 * stay rolled, and the callers of a kernel that is SL_SPECIALIZED share one copy of it. */
#define SL_INLINE static inline __attribute__((always_inline))
#if defined(SL_SIMD_ROLLED)
#define SL_SPECIALIZED static __attribute__((noinline))
#else
#define SL_SPECIALIZED SL_INLINE
#endif
#if defined(SL_SIMD_ROLLED)
#define SL_UNROLLED_FOR for
#elif defined(__clang__)
#define SL_UNROLLED_FOR _Pragma("unroll") for
#else
#define SL_UNROLLED_FOR _Pragma("GCC unroll 16") for
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vword __attribute__((vector_size(4 * LANES)));

/* `mask` comes from a comparison. */
SL_INLINE vfloat v_select(vint mask, vfloat yes, vfloat no) {
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}

/* v_fma            a * b + c, rounded once where the set can
 * v_max            gives b when either is NaN
 * v_max_magnitude  of values without a sign bit; NaN outranks infinity
 * v_evens, v_odds  every other lane of a, then of b */
#if defined(SL_SIMD_AVX512)

SL_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) {
    return _mm512_fmadd_ps(a, b, c);
}

SL_INLINE vfloat v_max(vfloat a, vfloat b) {
    return _mm512_max_ps(a, b);
}

SL_INLINE vfloat v_max_magnitude(vfloat a, vfloat b) {
    return (vfloat)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

SL_INLINE vfloat v_evens(vfloat a, vfloat b) {
    vint lanes = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

SL_INLINE vfloat v_odds(vfloat a, vfloat b) {
    vint lanes = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return _mm512_permutex2var_ps(a, (__m512i)lanes, b);
}

#elif defined(SL_SIMD_AVX2)

SL_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) {
    return _mm256_fmadd_ps(a, b, c);
}

SL_INLINE vfloat v_max(vfloat a, vfloat b) {
    return _mm256_max_ps(a, b);
}

SL_INLINE vfloat v_max_magnitude(vfloat a, vfloat b) {
    return (vfloat)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

SL_INLINE vfloat v_evens(vfloat a, vfloat b) {
    __m256d pairs = (__m256d)_mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0));
    return (vfloat)_mm256_permute4x64_pd(pairs, _MM_SHUFFLE(3, 1, 2, 0));
}

SL_INLINE vfloat v_odds(vfloat a, vfloat b) {
    __m256d pairs = (__m256d)_mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
    return (vfloat)_mm256_permute4x64_pd(pairs, _MM_SHUFFLE(3, 1, 2, 0));
}

#else

SL_INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) {
    return a * b + c;
}

SL_INLINE vfloat v_max(vfloat a, vfloat b) {
    return v_select(a > b, a, b);
}

SL_INLINE vfloat v_max_magnitude(vfloat a, vfloat b) {
    return v_select((vint)a > (vint)b, a, b);
}

SL_INLINE vfloat v_evens(vfloat a, vfloat b) {
    return (vfloat){a[0], a[2], b[0], b[2]};
}

SL_INLINE vfloat v_odds(vfloat a, vfloat b) {
    return (vfloat){a[1], a[3], b[1], b[3]};
}

#endif

SL_INLINE vfloat v_splat(float value) {
    return value - (vfloat){0}; /* unlike an addition, this keeps -0, so it compiles to nothing */
}

SL_INLINE vfloat v_load(const void *values) {
    vfloat x;
    memcpy(&x, values, sizeof x);
    return x;
}

SL_INLINE void v_store(void *values, vfloat x) {
    memcpy(values, &x, sizeof x);
}

/* For arrays of any length: these touch at most `left` values, and missing lanes read as 0. */
SL_INLINE vfloat v_load_some(const float *values, int left) {
    if (__builtin_expect(left >= LANES, 1)) return v_load(values);
    float some[LANES] = {0};
    if (left > 0) memcpy(some, values, left * sizeof *values);
    return v_load(some);
}

SL_INLINE void v_store_some(float *values, int left, vfloat x) {
    if (__builtin_expect(left >= LANES, 1)) {
        v_store(values, x);
        return;
    }
    float some[LANES];
    v_store(some, x);
    if (left > 0) memcpy(values, some, left * sizeof *values);
}

SL_INLINE vfloat v_abs(vfloat x) {
    return (vfloat)((vint)x & INT32_MAX);
}

SL_INLINE vfloat v_from_ints(vint x) {
    return __builtin_convertvector(x, vfloat);
}

/* The sums of neighbouring lanes of a, then of b. */
SL_INLINE vfloat v_add_pairs(vfloat a, vfloat b) {
    return v_evens(a, b) + v_odds(a, b);
}

/* Reductions, each in a fixed order. */
SL_INLINE float v_sum(vfloat x) {
    SL_UNROLLED_FOR (int n = LANES; n > 1; n /= 2) x = v_add_pairs(x, x);
    return x[0];
}

SL_INLINE float v_largest(vfloat x) {
    SL_UNROLLED_FOR (int n = LANES; n > 1; n /= 2) x = v_max(v_evens(x, x), v_odds(x, x));
    return x[0];
}

SL_INLINE float v_largest_magnitude(vfloat x) {
    SL_UNROLLED_FOR (int n = LANES; n > 1; n /= 2) x = v_max_magnitude(v_evens(x, x), v_odds(x, x));
    return x[0];
}

/* Lane i of the result is v_sum(x[i]), at a fraction of the cost. Overwrites x. */
SL_INLINE vfloat v_sum_each(vfloat x[LANES]) {
    SL_UNROLLED_FOR (size_t i = 0; i < LANES - 1; i++)
        x[i] = v_add_pairs(x[2 * i % LANES], x[(2 * i + 1) % LANES]);
    return x[LANES - 2];
}

SL_INLINE float sl_sum_of_squares(const float *values, int count) {
    vfloat sums = {0};
    for (int i = 0; i < count; i += LANES) {
        vfloat x = v_load_some(values + i, count - i);
        sums = v_fma(x, x, sums);
    }
    return v_sum(sums);
}

/* Adding this to a small float rounds it to an integer, and leaves that in the sum's low bits. */
#define SL_ROUNDER 0x1.8p23f

/* e^x within 2 ulp for |x| up to 87, and that of the nearer bound beyond. NaN stays NaN. */
SL_INLINE vfloat v_exp(vfloat x) {
    const float bound = 87, log2_e = 1.44269504f, ln2_high = 0.693359375f,
                ln2_low = -2.12194440e-4f;
    x = v_max(v_splat(-bound), -v_max(v_splat(-bound), -x));
    vfloat rounded = v_fma(x, v_splat(log2_e), v_splat(SL_ROUNDER)), n = rounded - SL_ROUNDER;
    vfloat rest = v_fma(n, v_splat(-ln2_low), v_fma(n, v_splat(-ln2_high), x));
    const float taylor[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1, 1};
    vfloat sum = v_splat(1 / 5040.f);
    SL_UNROLLED_FOR (int i = 0; i < 7; i++) sum = v_fma(sum, rest, v_splat(taylor[i]));
    return sum * (vfloat)(((vword)rounded + 127) << 23);
}

/* x * sigmoid(gate) */
SL_INLINE vfloat v_gated(vfloat x, vfloat gate) {
    return x / (1 + v_exp(-gate));
}

SL_INLINE vfloat v_silu(vfloat x) {
    return v_gated(x, x);
}

#endif
