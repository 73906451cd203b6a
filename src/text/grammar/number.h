/* Follows a number byte by byte, and takes a digit only if some number in range begins so. */
#ifndef SL_TEXT_GRAMMAR_NUMBER_H
#define SL_TEXT_GRAMMAR_NUMBER_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* In units of 10^-18. */
__extension__ typedef __int128 sl_fixed;

typedef enum {
    SL_NUMBER_INTEGER,
    SL_NUMBER_DECIMAL, /* may have an exponent too, until it is given a bound */
    SL_NUMBER_PYTHON   /* only decimals that Python would write back the same */
} sl_number_style;

typedef struct {
    sl_fixed lowest, highest; /* both allowed; none is if they have crossed */
    sl_number_style style;
    bool bounded;
} sl_number_rule;

/* A zeroed cursor is at the start. */
typedef struct {
    uint64_t whole, fraction;
    uint16_t part, digits; /* the latter of the fraction or of the exponent */
    uint16_t negative, unfinished;
} sl_number_cursor;

sl_number_rule sl_number_rule_of(sl_number_style style);
void sl_number_limit(sl_number_rule *rule, const json_t *bound, bool is_upper, bool exclusive);

/* False, and the cursor spoiled, unless the number can be completed after this byte. */
bool sl_number_take(const sl_number_rule *rule, sl_number_cursor *cursor, uint8_t byte);
bool sl_number_may_end(const sl_number_rule *rule, const sl_number_cursor *cursor);

#endif
