/* From the system text and messages of blocks to the turns of a chat template. */
#ifndef SL_SERVER_ANTHROPIC_HISTORY_H
#define SL_SERVER_ANTHROPIC_HISTORY_H

#include "server/anthropic/request.h"

sl_parameter_reader sl_anthropic_check_system;

/* Reads 'messages', and the 'system' beside it. Comes after the tools. */
sl_parameter_reader sl_anthropic_read_history;

#endif
