/* How much of the vocabulary a drafter needs for a text. The head is much of a draft's cost, and
 * BPE ids are roughly in order of frequency, so most texts can do without the later ones. */
#ifndef SL_ENGINE_SPECULATION_VOCABULARY_H
#define SL_ENGINE_SPECULATION_VOCABULARY_H

#include <stdint.h>

enum { SL_VOCABULARY_PARTS = 8 }; /* few, as each size of head costs a GPU a recorded graph */

typedef struct {
    int tokens;
    int ordinary; /* the rest are markers, which are too rare to widen the head for */
} sl_vocabulary;

/* Of a text's latest ordinary tokens. Zeroed, it has seen nothing. */
typedef struct {
    int in_part[SL_VOCABULARY_PARTS];
    int first, end; /* the tokens that are counted */
} sl_token_usage;

/* The first so many ids cover nearly all of the text's end. From call to call it may only grow. */
int sl_vocabulary_needed(sl_vocabulary vocabulary, sl_token_usage *usage, const int32_t *tokens,
                         int count);

#endif
