/* Text that is borrowed, may hold NUL, and need not end in one. */
#ifndef SL_TEXT_SPAN_H
#define SL_TEXT_SPAN_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} sl_span;

static inline sl_span sl_span_of(const char *text) {
    return (sl_span){text, strlen(text)};
}

#endif
