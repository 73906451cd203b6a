#include "model/bind_layer.h"

#include "model/bind_experts.h"

#include <stdlib.h>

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

sluice_status sl_bind_layer(sl_binder *binder, sl_layer_weights *layer) {
    layer->is_gdn = !binder->place.drafter && binder->config->is_gdn[binder->place.layer];
    SL_TRY(sl_bind_vector(binder, SL_ROLE_MIXER_NORM, &layer->mixer_norm));
    SL_TRY(layer->is_gdn ? bind_gdn(binder, layer) : bind_attention(binder, layer));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_FFN_NORM, &layer->ffn_norm));
    if (binder->config->has_experts) SL_TRY(sl_bind_experts(binder, layer));
    return binder->shape->ffn ? bind_feed_forward(binder, layer) : SLUICE_OK;
}

void sl_release_layers(sl_layer_weights *layers, int count) {
    for (int i = 0; i < count; i++) {
        sl_layer_weights *layer = &layers[i];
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
    free(layers);
}
