/* The regular part of ECMAScript's patterns, as JSON Schema uses them: a match may lie anywhere. */
#ifndef SL_TEXT_GRAMMAR_PATTERN_H
#define SL_TEXT_GRAMMAR_PATTERN_H

#include "text/grammar/automaton.h"

typedef struct {
    sl_automaton *automaton;   /* to free(); NULL if the pattern is too large or not understood */
    int32_t shortest, longest; /* a string's length must be within these too */
} sl_pattern;

sl_pattern sl_pattern_compile(sl_string source, sl_budget *budget);

/* What stands for a value of "format". */
typedef struct {
    const char *name, *pattern;
    int32_t longest;
} sl_format;

/* NULL for one that cannot be enforced. */
const sl_format *sl_format_named(sl_string name);

#endif
