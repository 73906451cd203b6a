#include "model/describe.h"

#include "model/bind_layer.h"

#include <stdlib.h>

/* Some tied checkpoints store the table twice. Where the two differ the stored head wins, as it
 * does in transformers. */
static sluice_status bind_head(sl_binder *binder, sl_weights *weights) {
    if (!binder->config->head_may_be_tied)
        return sl_bind_matrix(binder, SL_ROLE_HEAD, &weights->head);
    return sl_bind_override(binder, SL_ROLE_HEAD, &weights->embedding, &weights->head);
}

static sluice_status bind_model(sl_binder *binder, sl_weights *weights) {
    binder->place.layer = SL_NO_LAYER;
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_EMBEDDING, &weights->embedding));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_FINAL_NORM, &weights->final_norm));
    SL_TRY(bind_head(binder, weights));
    weights->embedding.table_only = weights->head.count > 0;
    for (int layer = 0; layer < weights->layer_count; layer++) {
        binder->place.layer = layer;
        SL_TRY(sl_bind_layer(binder, &weights->layers[layer]));
    }
    return SLUICE_OK;
}

static sluice_status describe(const sl_source *source, sl_weights *weights, sluice_error *error) {
    sl_config config;
    SL_TRY(sl_config_of_model(source, &config, error));
    SL_TRY(sl_config_shape(&config, &weights->shape, error));
    weights->architecture = config.architecture;
    weights->trained_context = sl_config_get(&config, SL_SET_CONTEXT);
    weights->mtp_layers = config.mtp_layers;
    weights->layers =
        calloc((size_t)sl_config_get(&config, SL_SET_LAYERS), sizeof *weights->layers);
    if (!weights->layers) return sl_out_of_memory(error);
    weights->layer_count = sl_config_get(&config, SL_SET_LAYERS);
    return sl_bind_all((sl_binder){source, &config, &weights->shape, .error = error}, bind_model,
                       weights);
}

sluice_status sl_describe(const sl_source *source, sl_weights *weights, sluice_error *error) {
    *weights = (sl_weights){0};
    sluice_status status = describe(source, weights, error);
    if (status != SLUICE_OK) sl_weights_release(weights);
    return status;
}

void sl_weights_release(sl_weights *weights) {
    sl_drafter_release(weights);
    sl_release_layers(weights->layers, weights->layer_count);
    free(weights->final_norm);
    *weights = (sl_weights){0};
}
