/* The plain decoders, which every fast path answers to. Each product here is exact in fp32, so the
 * values do not depend on the order of the factors or on fused multiply-adds. */
#include "weights/tensor.h"

#include "base/half.h"
#include "weights/blocks.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are read in place");

enum { K_GROUP_VALUES = 32, Q6_GROUP_VALUES = 16 };

const sl_type_info sl_types[SL_TYPE_COUNT] = {
    [SL_F32] = {"F32", 1, sizeof(float)},
    [SL_F16] = {"F16", 1, sizeof(uint16_t)},
    [SL_BF16] = {"BF16", 1, sizeof(uint16_t)},
    [SL_Q8_0] = {"Q8_0", SL_SMALL_VALUES, sizeof(sl_block_q8_0)},
    [SL_Q4_K] = {"Q4_K", SL_K_VALUES, sizeof(sl_block_q4_k)},
    [SL_Q5_K] = {"Q5_K", SL_K_VALUES, sizeof(sl_block_q5_k)},
    [SL_Q6_K] = {"Q6_K", SL_K_VALUES, sizeof(sl_block_q6_k)},
};

static uint16_t half_at(const void *data, size_t index) {
    uint16_t half;
    memcpy(&half, (const char *)data + index * sizeof half, sizeof half);
    return half;
}

static void decode_q8_0(const sl_block_q8_0 *block, float *values) {
    float d = sl_f16_to_f32(block->d);
    for (int i = 0; i < SL_SMALL_VALUES; i++) values[i] = d * (float)block->codes[i];
}

/* Q4_K is Q5_K with every fifth bit clear. */
static void decode_groups(uint16_t d, uint16_t dmin, const uint8_t *scales, const uint8_t *low,
                          const uint8_t *high, float *values) {
    for (int group = 0; group < SL_K_VALUES / K_GROUP_VALUES; group++) {
        float scale = sl_f16_to_f32(d) * (float)sl_k_scale(scales, group);
        float min = sl_f16_to_f32(dmin) * (float)sl_k_min(scales, group);
        for (int i = 0; i < K_GROUP_VALUES; i++) {
            int nibble = low[group / 2 * K_GROUP_VALUES + i] >> group % 2 * 4 & 15;
            int code = nibble | (high[i] >> group & 1) << 4;
            values[group * K_GROUP_VALUES + i] = scale * (float)code - min;
        }
    }
}

static void decode_q4_k(const sl_block_q4_k *block, float *values) {
    static const uint8_t no_high_bits[K_GROUP_VALUES];
    decode_groups(block->d, block->dmin, block->scales, block->low, no_high_bits, values);
}

static void decode_q5_k(const sl_block_q5_k *block, float *values) {
    decode_groups(block->d, block->dmin, block->scales, block->low, block->high, values);
}

static void decode_q6_k(const sl_block_q6_k *block, float *values) {
    float d = sl_f16_to_f32(block->d);
    for (int group = 0; group < SL_K_VALUES / Q6_GROUP_VALUES; group++) {
        float scale = d * (float)block->scales[group];
        for (int i = group * Q6_GROUP_VALUES; i < (group + 1) * Q6_GROUP_VALUES; i++)
            values[i] = scale * (float)sl_q6_k_code(block, i);
    }
}

static void decode_block(sl_type type, const void *block, float *values) {
    if (type == SL_Q8_0) decode_q8_0(block, values);
    if (type == SL_Q4_K) decode_q4_k(block, values);
    if (type == SL_Q5_K) decode_q5_k(block, values);
    if (type == SL_Q6_K) decode_q6_k(block, values);
}

void sl_decode_values(sl_type type, const void *data, size_t count, float *values) {
    if (type == SL_F32) {
        memcpy(values, data, count * sizeof *values);
    } else if (type == SL_F16) {
        for (size_t i = 0; i < count; i++) values[i] = sl_f16_to_f32(half_at(data, i));
    } else if (type == SL_BF16) {
        for (size_t i = 0; i < count; i++) values[i] = sl_bf16_to_f32(half_at(data, i));
    } else {
        const char *block = data;
        for (size_t i = 0; i < count; i += (size_t)sl_types[type].block_values) {
            decode_block(type, block, values + i);
            block += sl_types[type].block_bytes;
        }
    }
}
