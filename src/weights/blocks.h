/* The quantized block formats of GGUF files. Halves are IEEE fp16 bit patterns. The structs are
 * packed because a file may place a tensor at any address. */
#ifndef SL_WEIGHTS_BLOCKS_H
#define SL_WEIGHTS_BLOCKS_H

#include "base/portable.h"

#include <stdint.h>

enum { SL_SMALL_VALUES = 32, SL_K_VALUES = 256 }; /* in a block */

/* What the nibbles of IQ4_NL and IQ4_XS stand for, and those of MXFP4, doubled. */
#define SL_IQ4_LEVELS                                                                              \
    { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 }
#define SL_MXFP4_LEVELS                                                                            \
    { 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 }

/* value = d * code */
typedef struct __attribute__((packed)) {
    uint16_t d;
    int8_t codes[SL_SMALL_VALUES];
} sl_block_q8_0;

/* Q4_0: value = d * (nibble - 8). IQ4_NL has the same block: value = d * level. */
typedef struct __attribute__((packed)) {
    uint16_t d;
    uint8_t low[SL_SMALL_VALUES / 2];
} sl_block_q4_0;

/* value = d * nibble + offset */
typedef struct __attribute__((packed)) {
    uint16_t d, offset;
    uint8_t low[SL_SMALL_VALUES / 2];
} sl_block_q4_1;

/* value = d * (code - 16), where bit i of `high` is the fifth bit of code i */
typedef struct __attribute__((packed)) {
    uint16_t d;
    uint32_t high;
    uint8_t low[SL_SMALL_VALUES / 2];
} sl_block_q5_0;

/* value = d * code + offset */
typedef struct __attribute__((packed)) {
    uint16_t d, offset;
    uint32_t high;
    uint8_t low[SL_SMALL_VALUES / 2];
} sl_block_q5_1;

/* value = 2^(exponent - 128) * level */
typedef struct __attribute__((packed)) {
    uint8_t exponent;
    uint8_t low[SL_SMALL_VALUES / 2];
} sl_block_mxfp4;

/* Sixteen groups of 16: value = d * scale * code - dmin * min. A group's scale is the low nibble of
 * its byte, and its min the high one. */
typedef struct __attribute__((packed)) {
    uint8_t scales[16];
    uint8_t low[SL_K_VALUES / 4];
    uint16_t d, dmin;
} sl_block_q2_k;

/* Sixteen groups of 16: value = d * scale * code, with codes from -4 to 3. */
typedef struct __attribute__((packed)) {
    uint8_t high[SL_K_VALUES / 8];
    uint8_t low[SL_K_VALUES / 4];
    uint8_t scales[12];
    uint16_t d;
} sl_block_q3_k;

/* Eight groups of 32: value = d * scale * level. */
typedef struct __attribute__((packed)) {
    uint16_t d, scales_high;
    uint8_t scales_low[4];
    uint8_t low[SL_K_VALUES / 32][16];
} sl_block_iq4_xs;

/* Eight groups of 32: value = d * scale * magnitude, negated where its bit of `signs` is set. Each
 * four values take their magnitudes from a point of the grid (see iq3_grid.h). */
typedef struct __attribute__((packed)) {
    uint16_t d;
    uint8_t points_low[SL_K_VALUES / 4], points_high[SL_K_VALUES / 32];
    uint8_t signs[SL_K_VALUES / 8];
    uint8_t scales[4];
} sl_block_iq3_s;

/* Eight groups of 32: value = d * scale * code - dmin * min. Bytes 32n to 32n + 31 of `low` hold
 * group 2n in their low nibbles and group 2n + 1 in their high nibbles. */
typedef struct __attribute__((packed)) {
    uint16_t d, dmin;
    uint8_t scales[12];
    uint8_t low[SL_K_VALUES / 2];
} sl_block_q4_k;

/* As Q4_K, and bit n of high[i] is the fifth bit of value i of group n. */
typedef struct __attribute__((packed)) {
    uint16_t d, dmin;
    uint8_t scales[12];
    uint8_t high[SL_K_VALUES / 8];
    uint8_t low[SL_K_VALUES / 2];
} sl_block_q5_k;

/* Sixteen groups of 16: value = d * scale * code, with codes from -32 to 31. */
typedef struct __attribute__((packed)) {
    uint8_t low[SL_K_VALUES / 2];
    uint8_t high[SL_K_VALUES / 4];
    int8_t scales[16];
    uint16_t d;
} sl_block_q6_k;

/* Nibble `index` of a small block, or of a group of IQ4_XS. */
SL_PORTABLE int sl_nibble(const uint8_t low[16], int index) {
    return low[index % 16] >> index / 16 * 4 & 15;
}

/* The bits of the float 2^(exponent - 128). */
SL_PORTABLE uint32_t sl_mxfp4_scale_bits(uint32_t exponent) {
    return exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23;
}

/* A code of Q2_K, or the low bits of one of Q3_K. */
SL_PORTABLE int sl_two_bits(const uint8_t low[64], int index) {
    return low[index / 128 * 32 + index % 32] >> index % 128 / 32 * 2 & 3;
}

SL_PORTABLE int sl_q3_k_code(const sl_block_q3_k *block, int index) {
    return (sl_two_bits(block->low, index) | (block->high[index % 32] >> index / 32 & 1) << 2) - 4;
}

/* Scales of Q3_K and IQ4_XS run from -32 to 31. */
SL_PORTABLE int sl_q3_k_scale(const sl_block_q3_k *block, int group) {
    int low = block->scales[group % 8] >> group / 8 * 4 & 15;
    return (low | (block->scales[8 + group % 4] >> group / 4 * 2 & 3) << 4) - 32;
}

SL_PORTABLE int sl_iq4_xs_scale(const sl_block_iq4_xs *block, int group) {
    int low = block->scales_low[group / 2] >> group % 2 * 4 & 15;
    return (low | (block->scales_high >> group * 2 & 3) << 4) - 32;
}

SL_PORTABLE int sl_iq3_s_scale(const sl_block_iq3_s *block, int group) {
    return 2 * (block->scales[group / 2] >> group % 2 * 4 & 15) + 1;
}

/* The point of values 4 * quad to 4 * quad + 3. */
SL_PORTABLE int sl_iq3_s_point(const sl_block_iq3_s *block, int quad) {
    return block->points_low[quad] | (block->points_high[quad / 8] >> quad % 8 & 1) << 8;
}

/* The 6-bit scale and minimum of a Q4_K or Q5_K group. */
SL_PORTABLE int sl_k_scale(const uint8_t scales[12], int group) {
    return group < 4 ? scales[group] & 63 : (scales[group + 4] & 15) | scales[group - 4] >> 6 << 4;
}

SL_PORTABLE int sl_k_min(const uint8_t scales[12], int group) {
    return group < 4 ? scales[group + 4] & 63 : scales[group + 4] >> 4 | scales[group] >> 6 << 4;
}

SL_PORTABLE int sl_q6_k_code(const sl_block_q6_k *block, int index) {
    int half = index / 128, run = index % 128 / 32, at = index % 32;
    int low = block->low[half * 64 + run % 2 * 32 + at] >> run / 2 * 4 & 15;
    int high = block->high[half * 32 + at] >> run * 2 & 3;
    return (low | high << 4) - 32;
}

#endif
