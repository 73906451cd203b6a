/* The parts of the chat templates that concern tools. Failures are left in the writer. */
#ifndef SL_TEXT_CHAT_TOOLS_H
#define SL_TEXT_CHAT_TOOLS_H

#include "text/chat.h"
#include "text/writer.h"

/* The first `count` tools, and the instructions on calling them. */
void sl_write_tools(sl_writer *w, sl_template template, const json_t *tools, size_t count);

/* Arguments that break off are shown as far as they go, and others that are no object as text. */
void sl_write_call(sl_writer *w, sl_template template, const sl_tool_call *call);

#endif
