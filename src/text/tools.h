/* What the declarations of tools say, given as in sl_conversation. */
#ifndef SL_TEXT_TOOLS_H
#define SL_TEXT_TOOLS_H

#include <jansson.h>

#include "base/error.h"
#include "weights/metadata.h"

/* The longest name of a tool or of a parameter. */
enum { SL_MAX_NAME_BYTES = 256 };

/* Kinds of JSON value, as a set of bits. */
enum {
    SL_JSON_STRING = 1,
    SL_JSON_NUMBER = 2,
    SL_JSON_BOOLEAN = 4,
    SL_JSON_NULL = 8,
    SL_JSON_ARRAY = 16,
    SL_JSON_OBJECT = 32,
    SL_JSON_ANY = 63
};

/* Of a name that "type" may give, and of a value. SL_JSON_ANY for any other name, and for NULL. */
unsigned sl_kind_named(const json_t *name);
unsigned sl_kind_of_value(const json_t *value);

/* Whether a call in either form could spell this name. */
bool sl_is_tool_name(sl_string name);
/* Fails unless each tool has such a name. No schema is refused. */
sluice_status sl_tools_check(const json_t *tools, sluice_error *error);

/* The "function" of the tool with this name, or NULL. */
const json_t *sl_tool_named(const json_t *tools, sl_string name);

/* Lets the questions below read each list and each $ref once, however often they meet it. It
 * changes no answer. Start from zeros, and leave the tools as they are until it is released. */
typedef struct {
    json_t *known;
    int visits; /* to schemas, by the last question; the rest of its work is never repeated */
} sl_tool_memo;

void sl_tool_memo_release(sl_tool_memo *memo);

/* `function` may be NULL in these two. */
bool sl_tool_declares(sl_tool_memo *memo, const json_t *function, sl_string parameter);
/* What the schema lets a parameter be; SL_JSON_ANY where it does not say. */
unsigned sl_tool_kinds(sl_tool_memo *memo, const json_t *function, sl_string parameter);

#endif
