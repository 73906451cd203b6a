#include "text/grammar/support.h"

#include "text/markers.h"

enum { WANDERING_TOKENS = 40, MAX_REPLY_TOKENS = 20000 };

/* clang-format off */
static const char *const WORDS[] = {
    "{\"", "\":", "\": ", "\": \"", "\",", "\", \"", "\"}", "\"]", "\"\"", "\"a", "a\"", "\"a\":",
    "\",\n", "\"},{\"", "[[", "]]", "[]", "{}", "}}", "}\n", "],", "[1", "1,", "0}", "e+", ", ",
    "  ", "    ", "\n  ", "\n{", " {", "true", "false", "null", "True", "None", "12", "00", "-1",
    "0.", ".5", "999", "ab", "abc", "abababab", " a", "a b", "A1", "a_b", "a.b", "@a", "a@", "-01",
    "\\\"", "\\\\", "\\n", "a\\", "\\u", "\\u00", "\\ud83d", "\\ude00", "\\ud83d\\ude00", "\\x",
    "\xC3\xA9", "\xE6\xB0\xB4", "\xE6\xB0", "\xB4\xE6", "\xB4\"", "a\xF0\x9F", "\x98\x80", "\xED\xA0",
    "\xC3\xA9\xC3\xA9\xC3\xA9", "a\n", "\na", "a\tb", "</", "<p", "parameter", "parameter>", "er=",
    ">\n", ">\na", "=a", "=a>\n", "<function", "function=", " <function=f", "=f>", SL_FUNCTION_START,
    SL_PARAMETER_START, SL_PARAMETER_END, "\n</parameter>\n", "\n</", "</function>\n",
    "\u2028", "a\xE2\x80", "\xA9z"};
/* What brings a reply nearer to its end. */
static const char *const CLOSERS[] = {
    END, SL_THINK_END, SL_CALL_END, "\"\"", "\"", "}", "]", "\n</parameter>\n",
    SL_PARAMETER_END, "</function>\n", ">"};
/* clang-format on */

sl_tokenizer *test_tokenizer;
sl_lexicon *test_lexicon;
static int32_t closers[SL_COUNT(CLOSERS)];

int open_lexicon(void **state) {
    if (open_tokenizers(state) != 0 || enter_scratch(state) != 0) return -1;
    test_tokenizer = tokenizer_with(WORDS, SL_COUNT(WORDS));
    assert_int_equal(sl_lexicon_open(test_tokenizer, &test_lexicon, NULL), SLUICE_OK);
    for (size_t i = 0; i < SL_COUNT(CLOSERS); i++)
        while (!sl_string_is(sl_tokenizer_bytes(test_tokenizer, closers[i]), CLOSERS[i]))
            closers[i]++;
    return leave_scratch(state);
}

int close_lexicon(void **state) {
    sl_lexicon_close(test_lexicon);
    sl_tokenizer_close(test_tokenizer);
    return close_tokenizers(state);
}

sl_demands format_demands(const json_t *schema) {
    return (sl_demands){SL_OPENING_ANSWER, SL_TEMPLATE_QWEN35, true, schema, .strict = true};
}

sl_demands call_demands(const json_t *parameters, sl_template template) {
    json_t *tools = json_pack("[{s:{s:s, s:O*, s:b}}]", "function", "name", "f", "parameters",
                              parameters, "strict", true);
    return (sl_demands){SL_OPENING_ANSWER, template, .tools = tools, .call_required = true};
}

sl_matcher *matcher_for(const sl_demands *demands) {
    sl_matcher *matcher;
    sluice_error error;
    if (sl_matcher_open(test_lexicon, demands, &matcher, &error)) fail_msg("%s", error.message);
    assert_non_null(matcher);
    return matcher;
}

void assert_refused(const sl_demands *demands, const char *words) {
    sl_matcher *matcher;
    sluice_error error = {0};
    assert_error(sl_matcher_open(test_lexicon, demands, &matcher, &error), &error,
                 SLUICE_ERR_ARGUMENT, words);
    assert_null(matcher);
}

static bool allows(const uint32_t *mask, int32_t token) {
    return !mask || mask[token / 32] >> token % 32 & 1;
}

static bool takes_tokens(const sl_demands *demands, sl_tokens tokens) {
    sl_matcher *matcher = matcher_for(demands);
    bool taken = true;
    for (size_t i = 0; i < tokens.count && taken; i++) {
        bool allowed = allows(sl_matcher_mask(matcher), tokens.ids[i]);
        taken = sl_matcher_take(matcher, tokens.ids[i]);
        assert_int_equal(taken, allowed);
    }
    sl_matcher_close(matcher);
    sl_tokens_free(&tokens);
    return taken;
}

bool takes(const sl_demands *demands, const char *reply) {
    sl_tokens tokens = tokens_of(test_tokenizer, sl_string_of(reply));
    for (size_t i = 0; i < tokens.count; i++)
        if (tokens.ids[i] == '\'') tokens.ids[i] = '"';
    return takes_tokens(demands, tokens);
}

/* Markers have the highest ids, and are never spelled out. */
static int32_t random_token_for(sl_string text, uint64_t *seed) {
    int32_t chosen = -1, first_marker = sl_tokenizer_marker(test_tokenizer, SL_TURN_START);
    for (int32_t id = 0, fitting = 0; id < sl_tokenizer_size(test_tokenizer); id++)
        if (sl_starts_with(text, sl_tokenizer_bytes(test_tokenizer, id)) &&
            (id >= first_marker || random_below(seed, (uint64_t)++fitting) == 0))
            chosen = id;
    return chosen;
}

bool takes_any_cut(const sl_demands *demands, sl_string reply, uint64_t *seed) {
    sl_tokens tokens = {0};
    while (reply.size > 0) {
        int32_t token = random_token_for(reply, seed);
        assert_int_equal(sl_tokens_append(&tokens, token, NULL), SLUICE_OK);
        sl_take_bytes(&reply, sl_tokenizer_bytes(test_tokenizer, token).size);
    }
    return takes_tokens(demands, tokens);
}

static void check_mask(sl_matcher *matcher, const uint32_t *mask) {
    for (int32_t token = 0; token < sl_tokenizer_size(test_tokenizer); token++) {
        bool taken = sl_matcher_take(matcher, token);
        if (taken != allows(mask, token))
            fail_msg("token %d is %s, unlike in the mask", token, taken ? "taken" : "refused");
        sl_matcher_undo(matcher, taken);
    }
}

/* The tokens of several bytes are the telling ones, so they get more than their share. */
static int32_t draw(const uint32_t *mask, size_t drawn, uint64_t *seed) {
    size_t tries = drawn < WANDERING_TOKENS ? 1 : random_below(seed, 3) * SL_COUNT(closers);
    while (tries-- > 0) {
        int32_t closer = closers[random_below(seed, SL_COUNT(closers))];
        if (allows(mask, closer)) return closer;
    }
    int32_t chosen = -1;
    uint64_t total = 0;
    for (int32_t token = 0; token < sl_tokenizer_size(test_tokenizer); token++) {
        if (!allows(mask, token)) continue;
        uint64_t weight = token > UINT8_MAX ? 4 : 1;
        if (random_below(seed, total += weight) < weight) chosen = token;
    }
    assert_true(chosen >= 0);
    return chosen;
}

sl_tokens random_reply(const sl_demands *demands, uint64_t *seed, bool checks_masks) {
    sl_matcher *matcher = matcher_for(demands);
    sl_tokens reply = {0};
    for (;;) {
        const uint32_t *mask = sl_matcher_mask(matcher);
        if (checks_masks) check_mask(matcher, mask);
        int32_t token = draw(mask, reply.count, seed);
        assert_true(sl_matcher_take(matcher, token) && reply.count < MAX_REPLY_TOKENS);
        if (sl_tokenizer_ends_reply(test_tokenizer, token)) break;
        assert_int_equal(sl_tokens_append(&reply, token, NULL), SLUICE_OK);
    }
    sl_matcher_close(matcher);
    return reply;
}

parsed parse_reply(const sl_demands *demands, const sl_tokens *reply) {
    sl_reply_parser_options options = {test_tokenizer, demands->opening, .tools = demands->tools};
    return parse_tokens(options, reply->ids, reply->count, false);
}

json_t *json_of(const sl_buffer *text) {
    sl_string json = sl_string_of_buffer(text);
    json_error_t error;
    json_t *value = json_loadb(json.data, json.size,
                               JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    if (!value) fail_msg("%s: %s", error.text, json.data);
    return value;
}
