/* What a schema lets a string be. */
#ifndef SL_TEXT_GRAMMAR_STRINGS_H
#define SL_TEXT_GRAMMAR_STRINGS_H

#include "text/grammar/compiler.h"

/* Its automaton has not been pruned, and its style is not set. */
sl_text_rule sl_strings_of(sl_compiler *c, const sl_conjunction *all);
bool sl_strings_have(const sl_text_rule *strings, sl_string text);
/* Takes out those that match a pattern, which must be one that compiles. */
void sl_strings_remove(sl_compiler *c, sl_text_rule *strings, sl_string pattern);
/* The rule for one of them, with its quotes if the style has any. */
sl_rule_id sl_strings_rule(sl_compiler *c, sl_text_rule strings, sl_text_style style);

static inline sl_text_style sl_string_style(sl_form form) {
    return form == SL_FORM_JSON        ? SL_TEXT_JSON
           : form == SL_FORM_PARAMETER ? SL_TEXT_RAW
                                       : SL_TEXT_JSON_IN_XML;
}

#endif
