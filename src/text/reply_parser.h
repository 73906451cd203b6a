/* Turns generated tokens into reasoning, text and tool calls, as soon as each piece is certain. A
 * whole reply is the pieces joined. Nothing that a model writes is an error: what is no call stays
 * text. Time is linear in the reply. */
#ifndef SL_TEXT_REPLY_PARSER_H
#define SL_TEXT_REPLY_PARSER_H

#include <jansson.h>

#include "text/prompt.h"

/* A call is one CALL, one or more ARGUMENTS and one CALL_END, with no other piece between them. Its
 * ARGUMENTS join to a JSON object. Only a reply that is cut short can end inside a call, which
 * then has the start of an object and no CALL_END. */
typedef enum {
    SL_PIECE_REASONING,
    SL_PIECE_TEXT,
    SL_PIECE_CALL, /* the text is the tool's whole name */
    SL_PIECE_ARGUMENTS,
    SL_PIECE_CALL_END /* the only piece whose text is empty */
} sl_piece_kind;

typedef struct {
    sl_piece_kind kind;
    sl_string text; /* whole UTF-8 characters, valid until the sink returns */
    size_t call;    /* which call the piece belongs to, from 0 */
} sl_piece;

typedef void sl_piece_sink(void *context, const sl_piece *piece);

typedef struct {
    const sl_tokenizer *tokenizer;
    sl_opening opening; /* the prompt's */
    /* The conversation's, which must outlive the parser. Without tools, nothing is a call. */
    const json_t *tools;
    /* Copied. They are sought in all that is generated, as by an sl_stream. */
    const char *const *stops;
    size_t stop_count;
    sl_piece_sink *sink;
    void *context;
} sl_reply_parser_options;

typedef struct sl_reply_parser sl_reply_parser;

sluice_status sl_reply_parser_open(const sl_reply_parser_options *options, sl_reply_parser **out,
                                   sluice_error *error);
void sl_reply_parser_close(sl_reply_parser *parser);

/* Takes the next token, but not the one that ends the reply. Fails only for lack of memory. */
sluice_status sl_reply_parser_push(sl_reply_parser *parser, int32_t token, sluice_error *error);

/* Gives out what was held back. `cut_short` says that the model did not end the reply itself: it
 * met a limit or a stop string. */
sluice_status sl_reply_parser_finish(sl_reply_parser *parser, bool cut_short, sluice_error *error);

/* The stop string that has appeared, or NULL. Later tokens add nothing. */
const char *sl_reply_parser_stop(const sl_reply_parser *parser);

/* The calls begun so far. */
size_t sl_reply_parser_calls(const sl_reply_parser *parser);

/* The tokens so far that were read as reasoning, its markers included. */
size_t sl_reply_parser_reasoning_tokens(const sl_reply_parser *parser);

#endif
