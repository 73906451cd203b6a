/* The prefix cache's books, against a pretended device on which a page or a snapshot holds a hash
 * of the tokens that led to it. */
#include "support/check.h"

#include "backend/backend.h"
#include "base/sizes.h"
#include "engine/cache.h"

#include <string.h>

enum { PAGE = SL_PAGE_TOKENS, PAGES = 24, SNAPSHOTS = 5, JOBS = 4, MOST_PAGES = 9 };

typedef struct {
    bool running;
    int32_t prompt[MOST_PAGES * PAGE], ids[MOST_PAGES];
    int count, read_pages;
    sl_holding holding;
} job;

typedef struct {
    sl_cache *cache;
    bool stateful;
    uint64_t seed, pages[PAGES], snapshots[SNAPSHOTS];
    job jobs[JOBS];
    int hits;
} world;

static uint64_t hash_of(const job *j, int pages) {
    uint64_t hash = 0;
    for (int i = 0; i < pages * PAGE; i++) hash = sl_scramble(hash + (uint64_t)j->prompt[i] + 1);
    return hash;
}

static void stop(world *w, job *j) {
    sl_cache_release(w->cache, &j->holding);
    j->running = false;
}

/* Pages come in two kinds, and mostly in one, so that prompts share and part often. */
static void start(world *w, job *j) {
    *j = (job){true, .count = 1 + (int)random_below(&w->seed, (uint64_t)MOST_PAGES * PAGE)};
    j->holding.list.ids = j->ids;
    for (int i = 0; i < MOST_PAGES; i++) j->prompt[i * PAGE + 40] = random_below(&w->seed, 4) == 0;
    sl_match match = sl_cache_find(w->cache, j->prompt, j->count);
    assert_true(match.cached < j->count && match.cached <= match.matched &&
                match.matched <= j->count);
    j->read_pages = match.cached / PAGE;
    w->hits += match.cached > 0;
    if (w->stateful && match.cached)
        assert_int_equal(w->snapshots[match.snapshot], hash_of(j, j->read_pages));

    sl_cache_counts before = sl_cache_count(w->cache);
    int room = before.free_pages + before.idle_pages - match.idle_pages;
    sl_cache_take(w->cache, &match, &j->holding);
    bool covered = sl_cache_cover(w->cache, &j->holding, j->count);
    assert_int_equal(covered, SL_DIVIDE_UP(j->count, PAGE) - j->read_pages <= room);
    if (!covered) stop(w, j);
}

static void read_page(world *w, job *j) {
    int at = j->read_pages;
    if (at == (j->count - 1) / PAGE) return;
    if (at) sl_cache_pass(w->cache, j->ids[at - 1]);
    sl_chance chance = random_below(&w->seed, SL_LIKELY + 1);
    int snapshot = random_below(&w->seed, 3) ? sl_cache_reserve(w->cache, at + 1, chance) : SL_NONE;
    bool sound = random_below(&w->seed, 20);
    w->pages[j->ids[at]] = sound ? hash_of(j, at + 1) : 0;
    if (snapshot != SL_NONE) w->snapshots[snapshot] = w->pages[j->ids[at]];
    if (!sound) {
        if (snapshot != SL_NONE) sl_cache_unreserve(w->cache, snapshot);
        stop(w, j);
        return;
    }
    sl_cache_publish(w->cache, &j->holding, j->prompt, ++j->read_pages);
    if (snapshot != SL_NONE) sl_cache_keep(w->cache, j->ids[at], snapshot, chance);
}

/* Shared pages hold what each holder expects, others have one holder, and none is lost. */
static void check_books(const world *w) {
    enum { UNHELD, SHARED, OWN } use[PAGES] = {UNHELD};
    int held = 0;
    for (const job *j = w->jobs; j < w->jobs + JOBS; j++)
        for (int i = 0; i < j->holding.list.count; i++) {
            int page = j->ids[i];
            bool shared = i < j->holding.shared;
            assert_true(use[page] == UNHELD || (shared && use[page] == SHARED));
            if (shared) assert_int_equal(w->pages[page], hash_of(j, i + 1));
            held += use[page] == UNHELD;
            use[page] = shared ? SHARED : OWN;
        }
    sl_cache_counts counts = sl_cache_count(w->cache);
    assert_int_equal(counts.free_pages + counts.idle_pages + held, PAGES);
    assert_in_range(counts.used_snapshots, 0, SNAPSHOTS);
}

static void random_use_keeps_the_books(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 8; seed++) {
        world *w = must_allocate(1, sizeof *w);
        w->seed = seed, w->stateful = seed % 4;
        assert_int_equal(
            sl_cache_open(PAGES, w->stateful ? SNAPSHOTS : 0, w->stateful, &w->cache, NULL),
            SLUICE_OK);
        for (int round = 0; round < 4000; round++) {
            job *j = &w->jobs[random_below(&w->seed, JOBS)];
            if (!j->running)
                start(w, j);
            else if (random_below(&w->seed, 5))
                read_page(w, j);
            else
                stop(w, j);
            check_books(w);
        }
        assert_true(w->hits > 100);

        for (job *j = w->jobs; j < w->jobs + JOBS; j++) stop(w, j);
        sl_holding everything = {.list.ids = (int32_t[PAGES]){0}};
        assert_true(sl_cache_cover(w->cache, &everything, PAGES * PAGE));
        assert_int_equal(sl_cache_count(w->cache).used_snapshots, 0);
        sl_cache_close(w->cache);
        free(w);
    }
}

/* Reads a text of equal tokens, with a snapshot after each page. Returns the pages it was spared.
 */
static int visit(sl_cache *cache, int32_t token, int pages) {
    int32_t prompt[MOST_PAGES * PAGE];
    for (size_t i = 0; i < SL_COUNT(prompt); i++) prompt[i] = token;
    sl_holding holding = {.list.ids = (int32_t[MOST_PAGES]){0}};
    sl_match match = sl_cache_find(cache, prompt, pages * PAGE + 1);
    sl_cache_take(cache, &match, &holding);
    assert_true(sl_cache_cover(cache, &holding, pages * PAGE + 1));
    for (int read = holding.shared + 1; read <= pages; read++) {
        int snapshot = sl_cache_reserve(cache, read, SL_LIKELY);
        sl_cache_publish(cache, &holding, prompt, read);
        if (snapshot != SL_NONE)
            sl_cache_keep(cache, holding.list.ids[read - 1], snapshot, SL_LIKELY);
    }
    sl_cache_release(cache, &holding);
    return match.cached / PAGE;
}

static void a_long_text_outlasts_short_ones_but_not_for_ever(void **state) {
    (void)state;
    const int budgets[][2] = {{PAGES, SNAPSHOTS}, {13, 100}}; /* short of snapshots, and of pages */
    for (size_t i = 0; i < SL_COUNT(budgets); i++) {
        sl_cache *cache;
        assert_int_equal(sl_cache_open(budgets[i][0], budgets[i][1], true, &cache, NULL),
                         SLUICE_OK);
        visit(cache, 0, 8);
        for (int other = 1; other <= 20; other++) visit(cache, other, 1);
        assert_int_equal(visit(cache, 0, 8), 8);
        for (int other = 21; other <= 200; other++) visit(cache, other, 1);
        assert_int_equal(visit(cache, 0, 8), 0);
        sl_cache_close(cache);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_use_keeps_the_books),
        cmocka_unit_test(a_long_text_outlasts_short_ones_but_not_for_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
