/* Reads a group of 32 columns out of a tile of K-quants (see tiles.h). */
#ifndef SL_BACKEND_CPU_KERNELS_UNPACK_H
#define SL_BACKEND_CPU_KERNELS_UNPACK_H

#include "backend/cpu/kernels/byte_dots.h"
#include "weights/blocks.h"

enum { BLOCK_GROUPS = SL_K_VALUES / SL_GROUP };

/* Q4_K and Q5_K: weight = scales[0] * code - scales[1]
 * Q6_K: weight = scales[half] * (code - SL_CENTRE) */
typedef struct {
    vword codes[SL_GROUP_STEPS][TILE_VECTORS];
    tile_column scales[2];
} weight_group;

SL_INLINE bool has_minimums(sl_type type) {
    return type != SL_Q6_K;
}

/* What a block is made of. Unlike sl_types, these are known when compiling. */
SL_INLINE int code_bits(sl_type type) {
    return type == SL_Q4_K ? 4 : type == SL_Q5_K ? 5 : 6;
}

SL_INLINE size_t field_bytes(sl_type type) {
    return sizeof(uint16_t) * (has_minimums(type) ? 2 : 1);
}

SL_INLINE size_t scale_words(sl_type type) {
    return has_minimums(type) ? 3 : 4;
}

SL_INLINE size_t block_bytes(sl_type type) {
    size_t words = scale_words(type) + (size_t)BLOCK_GROUPS * code_bits(type);
    return field_bytes(type) + words * sizeof(uint32_t);
}

/* The block of LANES rows: vector `v` of a tile's block. */
typedef struct {
    sl_type type;
    const char *block;
    size_t v;
} lanes;

SL_INLINE vfloat field_at(lanes rows, size_t index) {
    return v_load_f16(rows.block + (index * TILE_ROWS + rows.v * LANES) * sizeof(uint16_t));
}

SL_INLINE vword word_at(lanes rows, size_t index) {
    const char *words = rows.block + field_bytes(rows.type) * TILE_ROWS;
    return (vword)v_load(words + (index * TILE_VECTORS + rows.v) * sizeof(vword));
}

/* Moves `count` bits of each byte from bit `from` to bit `to`, and clears the rest. */
SL_INLINE vword move_bits(vword word, size_t from, size_t count, size_t to) {
    word = from > to ? word >> (int)(from - to) : word << (int)(to - from);
    return word & SL_BYTE_BITS(to, count);
}

SL_INLINE vfloat signed_byte(vword word, size_t index) {
    return v_from_ints((vint)(word << (int)(24 - 8 * index)) >> 24);
}

/* sl_k_scale (which = 0) or sl_k_min (which = 1). */
SL_INLINE vfloat k_scale(lanes rows, size_t group, size_t which) {
    vword word = word_at(rows, which);
    word = group < 4 ? move_bits(word, 0, 6, 0)
                     : move_bits(word_at(rows, 2), 4 * which, 4, 0) | move_bits(word, 6, 2, 4);
    return signed_byte(word, group % 4);
}

SL_INLINE vfloat scale_of(lanes rows, size_t group, size_t which) {
    if (has_minimums(rows.type)) return field_at(rows, which) * k_scale(rows, group, which);
    return field_at(rows, 0) * signed_byte(word_at(rows, group / 2), group % 2 * 2 + which);
}

SL_INLINE vword codes_of(lanes rows, size_t group, size_t step) {
    size_t bits = code_bits(rows.type), first = scale_words(rows.type) + group * bits;
    vword low = move_bits(word_at(rows, first + step / 2), step % 2 * 4, 4, 0);
    size_t extra = bits - 4, bit = step * extra;
    if (!extra) return low;
    return low | move_bits(word_at(rows, first + SL_NIBBLE_WORDS + bit / 8), bit % 8, extra, 4);
}

SL_INLINE void unpack(sl_type type, const char *block, size_t group, weight_group *out) {
    SL_UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++) {
        lanes rows = {type, block, v};
        out->scales[0][v] = scale_of(rows, group, 0);
        out->scales[1][v] = scale_of(rows, group, 1);
        SL_UNROLLED_FOR (size_t step = 0; step < SL_GROUP_STEPS; step++)
            out->codes[step][v] = codes_of(rows, group, step);
    }
}

#endif
