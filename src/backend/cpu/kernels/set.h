/* What the kernels of one instruction set share. Each file here is compiled once for each set. */
#ifndef SL_BACKEND_CPU_KERNELS_SET_H
#define SL_BACKEND_CPU_KERNELS_SET_H

#include "backend/cpu/kernels.h"
#include "base/simd.h"
#include "weights/half.h"

/* A tile is two vectors tall, so that each activation that is loaded serves twice. */
enum { TILE_VECTORS = 2, TILE_ROWS = TILE_VECTORS * LANES };
_Static_assert(SL_MAX_TILE_ROWS % TILE_ROWS == 0, "padding must suit every set");

/* One value for each row of a tile. */
typedef vfloat tile_column[TILE_VECTORS];

void SL_SIMD_NAME(sl_normalize)(const float *x, const float *weight, int count, float epsilon,
                                float *out);
void SL_SIMD_NAME(sl_activate)(const float *gate, const float *up, int count, float *out);
void SL_SIMD_NAME(sl_quantize)(const float *x, int count, sl_quantized *out);
void SL_SIMD_NAME(sl_multiply_floats)(const sl_product *product);
void SL_SIMD_NAME(sl_multiply_codes)(const sl_product *product);
void SL_SIMD_NAME(sl_append)(sl_kv_head *head, int index, const float *key, const float *value,
                             int width);
void SL_SIMD_NAME(sl_attend)(const sl_queries *queries);

/* v_load_bf16 and v_load_f16 are exact. v_store_f16 rounds to nearest. */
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

#endif

/* The largest magnitude among whole vectors of values, and never 0; NaN if one of them is. */
SL_INLINE float peak_of(const float *values, int count) {
    vfloat peak = v_splat(0x1p-100f);
    for (int i = 0; i < count; i += LANES) peak = v_max_magnitude(peak, v_abs(v_load(values + i)));
    return v_largest_magnitude(peak);
}

/* Hardware prefetchers stop at each 4 KiB page and keep too few reads in flight to fill the bus. */
SL_INLINE void prefetch_ahead(const char *weights, int bytes) {
    enum { DISTANCE = 4096, INTO_L2 = 2 };
    SL_UNROLL for (int at = 0; at < bytes; at += SL_CACHE_LINE)
        __builtin_prefetch(weights + DISTANCE + at, 0, INTO_L2);
}

SL_INLINE void write_sums(const sl_product *product, int row, const tile_column sums) {
    SL_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        int at = v * LANES, left = product->outputs - at;
        float *out = product->out + row * product->out_stride + at;
        v_store_some(out, left, product->add ? v_load_some(out, left) + sums[v] : sums[v]);
    }
}

#endif
