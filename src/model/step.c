/* The step, which cuts a ragged batch into passes and hands their results to its spans. Prompt rows
 * and generated rows use different arithmetic, so they never share a pass. */
#include "backend/drafts.h"
#include "base/sizes.h"
#include "model/loaded.h"

#include <string.h>

/* Of a run in the step's current pass: its rows up to the last accepted draft. */
static int kept_rows(const sl_span *span, const sl_run *run) {
    return span->kind == SL_GENERATED ? 1 + span->accepted : run->rows;
}

/* Every generated row is an output, so `drawn` has an entry for each. */
static void accept_drafts(sl_model *model, const int32_t *drawn) {
    for (const sl_run *run = model->runs; run < model->runs + model->pass.run_count; run++) {
        sl_span *span = model->slot_span[run->slot];
        span->accepted = sl_accepted(span->tokens, drawn + run->first_row, run->rows);
        span->sampled = drawn[run->first_row + span->accepted];
    }
    model->unsettled = true;
    model->most_kept = 1 + SL_MAX_DRAFTS;
}

/* Waits for the latest head and hands its outputs to their spans. */
static sluice_status deliver(sl_model *model, const sl_output *outputs, int count,
                             sluice_error *error) {
    sl_backend *backend = model->backend;
    bool verifies = model->pass.job == SL_VERIFY;
    int32_t drawn[SL_MAX_SLOTS];
    SL_TRY(backend->ops->finish(backend, drawn, error));
    if (verifies) accept_drafts(model, drawn);
    for (int i = 0; i < count; i++) {
        sl_span *span = model->slot_span[outputs[i].slot];
        int index = outputs[i].position - span->position;
        if (outputs[i].sampling && !verifies) span->sampled = drawn[i];
        bool rejected = verifies && index > span->accepted;
        if (!span->sink || index < span->logits_from || rejected) continue;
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
        for (int i = 0; i < kept_rows(span, run) && span->routing_sink; i++)
            span->routing_sink(span->user, run->position - span->position + i, layer,
                               experts + (size_t)(run->first_row + i) * used);
    }
    return SLUICE_OK;
}

static sluice_status run_pass(sl_model *model, sluice_error *error) {
    const sl_pass *pass = &model->pass;
    bool recorded = model->backend->ops->begin(model->backend, pass);
    if (!recorded) sl_forward_layers(model);
    int first = 0;
    do {
        int count = SL_MIN(pass->output_count - first, sl_logit_rows(&model->limits));
        if (!recorded) sl_forward_outputs(model, first, count);
        SL_TRY(deliver(model, pass->outputs + first, count, error));
        first += count;
    } while (first < pass->output_count);
    if (routing_is_wanted(model))
        for (int i = 0; i < model->layer_count; i++) SL_TRY(deliver_routing(model, i, error));
    return SLUICE_OK;
}

/* Adds the span's tokens from `first` up to `end` to the open pass, and returns their first row. */
static int add_tokens(sl_model *model, const sl_span *span, int first, int end) {
    sl_run run = {.slot = span->slot,
                  .position = span->position + first,
                  .rows = end - first,
                  .pages = span->pages};
    return sl_add_run(model, run, span->tokens + first);
}

static const uint32_t *mask_of(const sl_model *model, const sl_span *span, int draw) {
    return span->masks ? span->masks + (size_t)draw * sl_mask_words(model->shape.tokens) : NULL;
}

static void add_generated(sl_model *model, const sl_span *span) {
    int row = add_tokens(model, span, 0, span->count);
    if (span->count > 1) model->pass.job = SL_VERIFY;
    for (int i = 0; i < span->count; i++)
        sl_add_output(model, (sl_output){.row = row + i,
                                         .slot = span->slot,
                                         .position = span->position + i,
                                         .sampling = span->sampling,
                                         .pending = model->tokens + row + 1,
                                         .pending_count = i,
                                         .mask = mask_of(model, span, i)});
}

static void add_prompt(sl_model *model, const sl_span *span, int first, int end) {
    int offset = add_tokens(model, span, first, end) - first; /* from index to row */
    for (int i = 0; i < span->save_count; i++) {
        sl_save save = span->saves[i];
        if (save.row >= first && save.row < end)
            model->saves[model->pass.save_count++] = (sl_save){offset + save.row, save.snapshot};
    }
    for (int i = first; i < end; i++) {
        const sl_sampling *sampling = i == span->count - 1 ? span->sampling : NULL;
        if (sampling || (span->sink && i >= span->logits_from))
            sl_add_output(model, (sl_output){.row = offset + i,
                                             .slot = span->slot,
                                             .position = span->position + i,
                                             .sampling = sampling,
                                             .mask = sampling ? span->masks : NULL});
    }
}

/* The spans of a step that may share passes. */
typedef struct {
    const sl_span *spans[SL_MAX_SLOTS];
    int count;
} span_group;

static sluice_status run_generated(sl_model *model, const span_group *group, sluice_error *error) {
    for (int next = 0; next < group->count;) {
        SL_TRY(sl_open_pass(model, SL_GENERATED, SL_ADVANCE, error));
        while (next < group->count && sl_pass_has_room(model, group->spans[next]->count))
            add_generated(model, group->spans[next++]);
        SL_TRY(run_pass(model, error));
    }
    return SLUICE_OK;
}

/* How far the open pass can take a prompt that has been read up to `done`. */
static int reach(const sl_model *model, const sl_span *span, int done) {
    int room = model->limits.pass_rows - model->pass.rows;
    if (span->count - done <= room) return span->count;
    return done + room - (span->position + done + room) % SL_PAGE_TOKENS;
}

static sluice_status run_prompts(sl_model *model, const span_group *group, sluice_error *error) {
    for (int next = 0, done = 0; next < group->count;) {
        SL_TRY(sl_open_pass(model, SL_PROMPT, SL_ADVANCE, error));
        for (; next < group->count; next++, done = 0) {
            const sl_span *span = group->spans[next];
            int end = reach(model, span, done);
            if (end > done) {
                add_prompt(model, span, done, end);
                done = end;
            }
            if (done < span->count) break;
        }
        SL_TRY(run_pass(model, error));
    }
    return SLUICE_OK;
}

static bool has_drafts(const sl_span *span) {
    return span->kind == SL_GENERATED && span->count > 1;
}

static sluice_status check_span(const sl_model *model, const sl_span *span, sluice_error *error) {
    const sl_limits *limits = &model->limits;
    if (span->slot < 0 || span->slot >= limits->slots || model->slot_span[span->slot])
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "slot %d is unknown, or used twice in a step",
                       span->slot);
    if (span->position < 0 || span->count < 1 ||
        (has_drafts(span) && span->count - 1 > limits->drafts))
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a step cannot take %d tokens at position %d",
                       span->count, span->position);
    if (has_drafts(span) && !span->sampling)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "drafts cannot be verified without sampling");
    SL_TRY(sl_check_room(model, span->position, span->count, span->pages, error));
    return sl_check_ids(model, span->tokens, span->count, error);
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

static sluice_status claim_spans(sl_model *model, sl_span *spans, int count, sluice_error *error) {
    memset(model->slot_span, 0, (size_t)model->limits.slots * sizeof(sl_span *));
    memset(model->saved, 0, (size_t)model->limits.snapshots * sizeof *model->saved);
    for (sl_span *span = spans; span < spans + count; span++) {
        SL_TRY(check_span(model, span, error));
        SL_TRY(claim_saves(model, span, error));
        model->slot_span[span->slot] = span;
    }
    return SLUICE_OK;
}

sluice_status sl_model_step(sl_model *model, sl_span *spans, int count, sluice_error *error) {
    SL_TRY(claim_spans(model, spans, count, error));
    bool verifies = false;
    for (int i = 0; i < count; i++) verifies |= has_drafts(&spans[i]);
    /* A pass that verifies draws at every row, so rows that must not draw stay out of it. */
    span_group prompts = {0}, generated = {0}, undrawn = {0};
    for (sl_span *span = spans; span < spans + count; span++) {
        span_group *group = span->kind == SL_PROMPT       ? &prompts
                            : verifies && !span->sampling ? &undrawn
                                                          : &generated;
        group->spans[group->count++] = span;
        span->accepted = 0;
    }
    SL_TRY(run_generated(model, &undrawn, error));
    SL_TRY(run_generated(model, &generated, error));
    return run_prompts(model, &prompts, error);
}
