/* The keywords of JSON Schema that are enforced, and the shapes that their values must have. */
#ifndef SL_TEXT_GRAMMAR_KEYWORDS_H
#define SL_TEXT_GRAMMAR_KEYWORDS_H

#include "text/tools.h"

/* Sets of types extend those of tools.h. Without this bit, SL_JSON_NUMBER means integers. */
enum { SL_JSON_FRACTION = SL_JSON_ANY + 1, SL_ALL_TYPES = SL_JSON_ANY | SL_JSON_FRACTION };

typedef enum {
    SL_KEY_TYPE,
    SL_KEY_ENUM,
    SL_KEY_CONST,
    SL_KEY_REF,
    SL_KEY_ALL_OF,
    SL_KEY_ANY_OF,
    SL_KEY_ONE_OF,
    SL_KEY_NOT,
    SL_KEY_MIN_LENGTH,
    SL_KEY_MAX_LENGTH,
    SL_KEY_PATTERN,
    SL_KEY_FORMAT,
    SL_KEY_MINIMUM,
    SL_KEY_EXCLUSIVE_MINIMUM,
    SL_KEY_MAXIMUM,
    SL_KEY_EXCLUSIVE_MAXIMUM,
    SL_KEY_ITEMS,
    SL_KEY_PREFIX_ITEMS,
    SL_KEY_ADDITIONAL_ITEMS,
    SL_KEY_MIN_ITEMS,
    SL_KEY_MAX_ITEMS,
    SL_KEY_PROPERTIES,
    SL_KEY_REQUIRED,
    SL_KEY_ADDITIONAL_PROPERTIES,
    SL_KEY_PROPERTY_NAMES,
    SL_KEYWORDS
} sl_keyword;

/* SL_KEYWORDS for any other name. */
sl_keyword sl_keyword_named(const char *name);
/* The types whose values it can rule out. */
unsigned sl_keyword_concerns(sl_keyword keyword);
/* NULL if the schema lacks it, or gives it a value that cannot be enforced. */
const json_t *sl_keyword_in(const json_t *schema, sl_keyword keyword);

/* Whether a member of a schema says nothing about what is valid. */
bool sl_is_annotation(const char *name, const json_t *value, bool at_root);

/* For the value of "type"; none if that is malformed. */
unsigned sl_types_named(const json_t *names);
unsigned sl_type_of(const json_t *value);

/* Exact for integers too. */
static inline long double sl_number_of(const json_t *value) {
    return json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
}

#endif
