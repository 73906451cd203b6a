/* The tools that a chat offers, and the pairing of their calls with their results. */
#ifndef SL_SERVER_OPENAI_TOOLS_H
#define SL_SERVER_OPENAI_TOOLS_H

#include "server/openai/parameters.h"

extern const sl_parameter sl_tool_parameters[];

/* A tool and a call to it are both {"type": "function", "function": {"name": ...}}. */
sluice_status sl_read_function(const sl_field *field, sl_field *function, sl_string *name,
                               sluice_error *error);

/* A prompt has no ids: the model pairs results with calls by their order. So this puts the results
 * after each turn into the order of its calls. `messages` were read from the array `json`. */
sluice_status sl_order_results(const json_t *json, sl_message *messages, sluice_error *error);

#endif
