#include "server/site.h"

#include <stdarg.h>
#include <stdio.h>

enum { ESCAPE_BYTES = sizeof "\\xNN" - 1 };

void sl_site_log(const sl_site *site, const char *format, ...) {
    char text[SL_MAX_LOG_BYTES], line[ESCAPE_BYTES * SL_MAX_LOG_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *end = line;
    for (const char *c = text; *c; c++) {
        if (*c >= ' ' && *c <= '~')
            *end++ = *c;
        else
            end += snprintf(end, ESCAPE_BYTES + 1, "\\x%02x", (unsigned char)*c);
    }
    *end = '\0';
    site->options.log(line);
}
