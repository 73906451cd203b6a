/* Which pages of the KV cache are free. The pages themselves live in the back end. */
#ifndef SL_ENGINE_PAGES_H
#define SL_ENGINE_PAGES_H

#include "base/error.h"

typedef struct {
    int32_t *free; /* a stack */
    int free_count;
} sl_page_pool;

/* One sequence's pages, in order. `ids` has room for a whole context. */
typedef struct {
    int32_t *ids;
    int count;
} sl_page_list;

sluice_status sl_page_pool_init(sl_page_pool *pool, int pages, sluice_error *error);
void sl_page_pool_free(sl_page_pool *pool);

/* Grows `list` until it holds `tokens` tokens. When the pool has too few pages it returns false
 * and takes none. */
bool sl_pages_cover(sl_page_pool *pool, sl_page_list *list, int tokens);

static inline void sl_page_return(sl_page_pool *pool, int32_t page) {
    pool->free[pool->free_count++] = page;
}

/* Returns the pages that `tokens` tokens do not need to the pool. */
void sl_pages_trim(sl_page_pool *pool, sl_page_list *list, int tokens);

static inline void sl_pages_release(sl_page_pool *pool, sl_page_list *list) {
    sl_pages_trim(pool, list, 0);
}

#endif
