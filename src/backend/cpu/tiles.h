/* The CPU's layout of weights. It has the file's values, in as many bytes.
 *
 * A tile holds a few rows side by side, so that each lane of a vector works on a row of its own and
 * no product needs a sum across lanes. For each block of those rows in turn come its 16-bit fields,
 * as [field][row], and then its 32-bit words, as [word][row], in the order in which they are used:
 *
 *     type         fields     words
 *     F32          -          the value
 *     F16, BF16    the value  -
 *     Q8_0         d          8 of codes
 *     Q4_K, Q5_K   d, dmin    3 of scales, then 4 or 5 for each group of 32 codes
 *     Q6_K         d          4 of scales, then 6 for each group
 *
 * A group is read in eight steps of four codes, one in each byte of a word. The low nibbles of step
 * s are nibble s % 2 of word s / 2. The higher bits follow from word 4 on, filling each byte from
 * its lowest bit with those of step 0, of step 1 and so on. */
#ifndef SL_BACKEND_CPU_TILES_H
#define SL_BACKEND_CPU_TILES_H

#include "weights/tensor.h"

enum {
    SL_MAX_TILE_ROWS = 32, /* a multiple of every kernel set's tile height */
    SL_GROUP = 32,
    SL_GROUP_STEPS = SL_GROUP / 4,
    SL_NIBBLE_WORDS = 4
};

/* A word with the `count` bits from `first` up set in each byte. */
#define SL_BYTE_BITS(first, count) ((((1u << (count)) - 1) << (first)) * 0x01010101u)

/* Of a quantized type. It is also the number of words in a group. */
static inline int sl_code_bits(sl_type type) {
    return type == SL_Q4_K ? 4 : type == SL_Q5_K ? 5 : type == SL_Q6_K ? 6 : 8;
}

/* Writes the tile that begins at `first_row`. Rows beyond the tensor's last are zero. */
void sl_pack_tile(const sl_tensor *tensor, int first_row, int tile_rows, void *tile);

#endif
