/* The shape of a whole reply: thinking, then JSON, prose or calls, then its end. */
#include "text/grammar/support.h"

#define CALL(name, parameters)                                                                     \
    "<tool_call>\n<function=" name ">\n" parameters "</function>\n</tool_call>"
#define PARAMETER(name, value) "<parameter=" name ">\n" value "\n</parameter>\n"
#define LOOK CALL("look", PARAMETER("n", "1"))

static json_t *tools;

static int open_tools(void **state) {
    tools = draft("[{'function': {'name': 'look', 'strict': true, 'parameters': {'required': ['n'],"
                  "  'properties': {'n': {'type': 'integer'}, 'on': {'type': 'boolean'}}}}},"
                  " {'function': {'name': 'note', 'parameters': {'minProperties': 1,"
                  "  'properties': {'a': {'type': 'integer'}, 'b': {}}}}},"
                  " {'function': {'name': 'now'}},"
                  " {'function': {'name': 'odd', 'parameters': {'type': 'string'}}}]");
    return open_lexicon(state);
}

static int close_tools(void **state) {
    json_decref(tools);
    return close_lexicon(state);
}

static sl_demands with_tools(void) {
    return (sl_demands){SL_OPENING_ANSWER, SL_TEMPLATE_QWEN35, .tools = tools};
}

static void test_thinking_is_free_but_no_way_out(void **state) {
    (void)state;
    sl_demands d = with_tools();
    d.json = true;
    d.opening = SL_OPENING_REASONING;
    assert_true(takes(&d, "So \xFF<think>\n</think>\n\n{}" END));
    assert_true(takes(&d, "</think>{}" END END));
    assert_true(takes(&d, "</think>\n\n" LOOK END));
    assert_false(takes(&d, "So" END));
    assert_false(takes(&d, "So<tool_call>"));
    assert_false(takes(&d, "</think>\n\n\n"));
    assert_false(takes(&d, "</think>\n\nSo"));
    assert_false(takes(&d, "</think>{}<tool_call>"));
    assert_false(takes(&d, "</think>{}" END "a"));
    d.opening = SL_OPENING_UNDECIDED;
    assert_true(takes(&d, "<think>\n</think>\n\n{}" END));
    assert_true(takes(&d, "{}" END));
    assert_false(takes(&d, "<think></think><think>"));
    d.opening = SL_OPENING_ANSWER;
    assert_false(takes(&d, "<think>"));
    assert_false(takes(&d, END));
}

static void test_required_and_named_calls(void **state) {
    (void)state;
    sl_demands d = with_tools();
    d.call_required = d.json = true;
    assert_true(takes(&d, LOOK "\n" CALL("now", "") "\n" CALL("odd", PARAMETER("x", "y")) END));
    assert_true(takes(&d, CALL("look", PARAMETER("n", "1") PARAMETER("on", "True")) END));
    assert_false(takes(&d, "{"));
    assert_false(takes(&d, END));
    assert_false(takes(&d, CALL("look", "")));
    assert_false(takes(&d, CALL("other", "")));
    assert_false(takes(&d, CALL("now", PARAMETER("a", "1"))));
    assert_false(takes(&d, CALL("note", PARAMETER("a", "x"))));
    d.single_call = true;
    assert_false(takes(&d, LOOK "\n"));
    d.call_name = sl_string_of("now");
    assert_true(takes(&d, CALL("now", "") END));
    assert_false(takes(&d, LOOK));
    d.template = SL_TEMPLATE_QWEN3;
    assert_true(takes(&d, "<tool_call>\n{'name': 'now', 'arguments': {}}\n</tool_call>" END));
    d.call_name = sl_string_of("never");
    assert_refused(&d, "'never'");
    d.tools = NULL;
    assert_refused(&d, "no tools");
}

static void test_prose_is_free_beside_a_strict_tool(void **state) {
    (void)state;
    sl_demands d = with_tools();
    assert_true(takes(&d, END));
    assert_true(takes(&d, "See <function=look>.\n\n" LOOK END));
    assert_true(takes(&d, CALL("note", PARAMETER("b", "1") PARAMETER("a", "x")) END));
    assert_false(takes(&d, "So " CALL("look", PARAMETER("n", "x"))));
    assert_false(takes(&d, " \n<function="));
    assert_false(takes(&d, LOOK "\n<f"));
    sl_matcher *matcher = matcher_for(&d);
    assert_true(sl_matcher_take(matcher, 'a'));
    assert_null(sl_matcher_mask(matcher));
    sl_matcher_close(matcher);
}

static void test_ordinary_tools_need_no_matcher(void **state) {
    (void)state;
    sl_demands d = with_tools();
    json_t *ordinary = json_pack("[O]", json_array_get(tools, 1));
    d.tools = ordinary;
    d.single_call = true;
    sl_matcher *matcher;
    assert_int_equal(sl_matcher_open(test_lexicon, &d, &matcher, NULL), SLUICE_OK);
    assert_null(matcher);
    d.tools = tools;
    assert_true(takes(&d, "So" CALL("note", "") END));
    assert_false(takes(&d, CALL("note", "") "\n"));
    json_decref(ordinary);
}

static bool takes_parameter(const char *schema, const char *value) {
    json_t *parameters = json_pack("{s:{s:o}}", "properties", "p", draft(schema));
    json_t *reply = json_sprintf(CALL("f", PARAMETER("p", "%s")) END, value);
    sl_demands d = call_demands(parameters, SL_TEMPLATE_QWEN35);
    bool taken = takes(&d, json_string_value(reply));
    json_decref((json_t *)d.tools);
    json_decref(reply);
    json_decref(parameters);
    return taken;
}

static void test_parameters_reach_the_parser_as_they_were_meant(void **state) {
    (void)state;
    const char *text = "{'type': 'string'}", *list = "{'type': 'array'}";
    assert_true(takes_parameter(text, ""));
    assert_true(takes_parameter(text, "\n 'a' \\ <parameters>\n</parameters>\n</function>\n"));
    assert_false(takes_parameter(text, "a</parameter></function>"));
    assert_false(takes_parameter(text, "a\n<parameter=p>"));
    assert_true(takes_parameter(list, "['a', true]"));
    assert_false(takes_parameter(list, "['</parameter><parameter=p>']"));
    assert_true(takes_parameter("{'type': 'string', 'pattern': '^.+$'}", "a>b"));
    assert_false(takes_parameter("{'type': 'string', 'pattern': '^.+$'}", "a<b"));
    const char *either = "{'type': ['string', 'integer', 'array'], 'maximum': 5, 'minItems': 1}";
    assert_true(takes_parameter(either, "6 feet"));
    assert_true(takes_parameter(either, "[5]"));
    assert_false(takes_parameter(either, "6"));
    assert_false(takes_parameter(either, " []"));
    const char *setting = "{'anyOf': [{'const': 'auto'}, {'type': 'number'}]}";
    assert_true(takes_parameter(setting, "1.05"));
    assert_false(takes_parameter(setting, "1.10"));
}

static void test_a_strict_tool_is_refused_by_name(void **state) {
    (void)state;
    json_t *parameters = draft("{'properties': {'a': {'multipleOf': 2}}}");
    sl_demands d = call_demands(parameters, SL_TEMPLATE_QWEN35);
    assert_refused(&d, "tool 'f': 'multipleOf' at #/properties/a");
    json_decref((json_t *)d.tools);
    json_decref(parameters);
}

/* Ten alternatives share 1,000 parameters, which come after `padding` empty schemas. */
static sl_demands many_parameters(int padding) {
    json_t *properties = json_object(), *parts = json_array(), *branches = json_array();
    for (int i = 0; i < 1000; i++) {
        json_t *name = json_sprintf("p%d", i);
        json_object_set_new(properties, json_string_value(name), draft("{'type': 'string'}"));
        json_decref(name);
    }
    while (padding-- > 0) json_array_append_new(parts, json_object());
    json_array_append_new(parts, json_pack("{s:o}", "properties", properties));
    for (int i = 0; i < 10; i++) json_array_append_new(branches, json_object());
    json_t *parameters = json_pack("{s:o, s:o}", "allOf", parts, "anyOf", branches);
    sl_demands demands = call_demands(parameters, SL_TEMPLATE_QWEN35);
    json_decref(parameters);
    return demands;
}

static void test_the_search_for_each_parameter_is_paid_for(void **state) {
    (void)state;
    sl_demands plain = many_parameters(0), padded = many_parameters(400);
    assert_true(takes(&plain, "<tool_call>\n<function=f>\n<parameter=p999>\n"));
    assert_refused(&padded, "too large");
    json_decref((json_t *)plain.tools);
    json_decref((json_t *)padded.tools);
}

static void test_drafts_can_be_undone(void **state) {
    (void)state;
    sl_demands d = format_demands(NULL);
    sl_matcher *matcher = matcher_for(&d);
    const char *reply = "{\"a\": [[1, {\"b\": \"a long string\"}], 2.5], \"c\": [[], null]}";
    for (const char *at = reply; *at; at++) {
        int drafts = 0;
        while (drafts < SL_MAX_UNDO && at[drafts])
            assert_true(sl_matcher_take(matcher, at[drafts++]));
        assert_false(sl_matcher_take(matcher, '\1'));
        sl_matcher_undo(matcher, drafts);
        assert_true(sl_matcher_take(matcher, *at));
    }
    assert_false(sl_matcher_take(matcher, -1));
    assert_false(sl_matcher_take(matcher, sl_tokenizer_size(test_tokenizer)));
    assert_true(sl_matcher_take(matcher, sl_tokenizer_marker(test_tokenizer, END)));
    sl_matcher_close(matcher);
}

static void test_calls_need_markers(void **state) {
    (void)state;
    sl_lexicon *lexicon;
    assert_int_equal(sl_lexicon_open(plain_tokenizer, &lexicon, NULL), SLUICE_OK);
    sl_demands d = with_tools();
    sl_matcher *matcher;
    sluice_error error;
    assert_error(sl_matcher_open(lexicon, &d, &matcher, &error), &error, SLUICE_ERR_UNSUPPORTED,
                 "marker");
    d = (sl_demands){SL_OPENING_UNDECIDED, .json = true};
    assert_int_equal(sl_matcher_open(lexicon, &d, &matcher, NULL), SLUICE_OK);
    assert_true(sl_matcher_mask(matcher) && sl_matcher_take(matcher, '{'));
    sl_matcher_close(matcher);
    sl_lexicon_close(lexicon);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_thinking_is_free_but_no_way_out),
        cmocka_unit_test(test_required_and_named_calls),
        cmocka_unit_test(test_prose_is_free_beside_a_strict_tool),
        cmocka_unit_test(test_ordinary_tools_need_no_matcher),
        cmocka_unit_test(test_parameters_reach_the_parser_as_they_were_meant),
        cmocka_unit_test(test_a_strict_tool_is_refused_by_name),
        cmocka_unit_test(test_the_search_for_each_parameter_is_paid_for),
        cmocka_unit_test(test_drafts_can_be_undone),
        cmocka_unit_test(test_calls_need_markers),
    };
    return cmocka_run_group_tests(tests, open_tools, close_tools);
}
