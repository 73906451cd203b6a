/* Tensors of every type with random weights. */
#ifndef TESTS_SUPPORT_TENSORS_H
#define TESTS_SUPPORT_TENSORS_H

#include "base/half.h"
#include "support/check.h"
#include "weights/blocks.h"
#include "weights/tensor.h"

/* Gives a block of random bytes the factors that make its weights about `size`. */
static inline void scale_block(uint64_t *seed, sl_type type, float size, void *block) {
    float d = size * random_between(seed, 0.5f, 1.5f), value = size * random_normal(seed);
    uint16_t half = type == SL_F16 ? sl_f32_to_f16(value) : (uint16_t)(sl_float_bits(value) >> 16);
    if (type == SL_F32) {
        memcpy(block, &value, sizeof value);
    } else if (type == SL_F16 || type == SL_BF16) {
        memcpy(block, &half, sizeof half);
    } else if (type == SL_Q8_0) {
        ((sl_block_q8_0 *)block)->d = sl_f32_to_f16(d / 74);
    } else if (type == SL_Q6_K) {
        ((sl_block_q6_k *)block)->d = sl_f32_to_f16(d / 1400);
    } else { /* Q4_K and Q5_K begin alike */
        float middle = type == SL_Q4_K ? 7.5f : 15.5f;
        ((sl_block_q4_k *)block)->d = sl_f32_to_f16(d / 32 / middle);
        ((sl_block_q4_k *)block)->dmin = sl_f32_to_f16(d / 32);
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
