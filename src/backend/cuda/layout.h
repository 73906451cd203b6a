/* How matrices lie on the GPU and how a mat-vec is shared among blocks: host arithmetic only. */
#ifndef SL_BACKEND_CUDA_LAYOUT_H
#define SL_BACKEND_CUDA_LAYOUT_H

#include "backend/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    SL_CUDA_ALIGNMENT = 256,
    SL_TILE_ROWS = 16,
    SL_QUANT_TILE_COLUMNS = 256,
    SL_FLOAT_TILE_BYTES = 2048,

    SL_MATVEC_WARPS = 12,
    /* Tiles in flight for one warp. Deeper rings only queue, and then a multiprocessor that was
     * dealt two blocks gets no more bandwidth than one that was dealt one. */
    SL_MATVEC_MAX_STAGES = 2,
    SL_MATVEC_MAX_ROW_TILES = 32,                             /* of one block */
    SL_MATVEC_HEADER_BYTES = 256,                             /* barriers and sums of squares */
    SL_MATVEC_SUM_BYTES = SL_MATVEC_WARPS * SL_TILE_ROWS * 4, /* for each row tile */
    SL_MATVEC_INPUT_BYTES = 576                               /* for 256 quantized inputs */
};

/* Neighbouring tensors of one type, as tiles of 16 rows: a row of tiles, then the next. A tile
 * holds the file's own bits in the order that lanes want them (see tiles.cuh). */
typedef struct {
    sl_type type;
    int first_row, rows; /* among the matrix's outputs */
    int row_tiles, column_tiles, tile_columns, tile_bytes;
    size_t offset;                            /* from the matrix's first tile */
    int first_block, block_row_tiles, stages; /* of the mat-vec */
} sl_tiled_part;

typedef struct {
    int rows, columns, part_count;
    /* Each tile has eight rows of the gate above the same eight of up, so that the block which
     * computes them can multiply them. Needs the two in one type. */
    bool interleaved;
    sl_tiled_part parts[SL_MAX_STACKED];
    size_t bytes;
    int blocks, shared_bytes; /* of the mat-vec */

    unsigned char *tiles;
    float largest; /* magnitude of a weight */
} sl_tiled_matrix;

typedef struct {
    int multiprocessors;
    int block_shared_bytes;     /* the most that one block may have */
    int preferred_shared_bytes; /* leaves room for the launches that overlap it */
} sl_gpu_traits;

/* Fills the sizes and the parts. */
sl_tiled_matrix sl_tile_layout(const sl_stack *stack);

/* Fills what belongs to the mat-vec. False when a row of inputs does not fit shared memory. The
 * choice never changes a result. */
bool sl_plan_matvec(sl_tiled_matrix *matrix, const sl_gpu_traits *gpu);

#ifdef __cplusplus
}
#endif
#endif
