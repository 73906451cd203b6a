/* Content blocks as the text that the model is shown. */
#ifndef SL_SERVER_ANTHROPIC_CONTENT_H
#define SL_SERVER_ANTHROPIC_CONTENT_H

#include "server/anthropic/request.h"

/* Where the text goes. Running out of memory shows in the buffer. */
typedef struct {
    sl_request *request;
    sl_buffer *text;
    json_t *deferred;   /* an object of the deferred tools that no block has shown yet, by name */
    bool refuses_media; /* or else an image or a file becomes a placeholder */
} sl_content_sink;

/* Appends `text`, after an empty line if it follows other text. */
void sl_append_paragraph(sl_buffer *out, sl_string text);

/* Gives the type of a block, which must be an object that has one. */
sluice_status sl_content_type(const sl_field *block, sl_string *type, sluice_error *error);

/* Each block is a paragraph. */
sluice_status sl_content_append_block(const sl_content_sink *sink, const sl_field *block,
                                      sluice_error *error);

/* For a string or an array of blocks. */
sluice_status sl_content_append(const sl_content_sink *sink, const sl_field *content,
                                sluice_error *error);

/* Fails unless it is a string or an array. */
sluice_status sl_content_check(const sl_field *content, sluice_error *error);

#endif
