#include "backend/cpu/tiles.h"

#include "base/simd.h"
#include "base/sizes.h"
#include "weights/iq3_grid.h"

#include <string.h>

/* Where the next item of one row goes. */
typedef struct {
    char *next; /* of the tile's first row */
    size_t row, tile_rows;
} cursor;

SL_INLINE void put(cursor *to, const void *items, size_t bytes, size_t item_bytes) {
    for (size_t at = 0; at < bytes; at += item_bytes, to->next += to->tile_rows * item_bytes)
        memcpy(to->next + to->row * item_bytes, (const char *)items + at, item_bytes);
}

SL_INLINE void put_field(cursor *to, uint16_t half) {
    put(to, &half, sizeof half, sizeof half);
}

SL_INLINE void put_words(cursor *to, const void *words, size_t bytes) {
    put(to, words, bytes, sizeof(uint32_t));
}

/* Some bits of each of a group's codes, at the bottom of a byte whose other bits mean nothing. */
typedef struct {
    uint32_t steps[SL_GROUP_STEPS];
} group_codes;

SL_INLINE void put_plane(cursor *to, group_codes codes, size_t count) {
    uint32_t words[4] = {0};
    SL_UNROLLED_FOR (size_t step = 0; step < SL_GROUP_STEPS; step++) {
        words[step * count / 8] |= (codes.steps[step] & SL_BYTE_BITS(0, count)) << step * count % 8;
    }
    put_words(to, words, count * sizeof words[0]);
}

SL_INLINE uint32_t word_at(const uint8_t *bytes, size_t index) {
    uint32_t word;
    memcpy(&word, bytes + index * sizeof word, sizeof word);
    return word;
}

/* From bit `first` up in each of 32 bytes. */
SL_INLINE group_codes from_bytes(const uint8_t *bytes, size_t first) {
    group_codes codes;
    SL_UNROLLED_FOR (size_t step = 0; step < SL_GROUP_STEPS; step++)
        codes.steps[step] = word_at(bytes, step) >> first;
    return codes;
}

/* See sl_nibble. */
SL_INLINE group_codes from_nibbles(const uint8_t *low) {
    group_codes codes;
    SL_UNROLLED_FOR (size_t step = 0; step < SL_GROUP_STEPS; step++)
        codes.steps[step] = word_at(low, step % 4) >> step / 4 * 4;
    return codes;
}

SL_INLINE group_codes from_bits(uint32_t bits) {
    const uint32_t spreader = 1 | 1 << 7 | 1 << 14 | 1 << 21; /* takes bit n to bit 8n */
    group_codes codes;
    SL_UNROLLED_FOR (size_t step = 0; step < SL_GROUP_STEPS; step++)
        codes.steps[step] = (bits >> 4 * step & 15) * spreader;
    return codes;
}

/* See sl_two_bits. */
SL_INLINE group_codes from_two_bits(const uint8_t *low, size_t group) {
    return from_bytes(low + group / 4 * SL_GROUP, group % 4 * 2);
}

static void put_f32(cursor *to, const void *values) {
    put_words(to, values, SL_GROUP * sizeof(float));
}

static void put_halves(cursor *to, const void *values) {
    put(to, values, SL_GROUP * sizeof(uint16_t), sizeof(uint16_t));
}

static void put_q8_0(cursor *to, const sl_block_q8_0 *block) {
    put_field(to, block->d);
    put(to, block->codes, sizeof block->codes, 1);
}

static void put_q4_0(cursor *to, const sl_block_q4_0 *block) {
    put_field(to, block->d);
    put_plane(to, from_nibbles(block->low), 4);
}

static void put_q4_1(cursor *to, const sl_block_q4_1 *block) {
    put_field(to, block->d);
    put_field(to, block->offset);
    put_plane(to, from_nibbles(block->low), 4);
}

static void put_q5_0(cursor *to, const sl_block_q5_0 *block) {
    put_field(to, block->d);
    put_plane(to, from_nibbles(block->low), 4);
    put_plane(to, from_bits(block->high), 1);
}

static void put_q5_1(cursor *to, const sl_block_q5_1 *block) {
    put_field(to, block->d);
    put_field(to, block->offset);
    put_plane(to, from_nibbles(block->low), 4);
    put_plane(to, from_bits(block->high), 1);
}

static void put_mxfp4(cursor *to, const sl_block_mxfp4 *block) {
    put(to, &block->exponent, 1, 1);
    put_plane(to, from_nibbles(block->low), 4);
}

static void put_q2_k(cursor *to, const sl_block_q2_k *block) {
    put_field(to, block->d);
    put_field(to, block->dmin);
    put_words(to, block->scales, sizeof block->scales);
    for (size_t group = 0; group < SL_K_GROUPS; group++)
        put_plane(to, from_two_bits(block->low, group), 2);
}

static void put_q3_k(cursor *to, const sl_block_q3_k *block) {
    int8_t scales[2 * SL_K_GROUPS];
    for (int i = 0; i < 2 * SL_K_GROUPS; i++) scales[i] = (int8_t)sl_q3_k_scale(block, i);
    put_field(to, block->d);
    put_words(to, scales, sizeof scales);
    for (size_t group = 0; group < SL_K_GROUPS; group++) {
        put_plane(to, from_two_bits(block->low, group), 2);
        put_plane(to, from_bytes(block->high, group), 1);
    }
}

static void put_q4_k(cursor *to, const sl_block_q4_k *block) {
    put_field(to, block->d);
    put_field(to, block->dmin);
    put_words(to, block->scales, sizeof block->scales);
    for (size_t group = 0; group < SL_K_GROUPS; group++)
        put_plane(to, from_bytes(block->low + group / 2 * SL_GROUP, group % 2 * 4), 4);
}

static void put_q5_k(cursor *to, const sl_block_q5_k *block) {
    put_field(to, block->d);
    put_field(to, block->dmin);
    put_words(to, block->scales, sizeof block->scales);
    for (size_t group = 0; group < SL_K_GROUPS; group++) {
        put_plane(to, from_bytes(block->low + group / 2 * SL_GROUP, group % 2 * 4), 4);
        put_plane(to, from_bytes(block->high, group), 1);
    }
}

/* See sl_q6_k_code. */
static void put_q6_k(cursor *to, const sl_block_q6_k *block) {
    put_field(to, block->d);
    put_words(to, block->scales, sizeof block->scales);
    for (size_t half = 0; half < 2; half++)
        for (size_t run = 0; run < 4; run++) {
            put_plane(to, from_bytes(block->low + (2 * half + run % 2) * SL_GROUP, run / 2 * 4), 4);
            put_plane(to, from_bytes(block->high + half * SL_GROUP, 2 * run), 2);
        }
}

static void put_iq4_xs(cursor *to, const sl_block_iq4_xs *block) {
    int8_t scales[SL_K_GROUPS];
    for (int i = 0; i < SL_K_GROUPS; i++) scales[i] = (int8_t)sl_iq4_xs_scale(block, i);
    put_field(to, block->d);
    put_words(to, scales, sizeof scales);
    for (size_t group = 0; group < SL_K_GROUPS; group++)
        put_plane(to, from_nibbles(block->low[group]), 4);
}

/* As indexes of SL_IQ3_LEVELS: a sign bit over half the magnitude. */
SL_INLINE group_codes from_points(const sl_block_iq3_s *block, size_t group) {
    static const uint32_t grid[SL_IQ3_POINTS] = SL_IQ3_GRID;
    group_codes codes = from_bits(word_at(block->signs, group));
    SL_UNROLLED_FOR (size_t step = 0; step < SL_GROUP_STEPS; step++) {
        uint32_t magnitudes = grid[sl_iq3_s_point(block, (int)(group * SL_GROUP_STEPS + step))];
        codes.steps[step] = (codes.steps[step] & SL_BYTE_BITS(0, 1)) << 3 | magnitudes >> 1;
    }
    return codes;
}

static void put_iq3_s(cursor *to, const sl_block_iq3_s *block) {
    int8_t scales[SL_K_GROUPS];
    for (int i = 0; i < SL_K_GROUPS; i++) scales[i] = (int8_t)sl_iq3_s_scale(block, i);
    put_field(to, block->d);
    put_words(to, scales, sizeof scales);
    for (size_t group = 0; group < SL_K_GROUPS; group++)
        put_plane(to, from_points(block, group), 4);
}

/* A piece is a block, or a group of unquantized values. */
static void put_piece(cursor to, sl_type type, const void *piece) {
    // clang-format off
    switch (type) {
    case SL_F32:    put_f32(&to, piece); break;
    case SL_F16:
    case SL_BF16:   put_halves(&to, piece); break;
    case SL_Q8_0:   put_q8_0(&to, piece); break;
    case SL_Q4_0:
    case SL_IQ4_NL: put_q4_0(&to, piece); break;
    case SL_Q4_1:   put_q4_1(&to, piece); break;
    case SL_Q5_0:   put_q5_0(&to, piece); break;
    case SL_Q5_1:   put_q5_1(&to, piece); break;
    case SL_MXFP4:  put_mxfp4(&to, piece); break;
    case SL_Q2_K:   put_q2_k(&to, piece); break;
    case SL_Q3_K:   put_q3_k(&to, piece); break;
    case SL_Q4_K:   put_q4_k(&to, piece); break;
    case SL_Q5_K:   put_q5_k(&to, piece); break;
    case SL_Q6_K:   put_q6_k(&to, piece); break;
    case SL_IQ4_XS: put_iq4_xs(&to, piece); break;
    case SL_IQ3_S:  put_iq3_s(&to, piece); break;
    case SL_TYPE_COUNT: break;
    }
    // clang-format on
}

/* Piece by piece, because the rows' shares of one fit in L1 together. */
void sl_pack_tile(const sl_tensor *tensor, int first_row, int tile_rows, void *tile) {
    sl_type type = tensor->type;
    int width = SL_MAX(sl_types[type].block_values, SL_GROUP);
    int rows = SL_MIN(tile_rows, tensor->rows - first_row);
    size_t stride = sl_row_bytes(type, tensor->columns), piece_bytes = sl_row_bytes(type, width);
    size_t tiled_piece_bytes = tile_rows * sl_tiled_row_bytes(type, width);
    const char *from = (const char *)tensor->data + first_row * stride;
    char *to = tile;
    if (rows < tile_rows) memset(tile, 0, tile_rows * sl_tiled_row_bytes(type, tensor->columns));
    for (size_t at = 0; at < stride; at += piece_bytes, to += tiled_piece_bytes)
        for (int row = 0; row < rows; row++)
            put_piece((cursor){to, row, tile_rows}, type, from + row * stride + at);
}
