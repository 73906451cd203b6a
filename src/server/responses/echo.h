/* A response repeats the settings that it was made with. */
#ifndef SL_SERVER_RESPONSES_ECHO_H
#define SL_SERVER_RESPONSES_ECHO_H

#include "server/dialect.h"

/* Appends them as members of an object, each after a comma. `request` was read from `body`. */
void sl_responses_echo(json_t *body, const sl_request *request, sl_buffer *out);

#endif
