/* Brings a cache folder into use. Listing it and hashing the weights go on while those load. */
#include "base/sizes.h"
#include "engine/store/store.h"

#include <stdlib.h>

static const int64_t DEFAULT_LIMIT = (int64_t)16 << 30; /* sluice.h states it too */

static sluice_status survey(sl_shelf shelf, sl_survey *work, sluice_error *error) {
    SL_TRY(sl_digest_weights(work->model, &work->unwanted, &work->digests.model, error));
    if (work->dflash)
        SL_TRY(sl_digest_weights(work->dflash, &work->unwanted, &work->digests.dflash, error));
    return sl_shelf_take_stock(shelf, &work->stock, error);
}

static void *run_survey(void *user) {
    sl_store *store = user;
    (void)survey(store->shelf, &store->survey, &store->survey.failure);
    return NULL;
}

static void await_survey(sl_survey *work) {
    if (work->running) pthread_join(work->thread, NULL);
    work->running = false;
}

static void remove_file(void *user, const sl_label *label) {
    sl_courier_tell(((sl_store *)user)->courier, SL_REMOVE, label, 0);
}

static sluice_status check_options(const sluice_engine *engine, const sluice_options *options,
                                   sluice_error *error) {
    if (!options->cache_dir)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a cache size was given, but no cache folder");
    if (!engine->is_shared)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "only a scheduler can use a cache folder");
    if (options->cache_bytes < 0)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "the cache size is negative");
    if (engine->checkpoint.weights.shape.gdn_layers && !engine->plan.limits.snapshots)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a cache folder needs memory for at least one snapshot, of %s",
                       sl_bytes_phrase(sl_snapshot_bytes(&engine->checkpoint.weights.shape)).text);
    return SLUICE_OK;
}

sluice_status sl_store_open(const sluice_engine *engine, const sluice_options *options,
                            sl_store **store, sluice_error *error) {
    *store = NULL;
    if (!options->cache_dir && !options->cache_bytes) return SLUICE_OK;
    SL_TRY(check_options(engine, options, error));
    sl_store *opened = calloc(1, sizeof *opened);
    if (!opened) return sl_out_of_memory(error);
    opened->path = strdup(options->cache_dir);
    opened->log = options->log;
    opened->user = options->user;
    opened->index = sl_index_open(remove_file, opened);
    opened->counts.limit = (uint64_t)(options->cache_bytes ? options->cache_bytes : DEFAULT_LIMIT);
    opened->survey.model = engine->checkpoint.source;
    opened->survey.dflash = engine->checkpoint.draft_source;

    sluice_status status = sl_shelf_open(options->cache_dir, &opened->shelf, error);
    if (status == SLUICE_OK && opened->path && opened->index)
        opened->survey.running =
            pthread_create(&opened->survey.thread, NULL, run_survey, opened) == 0;
    if (opened->survey.running) {
        *store = opened;
        return SLUICE_OK;
    }
    sl_store_close(opened);
    return status == SLUICE_OK ? sl_out_of_memory(error) : status;
}

void sl_store_close(sl_store *store) {
    if (!store) return;
    store->survey.unwanted = true;
    await_survey(&store->survey);
    sl_buffer_free(&store->survey.stock.pieces);
    for (int i = 0; i < store->counts.unsaved; i++) free(store->unsaved[i].prompt);
    sl_courier_close(store->courier);
    sl_index_close(store->index);
    sl_shelf_close(&store->shelf);
    free(store->path);
    free(store);
}

/* Starting */

static int parents_first(const void *a, const void *b) {
    const sl_label *first = &((const sl_shelved *)a)->label;
    const sl_label *second = &((const sl_shelved *)b)->label;
    if (first->pages != second->pages) return first->pages < second->pages ? -1 : 1;
    return (first->kind == SL_STATE) - (second->kind == SL_STATE);
}

/* Returns the number of pieces that had to go for want of those before or after them. */
static int fill_index(sl_store *store, sl_shelved *pieces, size_t count) {
    if (count) qsort(pieces, count, sizeof *pieces, parents_first);
    int64_t now = sl_time_of_use();
    int strays = 0;
    for (size_t i = 0; i < count; i++) {
        if (sl_index_add(store->index, &pieces[i].label, SL_MIN(pieces[i].used, now))) continue;
        remove_file(store, &pieces[i].label);
        strays++;
    }
    return strays + sl_index_sweep(store->index);
}

static void report(const sl_store *store, const sl_shelved *pieces, size_t count) {
    size_t tokens = 0, foreign = 0;
    for (const sl_shelved *piece = pieces; piece < pieces + count; piece++) {
        if (!sl_index_has(store->index, &piece->label)) continue;
        if (!sl_same_key(piece->label.identity, store->identity))
            foreign++;
        else if (piece->label.kind != SL_STATE)
            tokens += SL_PAGE_TOKENS;
    }
    if (foreign)
        sl_store_warn(store, "%zu files are for another model or other settings, and are not used",
                      foreign);
    sluice_error line;
    sl_error_set(&line, SLUICE_OK, "cache folder %s: %zu tokens; %s of %s in use", store->path,
                 tokens, sl_bytes_phrase(sl_index_bytes(store->index)).text,
                 sl_bytes_phrase(store->counts.limit).text);
    if (store->log) store->log(store->user, line.message);
}

static void take_in(sl_store *store, sl_stock *stock) {
    sl_shelved *pieces = (sl_shelved *)stock->pieces.data;
    size_t count = stock->pieces.size / sizeof *pieces;
    int removed = stock->removed + fill_index(store, pieces, count);
    store->counts.faults += removed > 0;
    if (removed)
        sl_store_warn(store, "%s; files removed: %d",
                      stock->removed ? stock->why.message : "a prompt is incomplete", removed);
    (void)sl_index_shrink(store->index, store->counts.limit);
    if (count) report(store, pieces, count);
    sl_buffer_free(&stock->pieces);
}

sluice_status sl_store_start(sl_store *store, const sluice_engine *engine, sluice_error *error) {
    store->part_bytes[SL_PART_PAGE] = sl_model_part_bytes(engine->model, SL_PART_PAGE);
    if (engine->checkpoint.weights.shape.gdn_layers)
        store->part_bytes[SL_PART_SNAPSHOT] = sl_model_part_bytes(engine->model, SL_PART_SNAPSHOT);
    uint64_t least = sl_store_cost(store, SL_LEAST_STORED_PAGES);
    if (store->counts.limit < least)
        return sl_fail(error, SLUICE_ERR_ARGUMENT,
                       "a cache size of %s is too small: the shortest stored prompt takes %s",
                       sl_bytes_phrase(store->counts.limit).text, sl_bytes_phrase(least).text);
    store->patience_seconds = SL_DISK_PATIENCE_SECONDS;
    SL_TRY(sl_courier_open(store->shelf, store->part_bytes, &store->courier, error));

    sl_survey *work = &store->survey;
    await_survey(work);
    if (work->failure.status != SLUICE_OK)
        return sl_fail(error, work->failure.status, "%s: %s", store->path, work->failure.message);
    SL_TRY(sl_identity_of(engine, &work->digests, &store->identity, error));
    store->progress.place = sl_first_place(store);
    take_in(store, &work->stock);
    return SLUICE_OK;
}
