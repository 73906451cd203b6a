/* A rendered conversation. */
#ifndef SL_TEXT_PROMPT_H
#define SL_TEXT_PROMPT_H

#include "base/buffer.h"
#include "text/tokenizer.h"

/* Where a prompt leaves off, and so how its reply begins. */
typedef enum {
    SL_OPENING_RAW,       /* no chat: the whole reply is text, markers included */
    SL_OPENING_UNDECIDED, /* the model may write <think> */
    SL_OPENING_REASONING, /* after <think> */
    SL_OPENING_ANSWER     /* after </think> */
} sl_opening;

/* A zeroed prompt is empty and ready. */
typedef struct {
    sl_buffer text;
    sl_tokens tokens;
    /* Indices into `tokens`, rising and above 0, at which a message or the reply starts. */
    sl_tokens boundaries;
    sl_opening opening;
} sl_prompt;

/* Fails with SLUICE_ERR_CONTEXT if a prompt of `fewest` tokens or more leaves no room for a reply.
 * A `context` of 0 has room for any. */
sluice_status sl_prompt_may_fit(size_t fewest, int context, sluice_error *error);

void sl_prompt_free(sl_prompt *prompt);

#endif
