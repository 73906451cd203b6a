/* The attention stages on the GPU, for the model's layers and for a drafter's. */
#include "backend/cuda/prompt.h"

/* No output of the layer's projection is larger. It sets the scale of cached values, which users
 * keep on disk, so another bound needs another version of that format. */
static float projected_bound(const sl_cuda *cuda, const sl_attention_layer *layer) {
    float norm_length = sl_cuda_weight_of(layer->input_norm)->vector.length;
    if (layer->context_norm)
        norm_length = fmaxf(norm_length, sl_cuda_weight_of(layer->context_norm)->vector.length);
    float input_length = sqrtf((float)cuda->shape.hidden); /* of x over its root mean square */
    return sl_cuda_tiled(layer->input)->largest * norm_length * input_length;
}

static sl_attention attention_of(const sl_cuda *cuda, const sl_attention_layer *layer,
                                 bool with_queries) {
    const sl_cuda_buffers *buffers = &cuda->buffers;
    const sl_cache_buffers *cache = layer->of_drafter ? &buffers->drafter : &buffers->model;
    sl_shape shape = layer->of_drafter ? sl_drafter_shape(&cuda->shape) : cuda->shape;
    if (!with_queries) shape.attention.heads = 0;
    return (sl_attention){.heads = shape.attention.heads,
                          .kv_heads = shape.attention.kv_heads,
                          .width = shape.attention.width,
                          .gated = shape.attention.gated,
                          .window = layer->window,
                          .looks_ahead = layer->looks_ahead,
                          .epsilon = shape.norm_epsilon,
                          .value_scale = sl_operand_scale(projected_bound(cuda, layer)),
                          .q_norm = sl_cuda_values(layer->q_norm),
                          .k_norm = sl_cuda_values(layer->k_norm),
                          .frequencies = cache->frequencies,
                          .projected = buffers->projected,
                          .projected_stride = sl_product_stride(sl_attention_projected(&shape)),
                          .mixed = buffers->mixed,
                          .kv = cuda->limits.kv,
                          .cache = cache->layers +
                                   layer->index * sl_layer_cache_bytes(&shape, &cuda->limits),
                          .page_tables = buffers->page_tables,
                          .table_stride = sl_table_stride(&cuda->limits)};
}

static void run(sl_cuda *cuda, const sl_attention_layer *layer, bool with_queries) {
    const sl_pass *pass = cuda->pass;
    const sl_pass_arrays *arrays = &cuda->arrays;
    sl_attention call = attention_of(cuda, layer, with_queries);
    if (pass->kind == SL_PROMPT) {
        sl_cuda_note(cuda, sl_cuda_attend_prompt(&call, arrays->pages, cuda->page_count,
                                                 cuda->buffers.work, cuda->stream));
        return;
    }
    bool appends = !with_queries || pass->rows > pass->run_count;
    if (appends)
        sl_cuda_note(cuda, sl_cuda_append(&call, arrays->places, pass->rows, cuda->stream));
    if (with_queries)
        sl_cuda_note(cuda, sl_cuda_attend_generated(&call, arrays->places, pass->rows, appends,
                                                    cuda->buffers.work, cuda->stream));
}

void sl_cuda_stage_attend(sl_backend *backend, const sl_attention_layer *layer) {
    run((sl_cuda *)backend, layer, true);
}

void sl_cuda_stage_append(sl_backend *backend, const sl_attention_layer *layer) {
    run((sl_cuda *)backend, layer, false);
}
