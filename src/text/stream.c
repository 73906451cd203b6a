#include "text/stream.h"

#include <stdlib.h>

#include "text/slice.h"
#include "text/unicode.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

struct sl_stream {
    sl_buffer stops[SL_MAX_STOPS];
    size_t stop_count;
    const char *stop;                /* the one that has appeared */
    char partial[SL_UTF8_MAX_BYTES]; /* the start of a character */
    size_t partial_size;
    sl_buffer text; /* what the last call gave out, then what it held back */
    size_t given;
    size_t dropped; /* what earlier calls gave out */
};

static sluice_status add_stop(sl_stream *stream, sl_string stop, sluice_error *error) {
    if (stop.size == 0 || stop.size > SL_MAX_STOP_BYTES)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "a stop string has %zu bytes; it needs 1 to %d",
                       stop.size, SL_MAX_STOP_BYTES);
    SL_TRY(sl_utf8_check(stop, "a stop string", error));
    sl_buffer *copy = &stream->stops[stream->stop_count++];
    sl_buffer_append(copy, stop.data, stop.size);
    return copy->failed ? sl_out_of_memory(error) : SLUICE_OK;
}

sluice_status sl_stream_open(const char *const *stops, size_t stop_count, sl_stream **out,
                             sluice_error *error) {
    *out = NULL;
    if (stop_count > SL_MAX_STOPS)
        return sl_fail(error, SLUICE_ERR_ARGUMENT, "%zu stop strings are too many; the limit is %d",
                       stop_count, SL_MAX_STOPS);
    sl_stream *stream = calloc(1, sizeof *stream);
    if (!stream) return sl_out_of_memory(error);
    for (size_t i = 0; i < stop_count; i++) {
        sluice_status status = add_stop(stream, sl_string_of(stops[i]), error);
        if (status == SLUICE_OK) continue;
        sl_stream_close(stream);
        return status;
    }
    *out = stream;
    return SLUICE_OK;
}

void sl_stream_close(sl_stream *stream) {
    if (!stream) return;
    for (size_t i = 0; i < stream->stop_count; i++) sl_buffer_free(&stream->stops[i]);
    sl_buffer_free(&stream->text);
    free(stream);
}

/* Looking after every character makes the result independent of how the bytes arrive: the stop
 * string that ends first wins, and the longest of those that end together. */
static void add_character(sl_stream *stream, sl_string character) {
    if (stream->stop) return;
    sl_buffer_append(&stream->text, character.data, character.size);
    size_t longest = 0;
    for (size_t i = 0; i < stream->stop_count; i++) {
        sl_string stop = sl_string_of_buffer(&stream->stops[i]);
        if (stop.size <= longest || !sl_ends_with(sl_string_of_buffer(&stream->text), stop))
            continue;
        longest = stop.size;
        stream->stop = stop.data;
    }
    sl_buffer_truncate(&stream->text, stream->text.size - longest);
}

static void replace_partial(sl_stream *stream) {
    if (stream->partial_size > 0) add_character(stream, sl_string_of(REPLACEMENT_CHARACTER));
    stream->partial_size = 0;
}

static bool is_character(sl_string bytes) {
    return sl_utf8_take(&bytes) >= 0;
}

/* After any first byte, the lowest or the highest continuation bytes complete a character. */
static bool starts_character(const char *bytes, size_t size) {
    char lowest[] = "\x80\x80\x80\x80", highest[] = "\xBF\xBF\xBF\xBF";
    memcpy(lowest, bytes, size);
    memcpy(highest, bytes, size);
    return is_character((sl_string){lowest, SL_UTF8_MAX_BYTES}) ||
           is_character((sl_string){highest, SL_UTF8_MAX_BYTES});
}

/* As Unicode recommends, a character that breaks off becomes a single U+FFFD. */
static void add_byte(sl_stream *stream, char byte) {
    stream->partial[stream->partial_size] = byte;
    if (!starts_character(stream->partial, stream->partial_size + 1)) replace_partial(stream);
    stream->partial[stream->partial_size++] = byte;
    sl_string partial = {stream->partial, stream->partial_size};
    if (is_character(partial)) {
        add_character(stream, partial);
        stream->partial_size = 0;
    } else if (!starts_character(partial.data, partial.size)) {
        replace_partial(stream);
    }
}

/* Where the longest end of the text that could grow into a stop string begins. */
static size_t start_of_possible_stop(const sl_stream *stream) {
    sl_string text = sl_string_of_buffer(&stream->text);
    for (size_t at = 0; at < text.size; at++)
        for (size_t i = 0; i < stream->stop_count; i++)
            if (sl_starts_with(sl_string_of_buffer(&stream->stops[i]), sl_slice_from(text, at)))
                return at;
    return text.size;
}

static void drop_given(sl_stream *stream) {
    if (stream->given == 0) return;
    size_t held = stream->text.size - stream->given;
    memmove(stream->text.data, stream->text.data + stream->given, held);
    sl_buffer_truncate(&stream->text, held);
    stream->dropped += stream->given;
}

static sluice_status give(sl_stream *stream, size_t size, sl_string *ready, sluice_error *error) {
    stream->given = size;
    *ready = sl_slice(sl_string_of_buffer(&stream->text), 0, size);
    return stream->text.failed ? sl_out_of_memory(error) : SLUICE_OK;
}

sluice_status sl_stream_push(sl_stream *stream, sl_string bytes, sl_string *ready,
                             sluice_error *error) {
    drop_given(stream);
    for (size_t i = 0; i < bytes.size; i++) add_byte(stream, bytes.data[i]);
    return give(stream, stream->stop ? stream->text.size : start_of_possible_stop(stream), ready,
                error);
}

sluice_status sl_stream_finish(sl_stream *stream, sl_string *ready, sluice_error *error) {
    drop_given(stream);
    replace_partial(stream);
    return give(stream, stream->text.size, ready, error);
}

size_t sl_stream_size(const sl_stream *stream) {
    return stream->dropped + stream->text.size;
}

bool sl_stream_stopped(const sl_stream *stream) {
    return stream->stop != NULL;
}

const char *sl_stream_stop(const sl_stream *stream) {
    return stream->stop;
}
