#include "backend/cuda/layout.h"

#include "base/sizes.h"

static bool is_quantized(sl_type type) {
    return sl_types[type].block_values > 1;
}

static int tile_columns(sl_type type) {
    return is_quantized(type) ? SL_QUANT_TILE_COLUMNS
                              : SL_FLOAT_TILE_BYTES / SL_TILE_ROWS / sl_types[type].block_bytes;
}

sl_tiled_matrix sl_tile_layout(const sl_stack *stack) {
    sl_tiled_matrix matrix = {.columns = stack->parts[0].columns};
    for (int i = 0; i < stack->count; i++) {
        const sl_tensor *tensor = &stack->parts[i];
        if (i == 0 || tensor->type != stack->parts[i - 1].type)
            matrix.parts[matrix.part_count++] =
                (sl_tiled_part){.type = tensor->type, .first_row = matrix.rows};
        matrix.parts[matrix.part_count - 1].rows += tensor->rows;
        matrix.rows += tensor->rows;
    }
    matrix.interleaved = stack->gated && matrix.part_count == 1;
    for (sl_tiled_part *part = matrix.parts; part < matrix.parts + matrix.part_count; part++) {
        int columns = part->tile_columns = tile_columns(part->type);
        part->row_tiles = SL_DIVIDE_UP(part->rows, SL_TILE_ROWS);
        part->column_tiles = SL_DIVIDE_UP(matrix.columns, columns);
        part->tile_bytes = SL_TILE_ROWS * (int)sl_row_bytes(part->type, (size_t)columns);
        part->offset = matrix.bytes;
        size_t bytes = (size_t)part->row_tiles * part->column_tiles * part->tile_bytes;
        matrix.bytes += SL_ROUND_UP(bytes, SL_CUDA_ALIGNMENT);
    }
    return matrix;
}

static void number_blocks(sl_tiled_matrix *matrix) {
    matrix->blocks = 0;
    for (sl_tiled_part *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        part->first_block = matrix->blocks;
        matrix->blocks += SL_DIVIDE_UP(part->row_tiles, part->block_row_tiles);
    }
}

/* The part whose blocks would have the fewest bytes with one more row tile, or NULL. */
static sl_tiled_part *cheapest_to_grow(sl_tiled_matrix *matrix) {
    sl_tiled_part *cheapest = NULL;
    size_t least = SIZE_MAX;
    for (sl_tiled_part *part = matrix->parts; part < matrix->parts + matrix->part_count; part++) {
        if (part->block_row_tiles >= SL_MIN(part->row_tiles, SL_MATVEC_MAX_ROW_TILES)) continue;
        size_t bytes = (size_t)(part->block_row_tiles + 1) * part->column_tiles * part->tile_bytes;
        if (bytes >= least) continue;
        least = bytes;
        cheapest = part;
    }
    return cheapest;
}

/* Makes the ring of tiles as deep as is useful and fits. Returns a block's shared memory. */
static int plan_ring(sl_tiled_part *part, const sl_gpu_traits *gpu) {
    int inputs =
        is_quantized(part->type) ? SL_MATVEC_INPUT_BYTES : part->tile_columns * (int)sizeof(float);
    int fixed = SL_MATVEC_HEADER_BYTES + part->block_row_tiles * SL_MATVEC_SUM_BYTES +
                part->column_tiles * inputs;
    int stage = SL_MATVEC_WARPS * part->tile_bytes;
    int useful = SL_DIVIDE_UP(part->block_row_tiles * part->column_tiles, SL_MATVEC_WARPS);
    int fitting = SL_MAX(1, (gpu->preferred_shared_bytes - fixed) / stage);
    part->stages = SL_MIN(SL_MIN(useful, fitting), SL_MATVEC_MAX_STAGES);
    return fixed + part->stages * stage;
}

bool sl_plan_matvec(sl_tiled_matrix *matrix, const sl_gpu_traits *gpu) {
    for (int i = 0; i < matrix->part_count; i++) matrix->parts[i].block_row_tiles = 1;
    /* One block for each multiprocessor, with the largest share as small as it can be. */
    for (number_blocks(matrix); matrix->blocks > gpu->multiprocessors; number_blocks(matrix)) {
        sl_tiled_part *part = cheapest_to_grow(matrix);
        if (!part) break;
        part->block_row_tiles++;
    }
    matrix->shared_bytes = 0;
    for (int i = 0; i < matrix->part_count; i++) {
        int bytes = plan_ring(&matrix->parts[i], gpu);
        matrix->shared_bytes = SL_MAX(matrix->shared_bytes, bytes);
    }
    return matrix->shared_bytes <= gpu->block_shared_bytes;
}
