/* The forward pass: which stages run, and in what order, for the model and for its drafter. */
#include "model/loaded.h"

static void run_layer(sl_backend *backend, const sl_layer *layer) {
    const sl_backend_ops *ops = backend->ops;
    ops->project(backend, layer->mixer_norm, layer->input);
    if (layer->is_gdn)
        ops->gdn_mix(backend, &layer->gdn);
    else
        ops->attend(backend, &layer->attention);
    ops->add_mixed(backend, layer->output);
    if (layer->experts.router)
        ops->use_experts(backend, layer->ffn_norm, &layer->experts);
    else
        ops->feed_forward(backend, layer->ffn_norm, layer->gate_up, layer->down);
}

static bool has_mtp(const sl_model *model) {
    return model->shape.drafter.kind == SL_MTP;
}

/* MTP's features start from its own embedding, which is usually the model's. */
static void embed(const sl_model *model) {
    sl_backend *backend = model->backend;
    if (has_mtp(model)) {
        backend->ops->embed(backend, model->drafter.embedding);
        backend->ops->pair(backend, model->drafter.token_norm);
        if (model->drafter.embedding == model->embedding) return;
    }
    backend->ops->embed(backend, model->embedding);
}

static void tap_before(const sl_model *model, int layer) {
    if (model->shape.drafter.kind != SL_DFLASH) return;
    for (int i = 0; i < model->shape.drafter.features; i++)
        if (model->drafter.taps[i] == layer) model->backend->ops->tap(model->backend, i);
}

void sl_forward_layers(const sl_model *model) {
    embed(model);
    for (int i = 0; i < model->layer_count; i++) {
        tap_before(model, i);
        run_layer(model->backend, &model->layers[i]);
    }
    tap_before(model, model->layer_count);
}

/* This overwrites x, which the model's head must have finished with. */
static void fill_drafter_cache(const sl_model *model) {
    sl_backend *backend = model->backend;
    const sl_backend_ops *ops = backend->ops;
    const sl_loaded_drafter *drafter = &model->drafter;
    if (has_mtp(model)) ops->carry(backend, model->final_norm, drafter->hidden_norm);
    ops->fuse(backend, drafter->fuse);
    for (int i = 0; i < model->shape.drafter.layers; i++) {
        const sl_layer *layer = &drafter->layers[i];
        ops->project(backend, layer->attention.context_norm, layer->key_value);
        ops->append(backend, &layer->attention);
    }
}

void sl_forward_outputs(const sl_model *model, int first, int count) {
    sl_backend *backend = model->backend;
    if (count) backend->ops->head(backend, model->final_norm, model->head, first, count);
    if (model->shape.drafter.kind != SL_NO_DRAFTER && first + count == model->pass.output_count)
        fill_drafter_cache(model);
}

void sl_forward_drafter(const sl_model *model) {
    sl_backend *backend = model->backend;
    const sl_backend_ops *ops = backend->ops;
    const sl_loaded_drafter *drafter = &model->drafter;
    ops->embed(backend, drafter->embedding);
    if (has_mtp(model)) {
        ops->pair(backend, drafter->token_norm);
        ops->fuse(backend, drafter->fuse);
    }
    for (int i = 0; i < model->shape.drafter.layers; i++) run_layer(backend, &drafter->layers[i]);
    ops->head(backend, drafter->final_norm, drafter->head, 0, model->pass.output_count);
    if (has_mtp(model)) ops->carry(backend, drafter->final_norm, drafter->hidden_norm);
}
