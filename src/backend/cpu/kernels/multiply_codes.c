/* Tiles of K-quants times 8-bit activations.
 *
 * Mapping:  one row is bound by memory, and takes a group from each tile in turn. More rows are
 *           bound by arithmetic, and share a panel of one tile that is unpacked once, into L1.
 * Numerics: sums within a group are exact integers. Groups are added in fp32 in order of column,
 *           by the same function on both paths. */
#include "backend/cpu/kernels/unpack.h"

enum {
    PANEL_GROUPS = 2 * BLOCK_GROUPS,
    MANY_ROWS = 4 /* whose sums fit in registers together */
};

typedef vint tile_dots[TILE_VECTORS];

/* Adds the products of `steps` steps to the dots of `rows` rows, which are `stride` apart in x. */
SL_INLINE void add_dots(int bits, const weight_group *weights, int first_step, int steps,
                        const sl_quantized *x, size_t stride, int rows, tile_dots *dots) {
    tile_dots partials[MANY_ROWS];
    SL_UNROLLED_FOR (int i = 0; i < steps; i++) {
        size_t step = first_step + i;
        bool opens = i % steps_before_widening(bits) == 0;
        bool closes = (i + 1) % steps_before_widening(bits) == 0 || i + 1 == steps;
        SL_UNROLLED_FOR (int r = 0; r < rows; r++) {
            uint32_t four;
            memcpy(&four, x[r * stride].codes + 4 * step, sizeof four);
            SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) {
                vint *sum = PARTIALS_ARE_WIDE ? &dots[r][v] : &partials[r][v];
                if (opens && !PARTIALS_ARE_WIDE) *sum = (vint){0};
                *sum = dot_step(*sum, weights->codes[step][v], four + (vword){0});
                if (closes && !PARTIALS_ARE_WIDE) dots[r][v] += dot_widen(*sum);
            }
        }
    }
}

SL_INLINE void add_group(sl_type type, const weight_group *weights, const sl_quantized *x,
                         size_t stride, int rows, tile_column *sums) {
    const int parts = type == SL_Q6_K ? 2 : 1, steps = SL_GROUP_STEPS / parts;
    SL_UNROLLED_FOR (int part = 0; part < parts; part++) {
        tile_dots dots[MANY_ROWS];
        SL_UNROLLED_FOR (int r = 0; r < rows; r++)
            SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                dots[r][v] = (has_minimums(type) ? 0 : x[r * stride].centring[part]) + (vint){0};
        add_dots(code_bits(type), weights, part * steps, steps, x, stride, rows, dots);
        SL_UNROLLED_FOR (int r = 0; r < rows; r++)
            SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) {
                vfloat scale = weights->scales[part][v] * x[r * stride].scale;
                sums[r][v] = v_fma(v_from_ints(dots[r][v]), scale, sums[r][v]);
                if (has_minimums(type))
                    sums[r][v] =
                        v_fma(-weights->scales[1][v], v_splat(x[r * stride].sum), sums[r][v]);
            }
    }
}

SL_INLINE const char *block_with(sl_type type, const sl_product *product, size_t tile,
                                 size_t group) {
    size_t block = (tile * (product->columns / SL_GROUP) + group) / BLOCK_GROUPS;
    return (const char *)product->tiles + block * block_bytes(type) * TILE_ROWS;
}

/* Unpacks a tile's group, and prefetches as many bytes from further on. */
SL_INLINE void fetch(sl_type type, const sl_product *product, int tile, size_t group,
                     streams reading, weight_group *weights) {
    const char *block = block_with(type, product, tile, group);
    size_t share = block_bytes(type) * TILE_ROWS / BLOCK_GROUPS;
    group %= BLOCK_GROUPS;
    prefetch_after(block + group * share, share, reading);
    unpack(type, block, group, weights);
}

SL_INLINE void multiply_one_row(sl_type type, const sl_product *product) {
    int groups = product->columns / SL_GROUP, tiles = tile_count(product);
    tile_column sums[SL_PRODUCT_TILES] = {{{0}}};
    for (int group = 0; group < groups; group++)
        for (int tile = 0; tile < tiles; tile++) {
            weight_group weights;
            fetch(type, product, tile, group, MANY_STREAMS, &weights);
            add_group(type, &weights, product->quantized + group, 0, 1, &sums[tile]);
        }
    for (int tile = 0; tile < tiles; tile++) write_sums(product, tile, 0, sums[tile]);
}

SL_INLINE void add_panel(sl_type type, const weight_group *panel, int groups, const sl_quantized *x,
                         size_t stride, int rows, tile_column *sums) {
    tile_column held[MANY_ROWS];
    SL_UNROLLED_FOR (int r = 0; r < rows; r++)
        SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) held[r][v] = sums[r][v];
    for (int group = 0; group < groups; group++)
        add_group(type, &panel[group], x + group, stride, rows, held);
    SL_UNROLLED_FOR (int r = 0; r < rows; r++)
        SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = held[r][v];
}

SL_INLINE void multiply_rows(sl_type type, const sl_product *product, int tile) {
    int all_groups = product->columns / SL_GROUP, rows = product->rows;
    size_t stride = all_groups;
    weight_group panel[PANEL_GROUPS];
    tile_column sums[SL_PRODUCT_ROWS];
    memset(sums, 0, rows * sizeof sums[0]);
    for (int first = 0; first < all_groups; first += PANEL_GROUPS) {
        int groups = SL_MIN(PANEL_GROUPS, all_groups - first), row = 0;
        for (int i = 0; i < groups; i++)
            fetch(type, product, tile, first + i, ONE_STREAM, &panel[i]);
        const sl_quantized *x = product->quantized + first;
        for (; row + MANY_ROWS <= rows; row += MANY_ROWS)
            add_panel(type, panel, groups, x + row * stride, stride, MANY_ROWS, sums + row);
        for (; row < rows; row++)
            add_panel(type, panel, groups, x + row * stride, stride, 1, sums + row);
    }
    for (int row = 0; row < rows; row++) write_sums(product, tile, row, sums[row]);
}

SL_INLINE void multiply(sl_type type, const sl_product *product) {
    if (product->rows == 1)
        multiply_one_row(type, product);
    else
        for (int tile = 0; tile < tile_count(product); tile++) multiply_rows(type, product, tile);
}

void SL_SIMD_NAME(sl_multiply_codes)(const sl_product *product) {
    if (product->type == SL_Q4_K)
        multiply(SL_Q4_K, product);
    else if (product->type == SL_Q5_K)
        multiply(SL_Q5_K, product);
    else
        multiply(SL_Q6_K, product);
}
