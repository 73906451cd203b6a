#include "backend/cpu/matrix.h"

#include <string.h>

static size_t part_bytes(const sl_tensor *part) {
    return SL_ROUND_UP((size_t)part->rows, SL_MAX_TILE_ROWS) *
           sl_tiled_row_bytes(part->type, part->columns);
}

static size_t expert_bytes(const sl_stack *stack) {
    size_t bytes = 0;
    for (int i = 0; i < stack->count; i++) bytes += part_bytes(&stack->parts[i]);
    return SL_ROUND_UP(bytes, SL_CACHE_LINE);
}

static int expert_count(const sl_stack *stack) {
    return SL_MAX(stack->experts, 1);
}

size_t sl_tiled_bytes(const sl_stack *stack) {
    return expert_count(stack) * expert_bytes(stack);
}

static char *tile_at(const sl_cpu_matrix *matrix, int expert, int part, int row) {
    return matrix->tiles[part] + expert * matrix->expert_bytes +
           row * sl_tiled_row_bytes(matrix->stack.parts[part].type, matrix->columns);
}

static void pack_part(const sl_cpu_team *team, const sl_cpu_matrix *matrix, int part) {
    const sl_stack *stack = &matrix->stack;
    int tile_rows = team->kernels->tile_rows;
#pragma omp parallel for collapse(2) num_threads(team->threads)
    for (int expert = 0; expert < expert_count(stack); expert++)
        for (int row = 0; row < stack->parts[part].rows; row += tile_rows) {
            sl_stack one = sl_expert_of(stack, expert);
            sl_pack_tile(&one.parts[part], row, tile_rows, tile_at(matrix, expert, part, row));
        }
}

sl_cpu_matrix sl_tile(const sl_cpu_team *team, const sl_stack *stack, void *memory) {
    sl_cpu_matrix matrix = {.stack = *stack,
                            .columns = stack->parts[0].columns,
                            .terms = team->terms,
                            .expert_bytes = expert_bytes(stack)};
    char *tiles = memory;
    for (int i = 0; i < stack->count; i++) {
        const sl_tensor *part = &stack->parts[i];
        matrix.tiles[i] = tiles;
        matrix.outputs += part->rows;
        matrix.reads_quantized |= sl_has_few_bits(part->type);
        matrix.reads_values |= !sl_has_few_bits(part->type);
        pack_part(team, &matrix, i);
        tiles += part_bytes(part);
    }
    return matrix;
}

sl_cpu_matrix sl_first_outputs(const sl_cpu_matrix *matrix, int count) {
    sl_cpu_matrix top = *matrix;
    top.outputs = top.stack.parts[0].rows = count;
    return top;
}

static float *values_of(const sl_cpu_matrix *matrix, const sl_activations *x, size_t row) {
    return x->values + row * matrix->columns;
}

static size_t quantized_groups(const sl_cpu_matrix *matrix) {
    return (size_t)matrix->terms * matrix->columns / SL_GROUP;
}

static sl_quantized *quantized_of(const sl_cpu_matrix *matrix, const sl_activations *x,
                                  size_t row) {
    return x->quantized + row * quantized_groups(matrix);
}

void sl_quantize_for(const sl_cpu_team *team, const sl_cpu_matrix *matrix, const sl_activations *x,
                     int row) {
    if (matrix->reads_quantized)
        team->kernels->quantize(values_of(matrix, x, row), matrix->columns, matrix->terms,
                                quantized_of(matrix, x, row));
}

void sl_copy_for(const sl_cpu_matrix *matrix, const sl_activations *from, int from_row,
                 const sl_activations *to, int to_row) {
    if (matrix->reads_values)
        memcpy(values_of(matrix, to, to_row), values_of(matrix, from, from_row),
               matrix->columns * sizeof(float));
    if (matrix->reads_quantized)
        memcpy(quantized_of(matrix, to, to_row), quantized_of(matrix, from, from_row),
               quantized_groups(matrix) * sizeof(sl_quantized));
}

/* A product, with the outputs of each part cut into bands that threads take one at a time. */
typedef struct {
    const sl_kernels *kernels;
    const sl_cpu_matrix *matrix;
    const sl_activations *x;
    bool add;
    float *out;
    int band_height, bands;
} banded_product;

/* Mat-vecs want many tiles at once, but each thread should still get two bands. */
static banded_product cut_into_bands(const sl_cpu_team *team, const sl_cpu_matrix *matrix,
                                     const sl_activations *x, int mat_vecs, bool add, float *out) {
    int tile_rows = team->kernels->tile_rows;
    int tiles = matrix->outputs / tile_rows * mat_vecs / (2 * team->threads);
    int height = tile_rows * SL_MAX(1, SL_MIN(tiles, SL_PRODUCT_TILES)), bands = 0;
    for (int i = 0; i < matrix->stack.count; i++)
        bands += SL_DIVIDE_UP(matrix->stack.parts[i].rows, height);
    return (banded_product){team->kernels, matrix, x, add, out, height, bands};
}

static void multiply_band(const banded_product *whole, sl_row_group group, int band) {
    const sl_cpu_matrix *matrix = whole->matrix;
    const sl_tensor *parts = matrix->stack.parts;
    float *out = whole->out + (size_t)group.first * matrix->outputs;
    int height = whole->band_height, part = 0;
    for (; band * height >= parts[part].rows; part++) {
        band -= SL_DIVIDE_UP(parts[part].rows, height);
        out += parts[part].rows;
    }
    int first = band * height;
    sl_product product = {.type = parts[part].type,
                          .tiles = tile_at(matrix, group.expert, part, first),
                          .outputs = SL_MIN(height, parts[part].rows - first),
                          .columns = matrix->columns,
                          .rows = group.rows,
                          .terms = matrix->terms,
                          .quantized = quantized_of(matrix, whole->x, group.first),
                          .values = values_of(matrix, whole->x, group.first),
                          .out = out + first,
                          .out_stride = matrix->outputs,
                          .add = whole->add};
    if (sl_has_few_bits(product.type))
        whole->kernels->multiply_codes(&product);
    else
        whole->kernels->multiply_floats(&product);
}

void sl_share_product(const sl_cpu_team *team, const sl_cpu_matrix *matrix, const sl_activations *x,
                      bool add, float *out) {
    banded_product whole = cut_into_bands(team, matrix, x, x->rows == 1, add, out);
#pragma omp for collapse(2) schedule(guided) nowait
    for (int row = 0; row < x->rows; row += SL_PRODUCT_ROWS)
        for (int band = 0; band < whole.bands; band++) { /* these rows stay in L2 as bands pass */
            sl_row_group group = {.first = row, .rows = SL_MIN(SL_PRODUCT_ROWS, x->rows - row)};
            multiply_band(&whole, group, band);
        }
}

/* Groups differ in size, so each band is dealt singly. */
void sl_share_grouped_product(const sl_cpu_team *team, const sl_cpu_matrix *matrix,
                              const sl_activations *x, const sl_row_group *groups, int group_count,
                              float *out) {
    banded_product whole = cut_into_bands(team, matrix, x, group_count, false, out);
#pragma omp for collapse(2) schedule(dynamic) nowait
    for (int group = 0; group < group_count; group++)
        for (int band = 0; band < whole.bands; band++) multiply_band(&whole, groups[group], band);
}

void sl_multiply(const sl_cpu_team *team, const sl_cpu_matrix *matrix, const sl_activations *x,
                 bool add, float *out) {
#pragma omp parallel num_threads(team->threads)
    sl_share_product(team, matrix, x, add, out);
}
