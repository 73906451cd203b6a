/* The reply parser, on what models write and on noise. */
#include "text/chat_support.h"
#include "text/reply_reader.h"

#define OPEN(name) "<tool_call>\n<function=" name ">\n"
#define SET(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define CLOSE "</function>\n</tool_call>"
#define XML(name, parameters) OPEN(name) parameters CLOSE
#define JSON(body) "<tool_call>\n" body "\n</tool_call>"

static const char TOOLS[] =
    "[{'function': {'name': 'g'}}, {'function': {'name': 'f', 'parameters': {"
    "  'properties': {'s': {'type': 'string'}, 'path': {'type': 'string'}, 'n': {'type': "
    "'integer'}}}}}]";

typedef struct {
    const char *generated, *story;
} example;

static void assert_story(sl_reply_parser_options options, bool cut_short, example e) {
    sl_tokens tokens = tokens_of(options.tokenizer, sl_string_of(e.generated));
    parsed reply = parse_tokens(options, tokens.ids, tokens.count, cut_short);
    assert_string_equal(sl_string_of_buffer(&reply.story).data, e.story);
    parsed_free(&reply);
    sl_tokens_free(&tokens);
}

static void assert_stories(sl_opening opening, bool cut_short, const example *examples,
                           size_t count) {
    json_t *tools = draft(TOOLS);
    for (size_t i = 0; i < count; i++)
        assert_story((sl_reply_parser_options){chat_tokenizer, opening, .tools = tools}, cut_short,
                     examples[i]);
    json_decref(tools);
}

static void reasoning_stays_out_of_the_answer(void **state) {
    (void)state;
    static const example opened[] = {
        {"a\n\nb\n</think>\n\n  c \n", "R:a\n\nb|T:  c \n"},
        {"\n</think>\n\nc", "T:c"},
        {"<think>\na</think>b</think><think>", "R:a|T:b</think><think>"},
        {"never closed\n", "R:never closed"},
        {"quoting <\1/think> here</think>c", "R:quoting </think> here|T:c"},
        {"\xE6\xB0</think>\xFF水", "R:\uFFFD|T:\uFFFD水"},
    };
    assert_stories(SL_OPENING_REASONING, false, opened, SL_COUNT(opened));
    static const example undecided[] = {
        {"<think>\na\n</think>\n\nb", "R:a|T:b"}, {"\nb<think>", "T:\nb<think>"}, {"", ""}};
    assert_stories(SL_OPENING_UNDECIDED, false, undecided, SL_COUNT(undecided));
    example raw = {"<think>a</think>" XML("g", ""), "T:<think>a</think>" XML("g", "")};
    assert_stories(SL_OPENING_RAW, false, &raw, 1);
    assert_story((sl_reply_parser_options){chat_tokenizer, .opening = SL_OPENING_ANSWER}, false,
                 raw);
}

static void calls_come_in_both_forms(void **state) {
    (void)state;
    static const example examples[] = {
        {"So.\n\n" XML("f", SET("n", "1") SET("s", "2")) "\n" XML("g", ""),
         "T:So.|f({\"n\": 1, \"s\": \"2\"})|g({})"},
        {"So.\n" JSON("{\"name\":\"f\",\"arguments\":{\"n\":1}}") "\n" JSON("{\"name\": \"g\"}"),
         "T:So.|f({\"n\": 1})|g({})"},
        {XML("undeclared", SET("a", "1")), "undeclared({\"a\": 1})"},
        {XML("g", "") "\nDone.", "g({})|T:Done."},
        {"So.\n" XML("g", "") "\nDone.", "T:So.|g({})|T:\nDone."},
    };
    assert_stories(SL_OPENING_ANSWER, false, examples, SL_COUNT(examples));
}

static void a_vocabulary_without_markers_spells_them(void **state) {
    (void)state;
    json_t *tools = draft(TOOLS);
    assert_story((sl_reply_parser_options){plain_tokenizer, SL_OPENING_REASONING, .tools = tools},
                 false, (example){"a</think>b" XML("f", SET("n", "1")), "R:a|T:b|f({\"n\": 1})"});
    json_decref(tools);
}

static void values_lose_only_their_framing(void **state) {
    (void)state;
    static const example examples[] = {
        {XML("f", SET("s", "\n  a\t\"\\ \n")), "f({\"s\": \"\\n  a\\t\\\"\\\\ \\n\"})"},
        {XML("f", SET("s", "") SET("path", "\"a\"")), "f({\"s\": \"\", \"path\": \"\\\"a\\\"\"})"},
        {XML("f", SET("s", "a\n</parameter>\nb</function></parameter>")),
         "f({\"s\": \"a\\n</parameter>\\nb</function></parameter>\"})"},
        {XML("f", SET("s", "<parameter=s>\n<parameter=other>")),
         "f({\"s\": \"<parameter=s>\\n<parameter=other>\"})"},
        {XML("f", SET("s", "<tool_call>a</tool_call> </think>")),
         "f({\"s\": \"<tool_call>a</tool_call> </think>\"})"},
        {JSON("{\"name\": \"f\", \"arguments\": {\"s\": \"a </tool_call>\"}}"),
         "f({\"s\": \"a </tool_call>\"})"},
    };
    assert_stories(SL_OPENING_ANSWER, false, examples, SL_COUNT(examples));
}

static void loose_syntax_is_accepted(void **state) {
    (void)state;
    static const char *const loose[] = {
        "<tool_call><function=f><parameter=s>a</parameter><parameter=n>1</parameter></function></"
        "tool_call>",
        OPEN("f") "<parameter=s>\na\n" SET("n", "1") CLOSE,
        OPEN("f") SET("s", "a") "<parameter=n>\n1\n" CLOSE,
        OPEN("f") SET("s", "a") "<parameter=n>\n1\n</tool_call>",
        OPEN("f") SET("s", "a") "<parameter=n>\n1\n",
        OPEN("f") SET("s", "a") SET("n", "1") "</tool_call>",
        OPEN("f") SET("s", "a") SET("n", "1") "</function>\n",
        OPEN("f") SET("s", "a") SET("n", "1"),
        "\n<function=f>\n" SET("s", "a") SET("n", "1") CLOSE,
        JSON("{\"arguments\": {\"s\": \"a\", \"n\": 1}, \"name\": \"f\"}"),
        JSON("{'name': 'f', 'parameters': {'s': 'a', 'n': 1}"),
        JSON("{\"name\": \"f\", \"arguments\": \"{\\\"s\\\":\\\"a\\\",\\\"n\\\":1}\"}"),
        "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a\", \"n\": 1}}",
    };
    for (size_t i = 0; i < SL_COUNT(loose); i++)
        assert_stories(SL_OPENING_ANSWER, false,
                       &(example){loose[i], "f({\"s\": \"a\", \"n\": 1})"}, 1);
}

static void a_mention_stays_text(void **state) {
    (void)state;
#define MENTION(text)                                                                              \
    { text, "T:" text }
    static const example examples[] = {
        MENTION("Use <tool_call> and </tool_call>. "),
        MENTION("As in\n<function=g>\n</function>"),
        MENTION("<function=undeclared>"),
        MENTION("<tool_call>\n<function=>"),
        MENTION(JSON("{\"name\": \"f\", \"arguments\": [1]}")),
        MENTION(JSON("{\"name\": \"f\", \"s\": \"a\"}")),
        MENTION(JSON("{oops}")),
        {"<\1tool_call>\n<function=g>\n" CLOSE, "T:" XML("g", "")},
    };
    assert_stories(SL_OPENING_ANSWER, false, examples, SL_COUNT(examples));
}

static void a_whole_call_inside_reasoning_is_recovered(void **state) {
    (void)state;
    static const example examples[] = {
        {"Hm.\n\n" XML("f", SET("n", "1")) "\n" XML("g", ""), "R:Hm.|f({\"n\": 1})|g({})"},
        {"Hm." OPEN("g") "</function>\n</think>\n\nSo.", "R:Hm.|g({})|T:So."},
        {"Hm." JSON("{\"name\": \"g\"}"), "R:Hm.|g({})"},
        {XML("undeclared", ""), "R:" XML("undeclared", "")},
        {JSON("{\"name\": \"undeclared\"}"), "R:" JSON("{\"name\": \"undeclared\"}")},
        {XML("f", "...\n"), "R:" XML("f", "...\n")},
        {OPEN("f") "<parameter=s>, say.</think>So.", "R:" OPEN("f") "<parameter=s>, say.|T:So."},
    };
    assert_stories(SL_OPENING_REASONING, false, examples, SL_COUNT(examples));
}

static void a_call_that_is_cut_short_stays_open(void **state) {
    (void)state;
    static const example examples[] = {
        {"</think>So.\n\n<tool_call>\n<function=f", "T:So."},
        {"</think>" OPEN("f") "<parameter=s>\nab\n</para", "f({\"s\": \"ab"},
        {"</think>" OPEN("f") "<parameter=n>\n12", "f({\"n\": "},
        {"</think>" OPEN("g") "</function>", "g({})"},
        {"</think><tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"ab", "f({\"s\": \"ab"},
        {"</think><tool_call>\n{\"name\": \"f", ""},
        {"</think>a <", "T:a <"},
        {OPEN("f") "<parameter=s>\nab", "R:" OPEN("f") "<parameter=s>\nab"},
    };
    assert_stories(SL_OPENING_REASONING, true, examples, SL_COUNT(examples));
}

static void stop_strings_do_not_disturb_markers(void **state) {
    (void)state;
    json_t *tools = draft(TOOLS);
    const char *const stops[] = {"\n</think>\n\n<tool_call>!", "END"};
    sl_reply_parser_options options = {chat_tokenizer, SL_OPENING_REASONING, tools, stops,
                                       .stop_count = 2};
    assert_story(options, false,
                 (example){"a\n</think>\n\n" XML("g", "") "bENDc", "R:a|g({})|T:b"});
    assert_story(options, false, (example){"</think>" XML("f", SET("s", "aEND")), "f({\"s\": \"a"});
    json_decref(tools);
}

static void values_take_the_type_of_their_schema(void **state) {
    (void)state;
    static const struct {
        const char *schema, *written, *json;
    } cases[] = {
        {"{'type': 'string'}", "true", "\"true\""},
        {"{'type': 'string'}", "[1]", "\"[1]\""},
        {"{'enum': ['1', '2']}", "1", "\"1\""},
        {"{'enum': [1, 2]}", "1", "1"},
        {"{'const': 'None'}", "None", "\"None\""},
        {"{'type': 'boolean'}", "True", "true"},
        {"{'type': 'boolean'}", " FALSE ", "false"},
        {"{'type': 'integer'}", "123456789012345678901234567890", "123456789012345678901234567890"},
        {"{'type': 'integer'}", "007", "\"007\""},
        {"{'type': 'integer'}", "", "\"\""},
        {"{'type': 'number'}", "1.50", "1.5"},
        {"{'type': 'array'}", "['a',None,\"\\ud83d\\ude00\\ud83d\"]", "[\"a\", null, \"😀\uFFFD\"]"},
        {"{'type': 'object'}", "{\"a\":", "\"{\\\"a\\\":\""},
        {"{'type': ['string', 'null']}", "None", "null"},
        {"{'type': ['string', 'null']}", "none", "\"none\""},
        {"{'type': ['string', 'null']}", "nullable", "\"nullable\""},
        {"{'type': ['string', 'null']}", "12", "\"12\""},
        {"{'type': 'string', 'nullable': true}", "null", "null"},
        {"{'anyOf': [{'type': 'string'}, {'type': 'number'}]}", "1.1", "1.1"},
        {"{'anyOf': [{'type': 'string'}, {'type': 'number'}]}", "1.10", "\"1.10\""},
        {"{'oneOf': [{'$ref': '#/$defs/a~1b'}, {'type': 'array'}]}", "[1]", "[1]"},
        {"{'oneOf': [{'$ref': '#/$defs/a~1b'}, {'type': 'array'}]}", "1", "\"1\""},
        {"{'allOf': [{}, {'$ref': '#/$defs/a~1b'}]}", "1", "\"1\""},
        {"{'$ref': '#/$defs/loop/anyOf/0'}", "1", "1"},
        {"{'$ref': '#/%24defs/a%7e1%62'}", "1", "\"1\""},
        {"{'$ref': '#/$defs/v/anyOf/0'}", "1", "\"1\""},
        {"{'$ref': '#/$defs/v/anyOf/first'}", "1", "1"},
        {"{'$ref': 'elsewhere.json'}", "{}", "{}"},
        {"{}", "word", "\"word\""},
    };
    json_t *tools =
        draft("[{'function': {'name': 'f', 'parameters': {'$ref': '#/$defs/top', '$defs': {"
              "  'top': {'allOf': [{'properties': {}}]}, 'a/b': {'type': 'string'},"
              "  'v': {'anyOf': [{'type': 'string'}]},"
              "  'loop': {'allOf': [{'$ref': '#/$defs/loop'}, {'$ref': '#/$defs/loop'}],"
              "           'anyOf': [{'$ref': '#/$defs/loop'}]}}}}}]");
    json_t *properties;
    assert_int_equal(json_unpack(tools, "[{s{s{s{s{s[{so}]}}}}}]", "function", "parameters",
                                 "$defs", "top", "allOf", "properties", &properties),
                     0);
    for (size_t i = 0; i < SL_COUNT(cases); i++) {
        char generated[256], story[256];
        (void)snprintf(generated, sizeof generated, XML("f", SET("v", "%s")), cases[i].written);
        (void)snprintf(story, sizeof story, "f({\"v\": %s})", cases[i].json);
        json_object_set_new(properties, "v", draft(cases[i].schema));
        assert_story((sl_reply_parser_options){chat_tokenizer, SL_OPENING_ANSWER, .tools = tools},
                     false, (example){generated, story});
    }
    json_decref(tools);
}

static void pieces_come_before_the_end(void **state) {
    (void)state;
    json_t *tools = draft(TOOLS);
    parsed reply = {0};
    sl_reply_parser_options options = {chat_tokenizer, SL_OPENING_REASONING, tools, .sink = collect,
                                       .context = &reply};
    sl_reply_parser *parser;
    assert_int_equal(sl_reply_parser_open(&options, &parser, NULL), SLUICE_OK);
    sl_tokens tokens =
        tokens_of(chat_tokenizer, sl_string_of("ab</think>c" OPEN("f") "<parameter=s>\nd"));
    for (size_t i = 0; i < tokens.count; i++)
        assert_int_equal(sl_reply_parser_push(parser, tokens.ids[i], NULL), SLUICE_OK);
    assert_string_equal(reply.story.data, "R:ab|T:c|f({\"s\": \"d");
    assert_int_equal(sl_reply_parser_reasoning_tokens(parser), 3);
    sl_reply_parser_close(parser);
    sl_tokens_free(&tokens);
    parsed_free(&reply);
    json_decref(tools);
}

/* Gives the reader some `usual` tokens at a time. */
static parsed read_in_runs(sl_reply_parser_options options, const sl_tokens *tokens, bool cut_short,
                           size_t usual, uint64_t *seed) {
    parsed reply = {0};
    sl_pieces pieces = {collect, .context = &reply};
    sl_reply_reader reader = sl_reply_reader_make(options.opening, options.tools, SL_MARK, &pieces);
    sl_buffer text = {0};
    size_t done = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        sl_string bytes = sl_tokenizer_bytes(chat_tokenizer, tokens->ids[i]);
        sl_append(&text, bytes);
        if (bytes.size > 1) text.data[text.size - bytes.size] = SL_MARK;
        if (random_below(seed, usual) > 0) continue;
        done = text.size -
               sl_reply_reader_read(&reader, sl_slice_from(sl_string_of_buffer(&text), done)).size;
    }
    sl_reply_reader_finish(&reader, sl_slice_from(sl_string_of_buffer(&text), done), cut_short);
    sl_pieces_flush(&pieces);
    sl_reply_reader_release(&reader);
    sl_buffer_free(&pieces.text);
    sl_buffer_free(&text);
    return reply;
}

static void assert_arguments_are_objects(const parsed *reply) {
    for (size_t i = 0; i + reply->in_call < reply->calls; i++) {
        json_t *json = json_loadb(reply->arguments[i].data, reply->arguments[i].size,
                                  JSON_DECODE_INT_AS_REAL, NULL);
        if (!json_is_object(json)) fail_msg("%s", reply->story.data);
        json_decref(json);
    }
}

static void noise_reads_the_same_however_it_is_cut(void **state) {
    (void)state;
    static const char *const parts[] = {
        (OPEN("f")),
        (OPEN("g")),
        (OPEN("h")),
        CLOSE,
        (SET("s", "a")),
        (SET("n", "1")),
        "<tool_call>",
        "</tool_call>",
        "<think>",
        "</think>",
        "<function=f>",
        "</function>",
        "<parameter=s>",
        "<parameter=n>\n",
        "<parameter=x>\n",
        "</parameter>",
        "<\1/think>",
        "<tool_call>{\"name\": \"f\", \"arguments\": {",
        "\"s\": 1",
        "}}",
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "'",
        ",",
        "\n",
        "\n",
        " ",
        "                                                                ",
        "<",
        ">",
        "a",
        "水",
        "2",
        "None"};
    json_t *tools = draft(TOOLS);
    uint64_t seed = 1;
    size_t calls = 0;
    for (int round = 0; round < 10000; round++) {
        sl_buffer text = random_text(&seed, parts, SL_COUNT(parts), 24);
        sl_tokens tokens = tokens_of(chat_tokenizer, sl_string_of_buffer(&text));
        sl_reply_parser_options options = {chat_tokenizer, (sl_opening)random_below(&seed, 4),
                                           .tools = tools};
        bool cut_short = random_below(&seed, 2);
        parsed single = parse_tokens(options, tokens.ids, tokens.count, cut_short);
        parsed runs = read_in_runs(options, &tokens, cut_short, round % 2 ? 8 : SIZE_MAX, &seed);
        assert_string_equal(sl_string_of_buffer(&single.story).data,
                            sl_string_of_buffer(&runs.story).data);
        assert_arguments_are_objects(&single);
        calls += single.calls;
        parsed_free(&runs);
        parsed_free(&single);
        sl_tokens_free(&tokens);
        sl_buffer_free(&text);
    }
    assert_true(calls > 1000);
    json_decref(tools);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_stays_out_of_the_answer),
        cmocka_unit_test(calls_come_in_both_forms),
        cmocka_unit_test(a_vocabulary_without_markers_spells_them),
        cmocka_unit_test(values_lose_only_their_framing),
        cmocka_unit_test(loose_syntax_is_accepted),
        cmocka_unit_test(a_mention_stays_text),
        cmocka_unit_test(a_whole_call_inside_reasoning_is_recovered),
        cmocka_unit_test(a_call_that_is_cut_short_stays_open),
        cmocka_unit_test(stop_strings_do_not_disturb_markers),
        cmocka_unit_test(values_take_the_type_of_their_schema),
        cmocka_unit_test(pieces_come_before_the_end),
        cmocka_unit_test(noise_reads_the_same_however_it_is_cut),
    };
    return cmocka_run_group_tests(tests, open_tokenizers, close_tokenizers);
}
