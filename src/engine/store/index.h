/* The books of a cache folder: its pieces as trees, one for each identity, in which a state is a
 * child of the page that it follows. Only leaves are evicted, so every piece has all those before
 * it, and a hybrid page goes when the last state beyond it has gone. */
#ifndef SL_ENGINE_STORE_INDEX_H
#define SL_ENGINE_STORE_INDEX_H

#include "engine/store/piece.h"

typedef struct sl_index sl_index;

/* Hears of each piece that leaves the index, children first. */
typedef void sl_label_sink(void *user, const sl_label *label);

/* NULL when memory has run out. */
sl_index *sl_index_open(sl_label_sink *removed, void *user);
/* The sink hears nothing of this. */
void sl_index_close(sl_index *index);

/* What a piece with a body of `bytes` counts for: the blocks of a usual file system. */
uint64_t sl_footprint(uint64_t bytes);
uint64_t sl_index_bytes(const sl_index *index);

/* Compares whole labels, so two prompts are never confused, even if their keys should collide. */
bool sl_index_has(const sl_index *index, const sl_label *label);

/* False if its parent is missing, its key is taken or memory has run out. */
bool sl_index_add(sl_index *index, const sl_label *label, int64_t used);

/* Both pass over a piece that is not there. Dropping takes all that depends on it too. */
void sl_index_use(sl_index *index, const sl_label *label, int64_t used);
void sl_index_drop(sl_index *index, const sl_label *label);

/* Evicts, oldest use first, until at most `bytes` are left. False if that cannot be done. */
bool sl_index_shrink(sl_index *index, uint64_t bytes);

/* Keeps one page, and so all before it, while a branch grows from it. NULL keeps none. */
void sl_index_guard(sl_index *index, const sl_key *page);

/* Removes the hybrid pages that lead to no state, and returns their number. */
int sl_index_sweep(sl_index *index);

#endif
