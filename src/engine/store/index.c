#include "engine/store/index.h"

#include "base/sizes.h"

#include <stdlib.h>
#include <sys/queue.h>

enum { BUCKETS = 1 << 16, BLOCK_BYTES = 4096 };

typedef struct entry entry;
typedef LIST_HEAD(, entry) entry_list;

struct entry {
    sl_label label;
    sl_key key;
    int64_t used;
    entry *parent; /* NULL for a first page */
    entry_list children;
    LIST_ENTRY(entry) in_bucket, in_family, in_leaves;
};

struct sl_index {
    entry_list buckets[BUCKETS], leaves;
    const entry *guarded;
    uint64_t bytes;
    sl_label_sink *removed;
    void *user;
};

sl_index *sl_index_open(sl_label_sink *removed, void *user) {
    sl_index *index = calloc(1, sizeof *index);
    if (!index) return NULL;
    index->removed = removed;
    index->user = user;
    return index;
}

void sl_index_close(sl_index *index) {
    if (!index) return;
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        for (entry *at = LIST_FIRST(&index->buckets[bucket]), *next; at; at = next) {
            next = LIST_NEXT(at, in_bucket);
            free(at);
        }
    free(index);
}

uint64_t sl_footprint(uint64_t bytes) {
    return SL_ROUND_UP(SL_PIECE_HEADER_BYTES + bytes, BLOCK_BYTES);
}

uint64_t sl_index_bytes(const sl_index *index) {
    return index->bytes;
}

static size_t bucket_of(sl_key key) {
    uint32_t bits;
    memcpy(&bits, key.bytes, sizeof bits);
    return bits % BUCKETS;
}

static entry *with_key(const sl_index *index, sl_key key) {
    entry *at = LIST_FIRST(&index->buckets[bucket_of(key)]);
    while (at && !sl_same_key(at->key, key)) at = LIST_NEXT(at, in_bucket);
    return at;
}

static entry *with_label(const sl_index *index, const sl_label *label) {
    entry *found = with_key(index, sl_label_key(label));
    return found && memcmp(&found->label, label, sizeof *label) == 0 ? found : NULL;
}

bool sl_index_has(const sl_index *index, const sl_label *label) {
    return with_label(index, label) != NULL;
}

static bool can_follow(const sl_label *label, const entry *parent) {
    uint32_t pages_before = label->pages - (label->kind != SL_STATE);
    if (!parent) return pages_before == 0 && sl_same_key(label->parent, label->identity);
    return parent->label.kind != SL_STATE && parent->label.pages == pages_before;
}

bool sl_index_add(sl_index *index, const sl_label *label, int64_t used) {
    sl_key key = sl_label_key(label);
    entry *parent = with_key(index, label->parent);
    entry *added =
        can_follow(label, parent) && !with_key(index, key) ? malloc(sizeof *added) : NULL;
    if (!added) return false;
    *added = (entry){.label = *label, .key = key, .used = used, .parent = parent};
    LIST_INSERT_HEAD(&index->buckets[bucket_of(key)], added, in_bucket);
    LIST_INSERT_HEAD(&index->leaves, added, in_leaves);
    if (parent && LIST_EMPTY(&parent->children)) LIST_REMOVE(parent, in_leaves);
    if (parent) LIST_INSERT_HEAD(&parent->children, added, in_family);
    index->bytes += sl_footprint(label->bytes);
    return true;
}

void sl_index_use(sl_index *index, const sl_label *label, int64_t used) {
    entry *found = with_label(index, label);
    if (found) found->used = used;
}

/* Returns the leaf's parent. */
static entry *remove_leaf(sl_index *index, entry *leaf) {
    entry *parent = leaf->parent;
    index->removed(index->user, &leaf->label);
    index->bytes -= sl_footprint(leaf->label.bytes);
    if (index->guarded == leaf) index->guarded = NULL;
    LIST_REMOVE(leaf, in_bucket);
    LIST_REMOVE(leaf, in_leaves);
    if (parent) LIST_REMOVE(leaf, in_family);
    if (parent && LIST_EMPTY(&parent->children))
        LIST_INSERT_HEAD(&index->leaves, parent, in_leaves);
    free(leaf);
    return parent;
}

/* Returns the number of pages removed. */
static int prune(sl_index *index, entry *at) {
    int count = 0;
    for (; at && at != index->guarded && at->label.kind == SL_HYBRID_PAGE &&
           LIST_EMPTY(&at->children);
         count++)
        at = remove_leaf(index, at);
    return count;
}

void sl_index_drop(sl_index *index, const sl_label *label) {
    entry *at = with_label(index, label), *above = at ? at->parent : NULL;
    while (at != above)
        at = LIST_EMPTY(&at->children) ? remove_leaf(index, at) : LIST_FIRST(&at->children);
    (void)prune(index, above);
}

static entry *oldest_leaf(const sl_index *index) {
    entry *oldest = NULL;
    for (entry *at = LIST_FIRST(&index->leaves); at; at = LIST_NEXT(at, in_leaves))
        if (at != index->guarded && (!oldest || at->used < oldest->used)) oldest = at;
    return oldest;
}

bool sl_index_shrink(sl_index *index, uint64_t bytes) {
    for (entry *leaf; index->bytes > bytes && (leaf = oldest_leaf(index));)
        (void)prune(index, remove_leaf(index, leaf));
    return index->bytes <= bytes;
}

void sl_index_guard(sl_index *index, const sl_key *page) {
    index->guarded = page ? with_key(index, *page) : NULL;
}

int sl_index_sweep(sl_index *index) {
    int count = 0;
    /* Pruning removes one leaf and pages that were none, so the next leaf stays. */
    for (entry *at = LIST_FIRST(&index->leaves), *next; at; at = next) {
        next = LIST_NEXT(at, in_leaves);
        count += prune(index, at);
    }
    return count;
}
