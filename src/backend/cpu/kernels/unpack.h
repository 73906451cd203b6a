/* Reads a group of 32 columns out of a tile of weights of few bits (see tiles.h). */
#ifndef SL_BACKEND_CPU_KERNELS_UNPACK_H
#define SL_BACKEND_CPU_KERNELS_UNPACK_H

#include "backend/cpu/kernels/byte_dots.h"

/* weight = scales[part] * (code - centre) - minimums[part], with the codes as dot_step wants */
typedef struct {
    vword codes[SL_GROUP_STEPS][TILE_VECTORS];
    tile_column scales[2], minimums[2];
} weight_group;

/* The format of a weight_group, in which levels have replaced their indexes. */
SL_INLINE sl_code_format unpacked_format(sl_type type) {
    sl_code_format format = sl_code_format_of(type);
    if (format.has_levels) {
        bool small = type == SL_MXFP4 || type == SL_IQ3_S;
        format.bits = small ? 5 : 8;
        format.centre = codes_are_signed(format.bits) ? 0 : 1 << (format.bits - 1);
    }
    return format;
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
    const char *words = rows.block + (size_t)sl_code_format_of(rows.type).field_bytes * TILE_ROWS;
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

/* sl_mxfp4_scale_bits, without its branch. */
SL_INLINE vfloat mxfp4_scale(lanes rows) {
    vword exponent = (vword)v_widen_bytes(rows.block + rows.v * LANES) & UINT8_MAX;
    return v_select((vint)exponent < 2, (vfloat)((exponent + 1) << 21),
                    (vfloat)((exponent - 1) << 23));
}

/* The scale (which = 0) or minimum (which = 1) of the block's part `index`. */
SL_INLINE vfloat factor_of(lanes rows, size_t index, size_t which) {
    if (rows.type == SL_MXFP4) return mxfp4_scale(rows);
    vfloat field = field_at(rows, which);
    if (!sl_code_format_of(rows.type).scale_words) return which ? -field : field;
    if (rows.type == SL_Q4_K || rows.type == SL_Q5_K) return field * k_scale(rows, index, which);
    vword word = word_at(rows, index / 4);
    if (rows.type != SL_Q2_K) return field * signed_byte(word, index % 4);
    return field * v_from_ints((vint)(word >> (int)(index % 4 * 8 + 4 * which) & 15));
}

SL_INLINE vword plane_at(lanes rows, size_t first_word, size_t step, size_t count, size_t to) {
    return move_bits(word_at(rows, first_word + step * count / 8), step * count % 8, count, to);
}

SL_INLINE byte_table levels_of(sl_type type) {
    typedef int8_t signed_table __attribute__((vector_size(sizeof(byte_table))));
    const signed_table iq4 = SL_IQ4_LEVELS, iq3 = SL_IQ3_LEVELS, mxfp4 = SL_MXFP4_LEVELS;
    signed_table levels = type == SL_MXFP4 ? mxfp4 : type == SL_IQ3_S ? iq3 : iq4;
    return (byte_table)levels + (uint8_t)unpacked_format(type).centre;
}

SL_INLINE vword codes_of(lanes rows, size_t group, size_t step) {
    const sl_code_format format = sl_code_format_of(rows.type);
    size_t first = format.scale_words + group * format.bits;
    size_t low = sl_low_bits(format.bits), high = format.bits - low;
    vword codes = plane_at(rows, first, step, low, 0);
    return high ? codes | plane_at(rows, first + low, step, high, low) : codes;
}

SL_INLINE void unpack(sl_type type, const char *block, size_t group, weight_group *out) {
    const sl_code_format format = sl_code_format_of(type);
    SL_UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++) {
        lanes rows = {type, block, v};
        SL_UNROLLED_FOR (int part = 0; part < format.parts; part++) {
            size_t index = group * format.parts + part;
            out->scales[part][v] = factor_of(rows, index, 0);
            if (format.has_minimums) out->minimums[part][v] = factor_of(rows, index, 1);
        }
        SL_UNROLLED_FOR (size_t step = 0; step < SL_GROUP_STEPS; step++)
            out->codes[step][v] = codes_of(rows, group, step);
    }
    if (format.has_levels)
        look_up(levels_of(type), (vword *)out->codes, SL_GROUP_STEPS * TILE_VECTORS);
}

#endif
