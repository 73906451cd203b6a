/* Reads a group of 32 columns out of a tile of quantized blocks (weights/blocks.h). A word holds
 * four neighbouring bytes of a block, so each shift and mask yields four columns of LANES rows. */
#ifndef SL_BACKEND_CPU_KERNELS_UNPACK_H
#define SL_BACKEND_CPU_KERNELS_UNPACK_H

#include "backend/cpu/kernels/byte_dots.h"
#include "weights/blocks.h"

enum { STEPS = SL_GROUP / 4 };
#define EACH_BYTE(value) ((value)*0x01010101u)

/* Q8_0: weight = scales[0] * (code - BYTE_BIAS)
 * Q4_K and Q5_K: weight = scales[0] * code + scales[1]
 * Q6_K: weight = scales[half] * (code - 32) */
typedef struct {
    vword codes[STEPS][TILE_VECTORS];
    tile_column scales[2];
} weight_group;

SL_INLINE int code_bits(sl_type type) {
    return type == SL_Q4_K ? 4 : type == SL_Q5_K ? 5 : type == SL_Q6_K ? 6 : 8;
}

SL_INLINE int block_groups(sl_type type) {
    return (type == SL_Q8_0 ? SL_Q8_VALUES : SL_K_VALUES) / SL_GROUP;
}

SL_INLINE int block_bytes(sl_type type) {
    return (int)(type == SL_Q4_K   ? sizeof(sl_block_q4_k)
                 : type == SL_Q5_K ? sizeof(sl_block_q5_k)
                 : type == SL_Q6_K ? sizeof(sl_block_q6_k)
                                   : sizeof(sl_block_q8_0));
}

/* The block of LANES rows: vector `v` of a tile's block. */
typedef struct {
    const char *block;
    size_t v;
} lanes;

/* These take byte offsets into a block whose 16-bit fields have been moved to its front. */
SL_INLINE vfloat half_at(lanes rows, size_t offset) {
    return v_load_f16(rows.block + offset * TILE_ROWS + rows.v * LANES * sizeof(uint16_t));
}

SL_INLINE vword word_at(lanes rows, size_t offset) {
    return (vword)v_load(rows.block + offset * TILE_ROWS + rows.v * sizeof(vword));
}

/* Moves `count` bits of each byte from bit `from` to bit `to`, and clears the rest. */
SL_INLINE vword move_bits(vword word, size_t from, size_t count, size_t to) {
    word = from > to ? word >> (int)(from - to) : word << (int)(to - from);
    return word & EACH_BYTE(((1u << count) - 1) << to);
}

SL_INLINE vfloat signed_byte(vword word, size_t index) {
    return v_from_ints((vint)(word << (int)(24 - 8 * index)) >> 24);
}

SL_INLINE void unpack_q8_0(lanes rows, weight_group *out) {
    out->scales[0][rows.v] = half_at(rows, offsetof(sl_block_q8_0, d));
    SL_UNROLL for (size_t step = 0; step < STEPS; step++) out->codes[step][rows.v] =
        word_at(rows, offsetof(sl_block_q8_0, codes) + 4 * step) ^ EACH_BYTE(BYTE_BIAS);
}

/* sl_k_scale (which = 0) or sl_k_min (which = 1). */
SL_INLINE vfloat k_scale(lanes rows, size_t group, size_t which) {
    size_t scales = offsetof(sl_block_q4_k, scales);
    vword word = word_at(rows, scales + 4 * which);
    if (group < 4) return signed_byte(move_bits(word, 0, 6, 0), group);
    vword low = move_bits(word_at(rows, scales + 8), 4 * which, 4, 0);
    return signed_byte(low | move_bits(word, 6, 2, 4), group - 4);
}

SL_INLINE void unpack_q4_or_q5_k(sl_type type, lanes rows, size_t group, weight_group *out) {
    out->scales[0][rows.v] = half_at(rows, offsetof(sl_block_q4_k, d)) * k_scale(rows, group, 0);
    out->scales[1][rows.v] =
        -half_at(rows, offsetof(sl_block_q4_k, dmin)) * k_scale(rows, group, 1);
    size_t low = type == SL_Q4_K ? offsetof(sl_block_q4_k, low) : offsetof(sl_block_q5_k, low);
    SL_UNROLL for (size_t step = 0; step < STEPS; step++) {
        vword codes =
            move_bits(word_at(rows, low + group / 2 * 32 + 4 * step), group % 2 * 4, 4, 0);
        if (type == SL_Q5_K)
            codes |=
                move_bits(word_at(rows, offsetof(sl_block_q5_k, high) + 4 * step), group, 1, 4);
        out->codes[step][rows.v] = codes;
    }
}

SL_INLINE void unpack_q6_k(lanes rows, size_t group, weight_group *out) {
    size_t d = sizeof(uint16_t), side = group / 4, run = group % 4;
    vword scales = word_at(rows, d + offsetof(sl_block_q6_k, scales) + group / 2 * 4);
    SL_UNROLL for (size_t half = 0; half < 2; half++) out->scales[half][rows.v] =
        half_at(rows, 0) * signed_byte(scales, group % 2 * 2 + half);
    size_t low = d + offsetof(sl_block_q6_k, low) + side * 64 + run % 2 * 32;
    size_t high = d + offsetof(sl_block_q6_k, high) + side * 32;
    SL_UNROLL for (size_t step = 0; step < STEPS; step++) out->codes[step][rows.v] =
        move_bits(word_at(rows, low + 4 * step), run / 2 * 4, 4, 0) |
        move_bits(word_at(rows, high + 4 * step), run * 2, 2, 4);
}

/* Unpacks a group of the tile's block, and asks memory for as much again from further on. */
SL_INLINE void unpack(sl_type type, const char *block, int group, weight_group *out) {
    int share = block_bytes(type) * TILE_ROWS / block_groups(type);
    prefetch_ahead(block + (ptrdiff_t)group * share, share);
    SL_UNROLL for (size_t v = 0; v < TILE_VECTORS; v++) {
        lanes rows = {block, v};
        if (type == SL_Q8_0)
            unpack_q8_0(rows, out);
        else if (type == SL_Q6_K)
            unpack_q6_k(rows, group, out);
        else
            unpack_q4_or_q5_k(type, rows, group, out);
    }
}

#endif
