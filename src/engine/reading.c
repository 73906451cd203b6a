/* A pass of prompts: which pieces it reads, and what it leaves in the cache. Pieces begin and end
 * on page boundaries, where a cut changes no bit. */
#include "base/sizes.h"
#include "engine/task.h"

#include <stdlib.h>

/* Passes that the oldest prompt leaves to shorter ones before it goes first. */
enum { PATIENCE = 3 };

static int unread(const sl_task *task) {
    return task->prompt_count - task->position;
}

static int by_least_unread(const void *a, const void *b) {
    const sl_task *first = *(sl_task *const *)a, *second = *(sl_task *const *)b;
    if (unread(first) != unread(second)) return unread(first) - unread(second);
    return first->ticket < second->ticket ? -1 : 1;
}

static int line_up(const sl_scheduler *scheduler, sl_task **line) {
    int count = 0;
    for (int i = 0; i < scheduler->running.count; i++) {
        sl_task *task = scheduler->running.items[i];
        if (sl_task_is_reading(task) && !sl_task_is_fetching(task)) line[count++] = task;
    }
    int ahead = count && line[0]->passed_over >= PATIENCE;
    qsort(line + ahead, (size_t)(count - ahead), sizeof(sl_task *), by_least_unread);
    return count;
}

/* The pages that can be cached once the span has been read. */
static int pages_after(const sl_task *task, const sl_span *span) {
    return SL_MIN((span->position + span->count) / SL_PAGE_TOKENS, sl_task_cacheable(task));
}

static void add_save(sl_scheduler *scheduler, sl_task *task, sl_span *span, int pages,
                     int snapshot) {
    if (snapshot == SL_NONE) return;
    scheduler->saves[scheduler->save_count++] =
        (sl_save){.row = pages * SL_PAGE_TOKENS - 1 - span->position, .snapshot = snapshot};
    span->save_count++;
    if (task->chances[pages] == SL_LIKELY) task->saved_pages = pages;
}

/* From an unlikely place to the next likely one, in pages; 0 from any other place. */
static int lead_of(const sl_task *task, int pages) {
    int lead = 0;
    while (task->chances[pages + lead] == SL_UNLIKELY) lead++;
    return lead;
}

/* The longest lead that gets a save between two places. What a pass has reserved cannot be evicted
 * for it, so unlikely saves must leave it enough, and those nearest to a likely place go first. */
static int longest_lead(const sl_scheduler *scheduler, const sl_task *task, int first, int last) {
    enum { PARTS_FOR_UNLIKELY = 4 };
    int spare = sl_limits_of(scheduler)->snapshots / PARTS_FOR_UNLIKELY - scheduler->save_count;
    for (int lead = 1; lead <= SL_LONGEST_LEAD; lead++) {
        for (int pages = first + 1; pages < last; pages++) spare -= lead_of(task, pages) == lead;
        if (spare < 0) return lead - 1;
    }
    return SL_LONGEST_LEAD;
}

/* Every piece saves its last page's state, so that a task which is cancelled or set aside loses
 * nothing. That snapshot answers for the whole prompt, and so gets the first choice. */
static void add_saves(sl_scheduler *scheduler, sl_task *task, sl_span *span) {
    sl_cache *cache = scheduler->cache;
    int first = span->position / SL_PAGE_TOKENS, last = pages_after(task, span);
    if (last == first) return;
    if (first) sl_cache_pass(cache, task->holding.list.ids[first - 1]);
    int last_snapshot = sl_cache_reserve(cache, last, SL_LIKELY);
    span->saves = scheduler->saves + scheduler->save_count;
    int longest = longest_lead(scheduler, task, first, last);
    for (int pages = first + 1; pages < last; pages++)
        if (task->chances[pages] != SL_PASSING && lead_of(task, pages) <= longest)
            add_save(scheduler, task, span, pages,
                     sl_cache_reserve(cache, pages - task->saved_pages, task->chances[pages]));
    add_save(scheduler, task, span, last, last_snapshot);
}

/* A value that is not finite reaches every later row, so a draw vouches for the whole span. */
static void cache_span(sl_cache *cache, sl_task *task, const sl_span *span) {
    bool sound = span->sampled != SL_NO_TOKEN;
    if (sound)
        sl_cache_publish(cache, &task->holding, task->job.prompt.ids, pages_after(task, span));
    for (int i = 0; i < span->save_count; i++) {
        sl_save save = span->saves[i];
        int pages = (span->position + save.row + 1) / SL_PAGE_TOKENS;
        if (sound)
            sl_cache_keep(cache, task->holding.list.ids[pages - 1], save.snapshot,
                          task->chances[pages]);
        else
            sl_cache_unreserve(cache, save.snapshot);
    }
}

/* Fills the pass, and `load` with its rows. The first in line gets a page however long it takes. */
static sluice_status add_pieces(sl_scheduler *scheduler, double seconds, sl_load *load,
                                sluice_error *error) {
    sl_task *line[SL_MAX_SLOTS];
    int count = line_up(scheduler, line), rows_left = sl_limits_of(scheduler)->pass_rows;
    for (int i = 0; i < count; i++) {
        sl_task *task = line[i];
        int room = sl_pace_room(&scheduler->pace, load, seconds, task->position, rows_left);
        if (i == 0) room = SL_MAX(room, SL_PAGE_TOKENS);
        int rows = unread(task) <= room ? unread(task) : room - room % SL_PAGE_TOKENS;
        task->passed_over = rows ? 0 : task->passed_over + 1;
        if (!rows) continue;
        SL_TRY(sl_add_span(scheduler, task, rows, error));
        add_saves(scheduler, task, &scheduler->spans[scheduler->span_count - 1]);
        sl_load_add(load, task->position, rows);
        rows_left -= rows;
    }
    return SLUICE_OK;
}

static sluice_status run_pieces(sl_scheduler *scheduler, const sl_load *load, double seconds,
                                sluice_error *error) {
    double start = scheduler->options.clock();
    SL_TRY(sl_model_step(scheduler->engine->model, scheduler->spans, scheduler->span_count, error));
    double taken = scheduler->options.clock() - start;
    sl_pace_learn(&scheduler->pace, load, taken, seconds);
    scheduler->counts.read_seconds += taken;
    return SLUICE_OK;
}

sluice_status sl_read_prompts(sl_scheduler *scheduler, bool hurried, double seconds,
                              sluice_error *error) {
    sl_load load = {0};
    scheduler->span_count = scheduler->save_count = 0;
    sluice_status status = add_pieces(scheduler, hurried ? seconds : INFINITY, &load, error);
    if (status == SLUICE_OK && scheduler->span_count)
        status = run_pieces(scheduler, &load, seconds, error);
    if (status != SLUICE_OK) {
        for (int i = 0; i < scheduler->save_count; i++)
            sl_cache_unreserve(scheduler->cache, scheduler->saves[i].snapshot);
        return status;
    }
    for (int i = 0; i < scheduler->span_count; i++) {
        cache_span(scheduler->cache, scheduler->shares[i].task, &scheduler->spans[i]);
        scheduler->counts.read_tokens += (uint64_t)scheduler->spans[i].count;
    }
    sl_take_draws(scheduler);
    return SLUICE_OK;
}
