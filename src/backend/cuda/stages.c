/* The stages on the GPU. Generated rows go through the mat-vec, and prompt rows through prompt.c.
 */
#include "backend/cuda/prompt.h"

static bool is_generated(const sl_cuda *cuda) {
    return cuda->pass->kind == SL_GENERATED;
}

void sl_cuda_multiply_generated(sl_cuda *cuda, const sl_tiled_matrix *matrix, sl_matvec *call) {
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
    sl_cuda_multiply_generated(cuda, matrix, &call);
}

void sl_cuda_stage_embed(sl_backend *backend, const sl_matrix *table) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_cuda_note(cuda, sl_cuda_embed(sl_cuda_tiled(table), cuda->arrays.tokens, cuda->pass->rows,
                                     cuda->buffers.x, cuda->stream));
}

void sl_cuda_stage_project(sl_backend *backend, const sl_vector *norm, const sl_matrix *matrix) {
    sl_cuda *cuda = (sl_cuda *)backend;
    if (is_generated(cuda)) {
        sl_matvec call = normalized_matvec(cuda, norm);
        call.out = cuda->buffers.projected;
        call.out_stride = sl_product_stride(sl_cuda_tiled(matrix)->rows);
        sl_cuda_multiply_generated(cuda, sl_cuda_tiled(matrix), &call);
        return;
    }
    (void)sl_prompt_multiply(cuda, sl_cuda_tiled(matrix), sl_prompt_normalize(cuda, norm));
}

sl_mixer_call sl_cuda_mixer_call(const sl_cuda *cuda) {
    const sl_cuda_buffers *buffers = &cuda->buffers;
    return (sl_mixer_call){.shape = &cuda->shape,
                           .limits = &cuda->limits,
                           .options = cuda->gdn,
                           .context = {.device = GDN_DEVICE_CUDA,
                                       .stream = cuda->stream,
                                       .workspace = buffers->work,
                                       .workspace_bytes = buffers->work_bytes},
                           .states = buffers->gdn_state,
                           .histories = buffers->gdn_history,
                           .log = buffers->gdn_log,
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
}

void sl_cuda_stage_gdn_mix(sl_backend *backend, const sl_gdn_layer *layer) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_mixer_call call = sl_cuda_mixer_call(cuda);
    call.layer = layer->index;
    call.conv = sl_cuda_values(layer->conv);
    call.decay_rate = sl_cuda_values(layer->decay_rate);
    call.dt_bias = sl_cuda_values(layer->dt_bias);
    call.norm = sl_cuda_values(layer->norm);
    sl_mix(&call, &cuda->failure);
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
    int ffn = sl_cuda_tiled(down)->columns, stride = sl_product_stride(2 * ffn);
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
    sl_tiled_matrix head = *sl_cuda_tiled(matrix);
    if (cuda->pass->head_rows) head = sl_first_rows(&head, cuda->pass->head_rows);
    sl_prompt_add_waiting(cuda);
    sl_matvec call = normalized_matvec(cuda, norm);
    call.rows = cuda->head_count = count;
    call.in_rows = cuda->arrays.output_rows + first;
    call.out = buffers->logits;
    call.out_stride = cuda->shape.vocabulary;
    sl_cuda_multiply_generated(cuda, &head, &call);
    sl_draws sample = {.rows = count,
                       .tokens = SL_MIN(cuda->shape.tokens, head.rows),
                       .logit_stride = cuda->shape.vocabulary,
                       .seen_stride = cuda->shape.tokens,
                       .counts = cuda->pass->job == SL_ADVANCE,
                       .draws = cuda->arrays.draws + first,
                       .logits = buffers->logits,
                       .seen = buffers->seen,
                       .ranks = buffers->ranks,
                       .group_best = buffers->group_best,
                       .sampled = buffers->sampled,
                       .host_sampled = cuda->host.sampled};
    sl_cuda_note(cuda, sl_cuda_sample(&sample, cuda->stream));
}
