/* A context-free grammar over bytes and markers. Rules are named by their index.
 *
 * A builder that runs out of budget or memory gives SL_NEVER, so the budget is checked only once,
 * at the end. */
#ifndef SL_TEXT_GRAMMAR_RULES_H
#define SL_TEXT_GRAMMAR_RULES_H

#include "base/buffer.h"
#include "text/grammar/number.h"
#include "text/grammar/text.h"

typedef int32_t sl_rule_id;

/* Every grammar starts with these. SL_THE_END takes end tokens for ever. */
enum { SL_NEVER, SL_NOTHING, SL_THE_END };

/* How many rules may be waiting for others to finish. Each level of nesting takes one. */
enum { SL_MAX_STACK = 80, SL_UNREACHABLE = SL_MAX_STACK + 1 };

enum { SL_ANY_END_TOKEN = -2 };

typedef enum {
    SL_RULE_NEVER,
    SL_RULE_NOTHING,
    SL_RULE_EITHER,   /* `first` or `then` */
    SL_RULE_SEQUENCE, /* `first`, and `then` */
    SL_RULE_REPEAT,   /* `first` some number of times, and `then` */
    SL_RULE_GAP,      /* optional white space, and `then` */
    SL_RULE_TOKEN,    /* a marker, and `then` */
    SL_RULE_WORDS,    /* one of some words, and its own `then` */
    SL_RULE_TEXT,     /* with the byte that ends it */
    SL_RULE_NUMBER
} sl_rule_kind;

typedef struct {
    uint32_t offset, size; /* in the grammar's `spellings`; no word is empty */
    int32_t rank;          /* its index before sorting */
    sl_rule_id then;
} sl_word;

/* Indices of words, from `first` to below `end`. */
typedef struct {
    int32_t first, end;
} sl_range;

typedef struct {
    sl_rule_kind kind;
    int need; /* the least stack with which it can finish, or SL_UNREACHABLE */
    sl_rule_id first, then;
    union {
        struct {
            int32_t least, most;
        } repeat;
        int32_t token;
        struct {
            sl_range list, ranks; /* only those of the list that have these ranks count */
        } words;
        sl_text_rule text;
        sl_number_rule number;
    };
} sl_rule;

typedef struct {
    sl_buffer rules, words, automata; /* arrays of sl_rule, sl_word and pointers that it owns */
    sl_buffer spellings;
    sl_budget budget;
    sl_budget for_names; /* of undeclared properties, which a reply can do without */
} sl_grammar;

/* For a zeroed grammar. */
void sl_grammar_start(sl_grammar *g);
void sl_grammar_release(sl_grammar *g);

static inline sl_rule *sl_rule_at(const sl_grammar *g, sl_rule_id id) {
    return (sl_rule *)g->rules.data + id;
}

static inline sl_word *sl_word_at(const sl_grammar *g, int32_t index) {
    return (sl_word *)g->words.data + index;
}

static inline int32_t sl_rule_count(const sl_grammar *g) {
    return (int32_t)(g->rules.size / sizeof(sl_rule));
}

static inline int32_t sl_word_count(const sl_grammar *g) {
    return (int32_t)(g->words.size / sizeof(sl_word));
}

static inline bool sl_word_counts(const sl_rule *rule, const sl_word *word) {
    return word->rank >= rule->words.ranks.first && word->rank < rule->words.ranks.end;
}

sl_rule_id sl_add_rule(sl_grammar *g, sl_rule rule);
sl_rule_id sl_either(sl_grammar *g, sl_rule_id a, sl_rule_id b);
sl_rule_id sl_sequence(sl_grammar *g, sl_rule_id first, sl_rule_id then);
sl_rule_id sl_repeat(sl_grammar *g, sl_rule_id body, int32_t least, int32_t most, sl_rule_id then);
sl_rule_id sl_gap(sl_grammar *g, sl_rule_id then);
sl_rule_id sl_token(sl_grammar *g, int32_t token, sl_rule_id then);
/* A rule of one word. */
sl_rule_id sl_literal(sl_grammar *g, const char *text, sl_rule_id then);

/* A list is a run of words, each made of three parts. It must be sorted before it is matched. */
void sl_add_word(sl_grammar *g, const char *before, sl_string text, const char *after,
                 sl_rule_id then);
void sl_sort_words(sl_grammar *g, sl_range list);
sl_rule_id sl_some_words(sl_grammar *g, sl_range list, sl_range ranks);
/* Sorts the words from `first` on, and gives the rule for any of them. */
sl_rule_id sl_words_since(sl_grammar *g, int32_t first);

/* Takes over an automaton, which may be NULL, and gives it back. */
const sl_automaton *sl_keep_automaton(sl_grammar *g, sl_automaton *automaton);

/* Finds the `need` of the rules from `first` on. */
void sl_find_needs(sl_grammar *g, sl_rule_id first);

#endif
