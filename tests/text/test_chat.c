/* What the command line does not show of the templates: boundaries, continued replies, threads, and
 * that a parsed reply renders as it was generated. */
#include <pthread.h>

#include "text/chat_support.h"
#include "text/json_text.h"
#include "text/markers.h"

enum { TEMPLATES = SL_TEMPLATE_QWEN38 + 1, MOST_CALLS = 3, THREADS = 4 };

static const char TOOLS[] =
    "[{'function': {'name': 'f', 'parameters': {'properties': {'s': {'type': 'string'},"
    "  'v': {'type': ['number', 'boolean', 'null', 'array', 'object']}}}}}]";

static sl_message message(sl_role role, const char *content) {
    return (sl_message){role, .content = sl_string_of(content)};
}

static sl_prompt rendered(sl_template template, sl_conversation conversation) {
    sl_chat chat = {chat_tokenizer, .template = template};
    sl_prompt prompt = {0};
    sluice_error error;
    if (sl_chat_render(&chat, &conversation, &prompt, &error) != SLUICE_OK)
        fail_msg("%s", error.message);
    return prompt;
}

static bool starts_with_tokens(const sl_prompt *prompt, const sl_prompt *start, size_t count) {
    return prompt->tokens.count >= count &&
           memcmp(prompt->tokens.ids, start->tokens.ids, count * sizeof *start->tokens.ids) == 0;
}

static void each_turn_extends_the_last(void **state) {
    (void)state;
    const sl_tool_call call = {sl_string_of("f"), sl_string_of("{\"v\": 1}")};
    const sl_message messages[] = {
        message(SL_ROLE_SYSTEM, "s"),
        message(SL_ROLE_USER, "u"),
        {SL_ROLE_ASSISTANT, sl_string_of(""), sl_string_of("hm"), &call, 1},
        message(SL_ROLE_TOOL, "1"),
        message(SL_ROLE_TOOL, "2"),
        message(SL_ROLE_SYSTEM, "late"),
        message(SL_ROLE_USER, "u")};
    json_t *tools = draft(TOOLS);
    for (sl_template template = 0; template <(sl_template)TEMPLATES; template ++) {
        sl_conversation c = {messages, SL_COUNT(messages), tools, .thinking = true,
                             .preserve_thinking = SL_PRESERVE_ON};
        sl_prompt whole = rendered(template, c);
        assert_int_equal(whole.boundaries.count, SL_COUNT(messages));
        for (size_t next = 1; next <= SL_COUNT(messages); next++) {
            size_t at = (size_t)whole.boundaries.ids[next - 1];
            bool shares_turn = next == 4;
            assert_int_equal(
                whole.tokens.ids[at],
                sl_tokenizer_marker(chat_tokenizer, shares_turn ? SL_RESULT_START : SL_TURN_START));
            if (shares_turn) continue;
            c.message_count = next;
            sl_prompt part = rendered(template, c);
            assert_int_equal(part.boundaries.ids[part.boundaries.count - 1], at);
            assert_true(starts_with_tokens(&whole, &part, at));
            sl_prompt_free(&part);
        }
        sl_prompt_free(&whole);
    }
    json_decref(tools);
}

static void a_reply_can_go_on_from_a_message(void **state) {
    (void)state;
    static const struct {
        const char *content, *reasoning, *ending;
        sl_opening opening;
    } cases[] = {
        {"It is ", NULL, "assistant\n<think>\n\n</think>\n\nIt is ", SL_OPENING_ANSWER},
        {"It", "Hm", "assistant\n<think>\nHm\n</think>\n\nIt", SL_OPENING_ANSWER},
        {"", "Hm", "assistant\n<think>\nHm", SL_OPENING_REASONING},
    };
    sl_message messages[] = {message(SL_ROLE_USER, "u"), message(SL_ROLE_USER, "u")};
    sl_conversation c = {messages, 2, .thinking = true, .continues = true};
    sl_prompt prompt = {0};
    sluice_error error;
    assert_error(sl_chat_render(&(sl_chat){.tokenizer = chat_tokenizer}, &c, &prompt, &error),
                 &error, SLUICE_ERR_ARGUMENT, "message 2 cannot be continued");
    for (size_t i = 0; i < SL_COUNT(cases) * TEMPLATES; i++) {
        size_t at = i / TEMPLATES;
        messages[1] = message(SL_ROLE_ASSISTANT, cases[at].content);
        if (cases[at].reasoning) messages[1].reasoning = sl_string_of(cases[at].reasoning);
        prompt = rendered((sl_template)(i % TEMPLATES), c);
        assert_true(
            sl_ends_with(sl_string_of_buffer(&prompt.text), sl_string_of(cases[at].ending)));
        assert_int_equal(prompt.opening, cases[at].opening);
        sl_prompt_free(&prompt);
    }
}

/* With no space at either end, which the templates would trim. */
static sl_buffer random_prose(uint64_t *seed) {
    static const char *const parts[] = {"a",          "水", "a\n\nb", "a <tool_call> b",
                                        "a</think>b", "<",  "{"};
    return random_text(seed, parts, SL_COUNT(parts), 3);
}

static sl_buffer random_arguments(uint64_t *seed) {
    static const char *const parts[] = {"a",
                                        "水",
                                        "\n",
                                        " ",
                                        "\"",
                                        "\\",
                                        "1",
                                        "true",
                                        "None",
                                        "<",
                                        "</parameter>a",
                                        "</function>a",
                                        "<parameter=s>",
                                        "<tool_call>",
                                        "</tool_call>",
                                        "</think>"};
    static const char *const values[] = {
        "true", "false", "null", "-1", "1e-07", "[]", "{\"k\": [null, \"\\n\"]}"};
    sl_buffer text = random_text(seed, parts, SL_COUNT(parts), 6),
              arguments = text_bytes("{\"v\": ");
    sl_buffer_append_text(&arguments, values[random_below(seed, SL_COUNT(values))]);
    sl_buffer_append_text(&arguments, ", \"s\": ");
    sl_json_quote(&arguments, sl_string_of_buffer(&text));
    sl_buffer_append_text(&arguments, "}");
    sl_buffer_free(&text);
    return arguments;
}

static parsed random_reply(uint64_t *seed, bool thinking) {
    parsed reply = {.text = random_prose(seed), .calls = random_below(seed, MOST_CALLS + 1)};
    if (thinking) {
        reply.reasoning = random_prose(seed);
        sl_buffer_append_text(&reply.reasoning, ".");
    }
    for (size_t i = 0; i < reply.calls; i++) {
        reply.names[i] = text_bytes("f");
        reply.arguments[i] = random_arguments(seed);
    }
    return reply;
}

/* The conversation of one question, and `reply` after it. */
static sl_prompt replayed(sl_template template, sl_conversation c, const parsed *reply) {
    sl_tool_call calls[MOST_CALLS];
    assert_true(reply->calls <= MOST_CALLS);
    for (size_t i = 0; i < reply->calls; i++)
        calls[i] = (sl_tool_call){sl_string_of_buffer(&reply->names[i]),
                                  sl_string_of_buffer(&reply->arguments[i])};
    const sl_message messages[] = {c.messages[0],
                                   {SL_ROLE_ASSISTANT, sl_string_of_buffer(&reply->text),
                                    sl_string_of_buffer(&reply->reasoning), calls, reply->calls}};
    c.messages = messages;
    c.message_count = SL_COUNT(messages);
    return rendered(template, c);
}

static void assert_round_trip(sl_template template, sl_conversation c, uint64_t *seed) {
    parsed meant = random_reply(seed, c.thinking);
    sl_prompt prompt = rendered(template, c), first = replayed(template, c, &meant);
    assert_true(starts_with_tokens(&first, &prompt, prompt.tokens.count));
    const int32_t *generated = first.tokens.ids + prompt.tokens.count;
    size_t count = 0;
    while (!sl_tokenizer_ends_reply(chat_tokenizer, generated[count])) count++;

    sl_reply_parser_options options = {chat_tokenizer, prompt.opening, .tools = c.tools};
    parsed got = parse_tokens(options, generated, count, false);
    sl_prompt second = replayed(template, c, &got);
    assert_string_equal(second.text.data, first.text.data);
    assert_true(starts_with_tokens(&second, &first, first.tokens.count));
    for (size_t i = 0; i < meant.calls; i++)
        assert_string_equal(got.arguments[i].data, meant.arguments[i].data);

    /* Wherever the reply is cut, it is accepted as history. */
    parsed cut = parse_tokens(options, generated, random_below(seed, count + 1), true);
    sl_prompt third = replayed(template, c, &cut);
    for (size_t i = 0; i < cut.calls; i++)
        assert_int_equal(sl_json_respell(sl_string_of_buffer(&cut.arguments[i]), &cut.story),
                         cut.in_call && i + 1 == cut.calls ? SL_JSON_CUT : SL_JSON_OK);

    sl_prompt *const prompts[] = {&prompt, &first, &second, &third};
    for (size_t i = 0; i < SL_COUNT(prompts); i++) sl_prompt_free(prompts[i]);
    parsed_free(&cut);
    parsed_free(&got);
    parsed_free(&meant);
}

static void a_parsed_reply_renders_as_it_was_generated(void **state) {
    (void)state;
    json_t *tools = draft(TOOLS);
    sl_message question = message(SL_ROLE_USER, "u");
    uint64_t seed = 1;
    for (int round = 0; round < 1000; round++)
        assert_round_trip(
            (sl_template)(round % TEMPLATES),
            (sl_conversation){&question, 1, tools, .thinking = random_below(&seed, 2)}, &seed);
    json_decref(tools);
}

typedef struct {
    sl_chat chat;
    sl_conversation conversation;
    sl_prompt expected;
} shared_work;

/* NULL after a wrong prompt. */
static void *render_often(void *context) {
    const shared_work *work = context;
    sl_prompt prompt = {0};
    bool right = true;
    for (int i = 0; right && i < 100; i++)
        right = sl_chat_render(&work->chat, &work->conversation, &prompt, NULL) == SLUICE_OK &&
                starts_with_tokens(&prompt, &work->expected, work->expected.tokens.count);
    sl_prompt_free(&prompt);
    return right ? context : NULL;
}

static void threads_share_a_chat(void **state) {
    (void)state;
    json_t *tools = draft(TOOLS);
    sl_message question = message(SL_ROLE_USER, "e\u0301 水");
    shared_work work = {{chat_tokenizer, .template = SL_TEMPLATE_QWEN35},
                        .conversation = {&question, 1, .tools = tools}};
    work.expected = rendered(work.chat.template, work.conversation);
    pthread_t threads[THREADS];
    void *results[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, render_often, &work), 0);
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_join(threads[i], &results[i]), 0);
    for (int i = 0; i < THREADS; i++) assert_non_null(results[i]);
    sl_prompt_free(&work.expected);
    json_decref(tools);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_turn_extends_the_last),
        cmocka_unit_test(a_reply_can_go_on_from_a_message),
        cmocka_unit_test(a_parsed_reply_renders_as_it_was_generated),
        cmocka_unit_test(threads_share_a_chat),
    };
    return cmocka_run_group_tests(tests, open_tokenizers, close_tokenizers);
}
