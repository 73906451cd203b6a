/* The instruction sets that CPU kernels are compiled for, and which of them this CPU runs. */
#ifndef SL_BASE_SIMD_SETS_H
#define SL_BASE_SIMD_SETS_H

#include <stdbool.h>

/* From slowest to fastest. SL_AVX512 includes VNNI. */
typedef enum { SL_PORTABLE_C, SL_AVX2, SL_AVX512, SL_SIMD_SET_COUNT } sl_simd_set;

/* Fills an array, indexed by set, with each copy of the symbol SL_SIMD_NAME(name). */
#ifdef __x86_64__
#define SL_SIMD_COPIES(name) &name##_portable, &name##_avx2, &name##_avx512
#else
#define SL_SIMD_COPIES(name) &name##_portable
#endif

static inline const char *sl_simd_name(sl_simd_set set) {
    static const char *const names[SL_SIMD_SET_COUNT] = {"portable", "avx2", "avx512"};
    return names[set];
}

static inline bool sl_simd_supported(sl_simd_set set) {
#ifdef __x86_64__
    /* Every CPU with AVX2 and FMA also has F16C. */
    if (set == SL_AVX2) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (set == SL_AVX512)
        return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
#endif
    return set == SL_PORTABLE_C;
}

static inline sl_simd_set sl_simd_best(void) {
    sl_simd_set set = SL_SIMD_SET_COUNT - 1;
    while (!sl_simd_supported(set)) set--;
    return set;
}

#endif
