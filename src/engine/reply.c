/* The generation loop, turned inside out: each sluice_next is one round of it. */
#include "base/sizes.h"
#include "engine/sequence.h"
#include "engine/sized.h"

static sluice_status add_prompt(sluice_sequence *sequence, const sl_tokens *prompt,
                                sluice_error *error) {
    size_t needed = (size_t)sequence->count + prompt->count + 1;
    int context = sluice_context(sequence->engine);
    if (needed > (size_t)context)
        return sl_fail(error, SLUICE_ERR_CONTEXT,
                       "the %s with a reply needs %zu tokens, but the context is %d",
                       sequence->count ? "conversation" : "prompt", needed, context);
    SL_TRY(sl_sequence_append(sequence, prompt->ids, prompt->count, error));
    sluice_status status = sl_model_begin_reply(sequence->engine->model, sequence->slot,
                                                sequence->tokens, sequence->count, error);
    if (status != SLUICE_OK) sl_sequence_clear(sequence);
    return status;
}

sluice_status sluice_prompt(sluice_sequence *sequence, const sluice_request *request,
                            sluice_error *error) {
    if (!sequence) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the sequence is NULL");
    sl_job job;
    SL_TRY(sl_job_make(&sequence->engine->checkpoint, request, sequence->count > 0, &job, error));
    sluice_status status = add_prompt(sequence, &job.prompt, error);
    if (status != SLUICE_OK) {
        sl_job_free(&job);
        return status;
    }
    sl_job_free(&sequence->reply.job);
    sequence->reply.job = job;
    sequence->reply.prompt_end = sequence->count;
    sequence->reply.drawn = 0;
    sequence->reply.interrupted_at = -1;
    sequence->reply.active = true;
    sequence->ahead.left = sequence->speculation.drafted = sequence->speculation.accepted = 0;
    return SLUICE_OK;
}

/* Turns the piece's token into its text and its `finish`, and keeps it unless it is the end. */
static sluice_status take_token(sluice_sequence *sequence, sluice_piece *piece,
                                sluice_error *error) {
    const sl_checkpoint *checkpoint = &sequence->engine->checkpoint;
    const sl_job *job = &sequence->reply.job;
    sl_buffer *text = &sequence->reply.text;
    if (piece->token == SL_NO_TOKEN)
        return sl_not_finite(checkpoint, (size_t)sequence->position - 1, error);

    bool kept = !sl_job_ends_at(checkpoint, job, piece->token) &&
                sl_sequence_append(sequence, &piece->token, 1, NULL) == SLUICE_OK;
    bool has_room = kept && sequence->count < sluice_context(sequence->engine);
    SL_TRY(sl_job_take_token(checkpoint, job, piece->token, ++sequence->reply.drawn, has_room, text,
                             &piece->finish, error));
    sequence->reply.active = piece->finish == SLUICE_UNFINISHED;
    piece->text = text->data;
    piece->length = text->size;
    return SLUICE_OK;
}

static sluice_status advance(sluice_sequence *sequence, int32_t *token, sluice_error *error) {
    bool reads = sequence->position < sequence->reply.prompt_end;
    if (!reads && sequence->engine->speculator) return sl_sequence_draw(sequence, token, error);
    sl_span span = {.kind = reads ? SL_PROMPT : SL_GENERATED,
                    .sampling = &sequence->reply.job.sampling};
    SL_TRY(sl_sequence_advance(sequence, &span, error));
    *token = span.sampled;
    return SLUICE_OK;
}

static sluice_status step(sluice_sequence *sequence, sluice_piece *piece, sluice_error *error) {
    int32_t token;
    SL_TRY(advance(sequence, &token, error));
    int prompt_tokens = (int)sequence->reply.job.prompt.count;
    int unread = SL_MAX(sequence->reply.prompt_end - sequence->position, 0);
    *piece = (sluice_piece){.text = "",
                            .token = unread ? SL_NO_TOKEN : token,
                            .prompt_read = SL_MAX(prompt_tokens - unread, 0),
                            .prompt_tokens = prompt_tokens,
                            .drafted = sequence->speculation.drafted,
                            .accepted = sequence->speculation.accepted};
    return unread ? SLUICE_OK : take_token(sequence, piece, error);
}

sluice_status sluice_next(sluice_sequence *sequence, sluice_piece *piece, sluice_error *error) {
    SL_TRY(sl_sized_check(&sl_sized_piece, piece, error));
    if (!sequence || !sequence->reply.active)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the sequence has no reply in progress");
    sluice_piece ours;
    sluice_status status = step(sequence, &ours, error);
    if (status == SLUICE_OK)
        sl_sized_write(&sl_sized_piece, piece, &ours);
    else
        sl_sequence_clear(sequence);
    return status;
}
