/* The kinds of tool that a client runs. The model knows only functions, so each kind is shown to
 * it as one, and its calls are given back in that kind's own shape. */
#ifndef SL_SERVER_RESPONSES_KINDS_H
#define SL_SERVER_RESPONSES_KINDS_H

#include "server/field.h"

/* The one parameter of the function that stands for a custom tool. */
#define SL_CUSTOM_INPUT "input"

typedef struct {
    const char *tool, *call, *output; /* the types of the tool and of its two items */
    const char *payload;              /* the member of a call that has its arguments */
    const char *further;              /* NULL, or what else a call has, for sl_print_json */
    /* NULL, or the function in JSON, for a tool whose meaning the API fixes. */
    const char *function;
    bool is_named; /* otherwise its type is its name, and its payload is an object */
} sl_tool_kind;

extern const sl_tool_kind sl_function_kind, sl_custom_kind, sl_search_kind;

/* Each is NULL if no kind has this type. */
const sl_tool_kind *sl_kind_of_tool(sl_string type);
const sl_tool_kind *sl_kind_of_call(sl_string type);
const sl_tool_kind *sl_kind_of_output(sl_string type);

/* Whether a tool, or an item of its work, needs OpenAI's own services or a model that can see. */
bool sl_is_hosted(const sl_field *object);

#endif
