/* The stages that feed a drafter, and the settling of verified drafts. */
#include "backend/cuda/prompt.h"

/* Also brings x up to date. */
static sl_features features_of(sl_cuda *cuda) {
    const sl_pass_arrays *arrays = &cuda->arrays;
    sl_prompt_add_waiting(cuda);
    return (sl_features){.rows = cuda->pass->rows,
                         .saves = cuda->pass->save_count,
                         .columns = cuda->shape.hidden,
                         .width = sl_feature_width(&cuda->shape),
                         .starts = arrays->starts,
                         .slots = arrays->slots,
                         .positions = arrays->positions,
                         .save_rows = arrays->save_rows,
                         .save_slots = arrays->save_slots,
                         .epsilon = cuda->shape.norm_epsilon,
                         .x = cuda->buffers.x,
                         .features = cuda->buffers.features,
                         .rings = cuda->buffers.rings};
}

void sl_cuda_stage_tap(sl_backend *backend, int index) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_features call = features_of(cuda);
    call.index = index;
    sl_cuda_note(cuda, sl_cuda_tap(&call, cuda->stream));
}

void sl_cuda_stage_pair(sl_backend *backend, const sl_vector *norm) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_features call = features_of(cuda);
    call.norm = sl_cuda_values(norm);
    sl_cuda_note(cuda, sl_cuda_pair(&call, cuda->stream));
}

void sl_cuda_stage_carry(sl_backend *backend, const sl_vector *norm, const sl_vector *next_norm) {
    sl_cuda *cuda = (sl_cuda *)backend;
    sl_features call = features_of(cuda);
    call.norm = sl_cuda_values(norm);
    call.next_norm = sl_cuda_values(next_norm);
    sl_cuda_note(cuda, sl_cuda_carry(&call, cuda->stream));
}

void sl_cuda_stage_fuse(sl_backend *backend, const sl_matrix *matrix) {
    sl_cuda *cuda = (sl_cuda *)backend;
    const sl_tiled_matrix *tiled = sl_cuda_tiled(matrix);
    if (cuda->pass->kind == SL_PROMPT || !sl_cuda_fuses_by_matvec(cuda)) {
        sl_prompt_replace(cuda, tiled, cuda->buffers.features);
        return;
    }
    sl_matvec call = {.rows = cuda->pass->rows,
                      .in = cuda->buffers.features,
                      .in_stride = tiled->columns,
                      .out = cuda->buffers.x,
                      .out_stride = cuda->shape.hidden};
    sl_cuda_multiply_generated(cuda, tiled, &call);
}

/* Only enqueues: the host prepares the next pass while the states are moved on. */
sluice_status sl_cuda_settle(sl_backend *backend, int most, sluice_error *error) {
    const sl_cuda *cuda = (sl_cuda *)backend;
    const sl_pass_arrays *arrays = &cuda->arrays;
    sl_verdict verdict = {.runs = cuda->pass->run_count,
                          .rows = cuda->pass->rows,
                          .starts = arrays->starts,
                          .slots = arrays->slots,
                          .positions = arrays->positions,
                          .tokens = arrays->tokens,
                          .drawn = cuda->buffers.sampled,
                          .most = most,
                          .layers = cuda->shape.gdn_layers,
                          .pool_slots = sl_pool_slots(&cuda->limits),
                          .kept = cuda->buffers.kept,
                          .real_tokens = cuda->shape.tokens,
                          .seen = cuda->buffers.seen};
    SL_TRY(sl_cuda_check(cudaSetDevice(cuda->device), error));
    SL_TRY(sl_cuda_check(sl_cuda_judge(&verdict, cuda->stream), error));
    sl_mixer_call call = sl_cuda_mixer_call(cuda);
    return sl_keep(&call, &verdict.kept, error);
}
