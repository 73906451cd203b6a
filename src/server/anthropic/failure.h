/* Anthropic's error object. */
#ifndef SL_SERVER_ANTHROPIC_FAILURE_H
#define SL_SERVER_ANTHROPIC_FAILURE_H

#include "server/dialect.h"

/* As sl_dialect's `describe_failure`. */
json_t *sl_anthropic_describe_failure(const sl_failure *failure);

#endif
