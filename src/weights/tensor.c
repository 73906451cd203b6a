/* The plain decoders, which every fast path answers to. Each product here is exact in fp32, so the
 * values do not depend on the order of the factors or on fused multiply-adds. */
#include "weights/tensor.h"

#include "base/half.h"
#include "weights/blocks.h"
#include "weights/iq3_grid.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are read in place");

enum { WIDE_GROUP = 32, NARROW_GROUP = 16 }; /* values that share a scale in a K block */

const sl_type_info sl_types[SL_TYPE_COUNT] = {
    [SL_F32] = {"F32", 1, sizeof(float)},
    [SL_F16] = {"F16", 1, sizeof(uint16_t)},
    [SL_BF16] = {"BF16", 1, sizeof(uint16_t)},
    [SL_Q8_0] = {"Q8_0", SL_SMALL_VALUES, sizeof(sl_block_q8_0)},
    [SL_Q4_K] = {"Q4_K", SL_K_VALUES, sizeof(sl_block_q4_k)},
    [SL_Q5_K] = {"Q5_K", SL_K_VALUES, sizeof(sl_block_q5_k)},
    [SL_Q6_K] = {"Q6_K", SL_K_VALUES, sizeof(sl_block_q6_k)},
    [SL_Q4_0] = {"Q4_0", SL_SMALL_VALUES, sizeof(sl_block_q4_0)},
    [SL_Q4_1] = {"Q4_1", SL_SMALL_VALUES, sizeof(sl_block_q4_1)},
    [SL_Q5_0] = {"Q5_0", SL_SMALL_VALUES, sizeof(sl_block_q5_0)},
    [SL_Q5_1] = {"Q5_1", SL_SMALL_VALUES, sizeof(sl_block_q5_1)},
    [SL_Q2_K] = {"Q2_K", SL_K_VALUES, sizeof(sl_block_q2_k)},
    [SL_Q3_K] = {"Q3_K", SL_K_VALUES, sizeof(sl_block_q3_k)},
    [SL_IQ4_NL] = {"IQ4_NL", SL_SMALL_VALUES, sizeof(sl_block_q4_0)},
    [SL_IQ4_XS] = {"IQ4_XS", SL_K_VALUES, sizeof(sl_block_iq4_xs)},
    [SL_IQ3_S] = {"IQ3_S", SL_K_VALUES, sizeof(sl_block_iq3_s)},
    [SL_MXFP4] = {"MXFP4", SL_SMALL_VALUES, sizeof(sl_block_mxfp4)},
};

static const int8_t iq4_levels[] = SL_IQ4_LEVELS, mxfp4_levels[] = SL_MXFP4_LEVELS;
static const uint32_t iq3_grid[SL_IQ3_POINTS] = SL_IQ3_GRID;

static uint16_t half_at(const void *data, size_t index) {
    uint16_t half;
    memcpy(&half, (const char *)data + index * sizeof half, sizeof half);
    return half;
}

static void decode_q8_0(const sl_block_q8_0 *block, float *values) {
    float d = sl_f16_to_f32(block->d);
    for (int i = 0; i < SL_SMALL_VALUES; i++) values[i] = d * (float)block->codes[i];
}

/* Q4_0 and Q4_1 are Q5_0 and Q5_1 with every fifth bit clear. */
static int small_code(const uint8_t *low, uint32_t high, int index) {
    return sl_nibble(low, index) | (int)(high >> index & 1) << 4;
}

static void decode_centred(uint16_t d, int middle, const uint8_t *low, uint32_t high,
                           float *values) {
    for (int i = 0; i < SL_SMALL_VALUES; i++)
        values[i] = sl_f16_to_f32(d) * (float)(small_code(low, high, i) - middle);
}

static void decode_offset(uint16_t d, uint16_t offset, const uint8_t *low, uint32_t high,
                          float *values) {
    for (int i = 0; i < SL_SMALL_VALUES; i++)
        values[i] = sl_f16_to_f32(d) * (float)small_code(low, high, i) + sl_f16_to_f32(offset);
}

static void decode_q4_0(const sl_block_q4_0 *block, float *values) {
    decode_centred(block->d, 8, block->low, 0, values);
}

static void decode_q5_0(const sl_block_q5_0 *block, float *values) {
    decode_centred(block->d, 16, block->low, block->high, values);
}

static void decode_q4_1(const sl_block_q4_1 *block, float *values) {
    decode_offset(block->d, block->offset, block->low, 0, values);
}

static void decode_q5_1(const sl_block_q5_1 *block, float *values) {
    decode_offset(block->d, block->offset, block->low, block->high, values);
}

static void decode_levels(float scale, const int8_t *levels, const uint8_t *low, float *values) {
    for (int i = 0; i < SL_SMALL_VALUES; i++) values[i] = scale * (float)levels[sl_nibble(low, i)];
}

static void decode_iq4_nl(const sl_block_q4_0 *block, float *values) {
    decode_levels(sl_f16_to_f32(block->d), iq4_levels, block->low, values);
}

static void decode_mxfp4(const sl_block_mxfp4 *block, float *values) {
    float scale = sl_float_from_bits(sl_mxfp4_scale_bits(block->exponent));
    decode_levels(scale, mxfp4_levels, block->low, values);
}

static void decode_iq4_xs(const sl_block_iq4_xs *block, float *values) {
    for (int group = 0; group < SL_K_VALUES / WIDE_GROUP; group++, values += WIDE_GROUP) {
        float scale = sl_f16_to_f32(block->d) * (float)sl_iq4_xs_scale(block, group);
        decode_levels(scale, iq4_levels, block->low[group], values);
    }
}

static void decode_iq3_s(const sl_block_iq3_s *block, float *values) {
    float d = sl_f16_to_f32(block->d);
    for (int i = 0; i < SL_K_VALUES; i++) {
        int magnitude = (int)(iq3_grid[sl_iq3_s_point(block, i / 4)] >> i % 4 * 8 & 255);
        float scale = d * (float)sl_iq3_s_scale(block, i / WIDE_GROUP);
        values[i] = scale * (float)(block->signs[i / 8] >> i % 8 & 1 ? -magnitude : magnitude);
    }
}

static void decode_q2_k(const sl_block_q2_k *block, float *values) {
    for (int group = 0; group < SL_K_VALUES / NARROW_GROUP; group++) {
        float scale = sl_f16_to_f32(block->d) * (float)(block->scales[group] & 15);
        float min = sl_f16_to_f32(block->dmin) * (float)(block->scales[group] >> 4);
        for (int i = group * NARROW_GROUP; i < (group + 1) * NARROW_GROUP; i++)
            values[i] = scale * (float)sl_two_bits(block->low, i) - min;
    }
}

static void decode_q3_k(const sl_block_q3_k *block, float *values) {
    for (int group = 0; group < SL_K_VALUES / NARROW_GROUP; group++) {
        float scale = sl_f16_to_f32(block->d) * (float)sl_q3_k_scale(block, group);
        for (int i = group * NARROW_GROUP; i < (group + 1) * NARROW_GROUP; i++)
            values[i] = scale * (float)sl_q3_k_code(block, i);
    }
}

/* Q4_K is Q5_K with every fifth bit clear. */
static void decode_groups(uint16_t d, uint16_t dmin, const uint8_t *scales, const uint8_t *low,
                          const uint8_t *high, float *values) {
    for (int group = 0; group < SL_K_VALUES / WIDE_GROUP; group++) {
        float scale = sl_f16_to_f32(d) * (float)sl_k_scale(scales, group);
        float min = sl_f16_to_f32(dmin) * (float)sl_k_min(scales, group);
        for (int i = 0; i < WIDE_GROUP; i++) {
            int nibble = low[group / 2 * WIDE_GROUP + i] >> group % 2 * 4 & 15;
            int code = nibble | (high[i] >> group & 1) << 4;
            values[group * WIDE_GROUP + i] = scale * (float)code - min;
        }
    }
}

static void decode_q4_k(const sl_block_q4_k *block, float *values) {
    static const uint8_t no_high_bits[WIDE_GROUP];
    decode_groups(block->d, block->dmin, block->scales, block->low, no_high_bits, values);
}

static void decode_q5_k(const sl_block_q5_k *block, float *values) {
    decode_groups(block->d, block->dmin, block->scales, block->low, block->high, values);
}

static void decode_q6_k(const sl_block_q6_k *block, float *values) {
    float d = sl_f16_to_f32(block->d);
    for (int group = 0; group < SL_K_VALUES / NARROW_GROUP; group++) {
        float scale = d * (float)block->scales[group];
        for (int i = group * NARROW_GROUP; i < (group + 1) * NARROW_GROUP; i++)
            values[i] = scale * (float)sl_q6_k_code(block, i);
    }
}

static void decode_block(sl_type type, const void *block, float *values) {
    if (type == SL_Q8_0) decode_q8_0(block, values);
    if (type == SL_Q4_K) decode_q4_k(block, values);
    if (type == SL_Q5_K) decode_q5_k(block, values);
    if (type == SL_Q6_K) decode_q6_k(block, values);
    if (type == SL_Q4_0) decode_q4_0(block, values);
    if (type == SL_Q4_1) decode_q4_1(block, values);
    if (type == SL_Q5_0) decode_q5_0(block, values);
    if (type == SL_Q5_1) decode_q5_1(block, values);
    if (type == SL_Q2_K) decode_q2_k(block, values);
    if (type == SL_Q3_K) decode_q3_k(block, values);
    if (type == SL_IQ4_NL) decode_iq4_nl(block, values);
    if (type == SL_IQ4_XS) decode_iq4_xs(block, values);
    if (type == SL_IQ3_S) decode_iq3_s(block, values);
    if (type == SL_MXFP4) decode_mxfp4(block, values);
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
