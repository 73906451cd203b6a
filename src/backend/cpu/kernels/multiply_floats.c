/* A tile of F32, F16 or BF16 weights times fp32 activations. Each output is one fp32 sum in order
 * of column, however many rows are taken together. */
#include "backend/cpu/kernels/set.h"

/* Rows whose sums fit in registers together. */
enum { MANY_ROWS = LANES == 16 ? 8 : 6, FEW_ROWS = 4 };

SL_INLINE vfloat load_weights(sl_type type, const char *weights) {
    if (type == SL_F16) return v_load_f16(weights);
    return type == SL_BF16 ? v_load_bf16(weights) : v_load(weights);
}

SL_INLINE void multiply_rows(sl_type type, const sl_product *product, int first, int rows) {
    const int vector_bytes = LANES * (type == SL_F32 ? 4 : 2);
    size_t columns = product->columns;
    const float *x = product->values + first * columns;
    const char *weights = product->tile;
    tile_column sums[MANY_ROWS];
    SL_UNROLL for (int r = 0; r < rows; r++) SL_UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        sums[r][v] = (vfloat){0};
    for (size_t column = 0; column < columns; column++) {
        prefetch_ahead(weights, TILE_VECTORS * vector_bytes);
        SL_UNROLL for (int v = 0; v < TILE_VECTORS; v++, weights += vector_bytes) {
            vfloat w = load_weights(type, weights);
            SL_UNROLL for (int r = 0; r < rows; r++) sums[r][v] =
                v_fma(w, v_splat(x[r * columns + column]), sums[r][v]);
        }
    }
    SL_UNROLL for (int r = 0; r < rows; r++) write_sums(product, first + r, sums[r]);
}

SL_INLINE void multiply(sl_type type, const sl_product *product) {
    int row = 0, end = product->rows;
    for (; row + MANY_ROWS <= end; row += MANY_ROWS) multiply_rows(type, product, row, MANY_ROWS);
    for (; row + FEW_ROWS <= end; row += FEW_ROWS) multiply_rows(type, product, row, FEW_ROWS);
    for (; row < end; row++) multiply_rows(type, product, row, 1);
}

void SL_SIMD_NAME(sl_multiply_floats)(const sl_product *product) {
    if (product->type == SL_F16)
        multiply(SL_F16, product);
    else if (product->type == SL_BF16)
        multiply(SL_BF16, product);
    else
        multiply(SL_F32, product);
}
