/* The content of items, as the parts of a chat's message. Each function appends to the array
 * `parts`. */
#ifndef SL_SERVER_RESPONSES_CONTENT_H
#define SL_SERVER_RESPONSES_CONTENT_H

#include "server/dialect.h"
#include "server/field.h"

/* For a string, or an array of parts. The model cannot read an image, a sound or a file. That is
 * refused in a message that `is_new`, so that its sender learns of it. Elsewhere it becomes a
 * placeholder and a notice in `request`: an agent cannot take it out of its history again. */
sluice_status sl_add_content(json_t *parts, const sl_field *content, bool is_new,
                             sl_request *request, sluice_error *error);

/* Takes the fullest text that a reasoning item has. */
sluice_status sl_add_reasoning(json_t *parts, const sl_field *item, sluice_error *error);

/* Shows an array of functions as a template does: one on each line, inside <tools>. */
sluice_status sl_add_functions(json_t *parts, const json_t *functions, sluice_error *error);

#endif
