/* Gathers log probabilities as JSON, until the next chunk or the whole reply takes them. The two
 * routes lay them out differently. */
#ifndef SL_SERVER_OPENAI_LOGPROBS_H
#define SL_SERVER_OPENAI_LOGPROBS_H

#include "server/dialect.h"

/* The buffers hold the items of arrays. Zeroed but for its first two members, it is empty. */
typedef struct {
    const sl_tokenizer *tokenizer;
    bool is_chat;
    sl_buffer tokens;                /* a chat has an object for each, and no other array */
    sl_buffer chosen, tops, offsets; /* a completion's */
    size_t characters;               /* of all tokens so far */
} sl_openai_logprobs;

void sl_openai_logprobs_add(sl_openai_logprobs *list, int32_t token, const sl_logprobs *logprobs);

/* Appends the value of a choice's "logprobs", and empties the list. */
void sl_openai_logprobs_take(sl_openai_logprobs *list, sl_buffer *out);

void sl_openai_logprobs_free(sl_openai_logprobs *list);

#endif
