/* Adds a drafter to the description of a model. */
#include "base/sizes.h"
#include "model/bind_layer.h"
#include "model/describe.h"

#include <stdlib.h>

enum { MTP_FEATURES = 2 };

static sluice_status bind_own_embedding(sl_binder *binder, sl_tensor_role role,
                                        sl_weights *weights) {
    sl_stack *table = &weights->drafter.embedding;
    SL_TRY(sl_bind_override(binder, role, &weights->embedding, table));
    table->table_only = table->count > 0;
    return SLUICE_OK;
}

static sluice_status bind_mtp(sl_binder *binder, sl_weights *weights) {
    sl_drafter_weights *mtp = &weights->drafter;
    binder->place.layer = weights->layer_count;
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_MTP_FUSE, &mtp->fuse));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_MTP_TOKEN_NORM, &mtp->token_norm));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_MTP_HIDDEN_NORM, &mtp->hidden_norm));
    SL_TRY(sl_bind_layer(binder, mtp->layers));
    SL_TRY(bind_own_embedding(binder, SL_ROLE_MTP_EMBEDDING, weights));
    const sl_stack *head = weights->head.count ? &weights->head : &weights->embedding;
    SL_TRY(sl_bind_override(binder, SL_ROLE_MTP_HEAD, head, &mtp->head));
    if (sl_binder_has(binder, SL_ROLE_MTP_FINAL_NORM))
        return sl_bind_vector(binder, SL_ROLE_MTP_FINAL_NORM, &mtp->final_norm);

    size_t bytes = (size_t)weights->shape.hidden * sizeof(float);
    mtp->final_norm = malloc(bytes);
    if (!mtp->final_norm) return sl_out_of_memory(binder->error);
    memcpy(mtp->final_norm, weights->final_norm, bytes);
    return SLUICE_OK;
}

static sluice_status bind_dflash(sl_binder *binder, sl_weights *weights) {
    sl_drafter_weights *dflash = &weights->drafter;
    const sl_config *config = binder->config;
    binder->place.layer = SL_NO_LAYER;
    SL_TRY(sl_bind_matrix(binder, SL_ROLE_DFLASH_FUSE, &dflash->fuse));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_DFLASH_CONTEXT_NORM, &dflash->context_norm));
    SL_TRY(sl_bind_vector(binder, SL_ROLE_FINAL_NORM, &dflash->final_norm));
    SL_TRY(bind_own_embedding(binder, SL_ROLE_EMBEDDING, weights));
    for (int layer = 0; layer < weights->shape.drafter.layers; layer++) {
        binder->place.layer = layer;
        SL_TRY(sl_bind_layer(binder, &dflash->layers[layer]));
        dflash->layers[layer].looks_ahead = !config->is_causal[layer];
        if (config->is_sliding[layer])
            dflash->layers[layer].window = sl_config_get(config, SL_SET_WINDOW);
    }
    return SLUICE_OK;
}

/* The rest of the drafter's shape is set, and it goes again if this fails. */
static sluice_status add_drafter(const sl_source *source, const sl_config *config, int layers,
                                 sl_weights *weights, sluice_error *error) {
    weights->drafter.layers = calloc((size_t)layers, sizeof *weights->drafter.layers);
    if (weights->drafter.layers) weights->shape.drafter.layers = layers;
    const sl_shape shape = sl_drafter_shape(&weights->shape);
    const sl_drafter_kind kind = shape.drafter.kind;
    const sl_binder binder = {source, config, &shape, .place.drafter = kind, .error = error};
    sluice_status status =
        weights->drafter.layers
            ? sl_bind_all(binder, kind == SL_MTP ? bind_mtp : bind_dflash, weights)
            : sl_out_of_memory(error);
    if (status != SLUICE_OK) sl_drafter_release(weights);
    return status;
}

sluice_status sl_describe_mtp(const sl_source *source, sl_weights *weights, sluice_error *error) {
    if (!weights->mtp_layers)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s: has no MTP layer", sl_source_path(source));
    sl_config config;
    SL_TRY(sl_config_of_model(source, &config, error));
    sl_shape *shape = &weights->shape;
    shape->drafter.kind = SL_MTP;
    shape->drafter.features = MTP_FEATURES;
    shape->drafter.ffn = shape->ffn;
    shape->drafter.attention = shape->attention;
    weights->drafter.most_drafts = SL_MAX_DRAFTS;
    return add_drafter(source, &config, 1, weights, error);
}

static sluice_status check_match(const sl_config *config, const sl_weights *model,
                                 sluice_error *error) {
    const sl_shape *shape = &model->shape;
    const struct {
        sl_setting setting;
        const char *what;
        float models;
        bool is_limit;
    } facts[] = {
        {SL_SET_HIDDEN, "hidden width", (float)shape->hidden, false},
        {SL_SET_VOCABULARY, "vocabulary size", (float)shape->vocabulary, false},
        {SL_SET_EPSILON, "epsilon", shape->norm_epsilon, false},
        {SL_SET_MASK_TOKEN, "last token", (float)(shape->vocabulary - 1), true},
        {SL_SET_DEEPEST_TAP, "layer count", (float)model->layer_count, true},
    };
    for (size_t i = 0; i < SL_COUNT(facts); i++) {
        float own = (float)config->values[facts[i].setting];
        if (facts[i].is_limit ? own > facts[i].models : own != facts[i].models)
            return sl_config_fail(config, error, SLUICE_ERR_ARGUMENT,
                                  "%s is %.7g, but the model's %s is %.7g; this drafter was made "
                                  "for another model",
                                  config->keys[facts[i].setting], own, facts[i].what,
                                  facts[i].models);
    }
    return SLUICE_OK;
}

sluice_status sl_describe_dflash(const sl_source *source, sl_weights *weights,
                                 sluice_error *error) {
    sl_config config;
    sl_shape own;
    SL_TRY(sl_config_of_dflash(source, &config, error));
    SL_TRY(sl_config_shape(&config, &own, error));
    SL_TRY(check_match(&config, weights, error));
    sl_shape *shape = &weights->shape;
    shape->drafter.kind = SL_DFLASH;
    shape->drafter.features = sl_config_get(&config, SL_SET_TAPS);
    shape->drafter.ffn = own.ffn;
    shape->drafter.attention = own.attention;
    sl_drafter_weights *dflash = &weights->drafter;
    memcpy(dflash->taps, config.taps, sizeof dflash->taps);
    dflash->mask_token = sl_config_get(&config, SL_SET_MASK_TOKEN);
    dflash->most_drafts = SL_MIN(sl_config_get(&config, SL_SET_BLOCK) - 1, SL_MAX_DRAFTS);
    return add_drafter(source, &config, own.attention_layers, weights, error);
}

void sl_drafter_release(sl_weights *weights) {
    sl_drafter_weights *drafter = &weights->drafter;
    sl_release_layers(drafter->layers, weights->shape.drafter.layers);
    free(drafter->final_norm);
    free(drafter->token_norm);
    free(drafter->hidden_norm);
    free(drafter->context_norm);
    memset(drafter, 0, sizeof *drafter);
    memset(&weights->shape.drafter, 0, sizeof weights->shape.drafter);
}
