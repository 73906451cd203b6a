/* Numbers as Python reads them from JSON and writes them again. */
#ifndef SL_TEXT_JSON_NUMBER_H
#define SL_TEXT_JSON_NUMBER_H

#include "text/json_text.h"

/* As sl_json_take_value, for a number at the very start of `text`. */
sl_json_result sl_json_take_number(sl_string *text, sl_buffer *out);

#endif
