/* Tensors of every type with random weights. */
#ifndef TESTS_SUPPORT_TENSORS_H
#define TESTS_SUPPORT_TENSORS_H

#include "base/half.h"
#include "support/check.h"
#include "weights/blocks.h"
#include "weights/tensor.h"

/* Of a block of random bytes: where it has `d`, the spread of its weights when that is 1, and for
 * types with a second factor, where that is and the multiple of `d` that centres the weights. */
typedef struct {
    size_t d_at;
    float spread;
    size_t second_at;
    float centring;
} block_factors;

static inline block_factors factors_of(sl_type type) {
    static const block_factors factors[SL_TYPE_COUNT] = {
        [SL_Q8_0] = {offsetof(sl_block_q8_0, d), 74, 0, 0},
        [SL_Q4_K] = {offsetof(sl_block_q4_k, d), 240, offsetof(sl_block_q4_k, dmin), 7.5f},
        [SL_Q5_K] = {offsetof(sl_block_q5_k, d), 496, offsetof(sl_block_q5_k, dmin), 15.5f},
        [SL_Q6_K] = {offsetof(sl_block_q6_k, d), 1400, 0, 0},
        [SL_Q4_0] = {offsetof(sl_block_q4_0, d), 4.6f, 0, 0},
        [SL_Q4_1] = {offsetof(sl_block_q4_1, d), 4.6f, offsetof(sl_block_q4_1, offset), -7.5f},
        [SL_Q5_0] = {offsetof(sl_block_q5_0, d), 9.2f, 0, 0},
        [SL_Q5_1] = {offsetof(sl_block_q5_1, d), 9.2f, offsetof(sl_block_q5_1, offset), -15.5f},
        [SL_Q2_K] = {offsetof(sl_block_q2_k, d), 14, offsetof(sl_block_q2_k, dmin), 1.5f},
        [SL_Q3_K] = {offsetof(sl_block_q3_k, d), 43, 0, 0},
        [SL_IQ4_NL] = {offsetof(sl_block_q4_0, d), 68, 0, 0},
        [SL_IQ4_XS] = {offsetof(sl_block_iq4_xs, d), 1250, 0, 0},
        [SL_IQ3_S] = {offsetof(sl_block_iq3_s, d), 145, 0, 0},
    };
    return factors[type];
}

static inline void put_f16(unsigned char *place, float value) {
    uint16_t half = sl_f32_to_f16(value);
    memcpy(place, &half, sizeof half);
}

/* Gives a block of random bytes the factors that make its weights about `size`, with mean 0. */
static inline void scale_block(uint64_t *seed, sl_type type, float size, void *block) {
    float spread = size * random_between(seed, 0.5f, 1.5f), value = size * random_normal(seed);
    unsigned char *bytes = block;
    if (type == SL_F32) {
        memcpy(bytes, &value, sizeof value);
    } else if (type == SL_F16) {
        put_f16(bytes, value);
    } else if (type == SL_BF16) {
        memcpy(bytes, (char *)&value + sizeof(uint16_t), sizeof(uint16_t));
    } else if (type == SL_MXFP4) { /* whose levels have a spread of about 6 */
        ((sl_block_mxfp4 *)block)->exponent = (uint8_t)(128 + lrintf(log2f(spread / 6)));
    } else {
        block_factors factors = factors_of(type);
        float d = spread / factors.spread;
        /* The codes of these three are not symmetric, so quantizers give `d` either sign. */
        if ((type == SL_Q4_0 || type == SL_Q5_0 || type == SL_IQ4_NL) && value < 0) d = -d;
        put_f16(bytes + factors.d_at, d);
        if (factors.second_at) put_f16(bytes + factors.second_at, d * factors.centring);
    }
}

/* Inputs of size 1 give outputs of about that size. The caller frees `data`. */
static inline sl_tensor random_tensor(uint64_t *seed, sl_type type, int rows, int columns) {
    sl_tensor tensor = {.type = type, .rows = rows, .columns = columns};
    size_t bytes = sl_tensor_bytes(&tensor);
    unsigned char *data = must_allocate(bytes, 1);
    for (size_t i = 0; i < bytes; i++) data[i] = (unsigned char)random_bits(seed);
    for (size_t at = 0; at < bytes; at += (size_t)sl_types[type].block_bytes)
        scale_block(seed, type, 1 / sqrtf((float)columns), data + at);
    tensor.data = data;
    return tensor;
}

static inline float *random_vector(uint64_t *seed, size_t count, float low, float high) {
    float *values = must_allocate(count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = random_between(seed, low, high);
    return values;
}

#endif
