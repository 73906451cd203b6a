/* Turns the bytes of generated tokens into text that is safe to show: always whole UTF-8
 * characters, and never any part of a stop string. However the bytes are cut into pushes, the
 * pieces join to the same text. Bytes that cannot be UTF-8 become U+FFFD. */
#ifndef SL_TEXT_STREAM_H
#define SL_TEXT_STREAM_H

#include "base/error.h"
#include "weights/metadata.h"

enum { SL_MAX_STOPS = 64, SL_MAX_STOP_BYTES = 1024 };

typedef struct sl_stream sl_stream;

/* Copies the stop strings, which must be UTF-8 and not empty. */
sluice_status sl_stream_open(const char *const *stops, size_t stop_count, sl_stream **out,
                             sluice_error *error);
void sl_stream_close(sl_stream *stream);

/* Adds a token's bytes. `ready` receives the text that has become final, which may be empty and
 * is valid until the next call. */
sluice_status sl_stream_push(sl_stream *stream, sl_string bytes, sl_string *ready,
                             sluice_error *error);

/* Ends the reply: `ready` receives whatever was still held back. */
sluice_status sl_stream_finish(sl_stream *stream, sl_string *ready, sluice_error *error);

/* The size of all the text so far, given out or held back. */
size_t sl_stream_size(const sl_stream *stream);

/* True once a stop string has appeared. The text before it has been given out; the string and
 * everything after it are dropped. */
bool sl_stream_stopped(const sl_stream *stream);

/* That stop string, or NULL. */
const char *sl_stream_stop(const sl_stream *stream);

#endif
