/* The CPU's layout of weights. It has the file's values, in as many bytes.
 *
 * A tile holds a few rows side by side, so that each lane of a vector works on a row of its own and
 * no product needs a sum across lanes. The rows' blocks follow one another, each cut into items
 * that are stored as [item][row], in the order in which they are used:
 *
 *     F32, F16, BF16   the value
 *     Q8_0             d; each code
 *     Q4_K, Q5_K       d; dmin; 3 words of scales; 4 or 5 words for each group of 32 codes
 *     Q6_K             d; 4 words of scales; 6 words for each group
 *
 * A group is read in eight steps of four codes, one in each byte of a 32-bit word. The low nibbles
 * of step s are nibble s % 2 of word s / 2. The higher bits follow from word 4 on, filling each
 * byte from its lowest bit with those of step 0, of step 1 and so on. */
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

/* Writes the tile that begins at `first_row`. Rows beyond the tensor's last are zero. */
void sl_pack_tile(const sl_tensor *tensor, int first_row, int tile_rows, void *tile);

#endif
