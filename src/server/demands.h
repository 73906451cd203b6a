/* What a request demands of its reply: the model is told, and then held to it. */
#ifndef SL_SERVER_DEMANDS_H
#define SL_SERVER_DEMANDS_H

#include "engine/constraint.h"
#include "server/dialect.h"

/* The tools that the reply may call, or NULL. */
const json_t *sl_callable_tools(const sl_request *request);

/* Appends the conversation's `note` that asks for the format; nothing for plain text. */
sluice_status sl_describe_format(const sl_reply_format *format, sl_buffer *note,
                                 sluice_error *error);

/* `opening` is that of the request's prompt. Close `constraint` after a failure too. */
sluice_status sl_compile_demands(const sl_served *served, const sl_request *request,
                                 sl_opening opening, sl_constraint *constraint,
                                 sluice_error *error);

#endif
