#include "backend/cuda/layout.h"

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
        int columns = part->tile_columns =
            sl_types[part->type].block_values > 1 ? SL_SPAN_COLUMNS : SL_STEP_COLUMNS;
        part->row_tiles = SL_DIVIDE_UP(part->rows, SL_TILE_ROWS);
        part->column_tiles = sl_padded_columns(matrix.columns) / columns;
        part->tile_bytes = SL_TILE_ROWS * (int)sl_row_bytes(part->type, (size_t)columns);
        part->offset = matrix.bytes;
        size_t bytes = (size_t)part->row_tiles * part->column_tiles * part->tile_bytes;
        matrix.bytes += SL_ROUND_UP(bytes, SL_CUDA_ALIGNMENT);
    }
    return matrix;
}

sl_tiled_matrix sl_parts_of(const sl_tiled_matrix *matrix, bool quantized) {
    sl_tiled_matrix some = *matrix;
    some.part_count = 0;
    for (int i = 0; i < matrix->part_count; i++)
        if ((matrix->parts[i].tile_columns == SL_SPAN_COLUMNS) == quantized)
            some.parts[some.part_count++] = matrix->parts[i];
    return some;
}

sl_tiled_matrix sl_first_rows(const sl_tiled_matrix *matrix, int rows) {
    sl_tiled_matrix first = *matrix;
    first.rows = first.parts[0].rows = SL_MIN(rows, matrix->rows);
    first.parts[0].row_tiles = SL_DIVIDE_UP(first.rows, SL_TILE_ROWS);
    return first;
}
