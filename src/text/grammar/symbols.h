/* The parts of a pattern that stand for one character: literals, escapes, the dot and classes. */
#ifndef SL_TEXT_GRAMMAR_SYMBOLS_H
#define SL_TEXT_GRAMMAR_SYMBOLS_H

#include "text/grammar/automaton.h"

typedef struct {
    bool has[SL_SYMBOLS];
} sl_symbols;

/* Takes one such part off `source`. False if something else is there. Beyond ASCII, \s holds only
 * some characters, and dialects differ on \d and \w; where that leaves a doubt, `generous` says
 * whether to have them all or none. */
bool sl_symbols_take(sl_string *source, bool generous, sl_symbols *symbols);

#endif
