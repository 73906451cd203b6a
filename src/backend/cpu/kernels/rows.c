/* What happens to a row of activations between two products. */
#include "backend/cpu/kernels/set.h"

enum { HALF_GROUP = SL_GROUP / 2 };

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

/* Stores half a group's codes, and returns them, summed down to one vector. */
SL_INLINE vfloat quantize_half(const float *x, float inverse_scale, int8_t *codes) {
    vfloat sums = {0};
    SL_UNROLLED_FOR (int i = 0; i < HALF_GROUP; i += LANES) {
        vfloat rounded = v_load(x + i) * inverse_scale + SL_ROUNDER;
        v_store_bytes(codes + i, (vint)rounded);
        sums += rounded - SL_ROUNDER;
    }
    return sums;
}

SL_INLINE void quantize_group(const float *x, sl_quantized *out) {
    float inverse_scale = 1 / out->scale;
    vfloat first = quantize_half(x, inverse_scale, out->codes);
    vfloat second = quantize_half(x + HALF_GROUP, inverse_scale, out->codes + HALF_GROUP);
    vfloat sums = v_add_pairs(first, second);
    SL_UNROLLED_FOR (int n = LANES; n > 2; n /= 2) sums = v_add_pairs(sums, sums);
    out->sum = out->scale * (sums[0] + sums[1]);
    /* Not a cast, which is undefined for NaN. */
    vint whole = (vint)((vword)(sums + SL_ROUNDER) << 16) >> 16;
    out->centring[0] = -SL_CENTRE * whole[0];
    out->centring[1] = -SL_CENTRE * whole[1];
}

/* Two loops, because each has a long chain of dependent steps, and short ones overlap better. */
void SL_SIMD_NAME(sl_quantize)(const float *x, int count, sl_quantized *out) {
    for (int i = 0; i < count; i += SL_GROUP)
        out[i / SL_GROUP].scale = peak_of(x + i, SL_GROUP) / INT8_MAX;
    for (int i = 0; i < count; i += SL_GROUP) quantize_group(x + i, &out[i / SL_GROUP]);
}
