#include "text/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "text/slice.h"

enum {
    /* Characters below this one are in NFC and never join the character before them. */
    FIRST_COMBINING = 0x300,
    /* Neither does this one, but some versions of utf8proc drop it after a Hangul syllable. */
    HANGUL_O_YAE = 0x11A7,
    MAX_DECOMPOSITION = 4,
    CODE_POINT_BITS = 21,
    CLASS_SHIFT = 56
};

int32_t sl_utf8_take(sl_string *text) {
    if (text->size == 0) return -1;
    int32_t point;
    ssize_t size = utf8proc_iterate((const uint8_t *)text->data, (ssize_t)text->size, &point);
    if (size < 0) return -1;
    *text = sl_slice_from(*text, (size_t)size);
    return point;
}

static size_t ascii_bytes(sl_string text) {
    size_t count = 0;
    while (count < text.size && (uint8_t)text.data[count] <= INT8_MAX) count++;
    return count;
}

sluice_status sl_utf8_check(sl_string text, const char *name, sluice_error *error) {
    sl_string rest = text;
    do sl_take_bytes(&rest, ascii_bytes(rest));
    while (sl_utf8_take(&rest) >= 0);
    if (rest.size == 0) return SLUICE_OK;
    return sl_fail(error, SLUICE_ERR_ARGUMENT, "%s is not UTF-8: byte 0x%02X at offset %zu", name,
                   (uint8_t)rest.data[0], text.size - rest.size);
}

static bool is_space(int32_t point) {
    const utf8proc_property_t *property = utf8proc_get_property(point);
    return property->category == UTF8PROC_CATEGORY_ZS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
           property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static bool is_continuation(char byte) {
    return ((uint8_t)byte & 0xC0) == 0x80;
}

sl_string sl_trim(sl_string text) {
    for (sl_string rest = text; rest.size > 0 && is_space(sl_utf8_take(&rest));) text = rest;
    while (text.size > 0) {
        size_t start = text.size - 1;
        while (start > 0 && is_continuation(text.data[start])) start--;
        sl_string last = sl_slice_from(text, start);
        if (!is_space(sl_utf8_take(&last))) break;
        text.size = start;
    }
    return text.size ? text : sl_string_of("");
}

static uint64_t combining_class(int32_t point) {
    return (uint64_t)utf8proc_get_property(point)->combining_class;
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* A stable sort by combining class. utf8proc's own takes quadratic time on a long run of marks. */
static bool sort_marks(int32_t *marks, size_t count) {
    uint64_t *keys = calloc(count, sizeof *keys);
    if (!keys) return false;
    for (uint64_t i = 0; i < count; i++)
        keys[i] =
            combining_class(marks[i]) << CLASS_SHIFT | i << CODE_POINT_BITS | (uint64_t)marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1u << CODE_POINT_BITS) - 1));
    free(keys);
    return true;
}

static bool order_canonically(int32_t *points, size_t count) {
    for (size_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && combining_class(points[end]) != 0;) end++;
        if (end - start > 1 && !sort_marks(points + start, end - start)) return false;
    }
    return true;
}

/* `scratch` receives the decomposed code points, which utf8proc then composes in place. */
static bool append_composed(sl_buffer *out, sl_string run, sl_buffer *scratch) {
    sl_buffer_truncate(scratch, 0);
    for (int32_t point; (point = sl_utf8_take(&run)) >= 0;) {
        int32_t parts[MAX_DECOMPOSITION];
        ssize_t count =
            utf8proc_decompose_char(point, parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
        sl_buffer_append(scratch, parts, (size_t)count * sizeof *parts);
    }
    int32_t *points = (int32_t *)(void *)scratch->data;
    size_t count = scratch->size / sizeof *points;
    if (scratch->failed || !order_canonically(points, count)) return false;
    ssize_t size = utf8proc_reencode(points, (ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    sl_buffer_append(out, points, (size_t)size);
    return true;
}

/* Takes one character and all that follow it and could interact with it. */
static sl_string take_run(sl_string *text) {
    sl_string whole = *text;
    sl_utf8_take(text);
    sl_string ahead = *text;
    for (int32_t point; (point = sl_utf8_take(&ahead)) >= FIRST_COMBINING && point != HANGUL_O_YAE;)
        *text = ahead;
    return sl_slice(whole, 0, whole.size - text->size);
}

sluice_status sl_append_nfc(sl_buffer *out, sl_string text, sluice_error *error) {
    sl_buffer scratch = {0};
    bool ok = true;
    while (ok && text.size > 0) {
        size_t plain = ascii_bytes(text); /* of which only the last can join what follows */
        if (plain > 1) sl_append(out, sl_take_bytes(&text, plain - 1));
        sl_string run = take_run(&text);
        if (run.size == 1)
            sl_buffer_append(out, run.data, 1);
        else
            ok = append_composed(out, run, &scratch);
    }
    sl_buffer_free(&scratch);
    return ok && !out->failed ? SLUICE_OK : sl_out_of_memory(error);
}
