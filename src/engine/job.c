/* What a job's settings do to its reply. */
#include "engine/request.h"

#include "text/markers.h"

/* Enough for a call that writes a file; a call that never ends must not defeat the budget. */
enum { CALL_GRACE_TOKENS = 4096 };

sluice_status sl_job_fits(const sl_job *job, int context, sluice_error *error) {
    if (job->prompt.count < (size_t)context) return SLUICE_OK;
    return sl_fail(
        error, SLUICE_ERR_CONTEXT,
        "the prompt has %zu tokens, which leaves no room for a reply in the context of %d",
        job->prompt.count, context);
}

static bool ends_in_reasoning(const sl_tokens *prompt, const sl_reasoning_limit *limit) {
    for (size_t i = prompt->count; i-- > 0;)
        if (prompt->ids[i] == limit->open || prompt->ids[i] == limit->close)
            return prompt->ids[i] == limit->open;
    return false;
}

sluice_status sl_job_limit_reasoning(const sl_checkpoint *checkpoint, sl_job *job, int budget,
                                     sluice_error *error) {
    static const char CLOSING[] = "\n" SL_THINK_END "\n\n"; /* as the templates write it */
    if (budget < 0) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the reasoning budget is negative");
    const sl_tokenizer *tokenizer = checkpoint->tokenizer;
    sl_reasoning_limit *limit = &job->reasoning;
    sl_tokens_free(&limit->closing);
    *limit = (sl_reasoning_limit){.budget = budget,
                                  .open = sl_tokenizer_marker(tokenizer, SL_THINK_START),
                                  .close = sl_tokenizer_marker(tokenizer, SL_THINK_END),
                                  .call_start = sl_tokenizer_marker(tokenizer, SL_CALL_START),
                                  .call_end = sl_tokenizer_marker(tokenizer, SL_CALL_END),
                                  .call_grace = CALL_GRACE_TOKENS};
    if (limit->open < 0 || limit->close < 0) return SLUICE_OK;
    limit->opened = ends_in_reasoning(&job->prompt, limit);
    return sl_tokenizer_encode(tokenizer, (sl_string){CLOSING, sizeof CLOSING - 1},
                               SL_MARKERS_AS_TOKENS, &limit->closing, error);
}

static sluice_finish finish_after(const sl_job *job, int drawn, bool has_room) {
    if (job->stream && sl_stream_stopped(job->stream)) return SLUICE_FINISH_STOP;
    if (drawn == job->max_tokens) return SLUICE_FINISH_LENGTH;
    return has_room ? SLUICE_UNFINISHED : SLUICE_FINISH_CONTEXT;
}

sluice_status sl_job_take_token(const sl_checkpoint *checkpoint, const sl_job *job, int32_t token,
                                int drawn, bool has_room, sl_buffer *text, sluice_finish *finish,
                                sluice_error *error) {
    bool is_end = sl_job_ends_at(checkpoint, job, token);
    sl_string ready = {"", 0};
    sl_buffer_truncate(text, 0);
    if (job->stream && !is_end)
        SL_TRY(sl_stream_push(job->stream, sl_tokenizer_bytes(checkpoint->tokenizer, token), &ready,
                              error));
    sl_buffer_append(text, ready.data, ready.size);
    *finish = is_end ? SLUICE_FINISH_END : finish_after(job, drawn, has_room);
    if (job->stream && *finish != SLUICE_UNFINISHED) {
        SL_TRY(sl_stream_finish(job->stream, &ready, error));
        sl_buffer_append(text, ready.data, ready.size);
    }
    if (!text->failed) return SLUICE_OK;
    sl_buffer_free(text); /* so that the next reply can use it */
    return sl_out_of_memory(error);
}
