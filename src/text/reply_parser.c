/* Tokens pass through an sl_stream, which makes UTF-8 of them and finds stop strings; what comes
 * out is marked and given to the reader. */
#include "text/reply_parser.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "text/markers.h"
#include "text/reply_reader.h"
#include "text/slice.h"
#include "text/stream.h"

static const char *const MARKERS[] = {SL_THINK_START, SL_THINK_END, SL_CALL_START, SL_CALL_END};

/* The stream holds back less than a stop string, and a marker has more than one byte. */
enum { MAX_WAITING_MARKS = SL_MAX_STOP_BYTES };

struct sl_reply_parser {
    const sl_tokenizer *tokenizer;
    int32_t markers[SL_COUNT(MARKERS)];
    sl_stream *stream;
    size_t received;                   /* bytes, from the stream */
    size_t waiting[MAX_WAITING_MARKS]; /* a ring: where markers that it still holds begin */
    size_t first_waiting, next_waiting;
    sl_buffer unread;
    sl_pieces pieces;
    sl_reply_reader reader;
    size_t reasoning_tokens;
};

sluice_status sl_reply_parser_open(const sl_reply_parser_options *options, sl_reply_parser **out,
                                   sluice_error *error) {
    *out = NULL;
    sl_stream *stream;
    SL_TRY(sl_stream_open(options->stops, options->stop_count, &stream, error));
    sl_reply_parser *parser = calloc(1, sizeof *parser);
    if (!parser) {
        sl_stream_close(stream);
        return sl_out_of_memory(error);
    }
    char mark = SL_MARK;
    for (size_t i = 0; i < SL_COUNT(MARKERS); i++) {
        parser->markers[i] = sl_tokenizer_marker(options->tokenizer, MARKERS[i]);
        if (parser->markers[i] < 0) mark = '<';
    }
    parser->tokenizer = options->tokenizer;
    parser->stream = stream;
    parser->pieces = (sl_pieces){options->sink, .context = options->context};
    parser->reader = sl_reply_reader_make(options->opening, options->tools, mark, &parser->pieces);
    *out = parser;
    return SLUICE_OK;
}

void sl_reply_parser_close(sl_reply_parser *parser) {
    if (!parser) return;
    sl_reply_reader_release(&parser->reader);
    sl_buffer_free(&parser->pieces.text);
    sl_buffer_free(&parser->unread);
    sl_stream_close(parser->stream);
    free(parser);
}

static bool is_marker(const sl_reply_parser *parser, int32_t token) {
    for (size_t i = 0; i < SL_COUNT(MARKERS); i++)
        if (parser->markers[i] == token) return token >= 0;
    return false;
}

static sluice_status receive(sl_reply_parser *parser, sl_string ready, sluice_error *error) {
    sl_buffer *unread = &parser->unread;
    sl_append(unread, ready);
    if (unread->failed) return sl_out_of_memory(error);
    parser->received += ready.size;
    for (; parser->first_waiting < parser->next_waiting; parser->first_waiting++) {
        size_t at = parser->waiting[parser->first_waiting % MAX_WAITING_MARKS];
        if (at >= parser->received) break;
        unread->data[unread->size - (parser->received - at)] = parser->reader.mark;
    }
    return SLUICE_OK;
}

static sluice_status flush(sl_reply_parser *parser, sluice_error *error) {
    sl_pieces_flush(&parser->pieces);
    return parser->pieces.text.failed ? sl_out_of_memory(error) : SLUICE_OK;
}

static void read_unread(sl_reply_parser *parser) {
    sl_buffer *unread = &parser->unread;
    sl_string rest = sl_reply_reader_read(&parser->reader, sl_string_of_buffer(unread));
    if (rest.size == unread->size) return;
    memmove(unread->data, rest.data, rest.size);
    sl_buffer_truncate(unread, rest.size);
}

sluice_status sl_reply_parser_push(sl_reply_parser *parser, int32_t token, sluice_error *error) {
    sl_string bytes = sl_tokenizer_bytes(parser->tokenizer, token), ready;
    SL_TRY(sl_stream_push(parser->stream, bytes, &ready, error));
    if (is_marker(parser, token) && !sl_stream_stopped(parser->stream))
        parser->waiting[parser->next_waiting++ % MAX_WAITING_MARKS] =
            sl_stream_size(parser->stream) - bytes.size;
    SL_TRY(receive(parser, ready, error));
    bool was_reasoning = parser->reader.reasoning;
    read_unread(parser);
    parser->reasoning_tokens += was_reasoning || parser->reader.reasoning;
    return flush(parser, error);
}

sluice_status sl_reply_parser_finish(sl_reply_parser *parser, bool cut_short, sluice_error *error) {
    sl_string ready;
    SL_TRY(sl_stream_finish(parser->stream, &ready, error));
    SL_TRY(receive(parser, ready, error));
    sl_reply_reader_finish(&parser->reader, sl_string_of_buffer(&parser->unread),
                           cut_short || sl_stream_stopped(parser->stream));
    return flush(parser, error);
}

const char *sl_reply_parser_stop(const sl_reply_parser *parser) {
    return sl_stream_stop(parser->stream);
}

size_t sl_reply_parser_calls(const sl_reply_parser *parser) {
    return parser->pieces.calls;
}

size_t sl_reply_parser_reasoning_tokens(const sl_reply_parser *parser) {
    return parser->reasoning_tokens;
}
