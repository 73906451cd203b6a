#include "engine/pages.h"

#include "backend/backend.h"
#include "base/sizes.h"

#include <stdlib.h>

sluice_status sl_page_pool_init(sl_page_pool *pool, int pages, sluice_error *error) {
    *pool = (sl_page_pool){.free = calloc((size_t)pages, sizeof *pool->free)};
    if (!pool->free) return sl_out_of_memory(error);
    /* Low pages go out first, so that a lone sequence lies in one piece of memory. */
    for (int page = pages - 1; page >= 0; page--) sl_page_return(pool, page);
    return SLUICE_OK;
}

void sl_page_pool_free(sl_page_pool *pool) {
    free(pool->free);
    *pool = (sl_page_pool){0};
}

bool sl_pages_cover(sl_page_pool *pool, sl_page_list *list, int tokens) {
    int needed = SL_DIVIDE_UP(tokens, SL_PAGE_TOKENS);
    if (needed - list->count > pool->free_count) return false;
    while (list->count < needed) list->ids[list->count++] = pool->free[--pool->free_count];
    return true;
}

void sl_pages_trim(sl_page_pool *pool, sl_page_list *list, int tokens) {
    while (list->count > SL_DIVIDE_UP(tokens, SL_PAGE_TOKENS))
        sl_page_return(pool, list->ids[--list->count]);
}
