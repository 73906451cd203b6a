/* Encodes one word: it starts as a token per byte, and neighbours merge, lowest rank first and
 * leftmost among equals. A word of n bytes takes n log n time. */
#ifndef SL_TEXT_MERGER_H
#define SL_TEXT_MERGER_H

#include "text/bpe.h"

/* Set `bpe` and leave the rest zero. The working memory is kept from word to word. */
typedef struct {
    const sl_bpe *bpe;
    struct sl_symbol *symbols;
    uint64_t *queue;
    size_t capacity, queued;
} sl_merger;

/* Appends the tokens of `word`, which has between 1 and INT32_MAX bytes. */
sluice_status sl_merger_encode(sl_merger *merger, sl_string word, sl_tokens *tokens,
                               sluice_error *error);
void sl_merger_release(sl_merger *merger);

#endif
