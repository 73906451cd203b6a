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

/* `out` has its scale already. */
SL_INLINE void quantize_group(const float *x, float inverse_scale, sl_quantized *out) {
    vfloat first = quantize_half(x, inverse_scale, out->codes);
    vfloat second = quantize_half(x + HALF_GROUP, inverse_scale, out->codes + HALF_GROUP);
    vfloat sums = v_add_pairs(first, second);
    SL_UNROLLED_FOR (int n = LANES; n > 2; n /= 2) sums = v_add_pairs(sums, sums);
    /* Not a cast, which is undefined for NaN. */
    vint halves = (vint)((vword)(sums + SL_ROUNDER) << 16) >> 16;
    const int totals[SL_SPANS] = {halves[0], halves[1], halves[0] + halves[1]};
    SL_UNROLLED_FOR (int span = 0; span < SL_SPANS; span++) {
        out->sums[span] = out->scale * (float)totals[span];
        out->centring[span] = -SL_CENTRE * totals[span];
    }
}

/* What the first term left is at most half of its step. */
SL_INLINE void quantize_rest(const float *x, float first_scale, sl_quantized *out) {
    const float finer = 2 * INT8_MAX;
    float rest[SL_GROUP];
    SL_UNROLLED_FOR (int i = 0; i < SL_GROUP; i += LANES) {
        vfloat steps = v_load(x + i) * (1 / first_scale);
        v_store(rest + i, steps - (steps + SL_ROUNDER - SL_ROUNDER));
    }
    out->scale = first_scale / finer;
    quantize_group(rest, finer, out);
}

/* Separate loops, because each has a long chain of dependent steps, and short ones overlap better.
 */
void SL_SIMD_NAME(sl_quantize)(const float *x, int count, int terms, sl_quantized *out) {
    size_t groups = count / SL_GROUP;
    for (size_t i = 0; i < groups; i++)
        out[i].scale = peak_of(x + i * SL_GROUP, SL_GROUP) / INT8_MAX;
    for (size_t i = 0; i < groups; i++) quantize_group(x + i * SL_GROUP, 1 / out[i].scale, &out[i]);
    if (terms == 1) return;
    for (size_t i = 0; i < groups; i++)
        quantize_rest(x + i * SL_GROUP, out[i].scale, &out[groups + i]);
}
