/* The quantized block formats of GGUF files. Halves are IEEE fp16 bit patterns. The structs are
 * packed because a file may place a tensor at any address. */
#ifndef SL_WEIGHTS_BLOCKS_H
#define SL_WEIGHTS_BLOCKS_H

#include "base/portable.h"

#include <stdint.h>

enum { SL_Q8_VALUES = 32, SL_K_VALUES = 256 };

/* value = d * code */
typedef struct __attribute__((packed)) {
    uint16_t d;
    int8_t codes[SL_Q8_VALUES];
} sl_block_q8_0;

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
