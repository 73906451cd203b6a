/* A stack of weights in tiles (see tiles.h), and its products with many threads. */
#ifndef SL_BACKEND_CPU_MATRIX_H
#define SL_BACKEND_CPU_MATRIX_H

#include "backend/cpu/kernels.h"

typedef struct {
    const sl_kernels *kernels;
    int threads;
} sl_cpu_team;

typedef struct {
    sl_stack stack;
    int columns, outputs;
    bool has_k_quants;
    char *tiles[SL_MAX_STACKED];
} sl_tiled_matrix;

/* Rows of activations, as sl_product takes them. */
typedef struct {
    int rows;
    float *values;
    sl_quantized *quantized;
} sl_activations;

/* A multiple of SL_CACHE_LINE, and the same for every set. */
size_t sl_tiled_bytes(const sl_stack *stack);

/* Copies the stack into `memory`, which has sl_tiled_bytes. */
sl_tiled_matrix sl_tile(const sl_cpu_team *team, const sl_stack *stack, void *memory);

/* Brings a row of `x.quantized` up to date with its values, if the matrix will read it. */
void sl_quantize_for(const sl_cpu_team *team, const sl_tiled_matrix *matrix,
                     const sl_activations *x, int row);

/* out[rows][outputs] = matrix * x, or with `add`, out += matrix * x. */
void sl_multiply(const sl_cpu_team *team, const sl_tiled_matrix *matrix, const sl_activations *x,
                 bool add, float *out);

#endif
