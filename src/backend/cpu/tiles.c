#include "backend/cpu/tiles.h"

#include "base/sizes.h"
#include "weights/blocks.h"

#include <string.h>

/* Where the next item of one row goes. */
typedef struct {
    char *next; /* of the tile's first row */
    size_t row, tile_rows;
} cursor;

static inline void put(cursor *to, const void *items, size_t bytes, size_t item_bytes) {
    for (size_t at = 0; at < bytes; at += item_bytes, to->next += to->tile_rows * item_bytes)
        memcpy(to->next + to->row * item_bytes, (const char *)items + at, item_bytes);
}

static inline void put_fields(cursor *to, const void *fields, size_t count) {
    put(to, fields, count * sizeof(uint16_t), sizeof(uint16_t));
}

static inline void put_words(cursor *to, const void *words, size_t bytes) {
    put(to, words, bytes, sizeof(uint32_t));
}

/* `count` bits from `first` up, of each of a step's four bytes. */
static inline uint32_t step_bits(const uint8_t *bytes, size_t step, size_t first, size_t count) {
    uint32_t word;
    memcpy(&word, bytes + step * sizeof word, sizeof word);
    return word >> first & SL_BYTE_BITS(0, count);
}

/* The group has a nibble in each of 32 bytes of `low`, and `extra` bits in each of `high`. */
static inline void put_group(cursor *to, const uint8_t *low, size_t nibble, const uint8_t *high,
                             size_t first_extra, size_t extra) {
    uint32_t words[SL_GROUP_STEPS] = {0};
#pragma GCC unroll 8
    for (size_t step = 0; step < SL_GROUP_STEPS; step++) {
        words[step / 2] |= step_bits(low, step, 4 * nibble, 4) << step % 2 * 4;
        if (!extra) continue;
        size_t bit = step * extra;
        words[SL_NIBBLE_WORDS + bit / 8] |= step_bits(high, step, first_extra, extra) << bit % 8;
    }
    put_words(to, words, (SL_NIBBLE_WORDS + extra) * sizeof words[0]);
}

static void put_q8_0(cursor *to, const sl_block_q8_0 *block) {
    put_fields(to, block, 1);
    put(to, block->codes, sizeof block->codes, 1);
}

static void put_q4_k(cursor *to, const sl_block_q4_k *block) {
    put_fields(to, block, 2);
    put_words(to, block->scales, sizeof block->scales);
    for (size_t group = 0; group < SL_K_VALUES / SL_GROUP; group++)
        put_group(to, block->low + group / 2 * SL_GROUP, group % 2, NULL, 0, 0);
}

static void put_q5_k(cursor *to, const sl_block_q5_k *block) {
    put_fields(to, block, 2);
    put_words(to, block->scales, sizeof block->scales);
    for (size_t group = 0; group < SL_K_VALUES / SL_GROUP; group++)
        put_group(to, block->low + group / 2 * SL_GROUP, group % 2, block->high, group, 1);
}

/* See sl_q6_k_code. */
static void put_q6_k(cursor *to, const sl_block_q6_k *block) {
    put_fields(to, (const char *)block + offsetof(sl_block_q6_k, d), 1);
    put_words(to, block->scales, sizeof block->scales);
    for (size_t half = 0; half < 2; half++)
        for (size_t run = 0; run < 4; run++)
            put_group(to, block->low + (2 * half + run % 2) * SL_GROUP, run / 2,
                      block->high + half * SL_GROUP, 2 * run, 2);
}

static void put_blocks(cursor to, sl_type type, const char *blocks, size_t bytes) {
    const void *block = blocks;
    switch (type) {
    case SL_Q8_0:
        put_q8_0(&to, block);
        break;
    case SL_Q4_K:
        put_q4_k(&to, block);
        break;
    case SL_Q5_K:
        put_q5_k(&to, block);
        break;
    case SL_Q6_K:
        put_q6_k(&to, block);
        break;
    case SL_F32:
        put_words(&to, blocks, bytes);
        break;
    default:
        put_fields(&to, blocks, bytes / sizeof(uint16_t));
    }
}

void sl_pack_tile(const sl_tensor *tensor, int first_row, int tile_rows, void *tile) {
    size_t stride = sl_row_bytes(tensor->type, tensor->columns);
    /* A block, or a group of unquantized values: the rows' shares of it fit in L1 together. */
    size_t piece =
        sl_row_bytes(tensor->type, SL_MAX(sl_types[tensor->type].block_values, SL_GROUP));
    int rows = SL_MIN(tile_rows, tensor->rows - first_row);
    const char *data = (const char *)tensor->data + first_row * stride;
    if (rows < tile_rows) memset(tile, 0, tile_rows * stride);
    for (size_t at = 0; at < stride; at += piece)
        for (int row = 0; row < rows; row++)
            put_blocks((cursor){(char *)tile + at * tile_rows, row, tile_rows}, tensor->type,
                       data + row * stride + at, piece);
}
