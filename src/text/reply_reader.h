/* The grammar of a reply: reasoning, then an answer, with calls in either. It reads text that is
 * marked as lookahead.h says. */
#ifndef SL_TEXT_REPLY_READER_H
#define SL_TEXT_REPLY_READER_H

#include "text/xml_call.h"

typedef struct {
    sl_pieces *pieces;
    const json_t *tools; /* NULL if there are none */
    char mark;
    enum {
        SL_READ_OPENING,   /* <think> may come */
        SL_READ_PROSE,     /* reasoning or the answer */
        SL_READ_HELD_CALL, /* it must be seen whole before it counts as a call */
        SL_READ_XML_CALL,
        SL_READ_CALL_END /* </tool_call> may come */
    } state;
    bool reasoning;
    bool has_prose;   /* the reasoning or the answer, whichever is being read, has begun */
    bool after_prose; /* and some of it has come since the last call */
    bool skips_lines; /* a marker has just passed, so line feeds are framing */
    bool cut_short;
    sl_buffer blanks; /* held back, since they are framing if a marker follows */
    size_t held;      /* bytes of the text that are known to belong to the held call */
    sl_xml_call xml;
} sl_reply_reader;

sl_reply_reader sl_reply_reader_make(sl_opening opening, const json_t *tools, char mark,
                                     sl_pieces *pieces);
void sl_reply_reader_release(sl_reply_reader *reader);

/* Reads as far as is certain, and returns the rest, with which the next text must begin. */
sl_string sl_reply_reader_read(sl_reply_reader *reader, sl_string text);
void sl_reply_reader_finish(sl_reply_reader *reader, sl_string text, bool cut_short);

#endif
