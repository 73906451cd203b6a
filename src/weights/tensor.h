/* A matrix of weights as a model file stores it, and the number formats it can be in. */
#ifndef SL_WEIGHTS_TENSOR_H
#define SL_WEIGHTS_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    SL_F32,
    SL_F16,
    SL_BF16,
    SL_Q8_0,
    SL_Q4_K,
    SL_Q5_K,
    SL_Q6_K,
    SL_Q4_0,
    SL_Q4_1,
    SL_Q5_0,
    SL_Q5_1,
    SL_Q2_K,
    SL_Q3_K,
    SL_IQ4_NL,
    SL_IQ4_XS,
    SL_IQ3_S,
    SL_MXFP4,
    SL_TYPE_COUNT
} sl_type;

typedef struct {
    const char *name;
    int block_values, block_bytes;
} sl_type_info;

extern const sl_type_info sl_types[SL_TYPE_COUNT];

/* `rows` outputs of `columns` inputs each, row after row. `data` may have any alignment. */
typedef struct {
    sl_type type;
    int rows, columns;
    const void *data;
} sl_tensor;

static inline size_t sl_row_bytes(sl_type type, size_t columns) {
    return columns / (size_t)sl_types[type].block_values * (size_t)sl_types[type].block_bytes;
}

static inline size_t sl_tensor_bytes(const sl_tensor *tensor) {
    return (size_t)tensor->rows * sl_row_bytes(tensor->type, (size_t)tensor->columns);
}

/* The exact values of `count` weights, a whole number of blocks. */
void sl_decode_values(sl_type type, const void *data, size_t count, float *values);

#ifdef __cplusplus
}
#endif
#endif
