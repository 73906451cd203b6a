#include "text/pieces.h"

#include "text/lookahead.h"
#include "text/slice.h"

static void send_piece(sl_pieces *pieces) {
    if (pieces->text.failed) return;
    for (size_t i = 0; i < pieces->text.size; i++)
        if (pieces->text.data[i] == SL_MARK) pieces->text.data[i] = '<';
    sl_piece piece = {pieces->kind, sl_string_of_buffer(&pieces->text),
                      pieces->calls ? pieces->calls - 1 : 0};
    pieces->sink(pieces->context, &piece);
    sl_buffer_truncate(&pieces->text, 0);
}

void sl_pieces_flush(sl_pieces *pieces) {
    if (pieces->text.size > 0) send_piece(pieces);
}

sl_buffer *sl_pieces_of(sl_pieces *pieces, sl_piece_kind kind) {
    if (kind != pieces->kind) sl_pieces_flush(pieces);
    pieces->kind = kind;
    return &pieces->text;
}

void sl_pieces_start_call(sl_pieces *pieces, sl_string name) {
    sl_append(sl_pieces_of(pieces, SL_PIECE_CALL), name);
    pieces->calls++;
}

void sl_pieces_end_call(sl_pieces *pieces) {
    sl_pieces_of(pieces, SL_PIECE_CALL_END);
    send_piece(pieces);
}
