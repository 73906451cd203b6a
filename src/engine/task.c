#include "engine/task.h"

#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

static void insert(sl_task_list *list, sl_task *task) {
    int at = list->count++;
    for (; at > 0 && list->items[at - 1]->ticket > task->ticket; at--)
        list->items[at] = list->items[at - 1];
    list->items[at] = task;
}

static void erase(sl_task_list *list, const sl_task *task) {
    int at = 0;
    while (list->items[at] != task) at++;
    list->count--;
    memmove(list->items + at, list->items + at + 1, (size_t)(list->count - at) * sizeof(sl_task *));
}

static void free_task(sl_task *task) {
    sl_job_free(&task->job);
    sl_speculation_free(&task->speculation);
    free(task->chances);
    free(task->holding.list.ids);
    free(task);
}

/* Marks a likely place, and the `leading` places before it as unlikely ones. */
static void expect_parting(sl_task *task, int place, int leading) {
    for (int pages = SL_MAX(place - leading, 0); pages < place; pages++)
        task->chances[pages] = SL_MAX(task->chances[pages], SL_UNLIKELY);
    task->chances[place] = SL_LIKELY;
}

/* An edit, a retry or the next turn mostly parts from this prompt at the start of a message or at
 * its own end. A date or a question after shared text parts a little before those. Within a long
 * text it could be anywhere. */
static void judge_chances(sl_task *task) {
    enum { LONG_TEXT_PAGES = 64, MESSAGE_END_PAGES = 4 };
    const sl_tokens *boundaries = &task->job.boundaries;
    int last = sl_task_cacheable(task);
    for (int pages = LONG_TEXT_PAGES; pages < last; pages += LONG_TEXT_PAGES)
        expect_parting(task, pages, 0);
    for (size_t i = 0; i < boundaries->count; i++)
        if (boundaries->ids[i] > 0 && boundaries->ids[i] < task->prompt_count)
            expect_parting(task, boundaries->ids[i] / SL_PAGE_TOKENS, MESSAGE_END_PAGES);
    expect_parting(task, last, SL_LONGEST_LEAD);
}

sluice_status sl_task_add(sl_scheduler *scheduler, sl_job *job, const sl_listener *listener,
                          sluice_error *error) {
    sl_task *task = malloc(sizeof *task);
    if (!task) return sl_out_of_memory(error);
    size_t most_pages = SL_DIVIDE_UP(sl_limits_of(scheduler)->context, SL_PAGE_TOKENS);
    *task = (sl_task){.ticket = ++scheduler->last_ticket,
                      .job = *job,
                      .listener = *listener,
                      .prompt_count = (int)job->prompt.count,
                      .slot = SL_NONE,
                      .holding.list.ids = calloc(most_pages, sizeof(int32_t)),
                      .chances = calloc(most_pages, sizeof(sl_chance))};
    task->reasoning = sl_reasoning_start(&task->job.reasoning);
    *job = (sl_job){0};
    if (!task->holding.list.ids || !task->chances) {
        free_task(task);
        return sl_out_of_memory(error);
    }
    judge_chances(task);
    insert(&scheduler->waiting, task);
    return SLUICE_OK;
}

void sl_task_seat(sl_scheduler *scheduler, sl_task *task) {
    task->slot = 0;
    while (scheduler->slot_is_taken[task->slot]) task->slot++;
    scheduler->slot_is_taken[task->slot] = true;
    task->history_is_set = false;
    erase(&scheduler->waiting, task);
    insert(&scheduler->running, task);
}

/* Nothing needs clearing, even after a NaN: the slot's next task restores a snapshot or starts at
 * position 0, and attention ignores what a page holds beyond a sequence's end. */
static void vacate(sl_scheduler *scheduler, sl_task *task) {
    sl_cache_release(scheduler->cache, &task->holding);
    scheduler->slot_is_taken[task->slot] = false;
    task->slot = SL_NONE;
    task->fetch = (sl_fetch){0};
    erase(&scheduler->running, task);
}

void sl_task_unseat(sl_scheduler *scheduler, sl_task *task) {
    vacate(scheduler, task);
    insert(&scheduler->waiting, task);
}

static void end(sl_scheduler *scheduler, sl_task *task, sl_outcome *outcome) {
    sl_save_later(scheduler, task);
    if (task->slot == SL_NONE)
        erase(&scheduler->waiting, task);
    else
        vacate(scheduler, task);
    outcome->prompt_tokens = task->prompt_count;
    outcome->cached_tokens = task->cached_tokens;
    outcome->reply_tokens = task->drawn;
    outcome->drafted = task->speculation.drafted;
    outcome->accepted = task->speculation.accepted;
    task->listener.ended(task->listener.user, outcome);
    free_task(task);
}

void sl_task_finish(sl_scheduler *scheduler, sl_task *task, sluice_finish finish) {
    scheduler->counts.finished++;
    end(scheduler, task, &(sl_outcome){.finish = finish});
}

void sl_task_fail(sl_scheduler *scheduler, sl_task *task, const sluice_error *failure) {
    if (failure->status == SLUICE_ERR_CANCELLED)
        scheduler->counts.cancelled++;
    else
        scheduler->counts.failed++;
    end(scheduler, task, &(sl_outcome){.error = *failure});
}
