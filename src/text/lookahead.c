#include "text/lookahead.h"

#include "text/slice.h"
#include "text/tools.h"

enum { MAX_BLANKS = 64 };

static bool starve(sl_lookahead *look) {
    look->starved |= !look->ended;
    return false;
}

static bool ends_plain(char byte) {
    return byte == '\n' || byte == '<' || byte == SL_MARK;
}

bool sl_look_text(sl_lookahead *look, sl_string *text, const char *expected) {
    if (sl_take(text, expected)) return true;
    return sl_starts_with(sl_string_of(expected), *text) && starve(look);
}

bool sl_look_marker(sl_lookahead *look, sl_string *text, const char *spelling) {
    if (text->size == 0) return starve(look);
    sl_string rest = sl_slice_from(*text, 1);
    if (text->data[0] != look->mark || !sl_look_text(look, &rest, spelling + 1)) return false;
    *text = rest;
    return true;
}

bool sl_look_tag(sl_lookahead *look, sl_string *text, const char *opening, sl_string *name) {
    sl_string rest = *text;
    if (!sl_look_text(look, &rest, opening)) return false;
    size_t size = 0;
    while (size < rest.size && size < SL_MAX_NAME_BYTES && rest.data[size] != '>' &&
           !ends_plain(rest.data[size]))
        size++;
    *name = sl_take_bytes(&rest, size);
    if (!sl_look_text(look, &rest, ">")) return false;
    *text = rest;
    return true;
}

bool sl_look_end(sl_lookahead *look, sl_string text) {
    return text.size == 0 && (look->ended || starve(look));
}

sl_string sl_look_past_blanks(sl_lookahead *look, sl_string text) {
    size_t count = 0;
    while (count < text.size && count < MAX_BLANKS && sl_is_blank(text.data[count])) count++;
    if (count == text.size) starve(look);
    return sl_slice_from(text, count);
}

sl_string sl_take_plain(sl_string *text) {
    size_t size = 1;
    while (size < text->size && !ends_plain(text->data[size])) size++;
    return sl_take_bytes(text, size);
}
