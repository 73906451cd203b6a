/* Whether the model thinks, how much, and what becomes of earlier thinking. */
#ifndef SL_SERVER_ANTHROPIC_THINKING_H
#define SL_SERVER_ANTHROPIC_THINKING_H

#include "server/anthropic/request.h"

extern const sl_parameter sl_anthropic_thinking_parameters[];

/* Replaces an earlier effort. Clients send one even with thinking off, so it is no switch. */
sl_parameter_reader sl_anthropic_read_effort;

#endif
