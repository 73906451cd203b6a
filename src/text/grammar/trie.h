/* Tokens arranged by their bytes, so that a search can pass over all that begin alike. */
#ifndef SL_TEXT_GRAMMAR_TRIE_H
#define SL_TEXT_GRAMMAR_TRIE_H

#include "text/tokenizer.h"

typedef struct {
    uint32_t first, end; /* in `tokens`: those that begin with the node's bytes */
    uint32_t children;   /* the first; they lie together, to be scanned quickly */
    uint16_t child_count;
    uint8_t byte;
    uint8_t height;        /* the most bytes that one of those tokens has left */
    uint8_t classes_below; /* sl_class_of each byte that they have left */
} sl_trie_node;

typedef struct {
    sl_trie_node *nodes; /* from the root */
    int32_t *tokens;     /* in order of their bytes */
} sl_trie;

/* `sorted` is copied. The trie needs releasing whether or not this succeeds. */
bool sl_trie_build(sl_trie *trie, const sl_tokenizer *tokenizer, const int32_t *sorted,
                   size_t count);
void sl_trie_release(sl_trie *trie);

/* Where the tokens that have exactly the node's bytes end. */
static inline uint32_t sl_trie_own_end(const sl_trie *trie, const sl_trie_node *node) {
    return node->child_count ? trie->nodes[node->children].first : node->end;
}

#endif
