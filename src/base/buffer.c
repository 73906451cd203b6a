#include "base/buffer.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

static bool make_room(sl_buffer *buffer, size_t more) {
    if (more >= SIZE_MAX / 2 - buffer->size) return false;
    size_t needed = buffer->size + more + 1;
    if (needed <= buffer->capacity) return true;
    size_t capacity = buffer->capacity ? buffer->capacity : FIRST_CAPACITY;
    while (capacity < needed) capacity *= 2;
    char *data = realloc(buffer->data, capacity);
    if (!data) return false;
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void sl_buffer_append(sl_buffer *buffer, const void *bytes, size_t size) {
    buffer->failed = buffer->failed || !make_room(buffer, size);
    if (buffer->failed) return;
    if (size) memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void sl_buffer_append_text(sl_buffer *buffer, const char *text) {
    sl_buffer_append(buffer, text, strlen(text));
}

void sl_buffer_truncate(sl_buffer *buffer, size_t size) {
    if (size >= buffer->size) return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

void sl_buffer_free(sl_buffer *buffer) {
    free(buffer->data);
    *buffer = (sl_buffer){0};
}
