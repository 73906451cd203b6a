/* JSON as text, in the spelling of Python's json.dumps(ensure_ascii=False), which is the one that
 * the models were trained on. Working on text keeps integers of any size, and can read what a
 * model left unfinished.
 *
 * Reading also allows what models write by mistake: True, False and None in any case, strings in
 * single quotes, and control characters inside strings. Half a surrogate pair becomes U+FFFD. */
#ifndef SL_TEXT_JSON_TEXT_H
#define SL_TEXT_JSON_TEXT_H

#include <jansson.h>

#include "base/buffer.h"
#include "weights/metadata.h"

enum { SL_MAX_JSON_DEPTH = 256 };

typedef enum {
    SL_JSON_OK,
    SL_JSON_CUT, /* the text ended too soon */
    SL_JSON_BAD
} sl_json_result;

/* Each "take" skips white space, takes something off the front of `text`, and appends to `out`.
 * After a failure `out` holds what was read until then. */

/* Any value, respelled. */
sl_json_result sl_json_take_value(sl_string *text, sl_buffer *out);
/* A string, without its quotes and escapes. */
sl_json_result sl_json_take_string(sl_string *text, sl_buffer *out);
/* Walks an object, starting with `index` 0: takes all that precedes the value of that member and
 * replaces `key`, or takes the closing brace. False unless a value is next. */
bool sl_json_take_key(sl_string *text, size_t index, sl_buffer *key, sl_json_result *result);

/* Respells a text that must hold one value and nothing else. */
sl_json_result sl_json_respell(sl_string text, sl_buffer *out);

/* Appends a tree. One that is too deep gives SL_JSON_BAD. */
sl_json_result sl_json_write(sl_buffer *out, const json_t *json);

sl_string sl_json_skip_space(sl_string text);
/* Whether the next value in `text` is a string. */
bool sl_json_is_string(sl_string text);

/* Appends `text` as it stands between the quotes of a string, and with the quotes. */
void sl_json_escape(sl_buffer *out, sl_string text);
void sl_json_quote(sl_buffer *out, sl_string text);

#endif
