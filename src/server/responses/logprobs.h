/* This API has log probabilities only for a message's text, so a token's entry waits until a piece
 * shows what the token belongs to. */
#ifndef SL_SERVER_RESPONSES_LOGPROBS_H
#define SL_SERVER_RESPONSES_LOGPROBS_H

#include "server/dialect.h"

/* Zeroed but for its tokenizer, it is empty. */
typedef struct {
    const sl_tokenizer *tokenizer;
    sl_buffer waiting;
} sl_held_logprobs;

void sl_held_logprobs_add(sl_held_logprobs *held, int32_t token, const sl_logprobs *logprobs);

/* Keeps the last tokens that spell `bytes` bytes, and drops those before them. */
void sl_held_logprobs_keep(sl_held_logprobs *held, size_t bytes);

/* Gives up all entries, as the items of an array. The caller frees them. */
sl_buffer sl_held_logprobs_take(sl_held_logprobs *held);

void sl_held_logprobs_free(sl_held_logprobs *held);

#endif
