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
        const sl_state *reached = &automaton->states[next];
        bool whole = reached->settled || (child->height <= reached->run &&
                                          !(child->classes_below & ~reached->run_classes));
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

static const uint32_t *up_to(const sl_lexicon *l, int32_t characters) {
    return l->up_to + (size_t)SL_MIN(SL_MAX(characters, 0), l->longest) * l->words;
}

/* A token that leaves less room than its pattern may need is tried by itself. */
static void add_patterned_tokens(sl_masker *k, const sl_text_rule *rule, sl_text_cursor cursor,
                                 uint32_t *set) {
    const sl_lexicon *l = k->lexicon;
    const uint32_t *plain = l->styles[rule->style].plain, *brief = up_to(l, cursor.room);
    const uint32_t *sure = up_to(l, cursor.room - rule->automaton->farthest);
    const uint32_t *matching = tokens_of_state(k, rule->automaton, cursor.state);
    for (size_t i = 0; i < l->words; i++) {
        uint32_t likely = plain[i] & matching[i] & brief[i];
        set[i] |= likely & sure[i];
        for (uint32_t doubtful = likely & ~set[i]; doubtful; doubtful &= doubtful - 1) {
            int32_t token = (int32_t)i * SL_MASK_WORD_BITS + __builtin_ctz(doubtful);
            if (sl_text_takes_all(rule, cursor, sl_tokenizer_bytes(l->tokenizer, token)))
                sl_set_add(set, token);
        }
    }
}

static void add_plain_tokens(const sl_lexicon *l, sl_text_style style, int32_t room,
                             uint32_t *restrict set) {
    const uint32_t *plain = l->styles[style].plain, *brief = up_to(l, room);
    for (size_t i = 0; i < l->words; i++) set[i] |= plain[i] & brief[i];
}

/* Counts that no token can use up are all alike. */
static uint64_t hash_of(const sl_masker *k, sl_group group) {
    const sl_machine *m = k->machine;
    uint64_t hash = XXH3_64bits(m->frames, (size_t)group.frames * sizeof *m->frames);
    for (int i = 0; i < group.count; i++) {
        sl_thread thread = m->threads[i];
        const sl_automaton *automaton = sl_rule_at(m->grammar, thread.rule)->text.automaton;
        int32_t ample = k->lexicon->longest + (automaton ? automaton->farthest : 0);
        thread.text.room = SL_MIN(thread.text.room, ample);
        thread.text.owed = SL_MIN(thread.text.owed, k->lexicon->longest);
        hash = XXH3_64bits_withSeed(&thread, sizeof thread, hash);
    }
    return hash;
}

static const uint32_t *tokens_in_text(sl_masker *k, sl_group group) {
    uint32_t *set;
    if (find_set(k->lexicon, &k->by_position, hash_of(k, group), &set)) return set;
    bool searched[SL_TEXT_STYLES] = {0};
    for (int i = 0; i < group.count; i++) {
        const sl_thread *t = &k->machine->threads[i];
        const sl_text_rule *rule = &sl_rule_at(k->machine->grammar, t->rule)->text;
        const sl_trie *special = &k->lexicon->styles[rule->style].special;
        if (!t->text.state) add_plain_tokens(k->lexicon, rule->style, t->text.room, set);
        if (sl_machine_has_new_pattern(k->machine, i)) add_patterned_tokens(k, rule, t->text, set);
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
