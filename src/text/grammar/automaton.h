/* Sets of strings, as deterministic automata. They tell ASCII characters apart, and take all others
 * for one symbol. Of the control characters they know only tab, line feed and carriage return. Nor
 * do they know U+2028 and U+2029, which are the only ones beyond ASCII that `.` does not match. */
#ifndef SL_TEXT_GRAMMAR_AUTOMATON_H
#define SL_TEXT_GRAMMAR_AUTOMATON_H

#include "text/grammar/budget.h"
#include "weights/metadata.h"

enum { SL_BEYOND_ASCII = 128, SL_SYMBOLS, SL_MAX_STATES = 4096, SL_UNBOUNDED = INT32_MAX };
enum { SL_DEAD_STATE, SL_FIRST_STATE, SL_NO_WAY = UINT16_MAX };

typedef struct {
    uint16_t next[SL_SYMBOLS]; /* dead, unless some string leads from there to acceptance */
    uint16_t distance;         /* in characters, to acceptance; or SL_NO_WAY */
    uint8_t run_classes, run;  /* it survives any `run` characters of these classes */
    bool accepts;
    bool elastic; /* it accepts, can go on, and so does every state that it leads to */
    bool settled; /* it accepts whatever known characters follow */
} sl_state;

typedef struct {
    int count;
    int farthest; /* of the distances but SL_NO_WAY */
    sl_state states[];
} sl_automaton;

/* An automaton whose states are still described by keys of `key_size` bytes. */
typedef struct {
    size_t key_size;
    const void *first_key;
    const uint8_t *like; /* NULL, or for each symbol one that is no larger and acts the same */
    /* Fills a zeroed `next`. False for a dead end. */
    bool (*step)(void *context, const void *key, int symbol, void *next);
    bool (*accepts)(void *context, const void *key);
    void *context;
} sl_blueprint;

/* These three give an automaton to free(), or NULL if it would pass SL_MAX_STATES or the budget. */

sl_automaton *sl_automaton_build(const sl_blueprint *blueprint, sl_budget *budget);
/* The strings of `a`, or of any kind if that is NULL, that are in `b` or that are not. */
sl_automaton *sl_automaton_filter(const sl_automaton *a, const sl_automaton *b, bool in_b,
                                  sl_budget *budget);
/* `a` without the paths that must end before `shortest` characters. It stops counting where any
 * length can be had, so its user must count too. */
sl_automaton *sl_automaton_prune(const sl_automaton *a, int32_t shortest, sl_budget *budget);

/* One of eight bits, for bytes that patterns tend to treat alike. */
uint8_t sl_class_of(uint8_t byte);

/* A character takes its step at its first byte. */
static inline uint16_t sl_automaton_step(const sl_automaton *a, uint16_t state, uint8_t byte) {
    if (byte < SL_BEYOND_ASCII) return a->states[state].next[byte];
    return byte < 0xC0 ? state : a->states[state].next[SL_BEYOND_ASCII];
}

/* False only if none of its strings has this character. */
bool sl_automaton_takes(const sl_automaton *a, uint8_t ascii, sl_budget *budget);

bool sl_has_line_separator(sl_string text);
/* Whether automata know every character of it. If not, the next one's answer is no proof. */
bool sl_is_known_text(sl_string text);
bool sl_automaton_accepts(const sl_automaton *a, sl_string text);

#endif
