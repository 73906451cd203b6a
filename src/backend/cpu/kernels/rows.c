/* What happens to a row of activations between two products. */
#include "backend/cpu/kernels/set.h"

void SL_SIMD_NAME(sl_normalize)(const float *x, const float *weight, int count, float epsilon,
                                float *out) {
    float scale = 1 / sqrtf(sl_sum_of_squares(x, count) / (float)count + epsilon);
    for (int i = 0; i < count; i += LANES) {
        int left = count - i;
        v_store_some(out + i, left,
                     v_load_some(x + i, left) * scale * v_load_some(weight + i, left));
    }
}

void SL_SIMD_NAME(sl_activate)(const float *gate, const float *up, int count, float *out) {
    for (int i = 0; i < count; i += LANES)
        v_store(out + i, v_silu(v_load(gate + i)) * v_load(up + i));
}

/* Returns the sum of the codes. */
SL_INLINE int32_t quantize_half(const float *x, float inverse_scale, int8_t *codes) {
    typedef int8_t vbyte __attribute__((vector_size(LANES)));
    vfloat sums = {0};
    SL_UNROLL for (int i = 0; i < SL_GROUP / 2; i += LANES) {
        vfloat rounded = v_load(x + i) * inverse_scale + SL_ROUNDER;
        vbyte bytes = __builtin_convertvector((vint)rounded, vbyte);
        memcpy(codes + i, &bytes, sizeof bytes);
        sums += rounded - SL_ROUNDER;
    }
    /* A cast of NaN would be undefined. */
    return (int16_t)sl_float_bits(v_sum(sums) + SL_ROUNDER);
}

void SL_SIMD_NAME(sl_quantize)(const float *x, int count, sl_quantized *out) {
    for (const float *end = x + count; x < end; x += SL_GROUP, out++) {
        float peak = peak_of(x, SL_GROUP), inverse_scale = INT8_MAX / peak;
        int32_t first = quantize_half(x, inverse_scale, out->codes);
        int32_t second = quantize_half(x + SL_GROUP / 2, inverse_scale, out->codes + SL_GROUP / 2);
        out->scale = peak / INT8_MAX;
        out->sum = out->scale * (float)(first + second);
        out->centring[0] = -32 * first;
        out->centring[1] = -32 * second;
    }
}
