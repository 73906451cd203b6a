/* The prefix cache: a tree of whole KV pages, some with a snapshot of the GDN state that follows
 * them. It keeps the books only; pages and snapshots live in the back end.
 *
 * Jobs draw all their pages from it. A job holds a path from the root, and then pages of its own.
 * What no job holds stays until its room is needed. The first to go is then whatever saves the
 * fewest tokens of reading for the time that it has lain unused. */
#ifndef SL_ENGINE_CACHE_H
#define SL_ENGINE_CACHE_H

#include "engine/pages.h"

enum { SL_NONE = -1 }; /* in place of a page, a snapshot or a slot */

typedef struct sl_cache sl_cache;

/* A job's pages. */
typedef struct {
    sl_page_list list;
    int shared; /* this many of the first are in the tree, and must not be written */
} sl_holding;

/* Valid until the cache changes. */
typedef struct {
    int cached;         /* tokens that need not be read: whole pages, and never all of a prompt */
    int page, snapshot; /* where they end, or SL_NONE */
    int idle_pages;     /* those of them that no job holds yet */
    int matched;        /* tokens in common with the nearest cached prompt */
    bool diverged;      /* both go on from there, differently */
} sl_match;

/* Without `stateful`, a prompt can go on from any page, and there are no snapshots. */
sluice_status sl_cache_open(int pages, int snapshots, bool stateful, sl_cache **cache,
                            sluice_error *error);
void sl_cache_close(sl_cache *cache);

sl_match sl_cache_find(const sl_cache *cache, const int32_t *prompt, int count);

/* These three look into the tree without holding anything. The first gives the page with `tokens`
 * that follows `page`, or that comes first if that is SL_NONE. The second gives how many of a
 * prompt's first `pages` are there, and the last of those. */
int sl_cache_child(const sl_cache *cache, int page, const int32_t *tokens);
int sl_cache_follow(const sl_cache *cache, const int32_t *prompt, int pages, int *last);
int sl_cache_snapshot(const sl_cache *cache, int page);

/* Gives an empty holding the match's pages. Each call makes everything else one step older. */
void sl_cache_take(sl_cache *cache, const sl_match *match, sl_holding *holding);

/* Grows the holding to `tokens` tokens, evicting as needed. False, with nothing changed, when
 * other jobs hold too much. */
bool sl_cache_cover(sl_cache *cache, sl_holding *holding, int tokens);

/* Shrinks the holding to `tokens` tokens, which are no fewer than it shares. */
void sl_cache_trim(sl_cache *cache, sl_holding *holding, int tokens);

/* Shares the holding's first `pages` pages, which were filled by prompt rows with a finite state.
 * Where the tree has one already, which has the same bits, the holding gets that one instead. */
void sl_cache_publish(sl_cache *cache, sl_holding *holding, const int32_t *prompt, int pages);

/* Empties the holding. */
void sl_cache_release(sl_cache *cache, sl_holding *holding);

/* The chance that a prompt will go on from a place. One that has done so makes it likely. */
typedef enum {
    SL_PASSING, /* it only marks how far a prompt has been read */
    SL_UNLIKELY,
    SL_LIKELY
} sl_chance;

/* A snapshot to save into, for a state that would spare reading `pages` pages. SL_NONE when all
 * those in use are worth more. It goes on to sl_cache_keep or sl_cache_unreserve. */
int sl_cache_reserve(sl_cache *cache, int pages, sl_chance chance);
void sl_cache_unreserve(sl_cache *cache, int snapshot);

/* The snapshot now has the state after `page`, which is shared and held. */
void sl_cache_keep(sl_cache *cache, int page, int snapshot, sl_chance chance);

/* Frees the snapshot of a held page, if it is still only a passing one. */
void sl_cache_pass(sl_cache *cache, int page);

typedef struct {
    int free_pages, idle_pages; /* both can be had: idle ones are cached, and held by no job */
    int used_snapshots;
    uint64_t evicted_pages, evicted_snapshots;
} sl_cache_counts;

sl_cache_counts sl_cache_count(const sl_cache *cache);

#endif
