#include "base/clock.h"
#include "base/sizes.h"
#include "engine/task.h"

#include <stdlib.h>
#include <string.h>

/* A CPU reads so few rows in 80 ms that they would not repay a pass over the weights. */
static const double GPU_STALL_SECONDS = 0.08, CPU_STALL_SECONDS = 0.25;

/* Copies to and from the cache folder take this share of a stall, and one piece more. */
static const double COPYING_SHARE = 1.0 / 8;
/* The longest that a step waits for the disk, and so that a new job waits for such a step. */
static const double DISK_WAIT_SECONDS = 0.002;

enum { MAX_QUEUE = 1 << 20 };

static const sluice_error CANCELLED = {SLUICE_ERR_CANCELLED, "the request was cancelled"};

static sl_scheduler_options with_defaults(const sluice_engine *engine,
                                          sl_scheduler_options options) {
    bool on_cpu = engine->target.ops == &sl_cpu_backend;
    if (!options.queue) options.queue = SL_DEFAULT_QUEUE;
    if (!(options.stall_seconds > 0))
        options.stall_seconds = on_cpu ? CPU_STALL_SECONDS : GPU_STALL_SECONDS;
    if (!options.clock) options.clock = sl_now;
    return options;
}

static int capacity(const sl_scheduler *scheduler) {
    return sl_limits_of(scheduler)->slots + scheduler->options.queue;
}

static sluice_status set_up(sl_scheduler *scheduler, sluice_error *error) {
    const sl_limits *limits = sl_limits_of(scheduler);
    if (scheduler->options.queue < 0 || scheduler->options.queue > MAX_QUEUE)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a queue of %d was asked for; it can hold 1 to %d", scheduler->options.queue,
                       MAX_QUEUE);
    scheduler->waiting.items = calloc((size_t)capacity(scheduler), sizeof(sl_task *));
    scheduler->running.items = calloc((size_t)limits->slots, sizeof(sl_task *));
    scheduler->saves = calloc((size_t)limits->snapshots + 1, sizeof *scheduler->saves);
    if (!scheduler->waiting.items || !scheduler->running.items || !scheduler->saves)
        return sl_out_of_memory(error);
    if (scheduler->engine->speculator)
        scheduler->engine->speculator->clock = scheduler->options.clock;
    sl_pace_init(&scheduler->pace, scheduler->options.stall_seconds / SL_PAGE_TOKENS);
    return sl_cache_open(limits->pages, limits->snapshots,
                         scheduler->engine->checkpoint.weights.shape.gdn_layers > 0,
                         &scheduler->cache, error);
}

sluice_status sl_scheduler_open(sluice_engine *engine, const sl_scheduler_options *options,
                                sl_scheduler **scheduler, sluice_error *error) {
    *scheduler = NULL;
    sl_scheduler *opened = calloc(1, sizeof *opened);
    if (!opened) return sl_out_of_memory(error);
    opened->engine = engine;
    opened->options = with_defaults(engine, options ? *options : (sl_scheduler_options){0});
    sluice_status status = set_up(opened, error);
    if (status == SLUICE_OK)
        *scheduler = opened;
    else
        sl_scheduler_close(opened);
    return status;
}

static void fail_all(sl_scheduler *scheduler, const sl_task_list *list,
                     const sluice_error *failure) {
    while (list->count) sl_task_fail(scheduler, list->items[0], failure);
}

static sluice_status copy_some(sl_scheduler *scheduler, sluice_error *error) {
    if (!scheduler->engine->store) return SLUICE_OK;
    sl_store_watch(scheduler->engine->store);
    double deadline = scheduler->options.clock() + COPYING_SHARE * scheduler->options.stall_seconds;
    SL_TRY(sl_fetch_some(scheduler, deadline, error));
    return sl_save_some(scheduler, deadline, error);
}

static void flush(sl_scheduler *scheduler) {
    sl_store *store = scheduler->engine->store;
    double deadline = sl_now() + SL_FLUSH_SECONDS;
    while (sl_store_busy(store) && sl_now() < deadline && copy_some(scheduler, NULL) == SLUICE_OK)
        sl_courier_wait(store->courier, DISK_WAIT_SECONDS);
    int unsaved = sl_store_count(store).unsaved;
    if (unsaved) sl_store_warn(store, "closing with %d prompts unsaved", unsaved);
}

void sl_scheduler_close(sl_scheduler *scheduler) {
    if (!scheduler) return;
    fail_all(scheduler, &scheduler->running, &CANCELLED);
    fail_all(scheduler, &scheduler->waiting, &CANCELLED);
    if (scheduler->cache) flush(scheduler);
    sl_cache_close(scheduler->cache);
    sl_buffer_free(&scheduler->text);
    free(scheduler->saves);
    free(scheduler->running.items);
    free(scheduler->waiting.items);
    free(scheduler);
}

static sluice_status accept_job(sl_scheduler *scheduler, sl_job *job, const sl_listener *listener,
                                sluice_error *error) {
    if (!job->prompt.count) return sl_fail(error, SLUICE_ERR_ARGUMENT, "the prompt is empty");
    if (job->top_logprobs < 0 || job->top_logprobs > SL_MAX_TOP_LOGPROBS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "%d top logprobs were asked for; the limit is %d", job->top_logprobs,
                       SL_MAX_TOP_LOGPROBS);
    SL_TRY(sl_job_fits(job, sl_limits_of(scheduler)->context, error));
    /* The model would refuse a whole step for one bad token. */
    SL_TRY(
        sl_check_tokens(&scheduler->engine->checkpoint, job->prompt.ids, job->prompt.count, error));
    if (scheduler->waiting.count + scheduler->running.count == capacity(scheduler))
        return sl_fail(error, SLUICE_ERR_BUSY, "%d requests are waiting already; try again later",
                       scheduler->waiting.count);
    return sl_task_add(scheduler, job, listener, error);
}

sluice_status sl_scheduler_submit(sl_scheduler *scheduler, sl_job *job, const sl_listener *listener,
                                  uint64_t *ticket, sluice_error *error) {
    sluice_status status = accept_job(scheduler, job, listener, error);
    sl_job_free(job);
    if (status == SLUICE_OK)
        *ticket = scheduler->last_ticket;
    else
        scheduler->counts.refused++;
    return status;
}

static sl_task *task_with(const sl_task_list *list, uint64_t ticket) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i]->ticket == ticket) return list->items[i];
    return NULL;
}

void sl_scheduler_cancel(sl_scheduler *scheduler, uint64_t ticket) {
    sl_task *task = task_with(&scheduler->running, ticket);
    if (!task) task = task_with(&scheduler->waiting, ticket);
    if (task) sl_task_fail(scheduler, task, &CANCELLED);
}

bool sl_scheduler_busy(const sl_scheduler *scheduler) {
    return scheduler->running.count || scheduler->waiting.count ||
           sl_store_busy(scheduler->engine->store);
}

static int count_running(const sl_scheduler *scheduler, bool (*is)(const sl_task *)) {
    int count = 0;
    for (int i = 0; i < scheduler->running.count; i++) count += is(scheduler->running.items[i]);
    return count;
}

static sluice_status step(sl_scheduler *scheduler, sluice_error *error) {
    double start = scheduler->options.clock(), stall = scheduler->options.stall_seconds;
    SL_TRY(copy_some(scheduler, error));
    double copied = scheduler->options.clock();
    bool computes = scheduler->running.count > count_running(scheduler, sl_task_is_fetching);
    sl_make_room(scheduler);
    SL_TRY(sl_decode(scheduler, error));
    double decoded = scheduler->options.clock();
    scheduler->counts.decode_seconds += decoded - copied;

    SL_TRY(sl_admit(scheduler, error));
    int reading = count_running(scheduler, sl_task_is_reading) -
                  count_running(scheduler, sl_task_is_fetching);
    if (reading)
        return sl_read_prompts(scheduler, reading < scheduler->running.count,
                               SL_MAX(stall - (decoded - start), stall / 2), error);
    if (!computes && scheduler->engine->store)
        sl_courier_wait(scheduler->engine->store->courier, DISK_WAIT_SECONDS);
    return SLUICE_OK;
}

sluice_status sl_scheduler_step(sl_scheduler *scheduler, sluice_error *error) {
    sluice_error failure;
    scheduler->counts.steps++;
    if (step(scheduler, &failure) == SLUICE_OK) return SLUICE_OK;
    fail_all(scheduler, &scheduler->running, &failure);
    if (error) *error = failure;
    return failure.status;
}

sl_scheduler_counts sl_scheduler_count(const sl_scheduler *scheduler) {
    const sl_limits *limits = sl_limits_of(scheduler);
    sl_cache_counts cache = sl_cache_count(scheduler->cache);
    sl_scheduler_counts counts = scheduler->counts;
    counts.waiting = scheduler->waiting.count;
    counts.reading = count_running(scheduler, sl_task_is_reading);
    counts.generating = scheduler->running.count - counts.reading;
    counts.slots = limits->slots;
    for (int slot = 0; slot < limits->slots; slot++)
        counts.free_slots += !scheduler->slot_is_taken[slot];
    counts.pages = limits->pages;
    counts.free_pages = cache.free_pages;
    counts.cached_pages = cache.idle_pages;
    counts.snapshots = limits->snapshots;
    counts.used_snapshots = cache.used_snapshots;
    counts.store = sl_store_count(scheduler->engine->store);
    counts.evicted_pages = cache.evicted_pages;
    counts.evicted_snapshots = cache.evicted_snapshots;
    memcpy(counts.drafts, scheduler->engine->drafts, sizeof counts.drafts);
    return counts;
}
