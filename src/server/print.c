#include "server/print.h"

#include "text/json_text.h"
#include "text/slice.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_NUMBER_BYTES = 32 };

static void append_buffer(sl_buffer *out, const sl_buffer *part) {
    sl_append(out, sl_string_of_buffer(part));
    out->failed |= part->failed;
}

static void append_argument(sl_buffer *out, char kind, va_list *arguments) {
    char number[MAX_NUMBER_BYTES] = "";
    if (kind == 's') sl_json_escape(out, sl_string_of(va_arg(*arguments, const char *)));
    if (kind == 'S') sl_json_escape(out, va_arg(*arguments, sl_string));
    if (kind == 'b') append_buffer(out, va_arg(*arguments, const sl_buffer *));
    if (kind == 'z') (void)snprintf(number, sizeof number, "%zu", va_arg(*arguments, size_t));
    /* Nine digits tell any two floats apart. */
    if (kind == 'f') (void)snprintf(number, sizeof number, "%.9g", va_arg(*arguments, double));
    sl_buffer_append_text(out, number);
}

void sl_print_json(sl_buffer *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (const char *at = format; *at; at++) {
        if (*at == '%')
            append_argument(out, *++at, &arguments);
        else
            sl_buffer_append(out, *at == '\'' ? "\"" : at, 1);
    }
    va_end(arguments);
}

void sl_print_comma(sl_buffer *list) {
    if (list->size) sl_buffer_append_text(list, ",");
}
