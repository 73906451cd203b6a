/* The tools of a request, and which of them the reply must call. */
#ifndef SL_SERVER_ANTHROPIC_TOOLS_H
#define SL_SERVER_ANTHROPIC_TOOLS_H

#include "server/anthropic/request.h"

sl_parameter_reader sl_anthropic_read_tools;

/* Comes after the tools. */
sl_parameter_reader sl_anthropic_read_tool_choice;

#endif
