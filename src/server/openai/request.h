/* From the body of an OpenAI request to the internal one. Nothing here touches a socket or the
 * engine, and the result depends on the arguments alone, but for a seed that the body leaves open.
 */
#ifndef SL_SERVER_OPENAI_REQUEST_H
#define SL_SERVER_OPENAI_REQUEST_H

#include "server/dialect.h"
#include "text/stream.h"

/* What an sl_request borrows besides the body, and the settings that only this API has. */
typedef struct {
    sl_message *messages;
    sl_tool_call *calls;
    json_t *texts; /* an array of the strings that had to be put together */
    int32_t *tokens;
    const char *stops[SL_MAX_STOPS];
    bool include_usage;
} sl_openai_extras;

/* `body` is an object, and `request` and `extras` are zeroed. Free `extras` after a failure too. */
sluice_status sl_openai_read_chat(const sl_served *served, json_t *body, sl_request *request,
                                  sl_openai_extras *extras, sluice_error *error);
sluice_status sl_openai_read_completion(const sl_served *served, json_t *body, sl_request *request,
                                        sl_openai_extras *extras, sluice_error *error);

void sl_openai_extras_free(sl_openai_extras *extras);

#endif
