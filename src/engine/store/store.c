#include "engine/store/store.h"

#include <stdarg.h>
#include <stdio.h>

sl_label sl_page_from(const sl_store *store, sl_place place, const int32_t *prompt) {
    sl_label label = {.kind = sl_store_has_states(store) ? SL_HYBRID_PAGE : SL_PLAIN_PAGE,
                      .pages = (uint32_t)place.pages + 1,
                      .bytes = store->part_bytes[SL_PART_PAGE],
                      .identity = store->identity,
                      .parent = place.key};
    memcpy(label.tokens, prompt + (size_t)place.pages * SL_PAGE_TOKENS, sizeof label.tokens);
    return label;
}

sl_label sl_state_at(const sl_store *store, sl_place place) {
    return (sl_label){.kind = SL_STATE,
                      .pages = (uint32_t)place.pages,
                      .bytes = store->part_bytes[SL_PART_SNAPSHOT],
                      .identity = store->identity,
                      .parent = place.key};
}

uint64_t sl_store_cost(const sl_store *store, int pages) {
    return (uint64_t)pages * sl_footprint(store->part_bytes[SL_PART_PAGE]) +
           (sl_store_has_states(store) ? sl_footprint(store->part_bytes[SL_PART_SNAPSHOT]) : 0);
}

int sl_store_find(const sl_store *store, const int32_t *prompt, int pages) {
    int found = 0;
    for (sl_place place = sl_first_place(store); place.pages < pages;) {
        sl_label page = sl_page_from(store, place, prompt);
        if (!sl_index_has(store->index, &page)) break;
        place = sl_place_after(&page);
        sl_label state = sl_state_at(store, place);
        if (!sl_store_has_states(store) || sl_index_has(store->index, &state)) found = place.pages;
    }
    return found;
}

void sl_store_touch(sl_store *store, const sl_label *label) {
    int64_t now = sl_time_of_use();
    sl_index_use(store->index, label, now);
    sl_courier_tell(store->courier, SL_TOUCH, label, now);
}

void sl_store_warn(const sl_store *store, const char *format, ...) {
    sluice_error what, line;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what.message, sizeof what.message, format, arguments);
    va_end(arguments);
    sl_error_set(&line, SLUICE_OK, "warning: cache folder %s: %s", store->path, what.message);
    if (store->log) store->log(store->user, line.message);
}

void sl_store_watch(sl_store *store) {
    bool is_hung = sl_courier_chore_seconds(store->courier) > store->patience_seconds;
    if (is_hung && !store->is_hung) {
        sl_store_warn(store,
                      "the disk has not answered for %g s; going on without it until it does",
                      store->patience_seconds);
        store->counts.faults++;
    }
    store->is_hung = is_hung;
}

bool sl_store_busy(const sl_store *store) {
    return store && (store->counts.unsaved || sl_courier_busy(store->courier));
}

sl_store_counts sl_store_count(const sl_store *store) {
    if (!store) return (sl_store_counts){0};
    sl_store_counts counts = store->counts;
    counts.bytes = sl_index_bytes(store->index);
    return counts;
}
