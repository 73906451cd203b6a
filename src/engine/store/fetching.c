/* From the cache folder to memory. A task that fetches has its slot and pages, but takes no part in
 * passes. If a piece fails or the disk hangs, the task goes back to the queue and starts again with
 * what is left. */
#include "engine/task.h"

#include <limits.h>

int sl_fetchable_pages(const sl_scheduler *scheduler, const sl_task *task) {
    const sl_store *store = scheduler->engine->store;
    if (!store || store->is_hung) return 0;
    return sl_store_find(store, task->job.prompt.ids, sl_task_cacheable(task));
}

bool sl_fetch_begin(sl_scheduler *scheduler, sl_task *task, const sl_match *match) {
    sl_store *store = scheduler->engine->store;
    const int32_t *prompt = task->job.prompt.ids;
    int pages = sl_fetchable_pages(scheduler, task);
    if (!store || pages * SL_PAGE_TOKENS <= match->cached) return false;

    /* Memory may have further pages, and lack only a snapshot to go with them. */
    int held = sl_cache_follow(scheduler->cache, prompt, pages, &(int){0});
    sl_cache_publish(scheduler->cache, &task->holding, prompt, held);
    sl_place place = sl_first_place(store);
    while (place.pages < held) {
        sl_label page = sl_page_from(store, place, prompt);
        place = sl_place_after(&page);
    }
    task->fetch =
        (sl_fetch){.serial = ++store->last_fetch, .pages = pages, .place = place, .match = *match};
    return true;
}

static bool is_last(const sl_store *store, const sl_fetch *fetch, const sl_label *label) {
    return sl_store_has_states(store) ? label->kind == SL_STATE : (int)label->pages == fetch->pages;
}

/* False if the next piece has gone from the folder. */
static bool ask_for_pieces(sl_store *store, sl_task *task) {
    sl_fetch *fetch = &task->fetch;
    while (!fetch->all_asked) {
        sl_label label = fetch->place.pages < fetch->pages
                             ? sl_page_from(store, fetch->place, task->job.prompt.ids)
                             : sl_state_at(store, fetch->place);
        if (!sl_index_has(store->index, &label)) return false;
        sl_parcel *parcel = sl_courier_take(store->courier, SL_READ, &label);
        if (!parcel) break;
        parcel->serial = fetch->serial;
        sl_courier_send(store->courier, parcel);
        fetch->all_asked = is_last(store, fetch, &label);
        if (fetch->all_asked)
            sl_store_touch(store, &label);
        else
            fetch->place = sl_place_after(&label);
    }
    return true;
}

/* Between passes no snapshot is reserved, so one can always be had. */
static sluice_status import_state(sl_scheduler *scheduler, int page, const void *body,
                                  sluice_error *error) {
    int snapshot = sl_cache_reserve(scheduler->cache, INT_MAX, SL_LIKELY);
    sluice_status status =
        sl_model_import(scheduler->engine->model, SL_PART_SNAPSHOT, snapshot, body, error);
    if (status == SLUICE_OK)
        sl_cache_keep(scheduler->cache, page, snapshot, SL_LIKELY);
    else
        sl_cache_unreserve(scheduler->cache, snapshot);
    return status;
}

static sluice_status finish(sl_scheduler *scheduler, sl_task *task, int page, sluice_error *error) {
    sl_match match = task->fetch.match;
    int cached = task->fetch.pages * SL_PAGE_TOKENS, from_disk = cached - match.cached;
    match.cached = cached;
    match.snapshot = sl_cache_snapshot(scheduler->cache, page);
    if (match.matched < cached) {
        match.matched = cached;
        match.diverged = false;
    }
    task->fetch = (sl_fetch){0};
    return sl_resume(scheduler, task, &match, from_disk, error);
}

static sluice_status import(sl_scheduler *scheduler, sl_task *task, const sl_parcel *parcel,
                            sluice_error *error) {
    const sl_label *label = &parcel->label;
    int32_t *page = &task->holding.list.ids[label->pages - 1];
    if (label->kind == SL_STATE) {
        SL_TRY(import_state(scheduler, *page, parcel->body, error));
    } else {
        SL_TRY(sl_model_import(scheduler->engine->model, SL_PART_PAGE, *page, parcel->body, error));
        sl_cache_publish(scheduler->cache, &task->holding, task->job.prompt.ids, (int)label->pages);
    }
    if (!is_last(scheduler->engine->store, &task->fetch, label)) return SLUICE_OK;
    return finish(scheduler, task, *page, error);
}

/* NULL if it has ended or started again since it asked. */
static sl_task *task_for(const sl_scheduler *scheduler, const sl_parcel *parcel) {
    for (int i = 0; i < scheduler->running.count; i++)
        if (scheduler->running.items[i]->fetch.serial == parcel->serial)
            return scheduler->running.items[i];
    return NULL;
}

static sluice_status receive(sl_scheduler *scheduler, const sl_parcel *parcel,
                             sluice_error *error) {
    sl_store *store = scheduler->engine->store;
    sl_task *task = task_for(scheduler, parcel);
    if (!task) return SLUICE_OK;
    if (parcel->failure.status == SLUICE_OK) {
        store->counts.read_bytes += SL_PIECE_HEADER_BYTES + parcel->label.bytes;
        return import(scheduler, task, parcel, error);
    }
    if (sl_index_has(store->index, &parcel->label)) {
        sl_store_warn(store, "%s; it is removed, with all that depends on it",
                      parcel->failure.message);
        store->counts.faults++;
        sl_index_drop(store->index, &parcel->label);
    }
    sl_task_unseat(scheduler, task);
    return SLUICE_OK;
}

sluice_status sl_fetch_some(sl_scheduler *scheduler, double deadline, sluice_error *error) {
    sl_store *store = scheduler->engine->store;
    while (scheduler->options.clock() < deadline) {
        sl_parcel *parcel = sl_courier_collect(store->courier, SL_READ);
        if (!parcel) break;
        sluice_status status = receive(scheduler, parcel, error);
        sl_courier_put_back(store->courier, parcel);
        SL_TRY(status);
    }
    for (int i = 0; i < scheduler->running.count;) {
        sl_task *task = scheduler->running.items[i];
        if (!sl_task_is_fetching(task) || (!store->is_hung && ask_for_pieces(store, task)))
            i++;
        else
            sl_task_unseat(scheduler, task);
    }
    return SLUICE_OK;
}
