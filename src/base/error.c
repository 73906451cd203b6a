#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void sl_error_set(sluice_error *error, sluice_status status, const char *format, ...) {
    if (!error) return;
    char message[sizeof error->message]; /* an argument may be the old message */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f') *c = '?';
    memcpy(error->message, message, strlen(message) + 1);
    error->status = status;
}
