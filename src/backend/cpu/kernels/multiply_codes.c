/* Tiles of weights of few bits times 8-bit activations.
 *
 * Mapping:  one row is bound by memory, and takes a group from each tile in turn. More rows are
 *           bound by arithmetic, and share a panel of one tile that is unpacked once, into L1.
 * Numerics: sums within a group are exact integers. Groups are added in fp32 in order of column,
 *           by the same function on both paths. Each term of a row is summed as a row of its
 *           own, and the terms are added last. */
#include "backend/cpu/kernels/unpack.h"

enum {
    PANEL_GROUPS = 2 * SL_K_GROUPS,
    MANY_ROWS = 4, /* whose sums fit in registers together */
    FEW_ROWS = 2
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
                *sum = dot_step(bits, *sum, weights->codes[step][v], four + (vword){0});
                if (closes && !PARTIALS_ARE_WIDE) dots[r][v] += dot_widen(*sum);
            }
        }
    }
}

/* -centre times the sum of a span's codes */
SL_INLINE vint centring(int centre, const sl_quantized *x, int span) {
    vint usual = x->centring[span] + (vint){0};
    if (centre == 0 || centre >= SL_CENTRE) return usual * (centre / SL_CENTRE);
    return usual >> __builtin_ctz(SL_CENTRE / centre);
}

SL_INLINE void add_group(sl_type type, const weight_group *weights, const sl_quantized *x,
                         size_t stride, int rows, tile_column *sums) {
    const sl_code_format format = unpacked_format(type);
    const int steps = SL_GROUP_STEPS / format.parts;
    SL_UNROLLED_FOR (int part = 0; part < format.parts; part++) {
        int span = format.parts == 1 ? SL_WHOLE_GROUP : part;
        tile_dots dots[MANY_ROWS];
        SL_UNROLLED_FOR (int r = 0; r < rows; r++)
            SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                dots[r][v] = centring(format.centre, &x[r * stride], span);
        add_dots(format.bits, weights, part * steps, steps, x, stride, rows, dots);
        SL_UNROLLED_FOR (int r = 0; r < rows; r++)
            SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) {
                vfloat scale = weights->scales[part][v] * x[r * stride].scale;
                sums[r][v] = v_fma(v_from_ints(dots[r][v]), scale, sums[r][v]);
                if (format.has_minimums)
                    sums[r][v] = v_fma(-weights->minimums[part][v],
                                       v_splat(x[r * stride].sums[span]), sums[r][v]);
            }
    }
}

/* Unpacks a tile's group, and prefetches as many bytes from further on. */
SL_INLINE void fetch(sl_type type, const sl_product *product, size_t tile, size_t group,
                     streams reading, weight_group *weights) {
    const sl_code_format format = sl_code_format_of(type);
    size_t bytes = sl_code_block_bytes(format) * TILE_ROWS, share = bytes / format.groups;
    size_t index = (tile * (product->columns / SL_GROUP) + group) / format.groups;
    const char *block = (const char *)product->tiles + index * bytes;
    group %= format.groups;
    prefetch_after(block + group * share, share, reading);
    unpack(type, block, group, weights);
}

static void write_terms(const sl_product *product, int tile, int row, tile_column *terms) {
    for (int term = 1; term < product->terms; term++)
        SL_UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) terms[0][v] += terms[term][v];
    write_sums(product, tile, row, terms[0]);
}

SL_INLINE void multiply_one_row(sl_type type, int terms, const sl_product *product) {
    int groups = product->columns / SL_GROUP, tiles = tile_count(product);
    tile_column sums[SL_PRODUCT_TILES][SL_MAX_TERMS] = {{{{0}}}};
    for (int group = 0; group < groups; group++)
        for (int tile = 0; tile < tiles; tile++) {
            weight_group weights;
            fetch(type, product, tile, group, MANY_STREAMS, &weights);
            add_group(type, &weights, product->quantized + group, groups, terms, sums[tile]);
        }
    for (int tile = 0; tile < tiles; tile++) write_terms(product, tile, 0, sums[tile]);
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
    int all_groups = product->columns / SL_GROUP, rows = product->rows * product->terms;
    size_t stride = all_groups;
    weight_group panel[PANEL_GROUPS];
    tile_column sums[SL_PRODUCT_ROWS * SL_MAX_TERMS];
    memset(sums, 0, rows * sizeof sums[0]);
    for (int first = 0; first < all_groups; first += PANEL_GROUPS) {
        int groups = SL_MIN(PANEL_GROUPS, all_groups - first), row = 0;
        for (int i = 0; i < groups; i++)
            fetch(type, product, tile, first + i, ONE_STREAM, &panel[i]);
        const sl_quantized *x = product->quantized + first;
        for (; row + MANY_ROWS <= rows; row += MANY_ROWS)
            add_panel(type, panel, groups, x + row * stride, stride, MANY_ROWS, sums + row);
        for (; row + FEW_ROWS <= rows; row += FEW_ROWS)
            add_panel(type, panel, groups, x + row * stride, stride, FEW_ROWS, sums + row);
        if (row < rows) add_panel(type, panel, groups, x + row * stride, stride, 1, sums + row);
    }
    for (int row = 0; row < product->rows; row++)
        write_terms(product, tile, row, sums + (size_t)row * product->terms);
}

SL_SPECIALIZED void multiply(sl_type type, const sl_product *product) {
    if (product->rows > 1)
        for (int tile = 0; tile < tile_count(product); tile++) multiply_rows(type, product, tile);
    else if (product->terms == 1)
        multiply_one_row(type, 1, product);
    else
        multiply_one_row(type, SL_MAX_TERMS, product);
}

// clang-format off
#define EACH_TYPE(X) \
    X(SL_Q4_0) X(SL_Q4_1) X(SL_Q5_0) X(SL_Q5_1) X(SL_IQ4_NL) X(SL_MXFP4) \
    X(SL_Q2_K) X(SL_Q3_K) X(SL_Q4_K) X(SL_Q5_K) X(SL_Q6_K) X(SL_IQ4_XS) X(SL_IQ3_S)
#define DEFINE(type) static void multiply_##type(const sl_product *p) { multiply(type, p); }
#define LIST(type) [type] = multiply_##type,
// clang-format on

EACH_TYPE(DEFINE)

void SL_SIMD_NAME(sl_multiply_codes)(const sl_product *product) {
    static void (*const by_type[SL_TYPE_COUNT])(const sl_product *) = {EACH_TYPE(LIST)};
    by_type[product->type](product);
}
