/* Matching the start of a reply's unread text, of which more may be on its way. A match that runs
 * out of text fails and sets `starved`. Whoever then waits, and asks again when there is more,
 * decides the same however the text arrives. No match looks further than a few hundred bytes.
 *
 * In this text a marker that came as its own token has SL_MARK in place of its '<'. The same
 * spelling made of other tokens is ordinary text, as it is in a prompt. */
#ifndef SL_TEXT_LOOKAHEAD_H
#define SL_TEXT_LOOKAHEAD_H

#include "weights/metadata.h"

#define SL_MARK '\xFF' /* no part of UTF-8 */

typedef struct {
    char mark;  /* SL_MARK, or '<' if the vocabulary can only spell markers out */
    bool ended; /* no more text will come */
    bool starved;
} sl_lookahead;

/* Those that get a pointer take what they match off the text, and nothing if they fail. */
bool sl_look_text(sl_lookahead *look, sl_string *text, const char *expected);
bool sl_look_marker(sl_lookahead *look, sl_string *text, const char *spelling);
/* `opening`, a name of up to SL_MAX_NAME_BYTES, and '>'. */
bool sl_look_tag(sl_lookahead *look, sl_string *text, const char *opening, sl_string *name);
bool sl_look_end(sl_lookahead *look, sl_string text);
/* Skips as much white space as there could be between two tags. */
sl_string sl_look_past_blanks(sl_lookahead *look, sl_string text);

/* Takes one byte, and all after it up to a line feed, a '<' or a mark. */
sl_string sl_take_plain(sl_string *text);

#endif
