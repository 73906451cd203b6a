/* The input is a byte of settings, a reply, a JSON array of tools and a stop string. The parser's
 * pieces must keep the promises of reply_parser.h, however the reply is cut into tokens. */
#include "fuzz/model.h"
#include "text/reply_parser.h"
#include "text/slice.h"
#include "text/tools.h"
#include "text/unicode.h"

enum { OPENING_BITS = 3, CUT_SHORT_BIT = 4, NO_PIECE = -1 };

typedef struct {
    sl_buffer joined; /* the pieces, with a byte that is no UTF-8 before each run of one kind */
    sl_buffer arguments;
    int last_kind;
    size_t calls;
} transcript;

static bool is_in_call(int kind) {
    return kind == SL_PIECE_CALL || kind == SL_PIECE_ARGUMENTS;
}

static void hear(void *context, const sl_piece *piece) {
    transcript *heard = context;
    bool ends_call = piece->kind == SL_PIECE_CALL_END;
    REQUIRE(sl_utf8_check(piece->text, "", NULL) == SLUICE_OK);
    REQUIRE(ends_call == (piece->text.size == 0));
    REQUIRE(is_in_call(heard->last_kind) == (ends_call || piece->kind == SL_PIECE_ARGUMENTS));
    if (piece->kind == SL_PIECE_CALL) {
        REQUIRE(piece->call == heard->calls++);
        sl_buffer_truncate(&heard->arguments, 0);
    }
    if (piece->kind == SL_PIECE_ARGUMENTS)
        sl_buffer_append(&heard->arguments, piece->text.data, piece->text.size);
    if (ends_call) require_object(sl_string_of_buffer(&heard->arguments));

    if ((int)piece->kind != heard->last_kind)
        sl_buffer_append(&heard->joined, &(uint8_t){UINT8_MAX - piece->kind}, 1);
    sl_buffer_append(&heard->joined, piece->text.data, piece->text.size);
    heard->last_kind = (int)piece->kind;
}

static sl_buffer parse(sl_reply_parser_options options, const sl_tokens *reply, bool cut_short) {
    transcript heard = {.last_kind = NO_PIECE};
    options.sink = hear;
    options.context = &heard;
    sl_reply_parser *parser;
    sluice_error error = {0};
    if (!succeeded(sl_reply_parser_open(&options, &parser, &error), &error)) return heard.joined;
    for (size_t i = 0; i < reply->count; i++)
        REQUIRE(sl_reply_parser_push(parser, reply->ids[i], NULL) == SLUICE_OK);
    REQUIRE(sl_reply_parser_finish(parser, cut_short, NULL) == SLUICE_OK);
    REQUIRE(cut_short || !is_in_call(heard.last_kind));
    REQUIRE(sl_reply_parser_calls(parser) == heard.calls && (options.tools || !heard.calls));
    REQUIRE(sl_reply_parser_reasoning_tokens(parser) <= reply->count);
    sl_reply_parser_close(parser);
    sl_buffer_free(&heard.arguments);
    return heard.joined;
}

/* False for a text that no tokens of the usual kind spell: one that is not UTF-8 in NFC. */
static bool spell_words(const sl_tokenizer *tokenizer, sl_string text, sl_tokens *tokens) {
    if (sl_tokenizer_encode(tokenizer, text, SL_MARKERS_AS_TOKENS, tokens, NULL)) return false;
    for (size_t i = 0; i < tokens->count; i++) {
        sl_string bytes = sl_tokenizer_bytes(tokenizer, tokens->ids[i]);
        if (!sl_starts_with(text, bytes)) return false;
        text = sl_slice_from(text, bytes.size);
    }
    return text.size == 0;
}

static void parse_both_ways(sl_reply_parser_options options, sl_string reply, bool cut_short) {
    sl_tokens bytes = {0}, words = {0};
    spell_bytes(reply, &bytes);
    sl_buffer by_bytes = parse(options, &bytes, cut_short);
    if (spell_words(options.tokenizer, reply, &words)) {
        sl_buffer by_words = parse(options, &words, cut_short);
        REQUIRE(sl_strings_equal(sl_string_of_buffer(&by_bytes), sl_string_of_buffer(&by_words)));
        sl_buffer_free(&by_words);
    }
    sl_buffer_free(&by_bytes);
    sl_tokens_free(&words);
    sl_tokens_free(&bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    sl_string input = {(const char *)data + 1, size - 1};
    sl_string reply = next_part(&input), declared = next_part(&input);
    json_t *tools = json_loadb(declared.data, declared.size, JSON_ALLOW_NUL, NULL);
    char *stop = strndup(input.data, input.size);
    REQUIRE(stop);
    sl_reply_parser_options options = {
        .tokenizer = bundled_model(0)->tokenizer,
        .opening = (sl_opening)(data[0] & OPENING_BITS),
        .tools = json_is_array(tools) && sl_tools_check(tools, NULL) == SLUICE_OK ? tools : NULL,
        .stops = (const char *const *)&stop,
        .stop_count = stop[0] != '\0',
    };
    parse_both_ways(options, reply, (data[0] & CUT_SHORT_BIT) || options.stop_count);
    free(stop);
    json_decref(tools);
    return 0;
}
