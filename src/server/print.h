/* Writes JSON straight into a buffer. A long reply with log probabilities has millions of values:
 * as a tree it would take ten times the memory, and dumping it would stall every other stream. */
#ifndef SL_SERVER_PRINT_H
#define SL_SERVER_PRINT_H

#include "text/slice.h"

/* Appends `format`, with each ' turned into ", and these replaced by an argument:
 *
 *     %s  a C string, escaped for the inside of a JSON string     %z  a size_t
 *     %S  the same for an sl_string                               %f  a float that is finite
 *     %b  a pointer to an sl_buffer, as it is; its failure becomes that of `out`
 *
 * Strings must be UTF-8. */
void sl_print_json(sl_buffer *out, const char *format, ...);

/* Appends the comma that a further item of `list` needs, if it has any. */
void sl_print_comma(sl_buffer *list);

#endif
