/* The products of prompt rows, with the steps that make their fp16 operands. */
#ifndef SL_BACKEND_CUDA_PROMPT_H
#define SL_BACKEND_CUDA_PROMPT_H

#include "backend/cuda/state.h"

/* The power of two that brings values up to `bound` just inside an operand's range. */
float sl_operand_scale(float bound);

/* Brings x up to date. */
void sl_prompt_add_waiting(sl_cuda *cuda);

/* The same, and sets operand = rms(x; norm) times the scale returned. */
float sl_prompt_normalize(sl_cuda *cuda, const sl_vector *norm);

/* A fused product of the operand, for the caller to say where its results go. */
sl_fused sl_prompt_fused(const sl_cuda *cuda, const sl_tiled_matrix *matrix, float operand_scale);

/* Plans and launches one. Returns how many splits it made. */
int sl_prompt_run_fused(sl_cuda *cuda, const sl_tiled_matrix *matrix, const sl_fused *call,
                        bool may_split);

/* projected = matrix * operand / operand_scale. True when that has been through SwiGLU already. */
bool sl_prompt_multiply(sl_cuda *cuda, const sl_tiled_matrix *matrix, float operand_scale);

/* x += matrix * the rows that `input` reads. Its count of rows and its outputs are set here. */
void sl_prompt_add(sl_cuda *cuda, const sl_tiled_matrix *matrix, sl_narrow input);

/* x = matrix * in, for packed rows. */
void sl_prompt_replace(sl_cuda *cuda, const sl_tiled_matrix *matrix, const float *in);

/* x += weights[row] * the feed-forward of the operand. `weights` may be NULL. */
void sl_prompt_feed_forward(sl_cuda *cuda, const sl_tiled_matrix *gate_up,
                            const sl_tiled_matrix *down, float operand_scale, const float *weights);

/* How to narrow the outputs of a feed-forward's first product into the inputs of its second. */
static inline sl_narrow sl_inner_rows(const float *outputs, bool activated, int width, int stride) {
    return (sl_narrow){.columns = width,
                       .in_stride = stride,
                       .in = activated ? outputs : outputs + width,
                       .gate = activated ? NULL : outputs};
}

#endif
