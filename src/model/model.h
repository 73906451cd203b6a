/* A model loaded on a device, and its one entry: a ragged step. */
#ifndef SL_MODEL_MODEL_H
#define SL_MODEL_MODEL_H

#include "model/weights.h"

typedef struct sl_model sl_model;

/* Receives the `shape.vocabulary` logits that follow token `index` of a span. */
typedef void sl_logits_sink(void *user, int index, const float *logits);

/* Receives the `shape.experts.used` experts that token `index` of a span chose in a layer. */
typedef void sl_routing_sink(void *user, int index, int layer, const int32_t *experts);

/* One sequence's share of a step. */
typedef struct {
    int slot;
    int position; /* of the first token; 0 starts the slot afresh */
    const int32_t *tokens;
    int count; /* any number of prompt tokens, or a generated one and up to `limits.drafts` drafts
                */
    sl_row_kind kind;
    const int32_t *pages; /* the sequence's KV pages, up to position + count */

    /* Of a prompt. A save's `row` is the index of a token that ends a page; they rise. */
    const sl_save *saves;
    int save_count;

    sl_logits_sink *sink;          /* or NULL */
    sl_routing_sink *routing_sink; /* or NULL; it gets every token and layer, in no set order */
    void *user;
    int logits_from; /* the sink gets this token's logits and all later kept ones, in order */

    const sl_sampling *sampling; /* draws `sampled` after the last kept token; drafts need one */
    /* NULL, or the masks of its draws, end to end: one for a prompt, and else one for each token.
     */
    const uint32_t *masks;

    /* Out, and set before the sink hears of a draw. The first `accepted` drafts are what plain
     * steps would have drawn. They are kept and the rest are not, so the next span starts that far
     * on. */
    int accepted;
    int32_t sampled; /* SL_NO_TOKEN when the logits were not finite */
} sl_span;

/* Asks the model's drafter what follows a sequence's newest token, which no step has read yet. */
typedef struct {
    int slot, position;
    int32_t token;
    const int32_t *pages;        /* up to position + count + 1 */
    const sl_sampling *sampling; /* the reply's own: equal noise makes equal draws likelier */
    int count; /* 1 to sl_model_most_drafts. Out: fewer if the drafter's logits were not finite */
    int32_t *drafts;
} sl_draft_request;

/* Told how many bytes of weights are loaded. Returning false cancels. */
typedef bool sl_load_progress(void *user, size_t done, size_t total);

/* What sl_model_load would take on the device. Needs no device. */
sl_memory sl_model_plan(const sl_weights *weights, const sl_backend_ops *ops,
                        const sl_device *device, const sl_limits *limits);

/* The files behind `weights` must stay mapped while the model lives. `progress` may be NULL. */
sluice_status sl_model_load(const sl_weights *weights, const sl_backend_ops *ops,
                            const sl_device *device, const sl_limits *limits,
                            sl_load_progress *progress, void *user, sl_model **model,
                            sluice_error *error);
void sl_model_free(sl_model *model);

/* Advances each span's slot over its tokens. Slots and saved snapshots are distinct. Prompts longer
 * than a pass are cut at multiples of SL_PAGE_TOKENS, so the cuts change no result. On
 * SLUICE_ERR_ARGUMENT and SLUICE_ERR_CONTEXT no slot has changed. */
sluice_status sl_model_step(sl_model *model, sl_span *spans, int count, sluice_error *error);

/* Takes back drafts that the latest step accepted: its one span keeps at most `count` tokens, 1 or
 * more, and the penalties count as many draws. It may be called again with another count, until any
 * other function here changes the model, and does nothing after a step without drafts. */
void sl_model_keep(sl_model *model, int count);

/* How many tokens the drafter can guess at once, within `limits.drafts`; 0 without one. */
int sl_model_most_drafts(const sl_model *model);

/* Fills the requests, whose slots are distinct, and changes no later result. Drafts are among the
 * first `tokens` ids, rounded up to 16, so fewer make the head cheaper. */
sluice_status sl_model_draft(sl_model *model, sl_draft_request *requests, int count, int tokens,
                             sluice_error *error);

/* Starts a reply in `slot`: the penalties forget the last one and learn the prompt. */
sluice_status sl_model_begin_reply(sl_model *model, int slot, const int32_t *prompt, int count,
                                   sluice_error *error);

/* The same for a reply that has got from `prompt_count` up to `count` without the slot's draws. */
sluice_status sl_model_resume_reply(sl_model *model, int slot, const int32_t *tokens,
                                    int prompt_count, int count, sluice_error *error);

/* Gives the slot the GDN state that a span saved. Its next span begins just after that token. */
sluice_status sl_model_restore(sl_model *model, int slot, int snapshot, sluice_error *error);

/* A page or a snapshot to and from host memory, as `sl_model_part_bytes` bytes. What is exported
 * can be imported by any load of the same weights, drafter and KV type on such a device. */
size_t sl_model_part_bytes(const sl_model *model, sl_part_kind kind);
sluice_status sl_model_export(sl_model *model, sl_part_kind kind, int index, void *to,
                              sluice_error *error);
sluice_status sl_model_import(sl_model *model, sl_part_kind kind, int index, const void *from,
                              sluice_error *error);

/* Kernels that the latest decode launched; 0 on the CPU. */
int sl_model_launches(const sl_model *model);

#endif
