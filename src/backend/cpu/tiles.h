/* The CPU's layout of weights, which holds exactly the file's values.
 *
 * A tile holds a few rows side by side, so that each lane of a vector works on a row of its own and
 * no product needs a sum across lanes. The rows' blocks follow one another, each cut into items
 * that are stored as [item][row], in the order in which they are used:
 *
 *     F32, F16, BF16   the value
 *     Q8_0             d; each code
 *     the others       d, and dmin or offset; words of scales; `bits` words for each group of 32
 *
 * A group is read in eight steps of four codes, one in each byte of a 32-bit word. Its words are
 * one or two planes: the low 2 or 4 bits of the codes, then any others. A plane of n bits is n
 * words, and fills each byte from its lowest bit with those of step 0, of step 1 and so on.
 *
 * Tiles take as many bytes as the file, except that the scales of IQ4_XS (1.5% more), Q3_K (3.6%)
 * and IQ3_S are widened to bytes, and IQ3_S's points are spelled out as nibbles (25% in all),
 * because vectors cannot look them up quickly. */
#ifndef SL_BACKEND_CPU_TILES_H
#define SL_BACKEND_CPU_TILES_H

#include "weights/blocks.h"
#include "weights/tensor.h"

#include <stdbool.h>

enum {
    SL_MAX_TILE_ROWS = 32, /* a multiple of every kernel set's tile height */
    SL_GROUP = 32,
    SL_GROUP_STEPS = SL_GROUP / 4,
    SL_K_GROUPS = SL_K_VALUES / SL_GROUP
};

/* A word with the `count` bits from `first` up set in each byte. */
#define SL_BYTE_BITS(first, count) ((((1u << (count)) - 1) << (first)) * 0x01010101u)

/* A type of few bits: weight = scale * (code - centre), or scale * code - minimum, or
 * scale * level[code]. */
typedef struct {
    int bits;        /* of a code */
    int groups;      /* in a block */
    int parts;       /* of a group, each with its own scale */
    int field_bytes; /* of d, and dmin or offset */
    int scale_words;
    int centre;
    bool has_minimums, has_levels;
} sl_code_format;

/* Constant for a constant type, so that kernels are specialized when they are compiled. */
static inline __attribute__((always_inline)) sl_code_format sl_code_format_of(sl_type type) {
    static const sl_code_format formats[SL_TYPE_COUNT] = {
        // clang-format off
        /*             bits  groups       parts fields scales centre minimums levels */
        [SL_Q4_0]   = {4,    1,           1,    2,     0,     8,     false,   false},
        [SL_Q4_1]   = {4,    1,           1,    4,     0,     0,     true,    false},
        [SL_Q5_0]   = {5,    1,           1,    2,     0,     16,    false,   false},
        [SL_Q5_1]   = {5,    1,           1,    4,     0,     0,     true,    false},
        [SL_IQ4_NL] = {4,    1,           1,    2,     0,     0,     false,   true},
        [SL_MXFP4]  = {4,    1,           1,    1,     0,     0,     false,   true},
        [SL_Q2_K]   = {2,    SL_K_GROUPS, 2,    4,     4,     0,     true,    false},
        [SL_Q3_K]   = {3,    SL_K_GROUPS, 2,    2,     4,     4,     false,   false},
        [SL_Q4_K]   = {4,    SL_K_GROUPS, 1,    4,     3,     0,     true,    false},
        [SL_Q5_K]   = {5,    SL_K_GROUPS, 1,    4,     3,     0,     true,    false},
        [SL_Q6_K]   = {6,    SL_K_GROUPS, 2,    2,     4,     32,    false,   false},
        [SL_IQ4_XS] = {4,    SL_K_GROUPS, 1,    2,     2,     0,     false,   true},
        [SL_IQ3_S]  = {4,    SL_K_GROUPS, 1,    2,     2,     0,     false,   true},
        // clang-format on
    };
    return formats[type];
}

/* What the nibbles of IQ3_S's tiles stand for. */
#define SL_IQ3_LEVELS                                                                              \
    { 1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15 }

/* These types meet 8-bit activations, whose error is small beside their own. Beside that of Q8_0 it
 * would not be, so Q8_0 meets fp32 like the unquantized types. */
static inline bool sl_has_few_bits(sl_type type) {
    return sl_code_format_of(type).bits != 0;
}

/* Of the first plane. */
static inline size_t sl_low_bits(size_t bits) {
    return bits < 4 ? 2 : 4;
}

static inline size_t sl_code_block_bytes(sl_code_format format) {
    return format.field_bytes +
           sizeof(uint32_t) * (format.scale_words + format.groups * format.bits);
}

/* A row's share of its tile. */
static inline size_t sl_tiled_row_bytes(sl_type type, size_t columns) {
    if (!sl_has_few_bits(type)) return sl_row_bytes(type, columns);
    return columns / sl_types[type].block_values * sl_code_block_bytes(sl_code_format_of(type));
}

/* Writes the tile that begins at `first_row`. Rows beyond the tensor's last are zero. */
void sl_pack_tile(const sl_tensor *tensor, int first_row, int tile_rows, void *tile);

#endif
