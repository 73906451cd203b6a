#include "text/json_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/sizes.h"
#include "text/json_number.h"
#include "text/slice.h"
#include "text/unicode.h"

enum {
    HEX_DIGITS = 4,
    HIGH_SURROGATES = 0xD800,
    LOW_SURROGATES = 0xDC00,
    SURROGATES = 1024, /* of each kind */
    FIRST_PAIRED = 0x10000,
    REPLACEMENT_CHARACTER = 0xFFFD
};

/* The characters with short escapes, and the letters of those. The last two are only read. */
static const char ESCAPED[] = "\"\\\b\f\n\r\t/'", ESCAPES[] = "\"\\bfnrt/'";

void sl_json_escape(sl_buffer *out, sl_string text) {
    size_t start = 0;
    for (size_t at = 0; at < text.size; at++) {
        unsigned char byte = (unsigned char)text.data[at];
        if (byte >= ' ' && byte != '"' && byte != '\\') continue;
        char escape[sizeof "\\u0000"];
        const char *known = memchr(ESCAPED, byte, sizeof ESCAPED - 1);
        if (known)
            (void)snprintf(escape, sizeof escape, "\\%c", ESCAPES[known - ESCAPED]);
        else
            (void)snprintf(escape, sizeof escape, "\\u%04x", byte);
        sl_append(out, sl_slice(text, start, at));
        sl_buffer_append_text(out, escape);
        start = at + 1;
    }
    sl_append(out, sl_slice_from(text, start));
}

void sl_json_quote(sl_buffer *out, sl_string text) {
    sl_buffer_append_text(out, "\"");
    sl_json_escape(out, text);
    sl_buffer_append_text(out, "\"");
}

sl_string sl_json_skip_space(sl_string text) {
    while (text.size > 0 && sl_is_blank(text.data[0])) text = sl_slice_from(text, 1);
    return text;
}

static sl_json_result unexpected(sl_string text) {
    return text.size == 0 ? SL_JSON_CUT : SL_JSON_BAD;
}

static bool take_sign(sl_string *text, const char *sign) {
    *text = sl_json_skip_space(*text);
    return sl_take(text, sign);
}

bool sl_json_is_string(sl_string text) {
    return take_sign(&text, "\"") || take_sign(&text, "'");
}

/* The digits of a \u escape, or -1. */
static int32_t take_unit(sl_string *text) {
    char digits[HEX_DIGITS + 1] = {0};
    memcpy(digits, text->data, SL_MIN(text->size, HEX_DIGITS));
    size_t count = strspn(digits, "0123456789abcdefABCDEF");
    sl_take_bytes(text, count);
    return count == HEX_DIGITS ? (int32_t)strtol(digits, NULL, 16) : -1;
}

static bool is_among(int32_t unit, int32_t surrogates) {
    return unit >= surrogates && unit < surrogates + SURROGATES;
}

/* What follows a backslash, as a code point, or -1. */
static int32_t take_escape(sl_string *text) {
    const char *known = text->size ? memchr(ESCAPES, text->data[0], sizeof ESCAPES - 1) : NULL;
    if (known) {
        sl_take_bytes(text, 1);
        return ESCAPED[known - ESCAPES];
    }
    int32_t unit = sl_take(text, "u") ? take_unit(text) : -1;
    if (is_among(unit, LOW_SURROGATES)) return REPLACEMENT_CHARACTER;
    if (!is_among(unit, HIGH_SURROGATES)) return unit;
    sl_string ahead = *text;
    int32_t low = sl_take(&ahead, "\\u") ? take_unit(&ahead) : -1;
    if (!is_among(low, LOW_SURROGATES)) return REPLACEMENT_CHARACTER;
    *text = ahead;
    return FIRST_PAIRED + (unit - HIGH_SURROGATES) * SURROGATES + (low - LOW_SURROGATES);
}

typedef void appender(sl_buffer *out, sl_string text);

static sl_json_result take_characters(sl_string *text, appender *append, sl_buffer *out) {
    const char *quote = take_sign(text, "\"") ? "\"" : take_sign(text, "'") ? "'" : NULL;
    if (!quote) return unexpected(*text);
    for (;;) {
        size_t plain = 0;
        while (plain < text->size && text->data[plain] != *quote && text->data[plain] != '\\')
            plain++;
        append(out, sl_take_bytes(text, plain));
        if (sl_take(text, quote)) return SL_JSON_OK;
        int32_t point = sl_take(text, "\\") ? take_escape(text) : -1;
        if (point < 0) return unexpected(*text);
        uint8_t bytes[SL_UTF8_MAX_BYTES];
        size_t size = (size_t)utf8proc_encode_char(point, bytes);
        append(out, (sl_string){(const char *)bytes, size});
    }
}

sl_json_result sl_json_take_string(sl_string *text, sl_buffer *out) {
    return take_characters(text, sl_append, out);
}

static sl_json_result respell_string(sl_string *text, sl_buffer *out) {
    sl_buffer_append_text(out, "\"");
    sl_json_result result = take_characters(text, sl_json_escape, out);
    if (result == SL_JSON_OK) sl_buffer_append_text(out, "\"");
    return result;
}

static sl_json_result respell_word(sl_string *text, sl_buffer *out) {
    static const char *const words[][2] = {
        {"true", "true"}, {"false", "false"}, {"null", "null"}, {"none", "null"}};
    for (size_t i = 0; i < SL_COUNT(words); i++) {
        size_t size = strlen(words[i][0]);
        if (strncasecmp(text->data, words[i][0], SL_MIN(size, text->size)) != 0) continue;
        if (text->size < size) return SL_JSON_CUT;
        sl_take_bytes(text, size);
        sl_buffer_append_text(out, words[i][1]);
        return SL_JSON_OK;
    }
    return SL_JSON_BAD;
}

/* Takes the comma before an item, or the closing bracket. False unless an item is next. */
static bool take_item(sl_string *text, size_t index, const char *closing, sl_json_result *result) {
    *result = SL_JSON_OK;
    if (take_sign(text, closing)) return false;
    if (index > 0 && !take_sign(text, ",")) *result = unexpected(*text);
    return *result == SL_JSON_OK;
}

bool sl_json_take_key(sl_string *text, size_t index, sl_buffer *key, sl_json_result *result) {
    if (index == 0 && !take_sign(text, "{")) {
        *result = unexpected(*text);
        return false;
    }
    if (!take_item(text, index, "}", result)) return false;
    sl_buffer_truncate(key, 0);
    *result = sl_json_take_string(text, key);
    if (*result == SL_JSON_OK && !take_sign(text, ":")) *result = unexpected(*text);
    return *result == SL_JSON_OK;
}

static sl_json_result respell_value(sl_string *text, int depth, sl_buffer *out);

static sl_json_result respell_key(sl_string *text, sl_buffer *out) {
    sl_json_result result = respell_string(text, out);
    if (result != SL_JSON_OK) return result;
    sl_buffer_append_text(out, ": ");
    return take_sign(text, ":") ? SL_JSON_OK : unexpected(*text);
}

static sl_json_result respell_items(sl_string *text, int depth, sl_buffer *out) {
    if (depth == SL_MAX_JSON_DEPTH) return SL_JSON_BAD;
    bool is_object = text->data[0] == '{';
    const char *closing = is_object ? "}" : "]";
    sl_append(out, sl_take_bytes(text, 1));
    sl_json_result result;
    for (size_t i = 0; take_item(text, i, closing, &result); i++) {
        if (i > 0) sl_buffer_append_text(out, ", ");
        if (is_object) result = respell_key(text, out);
        if (result == SL_JSON_OK) result = respell_value(text, depth + 1, out);
        if (result != SL_JSON_OK) break;
    }
    if (result == SL_JSON_OK) sl_buffer_append_text(out, closing);
    return result;
}

static sl_json_result respell_value(sl_string *text, int depth, sl_buffer *out) {
    *text = sl_json_skip_space(*text);
    if (text->size == 0) return SL_JSON_CUT;
    char first = text->data[0];
    if (first == '{' || first == '[') return respell_items(text, depth, out);
    if (first == '"' || first == '\'') return respell_string(text, out);
    if (first == '-' || (first >= '0' && first <= '9')) return sl_json_take_number(text, out);
    return respell_word(text, out);
}

sl_json_result sl_json_take_value(sl_string *text, sl_buffer *out) {
    return respell_value(text, 0, out);
}

sl_json_result sl_json_respell(sl_string text, sl_buffer *out) {
    sl_json_result result = sl_json_take_value(&text, out);
    return result == SL_JSON_OK && sl_json_skip_space(text).size > 0 ? SL_JSON_BAD : result;
}

sl_json_result sl_json_write(sl_buffer *out, const json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);
    sl_json_result result = text ? sl_json_respell(sl_string_of(text), out) : SL_JSON_OK;
    out->failed |= !text;
    free(text);
    return result;
}
