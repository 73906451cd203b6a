/* No decimal point goes to strtod or is read from snprintf, because theirs is the locale's. */
#include "text/json_number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "text/slice.h"

enum {
    /* Python writes a float without an exponent when the exponent would be between these. */
    LOWEST_PLAIN_EXPONENT = -4,
    HIGHEST_PLAIN_EXPONENT = 15,
    HUGE_EXPONENT = 1000000000,
    SPELLING_BYTES = 48
};

typedef struct {
    sl_string whole, fraction;
    long exponent;
} number;

/* The value is digits * 10^exponent. */
typedef struct {
    unsigned long long digits;
    int exponent;
} decimal;

static sl_string take_digits(sl_string *text) {
    size_t count = 0;
    while (count < text->size && text->data[count] >= '0' && text->data[count] <= '9') count++;
    return sl_take_bytes(text, count);
}

static bool take_exponent(sl_string *text, long *exponent) {
    bool negative = !sl_take(text, "+") && sl_take(text, "-");
    sl_string digits = take_digits(text);
    for (size_t i = 0; i < digits.size; i++)
        *exponent = SL_MIN(*exponent * 10 + digits.data[i] - '0', HUGE_EXPONENT);
    if (negative) *exponent = -*exponent;
    return digits.size > 0;
}

/* Uses the end of `scratch`, and leaves it as it was. */
static double value_of(const number *parts, sl_buffer *scratch) {
    char exponent[SPELLING_BYTES];
    (void)snprintf(exponent, sizeof exponent, "e%ld", parts->exponent - (long)parts->fraction.size);
    size_t start = scratch->size;
    sl_append(scratch, parts->whole);
    sl_append(scratch, parts->fraction);
    sl_buffer_append_text(scratch, exponent);
    double value = scratch->failed ? 0 : strtod(scratch->data + start, NULL);
    sl_buffer_truncate(scratch, start);
    return value;
}

static decimal rounded(double value, int digits) {
    char text[SPELLING_BYTES];
    (void)snprintf(text, sizeof text, "%.*e", digits - 1, value);
    decimal result = {0};
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at >= '0' && *at <= '9') result.digits = result.digits * 10 + (unsigned)(*at - '0');
    result.exponent = (int)strtol(at + 1, NULL, 10) - (digits - 1);
    return result;
}

static bool reads_as(decimal candidate, double value) {
    char text[SPELLING_BYTES];
    (void)snprintf(text, sizeof text, "%llue%d", candidate.digits, candidate.exponent);
    return strtod(text, NULL) == value;
}

/* Doubles lie twice as far apart above a power of two as below it, so there the decimal above can
 * read back when the nearest does not. The digits may end in zeros. */
static decimal shortest(double value) {
    for (int digits = isnormal(value) ? DBL_DIG : 1; digits < DBL_DECIMAL_DIG; digits++) {
        decimal nearest = rounded(value, digits), above = {nearest.digits + 1, nearest.exponent};
        if (reads_as(nearest, value)) return nearest;
        if (reads_as(above, value)) return above;
    }
    return rounded(value, DBL_DECIMAL_DIG);
}

static void append_float(sl_buffer *out, double value) {
    static const char zeros[] = "000000000000000";
    decimal best = shortest(value);
    for (; best.digits > 0 && best.digits % 10 == 0; best.digits /= 10) best.exponent++;
    char digits[SPELLING_BYTES / 2], text[SPELLING_BYTES];
    int count = snprintf(digits, sizeof digits, "%llu", best.digits);
    int exponent = best.exponent + count - 1, point = exponent + 1;
    if (exponent < LOWEST_PLAIN_EXPONENT || exponent > HIGHEST_PLAIN_EXPONENT)
        (void)snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "",
                       digits + 1, exponent);
    else if (point <= 0)
        (void)snprintf(text, sizeof text, "0.%.*s%s", -point, zeros, digits);
    else if (point < count)
        (void)snprintf(text, sizeof text, "%.*s.%s", point, digits, digits + point);
    else
        (void)snprintf(text, sizeof text, "%s%.*s.0", digits, point - count, zeros);
    sl_buffer_append_text(out, text);
}

sl_json_result sl_json_take_number(sl_string *text, sl_buffer *out) {
    sl_string all = *text;
    bool negative = sl_take(text, "-");
    number parts = {take_digits(text), .fraction = sl_string_of("")};
    bool valid = parts.whole.size > 0, is_float = false;
    if (parts.whole.size > 1 && parts.whole.data[0] == '0') return SL_JSON_BAD;
    if (valid && sl_take(text, ".")) {
        parts.fraction = take_digits(text);
        valid = parts.fraction.size > 0;
        is_float = true;
    }
    if (valid && (sl_take(text, "e") || sl_take(text, "E"))) {
        valid = take_exponent(text, &parts.exponent);
        is_float = true;
    }
    if (!valid) return text->size == 0 ? SL_JSON_CUT : SL_JSON_BAD;

    sl_string written = sl_slice(all, 0, all.size - text->size);
    double value = is_float ? value_of(&parts, out) : 0;
    if (is_float && isfinite(value)) {
        if (negative) sl_buffer_append_text(out, "-");
        append_float(out, value);
    } else { /* for a float that overflows Python would write Infinity, which is no JSON */
        sl_append(out, sl_string_is(written, "-0") ? parts.whole : written);
    }
    return SL_JSON_OK;
}
