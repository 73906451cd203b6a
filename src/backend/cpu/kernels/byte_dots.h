/* Dot products of bytes. In each lane, a step multiplies four codes of a weight row by four codes
 * of the activations, and adds them to a partial sum. AVX-512 keeps that in 32 bits. The others
 * keep two halves of 16 bits, which must be widened before they overflow. The weights' codes are
 * unsigned, except that with 8 bits even one step would overflow a half unless they are signed.
 *
 * look_up replaces each byte, which is below 16, by that entry of a table. */
#ifndef SL_BACKEND_CPU_KERNELS_BYTE_DOTS_H
#define SL_BACKEND_CPU_KERNELS_BYTE_DOTS_H

#include "backend/cpu/kernels/set.h"

typedef uint8_t byte_table __attribute__((vector_size(16)));

#if defined(SL_SIMD_AVX512)

enum { PARTIALS_ARE_WIDE = true };

SL_INLINE vint dot_step(int bits, vint partial, vword codes, vword x) {
    (void)bits;
    /* With the intrinsic, GCC copies the sum to another register around most steps. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(codes), "v"(x));
    return partial;
}

SL_INLINE vint dot_widen(vint partial) {
    return partial;
}

SL_INLINE void look_up(byte_table table, vword *bytes, int vectors) {
    __m512i tables = _mm512_broadcast_i32x4((__m128i)table);
    SL_UNROLLED_FOR (int i = 0; i < vectors; i++)
        bytes[i] = (vword)_mm512_shuffle_epi8(tables, (__m512i)bytes[i]);
}

#elif defined(SL_SIMD_AVX2)

enum { PARTIALS_ARE_WIDE = false };

SL_INLINE vint dot_step(int bits, vint partial, vword codes, vword x) {
    if (bits == 8) { /* the signs move to x */
        x = (vword)_mm256_sign_epi8((__m256i)x, (__m256i)codes);
        codes = (vword)_mm256_abs_epi8((__m256i)codes);
    }
    __m256i products = _mm256_maddubs_epi16((__m256i)codes, (__m256i)x);
    partial = (vint)_mm256_add_epi16((__m256i)partial, products);
    __asm__("" : "+x"(partial)); /* or GCC regroups the additions, and runs out of registers */
    return partial;
}

SL_INLINE vint dot_widen(vint partial) {
    return (vint)_mm256_madd_epi16((__m256i)partial, _mm256_set1_epi16(1));
}

SL_INLINE void look_up(byte_table table, vword *bytes, int vectors) {
    __m256i tables = _mm256_broadcastsi128_si256((__m128i)table);
    SL_UNROLLED_FOR (int i = 0; i < vectors; i++)
        bytes[i] = (vword)_mm256_shuffle_epi8(tables, (__m256i)bytes[i]);
}

#else

enum { PARTIALS_ARE_WIDE = false };

typedef int16_t vshort __attribute__((vector_size(4 * LANES)));
typedef uint16_t vushort __attribute__((vector_size(4 * LANES)));

SL_INLINE vushort high_bytes(vword x) {
    return (vushort)((vshort)x >> 8);
}

SL_INLINE vint dot_step(int bits, vint partial, vword codes, vword x) {
    (void)bits;
    return (vint)((vushort)partial + high_bytes(codes) * high_bytes(x) +
                  high_bytes(codes << 8) * high_bytes(x << 8));
}

SL_INLINE vint dot_widen(vint partial) {
    return (partial >> 16) + ((vint)((vword)partial << 16) >> 16);
}

/* SSE2 cannot shuffle bytes, and a loop over memory is its quickest substitute. */
SL_INLINE void look_up(byte_table table, vword *bytes, int vectors) {
#if defined(__ARM_NEON) && !defined(__clang__)
    SL_UNROLLED_FOR (int i = 0; i < vectors; i++)
        bytes[i] = (vword)__builtin_shuffle(table, (byte_table)bytes[i]);
#else
    for (uint8_t *byte = (uint8_t *)bytes; byte < (uint8_t *)(bytes + vectors); byte += 4)
        SL_UNROLLED_FOR (int i = 0; i < 4; i++) byte[i] = table[byte[i]];
#endif
}

#endif

SL_INLINE bool codes_are_signed(int bits) {
    return bits == 8 && !PARTIALS_ARE_WIDE;
}

/* How many steps a partial sum can take: each adds up to 2 * 127 * |code| to a half. */
SL_INLINE int steps_before_widening(int bits) {
    return PARTIALS_ARE_WIDE ? SL_GROUP_STEPS : SL_MAX(1, 128 >> bits);
}

#endif
