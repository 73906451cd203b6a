#include "text/grammar/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"

enum {
    PLACES = 18,
    WHOLE_DIGITS = 19,
    EXACT_DIGITS = 15, /* a double holds these, so a number with more gets no fraction */
    PYTHON_PLACES = 4, /* below these it would write an exponent */
    EXPONENT_DIGITS = 2,
    SPELLING_BYTES = 48
};

enum { START, WHOLE, FRACTION, EXPONENT_SIGN, EXPONENT };

static uint64_t power_of_ten(int exponent) {
    uint64_t power = 1;
    while (exponent-- > 0) power *= 10;
    return power;
}

static const sl_fixed ONE = 1000000000000000000;

static int places_of(sl_number_style style) {
    return style == SL_NUMBER_INTEGER ? 0 : style == SL_NUMBER_PYTHON ? PYTHON_PLACES : PLACES;
}

static sl_fixed unit_of(sl_number_style style) {
    return power_of_ten(PLACES - places_of(style));
}

sl_number_rule sl_number_rule_of(sl_number_style style) {
    int digits = style == SL_NUMBER_PYTHON ? EXACT_DIGITS - PYTHON_PLACES : WHOLE_DIGITS;
    sl_fixed highest = (power_of_ten(digits) - 1) * ONE;
    return (sl_number_rule){-highest, highest, .style = style};
}

/* Reading a decimal rounds it, but never past a decimal that reads as `value` itself. */
static sl_fixed decimal_from(double value) {
    char text[SPELLING_BYTES];
    int places = -1;
    bool exact = false;
    while (!exact && places < PLACES) {
        (void)snprintf(text, sizeof text, "%.*f", ++places, value);
        exact = strtod(text, NULL) == value;
    }
    sl_fixed digits = 0;
    for (const char *at = text; *at; at++)
        if (*at >= '0' && *at <= '9') digits = digits * 10 + (*at - '0');
    digits *= power_of_ten(PLACES - places);
    return (value < 0 ? -digits : digits) + (strtod(text, NULL) < value);
}

/* The least number that a lower bound allows. `sign` is -1 to mirror an upper bound. */
static sl_fixed least_for(const json_t *bound, int sign, bool exclusive) {
    double value = sign * json_number_value(bound), huge = (double)power_of_ten(WHOLE_DIGITS);
    if (fabs(value) < (double)power_of_ten(EXACT_DIGITS))
        return decimal_from(exclusive ? nextafter(value, INFINITY) : value);
    if (json_is_integer(bound))
        return ((sl_fixed)json_integer_value(bound) * sign + exclusive) * ONE;
    value = fmin(fmax(value, -huge), huge);
    return ((sl_fixed)ceil(value) + exclusive) * ONE;
}

void sl_number_limit(sl_number_rule *rule, const json_t *bound, bool is_upper, bool exclusive) {
    sl_fixed least = least_for(bound, is_upper ? -1 : 1, exclusive), unit = unit_of(rule->style);
    least = (least / unit + (least % unit > 0)) * unit;
    if (is_upper)
        rule->highest = SL_MIN(rule->highest, -least);
    else
        rule->lowest = SL_MAX(rule->lowest, least);
    rule->bounded = true;
}

/* Whether the range has a magnitude from `from` to below `to`, with the cursor's sign. There is no
 * negative zero. */
static bool overlaps(const sl_number_rule *rule, const sl_number_cursor *c, sl_fixed from,
                     sl_fixed to) {
    sl_fixed least = c->negative ? SL_MAX(-rule->highest, unit_of(rule->style)) : rule->lowest;
    sl_fixed most = c->negative ? -rule->lowest : rule->highest;
    return SL_MAX(from, least) <= SL_MIN(to - 1, most);
}

static sl_fixed magnitude_of(const sl_number_cursor *c) {
    return c->whole * ONE + c->fraction;
}

static bool take_whole_digit(const sl_number_rule *rule, sl_number_cursor *c, int digit) {
    sl_fixed limit = power_of_ten(WHOLE_DIGITS) * ONE;
    if (c->part == WHOLE && (c->whole == 0 || magnitude_of(c) * 10 >= limit)) return false;
    c->part = WHOLE;
    c->whole = c->whole * 10 + (uint64_t)digit;
    if (c->whole == 0) return overlaps(rule, c, 0, ONE);
    for (sl_fixed from = magnitude_of(c), span = ONE; from < limit; from *= 10, span *= 10)
        if (overlaps(rule, c, from, from + span)) return true;
    return false;
}

static bool take_fraction_digit(const sl_number_rule *rule, sl_number_cursor *c, int digit) {
    if (c->digits == places_of(rule->style)) return false;
    uint64_t span = power_of_ten(PLACES - ++c->digits);
    c->fraction += (uint64_t)digit * span;
    c->unfinished = rule->style == SL_NUMBER_PYTHON && digit == 0 && c->digits > 1;
    sl_fixed from = magnitude_of(c);
    return overlaps(rule, c, c->unfinished ? from + unit_of(rule->style) : from, from + span);
}

static bool take_digit(const sl_number_rule *rule, sl_number_cursor *c, int digit) {
    c->unfinished = false;
    if (c->part <= WHOLE) return take_whole_digit(rule, c, digit);
    if (c->part == FRACTION) return take_fraction_digit(rule, c, digit);
    c->part = EXPONENT;
    return ++c->digits <= EXPONENT_DIGITS;
}

static bool start_part(sl_number_cursor *c, int part) {
    c->part = (uint16_t)part;
    c->digits = 0;
    c->unfinished = true;
    return true;
}

bool sl_number_take(const sl_number_rule *rule, sl_number_cursor *c, uint8_t byte) {
    if (byte >= '0' && byte <= '9') return take_digit(rule, c, byte - '0');
    if (c->part == EXPONENT_SIGN) return (byte == '+' || byte == '-') && start_part(c, EXPONENT);
    if (byte == '-' && c->part == START && !c->negative) {
        c->negative = true;
        return overlaps(rule, c, 0, power_of_ten(WHOLE_DIGITS) * ONE);
    }
    if (byte == '.')
        return c->part == WHOLE && rule->style != SL_NUMBER_INTEGER &&
               c->whole < power_of_ten(EXACT_DIGITS) &&
               overlaps(rule, c, magnitude_of(c), magnitude_of(c) + ONE) && start_part(c, FRACTION);
    return (byte == 'e' || byte == 'E') && rule->style == SL_NUMBER_DECIMAL && !rule->bounded &&
           c->part != EXPONENT && sl_number_may_end(rule, c) && start_part(c, EXPONENT_SIGN);
}

bool sl_number_may_end(const sl_number_rule *rule, const sl_number_cursor *c) {
    return c->part != START && !c->unfinished &&
           overlaps(rule, c, magnitude_of(c), magnitude_of(c) + 1);
}
