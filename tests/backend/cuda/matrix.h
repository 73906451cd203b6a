/* Random tiled matrices on the GPU, with their values on the host. */
#ifndef TESTS_BACKEND_CUDA_MATRIX_H
#define TESTS_BACKEND_CUDA_MATRIX_H

#include "backend/cuda/kernels.h"
#include "support/device.h"
#include "support/tensors.h"

/* Few multiprocessors and little memory, so that blocks have many tiles and rings wrap. */
static const sl_gpu_traits SMALL_GPU = {3, 99 << 10, 60 << 10, 0, false},
                           LARGE_GPU = {132, 99 << 10, 99 << 10, 0, false};

typedef struct {
    sl_tiled_matrix tiled;
    float *values; /* [rows][columns] */
} matrix;

static inline matrix make_matrix(int count, const sl_type *types, const int *rows, int columns,
                                 bool gated) {
    uint64_t seed = (uint64_t)columns;
    sl_stack stack = {.count = count, .gated = gated};
    for (int i = 0; i < count; i++)
        stack.parts[i] = random_tensor(&seed, types[i], rows[i], columns);
    matrix m = {.tiled = sl_tile_layout(&stack)};
    m.values = must_allocate((size_t)m.tiled.rows * columns, sizeof(float));
    m.tiled.tiles = device_allocate(m.tiled.bytes);
    device_fill(m.tiled.tiles, 0, m.tiled.bytes);
    for (int i = 0, row = 0; i < count; row += rows[i++]) {
        sl_tensor source = stack.parts[i];
        sl_decode_values(source.type, source.data, (size_t)rows[i] * columns,
                         m.values + (size_t)row * columns);
        source.data = to_device(source.data, sl_tensor_bytes(&source));
        assert_cuda(sl_cuda_repack(&m.tiled, &source, row, NULL));
        device_free(source.data);
        free((void *)stack.parts[i].data);
    }
    return m;
}

static inline void free_matrix(matrix *m) {
    device_free(m->tiled.tiles);
    free(m->values);
}

/* Types with small blocks also get a width that ends inside a tile. */
static inline int columns_for(sl_type type, int tiles) {
    return tiles * SL_SPAN_COLUMNS + (sl_types[type].block_values < SL_K_VALUES ? 96 : 0);
}

enum { STACK_COUNT = 4 };

/* Several tensors each: of mixed types, ending inside tiles, and gated. */
static inline void make_stacks(matrix out[STACK_COUNT]) {
    matrix stacks[STACK_COUNT] = {
        make_matrix(4, (sl_type[]){SL_Q6_K, SL_Q4_K, SL_F32, SL_F32}, (int[]){320, 128, 6, 6}, 768,
                    false),
        make_matrix(4, (sl_type[]){SL_Q5_K, SL_Q5_K, SL_Q8_0, SL_BF16}, (int[]){40, 24, 3, 3}, 512,
                    false),
        make_matrix(2, (sl_type[]){SL_Q4_K, SL_Q4_K}, (int[]){1184, 1184}, 512, true),
        make_matrix(2, (sl_type[]){SL_Q4_K, SL_Q6_K}, (int[]){96, 96}, 512, true)};
    memcpy(out, stacks, sizeof stacks);
}

static inline double silu(double x) {
    return x / (1 + exp(-x));
}

#endif
