/* How matrices lie on the GPU: host arithmetic only. */
#ifndef SL_BACKEND_CUDA_LAYOUT_H
#define SL_BACKEND_CUDA_LAYOUT_H

#include "backend/backend.h"
#include "base/portable.h"
#include "base/sizes.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SL_CUDA_ALIGNMENT = 256,
    SL_TILE_ROWS = 16,
    SL_SPAN_COLUMNS = 256, /* a quantized tile; rows are padded with zeros to whole spans */
    SL_STEP_COLUMNS = 64   /* an unquantized tile, and what the fused product takes at once */
};

/* Neighbouring tensors of one type, as tiles of 16 rows: a row of tiles, then the next. A tile
 * holds the file's own bits in the order that lanes want them (see tiles.cuh). */
typedef struct {
    sl_type type;
    int first_row, rows; /* among the matrix's outputs */
    int row_tiles, column_tiles, tile_columns, tile_bytes;
    size_t offset; /* from the matrix's first tile */
} sl_tiled_part;

typedef struct {
    int rows, columns, part_count;
    /* Each tile has eight rows of the gate above the same eight of up, so that the block which
     * computes them can multiply them. Needs the two in one type. */
    bool interleaved;
    sl_tiled_part parts[SL_MAX_STACKED];
    size_t bytes; /* with experts, of each one; the next follows */

    unsigned char *tiles;
    float largest; /* magnitude of a weight */
} sl_tiled_matrix;

/* Fills the sizes and the parts. */
sl_tiled_matrix sl_tile_layout(const sl_stack *stack);

/* The same matrix with only its quantized parts, or only the others. Their outputs keep their
 * places. */
sl_tiled_matrix sl_parts_of(const sl_tiled_matrix *matrix, bool quantized);

/* A matrix of one part, with no more than its first `rows` rows. */
sl_tiled_matrix sl_first_rows(const sl_tiled_matrix *matrix, int rows);

SL_PORTABLE int sl_padded_columns(int columns) {
    return SL_ROUND_UP(columns, SL_SPAN_COLUMNS);
}

/* Operand order: where a column lies in an fp16 operand of a prompt's product, weights or inputs.
 * It is the order in which tensor cores meet a tile's values. All products keep to it, so that they
 * add the same terms in the same order. */
SL_PORTABLE int sl_operand_place(int column) {
    int span = column / SL_SPAN_COLUMNS, quarter = column / 64 % 4, quad = column / 4 % 16;
    return span * SL_SPAN_COLUMNS + quad * 16 + column / 2 % 2 * 8 + quarter * 2 + column % 2;
}

#ifdef __cplusplus
}
#endif
#endif
