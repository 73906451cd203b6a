/* oneOf is anyOf where no value can satisfy two branches. */
#ifndef SL_TEXT_GRAMMAR_EXCLUSIVE_H
#define SL_TEXT_GRAMMAR_EXCLUSIVE_H

#include "text/grammar/schema.h"

/* True only if their types, their listed values or a required property tell the branches apart,
 * among the values that satisfy `all`. */
bool sl_are_exclusive(sl_schema *schema, const sl_conjunction *all, const json_t *branches);

#endif
