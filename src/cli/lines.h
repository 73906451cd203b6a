/* The user's side of a chat: lines of standard input, with editing and history on a terminal. */
#ifndef SL_CLI_LINES_H
#define SL_CLI_LINES_H

#include "base/error.h"

typedef struct sl_lines sl_lines;

sluice_status sl_lines_open(sl_lines **lines, sluice_error *error);
void sl_lines_close(sl_lines *lines);

/* True when a person is typing. */
bool sl_lines_are_typed(const sl_lines *lines);

/* Reads one message, without its line end. A line that ends in a backslash goes on in the next,
 * and so do lines pasted together. `*message` is valid until the next call, and NULL at the end
 * of the input. Ctrl-C gives SLUICE_ERR_CANCELLED. */
sluice_status sl_lines_read(sl_lines *lines, const char **message, sluice_error *error);

#endif
