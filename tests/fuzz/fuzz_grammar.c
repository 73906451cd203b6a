/* The input is a byte of settings, a schema, and bytes that choose among the tokens of each mask.
 * No mask may be empty or differ from what the matcher takes, and a reply that ends must parse. */
#include "base/sizes.h"
#include "fuzz/model.h"
#include "text/grammar/grammar.h"
#include "text/reply_parser.h"
#include "text/slice.h"

enum { STRICT_BIT = 1, TOOL_BIT = 2, REQUIRED_BIT = 4, JSON_CALL_BIT = 8, THINKING_BIT = 16 };
enum { MAX_TOKENS = 200, PROBES = 16 };

static const sl_lexicon *lexicon_of(const sl_tokenizer *tokenizer) {
    static sl_lexicon *lexicon;
    if (!lexicon) REQUIRE(sl_lexicon_open(tokenizer, &lexicon, NULL) == SLUICE_OK);
    return lexicon;
}

static bool allows(const uint32_t *mask, int32_t token) {
    return !mask || mask[token / 32] >> token % 32 & 1;
}

/* The byte's own token if it is allowed, so that a seed can spell a reply. */
static int32_t choose(const sl_tokenizer *tokenizer, const uint32_t *mask, const char *choice) {
    sl_tokens own = {0};
    spell_bytes((sl_string){choice, 1}, &own);
    int32_t size = sl_tokenizer_size(tokenizer), token = own.ids[0];
    sl_tokens_free(&own);
    if (!allows(mask, token)) token = (uint8_t)*choice * (size - 1) / UINT8_MAX;
    for (int32_t tried = 0; !allows(mask, token); token = (token + 1) % size)
        REQUIRE(++tried < size);
    return token;
}

static void probe(sl_matcher *matcher, const uint32_t *mask, int32_t first, int32_t size) {
    for (int32_t i = 0; i < PROBES; i++) {
        int32_t token = (first + i * i * i) % size;
        bool taken = sl_matcher_take(matcher, token);
        REQUIRE(taken == allows(mask, token));
        sl_matcher_undo(matcher, taken);
    }
}

typedef struct {
    sl_buffer text, arguments;
    size_t calls;
} transcript;

static void hear(void *context, const sl_piece *piece) {
    transcript *heard = context;
    if (piece->kind == SL_PIECE_TEXT) sl_append(&heard->text, piece->text);
    if (piece->kind == SL_PIECE_ARGUMENTS) sl_append(&heard->arguments, piece->text);
    if (piece->kind != SL_PIECE_CALL_END) return;
    require_object(sl_string_of_buffer(&heard->arguments));
    sl_buffer_truncate(&heard->arguments, 0);
    heard->calls++;
}

static void require_met(const sl_demands *demands, const transcript *heard) {
    REQUIRE(heard->calls > 0 ? heard->text.size == 0 : !demands->call_required);
    if (heard->calls > 0) return;
    json_error_t error;
    json_t *value = json_loadb(heard->text.data, heard->text.size,
                               JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    REQUIRE(value || json_error_code(&error) == json_error_null_byte_in_key);
    json_decref(value);
}

static void walk(const sl_tokenizer *tokenizer, const sl_demands *demands, sl_matcher *matcher,
                 sl_string choices) {
    transcript heard = {0};
    sl_reply_parser_options options = {tokenizer, demands->opening, demands->tools, .sink = hear,
                                       .context = &heard};
    sl_reply_parser *parser;
    REQUIRE(sl_reply_parser_open(&options, &parser, NULL) == SLUICE_OK);
    bool ended = false;
    for (size_t i = 0; i < SL_MIN(choices.size, MAX_TOKENS) && !ended; i++) {
        const uint32_t *mask = sl_matcher_mask(matcher);
        int32_t token = choose(tokenizer, mask, &choices.data[i]);
        probe(matcher, mask, token, sl_tokenizer_size(tokenizer));
        REQUIRE(sl_matcher_take(matcher, token));
        ended = sl_tokenizer_ends_reply(tokenizer, token);
        REQUIRE(ended || sl_reply_parser_push(parser, token, NULL) == SLUICE_OK);
    }
    REQUIRE(sl_reply_parser_finish(parser, !ended, NULL) == SLUICE_OK);
    if (ended) require_met(demands, &heard);
    sl_reply_parser_close(parser);
    sl_buffer_free(&heard.arguments);
    sl_buffer_free(&heard.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!size) return 0;
    sl_string input = {(const char *)data + 1, size - 1}, source = next_part(&input);
    json_t *schema = json_loadb(source.data, source.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    bool strict = data[0] & STRICT_BIT, has_tool = data[0] & TOOL_BIT;
    json_t *tools = json_pack("[{s:{s:s, s:O*, s:b}}]", "function", "name", "f", "parameters",
                              schema, "strict", strict);
    sl_demands demands = {
        .opening = data[0] & THINKING_BIT ? SL_OPENING_UNDECIDED : SL_OPENING_ANSWER,
        .template = data[0] & JSON_CALL_BIT ? SL_TEMPLATE_QWEN3 : SL_TEMPLATE_QWEN35,
        .json = true,
        .schema = schema,
        .strict = strict,
        .tools = has_tool ? tools : NULL,
        .call_required = has_tool && data[0] & REQUIRED_BIT};
    const sl_tokenizer *tokenizer = bundled_model(0)->tokenizer;
    sl_matcher *matcher;
    sluice_error error = {0};
    if (succeeded(sl_matcher_open(lexicon_of(tokenizer), &demands, &matcher, &error), &error))
        walk(tokenizer, &demands, matcher, input);
    REQUIRE(matcher || strict);
    sl_matcher_close(matcher);
    json_decref(tools);
    json_decref(schema);
    return 0;
}
