/* From the body of a Responses request to the internal one. The body is rewritten as the chat that
 * means the same and read as that, so all settings that the two APIs spell alike work alike. */
#ifndef SL_SERVER_RESPONSES_REQUEST_H
#define SL_SERVER_RESPONSES_REQUEST_H

#include "server/openai/request.h"
#include "server/responses/toolbox.h"

/* What an sl_request borrows besides the body. */
typedef struct {
    json_t *chat;
    sl_openai_extras extras;
    json_t *call_name;
} sl_responses_extras;

/* `body` is an object, and the next three are zeroed. Free them after a failure too. */
sluice_status sl_responses_read(const sl_served *served, json_t *body, sl_request *request,
                                sl_responses_extras *extras, sl_toolbox *toolbox,
                                sluice_error *error);

void sl_responses_extras_free(sl_responses_extras *extras);

#endif
