/* Reads a call in Qwen3's form, once all of it is there: {"name": NAME, "arguments": OBJECT} */
#ifndef SL_TEXT_JSON_CALL_H
#define SL_TEXT_JSON_CALL_H

#include "text/json_text.h"

typedef struct {
    sl_buffer name;      /* empty unless it was read whole */
    sl_buffer arguments; /* an object or the start of one, respelled */
    /* SL_JSON_OK also when only the last brace is missing; SL_JSON_BAD for JSON that is no call. */
    sl_json_result result;
    bool failed; /* for lack of memory */
} sl_json_call;

sl_json_call sl_json_call_read(sl_string text);
void sl_json_call_free(sl_json_call *call);

#endif
