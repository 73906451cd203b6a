/* What is worked out once about a tokenizer. Sets of tokens have the layout of masks. */
#ifndef SL_TEXT_GRAMMAR_LEXICON_H
#define SL_TEXT_GRAMMAR_LEXICON_H

#include "text/grammar/grammar.h"
#include "text/grammar/text.h"
#include "text/grammar/trie.h"

enum { SL_MASK_WORD_BITS = 32 };

struct sl_lexicon {
    const sl_tokenizer *tokenizer;
    size_t words; /* in a set */
    int longest;  /* of the tokens in `text`, in bytes */

    int32_t think_start, think_end, call_start, call_end; /* -1 where there is none */
    sl_tokens ends;
    sl_tokens with_equals_sign; /* only these can complete <function= */
    bool spells_everything;     /* each byte that text can need is a token of text */

    uint32_t *all;
    uint32_t *text; /* the tokens that a grammar reads as bytes: no markers and no ends */
    sl_trie trie;   /* of `text` */

    /* Nearly every token may come inside a string, so these spare a search of the whole trie. */
    struct {
        sl_trie special;
        uint32_t *plain; /* the others that a string of any length and pattern could take */
    } styles[SL_TEXT_STYLES];
    uint32_t *up_to; /* for each count up to `longest`, those that begin no more characters */
};

static inline void sl_set_add(uint32_t *set, int32_t token) {
    set[token / SL_MASK_WORD_BITS] |= 1u << token % SL_MASK_WORD_BITS;
}

static inline void sl_set_remove(uint32_t *set, int32_t token) {
    set[token / SL_MASK_WORD_BITS] &= ~(1u << token % SL_MASK_WORD_BITS);
}

static inline bool sl_set_has(const uint32_t *set, int32_t token) {
    return set[token / SL_MASK_WORD_BITS] >> token % SL_MASK_WORD_BITS & 1;
}

#endif
