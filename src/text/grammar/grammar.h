/* From what a request demands of its reply to the tokens that each draw may give.
 * docs/structured.md says what is enforced. */
#ifndef SL_TEXT_GRAMMAR_GRAMMAR_H
#define SL_TEXT_GRAMMAR_GRAMMAR_H

#include "text/chat.h"

/* A tokenizer's tokens, indexed for making masks. Threads may share it. */
typedef struct sl_lexicon sl_lexicon;

/* Borrows the tokenizer. Takes a fraction of a second, so build it once. */
sluice_status sl_lexicon_open(const sl_tokenizer *tokenizer, sl_lexicon **out, sluice_error *error);
void sl_lexicon_close(sl_lexicon *lexicon);

/* Apart from its first two members, a zeroed one demands nothing. */
typedef struct {
    sl_opening opening; /* the prompt's */
    sl_template template;

    bool json;            /* the answer is JSON, unless it is calls */
    const json_t *schema; /* of that JSON; NULL for any object */
    bool strict;          /* what cannot be enforced in `schema` is refused, not passed over */

    /* As in sl_conversation, or NULL if none may be called. A function with "strict": true has
     * its arguments enforced whenever it is called. */
    const json_t *tools;
    bool call_required;
    sl_string call_name; /* unless empty, a call is required, and of this tool */
    bool single_call;    /* alone it demands nothing, as a caller can stop at the first call */
} sl_demands;

/* Follows one reply. One thread at a time may use it, and nothing fails once it is open. */
typedef struct sl_matcher sl_matcher;

/* Compiles the demands, and keeps no pointer into them. `out` is NULL if they leave the reply
 * free. Demands that cannot be met give SLUICE_ERR_ARGUMENT, and name the keyword and its path. */
sluice_status sl_matcher_open(const sl_lexicon *lexicon, const sl_demands *demands,
                              sl_matcher **out, sluice_error *error);
void sl_matcher_close(sl_matcher *matcher);

/* The tokens that may come next, or NULL if all may. Token t is bit t % 32 of word t / 32, for the
 * ids below sl_tokenizer_size, and at least one is set. Valid until the next call for a mask. */
const uint32_t *sl_matcher_mask(sl_matcher *matcher);

/* Moves past a token. False, with nothing changed, if the mask forbids it. It needs no mask to have
 * been made. An end token is taken like any other, and only end tokens may follow it. */
bool sl_matcher_take(sl_matcher *matcher, int32_t token);

enum { SL_MAX_UNDO = 16 };

/* Gives back the last `count` tokens that were taken, which is how drafts are tried. The matcher
 * can be at most SL_MAX_UNDO tokens behind the furthest that it has been. */
void sl_matcher_undo(sl_matcher *matcher, int count);

#endif
