/* OpenAI's Responses API. Its routes and its errors are those of OpenAI's dialect. */
#ifndef SL_SERVER_RESPONSES_TRANSLATOR_H
#define SL_SERVER_RESPONSES_TRANSLATOR_H

#include "server/dialect.h"

extern const sl_translator sl_responses_translator;

/* As sl_route's `describe_count`. */
json_t *sl_responses_describe_count(size_t prompt_tokens);

#endif
