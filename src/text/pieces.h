/* The output of the reply parser. What one token adds of one kind goes to the sink as one piece. */
#ifndef SL_TEXT_PIECES_H
#define SL_TEXT_PIECES_H

#include "text/reply_parser.h"

/* Set the first two, and leave the rest zero. */
typedef struct {
    sl_piece_sink *sink;
    void *context;
    size_t calls;
    sl_piece_kind kind;
    sl_buffer text; /* not yet sent; its `failed` stands for the whole parser */
} sl_pieces;

/* The buffer to append text of this kind to. Marks in it become '<' again. */
sl_buffer *sl_pieces_of(sl_pieces *pieces, sl_piece_kind kind);
void sl_pieces_start_call(sl_pieces *pieces, sl_string name);
void sl_pieces_end_call(sl_pieces *pieces);
void sl_pieces_flush(sl_pieces *pieces);

#endif
