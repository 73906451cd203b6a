#include "backend/cpu/matrix.h"

#include "weights/blocks.h"

#include <string.h>

/* Where a block has its 16-bit fields. Its other bytes are one run of words. */
static const struct {
    size_t halves_at, halves, words_at;
} layouts[SL_TYPE_COUNT] = {
    [SL_F32] = {0, 0, 0},
    [SL_F16] = {0, 1, 0},
    [SL_BF16] = {0, 1, 0},
    [SL_Q8_0] = {0, 1, offsetof(sl_block_q8_0, codes)},
    [SL_Q4_K] = {0, 2, offsetof(sl_block_q4_k, scales)},
    [SL_Q5_K] = {0, 2, offsetof(sl_block_q5_k, scales)},
    [SL_Q6_K] = {offsetof(sl_block_q6_k, d), 1, 0},
};

static size_t part_bytes(const sl_tensor *part) {
    return SL_ROUND_UP((size_t)part->rows, SL_MAX_TILE_ROWS) *
           sl_row_bytes(part->type, part->columns);
}

size_t sl_tiled_bytes(const sl_stack *stack) {
    size_t bytes = 0;
    for (int i = 0; i < stack->count; i++) bytes += part_bytes(&stack->parts[i]);
    return bytes;
}

/* Writes one field of `rows` rows side by side. */
static inline void gather(char *to, const char *from, size_t field_bytes, int rows, size_t stride) {
    for (int row = 0; row < rows; row++)
        memcpy(to + row * field_bytes, from + row * stride, field_bytes);
}

static void pack_tile(const sl_tensor *part, int first_row, int tile_rows, char *tiles) {
    size_t stride = sl_row_bytes(part->type, part->columns);
    size_t block_bytes = sl_types[part->type].block_bytes, halves = layouts[part->type].halves;
    size_t words = (block_bytes - halves * sizeof(uint16_t)) / sizeof(uint32_t);
    int rows = SL_MIN(tile_rows, part->rows - first_row);
    const char *first = (const char *)part->data + first_row * stride;
    char *to = tiles + first_row * stride;
    if (rows < tile_rows) memset(to, 0, tile_rows * stride);
    for (const char *block = first; block < first + stride; block += block_bytes) {
        const char *half = block + layouts[part->type].halves_at;
        const char *word = block + layouts[part->type].words_at;
        for (size_t i = 0; i < halves; i++, to += tile_rows * sizeof(uint16_t))
            gather(to, half + i * sizeof(uint16_t), sizeof(uint16_t), rows, stride);
        for (size_t i = 0; i < words; i++, to += tile_rows * sizeof(uint32_t))
            gather(to, word + i * sizeof(uint32_t), sizeof(uint32_t), rows, stride);
    }
}

sl_tiled_matrix sl_tile(const sl_cpu_team *team, const sl_stack *stack, void *memory) {
    sl_tiled_matrix matrix = {.stack = *stack, .columns = stack->parts[0].columns};
    int tile_rows = team->kernels->tile_rows;
    char *tiles = memory;
    for (int i = 0; i < stack->count; i++) {
        const sl_tensor *part = &stack->parts[i];
#pragma omp parallel for num_threads(team->threads)
        for (int row = 0; row < part->rows; row += tile_rows)
            pack_tile(part, row, tile_rows, tiles);
        matrix.tiles[i] = tiles;
        matrix.outputs += part->rows;
        matrix.has_codes |= sl_is_quantized(part->type);
        tiles += part_bytes(part);
    }
    return matrix;
}

void sl_quantize_for(const sl_cpu_team *team, const sl_tiled_matrix *matrix,
                     const sl_activations *x, int row) {
    size_t at = (size_t)row * matrix->columns;
    if (matrix->has_codes)
        team->kernels->quantize(x->values + at, matrix->columns, x->quantized + at / SL_GROUP);
}

static int tiles_in(const sl_tensor *part, const sl_kernels *kernels) {
    return SL_DIVIDE_UP(part->rows, kernels->tile_rows);
}

/* Completes `product` for a tile, counted through all the parts, and runs it. */
static void multiply_tile(const sl_kernels *kernels, const sl_tiled_matrix *matrix, int tile,
                          sl_product *product) {
    const sl_tensor *part = matrix->stack.parts;
    for (; tile >= tiles_in(part, kernels); part++) {
        tile -= tiles_in(part, kernels);
        product->out += part->rows;
    }
    int first = tile * kernels->tile_rows;
    product->type = part->type;
    product->tile =
        matrix->tiles[part - matrix->stack.parts] + first * sl_row_bytes(part->type, part->columns);
    product->outputs = SL_MIN(kernels->tile_rows, part->rows - first);
    product->out += first;
    (sl_is_quantized(part->type) ? kernels->multiply_codes : kernels->multiply_floats)(product);
}

void sl_multiply(const sl_cpu_team *team, const sl_tiled_matrix *matrix, const sl_activations *x,
                 bool add, float *out) {
    int tiles = 0;
    for (int i = 0; i < matrix->stack.count; i++)
        tiles += tiles_in(&matrix->stack.parts[i], team->kernels);
        /* A thread streams a long run of tiles past one block of rows, which stays in its L2. */
#pragma omp parallel for collapse(2) schedule(guided) num_threads(team->threads)
    for (int row = 0; row < x->rows; row += SL_PRODUCT_ROWS)
        for (int tile = 0; tile < tiles; tile++) {
            size_t at = (size_t)row * matrix->columns;
            sl_product product = {.columns = matrix->columns,
                                  .rows = SL_MIN(SL_PRODUCT_ROWS, x->rows - row),
                                  .values = x->values + at,
                                  .quantized = x->quantized + at / SL_GROUP,
                                  .out = out + (size_t)row * matrix->outputs,
                                  .out_stride = matrix->outputs,
                                  .add = add};
            multiply_tile(team->kernels, matrix, tile, &product);
        }
}
