/* JSON pointers (RFC 6901) as they stand in a URI's fragment, such as "#/$defs/a~1b%20c/0". */
#ifndef SL_TEXT_JSON_POINTER_H
#define SL_TEXT_JSON_POINTER_H

#include "text/slice.h"

enum { SL_MAX_STEP_BYTES = 1024 };

/* NULL if it lacks its '#', leads to nothing, or has a step that is longer than that. */
const json_t *sl_pointer_follow(const json_t *root, sl_string pointer);

/* Appends '/' and the key, escaped so that sl_pointer_follow reads it back. */
void sl_pointer_append(sl_buffer *pointer, const char *key);

#endif
