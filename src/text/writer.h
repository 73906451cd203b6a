/* Builds a prompt's text and tokens together. The text between two markers is encoded in one
 * piece, as the reference does, because tokens can span the template's text and a message's. */
#ifndef SL_TEXT_WRITER_H
#define SL_TEXT_WRITER_H

#include "text/prompt.h"

typedef struct {
    const sl_tokenizer *tokenizer;
    sl_prompt *prompt;
    size_t encoded;       /* bytes of the text that have their tokens */
    int context;          /* as in sl_conversation */
    size_t fewest;        /* tokens that the encoded bytes were bound to have */
    sluice_status status; /* the first failure; later steps do nothing */
    sluice_error *error;
} sl_writer;

/* Empties `prompt`. */
sl_writer sl_writer_start(const sl_tokenizer *tokenizer, sl_prompt *prompt, sluice_error *error);
sluice_status sl_writer_finish(sl_writer *w, sl_opening opening);

/* A client's text, in which no marker becomes a token. */
void sl_write(sl_writer *w, sl_string text);
/* The template's own text, whose markers do. */
void sl_write_template(sl_writer *w, const char *text);
/* Notes that a message starts here, which must be just before a marker. */
void sl_write_boundary(sl_writer *w);

#endif
