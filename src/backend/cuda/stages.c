/* The stages on the GPU. Generated rows go through the mat-vec, straight from the tiles. Prompt
 * rows go through cuBLASLt, with each matrix expanded to fp16 just before it is used. */
#include "backend/cuda/state.h"

enum { OPERAND_EXPONENT = 15, LARGEST_SHIFT = 60 };

static const sl_tiled_matrix *tiled(const sl_matrix *matrix) {
    return &sl_cuda_weight_of(matrix)->matrix;
}

static const float *values(const sl_vector *vector) {
    return sl_cuda_weight_of(vector)->vector.values;
}

static bool is_generated(const sl_cuda *cuda) {
    return cuda->pass->kind == SL_GENERATED;
}

/* The power of two that brings values up to `bound` just inside fp16's range. */
static float scale_for(float bound) {
    int exponent = 0;
    if (isfinite(bound)) (void)frexpf(bound, &exponent);
    int shift = OPERAND_EXPONENT - exponent;
    return ldexpf(1, shift > LARGEST_SHIFT    ? LARGEST_SHIFT
                     : shift < -LARGEST_SHIFT ? -LARGEST_SHIFT
                                              : shift);
}

/* projected = matrix * operand / operand_scale */
static void multiply_prompt(sl_cuda *cuda, const sl_tiled_matrix *matrix, float operand_scale) {
    float weight_scale = scale_for(matrix->largest);
    sl_cuda_note(cuda, sl_cuda_expand(matrix, weight_scale, cuda->buffers.work, cuda->stream));
    /* Outputs that only pad the rows come from whatever follows the matrix, and are never read. */
    sl_product product = {.rows = cuda->pass->rows,
                          .inputs = matrix->columns,
                          .outputs = sl_product_stride(matrix->rows),
                          .scale = 1 / (weight_scale * operand_scale),
                          .in = cuda->buffers.operand,
                          .weights = cuda->buffers.work,
                          .out = cuda->buffers.projected};
    if (cuda->failure.status == SLUICE_OK)
        (void)sl_blas_multiply(cuda->blas, &product, &cuda->failure);
}

/* Brings a prompt's x up to date, and with a norm also sets operand = scale * rms(x; norm). */
static void normalize_prompt(sl_cuda *cuda, const float *norm, float scale) {
    sl_normalize call = {.rows = cuda->pass->rows,
                         .columns = cuda->shape.hidden,
                         .x = cuda->buffers.x,
                         .addend = cuda->addend_waits ? cuda->buffers.projected : NULL,
                         .addend_scales = cuda->buffers.row_scales,
                         .norm = norm,
                         .epsilon = cuda->shape.norm_epsilon,
                         .scale = scale,
                         .out = cuda->buffers.operand};
    sl_cuda_note(cuda, sl_cuda_normalize(&call, cuda->stream));
    cuda->addend_waits = false;
}

/* The mat-vec of rms(x; norm), for the caller to say where its results go. */
static sl_matvec normalized_matvec(const sl_cuda *cuda, const sl_vector *norm) {
    return (sl_matvec){.rows = cuda->pass->rows,
                       .in = cuda->buffers.x,
                       .in_stride = cuda->shape.hidden,
                       .norm = values(norm),
                       .epsilon = cuda->shape.norm_epsilon};
}

/* x += matrix * in */
static void add_generated(sl_cuda *cuda, const sl_tiled_matrix *matrix, const float *in,
                          int stride) {
    sl_matvec call = {.rows = cuda->pass->rows,
                      .in = in,
                      .in_stride = stride,
                      .out = cuda->buffers.x,
                      .out_stride = cuda->shape.hidden,
                      .accumulate = true};
    sl_cuda_note(cuda, sl_cuda_matvec(matrix, &call, cuda->stream));
}

/* x += matrix * in, or with a gate matrix * (silu(gate) * in) */
static void add_prompt(sl_cuda *cuda, const sl_tiled_matrix *matrix, const float *in,
                       const float *gate, int stride) {
    sl_narrow call = {.rows = cuda->pass->rows,
                      .columns = matrix->columns,
                      .in_stride = stride,
                      .in = in,
                      .gate = gate,
                      .out = cuda->buffers.operand,
                      .scales = cuda->buffers.row_scales};
    sl_cuda_note(cuda, sl_cuda_narrow(&call, cuda->stream));
    multiply_prompt(cuda, matrix, 1);
    cuda->addend_waits = true; /* the next norm reads x anyway, and adds it then */
}

void sl_cuda_stage_embed(sl_backend *backend, const sl_matrix *table) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_cuda_note(cuda, sl_cuda_embed(tiled(table), cuda->arrays.tokens, cuda->pass->rows,
                                     cuda->buffers.x, cuda->stream));
}

void sl_cuda_stage_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix) {
    sl_cuda *cuda = (sl_cuda *)backend;
    const sl_cuda_weight *weight = sl_cuda_weight_of(norm);
    float input_length = sqrtf((float)cuda->shape.hidden); /* of x over its root mean square */
    cuda->projected_bound = tiled(matrix)->largest * weight->vector.length * input_length;
    if (is_generated(cuda)) {
        sl_matvec call = normalized_matvec(cuda, norm);
        call.out = cuda->buffers.projected;
        call.out_stride = sl_product_stride(tiled(matrix)->rows);
        sl_cuda_note(cuda, sl_cuda_matvec(tiled(matrix), &call, cuda->stream));
        return;
    }
    float scale = scale_for(weight->vector.largest * input_length);
    normalize_prompt(cuda, values(norm), scale);
    multiply_prompt(cuda, tiled(matrix), scale);
}

void sl_cuda_stage_gdn_mix(sl_backend *backend, const sl_gdn_layer *layer) {
    sl_cuda *cuda = (sl_cuda *)backend;
    const sl_cuda_buffers *buffers = &cuda->buffers;
    sl_mixer_call call = {.shape = &cuda->shape,
                          .limits = &cuda->limits,
                          .options = cuda->gdn,
                          .context = {.device = GDN_DEVICE_CUDA,
                                      .stream = cuda->stream,
                                      .workspace = buffers->work,
                                      .workspace_bytes = buffers->work_bytes},
                          .layer = layer->index,
                          .conv = values(layer->conv),
                          .decay_rate = values(layer->decay_rate),
                          .dt_bias = values(layer->dt_bias),
                          .norm = values(layer->norm),
                          .states = buffers->gdn_state,
                          .histories = buffers->gdn_history,
                          .pass = cuda->pass,
                          .starts = cuda->arrays.starts,
                          .slots = cuda->arrays.slots,
                          .positions = cuda->arrays.positions,
                          .projected = buffers->projected,
                          .projected_stride = sl_product_stride(sl_gdn_projected(&cuda->shape)),
                          .convolved = buffers->convolved,
                          .mixed = buffers->mixed};
    sl_mix(&call, &cuda->failure);
}

void sl_cuda_stage_attend(sl_backend *backend, const sl_attention_layer *layer) {
    sl_cuda *cuda = (sl_cuda *)backend;
    const sl_shape *shape = &cuda->shape;
    const sl_cuda_buffers *buffers = &cuda->buffers;
    const sl_pass_arrays *arrays = &cuda->arrays;
    sl_attention call = {.heads = shape->attention.heads,
                         .kv_heads = shape->attention.kv_heads,
                         .width = shape->attention.width,
                         .gated = shape->attention.gated,
                         .epsilon = shape->norm_epsilon,
                         .value_scale = scale_for(cuda->projected_bound),
                         .q_norm = values(layer->q_norm),
                         .k_norm = values(layer->k_norm),
                         .frequencies = buffers->frequencies,
                         .projected = buffers->projected,
                         .projected_stride = sl_product_stride(sl_attention_projected(shape)),
                         .mixed = buffers->mixed,
                         .cache = buffers->cache +
                                  layer->index * sl_layer_cache_values(shape, &cuda->limits),
                         .page_tables = buffers->page_tables,
                         .table_stride = sl_table_stride(&cuda->limits)};
    sl_cuda_note(cuda, is_generated(cuda)
                           ? sl_cuda_attend_generated(&call, arrays->slots, arrays->positions,
                                                      cuda->pass->rows, buffers->work, cuda->stream)
                           : sl_cuda_attend_prompt(&call, arrays->pages, cuda->page_count,
                                                   buffers->work, cuda->stream));
}

void sl_cuda_stage_add_mixed(sl_backend *backend, const sl_matrix *matrix) {
    sl_cuda *cuda = (sl_cuda *)backend;
    if (is_generated(cuda))
        add_generated(cuda, tiled(matrix), cuda->buffers.mixed, tiled(matrix)->columns);
    else
        add_prompt(cuda, tiled(matrix), cuda->buffers.mixed, NULL, tiled(matrix)->columns);
}

void sl_cuda_stage_feed_forward(sl_backend *backend, const sl_vector *norm,
                                const sl_matrix *gate_up, const sl_matrix *down) {
    sl_cuda *cuda = (sl_cuda *)backend;
    float *gate = cuda->buffers.projected;
    int ffn = cuda->shape.ffn, stride = sl_product_stride(2 * ffn);
    sl_cuda_stage_project(backend, norm, gate_up);
    if (!is_generated(cuda)) {
        add_prompt(cuda, tiled(down), gate + ffn, gate, stride);
        return;
    }
    if (!tiled(gate_up)->interleaved)
        sl_cuda_note(cuda, sl_cuda_swiglu(gate, cuda->pass->rows, ffn, stride, cuda->stream));
    add_generated(cuda, tiled(down), gate, stride);
}

void sl_cuda_stage_head(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix,
                        int first, int count) {
    sl_cuda *cuda = (sl_cuda *)backend;
    const sl_cuda_buffers *buffers = &cuda->buffers;
    if (cuda->addend_waits) normalize_prompt(cuda, NULL, 1);
    sl_matvec call = normalized_matvec(cuda, norm);
    call.rows = cuda->head_count = count;
    call.in_rows = cuda->arrays.output_rows + first;
    call.out = buffers->logits;
    call.out_stride = cuda->shape.vocabulary;
    sl_cuda_note(cuda, sl_cuda_matvec(tiled(matrix), &call, cuda->stream));
    sl_draws sample = {.rows = count,
                       .tokens = cuda->shape.tokens,
                       .logit_stride = cuda->shape.vocabulary,
                       .draws = cuda->arrays.draws + first,
                       .logits = buffers->logits,
                       .seen = buffers->seen,
                       .ranks = buffers->ranks,
                       .group_best = buffers->group_best,
                       .sampled = cuda->host.sampled};
    sl_cuda_note(cuda, sl_cuda_sample(&sample, cuda->stream));
}
