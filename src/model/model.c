/* Puts a model's weights on a device. Planning and loading walk the same list of tensors. */
#include "model/loaded.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const sl_backend_ops *ops;
    sl_backend *backend; /* NULL while planning */
    size_t done, total;  /* bytes */
    sl_load_progress *progress;
    void *user;
    sluice_status status; /* after a failure, the remaining tensors are passed over */
    sluice_error *error;
} weight_walk;

static const sl_vector *add_vector(weight_walk *walk, const float *values, int count) {
    const sl_vector *vector = NULL;
    walk->done += walk->ops->vector_bytes(count);
    if (walk->backend && walk->status == SLUICE_OK)
        walk->status = walk->ops->load_vector(walk->backend, values, count, &vector, walk->error);
    return vector;
}

/* NULL for a stack without parts. */
static const sl_matrix *add_matrix(weight_walk *walk, const sl_stack *stack) {
    if (!stack->count) return NULL;
    const sl_matrix *matrix = NULL;
    walk->done += walk->ops->matrix_bytes(stack);
    if (!walk->backend || walk->status != SLUICE_OK) return NULL;
    walk->status = walk->ops->load_matrix(walk->backend, stack, &matrix, walk->error);
    if (walk->status == SLUICE_OK && walk->progress &&
        !walk->progress(walk->user, walk->done, walk->total))
        walk->status = sl_fail(walk->error, SLUICE_ERR_CANCELLED, "loading was cancelled");
    return matrix;
}

static sl_expert_layer add_experts(weight_walk *walk, const sl_layer_weights *weights, int number) {
    sl_expert_layer layer = {.index = number};
    layer.router = add_matrix(walk, &weights->router);
    layer.gate_up = add_matrix(walk, &weights->expert_gate_up);
    layer.down = add_matrix(walk, &weights->expert_down);
    layer.shared_gate_up = add_matrix(walk, &weights->gate_up);
    layer.shared_down = add_matrix(walk, &weights->down);
    if (walk->backend && walk->status == SLUICE_OK && walk->ops->check_experts)
        walk->status = walk->ops->check_experts(walk->backend, &layer, walk->error);
    return layer;
}

/* `number` counts all layers, and `index` those of this one's kind. */
static sl_layer add_layer(weight_walk *walk, const sl_shape *shape, const sl_layer_weights *weights,
                          int number, int index) {
    sl_layer layer = {.is_gdn = weights->is_gdn};
    layer.mixer_norm = add_vector(walk, weights->mixer_norm, shape->hidden);
    layer.input = add_matrix(walk, &weights->input);
    if (layer.is_gdn) {
        layer.gdn.index = index;
        layer.gdn.conv = add_vector(walk, weights->conv, sl_gdn_channels(shape) * GDN_CONV_TAPS);
        layer.gdn.decay_rate = add_vector(walk, weights->decay_rate, shape->gdn.value_heads);
        layer.gdn.dt_bias = add_vector(walk, weights->dt_bias, shape->gdn.value_heads);
        layer.gdn.norm = add_vector(walk, weights->gdn_norm, shape->gdn.value_width);
    } else {
        layer.attention.index = index;
        layer.attention.window = weights->window;
        layer.attention.looks_ahead = weights->looks_ahead;
        layer.attention.input = layer.input;
        layer.attention.input_norm = layer.mixer_norm;
        layer.attention.q_norm = add_vector(walk, weights->q_norm, shape->attention.width);
        layer.attention.k_norm = add_vector(walk, weights->k_norm, shape->attention.width);
    }
    layer.output = add_matrix(walk, &weights->output);
    layer.ffn_norm = add_vector(walk, weights->ffn_norm, shape->hidden);
    if (shape->experts.count) {
        layer.experts = add_experts(walk, weights, number);
    } else {
        layer.gate_up = add_matrix(walk, &weights->gate_up);
        layer.down = add_matrix(walk, &weights->down);
    }
    return layer;
}

/* NULL for no values. */
static const sl_vector *add_norm(weight_walk *walk, const sl_shape *shape, const float *values) {
    return values ? add_vector(walk, values, shape->hidden) : NULL;
}

/* Filling a drafter's cache needs no queries, so keys and values are a matrix of their own too. */
static sl_layer add_drafter_layer(weight_walk *walk, const sl_weights *weights, int index,
                                  const sl_vector *context_norm) {
    const sl_layer_weights *own = &weights->drafter.layers[index];
    sl_shape shape = sl_drafter_shape(&weights->shape);
    sl_layer layer = add_layer(walk, &shape, own, weights->layer_count + index, index);
    sl_stack key_value = {.count = 2, .parts = {own->input.parts[1], own->input.parts[2]}};
    layer.key_value = add_matrix(walk, &key_value);
    layer.attention.of_drafter = true;
    layer.attention.context_norm = context_norm ? context_norm : layer.mixer_norm;
    return layer;
}

static void add_drafter(weight_walk *walk, const sl_weights *weights, sl_model *model) {
    const sl_drafter_weights *own = &weights->drafter;
    const sl_shape *shape = &weights->shape;
    sl_loaded_drafter *drafter = &model->drafter;
    drafter->embedding =
        own->embedding.count ? add_matrix(walk, &own->embedding) : model->embedding;
    drafter->token_norm = add_norm(walk, shape, own->token_norm);
    drafter->hidden_norm = add_norm(walk, shape, own->hidden_norm);
    sl_stack fuse = own->fuse;
    fuse.fuses = true;
    drafter->fuse = add_matrix(walk, &fuse);
    const sl_vector *context_norm = add_norm(walk, shape, own->context_norm);
    for (int i = 0; i < shape->drafter.layers; i++) {
        sl_layer layer = add_drafter_layer(walk, weights, i, context_norm);
        if (drafter->layers) drafter->layers[i] = layer;
    }
    drafter->final_norm = add_norm(walk, shape, own->final_norm);
    drafter->head = own->head.count ? add_matrix(walk, &own->head) : model->head;
    memcpy(drafter->taps, own->taps, sizeof drafter->taps);
    drafter->mask_token = own->mask_token;
    drafter->most_drafts = own->most_drafts;
}

static void add_weights(weight_walk *walk, const sl_weights *weights, sl_model *model) {
    int gdn_layers = 0, attention_layers = 0;
    model->embedding = add_matrix(walk, &weights->embedding);
    for (int i = 0; i < weights->layer_count; i++) {
        int index = weights->layers[i].is_gdn ? gdn_layers++ : attention_layers++;
        sl_layer layer = add_layer(walk, &weights->shape, &weights->layers[i], i, index);
        if (model->layers) model->layers[i] = layer;
    }
    model->final_norm = add_vector(walk, weights->final_norm, weights->shape.hidden);
    model->head = weights->head.count ? add_matrix(walk, &weights->head) : model->embedding;
    if (weights->shape.drafter.kind != SL_NO_DRAFTER) add_drafter(walk, weights, model);
}

sl_memory sl_model_plan(const sl_weights *weights, const sl_backend_ops *ops,
                        const sl_device *device, const sl_limits *limits) {
    weight_walk walk = {.ops = ops};
    add_weights(&walk, weights, &(sl_model){0});
    sl_memory memory = {0};
    ops->plan(device, &weights->shape, limits, &memory);
    memory.weights = walk.done;
    return memory;
}

static sluice_status check_limits(const sl_limits *limits, sluice_error *error) {
    if (limits->slots < 1 || limits->slots > SL_MAX_SLOTS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%d sequences were asked for; 1 to %d can run",
                       limits->slots, SL_MAX_SLOTS);
    if (limits->context < 1 || limits->pages < 1)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the context has no room for a token");
    if (limits->snapshots < 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the number of snapshots is negative");
    if (limits->drafts < 0 || limits->drafts > SL_MAX_DRAFTS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "%d drafts were asked for; 0 to %d can be verified", limits->drafts,
                       SL_MAX_DRAFTS);
    if (limits->pass_rows < limits->slots || limits->pass_rows % SL_PAGE_TOKENS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a pass of %d rows must be a multiple of %d and hold %d sequences",
                       limits->pass_rows, SL_PAGE_TOKENS, limits->slots);
    return SLUICE_OK;
}

static sluice_status check_kernel(const sl_shape *shape, const sl_device *device,
                                  const sl_limits *limits, sluice_error *error) {
    if (!limits->drafts || !shape->gdn_layers || device->gdn.kernel != GDN_KERNEL_CHUNKED)
        return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_UNSUPPORTED,
                   "the GDN kernel 'chunked' cannot verify drafts; choose another, or no drafts");
}

static sl_model *new_model(const sl_weights *weights, const sl_limits *limits) {
    sl_model *model = calloc(1, sizeof *model);
    if (!model) return NULL;
    model->shape = weights->shape;
    model->limits = *limits;
    model->layer_count = weights->layer_count;
    size_t layers = (size_t)weights->layer_count + weights->shape.drafter.layers;
    model->layers = calloc(layers, sizeof *model->layers);
    if (model->layers) model->drafter.layers = model->layers + weights->layer_count;
    model->runs = calloc((size_t)limits->slots, sizeof *model->runs);
    model->tokens = calloc((size_t)limits->pass_rows, sizeof *model->tokens);
    model->outputs = calloc((size_t)limits->pass_rows, sizeof *model->outputs);
    model->saves = calloc((size_t)limits->snapshots + 1, sizeof *model->saves);
    model->saved = calloc((size_t)limits->snapshots + 1, sizeof *model->saved);
    model->slot_span = calloc((size_t)limits->slots, sizeof(sl_span *));
    model->seen = calloc((size_t)weights->shape.tokens, sizeof *model->seen);
    if (model->layers && model->runs && model->tokens && model->outputs && model->saves &&
        model->saved && model->slot_span && model->seen)
        return model;
    sl_model_free(model);
    return NULL;
}

sluice_status sl_model_load(const sl_weights *weights, const sl_backend_ops *ops,
                            const sl_device *device, const sl_limits *limits,
                            sl_load_progress *progress, void *user, sl_model **model,
                            sluice_error *error) {
    *model = NULL;
    SL_TRY(check_limits(limits, error));
    SL_TRY(ops->check_shape(device, &weights->shape, error));
    SL_TRY(check_kernel(&weights->shape, device, limits, error));
    sl_model *loading = new_model(weights, limits);
    if (!loading) return sl_out_of_memory(error);

    weight_walk walk = {.ops = ops, .progress = progress, .user = user, .error = error};
    walk.total = sl_model_plan(weights, ops, device, limits).weights;
    walk.status =
        ops->create(device, &weights->shape, limits, walk.total, &loading->backend, error);
    walk.backend = loading->backend;
    if (walk.status == SLUICE_OK) add_weights(&walk, weights, loading);
    if (walk.status == SLUICE_OK)
        *model = loading;
    else
        sl_model_free(loading);
    return walk.status;
}

void sl_model_free(sl_model *model) {
    if (!model) return;
    if (model->backend) model->backend->ops->destroy(model->backend);
    free(model->seen);
    free(model->slot_span);
    free(model->saved);
    free(model->saves);
    free(model->outputs);
    free(model->tokens);
    free(model->runs);
    free(model->layers);
    free(model);
}

static sluice_status check_slot(const sl_model *model, int slot, sluice_error *error) {
    if (slot >= 0 && slot < model->limits.slots) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT, "there is no slot %d", slot);
}

sluice_status sl_model_begin_reply(sl_model *model, int slot, const int32_t *prompt, int count,
                                   sluice_error *error) {
    return sl_model_resume_reply(model, slot, prompt, count, count, error);
}

sluice_status sl_model_resume_reply(sl_model *model, int slot, const int32_t *tokens,
                                    int prompt_count, int count, sluice_error *error) {
    SL_TRY(check_slot(model, slot, error));
    memset(model->seen, 0, (size_t)model->shape.tokens * sizeof *model->seen);
    for (int i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= model->shape.tokens) continue;
        uint32_t *seen = &model->seen[tokens[i]];
        *seen = i < prompt_count ? SL_SEEN_IN_PROMPT : *seen + 1;
    }
    SL_TRY(sl_settle(model, error));
    return model->backend->ops->set_seen(model->backend, slot, model->seen, error);
}

/* Checks that the part exists, and leaves the back end between passes. */
static sluice_status reach_part(sl_model *model, sl_part_kind kind, int index,
                                sluice_error *error) {
    bool is_page = kind == SL_PART_PAGE;
    if (index < 0 || index >= (is_page ? model->limits.pages : model->limits.snapshots))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "there is no %s %d",
                       is_page ? "page" : "snapshot", index);
    return sl_settle(model, error);
}

sluice_status sl_model_restore(sl_model *model, int slot, int snapshot, sluice_error *error) {
    SL_TRY(check_slot(model, slot, error));
    SL_TRY(reach_part(model, SL_PART_SNAPSHOT, snapshot, error));
    return model->backend->ops->restore(model->backend, slot, snapshot, error);
}

size_t sl_model_part_bytes(const sl_model *model, sl_part_kind kind) {
    return model->backend->ops->part_bytes(model->backend, kind);
}

sluice_status sl_model_export(sl_model *model, sl_part_kind kind, int index, void *to,
                              sluice_error *error) {
    SL_TRY(reach_part(model, kind, index, error));
    return model->backend->ops->export_part(model->backend, kind, index, to, error);
}

sluice_status sl_model_import(sl_model *model, sl_part_kind kind, int index, const void *from,
                              sluice_error *error) {
    SL_TRY(reach_part(model, kind, index, error));
    return model->backend->ops->import_part(model->backend, kind, index, from, error);
}

int sl_model_launches(const sl_model *model) {
    return model->backend->ops->launches(model->backend);
}
