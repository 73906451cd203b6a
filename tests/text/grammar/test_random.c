/* Random schemas, against the plain validator and against trying every token. */
#include "text/grammar/random_schema.h"
#include "text/grammar/support.h"
#include "text/grammar/validator.h"

enum { SCHEMAS = 400, WALKS = 3, CHECKED_ONE_IN = 4 };

static void sample_free(sample s) {
    json_decref(s.value);
    json_decref(s.schema);
}

static void assert_valid(const json_t *schema, const sl_buffer *text) {
    /* Jansson cannot hold a key with NUL in it. */
    if (sl_contains(sl_string_of_buffer(text), "\\u0000")) return;
    json_t *value = json_of(text);
    if (!validates(schema, value)) fail_msg("%s breaks %s", text->data, json_dumps(schema, 0));
    json_decref(value);
}

static void walk(sl_demands demands, const json_t *schema, uint64_t *seed) {
    for (int i = 0; i < WALKS; i++) {
        demands.opening = (sl_opening)(SL_OPENING_UNDECIDED + i);
        sl_tokens tokens = random_reply(&demands, seed, random_below(seed, CHECKED_ONE_IN) == 0);
        parsed reply = parse_reply(&demands, &tokens);
        if (demands.json && reply.calls == 0) assert_valid(schema, &reply.text);
        if (demands.call_required) assert_true(reply.calls > 0);
        if (demands.single_call) assert_true(reply.calls <= 1);
        if (reply.calls > 0 && (demands.json || demands.call_required))
            assert_int_equal(reply.text.size, 0);
        for (size_t call = 0; call < SL_MIN(reply.calls, MAX_CALLS); call++) {
            assert_string_equal(reply.names[call].data, "f");
            assert_valid(schema, &reply.arguments[call]);
        }
        parsed_free(&reply);
        sl_tokens_free(&tokens);
    }
}

static void test_random_answers_are_valid(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < SCHEMAS; i++) {
        sample s = random_sample(&seed, false);
        walk(format_demands(s.schema), s.schema, &seed);
        sample_free(s);
    }
}

static void test_random_calls_parse_to_valid_arguments(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int i = 0; i < SCHEMAS; i++) {
        sample s = random_sample(&seed, true);
        sl_demands demands = call_demands(s.schema, i % 4 ? SL_TEMPLATE_QWEN35 : SL_TEMPLATE_QWEN3);
        demands.call_required = random_below(&seed, 3) > 0;
        demands.single_call = random_below(&seed, 2);
        demands.json = random_below(&seed, 3) == 0;
        demands.schema = s.schema;
        walk(demands, s.schema, &seed);
        json_decref((json_t *)demands.tools);
        sample_free(s);
    }
}

static bool has_listed_container(const json_t *schema) {
    char *text = json_dumps(schema, 0);
    bool found = strstr(text, "\"const\": [");
    free(text);
    return found;
}

static void test_valid_values_are_taken_however_they_are_cut(void **state) {
    (void)state;
    static const size_t layouts[] = {0, JSON_COMPACT, JSON_INDENT(2)};
    uint64_t seed = 3;
    for (int i = 0; i < 2 * SCHEMAS; i++) {
        sample s = random_sample(&seed, false);
        assert_true(validates(s.schema, s.value));
        size_t layout = has_listed_container(s.schema) ? 0 : layouts[i % SL_COUNT(layouts)];
        char *text = json_dumps(s.value, layout | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
        sl_buffer reply = text_bytes(text);
        sl_buffer_append_text(&reply, END);
        sl_demands demands = format_demands(s.schema);
        if (!takes_any_cut(&demands, sl_string_of_buffer(&reply), &seed))
            fail_msg("%s is refused under %s", text, json_dumps(s.schema, 0));
        sl_buffer_free(&reply);
        free(text);
        sample_free(s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_answers_are_valid),
        cmocka_unit_test(test_random_calls_parse_to_valid_arguments),
        cmocka_unit_test(test_valid_values_are_taken_however_they_are_cut),
    };
    return cmocka_run_group_tests(tests, open_lexicon, close_lexicon);
}
