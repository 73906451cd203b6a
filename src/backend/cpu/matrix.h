/* A stack of weights in tiles (see tiles.h), and its products with many threads. */
#ifndef SL_BACKEND_CPU_MATRIX_H
#define SL_BACKEND_CPU_MATRIX_H

#include "backend/cpu/kernels.h"

typedef struct {
    const sl_kernels *kernels;
    int threads;
    int terms; /* of quantized activations */
} sl_cpu_team;

typedef struct {
    sl_stack stack;
    int columns, outputs, terms;
    bool reads_values, reads_quantized; /* of its activations */
    char *tiles[SL_MAX_STACKED];        /* of the first expert */
    size_t expert_bytes;
} sl_cpu_matrix;

/* Rows of activations, as sl_product takes them. */
typedef struct {
    int rows;
    float *values;
    sl_quantized *quantized;
} sl_activations;

/* Up to SL_PRODUCT_ROWS consecutive rows that meet the same expert. */
typedef struct {
    int expert, first, rows;
} sl_row_group;

/* A multiple of SL_CACHE_LINE, and the same for every set. */
size_t sl_tiled_bytes(const sl_stack *stack);

/* Copies the stack into `memory`, which has sl_tiled_bytes. */
sl_cpu_matrix sl_tile(const sl_cpu_team *team, const sl_stack *stack, void *memory);

/* The same matrix, of one part, with only its first outputs. */
sl_cpu_matrix sl_first_outputs(const sl_cpu_matrix *matrix, int count);

/* Brings a row of `x.quantized` up to date with its values, if the matrix will read it. */
void sl_quantize_for(const sl_cpu_team *team, const sl_cpu_matrix *matrix, const sl_activations *x,
                     int row);

/* Copies as much of a row as the matrix will read. */
void sl_copy_for(const sl_cpu_matrix *matrix, const sl_activations *from, int from_row,
                 const sl_activations *to, int to_row);

/* out[rows][outputs] = matrix * x, or with `add`, out += matrix * x. */
void sl_multiply(const sl_cpu_team *team, const sl_cpu_matrix *matrix, const sl_activations *x,
                 bool add, float *out);

/* The calling thread's share of a product. Every thread of a parallel region makes the same call,
 * and none waits for the others. */
void sl_share_product(const sl_cpu_team *team, const sl_cpu_matrix *matrix, const sl_activations *x,
                      bool add, float *out);
void sl_share_grouped_product(const sl_cpu_team *team, const sl_cpu_matrix *matrix,
                              const sl_activations *x, const sl_row_group *groups, int group_count,
                              float *out);

#endif
