/* The plain reference: JSON Schema checked keyword by keyword, with nothing of the compiler's. */
#ifndef TESTS_TEXT_GRAMMAR_VALIDATOR_H
#define TESTS_TEXT_GRAMMAR_VALIDATOR_H

#include <jansson.h>
#include <stdbool.h>

/* Knows the keywords that random_schema() uses, and references into the root's $defs. */
bool validates(const json_t *root, const json_t *value);

#endif
