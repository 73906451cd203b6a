/* From reply events to Anthropic's messages and the events of their streams. */
#ifndef SL_SERVER_ANTHROPIC_REPLY_H
#define SL_SERVER_ANTHROPIC_REPLY_H

#include "server/anthropic/request.h"

typedef enum { SL_BLOCK_NONE, SL_BLOCK_THINKING, SL_BLOCK_TEXT, SL_BLOCK_CALL } sl_block_kind;

/* A zeroed one may be freed. Its buffers hold JSON. */
typedef struct {
    sl_buffer model;
    bool stream, omits_thinking, only_warms;

    sl_reply_id id;
    sl_block_kind open;
    size_t index;      /* of the open block, or else of the next */
    sl_buffer held;    /* for the open block's end: omitted thinking, or a whole call's input */
    sl_buffer content; /* the blocks of a whole reply */
} sl_anthropic_reply;

sl_anthropic_reply sl_anthropic_reply_to(const sl_request *request,
                                         const sl_anthropic_extras *extras);

/* As sl_translator's `write`. */
void sl_anthropic_reply_write(sl_anthropic_reply *reply, const sl_event *event, sl_buffer *out);

void sl_anthropic_reply_free(sl_anthropic_reply *reply);

#endif
