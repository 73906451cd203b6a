/* Tiles of F32, F16 or BF16 weights times fp32 activations. Each output is one fp32 sum in order
 * of column, however many rows are taken together. */
#include "backend/cpu/kernels/set.h"

/* Rows whose sums fit in registers together. */
enum { MANY_ROWS = LANES == 16 ? 8 : 6, FEW_ROWS = 4 };

SL_INLINE vfloat load_weights(sl_type type, const char *weights) {
    if (type == SL_F16) return v_load_f16(weights);
    return type == SL_BF16 ? v_load_bf16(weights) : v_load(weights);
}

/* Of one column of a tile. */
SL_INLINE size_t column_bytes(sl_type type) {
    return TILE_ROWS * (type == SL_F32 ? sizeof(float) : sizeof(uint16_t));
}

SL_INLINE const char *column_at(sl_type type, const sl_product *product, size_t tile,
                                size_t column) {
    return (const char *)product->tiles + (tile * product->columns + column) * column_bytes(type);
}

/* `x` has the rows' values for the column, `stride` apart. */
SL_INLINE void add_column(sl_type type, const char *weights, const float *x, size_t stride,
                          int rows, tile_column *sums) {
    SL_UNROLLED_FOR (size_t v = 0; v < TILE_VECTORS; v++) {
        vfloat w = load_weights(type, weights + v * column_bytes(type) / TILE_VECTORS);
        SL_UNROLLED_FOR (int r = 0; r < rows; r++)
            sums[r][v] = v_fma(w, v_splat(x[r * stride]), sums[r][v]);
    }
}

SL_INLINE void multiply_one_row(sl_type type, const sl_product *product) {
    enum { SPAN = 32 / LANES }; /* columns from one stream before the next has its turn */
    int tiles = tile_count(product);
    tile_column sums[SL_PRODUCT_TILES] = {{{0}}};
    for (int first = 0; first < product->columns; first += SPAN)
        for (int tile = 0; tile < tiles; tile++) {
            prefetch_after(column_at(type, product, tile, first), SPAN * column_bytes(type),
                           MANY_STREAMS);
            tile_column held = {sums[tile][0], sums[tile][1]};
            SL_UNROLLED_FOR (size_t i = 0; i < SPAN; i++)
                add_column(type, column_at(type, product, tile, first + i),
                           product->values + first + i, 0, 1, &held);
            SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) sums[tile][v] = held[v];
        }
    for (int tile = 0; tile < tiles; tile++) write_sums(product, tile, 0, sums[tile]);
}

SL_INLINE void multiply_rows(sl_type type, const sl_product *product, int tile, int first,
                             int rows) {
    size_t columns = product->columns;
    tile_column sums[MANY_ROWS];
    SL_UNROLLED_FOR (int r = 0; r < rows; r++)
        SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = (vfloat){0};
    for (size_t column = 0; column < columns; column++) {
        const char *weights = column_at(type, product, tile, column);
        prefetch_after(weights, column_bytes(type), ONE_STREAM);
        add_column(type, weights, product->values + first * columns + column, columns, rows, sums);
    }
    SL_UNROLLED_FOR (int r = 0; r < rows; r++) write_sums(product, tile, first + r, sums[r]);
}

SL_INLINE void multiply(sl_type type, const sl_product *product) {
    if (product->rows == 1) {
        multiply_one_row(type, product);
        return;
    }
    for (int tile = 0; tile < tile_count(product); tile++) {
        int row = 0, end = product->rows;
        for (; row + MANY_ROWS <= end; row += MANY_ROWS)
            multiply_rows(type, product, tile, row, MANY_ROWS);
        for (; row + FEW_ROWS <= end; row += FEW_ROWS)
            multiply_rows(type, product, tile, row, FEW_ROWS);
        for (; row < end; row++) multiply_rows(type, product, tile, row, 1);
    }
}

void SL_SIMD_NAME(sl_multiply_floats)(const sl_product *product) {
    if (product->type == SL_F16)
        multiply(SL_F16, product);
    else if (product->type == SL_BF16)
        multiply(SL_BF16, product);
    else
        multiply(SL_F32, product);
}
