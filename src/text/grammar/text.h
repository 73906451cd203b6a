/* Follows the inside of a string byte by byte: its UTF-8, its escapes, its length and its pattern.
 */
#ifndef SL_TEXT_GRAMMAR_TEXT_H
#define SL_TEXT_GRAMMAR_TEXT_H

#include "text/grammar/automaton.h"

/* Inside a call in XML, no text may spell a parameter's tag. */
typedef enum {
    SL_TEXT_JSON,        /* ends with a quote */
    SL_TEXT_JSON_IN_XML, /* likewise */
    SL_TEXT_RAW,         /* has no escapes, and may end at any line feed */
    SL_TEXT_NAME,        /* of a parameter; ends with '>' */
    SL_TEXT_STYLES
} sl_text_style;

typedef struct {
    const sl_automaton *automaton; /* NULL, or already pruned to `shortest` */
    int32_t shortest, longest;     /* in characters */
    sl_text_style style;
} sl_text_rule;

typedef struct {
    int32_t owed, room; /* characters that must still come, and that may */
    uint16_t state;     /* of the automaton; 0 once it has nothing more to say */
    uint8_t within;     /* 0 between characters */
    uint8_t tag;        /* how much of a parameter's tag has just passed */
} sl_text_cursor;

sl_text_cursor sl_text_start(const sl_text_rule *rule);
/* False, and the cursor spoiled, unless the text can be completed after this byte. */
bool sl_text_take(const sl_text_rule *rule, sl_text_cursor *cursor, uint8_t byte);
bool sl_text_takes_all(const sl_text_rule *rule, sl_text_cursor cursor, sl_string bytes);
bool sl_text_ends_at(const sl_text_rule *rule, const sl_text_cursor *cursor, uint8_t byte);

/* Whether a token can end the text, begin an escape, complete a tag or separate lines. Between
 * characters, any other token depends on nothing but the room and the automaton's state. */
bool sl_text_is_special(sl_text_style style, sl_string token);

/* Whether the tag of a parameter is anywhere in it. */
bool sl_spells_tag(sl_string text);

/* The bytes of UTF-8 that are not a character's tail. */
size_t sl_characters_begun(sl_string text);

#endif
