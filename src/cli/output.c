#include "cli/output.h"

#include "cli/interrupt.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_SHOWN = -1, JSON_DIGITS = 9 };

static int percent_shown = NOT_SHOWN;

void sl_hide_progress(void) {
    if (percent_shown == NOT_SHOWN) return;
    (void)fputs("\r\033[K", stderr);
    percent_shown = NOT_SHOWN;
}

void sl_show_progress(const char *what, size_t done, size_t total) {
    if (done >= total) {
        sl_hide_progress();
        return;
    }
    int percent = (int)(100.0 * (double)done / (double)total);
    if (percent == percent_shown || !isatty(STDERR_FILENO)) return;
    (void)fprintf(stderr, "\r%s: %d%%\033[K", what, percent);
    percent_shown = percent;
}

void sl_notice(const char *format, ...) {
    sl_hide_progress();
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr); /* a server logs from two threads */
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    funlockfile(stderr);
    va_end(arguments);
}

sluice_status sl_flush(sluice_error *error) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return SLUICE_OK;
    clearerr(stdout);
    SL_TRY(sl_check_interrupt(error));
    return sl_fail(error, SLUICE_ERR_IO, "standard output: %s", strerror(errno));
}

/* The length of the control character that `text` starts with, or 0. */
static size_t control_length(const unsigned char *text, size_t size) {
    if (size > 1 && text[0] == 0xC2 && text[1] < 0xA0) return 2; /* U+0080 to U+009F */
    return (text[0] < ' ' && text[0] != '\t' && text[0] != '\n') || text[0] == 0x7F;
}

static void print_harmless(const unsigned char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        size_t control = control_length(text + at, size - at);
        if (!control)
            putchar(text[at]);
        else if (text[at] != '\r') /* mostly half of a line end, and not worth a mark */
            (void)fputs(u8"\uFFFD", stdout);
        at += control ? control : 1;
    }
}

sluice_status sl_print_text(const char *text, size_t size, sluice_error *error) {
    if (!size) return SLUICE_OK;
    sl_hide_progress();
    if (isatty(STDOUT_FILENO))
        print_harmless((const unsigned char *)text, size);
    else
        (void)fwrite(text, 1, size, stdout);
    return sl_flush(error);
}

sluice_status sl_print_result(json_t *json, sluice_error *error) {
    char *text = json ? json_dumps(json, JSON_REAL_PRECISION(JSON_DIGITS)) : NULL;
    json_decref(json);
    if (!text) return sl_fail(error, SLUICE_ERR_MEMORY, "the result cannot be written as JSON");
    sluice_status status = sl_print_text(text, strlen(text), error);
    free(text);
    return status == SLUICE_OK ? sl_print_text("\n", 1, error) : status;
}

json_t *sl_json_of_tokens(const int32_t *ids, size_t count) {
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(array, json_integer(ids[i])) == 0) continue;
        json_decref(array);
        return NULL;
    }
    return array;
}
