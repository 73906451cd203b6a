/* Prompt matrix products through cuBLASLt. The library is half a gigabyte, so it is opened only
 * when a GPU is used, and a CUDA build still starts on a machine without it. */
#ifndef SL_BACKEND_CUDA_BLAS_H
#define SL_BACKEND_CUDA_BLAS_H

#include "base/error.h"

#include <cuda_runtime_api.h>
#include <stdint.h>

enum { SL_BLAS_WORKSPACE_BYTES = 32 << 20 };

typedef struct sl_blas sl_blas;

/* Whether the library can be opened. */
sluice_status sl_blas_probe(sluice_error *error);

/* `most_rows` is the size of product that kernels are chosen for. */
sluice_status sl_blas_create(void *workspace, int most_rows, cudaStream_t stream, sl_blas **blas,
                             sluice_error *error);
void sl_blas_destroy(sl_blas *blas);

/* out[rows][outputs] = scale * in[rows][inputs] * weights[outputs][inputs]^T, summed in fp32. */
typedef struct {
    int rows, inputs, outputs;
    float scale;
    const uint16_t *in, *weights;
    float *out;
} sl_blas_product;

/* A shape of weights keeps the kernel of its first call for every number of rows, and that kernel
 * never splits a sum, so a row's bits do not depend on the rows around it. */
sluice_status sl_blas_multiply(sl_blas *blas, const sl_blas_product *product, sluice_error *error);

#endif
