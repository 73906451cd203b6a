/* The stages on the GPU. Generated rows go through the mat-vec, and prompt rows through prompt.c.
 */
#include "backend/cuda/prompt.h"

static bool is_generated(const sl_cuda *cuda) {
    return cuda->pass->kind == SL_GENERATED;
}

static void multiply_generated(sl_cuda *cuda, const sl_tiled_matrix *matrix, sl_matvec *call) {
    call->scratch = cuda->buffers.batch;
    sl_cuda_note(cuda, sl_cuda_multiply_rows(matrix, call, &cuda->gpu, cuda->stream));
}

/* The mat-vec of rms(x; norm), for the caller to say where its results go. */
static sl_matvec normalized_matvec(const sl_cuda *cuda, const sl_vector *norm) {
    return (sl_matvec){.rows = cuda->pass->rows,
                       .in = cuda->buffers.x,
                       .in_stride = cuda->shape.hidden,
                       .norm = sl_cuda_values(norm),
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
    multiply_generated(cuda, matrix, &call);
}

void sl_cuda_stage_embed(sl_backend *backend, const sl_matrix *table) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_cuda_note(cuda, sl_cuda_embed(sl_cuda_tiled(table), cuda->arrays.tokens, cuda->pass->rows,
                                     cuda->buffers.x, cuda->stream));
}

void sl_cuda_stage_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix) {
    sl_cuda *cuda = (sl_cuda *)backend;
    const sl_cuda_weight *weight = sl_cuda_weight_of(norm);
    float input_length = sqrtf((float)cuda->shape.hidden); /* of x over its root mean square */
    cuda->projected_bound = sl_cuda_tiled(matrix)->largest * weight->vector.length * input_length;
    if (is_generated(cuda)) {
        sl_matvec call = normalized_matvec(cuda, norm);
        call.out = cuda->buffers.projected;
        call.out_stride = sl_product_stride(sl_cuda_tiled(matrix)->rows);
        multiply_generated(cuda, sl_cuda_tiled(matrix), &call);
        return;
    }
    (void)sl_prompt_multiply(cuda, sl_cuda_tiled(matrix), sl_prompt_normalize(cuda, norm));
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
                          .conv = sl_cuda_values(layer->conv),
                          .decay_rate = sl_cuda_values(layer->decay_rate),
                          .dt_bias = sl_cuda_values(layer->dt_bias),
                          .norm = sl_cuda_values(layer->norm),
                          .states = buffers->gdn_state,
                          .histories = buffers->gdn_history,
                          .pass = cuda->pass,
                          .starts = cuda->arrays.starts,
                          .slots = cuda->arrays.slots,
                          .positions = cuda->arrays.positions,
                          .save_rows = cuda->arrays.save_rows,
                          .save_slots = cuda->arrays.save_slots,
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
                         .value_scale = sl_operand_scale(cuda->projected_bound),
                         .q_norm = sl_cuda_values(layer->q_norm),
                         .k_norm = sl_cuda_values(layer->k_norm),
                         .frequencies = buffers->frequencies,
                         .projected = buffers->projected,
                         .projected_stride = sl_product_stride(sl_attention_projected(shape)),
                         .mixed = buffers->mixed,
                         .kv = cuda->limits.kv,
                         .cache = buffers->cache +
                                  layer->index * sl_layer_cache_bytes(shape, &cuda->limits),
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
    int columns = sl_cuda_tiled(matrix)->columns;
    if (is_generated(cuda))
        add_generated(cuda, sl_cuda_tiled(matrix), cuda->buffers.mixed, columns);
    else
        sl_prompt_add(
            cuda, sl_cuda_tiled(matrix),
            (sl_narrow){.columns = columns, .in_stride = columns, .in = cuda->buffers.mixed});
}

void sl_cuda_stage_feed_forward(sl_backend *backend, const sl_vector *norm,
                                const sl_matrix *gate_up, const sl_matrix *down) {
    sl_cuda *cuda = (sl_cuda *)backend;
    float *gate = cuda->buffers.projected;
    int ffn = cuda->shape.ffn, stride = sl_product_stride(2 * ffn);
    if (!is_generated(cuda)) {
        sl_prompt_feed_forward(cuda, sl_cuda_tiled(gate_up), sl_cuda_tiled(down),
                               sl_prompt_normalize(cuda, norm), NULL);
        return;
    }
    sl_cuda_stage_project(backend, norm, gate_up);
    if (!sl_cuda_tiled(gate_up)->interleaved)
        sl_cuda_note(cuda, sl_cuda_swiglu(gate, cuda->pass->rows, ffn, stride, cuda->stream));
    add_generated(cuda, sl_cuda_tiled(down), gate, stride);
}

void sl_cuda_stage_head(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix,
                        int first, int count) {
    sl_cuda *cuda = (sl_cuda *)backend;
    const sl_cuda_buffers *buffers = &cuda->buffers;
    if (cuda->addends) (void)sl_prompt_normalize(cuda, NULL);
    sl_matvec call = normalized_matvec(cuda, norm);
    call.rows = cuda->head_count = count;
    call.in_rows = cuda->arrays.output_rows + first;
    call.out = buffers->logits;
    call.out_stride = cuda->shape.vocabulary;
    multiply_generated(cuda, sl_cuda_tiled(matrix), &call);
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
