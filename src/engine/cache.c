#include "engine/cache.h"

#include "backend/backend.h"
#include "base/sizes.h"

#include <stdlib.h>
#include <string.h>

/* A page in the tree. Every leaf is held or can be resumed from; others are pruned at once. */
typedef struct {
    int parent, first_child, next_sibling;
    int depth; /* pages from the root; 0 outside the tree */
    int holders;
    int snapshot;
    uint64_t used; /* the cache's `now` when it was last held */
} node;

typedef struct {
    bool taken;
    sl_chance chance;
    int page; /* SL_NONE while it is free or reserved */
} snapshot_use;

struct sl_cache {
    sl_page_pool pool;
    int root;    /* the node after those of the pages */
    node *nodes; /* by page */
    int32_t (*tokens)[SL_PAGE_TOKENS];
    snapshot_use *snapshots;
    int snapshot_count;
    bool stateful;
    uint64_t now; /* counts jobs */
    sl_cache_counts counts;
};

sluice_status sl_cache_open(int pages, int snapshots, bool stateful, sl_cache **cache,
                            sluice_error *error) {
    *cache = NULL;
    sl_cache *opened = malloc(sizeof *opened);
    if (!opened) return sl_out_of_memory(error);
    *opened = (sl_cache){.root = pages,
                         .nodes = calloc((size_t)pages + 1, sizeof *opened->nodes),
                         .tokens = calloc((size_t)pages, sizeof *opened->tokens),
                         .snapshots = calloc((size_t)snapshots + 1, sizeof *opened->snapshots),
                         .snapshot_count = snapshots,
                         .stateful = stateful};
    if (!opened->nodes || !opened->tokens || !opened->snapshots ||
        sl_page_pool_init(&opened->pool, pages, error) != SLUICE_OK) {
        sl_cache_close(opened);
        return sl_out_of_memory(error);
    }
    opened->nodes[pages] = (node){.first_child = SL_NONE, .snapshot = SL_NONE};
    for (int i = 0; i < snapshots; i++) opened->snapshots[i].page = SL_NONE;
    *cache = opened;
    return SLUICE_OK;
}

void sl_cache_close(sl_cache *cache) {
    if (!cache) return;
    sl_page_pool_free(&cache->pool);
    free(cache->snapshots);
    free(cache->tokens);
    free(cache->nodes);
    free(cache);
}

sl_cache_counts sl_cache_count(const sl_cache *cache) {
    sl_cache_counts counts = cache->counts;
    counts.free_pages = cache->pool.free_count;
    return counts;
}

/* The tree */

static bool can_resume(const sl_cache *cache, int page) {
    return !cache->stateful || cache->nodes[page].snapshot != SL_NONE;
}

static bool is_idle_leaf(const sl_cache *cache, int page) {
    const node *at = &cache->nodes[page];
    return at->depth && !at->holders && at->first_child == SL_NONE;
}

static bool is_fork(const sl_cache *cache, int page) {
    int child = cache->nodes[page].first_child;
    return child != SL_NONE && cache->nodes[child].next_sibling != SL_NONE;
}

static int child_with(const sl_cache *cache, int parent, const int32_t *tokens) {
    int child = cache->nodes[parent].first_child;
    while (child != SL_NONE && memcmp(cache->tokens[child], tokens, sizeof *cache->tokens) != 0)
        child = cache->nodes[child].next_sibling;
    return child;
}

static void add_leaf(sl_cache *cache, int parent, int page, const int32_t *tokens) {
    node *above = &cache->nodes[parent];
    cache->nodes[page] = (node){.parent = parent,
                                .first_child = SL_NONE,
                                .next_sibling = above->first_child,
                                .depth = above->depth + 1,
                                .snapshot = SL_NONE};
    above->first_child = page;
    memcpy(cache->tokens[page], tokens, sizeof *cache->tokens);
    cache->counts.idle_pages++;
}

static void drop_snapshot(sl_cache *cache, int page) {
    sl_cache_unreserve(cache, cache->nodes[page].snapshot);
    cache->nodes[page].snapshot = SL_NONE;
}

/* Returns the leaf's parent. */
static int evict_leaf(sl_cache *cache, int page) {
    node *leaf = &cache->nodes[page];
    if (leaf->snapshot != SL_NONE) {
        drop_snapshot(cache, page);
        cache->counts.evicted_snapshots++;
    }
    int *link = &cache->nodes[leaf->parent].first_child;
    while (*link != page) link = &cache->nodes[*link].next_sibling;
    *link = leaf->next_sibling;
    leaf->depth = 0;
    sl_page_return(&cache->pool, page);
    cache->counts.idle_pages--;
    cache->counts.evicted_pages++;
    return leaf->parent;
}

/* Pages after the last snapshot of their branch can serve no prompt. */
static void prune(sl_cache *cache, int page) {
    while (is_idle_leaf(cache, page) && !can_resume(cache, page)) page = evict_leaf(cache, page);
}

static void hold(sl_cache *cache, int page) {
    if (cache->nodes[page].holders++ == 0) cache->counts.idle_pages--;
}

/* Eviction */

/* An unlikely snapshot counts for one page, and for only this share of it. */
static const double UNLIKELY_WORTH = 1.0 / 16;

static bool is_unlikely(const sl_cache *cache, int page) {
    int snapshot = cache->nodes[page].snapshot;
    return snapshot != SL_NONE && cache->snapshots[snapshot].chance == SL_UNLIKELY;
}

/* The pages that resuming here spares. Along a branch, they are those since the last snapshot. The
 * end of a branch answers for all of it, so a long one is thinned out before it is cut short. */
static double pages_spared(const sl_cache *cache, int page) {
    bool within_branch = cache->nodes[page].first_child != SL_NONE && !is_fork(cache, page);
    if (within_branch && is_unlikely(cache, page)) return UNLIKELY_WORTH;
    int at = cache->nodes[page].parent;
    for (bool next_counts = within_branch; at != cache->root; at = cache->nodes[at].parent) {
        next_counts |= is_fork(cache, at);
        if (next_counts && can_resume(cache, at) && !is_unlikely(cache, at)) break;
    }
    return cache->nodes[page].depth - cache->nodes[at].depth;
}

typedef struct {
    int page;
    double worth;
} victim;

static victim cheaper(const sl_cache *cache, victim so_far, int page) {
    const node *at = &cache->nodes[page];
    uint64_t age = at->holders ? 0 : cache->now - at->used;
    double worth = pages_spared(cache, page) / (double)(age + 1);
    return worth < so_far.worth ? (victim){page, worth} : so_far;
}

/* Cuts back the cheapest branch, until `wanted` pages are free or it joins a fresher one. */
static void evict_pages(sl_cache *cache, int wanted) {
    victim cheapest = {SL_NONE, INFINITY};
    for (int page = 0; page < cache->root; page++)
        if (is_idle_leaf(cache, page)) cheapest = cheaper(cache, cheapest, page);
    int page = cheapest.page;
    uint64_t used = cache->nodes[page].used;
    do page = evict_leaf(cache, page);
    while (cache->pool.free_count < wanted && is_idle_leaf(cache, page) &&
           cache->nodes[page].used == used);
    prune(cache, page);
}

/* Frees the cheapest snapshot, unless it is worth more than `worth`. Returns it, or SL_NONE. */
static int evict_snapshot(sl_cache *cache, double worth) {
    victim cheapest = {SL_NONE, INFINITY};
    for (int i = 0; i < cache->snapshot_count; i++)
        if (cache->snapshots[i].page != SL_NONE)
            cheapest = cheaper(cache, cheapest, cache->snapshots[i].page);
    if (cheapest.worth > worth) return SL_NONE;
    int snapshot = cache->nodes[cheapest.page].snapshot;
    drop_snapshot(cache, cheapest.page);
    cache->counts.evicted_snapshots++;
    prune(cache, cheapest.page);
    return snapshot;
}

/* Pages */

/* The most of `count` tokens, a page at the most, that a child of `parent` begins with. */
static int longest_start(const sl_cache *cache, int parent, const int32_t *tokens, int count) {
    int longest = 0;
    for (int child = cache->nodes[parent].first_child; child != SL_NONE;
         child = cache->nodes[child].next_sibling) {
        int same = 0;
        while (same < count && cache->tokens[child][same] == tokens[same]) same++;
        longest = SL_MAX(longest, same);
    }
    return longest;
}

sl_match sl_cache_find(const sl_cache *cache, const int32_t *prompt, int count) {
    sl_match match = {.page = SL_NONE, .snapshot = SL_NONE};
    int at = cache->root, idle = 0;
    /* The last token must be read in any case, for its logits. */
    while (match.matched + SL_PAGE_TOKENS < count) {
        int child = child_with(cache, at, prompt + match.matched);
        if (child == SL_NONE) break;
        at = child;
        match.matched += SL_PAGE_TOKENS;
        idle += !cache->nodes[at].holders;
        if (!can_resume(cache, at)) continue;
        match.cached = match.matched;
        match.page = at;
        match.snapshot = cache->nodes[at].snapshot;
        match.idle_pages = idle;
    }
    match.matched += longest_start(cache, at, prompt + match.matched,
                                   SL_MIN(count - match.matched, SL_PAGE_TOKENS));
    match.diverged = match.matched < count && cache->nodes[at].first_child != SL_NONE;
    return match;
}

int sl_cache_child(const sl_cache *cache, int page, const int32_t *tokens) {
    return child_with(cache, page == SL_NONE ? cache->root : page, tokens);
}

int sl_cache_follow(const sl_cache *cache, const int32_t *prompt, int pages, int *last) {
    *last = SL_NONE;
    for (int found = 0; found < pages; found++) {
        int child = sl_cache_child(cache, *last, prompt + (size_t)found * SL_PAGE_TOKENS);
        if (child == SL_NONE) return found;
        *last = child;
    }
    return pages;
}

int sl_cache_snapshot(const sl_cache *cache, int page) {
    return cache->nodes[page].snapshot;
}

void sl_cache_take(sl_cache *cache, const sl_match *match, sl_holding *holding) {
    cache->now++;
    holding->list.count = holding->shared = match->cached / SL_PAGE_TOKENS;
    for (int i = holding->shared - 1, page = match->page; i >= 0; i--) {
        holding->list.ids[i] = page;
        hold(cache, page);
        page = cache->nodes[page].parent;
    }
    if (match->snapshot != SL_NONE) cache->snapshots[match->snapshot].chance = SL_LIKELY;
}

bool sl_cache_cover(sl_cache *cache, sl_holding *holding, int tokens) {
    int wanted = SL_DIVIDE_UP(tokens, SL_PAGE_TOKENS) - holding->list.count;
    if (wanted > cache->pool.free_count + cache->counts.idle_pages) return false;
    while (cache->pool.free_count < wanted) evict_pages(cache, wanted);
    return sl_pages_cover(&cache->pool, &holding->list, tokens);
}

void sl_cache_trim(sl_cache *cache, sl_holding *holding, int tokens) {
    sl_pages_trim(&cache->pool, &holding->list, tokens);
}

void sl_cache_publish(sl_cache *cache, sl_holding *holding, const int32_t *prompt, int pages) {
    int32_t *ids = holding->list.ids;
    for (int i = holding->shared; i < pages; i = ++holding->shared) {
        const int32_t *tokens = prompt + (size_t)i * SL_PAGE_TOKENS;
        int parent = i ? ids[i - 1] : cache->root, twin = child_with(cache, parent, tokens);
        if (twin == SL_NONE) {
            add_leaf(cache, parent, ids[i], tokens);
        } else {
            sl_page_return(&cache->pool, ids[i]);
            ids[i] = twin;
        }
        hold(cache, ids[i]);
    }
}

void sl_cache_release(sl_cache *cache, sl_holding *holding) {
    sl_page_list *list = &holding->list;
    sl_cache_trim(cache, holding, holding->shared * SL_PAGE_TOKENS);
    for (int i = 0; i < list->count; i++) {
        node *at = &cache->nodes[list->ids[i]];
        at->used = cache->now;
        if (--at->holders == 0) cache->counts.idle_pages++;
    }
    if (list->count) prune(cache, list->ids[list->count - 1]);
    list->count = holding->shared = 0;
}

/* Snapshots */

int sl_cache_reserve(sl_cache *cache, int pages, sl_chance chance) {
    int snapshot = 0;
    while (snapshot < cache->snapshot_count && cache->snapshots[snapshot].taken) snapshot++;
    if (snapshot == cache->snapshot_count)
        snapshot = evict_snapshot(cache, chance == SL_UNLIKELY ? UNLIKELY_WORTH : pages);
    if (snapshot == SL_NONE) return SL_NONE;
    cache->snapshots[snapshot].taken = true;
    cache->counts.used_snapshots++;
    return snapshot;
}

void sl_cache_unreserve(sl_cache *cache, int snapshot) {
    cache->snapshots[snapshot] = (snapshot_use){.page = SL_NONE};
    cache->counts.used_snapshots--;
}

void sl_cache_keep(sl_cache *cache, int page, int snapshot, sl_chance chance) {
    node *at = &cache->nodes[page];
    if (at->snapshot == SL_NONE) {
        at->snapshot = snapshot;
        cache->snapshots[snapshot] = (snapshot_use){true, chance, page};
    } else {
        snapshot_use *kept = &cache->snapshots[at->snapshot];
        kept->chance = SL_MAX(kept->chance, chance);
        sl_cache_unreserve(cache, snapshot);
    }
}

void sl_cache_pass(sl_cache *cache, int page) {
    int snapshot = cache->nodes[page].snapshot;
    if (snapshot != SL_NONE && cache->snapshots[snapshot].chance == SL_PASSING)
        drop_snapshot(cache, page);
}
