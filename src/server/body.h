/* The JSON of a request, read within limits, and of a response. */
#ifndef SL_SERVER_BODY_H
#define SL_SERVER_BODY_H

#include "base/buffer.h"
#include "base/error.h"
#include "weights/metadata.h"

#include <jansson.h>

/* Depth bounds every recursion over the body. Values bound its memory, which is up to a hundred
 * times its size. */
enum { SL_MAX_BODY_DEPTH = 128, SL_MAX_JSON_VALUES = 1 << 21 };

/* `text` must be one JSON object, once mended (mend.h). The caller owns `*body`. */
sluice_status sl_body_parse(sl_string text, json_t **body, sluice_error *error);

/* Appends `json` on one line and releases it. NULL stands for a failure to build it. */
void sl_body_write(sl_buffer *out, json_t *json);

#endif
