/* From spans to tokens. A task that was set aside catches up by feeding its reply back as generated
 * rows, which gives the same bits as the first time. */
#include "engine/task.h"

/* For rows whose token is settled already: drawing one shows whether the state is finite. */
static const sl_sampling PROBE = {.top_p = 1, .repetition_penalty = 1};

static bool penalizes(const sl_sampling *sampling) {
    return sampling->presence_penalty != 0 || sampling->frequency_penalty != 0 ||
           sampling->repetition_penalty != 1;
}

/* The next token of what closes a thinking block that has spent its budget, or SL_NO_TOKEN. */
static int32_t forced_token(const sl_task *task) {
    const sl_reasoning_limit *limit = &task->job.reasoning;
    int grace = task->reasoning.in_call ? limit->call_grace : 0;
    bool due = task->reasoning.open && task->reasoning.spent - grace >= limit->budget;
    if (!due || task->reasoning.forced == (int)limit->closing.count) return SL_NO_TOKEN;
    return limit->closing.ids[task->reasoning.forced];
}

static void follow_reasoning(sl_task *task, int32_t token) {
    const sl_reasoning_limit *limit = &task->job.reasoning;
    if (forced_token(task) != SL_NO_TOKEN) {
        task->reasoning.forced++;
    } else if (task->reasoning.open && token != limit->close) {
        task->reasoning.spent++;
        if (token == limit->call_start) task->reasoning.in_call = true;
        if (token == limit->call_end) task->reasoning.in_call = false;
    } else {
        task->reasoning.open = task->drawn == 0 && token == limit->open;
    }
}

static int32_t next_token(const sl_task *task, const sl_span *span) {
    int32_t forced = forced_token(task);
    return forced == SL_NO_TOKEN ? span->sampled : forced;
}

static void keep_logprobs(void *user, int index, const float *logits) {
    (void)index;
    const sl_share *share = user;
    sl_task *task = share->task;
    if (share->span->sampled != SL_NO_TOKEN)
        sl_logprobs_for(sl_simd_best())(logits, share->tokens, next_token(task, share->span),
                                        task->job.top_logprobs, &task->logprobs);
}

sluice_status sl_add_span(sl_scheduler *scheduler, sl_task *task, int count, sluice_error *error) {
    const sl_job *job = &task->job;
    bool is_last = task->position + count == sl_task_length(task);
    bool draws = is_last && forced_token(task) == SL_NO_TOKEN;
    if (draws && !task->history_is_set && penalizes(&job->sampling))
        SL_TRY(sl_model_resume_reply(scheduler->engine->model, task->slot, job->prompt.ids,
                                     task->prompt_count, sl_task_length(task), error));
    task->history_is_set = draws; /* the slot counts a probe's token too */

    sl_span *span = &scheduler->spans[scheduler->span_count];
    sl_share *share = &scheduler->shares[scheduler->span_count++];
    *share = (sl_share){task, span, scheduler->engine->checkpoint.weights.shape.tokens};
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

static sluice_status hand_out(sl_scheduler *scheduler, sl_task *task, int32_t token,
                              sluice_finish *finish, sluice_error *error) {
    const sl_job *job = &task->job;
    follow_reasoning(task, token);
    SL_TRY(sl_tokens_append(&task->job.prompt, token, error));
    bool has_room = sl_task_length(task) < sl_limits_of(scheduler)->context;
    SL_TRY(sl_job_take_token(&scheduler->engine->checkpoint, job, token, ++task->drawn, has_room,
                             &scheduler->text, finish, error));
    scheduler->counts.reply_tokens++;
    sl_drawn drawn = {.id = token,
                      .is_end = *finish == SLUICE_FINISH_END,
                      .text = {scheduler->text.data, scheduler->text.size},
                      .logprobs = job->logprobs ? &task->logprobs : NULL,
                      .finish = *finish};
    if (!task->listener.drew(task->listener.user, &drawn) && !drawn.is_end)
        *finish = SLUICE_FINISH_STOP;
    return SLUICE_OK;
}

static sluice_status take_draw(sl_scheduler *scheduler, sl_task *task, const sl_span *span,
                               sluice_finish *finish, sluice_error *error) {
    task->position += span->count;
    if (span->sampled == SL_NO_TOKEN)
        return sl_not_finite(&scheduler->engine->checkpoint, (size_t)task->position - 1, error);
    if (task->position == sl_task_length(task))
        return hand_out(scheduler, task, next_token(task, span), finish, error);
    scheduler->counts.replayed_tokens += span->kind == SL_GENERATED;
    return SLUICE_OK;
}

void sl_take_draws(sl_scheduler *scheduler) {
    for (int i = 0; i < scheduler->span_count; i++) {
        sl_task *task = scheduler->shares[i].task;
        sluice_finish finish = SLUICE_UNFINISHED;
        sluice_error failure;
        if (take_draw(scheduler, task, &scheduler->spans[i], &finish, &failure) != SLUICE_OK)
            sl_task_fail(scheduler, task, &failure);
        else if (finish != SLUICE_UNFINISHED)
            sl_task_finish(scheduler, task, finish);
    }
}

sluice_status sl_decode(sl_scheduler *scheduler, sluice_error *error) {
    scheduler->span_count = 0;
    for (int i = 0; i < scheduler->running.count; i++)
        if (!sl_task_is_reading(scheduler->running.items[i]))
            SL_TRY(sl_add_span(scheduler, scheduler->running.items[i], 1, error));
    if (!scheduler->span_count) return SLUICE_OK;
    SL_TRY(sl_model_step(scheduler->engine->model, scheduler->spans, scheduler->span_count, error));
    sl_take_draws(scheduler);
    return SLUICE_OK;
}
