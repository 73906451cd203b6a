/* Tiles of F32, F16, BF16 or Q8_0 weights times fp32 activations. The weights are widened exactly,
 * and each output is one fp32 sum in order of column, however many rows are taken together. */
#include "backend/cpu/kernels/set.h"

/* Rows whose sums fit in registers together. */
enum { MANY_ROWS = LANES == 16 ? 8 : 6, FEW_ROWS = 4 };

/* The bytes of one weight, and of the scale that comes before a group of them. */
SL_INLINE size_t value_bytes(sl_type type) {
    return type == SL_F32 ? sizeof(float) : type == SL_Q8_0 ? sizeof(int8_t) : sizeof(uint16_t);
}

SL_INLINE size_t scale_bytes(sl_type type) {
    return type == SL_Q8_0 ? sizeof(uint16_t) : 0;
}

SL_INLINE const char *group_at(sl_type type, const sl_product *product, size_t tile, size_t first) {
    size_t group = (tile * product->columns + first) / SL_GROUP;
    return (const char *)product->tiles +
           group * TILE_ROWS * (scale_bytes(type) + SL_GROUP * value_bytes(type));
}

SL_INLINE vfloat load_weights(sl_type type, const char *weights, vfloat scale) {
    if (type == SL_Q8_0) return scale * v_load_bytes(weights);
    if (type == SL_F16) return v_load_f16(weights);
    return type == SL_BF16 ? v_load_bf16(weights) : v_load(weights);
}

/* Adds `count` columns, all of one group, to the sums of the `rows` rows at `x`. */
SL_INLINE void add_columns(sl_type type, const sl_product *product, int tile, size_t first,
                           size_t count, const float *x, int rows, tile_column *sums) {
    const char *weights = group_at(type, product, tile, first);
    tile_column scales = {{0}};
    SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++, weights += LANES * scale_bytes(type))
        if (type == SL_Q8_0) scales[v] = v_load_f16(weights);
    size_t stride = product->columns, column_bytes = TILE_ROWS * value_bytes(type);
    weights += first % SL_GROUP * column_bytes;
    if (rows == 1) prefetch_after(weights, count * column_bytes, MANY_STREAMS);
    for (size_t i = 0; i < count; i++) {
        if (rows > 1) prefetch_after(weights, column_bytes, ONE_STREAM);
        SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++, weights += LANES * value_bytes(type)) {
            vfloat w = load_weights(type, weights, scales[v]);
            SL_UNROLLED_FOR (int r = 0; r < rows; r++)
                sums[r][v] = v_fma(w, v_splat(x[r * stride + first + i]), sums[r][v]);
        }
    }
}

SL_INLINE void multiply_one_row(sl_type type, const sl_product *product) {
    /* The columns taken from one tile's stream before the next has its turn. */
    const int span = type == SL_Q8_0 ? 8 : 32 / LANES, tiles = tile_count(product);
    tile_column sums[SL_PRODUCT_TILES] = {{{0}}};
    for (int first = 0; first < product->columns; first += span)
        for (int tile = 0; tile < tiles; tile++) {
            tile_column held = {sums[tile][0], sums[tile][1]};
            add_columns(type, product, tile, first, span, product->values, 1, &held);
            SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) sums[tile][v] = held[v];
        }
    for (int tile = 0; tile < tiles; tile++) write_sums(product, tile, 0, sums[tile]);
}

SL_INLINE void multiply_rows(sl_type type, const sl_product *product, int tile, int first_row,
                             int rows) {
    const float *x = product->values + (size_t)first_row * product->columns;
    tile_column sums[MANY_ROWS];
    SL_UNROLLED_FOR (int r = 0; r < rows; r++)
        SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = (vfloat){0};
    for (int first = 0; first < product->columns; first += SL_GROUP)
        add_columns(type, product, tile, first, SL_GROUP, x, rows, sums);
    SL_UNROLLED_FOR (int r = 0; r < rows; r++) write_sums(product, tile, first_row + r, sums[r]);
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
    else if (product->type == SL_Q8_0)
        multiply(SL_Q8_0, product);
    else
        multiply(SL_F32, product);
}
