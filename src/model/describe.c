#include "model/describe.h"

#include "model/bind_experts.h"
#include "weights/file.h"

#include <stdlib.h>
#include <string.h>

static sluice_status bind_gdn(sl_binder *binder, sl_layer_weights *layer) {
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_QKV, &layer->input));
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_Z, &layer->input));
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_A, &layer->input));
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_B, &layer->input));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_CONV, &layer->conv));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_DECAY_RATE, &layer->decay_rate));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_DT_BIAS, &layer->dt_bias));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_GDN_NORM, &layer->gdn_norm));
    return sl_bind_matrix(binder, SL_ROLE_GDN_OUT, &layer->output);
}

static sluice_status bind_attention(sl_binder *binder, sl_layer_weights *layer) {
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_Q, &layer->input));
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_K, &layer->input));
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_V, &layer->input));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_Q_NORM, &layer->q_norm));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_K_NORM, &layer->k_norm));
    return sl_bind_matrix(binder, SL_ROLE_ATTENTION_OUT, &layer->output);
}

static sluice_status bind_feed_forward(sl_binder *binder, sl_layer_weights *layer) {
    bool shared = binder->config->has_experts;
    layer->gate_up.gated = true;
    SL_TRY(
        sl_bind_matrix(binder, shared ? SL_ROLE_SHARED_GATE : SL_ROLE_FFN_GATE, &layer->gate_up));
    SL_TRY(sl_bind_matrix(binder, shared ? SL_ROLE_SHARED_UP : SL_ROLE_FFN_UP, &layer->gate_up));
    return sl_bind_matrix(binder, shared ? SL_ROLE_SHARED_DOWN : SL_ROLE_FFN_DOWN, &layer->down);
}

static sluice_status bind_layer(sl_binder *binder, sl_layer_weights *layer) {
    layer->is_gdn = binder->config->is_gdn[binder->place.layer];
    SL_TRY(sl_bind_vector(binder, SL_ROLE_MIXER_NORM, &layer->mixer_norm));
    SL_TRY(layer->is_gdn ? bind_gdn(binder, layer) : bind_attention(binder, layer));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_FFN_NORM, &layer->ffn_norm));
    if (binder->config->has_experts) SL_TRY(sl_bind_experts(binder, layer));
    return binder->shape->ffn ? bind_feed_forward(binder, layer) : SLUICE_OK;
}

/* Some tied checkpoints store the table twice, and one copy is enough. Where the two differ the
 * stored head wins, as it does in transformers. */
static sluice_status bind_head(sl_binder *binder, sl_weights *weights) {
    bool may_be_tied = binder->config->head_may_be_tied;
    if (may_be_tied && !sl_binder_has(binder, SL_ROLE_HEAD)) return SLUICE_OK;
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_HEAD, &weights->head));
    const sl_tensor *head = weights->head.parts, *table = weights->embedding.parts;
    if (may_be_tied && head->type == table->type &&
        memcmp(head->data, table->data, sl_tensor_bytes(head)) == 0)
        weights->head = (sl_stack){0};
    return SLUICE_OK;
}

static sluice_status bind_model(sl_binder *binder, sl_weights *weights) {
    binder->place.layer = SL_NO_LAYER;
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_EMBEDDING, &weights->embedding));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_FINAL_NORM, &weights->final_norm));
    SL_TRY(bind_head(binder, weights));
    weights->embedding.table_only = weights->head.count > 0;
    for (int layer = 0; layer < weights->layer_count; layer++) {
        binder->place.layer = layer;
        SL_TRY(bind_layer(binder, &weights->layers[layer]));
    }
    return sl_binder_finish(binder);
}

static sluice_status describe(const sl_source *source, sl_config *config, sl_weights *weights,
                              sluice_error *error) {
    SL_TRY(sl_source_format_of(source) == SL_SOURCE_GGUF
               ? sl_config_from_gguf(source, config, error)
               : sl_config_from_folder(source, config, error));
    SL_TRY(sl_config_shape(config, &weights->shape, error));
    weights->architecture = config->architecture;
    weights->trained_context = sl_config_get(config, SL_SET_CONTEXT);
    weights->mtp_layers = config->mtp_layers;
    weights->layers = calloc((size_t)sl_config_get(config, SL_SET_LAYERS), sizeof *weights->layers);
    if (!weights->layers) return sl_out_of_memory(error);
    weights->layer_count = sl_config_get(config, SL_SET_LAYERS);

    size_t tensors;
    sl_source_tensors(source, &tensors);
    sl_binder binder = {source, config, &weights->shape, .bound = calloc(tensors + 1, sizeof(bool)),
                        .error = error};
    sluice_status status = binder.bound ? bind_model(&binder, weights) : sl_out_of_memory(error);
    free(binder.bound);
    return status;
}

sluice_status sl_describe(const sl_source *source, sl_weights *weights, sluice_error *error) {
    *weights = (sl_weights){0};
    const char *path = sl_source_path(source);
    char *file = sl_source_format_of(source) == SL_SOURCE_GGUF ? strdup(path)
                                                               : sl_join_path(path, "config.json");
    if (!file) return sl_out_of_memory(error);
    sl_config config = {.file = file};
    sluice_status status = describe(source, &config, weights, error);
    free(file);
    if (status != SLUICE_OK) sl_weights_release(weights);
    return status;
}

void sl_weights_release(sl_weights *weights) {
    for (int i = 0; i < weights->layer_count; i++) {
        sl_layer_weights *layer = &weights->layers[i];
        free(layer->mixer_norm);
        free(layer->ffn_norm);
        free(layer->conv);
        free(layer->decay_rate);
        free(layer->dt_bias);
        free(layer->gdn_norm);
        free(layer->q_norm);
        free(layer->k_norm);
        sl_release_experts(layer);
    }
    free(weights->layers);
    free(weights->final_norm);
    *weights = (sl_weights){0};
}
