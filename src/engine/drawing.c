/* From spans to tokens. */
#include "engine/task.h"

/* For rows whose token is settled already: drawing one shows whether the state is finite. */
static const sl_sampling PROBE = {.top_p = 1, .repetition_penalty = 1};

static bool penalizes(const sl_sampling *sampling) {
    return sampling->presence_penalty != 0 || sampling->frequency_penalty != 0 ||
           sampling->repetition_penalty != 1;
}

/* The token that the span's draw number `draw` gives the reply. */
static int32_t next_token(const sl_task *task, const sl_span *span, int draw) {
    int32_t forced = sl_forced_token(&task->reasoning);
    return forced == SL_NO_TOKEN ? sl_draw_after(span, draw) : forced;
}

static void keep_logprobs(void *user, int index, const float *logits) {
    const sl_share *share = user;
    sl_task *task = share->task;
    int draw = index - share->span->logits_from;
    if (sl_draw_after(share->span, draw) != SL_NO_TOKEN)
        sl_logprobs_for(sl_simd_best())(logits, share->tokens, next_token(task, share->span, draw),
                                        task->job.top_logprobs, &task->logprobs[draw]);
}

/* All of a span but its masks. */
static sluice_status open_span(sl_scheduler *scheduler, sl_task *task, int count, sl_span **out,
                               sluice_error *error) {
    const sl_job *job = &task->job;
    bool is_last = task->position + count == sl_task_length(task);
    bool redraws = !sl_task_is_reading(task) && count > 1;
    bool draws = redraws || (is_last && sl_forced_token(&task->reasoning) == SL_NO_TOKEN);
    if (draws && !task->history_is_set && penalizes(&job->sampling))
        SL_TRY(sl_model_resume_reply(scheduler->engine->model, task->slot, job->prompt.ids,
                                     task->prompt_count, task->position + (redraws ? 1 : count),
                                     error));
    task->history_is_set = draws; /* the slot counts a probe's token too */

    sl_span *span = *out = &scheduler->spans[scheduler->span_count];
    sl_share *share = &scheduler->shares[scheduler->span_count++];
    *share = (sl_share){task, span, scheduler->engine->checkpoint.weights.shape.tokens, is_last};
    *span = (sl_span){.slot = task->slot,
                      .position = task->position,
                      .tokens = job->prompt.ids + task->position,
                      .count = count,
                      .kind = sl_task_is_reading(task) ? SL_PROMPT : SL_GENERATED,
                      .pages = task->holding.list.ids,
                      .sink = is_last && job->logprobs ? keep_logprobs : NULL,
                      .user = share,
                      .logits_from = count - 1,
                      .sampling = draws ? &job->sampling : &PROBE};
    return SLUICE_OK;
}

sluice_status sl_add_span(sl_scheduler *scheduler, sl_task *task, int count, sluice_error *error) {
    sl_span *span;
    SL_TRY(open_span(scheduler, task, count, &span, error));
    if (span->sampling == &PROBE) return SLUICE_OK;
    sl_constraint *constraint = &task->job.constraint;
    span->masks = task->position + count == sl_task_length(task)
                      ? sl_constraint_masks(constraint, NULL, &(int){0})
                      : sl_constraint_replay(constraint, span->tokens + 1, count);
    return SLUICE_OK;
}

sluice_status sl_add_drafted_span(sl_scheduler *scheduler, sl_task *task, sluice_error *error) {
    sl_speculation *speculation = &task->speculation;
    const int32_t *drafts = speculation->span + 1;
    sl_span *span;
    SL_TRY(open_span(scheduler, task, 1, &span, error));
    speculation->drafts = sl_unforced_drafts(task->reasoning, drafts, speculation->drafts);
    span->masks = sl_constraint_masks(&task->job.constraint, drafts, &speculation->drafts);
    span->tokens = speculation->span;
    span->count += speculation->drafts;
    return SLUICE_OK;
}

static sluice_status hand_out(sl_scheduler *scheduler, sl_task *task, int32_t token,
                              const sl_logprobs *logprobs, sluice_finish *finish,
                              sluice_error *error) {
    const sl_job *job = &task->job;
    if (!sl_constraint_follow(&task->job.constraint, token))
        return sl_fail(error, SLUICE_ERR_DEVICE, "token %d was drawn against its mask", token);
    sl_reasoning_follow(&task->reasoning, token);
    SL_TRY(sl_tokens_append(&task->job.prompt, token, error));
    bool has_room = sl_task_length(task) < sl_limits_of(scheduler)->context;
    SL_TRY(sl_job_take_token(&scheduler->engine->checkpoint, job, token, ++task->drawn, has_room,
                             &scheduler->text, finish, error));
    scheduler->counts.reply_tokens++;
    sl_drawn drawn = {.id = token,
                      .is_end = *finish == SLUICE_FINISH_END,
                      .text = {scheduler->text.data, scheduler->text.size},
                      .logprobs = job->logprobs ? logprobs : NULL,
                      .finish = *finish,
                      .drafted = task->speculation.drafted,
                      .accepted = task->speculation.accepted};
    if (!task->listener.drew(task->listener.user, &drawn) && !drawn.is_end)
        *finish = SLUICE_FINISH_STOP;
    return SLUICE_OK;
}

static sluice_status check_draw(const sl_scheduler *scheduler, const sl_task *task, int32_t token,
                                sluice_error *error) {
    if (token != SL_NO_TOKEN) return SLUICE_OK;
    return sl_not_finite(&scheduler->engine->checkpoint, (size_t)task->position - 1, error);
}

/* A reply that ends within an accepted run leaves its slot too far on, but has no more use for it.
 */
static sluice_status take_new_draws(sl_scheduler *scheduler, sl_task *task, const sl_span *span,
                                    sluice_finish *finish, sluice_error *error) {
    for (int draw = 0; draw <= span->accepted && *finish == SLUICE_UNFINISHED; draw++) {
        task->position = sl_task_length(task);
        SL_TRY(check_draw(scheduler, task, sl_draw_after(span, draw), error));
        if (draw < span->accepted)
            sl_count_accepted(scheduler->engine->speculator, &task->speculation, draw);
        SL_TRY(hand_out(scheduler, task, next_token(task, span, draw), &task->logprobs[draw],
                        finish, error));
    }
    return SLUICE_OK;
}

/* The tokens that follow the span are known. A draw can still differ from one that was forced. */
static sluice_status move_on(sl_scheduler *scheduler, sl_task *task, const sl_span *span,
                             sluice_error *error) {
    int kept = span->kind == SL_PROMPT ? span->count : 1 + span->accepted;
    task->position += kept;
    if (span->sampled != task->job.prompt.ids[task->position]) task->history_is_set = false;
    if (span->kind == SL_GENERATED) scheduler->counts.replayed_tokens += (uint64_t)kept;
    return check_draw(scheduler, task, span->sampled, error);
}

void sl_take_draws(sl_scheduler *scheduler) {
    for (int i = 0; i < scheduler->span_count; i++) {
        const sl_share *share = &scheduler->shares[i];
        sluice_finish finish = SLUICE_UNFINISHED;
        sluice_error failure;
        sluice_status status =
            share->is_last ? take_new_draws(scheduler, share->task, share->span, &finish, &failure)
                           : move_on(scheduler, share->task, share->span, &failure);
        if (status != SLUICE_OK)
            sl_task_fail(scheduler, share->task, &failure);
        else if (finish != SLUICE_UNFINISHED)
            sl_task_finish(scheduler, share->task, finish);
    }
}
