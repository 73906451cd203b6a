/* Replies drawn by plain steps, and the same replies followed again with drafts. */
#ifndef TESTS_BACKEND_REPLIES_H
#define TESTS_BACKEND_REPLIES_H

#include "backend/same_bits.h"

enum { LONGEST_REPLY = 224 }; /* with its prompt */

/* Their penalties reward a token's first uses, so that replies keep repeating themselves and a draw
 * that is counted wrongly soon changes another. */
extern const sl_sampling GREEDY, SEEDED;

typedef struct {
    const sl_sampling *sampling;
    int prompt, end;                   /* tokens in the prompt, and tokens that have results */
    int32_t tokens[LONGEST_REPLY + 1]; /* the prompt's, and then the drawn ones */
    result results[LONGEST_REPLY];
} reply;

/* Answers the start of a text, a token a step, in slot 0. The caller frees it. */
reply *plain_reply(const fixture *f, int text, int prompt, int end, const sl_sampling *sampling);

/* A sequence that should come out as `wanted` did. */
typedef struct {
    const fixture *f;
    const reply *wanted;
    int slot, position;
    int right; /* drafts of the latest span that are the reply's own tokens */
    int32_t tokens[1 + SL_MAX_DRAFTS];
    result results[LONGEST_REPLY];
} follower;

/* Begins the reply, and has yet to read the prompt. The caller frees it. */
follower *new_follower(const fixture *f, const reply *wanted, int slot);

/* The whole prompt at position 0. Later it is the next token and `drafts` drafts, all the reply's
 * own but for the one after the first `right`. */
sl_span next_span(follower *s, int drafts, int right);

/* Checks all that a step gave for the span, and moves past what it kept. */
void check_span(follower *s, const sl_span *span);

/* These two around a step of its own. */
void follow(follower *s, int drafts, int right);

/* Keeps only `count` tokens of the latest span, which began at `position`. */
void take_back(follower *s, int position, int count);

#endif
