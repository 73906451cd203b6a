#include "text/grammar/text.h"

#include "text/markers.h"
#include "text/slice.h"

/* What the next byte must be. The states of escapes refuse half a surrogate pair. */
enum {
    BETWEEN,
    TAIL_1,
    TAIL_2,
    TAIL_3,
    AFTER_E0,
    AFTER_E2,
    AFTER_E2_80,
    AFTER_ED,
    AFTER_F0,
    AFTER_F4,
    ESCAPE,
    HEX_4,
    HEX_3,
    HEX_2,
    HEX_1,
    AFTER_D,
    HIGH_2,
    HIGH_1,
    LOW_BACKSLASH,
    LOW_U,
    LOW_D,
    LOW_3,
    INVALID
};

static const char LETTERS[] = "\"\\nrt", ESCAPED[] = "\"\\\n\r\t";
/* A cursor's `tag` counts into this. The two tags share their first byte. */
static const char TAGS[] = SL_PARAMETER_START SL_PARAMETER_END;
enum { OPENING_SIZE = sizeof SL_PARAMETER_START - 1 };

static bool is_json(sl_text_style style) {
    return style == SL_TEXT_JSON || style == SL_TEXT_JSON_IN_XML;
}

static int if_within(uint8_t byte, int first, int last, int next) {
    return byte >= first && byte <= last ? next : INVALID;
}

static int hex_value(uint8_t byte) {
    if (byte >= '0' && byte <= '9') return byte - '0';
    return (byte | ' ') >= 'a' && (byte | ' ') <= 'f' ? (byte | ' ') - 'a' + 10 : UINT8_MAX;
}

static int after_lead(uint8_t byte) {
    if (byte < 0xE0) return if_within(byte, 0xC2, 0xDF, TAIL_1);
    if (byte == 0xE2) return AFTER_E2;
    if (byte < 0xF0) return byte == 0xE0 ? AFTER_E0 : byte == 0xED ? AFTER_ED : TAIL_2;
    return byte == 0xF0 ? AFTER_F0 : byte == 0xF4 ? AFTER_F4 : if_within(byte, 0xF1, 0xF3, TAIL_3);
}

static int after_tail(int within, uint8_t byte) {
    static const struct {
        uint8_t first, last, next;
    } tails[] = {[TAIL_1] = {0x80, 0xBF, BETWEEN},     [TAIL_2] = {0x80, 0xBF, TAIL_1},
                 [TAIL_3] = {0x80, 0xBF, TAIL_2},      [AFTER_E0] = {0xA0, 0xBF, TAIL_1},
                 [AFTER_ED] = {0x80, 0x9F, TAIL_1},    [AFTER_F0] = {0x90, 0xBF, TAIL_2},
                 [AFTER_F4] = {0x80, 0x8F, TAIL_2},    [AFTER_E2] = {0x80, 0xBF, TAIL_1},
                 [AFTER_E2_80] = {0x80, 0xBF, BETWEEN}};
    if (within == AFTER_E2 && byte == 0x80) return AFTER_E2_80;
    return if_within(byte, tails[within].first, tails[within].last, tails[within].next);
}

static int after_escape(int within, uint8_t byte) {
    int digit = hex_value(byte);
    switch (within) {
    case ESCAPE:
        return byte == 'u' ? HEX_4 : byte && strchr("\"\\/bfnrt", byte) ? BETWEEN : INVALID;
    case HEX_4:
        return digit == 0xD ? AFTER_D : if_within(digit, 0, 0xF, HEX_3);
    case HEX_1:
        return if_within(digit, 0, 0xF, BETWEEN);
    case AFTER_D:
        return digit < 8 ? HEX_2 : if_within(digit, 8, 0xB, HIGH_2);
    case LOW_BACKSLASH:
        return byte == '\\' ? LOW_U : INVALID;
    case LOW_U:
        return byte == 'u' ? LOW_D : INVALID;
    case LOW_D:
        return digit == 0xD ? LOW_3 : INVALID;
    case LOW_3:
        return if_within(digit, 0xC, 0xF, HEX_2);
    default:
        return if_within(digit, 0, 0xF, within + 1);
    }
}

static int after_first(sl_text_style style, uint8_t byte) {
    if (byte >= SL_BEYOND_ASCII) return after_lead(byte);
    if (byte < ' ')
        return style == SL_TEXT_RAW && (byte == '\n' || byte == '\t' || byte == '\r') ? BETWEEN
                                                                                      : INVALID;
    if (is_json(style)) return byte == '"' ? INVALID : byte == '\\' ? ESCAPE : BETWEEN;
    return style == SL_TEXT_NAME && (byte == '<' || byte == '>') ? INVALID : BETWEEN;
}

static bool avoids_tags(sl_text_cursor *cursor, uint8_t byte) {
    if (cursor->tag == 1 && byte == '/') cursor->tag += OPENING_SIZE;
    cursor->tag = byte == (uint8_t)TAGS[cursor->tag] ? cursor->tag + 1 : byte == '<';
    return cursor->tag != OPENING_SIZE && cursor->tag != sizeof TAGS - 1;
}

static bool can_finish(const sl_text_rule *rule, const sl_text_cursor *cursor, uint16_t state) {
    return state != SL_DEAD_STATE && rule->automaton->states[state].distance <= cursor->room;
}

static bool go_to(const sl_text_rule *rule, sl_text_cursor *cursor, uint16_t state) {
    cursor->state = rule->automaton->states[state].settled ? 0 : state;
    return can_finish(rule, cursor, state);
}

/* An automaton settles on the characters that it knows, so the others stay out even then. */
static bool follows_pattern(const sl_text_rule *rule, sl_text_cursor *cursor, int before,
                            uint8_t byte) {
    const char *letter = before == ESCAPE ? memchr(LETTERS, byte, sizeof LETTERS - 1) : NULL;
    if (before == ESCAPE && !letter) return false;
    if (before == AFTER_E2_80 && (byte == 0xA8 || byte == 0xA9)) return false;
    if (!cursor->state) return true;
    const uint16_t *next = rule->automaton->states[cursor->state].next;
    if (cursor->within == ESCAPE) {
        for (const char *c = ESCAPED; *c; c++)
            if (can_finish(rule, cursor, next[(uint8_t)*c])) return true;
        return false;
    }
    if (letter) byte = (uint8_t)ESCAPED[letter - LETTERS];
    return go_to(rule, cursor, sl_automaton_step(rule->automaton, cursor->state, byte));
}

sl_text_cursor sl_text_start(const sl_text_rule *rule) {
    sl_text_cursor cursor = {.owed = rule->shortest, .room = rule->longest};
    if (rule->automaton) go_to(rule, &cursor, SL_FIRST_STATE);
    return cursor;
}

bool sl_text_take(const sl_text_rule *rule, sl_text_cursor *cursor, uint8_t byte) {
    int before = cursor->within;
    if (before == BETWEEN) {
        if (cursor->room == 0) return false;
        cursor->room -= cursor->room != SL_UNBOUNDED;
        cursor->owed -= cursor->owed > 0;
        cursor->within = (uint8_t)after_first(rule->style, byte);
    } else {
        cursor->within = (uint8_t)(before < ESCAPE ? after_tail : after_escape)(before, byte);
    }
    return cursor->within != INVALID &&
           (rule->style == SL_TEXT_JSON || avoids_tags(cursor, byte)) &&
           (!rule->automaton || follows_pattern(rule, cursor, before, byte));
}

bool sl_text_takes_all(const sl_text_rule *rule, sl_text_cursor cursor, sl_string bytes) {
    for (size_t i = 0; i < bytes.size; i++)
        if (!sl_text_take(rule, &cursor, (uint8_t)bytes.data[i])) return false;
    return true;
}

bool sl_text_ends_at(const sl_text_rule *rule, const sl_text_cursor *cursor, uint8_t byte) {
    int last = is_json(rule->style) ? '"' : rule->style == SL_TEXT_RAW ? '\n' : '>';
    return byte == last && cursor->within == BETWEEN && cursor->owed == 0 &&
           (!cursor->state || rule->automaton->states[cursor->state].accepts);
}

bool sl_text_is_special(sl_text_style style, sl_string token) {
    static const char *const specials[] = {[SL_TEXT_JSON] = "\"\\",
                                           [SL_TEXT_JSON_IN_XML] = "\"\\>=",
                                           [SL_TEXT_RAW] = "\n>=",
                                           [SL_TEXT_NAME] = ">"};
    for (const char *c = specials[style]; *c; c++)
        if (memchr(token.data, *c, token.size)) return true;
    return sl_has_line_separator(token);
}

bool sl_spells_tag(sl_string text) {
    return sl_contains(text, SL_PARAMETER_START) || sl_contains(text, SL_PARAMETER_END);
}

size_t sl_characters_begun(sl_string text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += (text.data[i] & 0xC0) != 0x80;
    return count;
}
