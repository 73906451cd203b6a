/* The forward pass, and the step that cuts a ragged batch into passes. Prompt rows and generated
 * rows use different arithmetic, so they never share a pass. */
#include "base/sizes.h"
#include "model/loaded.h"

#include <string.h>

static void run_layers(const sl_model *model) {
    sl_backend *backend = model->backend;
    const sl_backend_ops *ops = backend->ops;
    ops->embed(backend, model->embedding);
    for (int i = 0; i < model->layer_count; i++) {
        const sl_layer *layer = &model->layers[i];
        ops->project(backend, layer->mixer_norm, layer->input);
        if (layer->is_gdn)
            ops->gdn_mix(backend, &layer->gdn);
        else
            ops->attend(backend, &layer->attention);
        ops->add_mixed(backend, layer->output);
        if (model->shape.experts.count)
            ops->use_experts(backend, layer->ffn_norm, &layer->experts);
        else
            ops->feed_forward(backend, layer->ffn_norm, layer->gate_up, layer->down);
    }
}

/* Waits for the latest head and hands its outputs to their spans. */
static sluice_status deliver(sl_model *model, const sl_output *outputs, int count,
                             sluice_error *error) {
    sl_backend *backend = model->backend;
    int32_t sampled[SL_MAX_SLOTS];
    SL_TRY(backend->ops->finish(backend, sampled, error));
    for (int i = 0; i < count; i++) {
        sl_span *span = model->slot_span[outputs[i].slot];
        int index = outputs[i].position - span->position;
        if (outputs[i].sampling) span->sampled = sampled[i];
        if (!span->sink || index < span->logits_from) continue;
        const float *logits;
        SL_TRY(backend->ops->read_logits(backend, i, &logits, error));
        span->sink(span->user, index, logits);
    }
    return SLUICE_OK;
}

static bool routing_is_wanted(const sl_model *model) {
    for (int i = 0; i < model->pass.run_count && model->shape.experts.count; i++)
        if (model->slot_span[model->runs[i].slot]->routing_sink) return true;
    return false;
}

/* Hands the experts that the finished pass chose in one layer to their spans. */
static sluice_status deliver_routing(sl_model *model, int layer, sluice_error *error) {
    const int32_t *experts;
    SL_TRY(model->backend->ops->read_routing(model->backend, layer, &experts, error));
    size_t used = (size_t)model->shape.experts.used;
    for (const sl_run *run = model->runs; run < model->runs + model->pass.run_count; run++) {
        const sl_span *span = model->slot_span[run->slot];
        for (int i = 0; i < run->rows && span->routing_sink; i++)
            span->routing_sink(span->user, run->position - span->position + i, layer,
                               experts + (size_t)(run->first_row + i) * used);
    }
    return SLUICE_OK;
}

static void open_pass(sl_model *model, sl_row_kind kind) {
    model->pass = (sl_pass){.kind = kind,
                            .runs = model->runs,
                            .tokens = model->tokens,
                            .outputs = model->outputs,
                            .saves = model->saves};
}

static sluice_status run_pass(sl_model *model, sluice_error *error) {
    sl_backend *backend = model->backend;
    const sl_pass *pass = &model->pass;
    if (!pass->rows) return SLUICE_OK;
    bool recorded = backend->ops->begin(backend, pass);
    if (!recorded) run_layers(model);
    int first = 0;
    do {
        int count = SL_MIN(pass->output_count - first, sl_logit_rows(&model->limits));
        if (count && !recorded)
            backend->ops->head(backend, model->final_norm, model->head, first, count);
        SL_TRY(deliver(model, pass->outputs + first, count, error));
        first += count;
    } while (first < pass->output_count);
    if (routing_is_wanted(model))
        for (int i = 0; i < model->layer_count; i++) SL_TRY(deliver_routing(model, i, error));
    return SLUICE_OK;
}

/* Adds the span's tokens from `first` up to `end` to the open pass. */
static void add_run(sl_model *model, const sl_span *span, int first, int end) {
    sl_pass *pass = &model->pass;
    model->runs[pass->run_count++] = (sl_run){.slot = span->slot,
                                              .position = span->position + first,
                                              .first_row = pass->rows,
                                              .rows = end - first,
                                              .pages = span->pages};
    for (int i = 0; i < span->save_count; i++) {
        sl_save save = span->saves[i];
        if (save.row >= first && save.row < end)
            model->saves[pass->save_count++] =
                (sl_save){pass->rows + save.row - first, save.snapshot};
    }
    for (int i = first; i < end; i++) {
        int row = pass->rows++;
        model->tokens[row] = span->tokens[i];
        const sl_sampling *sampling = i == span->count - 1 ? span->sampling : NULL;
        if (sampling || span->kind == SL_GENERATED || (span->sink && i >= span->logits_from))
            model->outputs[pass->output_count++] = (sl_output){.row = row,
                                                               .slot = span->slot,
                                                               .position = span->position + i,
                                                               .sampling = sampling};
    }
}

static sluice_status run_spans(sl_model *model, sl_row_kind kind, const sl_span *spans, int count,
                               sluice_error *error) {
    open_pass(model, kind);
    for (const sl_span *span = spans; span < spans + count; span++) {
        if (span->kind != kind) continue;
        int done = 0;
        while (span->count - done > model->limits.pass_rows - model->pass.rows) {
            int end = done + model->limits.pass_rows - model->pass.rows;
            end -= (span->position + end) % SL_PAGE_TOKENS;
            if (end > done) {
                add_run(model, span, done, end);
                done = end;
            }
            SL_TRY(run_pass(model, error));
            open_pass(model, kind);
        }
        add_run(model, span, done, span->count);
    }
    return run_pass(model, error);
}

static sluice_status check_span(const sl_model *model, const sl_span *span, sluice_error *error) {
    const sl_limits *limits = &model->limits;
    if (span->slot < 0 || span->slot >= limits->slots || model->slot_span[span->slot])
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "slot %d is unknown, or used twice in a step",
                       span->slot);
    if (span->position < 0 || span->count < 1 || (span->kind == SL_GENERATED && span->count > 1))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a step cannot take %d tokens at position %d",
                       span->count, span->position);
    if (span->count > limits->context - span->position)
        return sl_fail(error, SLUICE_ERR_CONTEXT, "%lld tokens do not fit the context of %d",
                       (long long)span->position + span->count, limits->context);
    for (int i = 0; i < span->count; i++)
        if (span->tokens[i] < 0 || span->tokens[i] >= model->shape.vocabulary)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "token %d is outside the vocabulary of %d",
                           span->tokens[i], model->shape.vocabulary);
    for (int i = 0; i < SL_DIVIDE_UP(span->position + span->count, SL_PAGE_TOKENS); i++)
        if (span->pages[i] < 0 || span->pages[i] >= limits->pages)
            return sl_fail(error, SLUICE_ERR_ARGUMENT, "page %d is outside the pool of %d",
                           span->pages[i], limits->pages);
    return SLUICE_OK;
}

static sluice_status claim_saves(sl_model *model, const sl_span *span, sluice_error *error) {
    for (int i = 0, previous = -1; i < span->save_count; previous = span->saves[i++].row) {
        sl_save save = span->saves[i];
        if (span->kind != SL_PROMPT || save.row <= previous || save.row >= span->count ||
            (span->position + save.row + 1) % SL_PAGE_TOKENS)
            return sl_fail(error, SLUICE_ERR_ARGUMENT,
                           "saves must follow tokens of a prompt that end pages, in order");
        if (save.snapshot < 0 || save.snapshot >= model->limits.snapshots ||
            model->saved[save.snapshot])
            return sl_fail(error, SLUICE_ERR_ARGUMENT,
                           "snapshot %d is unknown, or saved twice in a step", save.snapshot);
        model->saved[save.snapshot] = true;
    }
    return SLUICE_OK;
}

sluice_status sl_model_step(sl_model *model, sl_span *spans, int count, sluice_error *error) {
    memset(model->slot_span, 0, (size_t)model->limits.slots * sizeof(sl_span *));
    memset(model->saved, 0, (size_t)model->limits.snapshots * sizeof *model->saved);
    for (sl_span *span = spans; span < spans + count; span++) {
        SL_TRY(check_span(model, span, error));
        SL_TRY(claim_saves(model, span, error));
        model->slot_span[span->slot] = span;
    }
    SL_TRY(run_spans(model, SL_GENERATED, spans, count, error));
    return run_spans(model, SL_PROMPT, spans, count, error);
}
