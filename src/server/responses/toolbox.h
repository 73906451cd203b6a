/* The tools of a request, as the functions that the model is shown. */
#ifndef SL_SERVER_RESPONSES_TOOLBOX_H
#define SL_SERVER_RESPONSES_TOOLBOX_H

#include "server/dialect.h"
#include "server/responses/kinds.h"

/* A zeroed one is empty. */
typedef struct {
    json_t *functions; /* an array, as sl_conversation has its tools */
    size_t deferred;   /* likewise */
    json_t *origins;   /* from each function's name to the client's terms for it */
} sl_toolbox;

/* Takes in the array `tools`. Hosted ones are passed over, with a notice in `request`, and of two
 * declarations of a tool the first counts. `introduced` is NULL for the tools at the head of the
 * prompt, which must come first. Otherwise it is an array that gets the functions too. */
sluice_status sl_toolbox_add(sl_toolbox *box, const sl_field *tools, json_t *introduced,
                             sl_request *request, sluice_error *error);

/* Frees what only the request needs. */
void sl_toolbox_forget_functions(sl_toolbox *box);
void sl_toolbox_free(sl_toolbox *box);

/* Makes the string by which the model knows the tool that a call or a choice refers to. */
sluice_status sl_name_for_model(const sl_tool_kind *kind, const sl_field *reference, json_t **name,
                                sluice_error *error);

typedef struct {
    const sl_tool_kind *kind;
    sl_string name, space; /* `space` is the namespace, or empty */
} sl_tool_origin;

/* The way back. A name that the model made up is a function's, for the client to complain of. */
sl_tool_origin sl_toolbox_origin(const sl_toolbox *box, sl_string name);

#endif
