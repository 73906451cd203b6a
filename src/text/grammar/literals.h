/* The values that const and enum list, as far as the keywords beside them allow. */
#ifndef SL_TEXT_GRAMMAR_LITERALS_H
#define SL_TEXT_GRAMMAR_LITERALS_H

#include "text/grammar/compiler.h"

/* Appends them to the array `values`, for an alternative that has such a list. */
void sl_collect_literals(sl_compiler *c, const sl_conjunction *all, unsigned types, json_t *values);

/* The rule for any one of the values. Raw strings must be among `raw`, unless that is NULL. */
sl_rule_id sl_literals_rule(sl_compiler *c, const json_t *values, sl_form form,
                            const sl_automaton *raw);

#endif
