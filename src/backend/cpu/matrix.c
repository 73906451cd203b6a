#include "backend/cpu/matrix.h"

static size_t part_bytes(const sl_tensor *part) {
    return SL_ROUND_UP((size_t)part->rows, SL_MAX_TILE_ROWS) *
           sl_row_bytes(part->type, part->columns);
}

size_t sl_tiled_bytes(const sl_stack *stack) {
    size_t bytes = 0;
    for (int i = 0; i < stack->count; i++) bytes += part_bytes(&stack->parts[i]);
    return bytes;
}

sl_tiled_matrix sl_tile(const sl_cpu_team *team, const sl_stack *stack, void *memory) {
    sl_tiled_matrix matrix = {.stack = *stack, .columns = stack->parts[0].columns};
    int tile_rows = team->kernels->tile_rows;
    char *tiles = memory;
    for (int i = 0; i < stack->count; i++) {
        const sl_tensor *part = &stack->parts[i];
#pragma omp parallel for num_threads(team->threads)
        for (int row = 0; row < part->rows; row += tile_rows)
            sl_pack_tile(part, row, tile_rows,
                         tiles + row * sl_row_bytes(part->type, part->columns));
        matrix.tiles[i] = tiles;
        matrix.outputs += part->rows;
        matrix.has_k_quants |= sl_is_k_quant(part->type);
        tiles += part_bytes(part);
    }
    return matrix;
}

void sl_quantize_for(const sl_cpu_team *team, const sl_tiled_matrix *matrix,
                     const sl_activations *x, int row) {
    size_t at = (size_t)row * matrix->columns;
    if (matrix->has_k_quants)
        team->kernels->quantize(x->values + at, matrix->columns, x->quantized + at / SL_GROUP);
}

/* Completes `product` for a band of `height` outputs, counted through all the parts, and runs it.
 */
static void multiply_band(const sl_kernels *kernels, const sl_tiled_matrix *matrix, int band,
                          int height, sl_product *product) {
    const sl_tensor *part = matrix->stack.parts;
    for (; band * height >= part->rows; part++) {
        band -= SL_DIVIDE_UP(part->rows, height);
        product->out += part->rows;
    }
    int first = band * height;
    product->type = part->type;
    product->tiles =
        matrix->tiles[part - matrix->stack.parts] + first * sl_row_bytes(part->type, part->columns);
    product->outputs = SL_MIN(height, part->rows - first);
    product->out += first;
    (sl_is_k_quant(part->type) ? kernels->multiply_codes : kernels->multiply_floats)(product);
}

/* A mat-vec wants many tiles at once, but each thread should still get two bands. */
static int band_height(const sl_cpu_team *team, const sl_tiled_matrix *matrix, int rows) {
    int tile_rows = team->kernels->tile_rows;
    int tiles = rows == 1 ? matrix->outputs / tile_rows / (2 * team->threads) : 1;
    return tile_rows * SL_MAX(1, SL_MIN(tiles, SL_PRODUCT_TILES));
}

void sl_multiply(const sl_cpu_team *team, const sl_tiled_matrix *matrix, const sl_activations *x,
                 bool add, float *out) {
    int height = band_height(team, matrix, x->rows), bands = 0;
    for (int i = 0; i < matrix->stack.count; i++)
        bands += SL_DIVIDE_UP(matrix->stack.parts[i].rows, height);
#pragma omp parallel for collapse(2) schedule(guided) num_threads(team->threads)
    for (int row = 0; row < x->rows; row += SL_PRODUCT_ROWS)
        for (int band = 0; band < bands; band++) { /* these rows stay in L2 as the bands pass */
            size_t at = (size_t)row * matrix->columns;
            sl_product product = {.columns = matrix->columns,
                                  .rows = SL_MIN(SL_PRODUCT_ROWS, x->rows - row),
                                  .values = x->values + at,
                                  .quantized = x->quantized + at / SL_GROUP,
                                  .out = out + (size_t)row * matrix->outputs,
                                  .out_stride = matrix->outputs,
                                  .add = add};
            multiply_band(team->kernels, matrix, band, height, &product);
        }
}
