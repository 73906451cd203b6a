/* From the body of a Messages request to the internal one. It is read with the parameter tables of
 * the OpenAI dialect, whose reader also takes the history once that is in its form. */
#ifndef SL_SERVER_ANTHROPIC_REQUEST_H
#define SL_SERVER_ANTHROPIC_REQUEST_H

#include "server/openai/parameters.h"

/* What an sl_request borrows besides the body, and the settings that only this API has. */
typedef struct {
    sl_openai_extras chat; /* first, for sl_anthropic_extras_of */
    json_t *tools, *turns; /* in OpenAI's form */
    sl_string model;
    bool omits_thinking; /* from the text of its blocks */
    bool only_warms;     /* the cache, and wants no content */
} sl_anthropic_extras;

static inline sl_anthropic_extras *sl_anthropic_extras_of(const sl_reading *reading) {
    return (sl_anthropic_extras *)reading->extras;
}

/* `body` is an object, and `request` and `extras` are zeroed. Free `extras` after a failure too.
 * A request that `only_counts` needs no max_tokens. */
sluice_status sl_anthropic_read(const sl_served *served, json_t *body, bool only_counts,
                                sl_request *request, sl_anthropic_extras *extras,
                                sluice_error *error);

void sl_anthropic_extras_free(sl_anthropic_extras *extras);

#endif
