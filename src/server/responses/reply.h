/* From reply events to a response, whole or as a stream. */
#ifndef SL_SERVER_RESPONSES_REPLY_H
#define SL_SERVER_RESPONSES_REPLY_H

#include "server/responses/item.h"
#include "server/responses/logprobs.h"

/* A zeroed one may be freed. */
typedef struct {
    const char *model;
    const sl_toolbox *toolbox;
    bool stream, summarizes;
    sl_buffer settings; /* as sl_responses_echo gives them */

    sl_reply_id id;
    size_t created;
    sl_events events;
    sl_buffer output; /* the items that are done, as JSON */
    size_t done;      /* their count */
    sl_item item;     /* the one that is being written */
    sl_held_logprobs logprobs;
} sl_response;

/* `request` was read from `body`. Only `toolbox` must outlive the response. */
sl_response sl_response_to(const sl_served *served, json_t *body, const sl_request *request,
                           const sl_toolbox *toolbox);

/* As sl_translator's `write` and `keep_alive`. */
void sl_response_write(sl_response *self, const sl_event *event, sl_buffer *out);
void sl_response_keep_alive(sl_response *self, sl_buffer *out);

void sl_response_free(sl_response *self);

#endif
