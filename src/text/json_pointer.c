#include "text/json_pointer.h"

#include <ctype.h>
#include <stdlib.h>

enum { END = -1 };

/* A '%' that begins no escape stands for itself, as many writers of schemas escape nothing. */
static int take_byte(sl_string *text) {
    if (text->size == 0) return END;
    const unsigned char *at = (const unsigned char *)text->data;
    bool escaped = text->size >= 3 && at[0] == '%' && isxdigit(at[1]) && isxdigit(at[2]);
    sl_take_bytes(text, escaped ? 3 : 1);
    return escaped ? (int)strtol((char[]){(char)at[1], (char)at[2], '\0'}, NULL, 16) : at[0];
}

static bool take_if(sl_string *text, int byte) {
    sl_string rest = *text;
    if (take_byte(&rest) != byte) return false;
    *text = rest;
    return true;
}

static const json_t *item_at(const json_t *array, const char *step, size_t size) {
    bool is_index = size > 0 && strspn(step, "0123456789") == size && (size == 1 || *step != '0');
    return is_index ? json_array_get(array, strtoul(step, NULL, 10)) : NULL;
}

/* Takes a step off `pointer`, and leaves the '/' after it. */
static const json_t *step_into(const json_t *json, sl_string *pointer) {
    char step[SL_MAX_STEP_BYTES + 1];
    size_t size = 0;
    sl_string rest = *pointer;
    for (int byte; (byte = take_byte(&rest)) != END && byte != '/'; *pointer = rest) {
        if (size == SL_MAX_STEP_BYTES) return NULL;
        if (byte == '~' && !take_if(&rest, '0') && take_if(&rest, '1')) byte = '/';
        step[size++] = (char)byte;
    }
    step[size] = '\0';
    return json_is_array(json) ? item_at(json, step, size) : json_object_getn(json, step, size);
}

const json_t *sl_pointer_follow(const json_t *root, sl_string pointer) {
    const json_t *json = sl_take(&pointer, "#") ? root : NULL;
    while (json && take_if(&pointer, '/')) json = step_into(json, &pointer);
    return pointer.size == 0 ? json : NULL;
}

void sl_pointer_append(sl_buffer *pointer, const char *key) {
    sl_buffer_append_text(pointer, "/");
    for (;;) {
        size_t plain = strcspn(key, "~/%");
        sl_buffer_append(pointer, key, plain);
        key += plain;
        if (*key == '\0') return;
        sl_buffer_append_text(pointer, *key == '~' ? "~0" : *key == '/' ? "~1" : "%25");
        key++;
    }
}
