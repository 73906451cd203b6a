/* Prompt rows are multiplied straight from the tiles. Without Hopper's instructions, a long pass
 * repays expanding each matrix to fp16 for cuBLASLt instead. */
#include "backend/cuda/prompt.h"

enum { LARGEST_SHIFT = 60 };

float sl_operand_scale(float bound) {
    int exponent = 0;
    if (isfinite(bound)) (void)frexpf(bound, &exponent);
    return ldexpf(1, SL_MAX(-LARGEST_SHIFT, SL_MIN(SL_OPERAND_EXPONENT - exponent, LARGEST_SHIFT)));
}

/* Completes a call that has its norm, if any. */
static void normalize(sl_cuda *cuda, sl_normalize call) {
    call.rows = cuda->pass->rows;
    call.columns = cuda->shape.hidden;
    call.x = cuda->buffers.x;
    call.addend_count = cuda->addends;
    call.addends = cuda->buffers.projected;
    call.addend_scales = cuda->buffers.row_scales;
    sl_cuda_note(cuda, sl_cuda_normalize(&call, cuda->stream));
    cuda->addends = 0;
}

void sl_prompt_add_waiting(sl_cuda *cuda) {
    if (cuda->addends) normalize(cuda, (sl_normalize){0});
}

float sl_prompt_normalize(sl_cuda *cuda, const sl_vector *norm) {
    float scale = sl_operand_scale(sl_cuda_weight_of(norm)->vector.largest *
                                   sqrtf((float)cuda->shape.hidden));
    normalize(cuda, (sl_normalize){.norm = sl_cuda_values(norm),
                                   .epsilon = cuda->shape.norm_epsilon,
                                   .scale = scale,
                                   .out = cuda->buffers.operand});
    return scale;
}

sl_fused sl_prompt_fused(const sl_cuda *cuda, const sl_tiled_matrix *matrix, float operand_scale) {
    float weight_scale = sl_operand_scale(matrix->largest);
    return (sl_fused){.rows = cuda->pass->rows,
                      .in = cuda->buffers.operand,
                      .weight_scale = weight_scale,
                      .out_scale = 1 / (weight_scale * operand_scale),
                      .out_stride = sl_product_stride(matrix->rows)};
}

int sl_prompt_run_fused(sl_cuda *cuda, const sl_tiled_matrix *matrix, const sl_fused *call,
                        bool may_split) {
    /* The best number of splits depends on the length of the pass, and so then do the bits. */
    int most_splits = may_split && !cuda->deterministic ? SL_FUSED_MOST_SPLITS : 1;
    sl_fused_plan plan = sl_plan_fused(matrix, call->rows, most_splits, &cuda->gpu);
    sl_cuda_note(cuda, sl_cuda_fused(matrix, &plan, call, cuda->stream));
    return plan.splits;
}

static void multiply_expanded(sl_cuda *cuda, const sl_tiled_matrix *matrix, const sl_fused *call) {
    sl_cuda_note(cuda,
                 sl_cuda_expand(matrix, call->weight_scale, cuda->buffers.work, cuda->stream));
    /* Outputs that only pad the rows come from whatever follows the matrix, and are never read. */
    sl_blas_product product = {.rows = call->rows,
                               .inputs = sl_padded_columns(matrix->columns),
                               .outputs = call->out_stride,
                               .scale = call->out_scale,
                               .in = call->in,
                               .weights = cuda->buffers.work,
                               .out = call->out};
    if (cuda->failure.status == SLUICE_OK)
        (void)sl_blas_multiply(cuda->blas, &product, &cuda->failure);
}

static bool is_fused(const sl_cuda *cuda) {
    return !cuda->blas || cuda->pass->rows <= SL_FUSED_MOST_ROWS;
}

/* Into `projected`. Returns how many splits it made. */
static int multiply(sl_cuda *cuda, const sl_tiled_matrix *matrix, float operand_scale,
                    bool may_split) {
    sl_fused call = sl_prompt_fused(cuda, matrix, operand_scale);
    call.out = cuda->buffers.projected;
    if (is_fused(cuda)) return sl_prompt_run_fused(cuda, matrix, &call, may_split);
    multiply_expanded(cuda, matrix, &call);
    return 1;
}

bool sl_prompt_multiply(sl_cuda *cuda, const sl_tiled_matrix *matrix, float operand_scale) {
    (void)multiply(cuda, matrix, operand_scale, false);
    return is_fused(cuda) && matrix->interleaved;
}

void sl_prompt_add(sl_cuda *cuda, const sl_tiled_matrix *matrix, sl_narrow input) {
    input.rows = cuda->pass->rows;
    input.out = cuda->buffers.operand;
    input.scales = cuda->buffers.row_scales;
    sl_cuda_note(cuda, sl_cuda_narrow(&input, cuda->stream));
    /* The next norm reads x anyway, and adds the product then. */
    cuda->addends = multiply(cuda, matrix, 1, true);
}

void sl_prompt_replace(sl_cuda *cuda, const sl_tiled_matrix *matrix, const float *in) {
    sl_prompt_add(cuda, matrix,
                  (sl_narrow){.columns = matrix->columns, .in_stride = matrix->columns, .in = in});
    normalize(cuda, (sl_normalize){.replaces = true});
}

void sl_prompt_feed_forward(sl_cuda *cuda, const sl_tiled_matrix *gate_up,
                            const sl_tiled_matrix *down, float operand_scale,
                            const float *weights) {
    bool activated = sl_prompt_multiply(cuda, gate_up, operand_scale);
    sl_narrow inner = sl_inner_rows(cuda->buffers.projected, activated, down->columns,
                                    sl_product_stride(gate_up->rows));
    inner.weights = weights;
    sl_prompt_add(cuda, down, inner);
}
