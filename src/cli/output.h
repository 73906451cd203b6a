/* What the program prints: results on standard output, everything else on standard error. */
#ifndef SL_CLI_OUTPUT_H
#define SL_CLI_OUTPUT_H

#include "base/error.h"

#include <jansson.h>

/* Sends on what has been printed to standard output, and reports any of it that failed. */
sluice_status sl_flush(sluice_error *error);

/* Prints and flushes whole UTF-8 characters. On a terminal, control characters other than tab and
 * line feed are shown as U+FFFD, so that a model cannot send it commands. */
sluice_status sl_print_text(const char *text, size_t size, sluice_error *error);

/* Prints `json` on one line and releases it. NULL stands for a failure to build it. */
sluice_status sl_print_result(json_t *json, sluice_error *error);

/* NULL when out of memory. */
json_t *sl_json_of_tokens(const int32_t *ids, size_t count);

/* One line on standard error. */
void sl_notice(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* On a terminal, shows "what: 42%" in place until `done` reaches `total` or anything is printed. */
void sl_show_progress(const char *what, size_t done, size_t total);
void sl_hide_progress(void);

#endif
