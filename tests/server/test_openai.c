/* Seeded properties of the OpenAI dialect, with no server around it. */
#include "server/dialect_support.h"
#include "server/openai/reply.h"
#include "server/print.h"
#include "text/random_text.h"

enum { ROUNDS = 3000, MOST_CALLS = 8, MOST_PIECES = 12 };

static const char CHAT[] =
    "{'model': 'm', 'stream': true, 'stream_options': {'include_usage': true}, 'seed': 3,"
    " 'temperature': 0.5, 'top_p': 0.25, 'top_k': 7, 'min_p': 0.125, 'presence_penalty': 1,"
    " 'frequency_penalty': -1, 'repetition_penalty': 2, 'max_tokens': 9.0, 'stop': ['x', 'y'],"
    " 'logprobs': true, 'top_logprobs': 4, 'n': 1, 'reasoning_effort': 'low',"
    " 'chat_template_kwargs': {'preserve_thinking': true}, 'thinking': {'budget_tokens': 5},"
    " 'tools': [{'type': 'function', 'function': {'name': 'f', 'parameters': {}}}],"
    " 'response_format': {'type': 'json_schema', 'json_schema':"
    "  {'name': 'g', 'description': 'h', 'strict': true, 'schema': {'type': 'null'}}},"
    " 'tool_choice': 'none', 'parallel_tool_calls': false, 'messages': ["
    "  {'role': 'user', 'content': [{'type': 'text', 'text': 'a'}, {'type': 'text', 'text': 'b'}]},"
    "  {'role': 'assistant', 'content': null, 'reasoning_content': 'c', 'tool_calls': ["
    "   {'id': '1', 'type': 'function', 'function': {'name': 'f', 'arguments': '{}'}},"
    "   {'id': '2', 'type': 'function', 'function': {'name': 'f', 'arguments': {'d': 1}}}]},"
    "  {'role': 'tool', 'tool_call_id': '2', 'content': 'e'},"
    "  {'role': 'tool', 'tool_call_id': '1', 'content': 'f'}]}";
static const char COMPLETION[] =
    "{'prompt': [[1, 2, 3]], 'logprobs': 2, 'echo': false, 'stop': 'x', 'ignore_eos': true}";

static void every_setting_reaches_the_request(void **state) {
    (void)state;
    json_t *body = parse(CHAT);
    sl_request request = {0};
    sl_openai_extras extras = {0};
    assert_int_equal(sl_openai_read_chat(&served, body, &request, &extras, NULL), SLUICE_OK);

    const sluice_sampling *sampling = &request.sampling;
    assert_true(sampling->seed == 3 && sampling->temperature == 0.5f && sampling->top_k == 7);
    assert_true(sampling->top_p == 0.25f && sampling->min_p == 0.125f);
    assert_true(sampling->presence_penalty == 1 && sampling->frequency_penalty == -1);
    assert_true(sampling->repetition_penalty == 2 && request.max_tokens == 9);
    assert_true(request.stop_count == 2 && request.logprobs && request.top_logprobs == 4);
    assert_true(request.limits_reasoning && request.reasoning_budget == 5);
    assert_true(request.stream && request.ignore_calls);
    assert_true(extras.include_usage && request.single_call);
    assert_true(request.format.kind == SL_FORMAT_JSON_SCHEMA && request.format.strict);
    assert_true(request.format.schema && sl_string_is(request.format.description, "h"));

    const sl_conversation *conversation = &request.conversation;
    assert_true(conversation->thinking && conversation->effort == SL_EFFORT_LOW);
    assert_true(conversation->preserve_thinking == SL_PRESERVE_ON && conversation->tools);
    assert_int_equal(conversation->message_count, 4);
    assert_true(sl_string_is(conversation->messages[0].content, "ab"));
    assert_true(sl_string_is(conversation->messages[1].reasoning, "c"));
    assert_true(sl_string_is(conversation->messages[1].calls[1].arguments, "{\"d\": 1}"));
    sl_openai_extras_free(&extras);
    json_decref(body);
}

static void a_damaged_request_is_sound_or_refused_by_name(void **state) {
    (void)state;
    json_t *junk = parse(JUNK);
    int accepted = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round;
        bool is_chat = round % 4;
        json_t *body = parse(is_chat ? CHAT : COMPLETION);
        /* The messages are one member of many, but most of the grammar. */
        damage(&seed, round % 2 ? json_object_get(body, "messages") : body, junk);
        json_t *before = json_deep_copy(body);
        sl_request request = {0};
        sl_openai_extras extras = {0};
        sluice_error error;
        if ((is_chat ? sl_openai_read_chat : sl_openai_read_completion)(
                &served, body, &request, &extras, &error) == SLUICE_OK) {
            assert_sound(&request);
            accepted++;
        } else {
            assert_names_a_member(&error, body);
        }
        assert_true(json_equal(body, before));
        sl_openai_extras_free(&extras);
        json_decref(before);
        json_decref(body);
    }
    assert_true(accepted > ROUNDS / 10 && accepted < ROUNDS - ROUNDS / 10);
    json_decref(junk);
}

/* A turn with `count` calls, then their results in any order. Each holds its id, a digit. */
static json_t *shuffled_results(uint64_t *seed, size_t count) {
    json_t *body = parse("{'messages': [{'role': 'assistant', 'tool_calls': []}]}");
    json_t *messages = json_object_get(body, "messages");
    json_t *calls = json_object_get(json_array_get(messages, 0), "tool_calls");
    for (size_t i = 0; i < count; i++) {
        const char id[] = {(char)('0' + i), '\0'};
        json_array_append_new(calls,
                              json_pack("{s:s, s:{s:s}}", "id", id, "function", "name", "f"));
        json_array_insert_new(
            messages, 1 + random_below(seed, i + 1),
            json_pack("{s:s, s:s, s:s}", "role", "tool", "tool_call_id", id, "content", id));
    }
    return body;
}

static void results_take_the_order_of_their_calls(void **state) {
    (void)state;
    for (uint64_t round = 0; round < ROUNDS / 10; round++) {
        uint64_t seed = round;
        size_t count = 1 + random_below(&seed, MOST_CALLS);
        json_t *body = shuffled_results(&seed, count);
        sl_request request = {0};
        sl_openai_extras extras = {0};
        assert_int_equal(sl_openai_read_chat(&served, body, &request, &extras, NULL), SLUICE_OK);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(request.conversation.messages[1 + i].content.data[0], '0' + i);
        sl_openai_extras_free(&extras);
        json_decref(body);
    }
}

static void any_text_is_printed_as_itself(void **state) {
    (void)state;
    static const char *const pieces[] = {"a", "\"", "\\", "'", "%s", "\n", "\r", "\x1f", "é", "𝄞"};
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round;
        sl_buffer text = random_text(&seed, pieces, SL_COUNT(pieces), MOST_PIECES), out = {0};
        sl_buffer_append(&text, "", round % 2);
        sl_print_json(&out, "'%S'", sl_string_of_buffer(&text));
        json_t *read = json_loadb(out.data, out.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert_true(read && sl_strings_equal(sl_string_of_json(read), sl_string_of_buffer(&text)));
        json_decref(read);
        sl_buffer_free(&out);
        sl_buffer_free(&text);
    }
}

static void a_stream_that_fails_ends_with_an_error_and_no_done(void **state) {
    (void)state;
    sl_openai_reply reply = sl_openai_reply_to(&served, &(sl_request){.stream = true},
                                               &(sl_openai_extras){.include_usage = true});
    sl_failure failure = {500, SLUICE_ERR_NUMERIC, "not finite"};
    sl_buffer out = {0};
    sl_openai_reply_write(&reply, &(sl_event){SL_EVENT_FAILURE, .failure = &failure}, &out);
    assert_string_equal(out.data, "data: {\"error\":{\"message\":\"not finite\","
                                  "\"type\":\"server_error\",\"param\":null,\"code\":null}}\n\n");
    sl_buffer_free(&out);
    sl_openai_reply_free(&reply);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_setting_reaches_the_request),
        cmocka_unit_test(a_damaged_request_is_sound_or_refused_by_name),
        cmocka_unit_test(results_take_the_order_of_their_calls),
        cmocka_unit_test(any_text_is_printed_as_itself),
        cmocka_unit_test(a_stream_that_fails_ends_with_an_error_and_no_done),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}
