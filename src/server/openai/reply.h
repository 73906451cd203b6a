/* From reply events to OpenAI's completions, their chunks and their errors. */
#ifndef SL_SERVER_OPENAI_REPLY_H
#define SL_SERVER_OPENAI_REPLY_H

#include "server/openai/logprobs.h"
#include "server/openai/request.h"

/* A zeroed one may be freed. */
typedef struct {
    const char *model;
    bool is_chat, stream, include_usage, wants_logprobs;

    sl_reply_id id;
    size_t created;
    bool in_call;
    sl_openai_logprobs logprobs;
    sl_buffer reasoning, text, calls; /* of a whole reply, already as JSON */
} sl_openai_reply;

sl_openai_reply sl_openai_reply_to(const sl_served *served, const sl_request *request,
                                   const sl_openai_extras *extras);

/* As sl_translator's `write`. */
void sl_openai_reply_write(sl_openai_reply *reply, const sl_event *event, sl_buffer *out);

void sl_openai_reply_free(sl_openai_reply *reply);

#endif
