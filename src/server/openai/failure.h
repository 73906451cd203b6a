/* OpenAI's error object. */
#ifndef SL_SERVER_OPENAI_FAILURE_H
#define SL_SERVER_OPENAI_FAILURE_H

#include "server/dialect.h"

/* NULL when out of memory. */
json_t *sl_openai_describe_failure(const sl_failure *failure);

#endif
