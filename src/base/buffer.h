/* A growing run of bytes. A zeroed buffer is empty and ready. */
#ifndef SL_BASE_BUFFER_H
#define SL_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    char *data; /* followed by a NUL once anything has been appended */
    size_t size, capacity;
    bool failed; /* an append ran out of memory; later ones do nothing, so check once at the end */
} sl_buffer;

void sl_buffer_append(sl_buffer *buffer, const void *bytes, size_t size);
void sl_buffer_append_text(sl_buffer *buffer, const char *text);
/* Keeps the first `size` bytes, and the allocation. */
void sl_buffer_truncate(sl_buffer *buffer, size_t size);
void sl_buffer_free(sl_buffer *buffer);

#endif
