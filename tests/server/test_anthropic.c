/* Seeded properties of the Anthropic dialect, with no server around it. */
#include "server/anthropic/reply.h"
#include "server/dialect_support.h"
#include "text/random_text.h"

enum { ROUNDS = 2000, MOST_PIECES = 8 };

static const char BODY[] =
    "{'model': 'm', 'max_tokens': 9, 'stream': true, 'temperature': 0.5, 'top_p': 0.25, 'top_k': 7,"
    " 'stop_sequences': ['x', 'y'], 'metadata': {'user_id': 'u'}, 'service_tier': 'auto',"
    " 'thinking': {'type': 'enabled', 'budget_tokens': 5, 'display': 'omitted'},"
    " 'context_management': {'edits': [{'type': 'clear_thinking_20251015', 'keep': 'all'}]},"
    " 'output_config': {'effort': 'max', 'format': {'type': 'json_schema', 'schema': {}}},"
    " 'tools': [{'name': 'g', 'input_schema': {}, 'defer_loading': true},"
    "  {'type': 'web_search_1', 'name': 'w'}, {'name': 'f', 'input_schema': {}, 'strict': true}],"
    " 'tool_choice': {'type': 'tool', 'name': 'f', 'disable_parallel_tool_use': true},"
    " 'system': [{'type': 'text', 'text': 'x-anthropic-billing-header: v=1; cch=2;'},"
    "  {'type': 'text', 'text': 'a'}, {'type': 'text', 'text': 'b'}], 'messages': ["
    "  {'role': 'user', 'content': 'c'},"
    "  {'role': 'user', 'content': [{'type': 'document', 'title': 'd',"
    "   'source': {'type': 'text', 'data': 'e'}}, {'type': 'image'}]},"
    "  {'role': 'system', 'content': 'gone', 'clear_at': 'next_user_message'},"
    "  {'role': 'assistant', 'content': [{'type': 'redacted_thinking'},"
    "   {'type': 'thinking', 'thinking': '', 'signature': 'sluice:1:h'},"
    "   {'type': 'text', 'text': 'i'}, {'type': 'text', 'text': 'j'},"
    "   {'type': 'tool_use', 'id': '1', 'name': 'f', 'input': {'k': 1}},"
    "   {'type': 'tool_use', 'id': '2', 'name': 'f', 'input': {}}]},"
    "  {'role': 'user', 'content': ["
    "   {'type': 'tool_result', 'tool_use_id': '2', 'content': 'l', 'is_error': true},"
    "   {'type': 'tool_result', 'tool_use_id': '1', 'content': [{'type': 'search_result',"
    "    'title': 'm', 'source': 'n', 'content': [{'type': 'text', 'text': 'o'}]}]},"
    "   {'type': 'text', 'text': '<system-reminder></system-reminder>'}]},"
    "  {'role': 'system', 'output_config': {'effort': 'low'}, 'content': ["
    "   {'type': 'tool_addition', 'tool': {'type': 'tool_reference', 'name': 'g'}},"
    "   {'type': 'tool_removal', 'tool': {'type': 'tool_reference', 'name': 'g'}}]},"
    "  {'role': 'assistant', 'content': 'p'}]}";

typedef struct {
    sl_request request;
    sl_anthropic_extras extras;
    sluice_error error;
} reading;

static sluice_status read_body(json_t *body, reading *out) {
    *out = (reading){0};
    return sl_anthropic_read(&served, body, false, &out->request, &out->extras, &out->error);
}

static void every_setting_reaches_the_request(void **state) {
    (void)state;
    json_t *body = parse(BODY);
    reading read;
    assert_int_equal(read_body(body, &read), SLUICE_OK);

    const sl_request *request = &read.request;
    const sluice_sampling *sampling = &request->sampling;
    assert_true(sampling->temperature == 0.5f && sampling->top_p == 0.25f && sampling->top_k == 7);
    assert_true(request->max_tokens == 9 && request->stop_count == 2 && request->stream);
    assert_true(request->limits_reasoning && request->reasoning_budget == 5);
    assert_true(request->format.kind == SL_FORMAT_JSON_SCHEMA && request->format.strict);
    assert_true(request->call_required && sl_string_is(request->call_name, "f"));
    assert_true(request->single_call && read.extras.omits_thinking);
    assert_string_equal(request->notice, "the built-in tool 'web_search_1', the block 'image', "
                                         "the block 'redacted_thinking'");

    const sl_conversation *conversation = &request->conversation;
    assert_true(conversation->thinking && conversation->effort == SL_EFFORT_LOW);
    assert_true(conversation->preserve_thinking == SL_PRESERVE_ON && conversation->continues);
    json_t *tools =
        parse("[{'type': 'function', 'function': {'name': 'f', 'parameters': {}, 'strict': true}},"
              " {'type': 'function', 'function': {'name': 'g', 'parameters': {}}}]");
    assert_true(json_equal(conversation->tools, tools) && conversation->deferred_tools == 1);
    json_decref(tools);
    sl_anthropic_extras_free(&read.extras);
    json_decref(body);
}

static void blocks_become_turns(void **state) {
    (void)state;
    static const struct {
        sl_role role;
        const char *content;
    } turns[] = {
        {SL_ROLE_SYSTEM, "a\n\nb"},
        {SL_ROLE_USER, "c\n\nd\n\ne\n\n[image left out: this model reads only text]"},
        {SL_ROLE_ASSISTANT, "ij"},
        {SL_ROLE_TOOL, "m\n\nn\n\no\n\n<system-reminder></system-reminder>"},
        {SL_ROLE_TOOL, "The call failed.\n\nl"},
        {SL_ROLE_SYSTEM,
         "The function g is available.\n"
         "{\"type\": \"function\", \"function\": {\"name\": \"g\", \"parameters\": {}}}"
         "\n\nThe function g is no longer available."},
        {SL_ROLE_ASSISTANT, "p"},
    };
    json_t *body = parse(BODY);
    reading read;
    assert_int_equal(read_body(body, &read), SLUICE_OK);
    const sl_message *messages = read.request.conversation.messages;
    assert_int_equal(read.request.conversation.message_count, SL_COUNT(turns));
    for (size_t i = 0; i < SL_COUNT(turns); i++) {
        assert_int_equal(messages[i].role, turns[i].role);
        assert_string_equal(messages[i].content.data, turns[i].content);
    }
    assert_true(sl_string_is(messages[2].reasoning, "h") && messages[2].call_count == 2);
    assert_true(sl_string_is(messages[2].calls[0].arguments, "{\"k\": 1}"));
    sl_anthropic_extras_free(&read.extras);
    json_decref(body);
}

static void the_billing_header_goes_and_the_text_after_it_stays(void **state) {
    (void)state;
    static const char *const pairs[] = {" cch=0a1b2;", " cc_version=2.1.3.f;", "a=;"};
    static const char *const gaps[] = {"", " ", "\n", "\n\n"};
    for (uint64_t round = 0; round < ROUNDS / 10; round++) {
        uint64_t seed = round;
        sl_buffer values = random_text(&seed, pairs, SL_COUNT(pairs), MOST_PIECES);
        json_t *body = parse("{'max_tokens': 1, 'messages': [{'role': 'user', 'content': 'a'}]}");
        json_object_set_new(body, "system",
                            json_sprintf("x-anthropic-billing-header:%s%sYou are; a=b", values.data,
                                         gaps[random_below(&seed, SL_COUNT(gaps))]));
        reading read;
        assert_int_equal(read_body(body, &read), SLUICE_OK);
        assert_string_equal(read.request.conversation.messages[0].content.data, "You are; a=b");
        sl_anthropic_extras_free(&read.extras);
        json_decref(body);
        sl_buffer_free(&values);
    }
}

static void a_damaged_request_is_sound_or_refused_by_name(void **state) {
    (void)state;
    json_t *junk = parse(JUNK);
    int accepted = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = round;
        json_t *body = parse(BODY);
        damage(&seed, round % 2 ? json_object_get(body, "messages") : body, junk);
        json_t *before = json_deep_copy(body);
        reading read;
        if (read_body(body, &read) == SLUICE_OK) {
            assert_sound(&read.request);
            accepted++;
        } else {
            assert_names_a_member(&read.error, body);
        }
        assert_true(json_equal(body, before));
        sl_anthropic_extras_free(&read.extras);
        json_decref(before);
        json_decref(body);
    }
    assert_true(accepted > ROUNDS / 10 && accepted < ROUNDS - ROUNDS / 10);
    json_decref(junk);
}

/* A request whose history is the whole reply that these pieces make. */
static json_t *send_back(const sl_piece *pieces, size_t count, bool omits_thinking) {
    sl_anthropic_extras extras = {.model = sl_string_of("m"), .omits_thinking = omits_thinking};
    sl_anthropic_reply reply = sl_anthropic_reply_to(&(sl_request){0}, &extras);
    sl_buffer out = {0};
    sl_anthropic_reply_write(&reply, &(sl_event){.kind = SL_EVENT_START}, &out);
    for (size_t i = 0; i < count; i++)
        sl_anthropic_reply_write(&reply, &(sl_event){SL_EVENT_PIECE, .piece = &pieces[i]}, &out);
    sl_summary summary = {.reason = SLUICE_FINISH_END};
    sl_anthropic_reply_write(&reply, &(sl_event){SL_EVENT_FINISH, .summary = &summary}, &out);
    json_t *body = json_pack("{s:i, s:[o, {s:s, s:s}]}", "max_tokens", 1, "messages",
                             json_loadb(out.data, out.size, JSON_ALLOW_NUL, NULL), "role", "user",
                             "content", "a");
    assert_non_null(body);
    sl_buffer_free(&out);
    sl_anthropic_reply_free(&reply);
    return body;
}

static void a_reply_comes_back_as_what_the_model_said(void **state) {
    (void)state;
    static const char *const words[] = {"a",  "\"",       "\\",      "'", "%b",
                                        "\n", "</think>", "sluice:", "é"};
    const sl_string arguments = sl_string_of("{\"z\": [1.5, \"'\\n\"], \"a\": null}");
    for (uint64_t round = 0; round < ROUNDS / 4; round++) {
        uint64_t seed = round;
        sl_buffer thought = random_text(&seed, words, SL_COUNT(words), MOST_PIECES);
        sl_buffer text = random_text(&seed, words, SL_COUNT(words), MOST_PIECES);
        size_t cut = random_below(&seed, arguments.size);
        const sl_piece pieces[] = {{SL_PIECE_REASONING, .text = sl_string_of_buffer(&thought)},
                                   {SL_PIECE_TEXT, .text = sl_string_of_buffer(&text)},
                                   {SL_PIECE_CALL, .text = sl_string_of("f")},
                                   {SL_PIECE_ARGUMENTS, .text = sl_slice(arguments, 0, cut)},
                                   {SL_PIECE_ARGUMENTS, .text = sl_slice_from(arguments, cut)},
                                   {.kind = SL_PIECE_CALL_END}};
        json_t *body = send_back(pieces, SL_COUNT(pieces), round % 2);
        reading read;
        assert_int_equal(read_body(body, &read), SLUICE_OK);
        const sl_message *turn = read.request.conversation.messages;
        assert_string_equal(turn->reasoning.data, thought.data);
        assert_string_equal(turn->content.data, text.data);
        assert_true(turn->call_count == 1 && sl_strings_equal(turn->calls->arguments, arguments));
        sl_anthropic_extras_free(&read.extras);
        json_decref(body);
        sl_buffer_free(&text);
        sl_buffer_free(&thought);
    }
}

static void a_stream_that_fails_ends_with_an_error_event(void **state) {
    (void)state;
    sl_anthropic_reply reply = {.stream = true};
    sl_failure failure = {500, SLUICE_ERR_NUMERIC, "not finite"};
    sl_buffer out = {0};
    sl_anthropic_reply_write(&reply, &(sl_event){SL_EVENT_FAILURE, .failure = &failure}, &out);
    assert_string_equal(out.data, "event: error\ndata: {\"type\":\"error\",\"error\":"
                                  "{\"type\":\"api_error\",\"message\":\"not finite\"}}\n\n");
    sl_buffer_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_setting_reaches_the_request),
        cmocka_unit_test(blocks_become_turns),
        cmocka_unit_test(the_billing_header_goes_and_the_text_after_it_stays),
        cmocka_unit_test(a_damaged_request_is_sound_or_refused_by_name),
        cmocka_unit_test(a_reply_comes_back_as_what_the_model_said),
        cmocka_unit_test(a_stream_that_fails_ends_with_an_error_event),
    };
    return cmocka_run_group_tests(tests, open_model, close_model);
}
