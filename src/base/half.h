/* IEEE fp16 and bfloat16, held as bit patterns. Widening is exact. Narrowing rounds to nearest,
 * ties to even, as the hardware instructions do. */
#ifndef SL_BASE_HALF_H
#define SL_BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline float sl_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t sl_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float sl_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
    uint32_t bits = (magnitude << 13) + ((127 - 15) << 23);
    if (magnitude >= 0x7C00) bits |= 0x7F800000; /* infinity or NaN */
    /* A subnormal is an integer times 2^-24. No fp32 subnormal arises, which would be slow. */
    if (magnitude < 0x0400) bits = sl_float_bits((float)magnitude * 0x1p-24f);
    return sl_float_from_bits(sign | bits);
}

/* Magnitudes from 65520 up become infinity. */
static inline uint16_t sl_f32_to_f16(float value) {
    uint32_t sign = sl_float_bits(value) >> 16 & 0x8000, bits = sl_float_bits(value) & 0x7FFFFFFF;
    float magnitude = sl_float_from_bits(bits);
    if (bits > 0x7F800000) return (uint16_t)(sign | 0x7E00);
    if (magnitude >= 65520.0f) return (uint16_t)(sign | 0x7C00);
    /* The last bit of 0.5 is worth 2^-24, so the addition rounds to a subnormal's steps. */
    if (magnitude < 0x1p-14f)
        return (uint16_t)(sign | (sl_float_bits(magnitude + 0.5f) - sl_float_bits(0.5f)));
    return (uint16_t)(sign | (bits - ((127 - 15) << 23) + 0x0FFF + (bits >> 13 & 1)) >> 13);
}

static inline float sl_bf16_to_f32(uint16_t half) {
    return sl_float_from_bits((uint32_t)half << 16);
}

static inline uint16_t sl_f32_to_bf16(float value) {
    uint32_t bits = sl_float_bits(value);
    if ((bits & 0x7FFFFFFF) > 0x7F800000) return (uint16_t)(bits >> 16 | 0x0040); /* stays NaN */
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

#endif
