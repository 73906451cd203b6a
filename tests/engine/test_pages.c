#include "support/check.h"

#include "backend/backend.h"
#include "base/sizes.h"
#include "engine/pages.h"

#include <string.h>

enum { PAGES = 13, LISTS = 4 };

static void assert_each_page_has_one_place(const sl_page_pool *pool, const sl_page_list *lists) {
    int places[PAGES] = {0};
    for (int i = 0; i < pool->free_count; i++) places[pool->free[i]]++;
    for (const sl_page_list *list = lists; list < lists + LISTS; list++)
        for (int i = 0; i < list->count; i++) places[list->ids[i]]++;
    for (int page = 0; page < PAGES; page++) assert_int_equal(places[page], 1);
}

static void pages_are_never_lost_shared_or_moved(void **state) {
    (void)state;
    sl_page_pool pool;
    assert_int_equal(sl_page_pool_init(&pool, PAGES, NULL), SLUICE_OK);
    int32_t ids[LISTS][PAGES] = {0}, before[PAGES];
    sl_page_list lists[LISTS];
    for (int i = 0; i < LISTS; i++) lists[i] = (sl_page_list){ids[i], 0};

    uint64_t seed = 1;
    for (int round = 0; round < 5000; round++) {
        sl_page_list *list = &lists[random_below(&seed, LISTS)];
        if (random_below(&seed, 3) == 0) {
            sl_pages_release(&pool, list);
            assert_int_equal(list->count, 0);
        }
        int tokens = (int)random_below(&seed, PAGES * SL_PAGE_TOKENS + 2), held = list->count;
        bool possible = tokens <= (held + pool.free_count) * SL_PAGE_TOKENS;
        int wanted = SL_MAX(held, SL_DIVIDE_UP(tokens, SL_PAGE_TOKENS));
        memcpy(before, list->ids, sizeof before);

        assert_int_equal(sl_pages_cover(&pool, list, tokens), possible);
        assert_int_equal(list->count, possible ? wanted : held);
        assert_memory_equal(list->ids, before, (size_t)held * sizeof *before);
        assert_each_page_has_one_place(&pool, lists);
    }
    sl_page_pool_free(&pool);
}

static void a_lone_sequence_gets_its_pages_in_order(void **state) {
    (void)state;
    sl_page_pool pool;
    assert_int_equal(sl_page_pool_init(&pool, PAGES, NULL), SLUICE_OK);
    int32_t ids[PAGES];
    sl_page_list list = {ids, 0};
    for (int use = 0; use < 2; use++) {
        assert_true(sl_pages_cover(&pool, &list, PAGES * SL_PAGE_TOKENS));
        for (int i = 0; i < PAGES; i++) assert_int_equal(ids[i], i);
        sl_pages_release(&pool, &list);
    }
    sl_page_pool_free(&pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_are_never_lost_shared_or_moved),
        cmocka_unit_test(a_lone_sequence_gets_its_pages_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
