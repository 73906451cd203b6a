#include "text/chat_support.h"

#include "text/markers.h"
#include "text/unicode.h"

enum { NORMAL = 1, CONTROL = 3, BYTE_VALUES = 256, TURN_MARKERS = 2 };

static const char *const MARKERS[] = {SL_TURN_START, SL_TURN_END, SL_THINK_START,  SL_THINK_END,
                                      SL_CALL_START, SL_CALL_END, SL_RESULT_START, SL_RESULT_END};

sl_tokenizer *chat_tokenizer, *plain_tokenizer;

static bool is_printable(int byte) {
    return (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
}

/* In GPT-2's alphabet. */
static json_t *spelling_of(sl_string bytes) {
    sl_buffer text = text_bytes("\"");
    for (size_t i = 0; i < bytes.size; i++) {
        int byte = (uint8_t)bytes.data[i], stand_in = BYTE_VALUES;
        for (int lower = 0; lower < byte; lower++) stand_in += !is_printable(lower);
        char letter[sizeof "\\u0000"];
        (void)snprintf(letter, sizeof letter, "\\u%04x",
                       (uint16_t)(is_printable(byte) ? byte : stand_in));
        sl_buffer_append_text(&text, letter);
    }
    sl_buffer_append_text(&text, "\"");
    json_t *spelling = json_loads(text.data, JSON_DECODE_ANY, NULL);
    sl_buffer_free(&text);
    return spelling;
}

/* A byte's id is its value. */
static sl_tokenizer *byte_tokenizer(size_t markers, const char *const *words, size_t word_count) {
    json_t *metadata = draft("{'general.architecture': 'qwen35', 'tokenizer.ggml.model': 'gpt2',"
                             " 'tokenizer.ggml.pre': 'qwen35', 'tokenizer.ggml.merges': ['Ċ Ċ']}");
    json_t *tokens = json_array(), *types = json_array();
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        json_array_append_new(tokens, spelling_of((sl_string){&(char){(char)byte}, 1}));
    for (size_t i = 0; i < word_count; i++)
        json_array_append_new(tokens, spelling_of(sl_string_of(words[i])));
    json_array_append_new(tokens, json_string("ĊĊ"));
    while (json_array_size(types) < json_array_size(tokens))
        json_array_append_new(types, json_integer(NORMAL));
    for (size_t i = 0; i < markers; i++) {
        json_array_append_new(tokens, json_string(MARKERS[i]));
        json_array_append_new(types, json_integer(CONTROL));
    }
    json_object_set_new(metadata, "tokenizer.ggml.tokens", tokens);
    json_object_set_new(metadata, "tokenizer.ggml.token_type", types);
    save("m.gguf", gguf_bytes(metadata, draft("{}")));
    sl_source *source = opened("m.gguf");
    sl_tokenizer *tokenizer;
    assert_int_equal(sl_tokenizer_open(source, &tokenizer, NULL), SLUICE_OK);
    sl_source_close(source);
    return tokenizer;
}

sl_tokenizer *tokenizer_with(const char *const *words, size_t count) {
    return byte_tokenizer(SL_COUNT(MARKERS), words, count);
}

int open_tokenizers(void **state) {
    if (enter_scratch(state) != 0) return -1;
    chat_tokenizer = byte_tokenizer(SL_COUNT(MARKERS), NULL, 0);
    plain_tokenizer = byte_tokenizer(TURN_MARKERS, NULL, 0);
    return leave_scratch(state);
}

int close_tokenizers(void **state) {
    (void)state;
    sl_tokenizer_close(chat_tokenizer);
    sl_tokenizer_close(plain_tokenizer);
    return 0;
}

static int32_t take_token(const sl_tokenizer *tokenizer, sl_string *text) {
    for (size_t i = 0; text->data[0] == '<' && i < SL_COUNT(MARKERS); i++) {
        int32_t id = sl_tokenizer_marker(tokenizer, MARKERS[i]);
        if (id >= 0 && sl_take(text, MARKERS[i])) return id;
    }
    return (uint8_t)sl_take_bytes(text, 1).data[0];
}

sl_tokens tokens_of(const sl_tokenizer *tokenizer, sl_string text) {
    sl_tokens tokens = {0};
    while (text.size > 0)
        if (!sl_take(&text, "\1"))
            assert_int_equal(sl_tokens_append(&tokens, take_token(tokenizer, &text), NULL),
                             SLUICE_OK);
    return tokens;
}

static void tell(parsed *reply, const sl_piece *piece) {
    static const char *const labels[] = {[SL_PIECE_REASONING] = "|R:",
                                         [SL_PIECE_TEXT] = "|T:",
                                         [SL_PIECE_CALL] = "|",
                                         [SL_PIECE_ARGUMENTS] = "(",
                                         [SL_PIECE_CALL_END] = ")"};
    bool first = reply->story.size == 0;
    if (first || piece->kind != reply->last)
        sl_buffer_append_text(&reply->story, labels[piece->kind] + first);
    sl_append(&reply->story, piece->text);
    reply->last = piece->kind;
}

void collect(void *context, const sl_piece *piece) {
    parsed *reply = context;
    assert_int_equal(sl_utf8_check(piece->text, "", NULL), SLUICE_OK);
    assert_int_equal(piece->text.size == 0, piece->kind == SL_PIECE_CALL_END);
    assert_int_equal(reply->in_call, piece->kind > SL_PIECE_CALL);
    reply->in_call = piece->kind == SL_PIECE_CALL || piece->kind == SL_PIECE_ARGUMENTS;
    reply->calls += piece->kind == SL_PIECE_CALL;
    if (piece->kind >= SL_PIECE_CALL) assert_int_equal(piece->call + 1, reply->calls);
    tell(reply, piece);
    if (piece->call >= MAX_CALLS) return;
    sl_buffer *const parts[] = {&reply->reasoning, &reply->text, &reply->names[piece->call],
                                &reply->arguments[piece->call]};
    if (piece->kind != SL_PIECE_CALL_END) sl_append(parts[piece->kind], piece->text);
}

parsed parse_tokens(sl_reply_parser_options options, const int32_t *ids, size_t count,
                    bool cut_short) {
    parsed reply = {0};
    options.sink = collect;
    options.context = &reply;
    sl_reply_parser *parser;
    assert_int_equal(sl_reply_parser_open(&options, &parser, NULL), SLUICE_OK);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(sl_reply_parser_push(parser, ids[i], NULL), SLUICE_OK);
    assert_int_equal(sl_reply_parser_finish(parser, cut_short, NULL), SLUICE_OK);
    assert_int_equal(sl_reply_parser_calls(parser), reply.calls);
    assert_true(!reply.in_call || cut_short || sl_reply_parser_stop(parser));
    sl_reply_parser_close(parser);
    return reply;
}

void parsed_free(parsed *reply) {
    for (size_t i = 0; i < MAX_CALLS; i++) {
        sl_buffer_free(&reply->names[i]);
        sl_buffer_free(&reply->arguments[i]);
    }
    sl_buffer_free(&reply->reasoning);
    sl_buffer_free(&reply->text);
    sl_buffer_free(&reply->story);
}
