/* What the command line does not show of the tokenizer and the chat template. The black-box
 * tests compare ids with the reference tokenizer's, and prompts with Jinja's. */
#include <stdio.h>
#include <stdlib.h>

#include "text/chat.h"
#include "text/random_text.h"
#include "weights/drafts.h"

enum { NORMAL = 1, UNUSED = 5 };                                                 /* token types */
enum { A, B, AB, SPACE_A, GAP, TEXT_END, TURN_START, TURN_END, OWN_END, THINK }; /* ids */
enum { RANDOM_MERGES = 40, LONGEST_WORD = 60 };

static sl_tokenizer *open_tokenizer(const char *path) {
    sl_source *source = opened(path);
    sl_tokenizer *tokenizer;
    sluice_error error;
    if (sl_tokenizer_open(source, &tokenizer, &error) != SLUICE_OK) fail_msg("%s", error.message);
    sl_source_close(source);
    return tokenizer;
}

static void add_token(json_t *metadata, const char *spelling, int type) {
    json_array_append_new(json_object_get(metadata, "tokenizer.ggml.tokens"),
                          json_string(spelling));
    json_array_append_new(json_object_get(metadata, "tokenizer.ggml.token_type"),
                          json_integer(type));
}

static json_t *sample_metadata(void) {
    json_t *metadata =
        draft("{'general.architecture': 'qwen35', 'tokenizer.ggml.model': 'gpt2',"
              " 'tokenizer.ggml.pre': 'qwen35', 'tokenizer.ggml.eos_token_id': 8,"
              " 'tokenizer.ggml.eot_token_id': 100000, 'tokenizer.ggml.merges': ['a b', 'Ġ a'],"
              " 'tokenizer.ggml.tokens': ['a', 'b', 'ab', 'Ġa', '[PAD4]', '<|endoftext|>',"
              "                           '<|im_start|>', '<|im_end|>', '[é]', '<think>'],"
              " 'tokenizer.ggml.token_type': [1, 1, 1, 1, 5, 3, 3, 3, 3, 4]}");
    for (const char *c = "</>cdefghijklmnopqrstuvwxyz"; *c; c++)
        add_token(metadata, (char[]){*c, '\0'}, NORMAL);
    add_token(metadata, "Ġ", NORMAL);
    add_token(metadata, "Ċ", NORMAL);
    return metadata;
}

static sl_tokenizer *tokenizer_of(json_t *metadata) {
    save("m.gguf", gguf_bytes(metadata, draft("{}")));
    return open_tokenizer("m.gguf");
}

static void padding_is_no_token(void **state) {
    (void)state;
    json_t *metadata = sample_metadata();
    size_t real = json_array_size(json_object_get(metadata, "tokenizer.ggml.tokens"));
    add_token(metadata, "[PAD]", UNUSED);
    sl_tokenizer *tokenizer = tokenizer_of(metadata);
    assert_int_equal(sl_tokenizer_size(tokenizer), real);
    const int32_t no_tokens[] = {-1, GAP, (int32_t)real, INT32_MAX};
    for (size_t i = 0; i < SL_COUNT(no_tokens); i++) {
        assert_int_equal(sl_tokenizer_bytes(tokenizer, no_tokens[i]).size, 0);
        assert_false(sl_tokenizer_ends_reply(tokenizer, no_tokens[i]));
    }
    sl_tokenizer_close(tokenizer);
}

static void tokens_give_their_bytes(void **state) {
    (void)state;
    json_t *metadata = sample_metadata();
    add_token(metadata, "ĀĠ!~ġł¡¬Ń®ÿ", NORMAL); /* the ends of each range of the alphabet */
    add_token(metadata, "Ġ水", NORMAL);
    sl_tokenizer *tokenizer = tokenizer_of(metadata);
    int32_t last = sl_tokenizer_size(tokenizer) - 1;
    static const char edges[] = "\0 !~\x7F\xA0\xA1\xAC\xAD\xAE\xFF";
    assert_true(sl_strings_equal(sl_tokenizer_bytes(tokenizer, last - 1),
                                 (sl_string){edges, sizeof edges - 1}));
    assert_true(sl_string_is(sl_tokenizer_bytes(tokenizer, last), "Ġ水"));
    assert_true(sl_string_is(sl_tokenizer_bytes(tokenizer, OWN_END), "[é]"));
    assert_int_equal(sl_tokenizer_marker(tokenizer, "<think>"), THINK);
    assert_int_equal(sl_tokenizer_marker(tokenizer, "<think>a"), -1);
    assert_int_equal(sl_tokenizer_marker(tokenizer, "ab"), -1);
    sl_tokenizer_close(tokenizer);
}

/* Closes the tokenizer. `ends` has one bit per id. */
static void assert_ends(sl_tokenizer *tokenizer, uint64_t ends) {
    for (int32_t id = 0; id < sl_tokenizer_size(tokenizer); id++)
        assert_int_equal(sl_tokenizer_ends_reply(tokenizer, id), ends >> id & 1);
    sl_tokenizer_close(tokenizer);
}

static void a_gguf_ends_replies_in_three_ways(void **state) {
    (void)state;
    assert_ends(tokenizer_of(sample_metadata()), 1 << TEXT_END | 1 << TURN_END | 1 << OWN_END);
}

static void a_folder_names_its_end_tokens(void **state) {
    (void)state;
    json_t *tokenizer = draft(
        "{'model': {'type': 'BPE', 'vocab': {'a': 0, 'b': 1, 'c': 2, 'd': 3}, 'merges': []},"
        " 'added_tokens': [{'id': 4, 'content': '<|im_end|>'}],"
        " 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'Split',"
        "                   'behavior': 'Isolated'}, {'type': 'ByteLevel', 'use_regex': false}]}}");
    json_t *steps = json_object_get(json_object_get(tokenizer, "pre_tokenizer"), "pretokenizers");
    json_object_set_new(
        json_array_get(steps, 0), "pattern",
        json_pack("{ss}", "Regex",
                  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}"
                  "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"));
    save("tokenizer.json", json_bytes(tokenizer));
    save("config.json", text_bytes("{}"));
    save("model.safetensors", safetensors_bytes(draft("{'w': ['F32', 0, 1]}")));
    assert_ends(open_tokenizer("."), 1 << 4);
    save("tokenizer_config.json", json_bytes(draft("{'eos_token': 'b'}")));
    save("generation_config.json", json_bytes(draft("{'eos_token_id': 0}")));
    assert_ends(open_tokenizer("."), 1 << 0 | 1 << 1 | 1 << 4);
    save("tokenizer_config.json", json_bytes(draft("{'eos_token': {'content': 'a'}}")));
    save("generation_config.json", json_bytes(draft("{'eos_token_id': [2, 3, 5, -1]}")));
    assert_ends(open_tokenizer("."), 1 << 0 | 1 << 2 | 1 << 3 | 1 << 4);
}

static void failure_leaves_the_list_as_it_was(void **state) {
    (void)state;
    sl_tokenizer *tokenizer = tokenizer_of(sample_metadata());
    sl_tokens tokens = {0};
    sluice_error error;
    char *huge = calloc(SL_MAX_TEXT_BYTES + 1, 1);
    const struct {
        sl_string text;
        sluice_status status;
        const char *words;
    } cases[] = {{sl_string_of("ab ab!"), SLUICE_ERR_UNSUPPORTED, "byte 0x21"},
                 {sl_string_of("ab\xC3"), SLUICE_ERR_ARGUMENT, "offset 2"},
                 {{huge, SL_MAX_TEXT_BYTES + 1}, SLUICE_ERR_ARGUMENT, "limit"}};
    assert_int_equal(sl_tokens_append(&tokens, B, NULL), SLUICE_OK);
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        sluice_status status =
            sl_tokenizer_encode(tokenizer, cases[i].text, SL_MARKERS_AS_TOKENS, &tokens, &error);
        assert_error(status, &error, cases[i].status, cases[i].words);
        assert_int_equal(tokens.count, 1);
    }
    free(huge);
    sl_tokens_free(&tokens);
    sl_tokenizer_close(tokenizer);
}

/* Merges over a and b in a random order, so that one may outrank those that make its halves. */
static json_t *random_merges(uint64_t *seed, json_t *metadata) {
    json_t *known = draft("['a', 'b']"), *merges = json_array();
    while (json_array_size(merges) < RANDOM_MERGES) {
        const char *halves[2];
        for (size_t i = 0; i < SL_COUNT(halves); i++) {
            size_t among = random_below(seed, json_array_size(known)) + 1;
            halves[i] = json_string_value(json_array_get(known, random_below(seed, among)));
        }
        json_t *joined = json_sprintf("%s%s", halves[0], halves[1]);
        add_token(metadata, json_string_value(joined), NORMAL);
        json_array_append_new(known, joined);
        json_array_insert_new(merges, random_below(seed, json_array_size(merges) + 1),
                              json_sprintf("%s %s", halves[0], halves[1]));
    }
    json_decref(known);
    json_object_set(metadata, "tokenizer.ggml.merges", merges);
    return merges;
}

/* A merge that is listed twice takes its later rank, as in the reference. */
static bool is_listed_later(const json_t *merges, size_t rank) {
    for (size_t i = rank + 1; i < json_array_size(merges); i++)
        if (json_equal(json_array_get(merges, i), json_array_get(merges, rank))) return true;
    return false;
}

/* Applies the best merge to a word written " a b ab ", the slow and obvious way. */
static bool merge_once(char *word, const json_t *merges) {
    for (size_t rank = 0; rank < json_array_size(merges); rank++) {
        char pair[4 * LONGEST_WORD];
        (void)snprintf(pair, sizeof pair, " %s ", json_string_value(json_array_get(merges, rank)));
        char *found = strstr(word, pair);
        if (!found || is_listed_later(merges, rank)) continue;
        char *space = strchr(found + 1, ' ');
        memmove(space, space + 1, strlen(space));
        return true;
    }
    return false;
}

static void assert_merges_as_defined(const sl_tokenizer *tokenizer, const json_t *merges,
                                     sl_string word) {
    char expected[2 * LONGEST_WORD + 2] = " ";
    for (size_t i = 0; i < word.size; i++)
        memcpy(expected + 2 * i + 1, (char[]){word.data[i], ' '}, 2);
    while (merge_once(expected, merges)) continue;

    sl_tokens tokens = {0};
    assert_int_equal(sl_tokenizer_encode(tokenizer, word, SL_MARKERS_AS_TEXT, &tokens, NULL),
                     SLUICE_OK);
    sl_buffer spaced = text_bytes(" ");
    for (size_t i = 0; i < tokens.count; i++) {
        sl_string bytes = sl_tokenizer_bytes(tokenizer, tokens.ids[i]);
        sl_buffer_append(&spaced, bytes.data, bytes.size);
        sl_buffer_append_text(&spaced, " ");
    }
    assert_string_equal(spaced.data, expected);
    sl_buffer_free(&spaced);
    sl_tokens_free(&tokens);
}

static void merging_equals_its_definition(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int vocabulary = 0; vocabulary < 30; vocabulary++) {
        json_t *metadata = sample_metadata(), *merges = random_merges(&seed, metadata);
        sl_tokenizer *tokenizer = tokenizer_of(metadata);
        for (int round = 0; round < 100; round++) {
            sl_buffer word = random_text(&seed, (const char *[]){"a", "a", "b"}, 3, LONGEST_WORD);
            assert_merges_as_defined(tokenizer, merges, sl_string_of_buffer(&word));
            sl_buffer_free(&word);
        }
        sl_tokenizer_close(tokenizer);
        json_decref(merges);
    }
}

static void a_continuation_is_the_end_of_the_whole_prompt(void **state) {
    (void)state;
    sl_tokenizer *tokenizer = tokenizer_of(sample_metadata());
    const sl_message messages[] = {{.role = SL_ROLE_USER, .content = sl_string_of("a")},
                                   {.role = SL_ROLE_ASSISTANT, .content = sl_string_of("reply")},
                                   {.role = SL_ROLE_USER, .content = sl_string_of(" a<think>b\n")}};
    sl_prompt whole = {0}, more = {0};
    for (int mode = 0; mode < 4; mode++) {
        sl_chat chat = {.tokenizer = tokenizer, .template = (sl_template)(mode / 2)};
        assert_int_equal(sl_chat_render(&chat,
                                        &(sl_conversation){messages, 3, .thinking = mode % 2},
                                        &whole, NULL),
                         SLUICE_OK);
        assert_int_equal(sl_chat_continue(&chat, messages[2].content, mode % 2, &more, NULL),
                         SLUICE_OK);
        assert_string_equal(more.text.data,
                            sl_after_first(sl_string_of_buffer(&whole.text), "reply").data);
        assert_int_equal(more.tokens.ids[0], TURN_END);
        assert_memory_equal(more.tokens.ids,
                            whole.tokens.ids + whole.tokens.count - more.tokens.count,
                            more.tokens.count * sizeof *more.tokens.ids);
    }
    sl_prompt_free(&more);
    sl_prompt_free(&whole);
    sl_tokenizer_close(tokenizer);
}

static void chat_errors_name_their_cause(void **state) {
    (void)state;
    json_t *metadata = sample_metadata();
    json_array_set_new(json_object_get(metadata, "tokenizer.ggml.token_type"), TURN_START,
                       json_integer(UNUSED));
    sl_tokenizer *tokenizer = tokenizer_of(metadata);
    sl_chat chat = {.tokenizer = tokenizer, .template = SL_TEMPLATE_QWEN35};
    const sl_message messages[] = {{.role = SL_ROLE_USER, .content = sl_string_of("a")},
                                   {.role = SL_ROLE_ASSISTANT, .reasoning = sl_string_of("\xFF")}};
    sl_prompt prompt = {0};
    sluice_error error;
    assert_error(
        sl_chat_render(&chat, &(sl_conversation){messages, 2, .thinking = true}, &prompt, &error),
        &error, SLUICE_ERR_ARGUMENT, "message 2 is not UTF-8");
    assert_error(sl_chat_continue(&chat, sl_string_of("a\xFF"), true, &prompt, &error), &error,
                 SLUICE_ERR_ARGUMENT, "not UTF-8");
    assert_error(
        sl_chat_render(&chat, &(sl_conversation){messages, 1, .thinking = true}, &prompt, &error),
        &error, SLUICE_ERR_UNSUPPORTED, "<|im_start|>");
    sl_prompt_free(&prompt);
    sl_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(padding_is_no_token),
        scratch_test(tokens_give_their_bytes),
        scratch_test(a_gguf_ends_replies_in_three_ways),
        scratch_test(a_folder_names_its_end_tokens),
        scratch_test(failure_leaves_the_list_as_it_was),
        scratch_test(merging_equals_its_definition),
        scratch_test(a_continuation_is_the_end_of_the_whole_prompt),
        scratch_test(chat_errors_name_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
