/* An item of a response's output, and the events that tell of it. */
#ifndef SL_SERVER_RESPONSES_ITEM_H
#define SL_SERVER_RESPONSES_ITEM_H

#include "server/responses/toolbox.h"

/* Where events go, and the number of the next. */
typedef struct {
    sl_buffer *out;
    size_t sequence;
} sl_events;

/* Writes an event up to its last member so far. Its type is `stem` and `ending` joined. */
void sl_events_open(sl_events *events, const char *stem, const char *ending);
void sl_events_close(sl_events *events);

typedef enum {
    SL_ITEM_NONE,
    SL_ITEM_SUMMARY, /* reasoning, for a client that asked for a summary of it */
    SL_ITEM_REASONING,
    SL_ITEM_MESSAGE,
    SL_ITEM_FUNCTION_CALL,
    SL_ITEM_CUSTOM_CALL,
    SL_ITEM_OBJECT_CALL /* of a tool without a name, whose arguments are an object */
} sl_item_kind;

/* A zeroed one may be freed. */
typedef struct {
    sl_item_kind kind;
    const char *response_id;
    size_t index;
    sl_buffer text;     /* or a call's arguments */
    sl_buffer logprobs; /* of a message, as the items of an array */
    const sl_tool_kind *tool;
    sl_buffer names; /* of a call, as members */
} sl_item;

/* Makes the item a call of this tool. */
void sl_item_call(sl_item *item, sl_tool_origin origin);

/* Whether it is told while it grows. The other kinds mean nothing until they are whole. */
bool sl_item_streams(const sl_item *item);

/* Replaces the whole arguments of a custom call with its input. */
void sl_item_unwrap(sl_item *item);

void sl_item_print(const sl_item *item, const char *status, sl_buffer *out);

/* The events for the item's start, for more of its text, and for its end. */
void sl_item_tell_added(const sl_item *item, sl_events *events);
void sl_item_tell_delta(const sl_item *item, sl_string text, const sl_buffer *logprobs,
                        sl_events *events);
void sl_item_tell_done(const sl_item *item, const char *status, sl_events *events);

void sl_item_free(sl_item *item);

#endif
