/* Turns one schema into rules. values.c chooses among alternatives and types; literals.c,
 * strings.c, arrays.c and objects.c build the rest. */
#ifndef SL_TEXT_GRAMMAR_COMPILER_H
#define SL_TEXT_GRAMMAR_COMPILER_H

#include "text/grammar/rules.h"
#include "text/grammar/schema.h"

/* How a value is written. */
typedef enum {
    SL_FORM_JSON,
    SL_FORM_JSON_IN_XML,
    SL_FORM_PARAMETER, /* strings are raw, and a line feed follows */
    SL_FORM_PARAMETERS /* an object, as the tags of a call up to </function> */
} sl_form;

typedef struct {
    sl_grammar *grammar;
    sl_schema schema;
    const json_t *function; /* whose parameters these are, or NULL */
    json_t *values;         /* the rules of those that have been asked for, by their bytes */
    sl_buffer waiting;      /* those that have yet to be built */
    json_t *patterns;       /* indices into `compiled`, by source */
    sl_buffer compiled;
    sl_tool_memo memo;
} sl_compiler;

/* Adds the rules for the values of `types` that satisfy the schema. It fails, strict or not, if
 * that is too large or nothing satisfies it, and then leaves rules behind that nothing refers to.
 */
sluice_status sl_compile_schema(sl_grammar *grammar, sl_schema schema, const json_t *function,
                                sl_form form, unsigned types, sl_rule_id *rule);

/* For a value inside another. It is built later, and only once, which is what ends recursion. */
sl_rule_id sl_inner_value(sl_compiler *c, const sl_conjunction *all, sl_form form);
/* `kinds` are those that the reply parser will read it as. */
sl_rule_id sl_parameter_value(sl_compiler *c, const sl_conjunction *all, unsigned kinds);
sl_rule_id sl_key_value(sl_compiler *c, const sl_conjunction *all, sl_form form);
/* Whether a string satisfies the schemas. */
bool sl_allows_string(sl_compiler *c, const sl_conjunction *all, sl_string text);

/* The rest take one alternative. */
sl_rule_id sl_array_rule(sl_compiler *c, const sl_conjunction *all, sl_form form);
sl_rule_id sl_object_rule(sl_compiler *c, const sl_conjunction *all, sl_form form);

#endif
