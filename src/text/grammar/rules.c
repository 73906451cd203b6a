#include "text/grammar/rules.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "text/slice.h"

static bool append(sl_grammar *g, sl_buffer *array, const void *item, size_t size) {
    if (!sl_spend(&g->budget, size)) return false;
    sl_buffer_append(array, item, size);
    g->budget.out_of_memory |= array->failed;
    return !array->failed;
}

void sl_grammar_start(sl_grammar *g) {
    static const sl_rule first[] = {
        [SL_NEVER] = {.kind = SL_RULE_NEVER, .need = SL_UNREACHABLE},
        [SL_NOTHING] = {.kind = SL_RULE_NOTHING},
        [SL_THE_END] = {.kind = SL_RULE_TOKEN, .then = SL_THE_END, .token = SL_ANY_END_TOKEN}};
    g->budget.left = g->for_names.left = SL_FULL_BUDGET;
    append(g, &g->rules, first, sizeof first);
}

void sl_grammar_release(sl_grammar *g) {
    for (size_t i = 0; i < g->automata.size / sizeof(void *); i++)
        free(((void **)g->automata.data)[i]);
    sl_buffer_free(&g->automata);
    sl_buffer_free(&g->spellings);
    sl_buffer_free(&g->words);
    sl_buffer_free(&g->rules);
}

sl_rule_id sl_add_rule(sl_grammar *g, sl_rule rule) {
    rule.need = SL_UNREACHABLE;
    return append(g, &g->rules, &rule, sizeof rule) ? sl_rule_count(g) - 1 : SL_NEVER;
}

sl_rule_id sl_either(sl_grammar *g, sl_rule_id a, sl_rule_id b) {
    if (a == SL_NEVER || b == SL_NEVER) return a == SL_NEVER ? b : a;
    return sl_add_rule(g, (sl_rule){SL_RULE_EITHER, .first = a, .then = b});
}

sl_rule_id sl_sequence(sl_grammar *g, sl_rule_id first, sl_rule_id then) {
    if (first == SL_NEVER || then == SL_NEVER) return SL_NEVER;
    return sl_add_rule(g, (sl_rule){SL_RULE_SEQUENCE, .first = first, .then = then});
}

sl_rule_id sl_repeat(sl_grammar *g, sl_rule_id body, int32_t least, int32_t most, sl_rule_id then) {
    if (body == SL_NEVER || most == 0) return least == 0 ? then : SL_NEVER;
    return sl_add_rule(
        g, (sl_rule){SL_RULE_REPEAT, .first = body, .then = then, .repeat = {least, most}});
}

sl_rule_id sl_gap(sl_grammar *g, sl_rule_id then) {
    return then == SL_NEVER ? then : sl_add_rule(g, (sl_rule){SL_RULE_GAP, .then = then});
}

sl_rule_id sl_token(sl_grammar *g, int32_t token, sl_rule_id then) {
    if (then == SL_NEVER) return then;
    return sl_add_rule(g, (sl_rule){SL_RULE_TOKEN, .then = then, .token = token});
}

sl_rule_id sl_literal(sl_grammar *g, const char *text, sl_rule_id then) {
    if (then == SL_NEVER || !*text) return then;
    int32_t first = sl_word_count(g);
    sl_add_word(g, text, sl_string_of(""), "", then);
    return sl_words_since(g, first);
}

void sl_add_word(sl_grammar *g, const char *before, sl_string text, const char *after,
                 sl_rule_id then) {
    sl_word word = {(uint32_t)g->spellings.size, .rank = sl_word_count(g), .then = then};
    append(g, &g->spellings, before, strlen(before));
    append(g, &g->spellings, text.data, text.size);
    append(g, &g->spellings, after, strlen(after));
    word.size = (uint32_t)g->spellings.size - word.offset;
    append(g, &g->words, &word, sizeof word);
}

static int compare_words(const void *left, const void *right, void *spellings) {
    const sl_word *a = left, *b = right;
    const char *bytes = spellings;
    int order = memcmp(bytes + a->offset, bytes + b->offset, SL_MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

void sl_sort_words(sl_grammar *g, sl_range list) {
    if (list.end - list.first < 2) return;
    qsort_r(sl_word_at(g, list.first), (size_t)(list.end - list.first), sizeof(sl_word),
            compare_words, g->spellings.data);
}

sl_rule_id sl_some_words(sl_grammar *g, sl_range list, sl_range ranks) {
    if (ranks.first == ranks.end) return SL_NEVER;
    return sl_add_rule(g, (sl_rule){SL_RULE_WORDS, .words = {list, ranks}});
}

sl_rule_id sl_words_since(sl_grammar *g, int32_t first) {
    sl_range list = {first, sl_word_count(g)};
    sl_sort_words(g, list);
    return sl_some_words(g, list, list);
}

const sl_automaton *sl_keep_automaton(sl_grammar *g, sl_automaton *automaton) {
    void *kept = automaton;
    if (kept && append(g, &g->automata, &kept, sizeof kept)) return automaton;
    free(automaton);
    return NULL;
}

static int need_of_words(sl_grammar *g, const sl_rule *rule) {
    int need = SL_UNREACHABLE;
    sl_range list = rule->words.list;
    sl_spend(&g->budget, (size_t)(list.end - list.first) / 2);
    for (const sl_word *w = sl_word_at(g, list.first); w < sl_word_at(g, list.end); w++)
        if (sl_word_counts(rule, w)) need = SL_MIN(need, sl_rule_at(g, w->then)->need);
    return need;
}

static int need_of(sl_grammar *g, const sl_rule *rule) {
    int first = sl_rule_at(g, rule->first)->need, then = sl_rule_at(g, rule->then)->need;
    switch (rule->kind) {
    case SL_RULE_EITHER:
        return SL_MIN(first, then);
    case SL_RULE_SEQUENCE:
        return SL_MAX(first + 1, then);
    case SL_RULE_REPEAT:
        return rule->repeat.least > 0 ? SL_MAX(first + 1, then) : then;
    case SL_RULE_WORDS:
        return need_of_words(g, rule);
    case SL_RULE_TEXT:
    case SL_RULE_NUMBER:
        return 0;
    default:
        return then;
    }
}

/* Only values refer to later rules, so a round resolves one level of nesting. */
void sl_find_needs(sl_grammar *g, sl_rule_id first) {
    for (bool changed = true; changed;) {
        changed = false;
        for (sl_rule_id id = first; id < sl_rule_count(g) && sl_spend(&g->budget, 1); id++) {
            sl_rule *rule = sl_rule_at(g, id);
            int need = rule->need > 0 ? need_of(g, rule) : 0;
            changed |= need < rule->need;
            rule->need = SL_MIN(rule->need, need);
        }
    }
}
