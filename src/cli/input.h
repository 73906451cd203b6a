/* The user's own files. The path "-" is standard input. Errors name the file. */
#ifndef SL_CLI_INPUT_H
#define SL_CLI_INPUT_H

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

const char *sl_input_name(const char *path);

/* Fills an empty buffer with the file's bytes, up to SL_MAX_TEXT_BYTES. The caller frees the
 * buffer, after a failure too. */
sluice_status sl_read_bytes(const char *path, sl_buffer *bytes, sluice_error *error);

/* The same for a file that must pass sl_check_text. A byte order mark is dropped. */
sluice_status sl_read_text(const char *path, sl_buffer *text, sluice_error *error);

/* The caller owns `*array`. */
sluice_status sl_read_json_array(const char *path, json_t **array, sluice_error *error);

/* Text is UTF-8 without NULs, which are the sign of UTF-16 or of a file that is no text. */
sluice_status sl_check_text(const char *name, const char *text, size_t size, sluice_error *error);

/* Puts the file's name before the message of a failure, and returns `status`. */
sluice_status sl_blame_file(const char *path, sluice_status status, sluice_error *error);

#endif
