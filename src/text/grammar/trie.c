#include "text/grammar/trie.h"

#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "text/grammar/automaton.h"

typedef struct {
    sl_trie *trie;
    const sl_tokenizer *tokenizer;
    uint32_t count;
} builder;

static void add_children(builder *b, sl_trie_node *node, size_t depth) {
    sl_trie_node *children = b->trie->nodes + b->count, *last = NULL;
    node->children = b->count;
    for (uint32_t i = node->first; i < node->end; i++) {
        sl_string bytes = sl_tokenizer_bytes(b->tokenizer, b->trie->tokens[i]);
        if (bytes.size == depth) continue;
        uint8_t byte = (uint8_t)bytes.data[depth];
        if (!last || last->byte != byte) {
            last = &children[node->child_count++];
            *last = (sl_trie_node){.first = i, .byte = byte};
        }
        last->end = i + 1;
    }
    b->count += node->child_count;
    for (sl_trie_node *child = children; child < children + node->child_count; child++) {
        add_children(b, child, depth + 1);
        node->classes_below |= sl_class_of(child->byte) | child->classes_below;
        node->height = (uint8_t)SL_MAX(node->height, child->height + 1);
    }
}

static size_t count_nodes(const sl_tokenizer *tokenizer, const int32_t *sorted, size_t count) {
    size_t nodes = 1;
    sl_string before = {"", 0};
    for (size_t i = 0; i < count; i++) {
        sl_string bytes = sl_tokenizer_bytes(tokenizer, sorted[i]);
        size_t shared = 0;
        while (shared < before.size && before.data[shared] == bytes.data[shared]) shared++;
        nodes += bytes.size - shared;
        before = bytes;
    }
    return nodes;
}

bool sl_trie_build(sl_trie *trie, const sl_tokenizer *tokenizer, const int32_t *sorted,
                   size_t count) {
    trie->nodes = malloc(count_nodes(tokenizer, sorted, count) * sizeof *trie->nodes);
    trie->tokens = malloc((count + 1) * sizeof *trie->tokens);
    if (!trie->nodes || !trie->tokens) return false;
    memcpy(trie->tokens, sorted, count * sizeof *sorted);
    trie->nodes[0] = (sl_trie_node){.end = (uint32_t)count};
    add_children(&(builder){trie, tokenizer, 1}, trie->nodes, 0);
    return true;
}

void sl_trie_release(sl_trie *trie) {
    free(trie->tokens);
    free(trie->nodes);
}
