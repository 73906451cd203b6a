#include "text/grammar/masks.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/sizes.h"

static size_t set_bytes(const sl_lexicon *lexicon) {
    return lexicon->words * sizeof(uint32_t);
}

bool sl_masker_init(sl_masker *masker, const sl_lexicon *lexicon, sl_machine *machine) {
    masker->lexicon = lexicon;
    masker->machine = machine;
    masker->by_position.sets = malloc(SL_KEPT_SETS * set_bytes(lexicon));
    masker->by_state.sets = malloc(SL_KEPT_SETS * set_bytes(lexicon));
    return masker->by_position.sets && masker->by_state.sets;
}

void sl_masker_release(sl_masker *masker) {
    free(masker->by_state.sets);
    free(masker->by_position.sets);
}

/* False if the set is new, and empty. */
static bool find_set(const sl_lexicon *lexicon, sl_set_cache *cache, uint64_t hash,
                     uint32_t **set) {
    size_t slot = 0;
    bool found = false;
    for (size_t i = 0; i < SL_KEPT_SETS && !found; i++) {
        found = cache->last_used[i] && cache->hashes[i] == hash;
        if (found || cache->last_used[i] < cache->last_used[slot]) slot = i;
    }
    cache->hashes[slot] = hash;
    cache->last_used[slot] = ++cache->clock;
    *set = cache->sets + slot * lexicon->words;
    if (!found) memset(*set, 0, set_bytes(lexicon));
    return found;
}

static void add_tokens(const sl_trie *trie, uint32_t first, uint32_t end, uint32_t *set) {
    for (uint32_t i = first; i < end; i++) sl_set_add(set, trie->tokens[i]);
}

static void search(sl_machine *machine, const sl_trie *trie, const sl_trie_node *node,
                   sl_group group, uint32_t *set) {
    const sl_trie_node *children = trie->nodes + node->children;
    for (const sl_trie_node *child = children; child < children + node->child_count; child++) {
        sl_group next = sl_machine_step(machine, group, child->byte);
        if (next.count == 0) continue;
        add_tokens(trie, child->first, sl_trie_own_end(trie, child), set);
        if (child->child_count) search(machine, trie, child, next, set);
    }
}

static void search_automaton(const sl_automaton *automaton, const sl_trie *trie,
                             const sl_trie_node *node, uint16_t state, uint32_t *set) {
    const sl_trie_node *children = trie->nodes + node->children;
    for (const sl_trie_node *child = children; child < children + node->child_count; child++) {
        uint16_t next = sl_automaton_step(automaton, state, child->byte);
        if (next == SL_DEAD_STATE) continue;
        bool whole = automaton->states[next].settled || !child->child_count;
        add_tokens(trie, child->first, whole ? child->end : sl_trie_own_end(trie, child), set);
        if (!whole) search_automaton(automaton, trie, child, next, set);
    }
}

static const uint32_t *tokens_of_state(sl_masker *k, const sl_automaton *automaton,
                                       uint16_t state) {
    const sl_trie *trie = &k->lexicon->trie;
    uint32_t *set;
    if (!find_set(k->lexicon, &k->by_state, (uintptr_t)&automaton->states[state], &set))
        search_automaton(automaton, trie, trie->nodes, state, set);
    return set;
}

static void add_plain_tokens(sl_masker *k, const sl_text_rule *rule, const sl_text_cursor *cursor,
                             uint32_t *restrict set) {
    const sl_lexicon *l = k->lexicon;
    const uint32_t *plain = l->styles[rule->style].plain;
    const uint32_t *brief = l->up_to + (size_t)SL_MIN(cursor->room, l->longest) * l->words;
    const uint32_t *fit =
        cursor->state ? tokens_of_state(k, rule->automaton, cursor->state) : plain;
    for (size_t i = 0; i < l->words; i++) set[i] |= plain[i] & brief[i] & fit[i];
}

/* Counts that no token can use up are all alike. */
static uint64_t hash_of(const sl_masker *k, sl_group group) {
    const sl_machine *m = k->machine;
    uint64_t hash = XXH3_64bits(m->frames, (size_t)group.frames * sizeof *m->frames);
    for (int i = 0; i < group.count; i++) {
        sl_thread thread = m->threads[i];
        thread.text.room = SL_MIN(thread.text.room, k->lexicon->longest);
        thread.text.owed = SL_MIN(thread.text.owed, k->lexicon->longest);
        hash = XXH3_64bits_withSeed(&thread, sizeof thread, hash);
    }
    return hash;
}

static const uint32_t *tokens_in_text(sl_masker *k, sl_group group) {
    uint32_t *set;
    if (find_set(k->lexicon, &k->by_position, hash_of(k, group), &set)) return set;
    bool searched[SL_TEXT_STYLES] = {0};
    for (const sl_thread *t = k->machine->threads; t < k->machine->threads + group.count; t++) {
        const sl_text_rule *rule = &sl_rule_at(k->machine->grammar, t->rule)->text;
        const sl_trie *special = &k->lexicon->styles[rule->style].special;
        add_plain_tokens(k, rule, &t->text, set);
        if (!searched[rule->style]) search(k->machine, special, special->nodes, group, set);
        searched[rule->style] = true;
    }
    return set;
}

static void add_markers(const sl_masker *k, sl_group group, uint32_t *mask) {
    const sl_tokens *ends = &k->lexicon->ends;
    for (int i = 0; i < group.count; i++) {
        const sl_rule *rule = sl_rule_at(k->machine->grammar, k->machine->threads[i].rule);
        if (rule->kind != SL_RULE_TOKEN) continue;
        if (rule->token != SL_ANY_END_TOKEN)
            sl_set_add(mask, rule->token);
        else
            for (size_t e = 0; e < ends->count; e++) sl_set_add(mask, ends->ids[e]);
    }
}

void sl_masker_fill(sl_masker *k, const sl_position *position, uint32_t *mask) {
    const sl_trie *trie = &k->lexicon->trie;
    sl_group group = sl_machine_load(k->machine, position, true);
    if (group.count > 0)
        memcpy(mask, tokens_in_text(k, group), set_bytes(k->lexicon));
    else
        memset(mask, 0, set_bytes(k->lexicon));
    group = sl_machine_load(k->machine, position, false);
    add_markers(k, group, mask);
    if (group.count > 0) search(k->machine, trie, trie->nodes, group, mask);
}
