#include "text/grammar/symbols.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "text/slice.h"

enum { NO_CHARACTER = -1 };

typedef struct {
    sl_symbols sure;
    /* A bit for each shorthand that it has, and for each opposite. */
    unsigned shorthands, opposites;
} members;

static void add_range(members *m, int first, int last) {
    for (int symbol = first; symbol <= last; symbol++) m->sure.has[symbol] = true;
}

static bool take_shorthand(sl_string *source, members *m) {
    static const struct {
        const char *name, *opposite, *ranges;
    } shorthands[] = {{"\\d", "\\D", "09"}, {"\\w", "\\W", "09AZ__az"}, {"\\s", "\\S", "\t\r  "}};
    for (size_t i = 0; i < SL_COUNT(shorthands); i++) {
        bool opposite = sl_take(source, shorthands[i].opposite);
        if (!opposite && !sl_take(source, shorthands[i].name)) continue;
        members named = {0};
        for (const char *r = shorthands[i].ranges; *r; r += 2) add_range(&named, r[0], r[1]);
        for (int s = 0; s < SL_BEYOND_ASCII; s++) m->sure.has[s] |= named.sure.has[s] != opposite;
        *(opposite ? &m->opposites : &m->shorthands) |= 1u << i;
        return true;
    }
    return false;
}

static int take_hexadecimal(sl_string *source, size_t count) {
    char digits[sizeof "FFFF"] = {0};
    memcpy(digits, source->data, SL_MIN(source->size, count));
    if (strspn(digits, "0123456789abcdefABCDEF") != count) return NO_CHARACTER;
    sl_take_bytes(source, count);
    long value = strtol(digits, NULL, 16);
    return value < SL_BEYOND_ASCII ? (int)value : NO_CHARACTER;
}

static int take_character(sl_string *source) {
    static const char LETTERS[] = "tnvfr", PUNCTUATION[] = " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~";
    if (sl_take(source, "\\x")) return take_hexadecimal(source, 2);
    if (sl_take(source, "\\u")) return take_hexadecimal(source, 4);
    bool escaped = sl_take(source, "\\");
    if (source->size == 0) return NO_CHARACTER;
    int byte = (uint8_t)sl_take_bytes(source, 1).data[0];
    if (!escaped) return byte < SL_BEYOND_ASCII ? byte : NO_CHARACTER;
    const char *letter = memchr(LETTERS, byte, sizeof LETTERS - 1);
    if (letter) return '\t' + (int)(letter - LETTERS);
    return memchr(PUNCTUATION, byte, sizeof PUNCTUATION - 1) ? byte : NO_CHARACTER;
}

static bool take_member(sl_string *source, bool in_class, members *m) {
    if (take_shorthand(source, m)) return true;
    int first = take_character(source), last = first;
    if (in_class && !sl_starts_with(*source, sl_string_of("-]")) && sl_take(source, "-"))
        last = take_character(source);
    if (first == NO_CHARACTER || last < first) return false;
    add_range(m, first, last);
    return true;
}

bool sl_symbols_take(sl_string *source, bool generous, sl_symbols *symbols) {
    members m = {0};
    bool negated = sl_take(source, ".");
    if (negated) {
        m.sure.has['\n'] = m.sure.has['\r'] = true;
    } else if (sl_take(source, "[")) {
        negated = sl_take(source, "^");
        while (!sl_take(source, "]"))
            if (!take_member(source, true, &m)) return false;
    } else if (source->size == 0 || strchr("^$|()*+?{", source->data[0]) ||
               !take_member(source, false, &m)) {
        return false;
    }
    /* [\s\S] is how a pattern says "anything". */
    bool is_all = m.shorthands & m.opposites;
    for (int s = 0; s < SL_SYMBOLS; s++) symbols->has[s] = m.sure.has[s] != negated;
    if (m.shorthands || m.opposites) symbols->has[SL_BEYOND_ASCII] = is_all ? !negated : generous;
    return true;
}
