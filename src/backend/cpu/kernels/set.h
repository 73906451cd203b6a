/* What the kernels of one instruction set share. Each file here is compiled once for each set. */
#ifndef SL_BACKEND_CPU_KERNELS_SET_H
#define SL_BACKEND_CPU_KERNELS_SET_H

#include "backend/cpu/kernels.h"
#include "base/half.h"
#include "base/simd.h"

/* A tile is two vectors tall, so that each activation that is loaded serves twice. */
enum { TILE_VECTORS = 2, TILE_ROWS = TILE_VECTORS * LANES };
_Static_assert(SL_MAX_TILE_ROWS % TILE_ROWS == 0, "padding must suit every set");

/* One value for each row of a tile. */
typedef vfloat tile_column[TILE_VECTORS];

void SL_SIMD_NAME(sl_normalize)(const float *x, const float *weight, int count, float epsilon,
                                float *out);
void SL_SIMD_NAME(sl_activate)(const float *gate, const float *up, int count, float *out);
void SL_SIMD_NAME(sl_quantize)(const float *x, int count, int terms, sl_quantized *out);
void SL_SIMD_NAME(sl_multiply_floats)(const sl_product *product);
void SL_SIMD_NAME(sl_multiply_codes)(const sl_product *product);
void SL_SIMD_NAME(sl_append)(sl_kv_type type, sl_kv_head *head, int index, const float *key,
                             const float *value, int width);
void SL_SIMD_NAME(sl_attend)(const sl_queries *queries);

/* The loads are exact, and take bytes as signed. v_store_f16 rounds to nearest. v_store_bytes
 * keeps the low byte of each lane. */
#if defined(SL_SIMD_AVX512)

SL_INLINE vfloat v_load_bf16(const void *halves) {
    return (vfloat)((vword)_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)) << 16);
}

SL_INLINE vfloat v_load_f16(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

SL_INLINE void v_store_f16(uint16_t *halves, vfloat x) {
    _mm256_storeu_si256((void *)halves, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

SL_INLINE vint v_widen_bytes(const void *bytes) {
    return (vint)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
}

SL_INLINE void v_store_bytes(int8_t *bytes, vint x) {
    _mm_storeu_si128((void *)bytes, _mm512_cvtepi32_epi8((__m512i)x));
}

#elif defined(SL_SIMD_AVX2)

SL_INLINE vfloat v_load_bf16(const void *halves) {
    return (vfloat)((vword)_mm256_cvtepu16_epi32(_mm_loadu_si128(halves)) << 16);
}

SL_INLINE vfloat v_load_f16(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

SL_INLINE void v_store_f16(uint16_t *halves, vfloat x) {
    _mm_storeu_si128((void *)halves, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

SL_INLINE vint v_widen_bytes(const void *bytes) {
    return (vint)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes));
}

SL_INLINE void v_store_bytes(int8_t *bytes, vint x) {
    __m256i low = (__m256i)(x & UINT8_MAX);
    __m128i shorts =
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    _mm_storel_epi64((void *)bytes, _mm_packus_epi16(shorts, shorts));
}

#else

SL_INLINE vfloat v_load_bf16(const void *halves) {
    uint16_t __attribute__((vector_size(2 * LANES))) narrow;
    memcpy(&narrow, halves, sizeof narrow);
    return (vfloat)(__builtin_convertvector(narrow, vword) << 16);
}

/* sl_f16_to_f32, without its branches. */
SL_INLINE vfloat v_load_f16(const void *halves) {
    vword high = (vword)v_load_bf16(halves);
    vint magnitude = (vint)(high >> 16 & 0x7FFF);
    vint normal = ((magnitude << 13) + ((127 - 15) << 23)) | ((magnitude >= 0x7C00) & 0x7F800000);
    vfloat x = v_select(magnitude < 0x0400, v_from_ints(magnitude) * 0x1p-24f, (vfloat)normal);
    return (vfloat)((vword)x | (high & 0x80000000));
}

SL_INLINE void v_store_f16(uint16_t *halves, vfloat x) {
    for (int i = 0; i < LANES; i++) halves[i] = sl_f32_to_f16(x[i]);
}

SL_INLINE vint v_widen_bytes(const void *bytes) {
    uint32_t four;
    memcpy(&four, bytes, sizeof four);
    return (vint)(four * (vword){1 << 24, 1 << 16, 1 << 8, 1}) >> 24;
}

SL_INLINE void v_store_bytes(int8_t *bytes, vint x) {
    for (int i = 0; i < LANES; i++) bytes[i] = (int8_t)x[i];
}

#endif

SL_INLINE vfloat v_load_bytes(const void *bytes) {
    return v_from_ints(v_widen_bytes(bytes));
}

#define LEAST_PEAK 0x1p-100f

/* The largest magnitude among whole vectors of values, and never 0; NaN if one of them is. */
SL_INLINE float peak_of(const float *values, int count) {
    vfloat peak = v_splat(LEAST_PEAK);
    for (int i = 0; i < count; i += LANES) peak = v_max_magnitude(peak, v_abs(v_load(values + i)));
    return v_largest_magnitude(peak);
}

/* A core reads fastest from several streams at once, since the hardware runs ahead in each. Those
 * need only a nudge. A single stream must be asked for from further off, and so only into L2. */
typedef enum { ONE_STREAM, MANY_STREAMS } streams;

SL_INLINE void prefetch_after(const char *weights, size_t bytes, streams reading) {
    enum { NEAR = 64 * LANES, FAR = 4096, INTO_L1 = 3, INTO_L2 = 2 };
    SL_UNROLLED_FOR (size_t at = 0; at < bytes; at += SL_CACHE_LINE) {
        if (reading == MANY_STREAMS)
            __builtin_prefetch(weights + at + NEAR, 0, INTO_L1);
        else
            __builtin_prefetch(weights + at + FAR, 0, INTO_L2);
    }
}

SL_INLINE int tile_count(const sl_product *product) {
    return SL_DIVIDE_UP(product->outputs, TILE_ROWS);
}

SL_INLINE void write_sums(const sl_product *product, int tile, int row, const tile_column sums) {
    SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) {
        int at = tile * TILE_ROWS + v * LANES, left = product->outputs - at;
        float *out = product->out + row * product->out_stride + at;
        v_store_some(out, left, product->add ? v_load_some(out, left) + sums[v] : sums[v]);
    }
}

#endif
