/* Who runs. When pages run short the cache is evicted, then new tasks are held back, and only then
 * is the youngest set aside. The pool holds a whole context, so the oldest task always gets on. */
#include "base/sizes.h"
#include "engine/task.h"

#include <stdio.h>
#include <string.h>

/* Waiting for another task to read a shared prefix costs a pass, which fewer pages do not repay. */
enum { PAGES_WORTH_WAITING_FOR = 2 };

static int common_pages(const sl_task *a, const sl_task *b) {
    const size_t page_bytes = SL_PAGE_TOKENS * sizeof(int32_t);
    const char *ours = (const char *)a->job.prompt.ids, *theirs = (const char *)b->job.prompt.ids;
    int most = SL_MIN(sl_task_cacheable(a), sl_task_cacheable(b)), pages = 0;
    while (pages < most &&
           !memcmp(ours + pages * page_bytes, theirs + pages * page_bytes, page_bytes))
        pages++;
    return pages;
}

static bool has_yet_to_read(const sl_task *task, int pages) {
    return task->position < pages * SL_PAGE_TOKENS;
}

static bool is_following(const sl_scheduler *scheduler, const sl_task *task) {
    for (int i = 0; i < scheduler->running.count && task->leader; i++) {
        const sl_task *other = scheduler->running.items[i];
        if (other->ticket == task->leader) return has_yet_to_read(other, task->shared_pages);
    }
    return false;
}

/* Looks for a running task that is about to read more of this prompt than the cache has, and asks
 * it for a snapshot where they part. */
static bool find_leader(sl_scheduler *scheduler, sl_task *task, const sl_match *match) {
    bool stateful = scheduler->engine->checkpoint.weights.shape.gdn_layers;
    if (stateful && !sl_limits_of(scheduler)->snapshots) return false;
    sl_task *leader = NULL;
    int most = match->cached / SL_PAGE_TOKENS + PAGES_WORTH_WAITING_FOR - 1;
    int stored = sl_fetchable_pages(scheduler, task);
    for (int i = 0; i < scheduler->running.count; i++) {
        sl_task *other = scheduler->running.items[i];
        int pages = sl_task_is_reading(other) ? common_pages(task, other) : 0;
        /* What is on disk is worth waiting for only as far as the other is fetching it. */
        if (pages <= stored) pages = SL_MIN(pages, other->fetch.pages);
        if (pages > most && has_yet_to_read(other, pages)) leader = other, most = pages;
    }
    if (!leader) return false;
    leader->chances[most] = SL_LIKELY;
    task->leader = leader->ticket;
    task->shared_pages = most;
    return true;
}

/* Leaves a page for each running task, so that a newcomer is not set aside at once. */
static bool has_room(const sl_scheduler *scheduler, const sl_task *task, const sl_match *match) {
    sl_cache_counts cache = sl_cache_count(scheduler->cache);
    int wanted = SL_DIVIDE_UP(sl_task_length(task) - match->cached, SL_PAGE_TOKENS);
    return wanted + scheduler->running.count <=
           cache.free_pages + cache.idle_pages - match->idle_pages;
}

static sl_miss miss_of(const sl_match *match) {
    if (!match->matched) return SL_MISS_UNKNOWN;
    if (match->diverged) return SL_MISS_DIVERGED;
    return match->matched - match->cached > SL_PAGE_TOKENS ? SL_MISS_NO_STATE : SL_MISS_NONE;
}

static void announce(sl_scheduler *scheduler, sl_task *task, const sl_match *match, int from_disk) {
    task->started = true;
    task->cached_tokens = match->cached;
    task->parted_pages = match->diverged ? match->matched / SL_PAGE_TOKENS : 0;
    scheduler->counts.disk_tokens += (uint64_t)from_disk;
    scheduler->counts.prompt_tokens += (uint64_t)task->prompt_count;
    scheduler->counts.cached_tokens += (uint64_t)match->cached;
    sl_reuse reuse = {.prompt_tokens = task->prompt_count,
                      .cached = match->cached,
                      .from_disk = from_disk,
                      .matched = match->matched,
                      .miss = miss_of(match)};
    const sl_tokens *boundaries = &task->job.boundaries;
    for (size_t i = 0; i < boundaries->count && boundaries->ids[i] <= match->matched; i++)
        reuse.turn++;
    reuse.turn += boundaries->count > 0;
    if (task->listener.started) task->listener.started(task->listener.user, &reuse);
}

sl_phrase sl_reuse_phrase(const sl_reuse *reuse) {
    char why[96] = "", turn[32] = "", disk[32] = "";
    if (reuse->from_disk) (void)snprintf(disk, sizeof disk, " (%d from disk)", reuse->from_disk);
    if (reuse->turn) (void)snprintf(turn, sizeof turn, ", in turn %d", reuse->turn);
    if (reuse->miss == SL_MISS_UNKNOWN)
        (void)snprintf(why, sizeof why, "; no cached prompt begins alike");
    else if (reuse->miss == SL_MISS_DIVERGED)
        (void)snprintf(why, sizeof why, "; diverged at token %d%s", reuse->matched, turn);
    else if (reuse->miss == SL_MISS_NO_STATE)
        (void)snprintf(why, sizeof why, "; %d matched", reuse->matched);
    sl_phrase phrase;
    (void)snprintf(phrase.text, sizeof phrase.text, "%d of %d tokens cached%s%s%s", reuse->cached,
                   reuse->prompt_tokens, disk, why,
                   reuse->matched - reuse->cached > SL_PAGE_TOKENS ? ", with no nearer snapshot"
                                                                   : "");
    return phrase;
}

sluice_status sl_resume(sl_scheduler *scheduler, sl_task *task, const sl_match *match,
                        int from_disk, sluice_error *error) {
    task->position = match->cached;
    task->saved_pages = task->holding.shared;
    /* Where two prompts have parted, a third is likely to. */
    task->chances[SL_MIN(match->matched / SL_PAGE_TOKENS, sl_task_cacheable(task))] = SL_LIKELY;
    if (!task->started) announce(scheduler, task, match, from_disk);
    if (match->snapshot == SL_NONE) return SLUICE_OK;
    return sl_model_restore(scheduler->engine->model, task->slot, match->snapshot, error);
}

static sluice_status start(sl_scheduler *scheduler, sl_task *task, const sl_match *match,
                           sluice_error *error) {
    sl_task_seat(scheduler, task);
    sl_cache_take(scheduler->cache, match, &task->holding);
    (void)sl_cache_cover(scheduler->cache, &task->holding, sl_task_length(task)); /* has_room */
    if (!sl_fetch_begin(scheduler, task, match)) return sl_resume(scheduler, task, match, 0, error);
    task->position = match->cached;
    return SLUICE_OK;
}

sluice_status sl_admit(sl_scheduler *scheduler, sluice_error *error) {
    int followers = 0; /* they keep their place, but hold nobody up */
    while (followers < scheduler->waiting.count &&
           scheduler->running.count < sl_limits_of(scheduler)->slots) {
        sl_task *task = scheduler->waiting.items[followers];
        if (is_following(scheduler, task)) {
            followers++;
            continue;
        }
        sl_match match = sl_cache_find(scheduler->cache, task->job.prompt.ids, task->prompt_count);
        if (find_leader(scheduler, task, &match)) continue;
        if (!has_room(scheduler, task, &match)) break;
        SL_TRY(start(scheduler, task, &match, error));
    }
    return SLUICE_OK;
}

void sl_make_room(sl_scheduler *scheduler) {
    sl_task_list *running = &scheduler->running;
    for (int i = 0; i < running->count;) {
        sl_task *task = running->items[i];
        if (sl_cache_cover(scheduler->cache, &task->holding, task->position + 1)) {
            i++;
        } else {
            sl_task_unseat(scheduler, running->items[running->count - 1]);
            scheduler->counts.set_aside++;
        }
    }
}
