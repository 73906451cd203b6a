/* A model's arithmetic in float64, written for plainness: what the references are made of. */
#ifndef TESTS_BACKEND_PLAIN_H
#define TESTS_BACKEND_PLAIN_H

#include "model/weights.h"

/* Whoever gets these from a function frees `values`. */
typedef struct {
    int count, width;
    double *values;
} plain_rows;

/* Zeroed. */
plain_rows new_rows(int count, int width);

static inline double *plain_row(plain_rows rows, int row) {
    return rows.values + (size_t)row * (size_t)rows.width;
}

static inline double sigmoid(double value) {
    return 1 / (1 + exp(-value));
}

plain_rows plain_embed(const sl_stack *table, const int32_t *tokens, int count);

/* values = rms(values; norm) */
void plain_normalize(const sl_shape *shape, const float *norm, double *values, int width);

/* matrix * rms(rows; norm), or matrix * rows without a norm */
plain_rows plain_project(const sl_shape *shape, const float *norm, const sl_stack *matrix,
                         plain_rows rows);

/* These add to x what the back end's stages do. Row i uses the experts at chosen + i * stride,
 * since rounding may settle a near tie either way. The router's outputs are returned. */
void plain_feed_forward(const sl_shape *shape, const sl_layer_weights *layer, plain_rows x);
plain_rows plain_use_experts(const sl_shape *shape, const sl_layer_weights *layer, plain_rows x,
                             const int32_t *chosen, size_t stride);

#endif
