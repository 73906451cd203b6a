/* From `instructions` and `input` to a chat's messages. Members of an item that hold no content,
 * such as `id` and `status`, are passed over. */
#ifndef SL_SERVER_RESPONSES_INPUT_H
#define SL_SERVER_RESPONSES_INPUT_H

#include "server/responses/toolbox.h"

/* The advice for whatever relies on a server that keeps state. */
#define SL_KEEPS_NOTHING                                                                           \
    "Sluice keeps no responses, so set 'store' to false and send the whole conversation as "       \
    "'input'"

typedef struct {
    json_t *messages; /* an array, to append to */
    sl_toolbox *toolbox;
    sl_request *request; /* for notices */
} sl_transcript;

sluice_status sl_transcript_read(const sl_transcript *transcript, const sl_field *body,
                                 sluice_error *error);

#endif
