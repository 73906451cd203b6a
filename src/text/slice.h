/* Searching and cutting borrowed strings, which may hold NUL. Only sl_append copies. */
#ifndef SL_TEXT_SLICE_H
#define SL_TEXT_SLICE_H

#include <jansson.h>
#include <string.h>

#include "base/buffer.h"
#include "weights/metadata.h"

/* The arguments of a "%.*s" that quotes a string from a file in a message. */
#define SL_QUOTED(text) (int)((text).size < 80 ? (text).size : 80), (text).data

static inline sl_string sl_string_of(const char *text) {
    return (sl_string){text, strlen(text)};
}

static inline sl_string sl_string_of_buffer(const sl_buffer *buffer) {
    return (sl_string){buffer->data ? buffer->data : "", buffer->size};
}

/* Empty when `json` is not a string. */
static inline sl_string sl_string_of_json(const json_t *json) {
    return (sl_string){json_is_string(json) ? json_string_value(json) : "",
                       json_string_length(json)};
}

/* An absent string has no data, and C forbids adding even 0 to NULL. */
static inline sl_string sl_slice(sl_string text, size_t from, size_t to) {
    return (sl_string){from ? text.data + from : text.data, to - from};
}

static inline sl_string sl_slice_from(sl_string text, size_t from) {
    return sl_slice(text, from, text.size);
}

static inline bool sl_strings_equal(sl_string a, sl_string b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool sl_starts_with(sl_string text, sl_string start) {
    return text.size >= start.size && sl_strings_equal(sl_slice(text, 0, start.size), start);
}

static inline bool sl_ends_with(sl_string text, sl_string end) {
    return text.size >= end.size &&
           sl_strings_equal(sl_slice_from(text, text.size - end.size), end);
}

/* Takes the first `size` bytes off `text`, and returns them. */
static inline sl_string sl_take_bytes(sl_string *text, size_t size) {
    sl_string taken = sl_slice(*text, 0, size);
    *text = sl_slice_from(*text, size);
    return taken;
}

/* Takes `start` off `text`, if it is there. */
static inline bool sl_take(sl_string *text, const char *start) {
    if (!sl_starts_with(*text, sl_string_of(start))) return false;
    sl_take_bytes(text, strlen(start));
    return true;
}

static inline void sl_append(sl_buffer *buffer, sl_string text) {
    sl_buffer_append(buffer, text.data, text.size);
}

/* White space as JSON and XML have it. */
static inline bool sl_is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline sl_string sl_without_last_blanks(sl_string text) {
    while (text.size > 0 && sl_is_blank(text.data[text.size - 1])) text.size--;
    return text;
}

/* What precedes the first `part`; all of `text` when there is none. */
static inline sl_string sl_before_first(sl_string text, const char *part) {
    const char *found = text.size ? memmem(text.data, text.size, part, strlen(part)) : NULL;
    return found ? sl_slice(text, 0, (size_t)(found - text.data)) : text;
}

static inline bool sl_contains(sl_string text, const char *part) {
    return sl_before_first(text, part).size < text.size;
}

/* What follows the first `part`; all of `text` when there is none. */
static inline sl_string sl_after_first(sl_string text, const char *part) {
    size_t at = sl_before_first(text, part).size;
    return at < text.size ? sl_slice_from(text, at + strlen(part)) : text;
}

/* What follows the last `part`; all of `text` when there is none. */
static inline sl_string sl_after_last(sl_string text, const char *part) {
    while (sl_contains(text, part)) text = sl_after_first(text, part);
    return text;
}

#endif
