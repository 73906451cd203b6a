/* Reads a JSON Schema as alternatives, each of which is some schemas that a value must satisfy at
 * once. That one form serves $ref, allOf and anyOf, whatever stands beside them. */
#ifndef SL_TEXT_GRAMMAR_SCHEMA_H
#define SL_TEXT_GRAMMAR_SCHEMA_H

#include "text/grammar/budget.h"
#include "text/grammar/keywords.h"

enum { SL_MAX_PARTS = 32 };

/* The first failure is kept, and whatever is asked later gets a quick and harmless answer. */
typedef struct {
    const json_t *root;
    bool strict;
    const char *subject; /* of messages */
    sl_budget *budget;
    sluice_status status;
    sluice_error *error;
} sl_schema;

/* Of the parts' keywords, $ref and allOf have been followed. Start from sl_anything(). */
typedef struct {
    unsigned types;     /* that the parts leave; none if no value can satisfy them */
    unsigned concerned; /* the types of which they may rule out some values */
    int count;
    uint64_t chosen; /* two bits a part: a branch of its anyOf, or of its oneOf, has been added */
    const json_t *parts[SL_MAX_PARTS];
} sl_conjunction;

static inline sl_conjunction sl_anything(void) {
    return (sl_conjunction){.types = SL_ALL_TYPES};
}

/* False once it has failed or spent its budget. */
bool sl_schema_spend(sl_schema *schema, size_t steps);
/* Fails with "SUBJECT: 'KEYWORD' at PATH FAULT", if the schema is strict. */
void sl_schema_refuse(sl_schema *schema, const json_t *part, const char *keyword,
                      const char *fault);
/* Fails with "SUBJECT has more than LIMIT THINGS", strict or not. */
void sl_schema_exceed(sl_schema *schema, int limit, const char *things);

/* `part` may be NULL. */
void sl_conjoin(sl_schema *schema, sl_conjunction *all, const json_t *part);
/* For an item of a list. It differs only in that a refusal can say where a null is. */
void sl_conjoin_item(sl_schema *schema, sl_conjunction *all, const json_t *list, size_t index);

/* What must hold for a property, or for one that is not declared if `name` has no data. */
sl_conjunction sl_property_of(sl_schema *schema, const sl_conjunction *object, sl_string name);

typedef void sl_alternative_visitor(void *context, const sl_conjunction *alternative);
/* Chooses a branch of each anyOf and oneOf, in every way. */
void sl_each_alternative(sl_schema *schema, const sl_conjunction *all,
                         sl_alternative_visitor *visit, void *context);

/* The first part that has the keyword, or NULL. */
const json_t *sl_part_with(const sl_conjunction *all, sl_keyword keyword);
/* The tightest bounds that the two keywords give. */
void sl_bounds_of(const sl_conjunction *all, sl_keyword lower, sl_keyword upper, int32_t *least,
                  int32_t *most);

/* A part with const or enum, or NULL; and its values in turn, until NULL. */
const json_t *sl_listing_part(const sl_conjunction *all);
const json_t *sl_listed_value(const json_t *part, size_t index);
/* Whether each const and enum of the parts allows a value. `source` is NULL, or lists it. */
bool sl_all_list(sl_schema *schema, const sl_conjunction *all, const json_t *value,
                 const json_t *source);

#endif
