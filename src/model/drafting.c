/* Turns requests for drafts into passes of the model's drafter. */
#include "base/sizes.h"
#include "model/loaded.h"

enum { HEAD_ROW_UNIT = 16 };

int sl_model_most_drafts(const sl_model *model) {
    return SL_MIN(model->drafter.most_drafts, model->limits.drafts);
}

/* Runs the open pass, with a head that stops after about `tokens` tokens. */
static sluice_status run_pass(sl_model *model, int tokens, int32_t *drawn, sluice_error *error) {
    sl_backend *backend = model->backend;
    int rows = SL_ROUND_UP(SL_MIN(tokens, model->shape.tokens), HEAD_ROW_UNIT);
    model->pass.head_rows = rows < model->shape.tokens ? rows : 0;
    if (!backend->ops->begin(backend, &model->pass)) sl_forward_drafter(model);
    return backend->ops->finish(backend, drawn, error);
}

/* Draft `index` is drawn with the noise of the step that will verify it. */
static sl_output output_for(const sl_draft_request *request, int index, int row) {
    return (sl_output){.row = row,
                       .slot = request->slot,
                       .position = request->position + index,
                       .sampling = request->sampling};
}

static void take_draft(sl_draft_request *request, int index, int32_t drawn) {
    if (drawn == SL_NO_TOKEN)
        request->count = SL_MIN(request->count, index);
    else
        request->drafts[index] = drawn;
}

/* MTP reads the token before draft `index`. */
static void add_link(sl_model *model, const sl_draft_request *request, int index) {
    sl_run run = {.slot = request->slot,
                  .position = request->position + index,
                  .rows = 1,
                  .pages = request->pages};
    int row = sl_add_run(model, run, index ? &request->drafts[index - 1] : &request->token);
    sl_output output = output_for(request, index, row);
    output.pending = request->drafts;
    output.pending_count = index;
    sl_add_output(model, output);
}

static int longest(const sl_draft_request *requests, int count) {
    int most = 0;
    for (int i = 0; i < count; i++) most = SL_MAX(most, requests[i].count);
    return most;
}

static sluice_status draft_chains(sl_model *model, sl_draft_request *requests, int count,
                                  int tokens, sluice_error *error) {
    for (int index = 0; index < longest(requests, count); index++) {
        SL_TRY(sl_open_pass(model, SL_GENERATED, SL_DRAFT, error));
        for (int i = 0; i < count; i++)
            if (index < requests[i].count) add_link(model, &requests[i], index);
        int32_t drawn[SL_MAX_SLOTS];
        SL_TRY(run_pass(model, tokens, drawn, error));
        for (int i = 0, output = 0; i < count; i++)
            if (index < requests[i].count) take_draft(&requests[i], index, drawn[output++]);
    }
    return SLUICE_OK;
}

/* DFlash reads the newest token, and a mask in the place of each draft. */
static void add_block(sl_model *model, const sl_draft_request *request) {
    int32_t tokens[1 + SL_MAX_DRAFTS] = {request->token};
    for (int i = 0; i < request->count; i++) tokens[1 + i] = model->drafter.mask_token;
    sl_run run = {.slot = request->slot,
                  .position = request->position,
                  .rows = 1 + request->count,
                  .pages = request->pages};
    int row = sl_add_run(model, run, tokens);
    for (int i = 0; i < request->count; i++)
        sl_add_output(model, output_for(request, i, row + 1 + i));
}

static sluice_status draft_blocks(sl_model *model, sl_draft_request *requests, int count,
                                  int tokens, sluice_error *error) {
    for (int first = 0, end = 0; first < count; first = end) {
        SL_TRY(sl_open_pass(model, SL_GENERATED, SL_DRAFT, error));
        while (end < count && sl_pass_has_room(model, 1 + requests[end].count))
            add_block(model, &requests[end++]);
        int32_t drawn[SL_MAX_SLOTS];
        SL_TRY(run_pass(model, tokens, drawn, error));
        for (int i = first, output = 0; i < end; i++)
            for (int index = 0, asked = requests[i].count; index < asked; index++)
                take_draft(&requests[i], index, drawn[output++]);
    }
    return SLUICE_OK;
}

static sluice_status check_request(const sl_model *model, const sl_draft_request *request,
                                   const bool *taken, sluice_error *error) {
    if (request->slot < 0 || request->slot >= model->limits.slots || taken[request->slot])
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "slot %d is unknown, or asks for drafts twice",
                       request->slot);
    if (request->position < 0 || request->count < 1 || request->count > sl_model_most_drafts(model))
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "the model cannot draft %d tokens at position %d", request->count,
                       request->position);
    if (!request->sampling)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "drafts cannot be drawn without sampling");
    SL_TRY(sl_check_room(model, request->position, 1 + request->count, request->pages, error));
    return sl_check_ids(model, &request->token, 1, error);
}

sluice_status sl_model_draft(sl_model *model, sl_draft_request *requests, int count, int tokens,
                             sluice_error *error) {
    if (tokens < 1)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "drafts cannot be among %d tokens", tokens);
    bool taken[SL_MAX_SLOTS] = {0};
    for (int i = 0; i < count; i++) {
        SL_TRY(check_request(model, &requests[i], taken, error));
        taken[requests[i].slot] = true;
    }
    return model->shape.drafter.kind == SL_MTP
               ? draft_chains(model, requests, count, tokens, error)
               : draft_blocks(model, requests, count, tokens, error);
}
