/* A step of generated rows, with or without drafts. A task that was set aside catches up by feeding
 * its reply back as generated rows, which gives the same bits as the first time. */
#include "base/sizes.h"
#include "engine/task.h"

static int tokens_behind(const sl_task *task) {
    return sl_task_length(task) - 1 - task->position;
}

static int list_generating(const sl_scheduler *scheduler, sl_task **tasks) {
    int count = 0;
    for (int i = 0; i < scheduler->running.count; i++)
        if (!sl_task_is_reading(scheduler->running.items[i]))
            tasks[count++] = scheduler->running.items[i];
    return count;
}

static sluice_status run_spans(sl_scheduler *scheduler, sluice_error *error) {
    return sl_model_step(scheduler->engine->model, scheduler->spans, scheduler->span_count, error);
}

/* The spare rows go to those that are behind, whose own replies are their drafts. */
static sluice_status step_on_known_tokens(sl_scheduler *scheduler, sl_task **tasks, int count,
                                          sluice_error *error) {
    const sl_limits *limits = sl_limits_of(scheduler);
    int spare = sl_logit_rows(limits) - count;
    for (int i = 0; i < count; i++) {
        int drafts = SL_MIN(SL_MAX(tokens_behind(tasks[i]) - 1, 0), SL_MIN(limits->drafts, spare));
        spare -= drafts;
        SL_TRY(sl_add_span(scheduler, tasks[i], 1 + drafts, error));
    }
    SL_TRY(run_spans(scheduler, error));
    sl_take_draws(scheduler);
    return SLUICE_OK;
}

/* Every task has its next token's page by now, so a page for drafts is one that nobody needs. */
static sl_draft_subject subject_of(sl_scheduler *scheduler, sl_task *task) {
    int length = sl_task_length(task);
    int room = sl_draft_room(sl_limits_of(scheduler), &task->job, task->drawn, length);
    if (!sl_cache_cover(scheduler->cache, &task->holding, length + room))
        room = task->holding.list.count * SL_PAGE_TOKENS - length;
    return (sl_draft_subject){.tokens = task->job.prompt.ids,
                              .count = length,
                              .room = room,
                              .slot = task->slot,
                              .pages = task->holding.list.ids,
                              .sampling = &task->job.sampling};
}

static sluice_status step_on_drafts(sl_scheduler *scheduler, sl_task **tasks, int count,
                                    sluice_error *error) {
    sl_speculator *speculator = scheduler->engine->speculator;
    sl_speculation *speculations[SL_MAX_SLOTS];
    for (int i = 0; i < count; i++) {
        speculations[i] = &tasks[i]->speculation;
        speculations[i]->subject = subject_of(scheduler, tasks[i]);
    }
    SL_TRY(sl_speculate(speculator, speculations, count, error));
    for (int i = 0; i < count; i++) SL_TRY(sl_add_drafted_span(scheduler, tasks[i], error));
    sl_speculator_restart_clock(speculator);
    SL_TRY(run_spans(scheduler, error));
    sl_speculator_learn(speculator, speculations, scheduler->spans);
    for (int i = 0; i < count; i++)
        sl_cache_trim(scheduler->cache, &tasks[i]->holding,
                      sl_task_length(tasks[i]) + scheduler->spans[i].accepted);
    sl_take_draws(scheduler);
    return SLUICE_OK;
}

sluice_status sl_decode(sl_scheduler *scheduler, sluice_error *error) {
    const sl_speculator *speculator = scheduler->engine->speculator;
    sl_task *tasks[SL_MAX_SLOTS];
    int count = list_generating(scheduler, tasks);
    if (!count) return SLUICE_OK;
    bool speculates = speculator && sl_policy_has_room(&speculator->policy, count);
    for (int i = 0; i < count; i++) speculates &= !tokens_behind(tasks[i]);
    scheduler->span_count = 0;
    return speculates ? step_on_drafts(scheduler, tasks, count, error)
                      : step_on_known_tokens(scheduler, tasks, count, error);
}
