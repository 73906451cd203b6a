/* From memory to the cache folder, one prompt at a time. Each page goes before those that follow it
 * and before its state, so whenever the process dies, what it has written is sound. */
#include "base/sizes.h"
#include "engine/task.h"

#include <stdlib.h>

/* Which prompts, and where */

static bool can_resume_at(const sl_scheduler *scheduler, const sl_task *task, int pages) {
    return pages >= SL_LEAST_STORED_PAGES && pages <= task->holding.shared &&
           (!sl_store_has_states(scheduler->engine->store) ||
            sl_cache_snapshot(scheduler->cache, task->holding.list.ids[pages - 1]) != SL_NONE);
}

/* The next turn goes on from the last message's start or from the prompt's end. Another
 * conversation goes on from the first message's end, or from where this one left a cached one. */
static void list_places(const sl_task *task, int places[SL_MOST_STOPS]) {
    int first = 0, last = 0;
    for (size_t i = 0; i < task->job.boundaries.count; i++) {
        int boundary = task->job.boundaries.ids[i];
        if (boundary >= task->prompt_count) break;
        if (!first) first = boundary;
        last = boundary;
    }
    places[0] = first / SL_PAGE_TOKENS;
    places[1] = last / SL_PAGE_TOKENS;
    places[2] = task->parted_pages;
    places[3] = task->holding.shared;
}

static int rising(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static bool fits(sl_store *store, int pages) {
    uint64_t cost = sl_store_cost(store, pages);
    if (cost <= store->counts.limit) return true;
    if (!store->told_of_limit)
        sl_store_warn(store, "a prompt of %d tokens needs %s, which is more than the cache size",
                      pages * SL_PAGE_TOKENS, sl_bytes_phrase(cost).text);
    store->told_of_limit = true;
    return false;
}

void sl_save_later(sl_scheduler *scheduler, const sl_task *task) {
    sl_store *store = scheduler->engine->store;
    if (!store || store->counts.unsaved == SL_MOST_UNSAVED) return;
    int places[SL_MOST_STOPS], pages = 0;
    list_places(task, places);
    qsort(places, SL_MOST_STOPS, sizeof *places, rising);
    sl_unsaved unsaved = {0};
    for (int i = 0; i < SL_MOST_STOPS; i++)
        if (places[i] > pages && can_resume_at(scheduler, task, places[i]) &&
            fits(store, places[i]))
            unsaved.stops[unsaved.stop_count++] = pages = places[i];
    size_t bytes = (size_t)pages * SL_PAGE_TOKENS * sizeof *unsaved.prompt;
    unsaved.prompt = pages ? malloc(bytes) : NULL;
    if (!unsaved.prompt) return;
    memcpy(unsaved.prompt, task->job.prompt.ids, bytes);
    store->unsaved[store->counts.unsaved++] = unsaved;
}

/* Writing */

/* A full disk fails every prompt, and gets one line for them all. */
static void take_failure(sl_store *store, const sl_parcel *parcel) {
    if (!store->told_of_writes)
        sl_store_warn(store, "prompts cannot be saved: %s", parcel->failure.message);
    store->told_of_writes = true;
    store->counts.faults += !store->progress.failed;
    store->progress.failed = true;
    sl_index_drop(store->index, &parcel->label);
}

static void collect_writes(sl_store *store) {
    for (sl_parcel *parcel; (parcel = sl_courier_collect(store->courier, SL_WRITE));) {
        if (parcel->failure.status == SLUICE_OK)
            store->counts.written_bytes += SL_PIECE_HEADER_BYTES + parcel->label.bytes;
        else
            take_failure(store, parcel);
        store->progress.parcels--;
        sl_courier_put_back(store->courier, parcel);
    }
}

typedef enum { STORED, NO_PARCEL, LOST } outcome;

/* Enters a piece in the index and sends it off. `part` is its page or snapshot, or SL_NONE. */
static sluice_status send_piece(const sluice_engine *engine, const sl_label *label, int part,
                                outcome *result, sluice_error *error) {
    sl_store *store = engine->store;
    *result = part == SL_NONE ? LOST : NO_PARCEL;
    sl_parcel *parcel = part == SL_NONE ? NULL : sl_courier_take(store->courier, SL_WRITE, label);
    if (!parcel) return SLUICE_OK;
    parcel->used = sl_time_of_use();
    sluice_status status =
        sl_model_export(engine->model, sl_part_of(label), part, parcel->body, error);
    if (status != SLUICE_OK ||
        !sl_index_shrink(store->index, store->counts.limit - sl_footprint(label->bytes)) ||
        !sl_index_add(store->index, label, parcel->used)) {
        sl_courier_put_back(store->courier, parcel);
        *result = LOST;
        return status;
    }
    sl_courier_send(store->courier, parcel);
    store->progress.parcels++;
    store->progress.wrote = true;
    *result = STORED;
    return SLUICE_OK;
}

static bool is_all_sent(const sl_store *store) {
    return store->progress.failed || store->progress.stops == store->unsaved[0].stop_count;
}

/* `*page` is where memory has the page that ends at the place in hand, or SL_NONE. */
static sluice_status save_page(sl_scheduler *scheduler, int *page, outcome *result,
                               sluice_error *error) {
    sl_store *store = scheduler->engine->store;
    sl_place *place = &store->progress.place;
    sl_label label = sl_page_from(store, *place, store->unsaved[0].prompt);
    bool in_memory = !place->pages || *page != SL_NONE;
    int next = in_memory ? sl_cache_child(scheduler->cache, *page, label.tokens) : SL_NONE;
    *result = STORED;
    bool is_stop = (int)label.pages == store->unsaved[0].stops[store->progress.stops];
    if (!sl_index_has(store->index, &label))
        SL_TRY(send_piece(scheduler->engine, &label, next, result, error));
    else if (is_stop && !sl_store_has_states(store))
        sl_store_touch(store, &label);
    if (*result != STORED) return SLUICE_OK;
    *place = sl_place_after(&label);
    *page = next;
    sl_index_guard(store->index, &place->key);
    return SLUICE_OK;
}

static sluice_status save_stop(sl_scheduler *scheduler, int page, outcome *result,
                               sluice_error *error) {
    sl_store *store = scheduler->engine->store;
    sl_label label = sl_state_at(store, store->progress.place);
    int snapshot = page == SL_NONE ? SL_NONE : sl_cache_snapshot(scheduler->cache, page);
    *result = STORED;
    if (sl_index_has(store->index, &label))
        sl_store_touch(store, &label);
    else if (snapshot != SL_NONE)
        SL_TRY(send_piece(scheduler->engine, &label, snapshot, result, error));
    store->progress.stops += *result == STORED;
    return SLUICE_OK;
}

static sluice_status send_pieces(sl_scheduler *scheduler, double deadline, sluice_error *error) {
    sl_store *store = scheduler->engine->store;
    const sl_unsaved *unsaved = &store->unsaved[0];
    int page = SL_NONE, pages = store->progress.place.pages;
    if (sl_cache_follow(scheduler->cache, unsaved->prompt, pages, &page) < pages) page = SL_NONE;
    sluice_status status = SLUICE_OK;
    outcome result = STORED;
    while (result == STORED && !is_all_sent(store) && scheduler->options.clock() < deadline)
        status = store->progress.place.pages < unsaved->stops[store->progress.stops]
                     ? save_page(scheduler, &page, &result, error)
                     : save_stop(scheduler, page, &result, error);
    if (result == LOST) store->progress.failed = true;
    return status;
}

static void close_first(sl_store *store) {
    if (store->progress.wrote && !store->progress.failed) store->told_of_writes = false;
    sl_index_guard(store->index, NULL);
    (void)sl_index_sweep(store->index);
    free(store->unsaved[0].prompt);
    memmove(store->unsaved, store->unsaved + 1, --store->counts.unsaved * sizeof *store->unsaved);
    memset(&store->progress, 0, sizeof store->progress);
    store->progress.place = sl_first_place(store);
}

sluice_status sl_save_some(sl_scheduler *scheduler, double deadline, sluice_error *error) {
    sl_store *store = scheduler->engine->store;
    collect_writes(store);
    while (store->counts.unsaved && !store->is_hung) {
        SL_TRY(send_pieces(scheduler, deadline, error));
        if (!is_all_sent(store) || store->progress.parcels) break;
        close_first(store);
    }
    return SLUICE_OK;
}
